# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Gives addresses to items of which different bytes are live at different times. It knows nothing of networks.

An item is a list of slabs: rows of (item, begin, end, low, high), half-open in time and in bytes from its address.
Two items constrain each other only by how far one must start above the other, so an output can follow its
shrinking input through the same memory.
"""

from typing import NamedTuple

import cython
import numpy as np

from carina.numerics.types import Array

ITEM = cython.declare(cython.int, 0)
BEGIN = cython.declare(cython.int, 1)
END = cython.declare(cython.int, 2)
LOW = cython.declare(cython.int, 3)
HIGH = cython.declare(cython.int, 4)
NEVER = cython.declare(cython.longlong, 1 << 60)


class Allocation(NamedTuple):
    addresses: Array
    size_bytes: int
    bound_bytes: int  # The most that is live at once.


@cython.locals(rows="long long[:, ::1]", slabs="long long[:, ::1]", later="long long[:, ::1]")
def live_slabs(touches: Array) -> Array:
    """From rows of (item, time, writes, low, high): a byte is live from the first write to the last touch."""
    ordered = touches[np.lexsort((touches[:, 1], touches[:, 0]))]
    rows = ordered
    count: cython.Py_ssize_t = len(ordered)
    later = np.ascontiguousarray(ordered[:, 3:])  # The hull of what each touch and all that follow reach.
    table = np.empty((2 * count, 5), np.int64)
    slabs = table
    index: cython.Py_ssize_t
    for index in range(count - 2, -1, -1):
        if rows[index, 0] == rows[index + 1, 0]:
            later[index, 0] = min(later[index, 0], later[index + 1, 0])
            later[index, 1] = max(later[index, 1], later[index + 1, 1])
    found: cython.Py_ssize_t = 0
    now: cython.Py_ssize_t = 0
    low: cython.longlong = NEVER
    high: cython.longlong = 0
    for index in range(count):
        item: cython.longlong = rows[index, 0]
        time: cython.longlong = rows[index, 1]
        # A read counts as well: a view's hull may span bytes that nothing writes.
        low, high = min(low, rows[index, LOW]), max(high, rows[index, HIGH])
        more: cython.bint = index + 1 < count and rows[index + 1, 0] == item
        if more and rows[index + 1, 1] == time:
            continue
        found = _append(slabs, found, item, time, time + 1, max(low, later[now, 0]), min(high, later[now, 1]))
        now = index + 1
        if not more:
            low, high = NEVER, 0
        elif rows[now, 1] > time + 1 and max(low, later[now, 0]) < min(high, later[now, 1]):
            found = _append(
                slabs, found, item, time + 1, rows[now, 1], max(low, later[now, 0]), min(high, later[now, 1])
            )
    return table[:found]


@cython.cfunc
@cython.exceptval(check=False)
@cython.locals(slabs="long long[:, ::1]")
def _append(
    slabs: Array,
    count: cython.Py_ssize_t,
    item: cython.longlong,
    begin: cython.longlong,
    end: cython.longlong,
    low: cython.longlong,
    high: cython.longlong,
) -> cython.Py_ssize_t:
    slab: cython.p_longlong = cython.address(slabs[max(0, count - 1), 0])
    if count and slab[ITEM] == item and slab[END] == begin and slab[LOW] == low and slab[HIGH] == high:
        slab[END] = end
        return count
    slab = cython.address(slabs[count, 0])
    slab[ITEM], slab[BEGIN], slab[END], slab[LOW], slab[HIGH] = item, begin, end, low, high
    return count + 1


def live_bytes(slabs: Array, times: int) -> Array:
    change = np.zeros(times + 1, np.int64)
    sizes = slabs[:, HIGH] - slabs[:, LOW]
    np.add.at(change, slabs[:, BEGIN], sizes)
    np.subtract.at(change, slabs[:, END], sizes)
    return change.cumsum()[:times]


def allocate(slabs: Array, sizes: Array, alignments: Array, high: Array, enough_bytes: int, effort: int) -> Allocation:
    """Slabs are sorted by item and time, and items without any get no address. `high` hints at the top end.

    The search stops at `enough_bytes`, at the bound, or after `effort` steps, so its result is reproducible.
    """
    addresses = np.zeros(len(sizes), np.int64)
    if not len(slabs):
        return Allocation(addresses, 0, 0)
    items, starts = np.unique(slabs[:, ITEM], return_index=True)
    sizes, alignments = sizes[items], alignments[items]
    bound = int(max(live_bytes(slabs, slabs[:, END].max()).max(), sizes.max()))
    bound = (bound + 15) & -16
    packer = _Packer(slabs, np.append(starts, len(slabs)), sizes, alignments)
    begins = slabs[starts, BEGIN]
    lives = np.maximum.reduceat(slabs[:, END], starts) - begins
    largest_first = np.lexsort((begins, -sizes))
    longest_first = np.lexsort((begins, -sizes * lives))
    low, high = np.zeros(len(items), np.int64), high[items].astype(np.int64)

    goal = max(bound, enough_bytes)
    for order, sides in ((largest_first, low), (longest_first, low), (largest_first, high), (longest_first, high)):
        packer.consider(order, sides, goal)
        if packer.best_top <= goal:
            break
    else:
        packer.improve(goal, effort // 2)
        floor = goal
        for _ in range(4):
            if packer.best_top - floor <= max(16, floor // 400):
                break
            middle = (floor + packer.best_top) // 32 * 16
            packer.improve(middle, effort // 8)
            if packer.best_top > middle:
                floor = middle
    addresses[items] = packer.best_addresses
    return Allocation(addresses, (packer.best_top + 15) & -16, bound)


@cython.final
@cython.cclass
class _Packer:
    """Places items in order, each as near to its end of the memory as it fits, and climbs over orders and ends."""

    count: cython.Py_ssize_t
    sizes = cython.declare("long long[::1]")
    alignments = cython.declare("long long[::1]")
    starts = cython.declare("long long[::1]")  # Each item's first row in `rivals`.
    rivals = cython.declare("long long[:, ::1]")  # (rival, how far above it we must start, or else how far below)
    order = cython.declare("long long[::1]")
    sides = cython.declare("long long[::1]")
    addresses = cython.declare("long long[::1]")
    bars = cython.declare("long long[:, ::1]")  # The open ranges of addresses that one item may not take.
    spilling = cython.declare("long long[::1]")  # The items that passed the goal in the last packing.
    spilled: cython.Py_ssize_t
    excess: cython.longlong
    seed: cython.ulonglong
    best_top = cython.declare(cython.longlong, visibility="readonly")
    best_addresses = cython.declare(object, visibility="readonly")

    def __init__(self, slabs: Array, starts: Array, sizes: Array, alignments: Array) -> None:
        self.count, self.sizes, self.alignments = len(sizes), sizes, alignments
        pairs = _distances(slabs, starts)
        both = np.concatenate([pairs, pairs[:, [1, 0, 3, 2]]])
        both = both[np.argsort(both[:, 0], kind="stable")]
        self.starts = np.searchsorted(both[:, 0], np.arange(len(sizes) + 1)).astype(np.int64)
        self.rivals = np.ascontiguousarray(both[:, 1:])
        self.order, self.sides, self.addresses, self.spilling = np.zeros((4, len(sizes)), np.int64)
        self.bars = np.zeros((len(sizes), 2), np.int64)
        self.seed, self.best_top, self.excess = 1, NEVER, NEVER

    def consider(self, order: Array, sides: Array, goal: int) -> None:
        """Makes this order and these ends the start of the climb, if they pass the goal by less."""
        before = np.array(self.order), np.array(self.sides)
        self.order, self.sides = order.astype(np.int64), sides.copy()
        excess: cython.longlong = self._pack(goal)
        if excess < self.excess:
            self.excess = excess
        else:
            self.order, self.sides = before

    @cython.locals(culprits="long long[::1]", order="long long[::1]", sides="long long[::1]")
    def improve(self, goal: cython.longlong, effort: cython.longlong) -> None:
        culprits, order, sides = np.zeros((3, self.count), np.int64)
        blamed: cython.Py_ssize_t = 0
        kept: cython.longlong = NEVER
        work: cython.longlong = self.rivals.shape[0] + 4 * self.count
        index: cython.Py_ssize_t
        for _ in range(min(effort // work, 60 * self.count) + 1):
            excess: cython.longlong = self._pack(goal)
            if not excess:
                return
            # Now and then a worse packing is kept too, to leave a dead end.
            if excess <= kept or not self._random(64):
                kept, blamed = excess, self.spilled
                for index in range(self.count):
                    order[index], sides[index] = self.order[index], self.sides[index]
                    culprits[index] = self.spilling[index]
            else:
                for index in range(self.count):
                    self.order[index], self.sides[index] = order[index], sides[index]
            culprit: cython.longlong = culprits[self._random(blamed)]
            for _change in range(1 + self._random(3)):
                self._disturb(culprit)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _random(self, count: cython.longlong) -> cython.longlong:
        self.seed = self.seed * cython.cast(cython.ulonglong, 6364136223846793005) + 1
        drawn: cython.longlong = self.seed >> 33
        return drawn % count

    @cython.cfunc
    @cython.exceptval(check=False)
    def _neighbour(self, item: cython.longlong) -> cython.longlong:
        count: cython.longlong = self.starts[item + 1] - self.starts[item]
        return self.rivals[self.starts[item] + self._random(count), 0] if count else item

    @cython.cfunc
    @cython.exceptval(check=False)
    def _disturb(self, item: cython.longlong) -> cython.void:
        """Moves an item near the culprit to the other end, or to another turn."""
        for _ in range(self._random(4)):
            item = self._neighbour(item)
        choice: cython.longlong = self._random(4)
        if choice < 2:
            self.sides[item] ^= 1
        if choice:
            rival: cython.longlong = self._neighbour(item)
            here: cython.Py_ssize_t = 0
            there: cython.Py_ssize_t = 0
            while self.order[here] != item:
                here += 1
            while self.order[there] != rival:
                there += 1
            direction: cython.int = 1 if there > here else -1
            while here != there:
                self.order[here] = self.order[here + direction]
                here += direction
            self.order[there] = item

    @cython.cfunc
    def _pack(self, goal: cython.longlong) -> cython.longlong:
        """Places every item, and gives the sum of the bytes by which they pass the goal."""
        excess: cython.longlong = 0
        top: cython.longlong = 0
        turn: cython.Py_ssize_t
        self.spilled = 0
        for turn in range(self.count):
            self.addresses[turn] = -1
        for turn in range(self.count):
            item: cython.longlong = self.order[turn]
            self.addresses[item] = self._fit(item, goal)
            end: cython.longlong = self.addresses[item] + self.sizes[item]
            top = max(top, end)
            if end > goal:
                excess += end - goal
                self.spilling[self.spilled] = item
                self.spilled += 1
        if top < self.best_top:
            self.best_top, self.best_addresses = top, np.array(self.addresses)
        return excess

    @cython.cfunc
    @cython.exceptval(check=False)
    def _fit(self, item: cython.longlong, goal: cython.longlong) -> cython.longlong:
        count: cython.Py_ssize_t = 0
        row: cython.Py_ssize_t
        for row in range(self.starts[item], self.starts[item + 1]):
            rival: cython.longlong = self.addresses[self.rivals[row, 0]]
            if rival >= 0:
                place: cython.Py_ssize_t = count
                bar: cython.longlong = rival - self.rivals[row, 2]
                while place and self.bars[place - 1, 0] > bar:
                    self.bars[place, 0], self.bars[place, 1] = self.bars[place - 1, 0], self.bars[place - 1, 1]
                    place -= 1
                self.bars[place, 0], self.bars[place, 1] = bar, rival + self.rivals[row, 1]
                count += 1
        mask: cython.longlong = self.alignments[item] - 1
        most: cython.longlong = (goal - self.sizes[item]) & ~mask
        address: cython.longlong = 0
        highest: cython.longlong = -1
        for row in range(count):
            if address <= self.bars[row, 0]:
                if not self.sides[item] or address > most:
                    return address if highest < 0 else highest
                highest = min(most, self.bars[row, 0] & ~mask)
            address = max(address, (self.bars[row, 1] + mask) & ~mask)
        if self.sides[item] and address <= most:
            return most
        return address if highest < 0 else highest


@cython.locals(slabs="long long[:, ::1]", starts="long long[::1]", order="long long[::1]", pairs="long long[:, ::1]")
def _distances(slabs: Array, starts: Array) -> Array:
    """A row of (a, b, how far a must start above b, or else b above a) for items that are ever live together."""
    edges = np.asarray(starts)
    begins, ends = np.asarray(slabs)[edges[: len(edges) - 1], BEGIN], np.asarray(slabs)[edges[1:] - 1, END]
    by_begin = np.argsort(begins, kind="stable").astype(np.int64)
    order = by_begin
    table = np.empty(((np.searchsorted(begins[by_begin], ends[by_begin]) - np.arange(len(ends))).sum(), 4), np.int64)
    pairs = table
    count: cython.Py_ssize_t = 0
    turn: cython.Py_ssize_t
    other: cython.Py_ssize_t
    for turn in range(order.shape[0]):
        a: cython.longlong = order[turn]
        first: cython.longlong = starts[a]
        for other in range(turn + 1, order.shape[0]):
            b: cython.longlong = order[other]
            while first < starts[a + 1] and slabs[first, END] <= slabs[starts[b], BEGIN]:
                first += 1
            if first == starts[a + 1]:
                break
            i: cython.longlong = first
            j: cython.longlong = starts[b]
            above: cython.longlong = -NEVER
            below: cython.longlong = -NEVER
            while i < starts[a + 1] and j < starts[b + 1]:
                if slabs[i, BEGIN] < slabs[j, END] and slabs[j, BEGIN] < slabs[i, END]:
                    above = max(above, slabs[j, HIGH] - slabs[i, LOW])
                    below = max(below, slabs[i, HIGH] - slabs[j, LOW])
                if slabs[i, END] < slabs[j, END]:
                    i += 1
                else:
                    j += 1
            if above > -NEVER:
                pairs[count, 0], pairs[count, 1], pairs[count, 2], pairs[count, 3] = a, b, above, below
                count += 1
    return table[:count]
