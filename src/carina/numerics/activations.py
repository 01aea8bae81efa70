"""The fixed-point activation functions of TFLite's reference kernels."""

from functools import cache
from typing import Final

import numpy as np

from carina.numerics.fixed_point import leading_zeros, slabs
from carina.numerics.types import INT16, INT64, Array, DType, value_range

_INT32_MAX: Final = (1 << 31) - 1
_SUM_FRACTION_BITS: Final = 19


@cache
def sigmoid_table() -> Array:
    """Each entry is moved by half the error that interpolating makes midway to the next."""
    curve = 65536 / (1 + np.exp(-np.arange(511) / 48))
    table = np.round(curve[:-1:2] - ((curve[:-1:2] + curve[2::2]) / 2 - curve[1::2]) / 2)
    return np.append(table, 65535).astype(INT64)


def squash(values: Array, tanh: bool) -> Array:
    """The int16 tanh or sigmoid, in units of 1/32768, of values in units of 1/12288."""
    table, bits = sigmoid_table(), 8 if tanh else 9
    magnitude = np.abs(np.clip(values.astype(INT64), -(1 << 20), 1 << 20))
    index = np.minimum(magnitude >> bits, 254)
    y = (table[index] << bits) + (magnitude & ((1 << bits) - 1)) * (table[index + 1] - table[index])
    y = np.where(magnitude >> bits < 255, y, 65535 << 8 if tanh else 32767 << 10)
    if tanh:
        return np.asarray(np.where(values >= 0, y - (1 << 23) + 128, (1 << 23) - y + 127) >> 8, INT16)
    return np.asarray(np.where(values >= 0, y + 512, (1 << 25) - y + 511) >> 10, INT16)


def softmax(x: Array, exponentials: Array, dtype: DType) -> Array:
    """Along the last axis of 8-bit x. `exponentials` is in Q0.31, by distance below the row's maximum."""
    rows = x.reshape(-1, x.shape[-1])
    result = np.empty(rows.shape, dtype)
    table = exponentials.astype(INT64)
    least, greatest = value_range(dtype)
    for slab in slabs(rows.shape[:1], max(1, (1 << 15) // rows.shape[1])):
        part = rows[slab].astype(INT16)
        terms = table[part.max(axis=1, keepdims=True) - part]
        # Past 4,095 equal terms TFLite's sum overflows; saturating gives the right answer, that all are 0.
        total = np.clip(((terms + (1 << 11)) >> 12).sum(axis=1, keepdims=True), 1, _INT32_MAX)
        headroom = leading_zeros(total)
        shares = _high_product(terms, _reciprocal((total << headroom) - (1 << 31)))
        shift = (31 - _SUM_FRACTION_BITS) - headroom + 31 - 8 * dtype.itemsize
        result[slab] = np.minimum(((shares + (1 << (shift - 1))) >> shift) + least, greatest)
    return result.reshape(x.shape)


def _high_product(a: Array, b: Array | int) -> Array:
    product: Array = a * b
    return np.asarray((product + (1 << 30)) >> 31)


def _reciprocal(fraction: Array) -> Array:
    """1 / (1 + fraction), both in Q0.31: three Newton steps in Q2.29 from the line 48/17 - 32/17 d."""
    half = (fraction + (1 << 31)) >> 1
    estimate = 1515870810 + _high_product(half, -1010580540)
    for _ in range(3):
        estimate = estimate + (_high_product(estimate, (1 << 29) - _high_product(half, estimate)) << 2)
    return np.asarray(np.minimum(estimate << 1, _INT32_MAX))
