# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""How far each kernel of a group has come after each round, and the memory that this takes.

A group is an interval of steps that runs in rounds. In each round its last kernel makes `rate` more rows, and every
other kernel makes just what the later ones then read. Branches need nothing special: a skip is a taller ring.
"""

import cython
import numpy as np

from carina.numerics.types import Array

# Columns of the table of steps. LENGTH counts positions along the stripe axis, and is 0 where stripes are not allowed.
LENGTH = cython.declare(cython.int, 0)
GRANULE = cython.declare(cython.int, 1)  # Stripes start at PHASE plus a multiple of this.
PHASE = cython.declare(cython.int, 2)
LIVE = cython.declare(cython.int, 3)  # Bytes that are live as the step begins.
BORN = cython.declare(cython.int, 4)  # Bytes of the buffers that it is the first to write.
ACCESSES = cython.declare(cython.int, 5)  # Its first row in the table of accesses. A kernel's write comes first.
# Columns of the table of accesses. Position p of a view touches SPAN bytes from OFFSET + p * ADVANCE.
BUFFER = cython.declare(cython.int, 0)
OFFSET = cython.declare(cython.int, 1)
ADVANCE = cython.declare(cython.int, 2)
SPAN = cython.declare(cython.int, 3)
POSITIONS = cython.declare(cython.int, 4)
STRIDE = cython.declare(cython.int, 5)  # These four map output positions to positions of the view.
EXTENT = cython.declare(cython.int, 6)
BEFORE = cython.declare(cython.int, 7)
DIVISOR = cython.declare(cython.int, 8)
WRITES = cython.declare(cython.int, 9)
# Columns of the table of buffers.
SIZE = cython.declare(cython.int, 0)
BUDGETED = cython.declare(cython.int, 1)  # 1 if it lies in the memory that the budget is for.
ROW_BYTES = cython.declare(cython.int, 2)  # 0 if it cannot be a ring.
FIRST = cython.declare(cython.int, 3)
LAST = cython.declare(cython.int, 4)

MOST_KERNELS = 48
WARM_UP_ROUNDS = cython.declare(cython.int, 16)  # In these the early kernels fill the halos of the later ones.


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _low(access: cython.p_longlong, start: cython.longlong) -> cython.longlong:
    """The first byte behind output positions from `start` on."""
    position: cython.longlong = max(0, start * access[STRIDE] - access[BEFORE]) // access[DIVISOR]
    return access[OFFSET] + min(position, access[POSITIONS] - 1) * access[ADVANCE]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _high(access: cython.p_longlong, stop: cython.longlong) -> cython.longlong:
    """The end of the bytes behind output positions up to `stop`."""
    position: cython.longlong = max(0, (stop - 1) * access[STRIDE] + access[EXTENT] - access[BEFORE] - 1)
    return access[OFFSET] + min(position // access[DIVISOR], access[POSITIONS] - 1) * access[ADVANCE] + access[SPAN]


@cython.final
@cython.cclass
class Cascades:
    steps = cython.declare("long long[:, ::1]")
    accesses = cython.declare("long long[:, ::1]")
    buffers = cython.declare("long long[:, ::1]")
    slots = cython.declare("long long[::1]")  # For each buffer, its row in the next four while a group is built.
    demand = cython.declare("long long[:, ::1]")  # By round: the end of the bytes that readers want by then,
    written = cython.declare("long long[:, ::1]")  # the end of those that have been written,
    wanted = cython.declare("long long[:, ::1]")  # and the first that this round or a later one touches.
    pace = cython.declare("long long[::1]")  # Bytes that readers move on by in a round.
    members = cython.declare("long long[::1]")  # The buffer in each slot.
    used: cython.int
    rounds: cython.int
    input_reuse: cython.bint

    def __init__(self, steps: Array, accesses: Array, buffers: Array, input_reuse: bool) -> None:
        self.steps, self.accesses, self.buffers, self.input_reuse = steps, accesses, buffers, input_reuse
        self.slots = np.full(len(buffers), -1, np.int64)
        most = MOST_KERNELS * int(np.diff(steps[:, ACCESSES]).max(initial=1))
        self.pace, self.members = np.zeros((2, most), np.int64)
        self.demand, self.written, self.wanted = np.zeros((3, most, 1), np.int64)
        self.used = 0

    def mirrored(self) -> tuple[Array, Array, Array]:
        """The tables with every stripe axis reversed, for groups that run from the last row to the first."""
        steps, accesses, buffers = np.array(self.steps), np.array(self.accesses), np.asarray(self.buffers)
        lengths = np.repeat(steps[: len(steps) - 1, LENGTH], np.diff(steps[:, ACCESSES]))
        a = accesses.T
        a[OFFSET] = buffers[a[BUFFER], SIZE] - a[OFFSET] - (a[POSITIONS] - 1) * a[ADVANCE] - a[SPAN]
        a[BEFORE] = (lengths - 1) * a[STRIDE] + a[EXTENT] - a[BEFORE] - a[POSITIONS] * a[DIVISOR]
        steps[:, PHASE] = (steps[:, LENGTH] - steps[:, PHASE]) % steps[:, GRANULE]
        return steps, accesses, buffers

    def progress(self, first: int, last: int, rate: int) -> tuple[Array, list[int]]:
        """For each kernel of a group, first to last: the positions that are done after each round, and its rate."""
        done = self._begin(last, rate, last - first + 1)
        rates = [0] * len(done)
        for step in range(last, first - 1, -1):
            rates[step - first] = self._add(step, last, rate, done, step - first)
        return done, rates

    @cython.locals(found="long long[:, ::1]", done="long long[:, ::1]", brief="long long[::1]")
    def groups_ending_at(self, last: cython.int, rate: cython.longlong, most_bytes: cython.longlong) -> Array:
        """A row for each group, shortest first: its first kernel's rate and stripes, and the bytes of its peak, of
        its rings, and that its output shares with its input."""
        longest: cython.int = min(last + 1, MOST_KERNELS)
        done = self._begin(last, rate, longest)
        table = np.empty((longest, 5), np.int64)
        found = table
        brief = np.zeros(longest, np.int64)  # At each kernel, the bytes of rings that are empty between rounds.
        count: cython.int = 0
        born: cython.longlong = 0
        lasting: cython.longlong = 0
        most_brief: cython.longlong = 0
        step: cython.int
        turn: cython.int
        index: cython.longlong
        while count < longest and self.steps[last - count, LENGTH] and lasting < most_bytes:
            step = last - count
            found[count, 0] = self._add(step, last, rate, done, count)
            found[count, 1] = 0
            for turn in range(1, self.rounds):
                found[count, 1] += done[count, turn] > done[count, turn - 1]
            born += self.steps[step, BORN]
            buffer: cython.longlong = self.accesses[self.steps[step, ACCESSES], BUFFER]
            if self._is_ring(buffer, step, last) and self.buffers[buffer, FIRST] == step:
                ring: cython.longlong = self._ring_bytes(buffer) * self.buffers[buffer, BUDGETED]
                born -= self.buffers[buffer, SIZE] * self.buffers[buffer, BUDGETED]
                if self._outlasts_round(buffer):
                    lasting += ring
                else:
                    for index in range(last - self.buffers[buffer, LAST], count + 1):
                        brief[index] += ring
                        most_brief = max(most_brief, brief[index])
            found[count, 4] = self._reused_bytes(step, last)
            found[count, 2] = self.steps[step, LIVE] + born + lasting + most_brief - found[count, 4]
            found[count, 3] = lasting + most_brief
            count += 1
        return table[:count]

    @cython.locals(pieces="long long[:, ::1]", found="long long[:, ::1]")
    def touches(self, pieces: Array) -> Array:
        """From rows of (step, start, stop), a row of (buffer, piece, writes, low, high) for each access."""
        counts = np.diff(np.asarray(self.steps)[:, ACCESSES])
        table = np.empty((counts[np.asarray(pieces)[:, 0]].sum(), 5), np.int64)
        found = table
        row: cython.Py_ssize_t = 0
        piece: cython.Py_ssize_t
        index: cython.longlong
        for piece in range(pieces.shape[0]):
            for index in range(self.steps[pieces[piece, 0], ACCESSES], self.steps[pieces[piece, 0] + 1, ACCESSES]):
                access: cython.p_longlong = cython.address(self.accesses[index, 0])
                found[row, 0], found[row, 1], found[row, 2] = access[BUFFER], piece, access[WRITES]
                found[row, 3], found[row, 4] = _low(access, pieces[piece, 1]), _high(access, pieces[piece, 2])
                row += 1
        return table

    @cython.cfunc
    def _begin(self, last: cython.int, rate: cython.longlong, kernels: cython.int) -> Array:
        slot: cython.int
        for slot in range(self.used):
            self.slots[self.members[slot]] = -1
        self.used = 0
        self.rounds = WARM_UP_ROUNDS + 1 + (self.steps[last, LENGTH] + rate - 1) // rate
        if self.rounds > self.demand.shape[1]:
            self.demand, self.written, self.wanted = np.empty((3, self.pace.shape[0], self.rounds), np.int64)
        return np.empty((kernels, self.rounds), np.int64)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _slot(self, buffer: cython.longlong) -> cython.longlong:
        turn: cython.int
        if self.slots[buffer] < 0:
            self.slots[buffer], self.members[self.used], self.pace[self.used] = self.used, buffer, 0
            for turn in range(self.rounds):
                self.demand[self.used, turn] = self.written[self.used, turn] = 0
                self.wanted[self.used, turn] = self.buffers[buffer, SIZE]
            self.used += 1
        slot: cython.longlong = self.slots[buffer]
        return slot

    @cython.cfunc
    @cython.locals(table="long long[:, ::1]")
    def _add(
        self, step: cython.int, last: cython.int, last_rate: cython.longlong, table: Array, row: cython.int
    ) -> cython.longlong:
        """Puts a kernel in front of the group: fills its row of `table`, notes what it touches, and gives its rate."""
        done: cython.p_longlong = cython.address(table[row, 0])
        write: cython.p_longlong = cython.address(self.accesses[self.steps[step, ACCESSES], 0])
        slot: cython.longlong = self._slot(write[BUFFER])
        length: cython.longlong = self.steps[step, LENGTH]
        last_length: cython.longlong = self.steps[last, LENGTH]
        granule: cython.longlong = self.steps[step, GRANULE]
        final: cython.int = self.rounds - 1
        rate: cython.longlong
        turn: cython.int
        if self.demand[slot, final] <= write[OFFSET]:  # Nothing in the group reads it: keep pace with the last kernel.
            rate = (length * last_rate + last_length - 1) // last_length
            for turn in range(self.rounds):
                done[turn] = (max(0, turn - WARM_UP_ROUNDS) * last_rate * length + last_length - 1) // last_length
        else:
            advance: cython.longlong = write[ADVANCE]
            rate = (self.pace[slot] + advance - 1) // advance if advance and self.pace[slot] else length
            for turn in range(self.rounds):
                short: cython.longlong = self.demand[slot, turn] - write[OFFSET]
                done[turn] = 0 if short <= 0 else (short + advance - 1) // advance if advance else length
        rate = min(length, (rate + granule - 1) // granule * granule)
        done[final] = length
        for turn in range(final, 0, -1):
            if granule > 1 and done[turn]:
                done[turn] += (self.steps[step, PHASE] + done[turn]) % granule
            done[turn] = min(done[turn], length)
            # A first stripe much taller than the rest would make every ring before it taller too.
            if turn > 1 and done[turn] - done[turn - 1] > rate + rate // 4:
                done[turn - 1] = done[turn] - rate

        index: cython.longlong
        for index in range(self.steps[step, ACCESSES], self.steps[step + 1, ACCESSES]):
            access: cython.p_longlong = cython.address(self.accesses[index, 0])
            slot = self._slot(access[BUFFER])
            ends: cython.p_longlong = cython.address(self.demand[slot, 0])
            if access[WRITES]:
                ends = cython.address(self.written[slot, 0])
            else:
                self.pace[slot] = max(self.pace[slot], rate * access[STRIDE] * access[ADVANCE] // access[DIVISOR])
            for turn in range(1, self.rounds):
                if done[turn]:
                    ends[turn] = max(ends[turn], _high(access, done[turn]))
                if done[turn - 1] < length:
                    self.wanted[slot, turn] = min(self.wanted[slot, turn], _low(access, done[turn - 1]))
        return rate

    @cython.cfunc
    @cython.exceptval(check=False)
    def _is_ring(self, buffer: cython.longlong, first: cython.int, last: cython.int) -> cython.bint:
        inside: cython.bint = first <= self.buffers[buffer, FIRST] and self.buffers[buffer, LAST] <= last
        return inside and self.buffers[buffer, ROW_BYTES] > 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def _ring_bytes(self, buffer: cython.longlong) -> cython.longlong:
        slot: cython.longlong = self.slots[buffer]
        row: cython.longlong = self.buffers[buffer, ROW_BYTES]
        rows: cython.longlong = 1
        turn: cython.int
        for turn in range(1, self.rounds):
            if self.written[slot, turn] - self.wanted[slot, turn] > (rows - 1) * row:
                rows = max(rows, (self.written[slot, turn] + row - 1) // row - self.wanted[slot, turn] // row)
        return rows * row

    @cython.cfunc
    @cython.exceptval(check=False)
    def _outlasts_round(self, buffer: cython.longlong) -> cython.bint:
        slot: cython.longlong = self.slots[buffer]
        turn: cython.int
        for turn in range(2, self.rounds):  # noqa: SIM110 - a generator would not compile to a C loop
            if self.written[slot, turn - 1] > self.wanted[slot, turn]:
                return True
        return False

    @cython.cfunc
    @cython.exceptval(check=False)
    def _reused_bytes(self, first: cython.int, last: cython.int) -> cython.longlong:
        """What is saved when the largest output grows into the rows that the largest input gives up."""
        source: cython.int = -1
        target: cython.int = -1
        source_bytes: cython.longlong = 0
        target_bytes: cython.longlong = 0
        slot: cython.int
        turn: cython.int
        for slot in range(self.used):
            buffer: cython.p_longlong = cython.address(self.buffers[self.members[slot], 0])
            size: cython.longlong = buffer[SIZE] * buffer[BUDGETED]
            if buffer[FIRST] < first and buffer[LAST] <= last and size > source_bytes:
                source, source_bytes = slot, size
            elif buffer[FIRST] >= first and buffer[LAST] > last and size > target_bytes:
                target, target_bytes = slot, size
        if source < 0 or target < 0 or not self.input_reuse:
            return 0
        peak: cython.longlong = max(source_bytes, target_bytes)
        for turn in range(1, self.rounds):
            peak = max(peak, source_bytes - self.wanted[source, turn] + self.written[target, turn])
        return source_bytes + target_bytes - peak
