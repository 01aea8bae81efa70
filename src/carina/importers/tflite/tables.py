"""TFLite's functions of one tensor, each as its value at every input."""

import ctypes
import math
import sys
from collections.abc import Callable
from typing import Final

import numpy as np

from carina.graph.words import Word
from carina.importers.tflite.call import Operand
from carina.importers.tflite.fixed_point import exponential, high_product, saturated, segments, shift_away
from carina.importers.tflite.limits import SCALE_RATIO
from carina.importers.tflite.multipliers import nearest_each, product_ratio, scale_of, single
from carina.importers.tflite.sequences import INT32_MAX, squashed_magnitude
from carina.numerics.fixed_point import apply_scale
from carina.numerics.types import INT16, INT64, Array, DType, value_range

Function = Callable[[Array], Array]
F32: Final = np.float32

# The fixed-point sigmoid and tanh are within 3e-5 of an output step of the real ones.
_SURE_MARGIN: Final = 1e-4


def every_value(dtype: DType) -> Array:
    low, high = value_range(dtype)
    return np.arange(low, high + 1)


def stored(values: Array, dtype: DType) -> Array:
    """Saturates. What is not a number becomes the least value."""
    low, high = value_range(dtype)
    table: Array = np.fmin(np.fmax(values, low), high).astype(dtype)
    return table


def in_single(name: str) -> Function:
    """The C library's float32 function, such as "exp". TFLite calls it, and its last bit is not NumPy's."""

    def applied(values: Array) -> Array:
        library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
        function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((f"{name}f", library))
        return np.array([function(value) for value in values.tolist()], F32)

    return applied


def reals_of(x: Operand) -> Array:
    return (every_value(x.dtype) - x.zero).astype(F32) * F32(x.scale)


def sampled(function: Function, x: Operand, y: Operand) -> Array:
    """How TFLite tabulates a float32 function: at each 8-bit input, or at 513 points with lines between."""
    if x.dtype != INT16:
        return stored(nearest_each(function(reals_of(x)) * (F32(1) / F32(y.scale))) + y.zero, y.dtype)
    low, high, least, greatest = (F32(t.scale) * F32(edge - t.zero) for t in (x, y) for edge in value_range(INT16))
    return interpolated(knots(function, low, high, F32(65536) / (greatest - least)))


def knots(function: Function, low: np.float32, high: np.float32, gain: np.float32) -> Array:
    """Each knot moves by half of the error at the middle of its segment."""
    step = (high - low) / F32(512)
    starts = low + np.arange(513, dtype=F32) * step
    at_knots, at_middles = function(starts) * gain, function(starts[:-1] + step / F32(2)) * gain
    rounded = nearest_each(at_knots[:-1]).astype(F32)
    errors = nearest_each((at_knots[1:] + rounded) / F32(2)).astype(F32) - nearest_each(at_middles).astype(F32)
    last = nearest_each(function(np.array([high])) * gain)
    points = np.append(rounded - nearest_each(errors / F32(2)).astype(F32), last)
    # Where the function overflows float32, the error is not a number, and TFLite's knot comes out as 0.
    return stored(np.where(np.isnan(points), 0, points), INT16)


def interpolated(points: Array) -> Array:
    slopes = np.diff(points)  # Wraps to 16 bits, as TFLite's does.
    return segments(points[:-1], slopes)


def squashed(x: Operand, tanh: bool) -> Array:
    """The int8 sigmoid or tanh. The slow fixed-point function decides only the entries that are close to a tie."""
    scale = scale_of(x.scale * 2.0**27, below=2.0**40)
    centred, radius = every_value(x.dtype) - x.zero, math.floor(15 * 2.0 ** (scale.shift - 4))
    inputs = centred.clip(-radius, radius) * scale.multiplier
    inputs = apply_scale(inputs, scale._replace(multiplier=1)) if radius else inputs
    reals = 128 * np.tanh(inputs * 2.0 ** (-27 if tanh else -28))
    table = np.rint(reals)
    if (doubtful := np.abs(reals - table) > 0.5 - _SURE_MARGIN).any():
        close = inputs[doubtful]
        decay = Word.known(exponential(-np.abs(close), 4 + tanh))
        upper = squashed_magnitude(decay, tanh, 31).data.astype(INT64)
        exact = np.where(close > 0, upper, -upper if tanh else INT32_MAX - upper)
        table[doubtful] = shift_away(exact, 24) if tanh else shift_away(exact, 23) - 128
    table[centred >= radius], table[centred <= -radius] = 127, -128
    return stored(table, x.dtype)


def hard_swish(x: Operand, y: Operand) -> Array:
    fine = single(x.scale / 128)
    gate_step = y._replace(scale=3 / 32768)
    to_output, to_gate = scale_of(product_ratio(fine, 1.0, y)), scale_of(product_ratio(fine, 1.0, gate_step))
    if to_output.shift < 31:
        raise SCALE_RATIO.refusal(f"it scales by {x.scale / y.scale:g}")
    output_multiplier, gate_multiplier = (min((s.multiplier + 2**15) >> 16, 32767) for s in (to_output, to_gate))
    lifted, left = (every_value(x.dtype) - x.zero) << 7, 31 - to_gate.shift
    gate = high_product(saturated(lifted << max(left - 1, 0), 15), gate_multiplier, 15)
    gate = saturated(gate << 1, 15) if left > 0 else shift_away(gate, -left)
    product = ((gate + 2**15) >> 1) * high_product(lifted, output_multiplier, 15)
    return stored(shift_away((product / 2**15).astype(INT64), to_output.shift - 31) + y.zero, y.dtype)
