# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Writes the MLW bit stream for a sequence whose slices have been chosen."""

import cython
import numpy as np

from carina.errors import InternalError
from carina.numerics.types import Array
from carina.weights.alphabets import Alphabets

RUNS_OFF = cython.declare(cython.int, 6)
END_MARKER = cython.declare(cython.int, 7)
UNCOMPRESSED = cython.declare(cython.int, 7)
MOST_INDICES = cython.declare(cython.int, 32767)

ONES_IN = cython.declare("unsigned char[64]", [bin(bits).count("1") for bits in range(64)])


@cython.locals(sequence="const short[::1]", slices="const int[:, ::1]")
@cython.locals(blocks="const short[:, ::1]", index_of="const short[:, ::1]")
def write(sequence: Array, alphabets: Alphabets, slices: Array) -> bytes:
    """The stream, padded. A slice is (end, alphabet, ZDIV, setting), and is cut again here if it is too long.

    One with zero runs starts on a weight other than 0, unless it changes the alphabet.
    """
    blocks, index_of = alphabets.blocks, alphabets.indices
    writer: _Writer = _Writer(sequence.shape[0], slices.shape[0])
    number: cython.Py_ssize_t
    start: cython.int = 0
    alphabet: cython.int = -1
    fits: cython.bint = True
    with cython.nogil:
        for number in range(slices.shape[0]):
            new_palette: cython.bint = slices[number, 1] != alphabet
            alphabet, writer.zdiv = slices[number, 1], slices[number, 2]
            writer.wdiv = UNCOMPRESSED if slices[number, 3] == 12 else slices[number, 3] % 6
            writer.truncated = slices[number, 3] // 6 == 1
            while fits and start < slices[number, 0]:
                start += writer.gather(
                    cython.cast(cython.p_short, cython.address(sequence[start])),
                    slices[number, 0] - start,
                    cython.cast(cython.p_short, cython.address(index_of[alphabet, 0])),
                    new_palette,
                )
                fits = writer.put_header(cython.cast(cython.p_short, cython.address(blocks[alphabet, 0])), new_palette)
                if fits:
                    writer.put_chunks()
                new_palette = False
    if not fits:
        raise InternalError("the weight encoder chose a slice that cannot hold its weights")
    return writer.finish()


