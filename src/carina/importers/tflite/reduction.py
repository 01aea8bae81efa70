"""Pools, and reductions over whole axes."""

import math
from typing import Final

from carina.graph.ir import Value
from carina.graph.ops import ArgMax, BinaryKind, Fold, Pool
from carina.importers.tflite.call import NUMBERS, QUANTISED, Call, Operand, imports
from carina.importers.tflite.limits import ACTIVATION, SCALE_RATIO
from carina.importers.tflite.multipliers import fused_clamp, scale_of
from carina.importers.tflite.windows import window_of
from carina.numerics.scaling import Stage
from carina.numerics.types import BOOL, INT32, INT64, value_range

_EXTREMES: Final = {"REDUCE_MAX": Fold.MAX, "REDUCE_ANY": Fold.MAX, "REDUCE_MIN": Fold.MIN, "REDUCE_ALL": Fold.MIN}


@imports("AVERAGE_POOL_2D", "MAX_POOL_2D", types=QUANTISED, limits=(ACTIVATION,))
def pool(call: Call) -> Value:
    """Pools the stored values, whatever the scales."""
    x, y = call.input(0, 4), call.output()
    call.require_type(y, x.dtype)
    window, sizes = window_of(call, x.shape, (call.option("filterHeight", 1), call.option("filterWidth", 1)))
    fold = Fold.MAX if call.operator.kind == "MAX_POOL_2D" else Fold.AVERAGE
    stage = Stage.of(y.dtype, clamp=fused_clamp(call, y))
    return call.add(Pool, (x.shape[0], *sizes, x.shape[3]), y.dtype, x.value, 0, fold, window, stage)


def _axes(call: Call, x: Operand) -> list[int]:
    return sorted({call.axis(axis, len(x.shape)) for axis in call.integers(1)}) if x.shape else []


@imports("MEAN", "SUM", types=NUMBERS, limits=(SCALE_RATIO,))
def total(call: Call) -> Value:
    x = call.input()
    axes = _axes(call, x)
    count = math.prod(x.shape[axis] for axis in axes) if call.operator.kind == "MEAN" else 1
    if x.dtype == INT32:
        sums = call.reduce(Fold.SUM, x.value, axes, INT32) if axes else x.value
        return call.binary(BinaryKind.DIVIDE, sums, count, INT32) if count > 1 else sums
    x, y = call.quantised(), call.quantised_output(x.dtype)
    scale = scale_of(x.scale / y.scale)
    # The division by the count goes into the multiplier, rounded down.
    headroom = min(count.bit_length() - 1, 32, 62 - scale.shift)
    scale = scale._replace(multiplier=(scale.multiplier << headroom) // count, shift=scale.shift + headroom)
    stage = Stage.of(y.dtype, scale, y.zero)
    if not axes:
        return call.rescale(x.value, y.dtype, stage, x.zero)
    return call.reduce(Fold.SUM, x.value, axes, y.dtype, stage, x.zero)


@imports("REDUCE_MAX", "REDUCE_MIN", types=NUMBERS)
@imports("REDUCE_ANY", "REDUCE_ALL", types=(BOOL,))
def extreme(call: Call) -> Value:
    x = call.input()
    axes = _axes(call, x)
    return call.reduce(_EXTREMES[call.operator.kind], x.value, axes, x.dtype) if axes else x.value


@imports("ARG_MAX", "ARG_MIN", types=NUMBERS)
def position(call: Call) -> Value:
    x, y = call.input().value, call.output()
    call.require_type(y, INT32, INT64)
    axis = call.axis(call.integers(1, 1)[0], len(x.shape))
    if call.operator.kind == "ARG_MIN":
        x = call.binary(BinaryKind.SUB, sum(value_range(x.dtype)), x, x.dtype)
    return call.add(ArgMax, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), y.dtype, x, axis)
