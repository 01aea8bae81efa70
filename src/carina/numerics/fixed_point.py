"""Exact scaling and shifting of integer arrays."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.stage_loops import Finisher
from carina.numerics.types import INT64, UINT8, Array, DType, Shape

_SUM_TYPES: Final = "bBhilqfd"  # What a Finisher reads.


def apply_stage(values: Array, stage: Stage, dtype: DType, zero: int = 0) -> Array:
    """stage(values - zero), stored as `dtype`."""
    return finish(Finisher(stage, np.array([-zero], INT64)), values, dtype)


def apply_scale(values: Array, scale: Scale) -> Array:
    """The result is int64, and saturates."""
    return apply_stage(values, Stage.of(INT64, scale), INT64)


def finish(finisher: Finisher, sums: Array, dtype: DType) -> Array:
    stored = np.empty(sums.shape, dtype)
    store(finisher, sums, stored)
    return stored


def store(finisher: Finisher, sums: Array, stored: Array, first: int = 0) -> None:
    """Finishes all of `sums` into the contiguous `stored`, from its element `first`."""
    flat = sums.ravel() if sums.dtype.char in _SUM_TYPES else sums.astype(INT64).ravel()
    finisher.store(flat, bytes_of(stored), first, flat.size, stored.itemsize)


def bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(UINT8)


def shift_right(values: Array, amounts: Array, rounding: Rounding) -> Array:
    """values / 2**amounts as int64, for amounts of at least 0."""
    values, amounts = np.broadcast_arrays(values, amounts)
    if not values.size:
        return values.astype(INT64)
    shifts = np.maximum(amounts.astype(INT64).ravel(), 0)
    if shifts.min() == shifts.max():
        shifts = shifts[:1]
    return apply_stage(values, Stage(np.ones_like(shifts), shifts, rounding, 0, -(1 << 63), (1 << 63) - 1), INT64)


def shift_left(values: Array, amounts: Array) -> Array:
    """values * 2**amounts as int64, saturating, for amounts of at least 0."""
    wide, counts = np.asarray(values, INT64), np.clip(np.asarray(amounts, INT64), 0, 63)
    shifted = wide << counts
    return np.asarray(np.where(shifted >> counts == wide, shifted, (wide >> 63) ^ ((1 << 63) - 1)), INT64)


def leading_zeros(values: Array) -> Array:
    """Of the 32-bit pattern; 32 for 0."""
    exponents: Array = np.frexp((values.astype(INT64) & 0xFFFFFFFF).astype(np.float64))[1]
    return np.asarray(32 - exponents, INT64)


def divide_to_nearest(sums: Array, counts: Array | int) -> Array:
    """Ties go away from zero."""
    wide = sums.astype(INT64)
    quotients: Array = np.sign(wide) * ((np.abs(wide) + counts // 2) // counts)
    return quotients


def slabs(shape: Shape, elements: int = 1 << 15) -> Iterator[tuple[slice, ...]]:
    """Cuts an array into contiguous pieces of about so many elements, in order, so that temporaries stay in cache."""
    axis, inner = len(shape), 1
    while axis and inner * shape[axis - 1] <= elements:
        axis -= 1
        inner *= shape[axis]
    if not axis:
        yield ()
        return
    step = elements // inner
    for outer in np.ndindex(shape[: axis - 1]):
        for start in range(0, shape[axis - 1], step):
            yield (*(slice(i, i + 1) for i in outer), slice(start, start + step))