@cython.final
@cython.cclass
class _Writer:
    words = cython.declare("unsigned int[::1]")
    indices = cython.declare("short[::1]")  # Of the slice in hand, and so are the runs.
    runs = cython.declare("int[::1]")
    pending: cython.ulonglong
    pending_bits: cython.longlong
    full_words: cython.longlong
    count: cython.int
    run_count: cython.int
    greatest: cython.int
    zdiv: cython.int
    wdiv: cython.int
    truncated: cython.int
    remainder_bits: cython.int

    def __init__(self, length: int, slices: int) -> None:
        # A weight takes at most 41 bits with its run, and a slice 350 more. Pages that stay unused cost nothing.
        self.words = np.empty(length * 4 // 3 + 12 * slices + 16, np.uint32)
        self.indices = np.empty(min(length, MOST_INDICES) + 1, np.int16)
        self.runs = np.zeros(min(length, MOST_INDICES) + 2, np.intc)

    def finish(self) -> bytes:
        self.put(END_MARKER, 3)
        while self.pending_bits or self.full_words % 4:
            self.put(0xFFFFFFFF >> self.pending_bits, 32 - self.pending_bits)
        return np.asarray(self.words)[: self.full_words].astype("<u4", copy=False).tobytes()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def put(self, value: cython.ulonglong, bits: cython.longlong) -> cython.void:
        """At most 32 bits. It has no branch, as none could be predicted."""
        pending: cython.ulonglong = self.pending | value << self.pending_bits
        total: cython.longlong = self.pending_bits + bits
        self.words[self.full_words] = pending
        self.full_words += total >> 5
        self.pending = pending >> (total & 32)
        self.pending_bits = total & 31

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def gather(
        self, weights: cython.p_short, length: cython.int, index_of: cython.p_short, new_palette: cython.bint
    ) -> cython.int:
        """Turns as many weights as one slice can hold into indices and runs, and returns how many that is."""
        indices: cython.p_short = cython.address(self.indices[0])
        runs: cython.p_int = cython.address(self.runs[0])
        i: cython.int
        count: cython.int = 0
        taken: cython.int = 0
        if self.zdiv == RUNS_OFF:
            count = taken = min(length, MOST_INDICES)
            for i in range(count):
                indices[i] = index_of[weights[i] & 511]
            self.run_count = 0
        else:
            # First the position of each index, then the gaps between them.
            while taken < length and count <= MOST_INDICES:
                runs[count] = taken
                count += weights[taken] != 0
                taken += 1
            if count > MOST_INDICES:
                count, taken = count - 1, taken - 1
            elif count == 0:
                count, runs[0] = 1, 0
            runs[count] = taken
            for i in range(count):
                indices[i] = index_of[weights[runs[i]] & 511]
            if new_palette:
                for i in range(count, 0, -1):
                    runs[i] -= runs[i - 1] + 1
            else:
                for i in range(count):
                    runs[i] = runs[i + 1] - runs[i] - 1
            self.run_count = count + new_palette
        greatest: cython.short = 0
        for i in range(count):
            greatest = max(greatest, indices[i])
        self.count, self.greatest = count, greatest
        return taken

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def put_header(self, block: cython.p_short, new_palette: cython.bint) -> cython.bint:
        """Returns whether the slice can hold its indices."""
        i: cython.int
        size: cython.int = block[2]
        width: cython.int = block[3]
        self.put(self.zdiv | (self.count - 1) << 3 | self.wdiv << 18 | self.truncated << 21 | new_palette << 22, 23)
        if new_palette:
            self.put(block[1] | max(size - 1, 0) << 5 | (width - 2) << 10, 13)
            for i in range(size):
                self.put(block[4 + i], width)
        if self.wdiv != UNCOMPRESSED:
            self.remainder_bits = self.wdiv
            return self.greatest < min((3 if self.truncated else 32) << self.wdiv, 512)
        self.remainder_bits = 1 if size else width
        while (1 << self.remainder_bits) < size:
            self.remainder_bits += 1
        return self.greatest < (size or 1 << width)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def put_chunks(self) -> cython.void:
        j: cython.int
        indices: cython.p_short = cython.address(self.indices[0])
        runs: cython.p_int = cython.address(self.runs[0])
        count: cython.int = self.count
        run_count: cython.int = self.run_count
        zdiv: cython.int = self.zdiv
        k: cython.int = self.remainder_bits
        run_bits: cython.int = 8 if zdiv == 3 else 12
        uncompressed: cython.bint = self.wdiv == UNCOMPRESSED
        indices_done: cython.int = 0  # Quotients that are complete, and those whose remainders have been sent too.
        indices_whole: cython.int = 0
        runs_done: cython.int = 0
        runs_whole: cython.int = 0
        queued: cython.int = 0  # Indices whose digits have joined the queue.
        digits: cython.int = 0  # The queue: a bit for each digit, and a second one for each that is not 0.
        nonzero: cython.uint = 0
        twos: cython.uint = 0
        two_bits: cython.int = 0
        ones_owed: cython.int = runs[0] >> zdiv if run_count else 0
        while True:
            indices_due: cython.int = indices_done
            runs_due: cython.int = runs_done
            index_lane: cython.bint = indices_done < count and (run_count == 0 or indices_done - runs_done < 8)
            run_lane: cython.bint = runs_done < run_count and indices_done >= runs_done
            sent_twos: cython.int = 0
            if index_lane and uncompressed:
                indices_done = min(count, indices_done + (8 if k > 5 else 12))
            elif index_lane:
                while digits < 12 and queued < count:
                    quotient: cython.int = indices[queued] >> k
                    marked: cython.int = (quotient + 1) >> 1
                    nonzero |= ((1 << marked) - 1) << digits
                    twos |= ((1 << (quotient >> 1)) - 1) << two_bits
                    two_bits += marked
                    digits += 1 if self.truncated else (quotient >> 1) + 1
                    queued += 1
                indices_done = queued - (digits > 12)
                self.put(nonzero & 0xFFF, 12)
                sent_twos = ONES_IN[nonzero & 63] + ONES_IN[(nonzero >> 6) & 63]
                nonzero >>= 12
                digits -= 12
            if run_lane:
                unary: cython.int = 0
                filled: cython.int = 0
                while filled < run_bits and runs_done < run_count:
                    ones: cython.int = min(ones_owed, run_bits - filled)
                    unary |= ((1 << ones) - 1) << filled
                    filled += ones + 1
                    ones_owed -= ones
                    if filled <= run_bits:
                        runs_done += 1
                        ones_owed = runs[runs_done] >> zdiv
                self.put(unary, run_bits)
            self.put(twos & ((1 << sent_twos) - 1), sent_twos)
            twos >>= sent_twos
            two_bits -= sent_twos
            for j in range(indices_whole, indices_due):
                self.put(indices[j] & ((1 << k) - 1), k)
            if zdiv:
                for j in range(runs_whole, runs_due):
                    self.put(runs[j] & ((1 << zdiv) - 1), zdiv)
            indices_whole, runs_whole = indices_due, runs_due
            if not index_lane and not run_lane:
                return
