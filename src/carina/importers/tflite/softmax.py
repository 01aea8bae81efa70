"""SOFTMAX and LOG_SOFTMAX."""

import math
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Fold, Softmax
from carina.graph.words import Word
from carina.importers.tflite import fixed_point, tables
from carina.importers.tflite.activations import require_output
from carina.importers.tflite.call import QUANTISED, Call, imports
from carina.importers.tflite.limits import FIXED_OUTPUT, SCALE_RATIO
from carina.importers.tflite.movement import like_output
from carina.importers.tflite.multipliers import scale_of
from carina.importers.tflite.sequences import logarithm
from carina.importers.tflite.tables import F32
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, Array, value_range

_DIFFERENCE_BITS: Final = 5  # Integer bits of a scaled distance below the maximum.


def scaled_distances(ratio: float) -> Array:
    """Each distance below the maximum, up to TFLite's cut-off, as a negative fixed-point number."""
    fraction_bits = 31 - _DIFFERENCE_BITS
    real = min(ratio * 2.0**fraction_bits, 2.0**31 - 1)
    if not real > 1:
        raise SCALE_RATIO.refusal(f"its input's scale times beta is {ratio:g}")
    scale = scale_of(real, below=2.0**31)
    left = 31 - scale.shift
    radius = math.floor((2**_DIFFERENCE_BITS - 1) * 2.0 ** (fraction_bits - left))
    return fixed_point.high_product(-np.arange(min(radius, 255) + 1) << left, scale.multiplier, 31)


def exponentials_of(distances: Array) -> Array:
    table = np.zeros(256, INT32)
    table[: len(distances)] = fixed_point.exponential(distances, _DIFFERENCE_BITS)
    return table


@imports("SOFTMAX", types=QUANTISED, limits=(FIXED_OUTPUT, SCALE_RATIO))
def softmax(call: Call) -> Value:
    x = call.quantised()
    y, ratio = call.quantised_output(x.dtype, INT16), x.scale * call.option("beta", 0.0)
    if x.dtype == INT16:
        require_output(y, 2**-15, 0)
        return like_output(call, _wide_softmax(call, x.value, ratio))
    exponentials = exponentials_of(scaled_distances(ratio))
    return like_output(call, call.add(Softmax, x.value.shape, y.dtype, x.value, exponentials))


def _wide_softmax(call: Call, x: Value, ratio: float) -> Value:
    """Both tables are indexed by a distance that TFLite offsets to fill int16."""
    if ratio < 0:
        raise SCALE_RATIO.refusal(f"its input's scale times beta is {ratio:g}")
    top = value_range(INT16)[1]
    exponential, reciprocal = (
        tables.interpolated(tables.knots(function, F32(low), F32(high), F32(32768)))
        for function, low, high in ((tables.in_single("exp"), -10, 0), (lambda v: F32(1) / (F32(1) + v), 0, 1))
    )
    peak = call.reduce(Fold.MAX, x, [-1], INT16)
    distance = call.binary(BinaryKind.SUB, x, peak, INT16, Stage.of(INT16, scale_of(ratio / (10 / 65535)), top))
    weights = call.lookup(distance, exponential)
    total = Word(call, call.reduce(Fold.SUM, weights, [-1], INT32)).reshaped(-1)
    headroom = total.leading_zeros() - 1
    drop = Stage.of(INT16, Scale(1, 14, Rounding.NATURAL))
    inverse = call.lookup(call.binary(BinaryKind.SUB, (total << headroom).value, 3 << 29, INT16, drop), reciprocal)
    product = call.binary(BinaryKind.MUL, weights, call.reshape(inverse, peak.shape), INT32)
    return call.binary(BinaryKind.SHIFT_RIGHT, product, (30 - headroom).reshaped(*peak.shape).value, INT16)


@imports("LOG_SOFTMAX", types=(INT8,), limits=(FIXED_OUTPUT, SCALE_RATIO))
def log_softmax(call: Call) -> Value:
    x = call.quantised()
    require_output(call.quantised_output(INT8), 16 / 256, 127)
    distances = scaled_distances(x.scale)
    peak = call.reduce(Fold.MAX, x.value, [-1], INT8)
    index = call.binary(BinaryKind.SUB, peak, x.value, INT8, Stage.of(INT8, zero=-128))
    terms = fixed_point.shift_away(exponentials_of(distances).astype(INT64), 12).astype(INT32)
    total = Word(call, call.lookup(index, terms)).total().reshaped(-1)
    # Results end at -16. One less makes ties round away from zero, as no result is above it.
    floor = -16 << 31 - _DIFFERENCE_BITS
    logits = np.pad(np.maximum(distances, floor), (0, 256 - len(distances)), constant_values=floor) - 1
    offsets, stage = logarithm(total).reshaped(*peak.shape), Stage.of(INT8, Scale(1, 22, Rounding.NATURAL), 127)
    return like_output(
        call, call.binary(BinaryKind.SUB, call.lookup(index, logits.astype(INT32)), offsets.value, INT8, stage)
    )
