# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Stacks items that must keep given distances from each other, as low as it can.

Once it is settled which of each two rivals lies above, the height is a longest path. So a greedy start is improved
by tabu search: an item on a path that is too long moves to the best other place among its rivals.
"""

import cython
import numpy as np

from carina.numerics.types import Array

RIVAL = cython.declare(cython.int, 0)
ABOVE = cython.declare(cython.int, 1)  # How far above the rival the item must start,
BELOW = cython.declare(cython.int, 2)  # or else the rival above the item.
NEVER = cython.declare(cython.longlong, 1 << 60)
PATIENCE = cython.declare(cython.int, 24)  # Rounds without gain before the stack is shaken.
SAMPLES = cython.declare(cython.int, 6)  # Items that one round looks at, in a small problem.


@cython.final
@cython.cclass
class Stack:
    count: cython.Py_ssize_t
    sizes = cython.declare("long long[::1]")
    masks = cython.declare("long long[::1]")  # Alignment less one.
    starts = cython.declare("long long[::1]")  # Each item's first row in `rivals`.
    rivals = cython.declare("long long[:, ::1]")
    keys = cython.declare("double[::1]")  # Of two rivals, the one with the greater key lies above.
    heads = cython.declare("long long[::1]")  # The lowest address that an item can have,
    tails = cython.declare("long long[::1]")  # and the least height from there to the top.
    near = cython.declare("long long[:, ::1]")  # Work space, with a row for each rival of one item.
    seed: cython.ulonglong
    work: cython.longlong
    place: cython.double  # The key that `_best_move` found.
    top = cython.declare(cython.longlong, visibility="readonly")  # These two are the best so far.
    addresses = cython.declare(object, visibility="readonly")

    def __init__(self, pairs: Array, sizes: Array, alignments: Array) -> None:
        """`pairs` has rows of (a, b, how far a must start above b, or else b above a)."""
        self.count, self.sizes, self.masks = len(sizes), sizes, alignments - 1
        both = np.concatenate([pairs, pairs[:, [1, 0, 3, 2]]])
        both = both[np.argsort(both[:, 0], kind="stable")]
        self.starts = np.searchsorted(both[:, 0], np.arange(len(sizes) + 1)).astype(np.int64)
        self.rivals = np.maximum(both[:, 1:], 0, order="C")
        self.heads, self.tails = np.zeros((2, len(sizes)), np.int64)
        self.near = np.zeros((len(sizes) + 1, 4), np.int64)
        self.keys = np.zeros(len(sizes))
        self.seed, self.top = 1, NEVER

    @cython.locals(order="long long[::1]", high="long long[::1]")
    def greedy(self, order: Array, high: Array, goal: cython.longlong) -> None:
        """Puts items in one by one, each as low as it fits or, if `high`, as near below `goal`."""
        turn: cython.Py_ssize_t
        top: cython.longlong = 0
        self.heads[:] = -1
        for turn in range(self.count):
            item: cython.longlong = order[turn]
            self.heads[item] = self._fit(item, goal - self.sizes[item] if high[item] else 0)
            top = max(top, self.heads[item] + self.sizes[item])
        self._record(top)

    @cython.locals(crowded="long long[::1]", frozen="long long[::1]", touched="long long[::1]")
    def improve(self, goal: cython.longlong, effort: cython.longlong) -> None:
        """Stops at `goal`, after `effort` steps, or when it has long found nothing better."""
        crowded, frozen, touched = np.zeros((3, self.count), np.int64)
        self._restart()
        self.work = 0
        turn: cython.longlong = 0
        last_gain: cython.longlong = 0
        index: cython.Py_ssize_t
        while self.work < effort and turn - last_gain < 400 + 20 * self.count:
            turn += 1
            if self._record(self._settle()):
                last_gain = turn
            if self.top <= goal:
                return
            found: cython.Py_ssize_t = 0
            for index in range(self.count):
                if self.heads[index] + self.tails[index] > max(goal, self.top - 16):
                    crowded[found] = index
                    found += 1
            if (turn - last_gain) % PATIENCE == PATIENCE - 1:
                self._shake(crowded[self._random(found)], turn - last_gain > 4 * PATIENCE and not self._random(4))
                continue
            # Every move that helps is made. If none does, the least bad one is.
            fallback: cython.longlong = -1
            fallback_key: cython.double = 0
            least: cython.longlong = NEVER
            for _ in range(min(found, SAMPLES + found // 4)):
                item: cython.longlong = crowded[self._random(found)]
                if frozen[item] > turn or touched[item] == turn:
                    continue
                change: cython.longlong = self._best_move(item) - self.heads[item] - self.tails[item]
                if change < 0:
                    self.keys[item], frozen[item], least = self.place, turn + 2 + self._random(4), -1
                    for index in range(self.starts[item], self.starts[item + 1]):
                        touched[self.rivals[index, RIVAL]] = turn
                elif change < least:
                    fallback, fallback_key, least = item, self.place, change
            if 0 <= least < NEVER // 2:
                self.keys[fallback], frozen[fallback] = fallback_key, turn + 2 + self._random(4)

    def heights(self) -> Array:
        """For each item of the best stack, the height of the tallest pile that it is a part of."""
        self._restart()
        self._settle()
        return np.asarray(np.add(self.heads, self.tails))

    @cython.cfunc
    def _restart(self) -> cython.void:
        self.keys = np.argsort(np.lexsort((self.sizes, self.addresses))).astype(np.float64)

    @cython.cfunc
    def _shake(self, item: cython.longlong, from_best: cython.bint) -> cython.void:
        """Throws an item and some of its rivals to the very top or bottom, to leave a dead end."""
        if from_best:
            self._restart()
        rivals: cython.longlong = self.starts[item + 1] - self.starts[item]
        for _ in range(1 + self._random(2) if rivals else 0):
            rival: cython.longlong = self.rivals[self.starts[item] + self._random(rivals), RIVAL]
            self.keys[rival] = (2 * self._random(2) - 1) * (1e12 + self._random(1000))

    @cython.cfunc
    def _record(self, top: cython.longlong) -> cython.bint:
        if top >= self.top:
            return False
        self.top, self.addresses = top, np.array(self.heads)
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def _random(self, count: cython.longlong) -> cython.longlong:
        self.seed = self.seed * cython.cast(cython.ulonglong, 6364136223846793005) + 1
        drawn: cython.longlong = self.seed >> 33
        return drawn % count

    @cython.cfunc
    @cython.locals(order="long long[::1]")
    def _settle(self) -> cython.longlong:
        """Works out heads and tails, and gives the height. Keys move to the middle of each item's free range."""
        order = np.asarray(self.keys).argsort(kind="stable").astype(np.int64, copy=False)
        turn: cython.Py_ssize_t
        top: cython.longlong = 0
        for turn in range(self.count):
            self.keys[order[turn]] = turn
        for turn in range(self.count):
            self.heads[order[turn]] = self._head(order[turn], -1)
            top = max(top, self.heads[order[turn]] + self.sizes[order[turn]])
        for turn in range(self.count - 1, -1, -1):
            self.tails[order[turn]] = self._tail(order[turn], -1)
        for turn in range(self.count):
            self.keys[turn] = self.heads[turn] - self.tails[turn] + self.keys[turn] / self.count
        self.work += 8 * self.count + 500
        return top

    @cython.cfunc
    @cython.exceptval(check=False)
    def _head(self, item: cython.longlong, without: cython.longlong) -> cython.longlong:
        head: cython.longlong = 0
        row: cython.Py_ssize_t
        for row in range(self.starts[item], self.starts[item + 1]):
            rival: cython.longlong = self.rivals[row, RIVAL]
            if self.keys[rival] < self.keys[item] and rival != without:
                head = max(head, self.heads[rival] + self.rivals[row, ABOVE])
        self.work += self.starts[item + 1] - self.starts[item]
        mask: cython.longlong = self.masks[item]
        return (head + mask) & ~mask

    @cython.cfunc
    @cython.exceptval(check=False)
    def _tail(self, item: cython.longlong, without: cython.longlong) -> cython.longlong:
        tail: cython.longlong = self.sizes[item]
        row: cython.Py_ssize_t
        for row in range(self.starts[item], self.starts[item + 1]):
            rival: cython.longlong = self.rivals[row, RIVAL]
            if self.keys[rival] > self.keys[item] and rival != without:
                tail = max(tail, self.rivals[row, BELOW] + self.tails[rival])
        return (tail + 15) & -16

    @cython.cfunc
    @cython.exceptval(check=False)
    def _best_move(self, item: cython.longlong) -> cython.longlong:
        """The height of the pile through an item at its best other place among its rivals, and in `place` its key."""
        count: cython.Py_ssize_t = 0
        now: cython.Py_ssize_t = 0
        row: cython.Py_ssize_t
        index: cython.Py_ssize_t
        rival: cython.longlong
        for row in range(self.starts[item], self.starts[item + 1]):
            key: cython.double = self.keys[self.rivals[row, RIVAL]]
            index = count
            while index and self.keys[self.rivals[self.near[index - 1, 0], RIVAL]] > key:
                self.near[index, 0] = self.near[index - 1, 0]
                index -= 1
            self.near[index, 0] = row
            self.work += count - index
            count += 1
            now += key < self.keys[item]
        # The rivals' heads and tails as they would be without the item; the true ones are set aside meanwhile.
        for index in range(count):
            rival = self.rivals[self.near[index, 0], RIVAL]
            self.near[index, 1], self.near[index, 2] = self.heads[rival], self.tails[rival]
            if index >= now:
                self.heads[rival] = self._head(rival, item)
        self.near[count, 3] = self.sizes[item]
        for index in range(count - 1, -1, -1):
            row = self.near[index, 0]
            rival = self.rivals[row, RIVAL]
            if index < now:
                self.tails[rival] = self._tail(rival, item)
            self.near[index, 3] = max(self.near[index + 1, 3], self.rivals[row, BELOW] + self.tails[rival])
        best: cython.longlong = NEVER
        head: cython.longlong = 0
        lower: cython.double = -1e15
        for index in range(count + 1):
            upper: cython.double = self.keys[self.rivals[self.near[index, 0], RIVAL]] if index < count else 1e15
            height: cython.longlong = head + self.near[index, 3]
            if index != now and (height < best or (height == best and self._random(2))):
                best = height
                self.place = upper - 0.5 if not index else lower + 0.5 if index == count else (lower + upper) / 2
            if index < count:
                row = self.near[index, 0]
                rival = self.rivals[row, RIVAL]
                head, lower = max(head, self.heads[rival] + self.rivals[row, ABOVE]), upper
                self.heads[rival], self.tails[rival] = self.near[index, 1], self.near[index, 2]
        return best

    @cython.cfunc
    @cython.exceptval(check=False)
    def _fit(self, item: cython.longlong, most: cython.longlong) -> cython.longlong:
        """The highest free address up to `most`, or failing that the lowest."""
        count: cython.Py_ssize_t = 0
        row: cython.Py_ssize_t
        for row in range(self.starts[item], self.starts[item + 1]):
            rival: cython.longlong = self.heads[self.rivals[row, RIVAL]]
            if rival >= 0:  # It bars an open range of addresses.
                place: cython.Py_ssize_t = count
                bar: cython.longlong = rival - self.rivals[row, BELOW]
                while place and self.near[place - 1, 0] > bar:
                    self.near[place, 0], self.near[place, 1] = self.near[place - 1, 0], self.near[place - 1, 1]
                    place -= 1
                self.near[place, 0], self.near[place, 1] = bar, rival + self.rivals[row, ABOVE]
                count += 1
        self.near[count, 0] = self.near[count, 1] = NEVER
        mask: cython.longlong = self.masks[item]
        address: cython.longlong = 0
        highest: cython.longlong = -1
        for row in range(count + 1):
            if address <= self.near[row, 0]:
                if address > most:
                    break
                highest = min(most, self.near[row, 0]) & ~mask
            address = max(address, (self.near[row, 1] + mask) & ~mask)
        return address if highest < 0 else highest
