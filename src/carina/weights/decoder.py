# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""A strict decoder of the MLW bit stream: it refuses whatever Arm's encoders would not write."""

from typing import NamedTuple

import cython
import numpy as np

from carina.errors import InvalidStream
from carina.numerics.types import Array

RUNS_OFF: cython.int = cython.declare(cython.int, 6)
END_MARKER: cython.int = cython.declare(cython.int, 7)
UNCOMPRESSED: cython.int = cython.declare(cython.int, 7)
MOST_INDICES: cython.int = cython.declare(cython.int, 32767)

_SLACK = b"\xff" * 64  # More than any header or chunk, so that bounds are checked once for each.
_MOST_VALUES_PER_BYTE = 64  # Each bit of a run's quotient stands for at most eight zeros.
_FAULTS = (
    "",
    "ends before its end marker",
    "has a slice with a reserved ZDIV",
    "has a slice with a reserved WDIV",
    "has a slice of 32,768 indices",
    "starts without a palette block",
    "switches zero runs on or off without a palette block",
    "has an uncompressed slice with truncated quotients",
    "has a quotient above 31",
    "has an index above 511",
    "has an uncompressed index outside its palette",
    "has a weight outside -255..255",
    "holds more values than its operation takes",
    "has bits other than ones after its end marker",
)
CUT_SHORT: cython.int = cython.declare(cython.int, 1)
RESERVED_ZDIV: cython.int = cython.declare(cython.int, 2)
RESERVED_WDIV: cython.int = cython.declare(cython.int, 3)
LONG_SLICE: cython.int = cython.declare(cython.int, 4)
NO_PALETTE: cython.int = cython.declare(cython.int, 5)
BAD_SWITCH: cython.int = cython.declare(cython.int, 6)
BAD_TRUNCATION: cython.int = cython.declare(cython.int, 7)
BIG_QUOTIENT: cython.int = cython.declare(cython.int, 8)
BIG_INDEX: cython.int = cython.declare(cython.int, 9)
OUTSIDE_PALETTE: cython.int = cython.declare(cython.int, 10)
BIG_WEIGHT: cython.int = cython.declare(cython.int, 11)
TOO_MANY: cython.int = cython.declare(cython.int, 12)
BAD_PADDING: cython.int = cython.declare(cython.int, 13)


class SliceHeader(NamedTuple):
    """A slice's own fields, then those of the palette block that is in force."""

    zdiv: int
    indices: int
    wdiv: int
    truncated: bool
    new_palette: bool
    offset: int
    palette_size: int
    width: int


def decode(stream: bytes, most: int) -> Array:
    """The int16 sequence in a stream, which may hold at most `most` values."""
    decoder = _Decoder(stream, most)
    while decoder.next_slice():
        pass
    return decoder.sequence()


def slice_headers(stream: bytes) -> list[SliceHeader]:
    decoder = _Decoder(stream, _MOST_VALUES_PER_BYTE * len(stream))
    headers = []
    while decoder.next_slice():
        headers.append(decoder.header())
    return headers


