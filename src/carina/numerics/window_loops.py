# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# ruff: noqa: F821
# mypy: disable-error-code="valid-type, index"
"""The compiled loops of sliding windows. They work on a band: part of the input, padded, in the type of the sums."""

from typing import Any, Final

import cython

from carina.numerics.types import Array

Element = cython.fused_type(cython.schar, cython.uchar, cython.short, cython.int)
Sum = cython.fused_type(cython.float, cython.double, cython.longlong)

RUN: Final = 256  # `fold_taps` works on this many sums at once.
SPARE: Final = 8  # `gather_patches` reads and writes up to this many elements too far.
WEIGH: Final = 0
ADD: Final = 1
GREATEST: Final = 2
LEAST: Final = 3


@cython.locals(x="const Element[:, :, :]", band=Sum[::1])
def fill_band(
    x: Array,
    band: Array,
    zero: cython.longlong,
    padding: cython.longlong,
    top: cython.Py_ssize_t,
    left: cython.Py_ssize_t,
    rows: cython.Py_ssize_t,
    phases: cython.Py_ssize_t,
    columns: cython.Py_ssize_t,
    step: cython.Py_ssize_t,
) -> None:
    """band[row, phase, column] = x[top + row, left + phase + column * step] - zero, or `padding` outside x."""
    channels: cython.Py_ssize_t = x.shape[2]
    if min(rows, phases, columns, step, channels) < 1 or rows * phases * columns * channels > band.shape[0]:
        raise ValueError("the band is too small")
    target = cython.address(band[0])
    size: cython.Py_ssize_t = cython.sizeof(x[0, 0, 0])
    spacing: cython.Py_ssize_t = x.strides[2] // size
    packed: cython.bint = (spacing == 1 or channels == 1) and x.strides[1] * step == channels * size
    row: cython.Py_ssize_t
    phase: cython.Py_ssize_t
    column: cython.Py_ssize_t
    with cython.nogil:
        for row in range(top, top + rows):
            for phase in range(left, left + phases):
                first: cython.Py_ssize_t = min(columns, max(0, step - 1 - phase) // step)
                last: cython.Py_ssize_t = min(columns, max(0, x.shape[1] - phase + step - 1) // step)
                if row < 0 or row >= x.shape[0] or last < first:
                    first = last = 0
                _set(target, first * channels, padding)
                if packed and last > first:
                    source = cython.address(x[row, phase + first * step, 0])
                    _widen(source, 1, target + first * channels, (last - first) * channels, zero)
                else:
                    for column in range(first, last):
                        source = cython.address(x[row, phase + column * step, 0])
                        _widen(source, spacing, target + column * channels, channels, zero)
                _set(target + last * channels, (columns - last) * channels, padding)
                target += columns * channels


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(target="Sum*")
def _set(target: Any, count: cython.Py_ssize_t, value: cython.longlong) -> cython.void:
    i: cython.Py_ssize_t
    for i in range(count):
        target[i] = value


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(source="const Element*", target="Sum*", offset=Sum)
def _widen(
    source: Any, spacing: cython.Py_ssize_t, target: Any, count: cython.Py_ssize_t, zero: cython.longlong
) -> cython.void:
    offset = zero
    i: cython.Py_ssize_t
    if spacing == 1:
        for i in range(count):
            target[i] = source[i] - offset
    else:
        for i in range(count):
            target[i] = source[i * spacing] - offset


@cython.cfunc
@cython.locals(offsets="const long long[::1]")
def _furthest(offsets: Array) -> cython.Py_ssize_t:
    furthest: cython.Py_ssize_t = 0
    i: cython.Py_ssize_t
    for i in range(offsets.shape[0]):
        if offsets[i] < 0:
            raise ValueError("a tap lies before the band")
        furthest = max(furthest, offsets[i])
    return furthest


@cython.locals(band="const Sum[::1]", offsets="const long long[::1]", patches=Sum[::1])
def gather_patches(
    band: Array,
    patches: Array,
    offsets: Array,
    run: cython.Py_ssize_t,
    rows: cython.Py_ssize_t,
    row_step: cython.Py_ssize_t,
    columns: cython.Py_ssize_t,
    column_step: cython.Py_ssize_t,
) -> None:
    """patches[row, column, tap] = `run` elements of the band from row * row_step + column * column_step + offset."""
    if (
        min(run, rows, columns, row_step, column_step) < 1
        or (rows - 1) * row_step + (columns - 1) * column_step + _furthest(offsets) + run + 8 > band.shape[0]
        or rows * columns * offsets.shape[0] * run + 8 > patches.shape[0]
    ):
        raise ValueError("the patches do not fit")
    target = cython.address(patches[0])
    held: Sum[8]  # Cython takes an array of a fused type only in this form, which the linters cannot follow.
    row: cython.Py_ssize_t
    column: cython.Py_ssize_t
    tap: cython.Py_ssize_t
    piece: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for row in range(rows):
            for column in range(columns):
                for tap in range(offsets.shape[0]):
                    source = cython.address(band[row * row_step + column * column_step + offsets[tap]])
                    for piece in range(0, run, 8):
                        for i in range(8):
                            held[i] = source[piece + i]
                        for i in range(8):
                            target[piece + i] = held[i]
                    target += run


@cython.locals(band="const Sum[::1]", offsets="const long long[::1]", weights="const Sum[:, ::1]", sums=Sum[::1])
def fold_taps(
    band: Array,
    sums: Array,
    offsets: Array,
    weights: Array,
    how: cython.int,
    rows: cython.Py_ssize_t,
    row_step: cython.Py_ssize_t,
    length: cython.Py_ssize_t,
) -> None:
    """sums[row, i] = the fold over the taps of band[row * row_step + offset + i], for i below `length`.

    To WEIGH, `weights` has a row for each tap: every channel, and then RUN more as they start over.
    """
    taps: cython.Py_ssize_t = offsets.shape[0]
    channels: cython.Py_ssize_t = weights.shape[1] - 256 if how == 0 else 1
    if (
        min(taps, rows, row_step, length, channels) < 1
        or (rows - 1) * row_step + _furthest(offsets) + length > band.shape[0]
        or rows * length > sums.shape[0]
        or (how == 0 and weights.shape[0] != taps)
    ):
        raise ValueError("the sums do not fit")
    row: cython.Py_ssize_t
    start: cython.Py_ssize_t
    with cython.nogil:
        for start in range(0, length, 256):
            count: cython.Py_ssize_t = min(256, length - start)
            for row in range(rows):
                origin = cython.address(band[row * row_step + start])
                target = cython.address(sums[row * length + start])
                if how == 0:
                    factors = cython.address(weights[0, start % channels])
                    _weigh(origin, cython.address(offsets[0]), taps, factors, weights.shape[1], target, count)
                else:
                    _fold(origin, cython.address(offsets[0]), taps, how, target, count)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(origin="const Sum*", offsets="const long long*", weights="const Sum*", target="Sum*")
def _weigh(
    origin: Any,
    offsets: Any,
    taps: cython.Py_ssize_t,
    weights: Any,
    pitch: cython.Py_ssize_t,
    target: Any,
    count: cython.Py_ssize_t,
) -> cython.void:
    """Three taps to a pass, since loads and stores set the pace."""
    tap: cython.Py_ssize_t = 0
    i: cython.Py_ssize_t
    while tap < taps:
        a, u = origin + offsets[tap], weights + tap * pitch
        if taps - tap < 3:
            for i in range(count):
                target[i] = a[i] * u[i] + (target[i] if tap else 0)
            tap += 1
            continue
        b, v = origin + offsets[tap + 1], u + pitch
        c, w = origin + offsets[tap + 2], v + pitch
        if tap:
            for i in range(count):
                target[i] += a[i] * u[i] + b[i] * v[i] + c[i] * w[i]
        else:
            for i in range(count):
                target[i] = a[i] * u[i] + b[i] * v[i] + c[i] * w[i]
        tap += 3


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
@cython.locals(origin="const Sum*", offsets="const long long*", target="Sum*")
def _fold(
    origin: Any, offsets: Any, taps: cython.Py_ssize_t, how: cython.int, target: Any, count: cython.Py_ssize_t
) -> cython.void:
    tap: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for tap in range(taps):
        source = origin + offsets[tap]
        if tap == 0:
            for i in range(count):
                target[i] = source[i]
        elif how == 1:
            for i in range(count):
                target[i] += source[i]
        elif how == 2:
            for i in range(count):
                target[i] = target[i] if target[i] > source[i] else source[i]
        else:
            for i in range(count):
                target[i] = target[i] if target[i] < source[i] else source[i]


@cython.locals(weights="const short[:, ::1]")
def greatest_sums(weights: Array) -> tuple[int, int]:
    """Over the rows, the greatest sum of magnitudes, and the greatest sum of the magnitudes of one sign."""
    both: cython.longlong = 0
    one_sign: cython.longlong = 0
    row: cython.Py_ssize_t
    start: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for row in range(weights.shape[0]):
            total: cython.longlong = 0
            positive: cython.longlong = 0
            for start in range(0, weights.shape[1], 32768):  # So that the inner sums fit 32 bits.
                part: cython.int = 0
                positive_part: cython.int = 0
                for i in range(start, min(start + 32768, weights.shape[1])):
                    part += weights[row, i]
                    positive_part += max(weights[row, i], 0)
                total += part
                positive += positive_part
            both = max(both, 2 * positive - total)
            one_sign = max(one_sign, positive, positive - total)
    return both, one_sign
