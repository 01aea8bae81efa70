"""Elementwise functions of one tensor."""

import math
from typing import Final

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Prelu, Squash, Unary, UnaryKind
from carina.importers.tflite import tables
from carina.importers.tflite.call import BYTES, QUANTISED, Call, Operand, describe, imports
from carina.importers.tflite.limits import FIXED_OUTPUT, SCALE_RATIO
from carina.importers.tflite.movement import like_output
from carina.importers.tflite.multipliers import product_ratio, quantised_bounds, scale_of, single
from carina.importers.tflite.tables import F32, every_value, in_single, stored
from carina.numerics.fixed_point import apply_scale
from carina.numerics.scaling import UNIT, Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, UINT8, Array

RELU_BOUNDS: Final = {"RELU": (0.0, None), "RELU6": (0.0, 6.0), "RELU_0_TO_1": (0.0, 1.0), "RELU_N1_TO_1": (-1.0, 1.0)}


def ends(call: Call) -> tuple[Operand, Operand]:
    x = call.quantised()
    return x, call.quantised_output(x.dtype)


def looked_up(call: Call, x: Operand, table: Array) -> Value:
    return like_output(call, call.lookup(x.value, table))


def require_output(y: Operand, scale: float, zero: int) -> None:
    if y.zero != zero or abs(y.scale / scale - 1) > 1e-3:
        raise FIXED_OUTPUT.refusal(f"{describe(y.tensor)} has the scale {y.scale:g} and the zero point {y.zero}")


def power_of_two(scale: float) -> int | None:
    """The exponent, within TFLite's tolerance."""
    exponent = math.log2(scale) if scale else 0.5
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


@imports("RELU", "RELU6", types=QUANTISED, limits=(SCALE_RATIO,))
@imports("RELU_0_TO_1", "RELU_N1_TO_1", types=BYTES, limits=(SCALE_RATIO,))
def relu(call: Call) -> Value:
    """As in TFLite Micro, a signed RELU6 clamps by the input's quantisation and does not rescale."""
    (x, y), kind = ends(call), call.operator.kind
    if kind == "RELU6" and x.dtype != UINT8:
        stage = Stage.of(x.dtype, clamp=quantised_bounds(x, *RELU_BOUNDS[kind]))
        return like_output(call, call.rescale(x.value, x.dtype, stage))
    ratio = x.scale / y.scale if kind == "RELU" and x.dtype != UINT8 else single(x.scale / y.scale)
    stage = Stage.of(y.dtype, scale_of(ratio), y.zero, quantised_bounds(y, *RELU_BOUNDS[kind]))
    return like_output(call, call.rescale(x.value, y.dtype, stage, x.zero))


@imports("LEAKY_RELU", types=QUANTISED, limits=(SCALE_RATIO,))
def leaky_relu(call: Call) -> Value:
    x, y = ends(call)
    slope = call.option("alpha", 0.0)
    above, below = (scale_of(product_ratio(x.scale, factor, y)) for factor in (1.0, abs(slope)))
    if x.dtype != INT16 or slope < 0:
        # A negative slope rounds as its magnitude does.
        centred = every_value(x.dtype) - x.zero
        scaled = apply_scale(centred[centred < 0], below) * (-1 if slope < 0 else 1)
        same = [below._replace(multiplier=below.multiplier - less) for less in range(2 * (x.dtype == INT16))]
        same = [scale for scale in same if np.array_equal(apply_scale(-centred[centred < 0], scale), scaled)]
        if not same:
            table = np.append(scaled, apply_scale(centred[centred >= 0], above))
            return looked_up(call, x, stored(table + y.zero, y.dtype))
        below = same[0]
    alpha = constant(np.full((1,) * len(x.value.shape), -1 if slope < 0 else 1, INT16))
    positive, negative = (Stage.of(INT16, scale, y.zero) for scale in (above, below))
    return like_output(call, call.add(Prelu, x.value.shape, INT16, x.value, alpha, x.zero, 0, positive, negative))


