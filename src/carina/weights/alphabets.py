# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Chooses the few alphabets of one stream, and prices each weight in them.

An alphabet is what a palette block sets up: an offset, perhaps a palette, and whether zeros travel as runs.
Within one, each slice has a setting: 0 to 5 are that WDIV, 6 to 11 the same with WTRUNC, and 12 is uncompressed.
Tables by weight are indexed by its low nine bits.
"""

from typing import NamedTuple

import cython
import numpy as np

from carina.errors import InternalError
from carina.numerics.types import Array

# More than any two slice headers and the weights between them, yet 24 of it fit an int16.
IMPOSSIBLE = cython.declare(cython.short, 1250)
LANES = cython.declare(cython.int, 16)  # See the search for why this is no literal.
NO_INDEX = cython.declare(cython.short, 512)
PALETTE_SIZES = cython.declare("int[9]", [2, 3, 4, 6, 8, 12, 16, 24, 32])

INDEX_BITS = cython.declare("short[513][16]")  # By index and setting. Rows of 16 suit vector registers.


class Alphabets(NamedTuple):
    blocks: Array  # int16 [alphabet]: zero runs, offset, palette size, width, then the palette's codes.
    indices: Array  # int16 [alphabet, weight]
    bits: Array  # int16 [alphabet, weight, setting]


@cython.cfunc
def _price_indices() -> cython.void:
    index: cython.int
    k: cython.int
    for index in range(513):
        for k in range(16):
            INDEX_BITS[index][k] = IMPOSSIBLE
        for k in range(6 if index < NO_INDEX else 0):
            if index >> k < 32:
                INDEX_BITS[index][k] = (index >> k) + 1 + k
            if index >> k < 3:
                INDEX_BITS[index][6 + k] = min(index >> k, 1) + 1 + k


_price_indices()


@cython.locals(sequence="const short[::1]")
def fit_alphabets(sequence: Array, with_palettes: cython.bint) -> Alphabets | None:
    """None if every weight is 0."""
    fitter: _Fitter = _Fitter()
    runs: cython.int
    with cython.nogil:
        fitter.count_codes(cython.cast(cython.p_short, cython.address(sequence[0])), sequence.shape[0])
    if not fitter.in_range:
        raise InternalError("a weight lies outside -255..255")
    if fitter.counts[1] == sequence.shape[0]:
        return None
    with cython.nogil:
        for runs in range(1 + fitter.has_gaps):
            fitter.add_alphabets(runs, with_palettes)
    return fitter.result()


@cython.final
@cython.cclass
class _Fitter:
    """Zero counts as code 1 here, so that an offset can skip code 0. In a palette it is written as 0."""

    blocks = cython.declare("short[:, ::1]")
    indices = cython.declare("short[:, ::1]")
    bits = cython.declare("short[:, :, ::1]")
    counts = cython.declare("long long[512]")  # By code.
    codes = cython.declare("short[512]")  # Those in use, ascending.
    ranked = cython.declare("short[32]")  # Candidates for the palette, the best first.
    palette = cython.declare("short[32]")
    index_of = cython.declare("short[512]")  # By code, under the palette in hand.
    arrays: Alphabets
    used: cython.int
    offset: cython.int
    added: cython.int
    in_range: cython.bint
    has_gaps: cython.bint

    def __init__(self) -> None:
        self.arrays = Alphabets(
            np.empty((4, 36), np.int16), np.empty((4, 512), np.int16), np.empty((4, 512, 16), np.int16)
        )
        self.blocks, self.indices, self.bits = self.arrays

    def result(self) -> Alphabets:
        return Alphabets(self.arrays.blocks[: self.added], self.arrays.indices, self.arrays.bits)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def count_codes(self, weights: cython.p_short, length: cython.Py_ssize_t) -> cython.void:
        by_weight = cython.declare("unsigned int[2][512]")  # Two, so that a repeated weight does not stall the loop.
        i: cython.Py_ssize_t
        least: cython.short = 0
        most: cython.short = 0
        for i in range(512):
            by_weight[0][i] = by_weight[1][i] = 0
        for i in range(length):
            least, most = min(least, weights[i]), max(most, weights[i])
        for i in range(length):
            by_weight[i & 1][weights[i] & 511] += 1
        for i in range(1, 512):
            self.counts[i] = by_weight[0][_slot(i)] + by_weight[1][_slot(i)]
        self.in_range = least >= -255 and most <= 255
        # Runs pay only where zeros are common or stand together.
        self.has_gaps = self.counts[1] * 4 > length
        for i in range(length // 8):
            w: cython.p_short = weights + 8 * i
            self.has_gaps |= not (w[0] | w[1] | w[2] | w[3] | w[4] | w[5] | w[6] | w[7])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add_alphabets(self, runs: cython.int, with_palettes: cython.bint) -> cython.void:
        """One without a palette, and one with the best palette unless that is plainly of no use."""
        code: cython.int
        choice: cython.int
        self.used = 0
        for code in range(1 + runs, 512):
            self.codes[self.used] = code
            self.used += self.counts[code] > 0
        plain_bits: cython.longlong = self.try_palette(0)
        self.add(runs, 0)
        if not with_palettes:
            return
        best_bits: cython.longlong = plain_bits + 64  # A near miss may still suit part of the stream.
        best_size: cython.int = 0
        best_ranking: cython.int = 0
        ranking: cython.int
        for ranking in range(3):
            self.rank(ranking)
            for choice in range(9):
                size: cython.int = min(PALETTE_SIZES[choice], self.used)
                bits: cython.longlong = self.try_palette(size)
                if bits < best_bits:
                    best_bits, best_size, best_ranking = bits, size, ranking
                if size == self.used:
                    break
        if best_size:
            self.rank(best_ranking)
            self.try_palette(best_size)
            self.add(runs, best_size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, ranking: cython.int) -> cython.void:
        """By frequency (0), by smallness (1), or by the bits that a large code would save (2)."""
        merits = cython.declare("long long[33]")
        i: cython.int
        for i in range(self.used):
            code: cython.int = self.codes[i]
            merit: cython.longlong = -code if ranking == 1 else self.counts[code] * (code if ranking else 1)
            place: cython.int = min(i, 32)
            while place and merits[place - 1] < merit:
                if place < 32:
                    merits[place], self.ranked[place] = merits[place - 1], self.ranked[place - 1]
                place -= 1
            if place < 32:
                merits[place], self.ranked[place] = merit, code

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def try_palette(self, size: cython.int) -> cython.longlong:
        """Takes the first `size` ranked codes as the palette, and returns the bits of one slice of everything."""
        totals = cython.declare("float[16]")
        i: cython.int
        j: cython.int
        for i in range(size):
            j = i
            while j and self.counts[self.palette[j - 1]] < self.counts[self.ranked[i]]:
                self.palette[j] = self.palette[j - 1]
                j -= 1
            self.palette[j] = self.ranked[i]
        for i in range(512):
            self.index_of[i] = NO_INDEX
        for i in range(size):
            self.index_of[self.palette[i]] = i
        self.offset = 31
        for i in range(self.used):
            if self.index_of[self.codes[i]] == NO_INDEX:
                self.offset = min(self.codes[i], 31)
                break
        for j in range(16):
            totals[j] = 0
        weights: cython.longlong = 0
        for i in range(self.used):
            code: cython.int = self.codes[i]
            if self.index_of[code] == NO_INDEX:
                self.index_of[code] = min(code - self.offset + size, NO_INDEX)
            weights += self.counts[code]
            count: cython.float = self.counts[code]
            row: cython.p_short = INDEX_BITS[self.index_of[code]]
            for j in range(LANES & 24):
                totals[j] += count * row[j]
        least: cython.float = totals[0]
        for j in range(12):
            least = min(least, totals[j])
        bits: cython.longlong = cython.cast(cython.longlong, least)
        if size == self.used:
            bits = min(bits, weights * _bit_length(max(size - 1, 1)))
        return bits + size * self.palette_width(size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def palette_width(self, size: cython.int) -> cython.int:
        i: cython.int
        greatest: cython.int = 2
        for i in range(size):
            greatest = max(greatest, self.palette[i])
        return _bit_length(greatest)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def add(self, runs: cython.int, size: cython.int) -> cython.void:
        """Keeps the palette in hand as an alphabet. One of a single code is written with that code twice."""
        i: cython.int
        j: cython.int
        entries: cython.int = max(size, 2) if size else 0
        width: cython.int = self.palette_width(size)
        if not size:
            # Uncompressed indices have 8 or 9 bits in Arm's streams, and so in ours.
            balance: cython.longlong = 0
            for i in range(self.used):
                balance += self.counts[self.codes[i]] * (15 if self.index_of[self.codes[i]] > 255 else -1)
            width = 9 if balance > 0 else 8
        block: cython.p_short = cython.address(self.blocks[self.added, 0])
        block[0], block[1], block[2], block[3] = runs, self.offset, entries, width
        for i in range(entries):
            block[4 + i] = self.palette[i % size] if self.palette[i % size] > 1 else 0
        uncompressed_bits: cython.short = _bit_length(entries - 1) if size else width
        for j in range(16):
            self.bits[self.added, 0, j] = 0
        for i in range(self.used):
            index: cython.int = self.index_of[self.codes[i]]
            slot: cython.int = _slot(self.codes[i])
            self.indices[self.added, slot] = index
            for j in range(16):
                self.bits[self.added, slot, j] = INDEX_BITS[index][j]
            if index < (entries or 1 << width):
                self.bits[self.added, slot, 12] = uncompressed_bits
        self.added += 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _slot(code: cython.int) -> cython.int:
    return (-(code >> 1) if code & 1 else code >> 1) & 511


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _bit_length(value: cython.int) -> cython.int:
    bits: cython.int = 0
    while value >> bits:
        bits += 1
    return bits