@cython.final
@cython.cclass
class _Decoder:
    words = cython.declare("const unsigned int[::1]")
    output = cython.declare("short[::1]")
    quotients = cython.declare("int[::1]")  # Of this slice. The remainders are added when they arrive.
    runs = cython.declare("long long[::1]")
    palette = cython.declare("int[32]")
    position: cython.longlong
    size_bits: cython.longlong
    written: cython.longlong
    zdiv: cython.int
    count: cython.int
    wdiv: cython.int
    truncated: cython.bint
    new_palette: cython.bint
    offset: cython.int
    palette_size: cython.int
    width: cython.int

    def __init__(self, stream: bytes, most: int) -> None:
        if len(stream) % 16 or not stream:
            raise InvalidStream(f"a weight stream is {len(stream):,} bytes long, not a positive multiple of 16")
        self.words = np.frombuffer(stream + _SLACK, "<u4").astype(np.uint32, copy=False)
        self.size_bits = 8 * len(stream)
        self.output = np.zeros(min(most, _MOST_VALUES_PER_BYTE * len(stream)), np.int16)
        longest = min(self.size_bits + 1024, MOST_INDICES) + 16
        self.quotients = np.empty(longest, np.intc)
        self.runs = np.empty(longest, np.longlong)

    def sequence(self) -> Array:
        return np.asarray(self.output)[: self.written]

    def header(self) -> SliceHeader:
        fields = self.zdiv, self.count, self.wdiv, self.truncated, self.new_palette
        return SliceHeader(*fields, self.offset, self.palette_size, self.width)

    @cython.ccall
    def next_slice(self) -> cython.bint:
        """Decodes one slice; false at the end marker."""
        fault: cython.int
        with cython.nogil:
            fault = self._read_header()
            if not fault and self.zdiv != END_MARKER:
                fault = self._read_chunks() or self._expand()
        if fault:
            raise InvalidStream(f"a weight stream {_FAULTS[fault]} (byte {min(self.position, self.size_bits) // 8:,})")
        return self.zdiv != END_MARKER

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _take(self, bits: cython.int) -> cython.int:
        word: cython.longlong = self.position >> 5
        pair: cython.ulonglong = self.words[word] | cython.cast(cython.ulonglong, self.words[word + 1]) << 32
        value: cython.int = (pair >> (self.position & 31)) & ((1 << bits) - 1)
        self.position += bits
        return value

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _read_header(self) -> cython.int:
        i: cython.int
        first: cython.bint = self.position == 0
        had_runs: cython.bint = self.zdiv != RUNS_OFF
        self.zdiv = self._take(3)
        if self.position > self.size_bits:
            return CUT_SHORT
        if self.zdiv == END_MARKER:
            while self.position < self.size_bits:
                if self._take(16) != 0xFFFF:
                    return BAD_PADDING
            return 0
        self.count = self._take(15) + 1
        self.wdiv = self._take(3)
        self.truncated = self._take(1) != 0
        self.new_palette = self._take(1) != 0
        if self.zdiv == 4 or self.zdiv == 5:
            return RESERVED_ZDIV
        if self.wdiv == 6:
            return RESERVED_WDIV
        if self.count > MOST_INDICES:
            return LONG_SLICE
        if self.truncated and self.wdiv == UNCOMPRESSED:
            return BAD_TRUNCATION
        if not self.new_palette:
            if first:
                return NO_PALETTE
            return BAD_SWITCH if had_runs != (self.zdiv != RUNS_OFF) else 0
        self.offset = self._take(5)
        self.palette_size = self._take(5)
        self.palette_size += self.palette_size > 0
        self.width = self._take(3) + 2
        for i in range(self.palette_size):
            self.palette[i] = self._take(self.width)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _read_chunks(self) -> cython.int:
        j: cython.int
        indices: cython.p_int = cython.address(self.quotients[0])
        runs: cython.p_longlong = cython.address(self.runs[0])
        count: cython.int = self.count
        zdiv: cython.int = self.zdiv
        run_count: cython.int = 0 if zdiv == RUNS_OFF else count + self.new_palette
        uncompressed: cython.bint = self.wdiv == UNCOMPRESSED
        truncated: cython.bint = self.truncated
        k: cython.int = self.wdiv
        if uncompressed:
            k = 1 if self.palette_size else self.width
            while (1 << k) < self.palette_size:
                k += 1
        digits: cython.int = 8 if k > 5 else 12
        run_bits: cython.int = 8 if zdiv == 3 else 12
        indices_done: cython.int = 0  # Quotients that are complete, and those that also have their remainders.
        indices_whole: cython.int = 0
        runs_done: cython.int = 0
        runs_whole: cython.int = 0
        quotient: cython.int = 0
        run_quotient: cython.longlong = 0
        while True:
            if self.position > self.size_bits:
                return CUT_SHORT
            indices_due: cython.int = indices_done
            runs_due: cython.int = runs_done
            index_lane: cython.bint = indices_done < count and (run_count == 0 or indices_done - runs_done < 8)
            run_lane: cython.bint = runs_done < run_count and indices_done >= runs_done
            nonzero: cython.int = self._take(12) if index_lane and not uncompressed else 0
            if run_lane:
                unary: cython.int = self._take(run_bits)
                for j in range(run_bits):
                    bit: cython.int = (unary >> j) & 1
                    runs[runs_done] = run_quotient
                    runs_done += 1 - bit
                    run_quotient = (run_quotient + 1) * bit
                runs_done = min(runs_done, run_count)
            if index_lane:
                twos: cython.int = self._take(12)
                self.position -= 12
                used: cython.int = 0
                for j in range(digits):
                    bit = (nonzero >> j) & 1
                    two: cython.int = (twos >> used) & bit
                    used += bit
                    quotient += bit + two
                    indices[indices_done] = quotient
                    complete: cython.int = (1 - two) | truncated
                    indices_done += complete
                    quotient &= complete - 1
                self.position += used
                indices_done = min(indices_done, count)
                if quotient > 31:
                    return BIG_QUOTIENT
            for j in range(indices_whole, indices_due):
                if indices[j] > 31:
                    return BIG_QUOTIENT
                indices[j] = indices[j] << k | self._take(k)
            for j in range(runs_whole, runs_due):
                runs[j] = runs[j] << zdiv | self._take(zdiv)
            indices_whole, runs_whole = indices_due, runs_due
            if not index_lane and not run_lane:
                return CUT_SHORT if self.position > self.size_bits else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _expand(self) -> cython.int:
        i: cython.int
        size: cython.int = self.palette_size
        has_runs: cython.bint = self.zdiv != RUNS_OFF
        leading: cython.int = has_runs and self.new_palette
        written: cython.longlong = self.written + (self.runs[0] if leading else 0)
        for i in range(self.count):
            index: cython.int = self.quotients[i]
            if index > 511:
                return BIG_INDEX
            if size and self.wdiv == UNCOMPRESSED and index >= size:
                return OUTSIDE_PALETTE
            code: cython.int = self.palette[index] if size and index < size else index - size + self.offset
            if code > 511:
                return BIG_WEIGHT
            if written >= self.output.shape[0]:
                return TOO_MANY
            sign: cython.int = code & 1
            self.output[written] = ((code >> 1) ^ -sign) + sign
            written += 1 + (self.runs[i + leading] if has_runs else 0)
        self.written = written
        return TOO_MANY if written > self.output.shape[0] else 0