@imports("ABS", types=(INT8, INT16, INT32), limits=(SCALE_RATIO,))
def absolute(call: Call) -> Value:
    x = call.input()
    if x.dtype == INT32 or (x.dtype == INT16 and not x.scale):
        zero, stage = 0, Stage.of(x.dtype)
    else:
        x, y = ends(call)
        zero, stage = x.zero, Stage.of(y.dtype, UNIT if x.scale == y.scale else scale_of(x.scale / y.scale), y.zero)
    return like_output(call, call.add(Unary, x.value.shape, x.dtype, UnaryKind.ABS, x.value, zero, stage))


@imports("NEG", types=(INT8, INT16, INT32))
def negate(call: Call) -> Value:
    """Negates the stored value, whatever the quantisation. The least value wraps to itself."""
    x = call.input()
    if x.dtype == INT8:
        return looked_up(call, x, (-every_value(INT8)).astype(INT8))
    wide = call.binary(BinaryKind.SUB, 0, x.value, INT32)
    if x.dtype == INT16:
        wide = call.add(Unary, wide.shape, INT16, UnaryKind.WRAP, wide, 0, Stage.of(INT16))
    return like_output(call, wide)


@imports("LOGISTIC", "TANH", types=QUANTISED, limits=(FIXED_OUTPUT, SCALE_RATIO))
def squash(call: Call) -> Value:
    (x, y), tanh = ends(call), call.operator.kind == "TANH"
    if x.dtype == UINT8:
        return looked_up(call, x, tables.sampled(in_single("tanh") if tanh else sigmoid, x, y))
    if x.dtype == INT8:
        return looked_up(call, x, tables.squashed(x, tanh))
    require_output(y, 2**-15, 0)
    exponent = power_of_two(x.scale)
    if exponent == -12 or (tanh and exponent == -11):
        scale = Scale(3 << exponent + 12, 0, Rounding.NATURAL)
    else:
        multiplier, shift = x.scale * 4096 * 3, 0
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier, shift = multiplier * 2, shift + 1
        if not 1 <= multiplier < 65536:
            raise SCALE_RATIO.refusal(f"its input has the scale {x.scale:g}")
        scale = Scale(int(multiplier), shift, Rounding.NATURAL)
    return like_output(call, call.add(Squash, x.value.shape, INT16, x.value, scale, tanh))


def sigmoid(values: Array) -> Array:
    return F32(1) / (F32(1) + in_single("exp")(-values))


@imports("HARD_SWISH", types=BYTES, limits=(SCALE_RATIO,))
def hard_swish(call: Call) -> Value:
    x, y = ends(call)
    return looked_up(call, x, tables.hard_swish(x, y))


@imports("ELU", types=(INT8,))
def elu(call: Call) -> Value:
    x, y = ends(call)
    return looked_up(call, x, tables.sampled(lambda v: np.where(v < 0, in_single("exp")(v) - F32(1), v), x, y))


def gelu_of(values: Array, approximate: bool) -> Array:
    if approximate:
        inner = F32(math.sqrt(2 / math.pi)) * (values + F32(0.044715) * values * values * values)
        return F32(0.5) * values * (F32(1) + in_single("tanh")(inner))
    return F32(0.5) * values * in_single("erfc")(values * F32(-math.sqrt(0.5)))


@imports("GELU", types=QUANTISED)
def gelu(call: Call) -> Value:
    x, y = ends(call)
    return looked_up(call, x, tables.sampled(lambda values: gelu_of(values, call.option("approximate")), x, y))


@imports("EXP", types=(INT8, INT16))
def exponential(call: Call) -> Value:
    x, y = ends(call)
    return looked_up(call, x, tables.sampled(in_single("exp"), x, y))


@imports("LOG", types=(INT8, INT16))
def logarithm(call: Call) -> Value:
    x, y = ends(call)
    least = tables.reals_of(y)[0]
    return looked_up(call, x, tables.sampled(lambda v: np.where(v > 0, in_single("log")(v), least), x, y))


@imports("SQRT", types=(INT8, INT16))
def square_root(call: Call) -> Value:
    x, y = ends(call)
    steps = np.sqrt(np.maximum(tables.reals_of(x), F32(0))) / F32(y.scale)
    return looked_up(call, x, stored(np.trunc(steps).astype(np.float64) + y.zero, y.dtype))
