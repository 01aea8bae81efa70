# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Cuts a sequence into slices: the cheapest path through its pieces.

A state is a group (an alphabet, and a ZDIV if it has zero runs) and a setting. Each group's scores are one row of
sixteen int16, kept relative to the best score, so that the loops over settings compile to vector instructions.
"""

import cython
import numpy as np

from carina.numerics.types import Array
from carina.weights.alphabets import Alphabets

# Loops run to `LANES & 24`. GCC unrolls a literal 16 and then fails to vectorise it; the mask rules out a tail.
LANES = cython.declare(cython.int, 16)
RUNS_OFF = cython.declare(cython.int, 6)
# A header has 23 bits and the last chunk about 5 of filler. The rest keeps slices few: the decoder's time is unknown.
SLICE_BITS = cython.declare(cython.int, 31)
RUN_FILLER_BITS = cython.declare(cython.int, 5)
PALETTE_BLOCK_BITS = cython.declare(cython.int, 13)
FILLER_SAVED = cython.declare("short[16]", [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0])

GAP = cython.declare(cython.int, 8)  # So many zeros are a piece of their own.
WINDOW = cython.declare(cython.int, 2048)  # Pieces after which the path is settled. It bounds the memory.
CEILING = cython.declare(cython.short, 2000)  # For a score that can never be on the path.

# Bits that one position adds to the runs, for the four ZDIV at once. By the zeros so far: 0, then 1 to 8 over again.
RUN_STEP = cython.declare(
    "unsigned long long[9]",
    [0x4000300020001, 1, 0x10001, 1, 0x100010001, 1, 0x10001, 1, 0x1000100010001],
)


@cython.locals(sequence="const short[::1]")
def choose_slices(sequence: Array, alphabets: Alphabets, piece: cython.int) -> Array:
    """Rows of (end, alphabet, ZDIV, setting). `piece` is a power of two up to 16. The sequence is not all zeros."""
    search: _Search = _Search(alphabets, sequence.shape[0], piece)
    search.weights = cython.cast(cython.p_short, cython.address(sequence[0]))
    with cython.nogil:
        search.run()
    return np.asarray(search.slices)[: search.slice_count]


@cython.final
@cython.cclass
class _Search:
    weights: cython.p_short
    length: cython.int
    piece: cython.int
    blocks = cython.declare("const short[:, ::1]")
    bits = cython.declare("const short[:, :, ::1]")
    has_runs: cython.bint
    groups: cython.int
    first_group = cython.declare("int[5]")  # Of each alphabet.
    alphabet_of = cython.declare("int[10]")
    block_bits = cython.declare("int[4]")
    least = cython.declare("int[4]")  # Each alphabet's best score.
    scores = cython.declare("short[:, :, ::1]")  # [boundary, group, setting]
    entries = cython.declare("short[:, ::1]")  # [piece, alphabet]: the score of a slice that starts there.
    ends = cython.declare("int[::1]")
    states = cython.declare("int[::1]")
    slices = cython.declare("int[:, ::1]")
    slice_count: cython.int

    def __init__(self, alphabets: Alphabets, length: cython.int, piece: cython.int) -> None:
        alphabet: cython.int
        self.blocks, self.bits, self.length, self.piece = alphabets.blocks, alphabets.bits, length, piece
        for alphabet in range(self.blocks.shape[0]):
            runs: cython.int = self.blocks[alphabet, 0]
            self.has_runs |= runs != 0
            self.block_bits[alphabet] = (
                PALETTE_BLOCK_BITS + self.blocks[alphabet, 2] * self.blocks[alphabet, 3] + 2 * runs
            )
            self.first_group[alphabet + 1] = self.groups + (4 if runs else 1)
            while self.groups < self.first_group[alphabet + 1]:
                self.alphabet_of[self.groups] = alphabet
                self.groups += 1
        pieces: cython.int = length // piece + 2 * (length // GAP) + 4
        window: cython.int = min(pieces, WINDOW + 1)
        self.scores = np.empty((window + 1, self.groups, 16), np.int16)
        self.entries = np.empty((window, 4), np.int16)
        self.ends = np.empty(window, np.intc)
        self.states = np.empty(window, np.intc)
        self.slices = np.empty((pieces, 4), np.intc)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def run(self) -> cython.void:
        start: cython.int = 0
        state: cython.int = -1
        i: cython.int
        while start < self.length:
            first: cython.p_short = cython.address(self.scores[0, 0, 0])
            for i in range(16 * self.groups):
                first[i] = 0 if i == state else CEILING
            for i in range(4):
                self.least[i] = 0 if state >= 0 and i == self.alphabet_of[state >> 4] else CEILING
            pieces: cython.int = 0
            # Settling the path just before a gap would rule out the runs that it needs.
            while start < self.length and (pieces < WINDOW or (self.has_runs and self.weights[start] == 0)):
                self.ends[pieces] = self.piece_end(start)
                self.advance(pieces, start)
                start = self.ends[pieces]
                pieces += 1
            state = self.settle(pieces)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def piece_end(self, start: cython.int) -> cython.int:
        """With runs, a piece is a gap or starts on a weight other than 0. The weight before a gap stands alone.

        That weight can then open a slice whose ZDIV suits the gap. Leading zeros go with the weight after them.
        """
        weights: cython.p_short = self.weights
        end: cython.int = min((start | (self.piece - 1)) + 1, self.length)
        if not self.has_runs:
            return end
        in_gap: cython.bint = weights[start] == 0
        if in_gap:
            end = start
        zeros_from: cython.int = end
        while end < self.length and weights[end] == 0:
            end += 1
        if in_gap:
            return end + (start == 0)
        while weights[zeros_from - 1] == 0:
            zeros_from -= 1
        return end if end - zeros_from < GAP else max(zeros_from - 1, start + 1)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def advance(self, number: cython.int, start: cython.int) -> cython.void:
        """Scores every state after one more piece."""
        cost = cython.declare("short[16]")
        run_bits = cython.declare("short[4]")
        i: cython.int
        j: cython.int
        alphabet: cython.int
        group: cython.int
        weights: cython.p_short = self.weights
        end: cython.int = self.ends[number]
        gap: cython.int = 0
        if self.has_runs:
            if weights[start] == 0:
                gap = end - start - (start == 0)
            steps: cython.ulonglong = 0
            zeros: cython.int = 0
            for i in range(start + gap, end):
                zeros = ((zeros & 7) + 1) * (weights[i] == 0)
                steps += RUN_STEP[zeros]
            for j in range(4):  # Every state pays at least gap >> 3, so that is left out.
                run_bits[j] = ((steps >> 16 * j) & 0xFFFF) + min((gap >> j) - (gap >> 3), CEILING)

        base: cython.int = CEILING if start else 0
        for alphabet in range(self.blocks.shape[0]):
            base = min(base, self.least[alphabet])
        for alphabet in range(self.blocks.shape[0]):
            runs: cython.bint = self.blocks[alphabet, 0] != 0
            bits: cython.p_short = cython.cast(cython.p_short, cython.address(self.bits[alphabet, 0, 0]))
            for j in range(16):
                cost[j] = 0
            if gap and not runs:
                for j in range(LANES & 24):
                    cost[j] = min(cython.cast(cython.longlong, bits[j]) * gap - (gap >> 3), CEILING)
            i = start + gap
            while i + 8 <= end:
                _add_eight(cost, bits, weights + i)
                i += 8
            while i < end:
                row: cython.p_short = bits + 16 * (weights[i] & 511)
                for j in range(LANES & 24):
                    cost[j] += row[j]
                i += 1
            entry: cython.int = min(self.least[alphabet], base + self.block_bits[alphabet]) + SLICE_BITS
            if runs:
                entry = 2 * CEILING if gap and start else entry + RUN_FILLER_BITS
            self.entries[number, alphabet] = entry
            least: cython.short = CEILING
            for group in range(self.first_group[alphabet], self.first_group[alphabet + 1]):
                extra: cython.short = (run_bits[group - self.first_group[alphabet]] if runs else 0) - base
                before: cython.p_short = cython.address(self.scores[number, group, 0])
                least = min(least, _step(before, before + 16 * self.groups, cost, entry, extra))
            self.least[alphabet] = least

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def settle(self, pieces: cython.int) -> cython.int:
        """Appends the window's slices, and returns its last state."""
        number: cython.int
        state: cython.int = self.best_state(pieces, -1)
        for number in range(pieces - 1, -1, -1):
            self.states[number] = state
            alphabet: cython.int = self.alphabet_of[state >> 4]
            entry: cython.int = self.entries[number, alphabet] - FILLER_SAVED[state & 15]
            if number and self.scores[number, state >> 4, state & 15] > entry:
                state = self.best_state(number, alphabet)
        for number in range(pieces):
            state = self.states[number]
            alphabet = self.alphabet_of[state >> 4]
            zdiv: cython.int = (state >> 4) - self.first_group[alphabet] if self.blocks[alphabet, 0] else RUNS_OFF
            last: cython.p_int = cython.address(self.slices[max(self.slice_count - 1, 0), 0])
            if not self.slice_count or last[1] != alphabet or last[2] != zdiv or last[3] != state & 15:
                last = cython.address(self.slices[self.slice_count, 0])
                last[1], last[2], last[3] = alphabet, zdiv, state & 15
                self.slice_count += 1
            last[0] = self.ends[number]
        return state

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def best_state(self, boundary: cython.int, next_alphabet: cython.int) -> cython.int:
        state: cython.int
        scores: cython.p_short = cython.address(self.scores[boundary, 0, 0])
        best: cython.int = 0
        least: cython.int = 4 * CEILING
        for state in range(16 * self.groups):
            score: cython.int = scores[state]
            if next_alphabet >= 0 and self.alphabet_of[state >> 4] != next_alphabet:
                score += self.block_bits[next_alphabet]
            if score < least:
                best, least = state, score
        return best


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _step(
    before: cython.p_short, after: cython.p_short, cost: cython.p_short, entry: cython.short, extra: cython.short
) -> cython.short:
    """Each setting goes on with its slice or starts a new one. Returns the best score."""
    scores = cython.declare("short[16]")
    j: cython.int
    for j in range(LANES & 24):
        fresh: cython.short = entry - FILLER_SAVED[j]
        capped: cython.short = min(cost[j], CEILING)
        scores[j] = min(before[j], fresh) + capped + extra
    least: cython.short = CEILING
    for j in range(LANES & 24):
        after[j] = min(scores[j], CEILING)
        least = min(least, scores[j])
    return least


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _add_eight(cost: cython.p_short, bits: cython.p_short, weights: cython.p_short) -> cython.void:
    rows = cython.declare("short *[8]")
    j: cython.int
    for j in range(8):
        rows[j] = bits + 16 * (weights[j] & 511)
    for j in range(LANES & 24):
        cost[j] += rows[0][j] + rows[1][j] + rows[2][j] + rows[3][j] + rows[4][j] + rows[5][j] + rows[6][j] + rows[7][j]
