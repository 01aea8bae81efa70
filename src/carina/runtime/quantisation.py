"""Between real numbers and stored integers, with TFLite Micro's rounding."""

import numpy as np

from carina.errors import InvalidInput
from carina.formats.tflite import Tensor
from carina.numerics.types import Array, value_range

_UNDER_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def is_quantised(tensor: Tensor) -> bool:
    return tensor.quantisation is not None and tensor.dtype.kind in "iu"


def quantise(values: Array, tensor: Tensor) -> Array:
    """Divides in float32, rounds ties away from zero, and saturates."""
    scales, zero_points = _parameters(tensor, values.ndim)
    least, greatest = value_range(tensor.dtype)
    with np.errstate(over="ignore"):
        steps = np.asarray(values, np.float32) / scales
    if np.isnan(steps).any():
        raise InvalidInput(f"the values for {tensor.name!r} include NaN, which cannot be quantised")
    steps = np.trunc(steps + np.copysign(_UNDER_HALF, steps))
    wide = np.float32 if tensor.dtype.itemsize < 4 else np.float64
    return np.asarray(np.clip(steps + zero_points.astype(wide), least, greatest), tensor.dtype)


def dequantise(values: Array, tensor: Tensor) -> Array:
    scales, zero_points = _parameters(tensor, values.ndim)
    wide = np.float32 if tensor.dtype.itemsize < 4 else np.float64  # Either way the product is rounded only once.
    return np.asarray((values - zero_points.astype(wide)) * scales, np.float32)


def real_values(values: Array, tensor: Tensor) -> Array:
    return dequantise(values, tensor) if is_quantised(tensor) else values


def initial_state(tensor: Tensor) -> Array:
    """TFLite Micro starts an int8 variable at its zero point, and any other at 0."""
    if tensor.data is not None:
        return tensor.data.copy()
    zero = tensor.quantisation.zero_points[0] if tensor.quantisation and tensor.type == "INT8" else 0
    return np.full(tensor.shape, zero).astype(tensor.dtype)


def _parameters(tensor: Tensor, rank: int) -> tuple[Array, Array]:
    assert tensor.quantisation is not None
    scales, zero_points, axis = tensor.quantisation
    shape = () if len(scales) == 1 else (-1,) + (1,) * (rank - 1 - axis)
    return scales.reshape(shape), zero_points.reshape(shape)
