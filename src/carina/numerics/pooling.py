"""Exact pools of [H, W, C] or [N, H, W, C], each stage(bias + the fold of x - zero over the real positions)."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Final

import numpy as np

from carina.numerics.bands import Bands, as_batch, folding_bands, sum_type
from carina.numerics.fixed_point import bytes_of, divide_to_nearest, store
from carina.numerics.scaling import Stage
from carina.numerics.stage_loops import Finisher
from carina.numerics.types import INT64, Array, DType
from carina.numerics.window import Axis, Window
from carina.numerics.window_loops import ADD, GREATEST, LEAST

_NEVER_WINS: Final = 1 << 40


def max_pool(
    x: Array, zero: int, window: Window, size: tuple[int, int], stage: Stage, dtype: DType, bias: Array | None = None
) -> Array:
    return _pool(x, zero, window, size, stage, dtype, bias, GREATEST)


def min_pool(
    x: Array, zero: int, window: Window, size: tuple[int, int], stage: Stage, dtype: DType, bias: Array | None = None
) -> Array:
    return _pool(x, zero, window, size, stage, dtype, bias, LEAST)


def sum_pool(
    x: Array, zero: int, window: Window, size: tuple[int, int], stage: Stage, dtype: DType, bias: Array | None = None
) -> Array:
    return _pool(x, zero, window, size, stage, dtype, bias, ADD)


def average_pool(
    x: Array, zero: int, window: Window, size: tuple[int, int], stage: Stage, dtype: DType, bias: Array | None = None
) -> Array:
    """Divides by the count of real positions, to nearest, ties away from zero."""
    return _pool(x, zero, window, size, stage, dtype, bias, ADD, tuple(map(_real_taps, window, x.shape[-3:-1], size)))


def _pool(
    x: Array,
    zero: int,
    window: Window,
    size: tuple[int, int],
    stage: Stage,
    dtype: DType,
    bias: Array | None,
    how: int,
    real_taps: tuple[Array, ...] = (),
) -> Array:
    channels = x.shape[-1]
    result = np.empty((*x.shape[:-3], *size, channels), dtype)
    if not result.size:
        return result
    finisher = Finisher(stage, np.zeros(1, INT64) if bias is None else np.asarray(bias, INT64))
    divisors = np.multiply.outer(*real_taps).ravel() if real_taps else None
    for sums, first, count in _folds(as_batch(x), zero, window, size, how):
        if divisors is None:
            finisher.store(sums, bytes_of(result), first, count, dtype.itemsize)
        else:
            counts = divisors[first // channels % len(divisors) :][: count // channels, None]
            store(finisher, divide_to_nearest(sums[:count].reshape(-1, channels), counts), result, first)
    return result


def _folds(x: Array, zero: int, window: Window, size: tuple[int, int], how: int) -> Iterable[tuple[Array, int, int]]:
    if size == (1, 1):  # A band for one window could be many times the size of the whole input.
        rows, columns = (
            slice(-axis.before % axis.dilation, max(0, axis.extent - axis.before), axis.dilation) for axis in window
        )
        if min(axis.before for axis in window) >= 0 and (under := x[:, rows, columns]).size:
            terms = under.shape[1] * under.shape[2] if how == ADD else 1
            fold = np.add if how == ADD else np.maximum if how == GREATEST else np.minimum
            sums = fold.reduce(under, (1, 2), INT64).ravel() - zero * terms
            return [(sums, 0, len(sums))]
    bands = _bands(window, x.shape[1:], size)
    terms = len(bands.offsets) if how == ADD else 1
    no_weights = np.empty((1, 1), sum_type(x.dtype, zero, terms, terms))
    padding = 0 if how == ADD else -_NEVER_WINS if how == GREATEST else _NEVER_WINS
    return bands.fold(x, zero, padding, how, no_weights)


@lru_cache(maxsize=512)
def _bands(window: Window, shape: tuple[int, int, int], size: tuple[int, int]) -> Bands:
    return folding_bands(Window(*map(_trimmed, window, shape, size)), size, shape[2])


def _trimmed(axis: Axis, inputs: int, outputs: int) -> Axis:
    """Without the taps that only ever see padding."""
    first = min(axis.taps - 1, max(0, axis.before - (outputs - 1) * axis.stride) // axis.dilation)
    last = max(first, min(axis.taps - 1, (inputs - 1 + axis.before) // axis.dilation))
    return axis._replace(taps=last - first + 1, before=axis.before - first * axis.dilation)


@lru_cache(maxsize=512)
def _real_taps(axis: Axis, inputs: int, outputs: int) -> Array:
    starts = np.arange(outputs, dtype=INT64) * axis.stride - axis.before
    first = np.maximum(-(starts // axis.dilation), 0)
    return np.asarray(np.maximum(np.minimum((inputs - 1 - starts) // axis.dilation + 1, axis.taps) - first, 1))
