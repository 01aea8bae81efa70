"""The fixed-point activation functions of TFLite's reference kernels."""

from functools import cache

import numpy as np

from carina.numerics.softmax_loops import normalise
from carina.numerics.types import INT16, INT32, INT64, Array, DType, value_range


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
    rows = np.ascontiguousarray(x).reshape(-1, x.shape[-1])
    result = np.empty(rows.shape, dtype)
    normalise(rows, np.ascontiguousarray(exponentials, INT32), result, *value_range(dtype))
    return result.reshape(x.shape)
