# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The compiled loop of TFLite's 8-bit softmax."""

import cython

from carina.numerics.types import Array

Element = cython.fused_type(cython.schar, cython.uchar)
Share = cython.fused_type(cython.schar, cython.uchar, cython.short)

ONE = cython.declare(cython.longlong, 1)
INT32_MAX = cython.declare(cython.longlong, 0x7FFFFFFF)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _high_product(a: cython.longlong, b: cython.longlong) -> cython.longlong:
    return (a * b + (1 << 30)) >> 31


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _reciprocal(value: cython.longlong) -> cython.longlong:
    """Of 1 <= value < 2, both with 31 bits of fraction: three Newton steps in Q2.29 from the line 48/17 - 32/17 d."""
    half: cython.longlong = value >> 1
    estimate: cython.longlong = 1515870810 + _high_product(half, -1010580540)
    for _ in range(3):
        estimate += 4 * _high_product(estimate, (1 << 29) - _high_product(half, estimate))
    return min(2 * estimate, INT32_MAX)


@cython.locals(rows="const Element[:, ::1]", exponentials="const int[::1]", shares=Share[:, ::1])
def normalise(
    rows: Array, exponentials: Array, shares: Array, least: cython.longlong, greatest: cython.longlong
) -> None:
    if exponentials.shape[0] != 256 or shares.shape[0] != rows.shape[0] or shares.shape[1] != rows.shape[1]:
        raise ValueError("the shapes do not agree")
    row: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for row in range(rows.shape[0]):
            top: cython.int = -128
            for i in range(rows.shape[1]):
                top = max(top, rows[row, i])
            total: cython.longlong = 0  # In Q12.19.
            for i in range(rows.shape[1]):
                total += (exponentials[top - rows[row, i]] + (ONE << 11)) >> 12
            # Past 4,095 equal terms TFLite's sum overflows; saturating gives the right answer, that all are 0.
            total = min(max(total, 1), INT32_MAX)
            shift: cython.int = 12 + 31 - 8 * cython.sizeof(shares[0, 0])
            while total <= INT32_MAX:
                total, shift = total << 1, shift - 1
            scale: cython.longlong = _reciprocal(total)
            shift = max(shift, 1)
            for i in range(rows.shape[1]):
                share: cython.longlong = _high_product(exponentials[top - rows[row, i]], scale)
                shares[row, i] = min(((share + (ONE << (shift - 1))) >> shift) + least, greatest)
