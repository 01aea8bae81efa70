# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Which bytes of a region hold a value that something has written."""

from __future__ import annotations

import cython

from carina.program.footprint import Lattice


@cython.final
@cython.cclass
class Coverage:
    """One flag for each byte. Every method requires its argument to lie inside the region."""

    _memory: bytearray
    _flags: cython.p_uchar
    _size: cython.longlong

    def __init__(self, size_bytes: int) -> None:
        self._memory = bytearray(size_bytes)
        self._flags, self._size = cython.cast(cython.p_uchar, self._memory), size_bytes

    def mark(self, lattice: Lattice, written: cython.bint) -> None:
        self._walk(lattice, written)

    def first_gap(self, lattice: Lattice) -> int:
        """The address of a byte that has not been written, or -1."""
        return self._walk(lattice, -1)

    def copy(self, start: int, source: Coverage, source_start: int, size_bytes: int) -> None:
        memoryview(self._memory)[start : start + size_bytes] = memoryview(source._memory)[
            source_start : source_start + size_bytes
        ]

    @cython.cfunc
    @cython.exceptval(-2)
    def _walk(self, lattice: Lattice, value: cython.int) -> cython.longlong:
        start: cython.longlong = lattice[1]
        run_bytes: cython.longlong = lattice[2]
        inner_count: cython.longlong = lattice[3]
        inner_stride: cython.longlong = lattice[4]
        outer_count: cython.longlong = lattice[5]
        outer_stride: cython.longlong = lattice[6]
        reach: cython.longlong = (inner_count - 1) * inner_stride + (outer_count - 1) * outer_stride + run_bytes
        if min(start, inner_stride, outer_stride) < 0 or start + reach > self._size:
            raise ValueError("the bytes lie outside the region")
        outer: cython.longlong
        inner: cython.longlong
        i: cython.longlong
        for outer in range(outer_count):
            for inner in range(inner_count):
                address: cython.longlong = start + outer * outer_stride + inner * inner_stride
                run: cython.p_uchar = self._flags + address
                if value >= 0:
                    for i in range(run_bytes):
                        run[i] = value
                    continue
                whole: cython.uchar = 1
                for i in range(run_bytes):
                    whole &= run[i]
                if not whole:
                    for i in range(run_bytes):
                        if not run[i]:
                            return address + i
        return -1
