"""Averages, minima, 32-bit maxima and the position of a maximum."""

import math
from dataclasses import replace
from typing import Final

from carina.graph.ir import Value
from carina.graph.ops import ArgMax, Fold, Pool, Reduce
from carina.kernels.ir import Kernel, Strided
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.expansions import expand
from carina.lowering.stages import magnitude
from carina.lowering.strided import as_view, sliced
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT32, INT64, DType, value_range
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Arithmetic, Operation

_MOST_AVERAGED: Final = 1 << 29  # While the sum stays below this, the multiplier that stands for the division is exact.
_MOST_TAPS: Final = 32768
_FEW: Final = 4  # Up to here, elementwise steps are cheaper than a pool.
_LANES: Final = 16
_EXTREMES: Final = {Fold.MAX: Operation.MAX_POOL, Fold.MIN: Operation.MIN_POOL}


def lower_pool(op: Pool, builder: KernelBuilder) -> Value | None:
    """The hardware divides only for small windows. A sum can be scaled by a hair over 1 / count, so ties go away."""
    x, stage, graph, dtype = op.input, op.stage, builder.graph, op.result.dtype
    if op.fold is not Fold.AVERAGE or op.window.is_padded or x.dtype.itemsize > 2:
        return None
    count = op.window.rows.taps * op.window.columns.taps
    if count * magnitude(x.dtype, op.input_zero) >= _MOST_AVERAGED:
        return expand(op, graph)
    bits = (count - 1).bit_length()
    scale = Scale(((1 << (30 + bits)) + (1 << bits)) // count, 30 + bits, Rounding.NATURAL)
    if stage.is_unscaled:
        dividing = Stage.of(dtype, scale, stage.zero, (stage.low, stage.high))
        return graph.add(Pool, op.result.shape, dtype, x, op.input_zero, Fold.SUM, op.window, dividing)
    means = Value(op.result.shape, INT32)
    graph.nodes.append(replace(op, result=means, stage=Stage.of(INT32)))
    return graph.rescale(means, dtype, stage)


def lower_reduce(op: Reduce, builder: KernelBuilder) -> Strided | Value | None:
    """A minimum, or a 32-bit maximum, over adjacent axes."""
    x, axes = op.input, [axis for axis in op.axes if op.input.shape[axis] > 1]
    if (
        op.fold not in _EXTREMES
        or not axes
        or x.dtype.char not in "?bBhi"
        or (op.fold is Fold.MAX and x.dtype != INT32)
    ):
        return None
    count = math.prod(x.shape[axes[0] : axes[-1] + 1])
    if count * op.result.size != x.size or count <= _FEW:
        return None
    if x.dtype != op.result.dtype or not op.stage.keeps(x.dtype, op.input_zero):
        return builder.graph.rescale(
            builder.graph.reduce(op.fold, x, axes, x.dtype), op.result.dtype, op.stage, op.input_zero
        )
    arithmetic = Arithmetic(*value_range(stored_type(x.dtype)))
    return _along(builder, _EXTREMES[op.fold], arithmetic, x, axes[0], count, x.dtype)


def lower_argmax(op: ArgMax, builder: KernelBuilder) -> Strided | Value | None:
    x, axis, dtype, graph = op.input, op.axis, op.result.dtype, builder.graph
    count = x.shape[axis]
    if x.dtype.char not in "?bBh" or count > _MOST_TAPS:
        return None
    if dtype != INT32 and not (dtype == INT64 and x.dtype.itemsize == 1):
        return graph.rescale(graph.add(ArgMax, op.result.shape, INT32, x, axis), dtype)
    last = max((index for index in range(axis) if x.shape[index] > 1), default=None)
    if math.prod(x.shape[axis + 1 :]) == 1 and last is not None and x.shape[last] >= _LANES and count > 1:
        # With the axis as its channels, a pool would use one lane.
        turned = graph.transpose(graph.reshape(x, (-1, x.shape[last], count)), (0, 2, 1))
        return graph.add(ArgMax, (turned.shape[0], 1, turned.shape[2]), dtype, turned, 1)
    arithmetic = Arithmetic(*value_range(dtype), rounding=Rounding.FLOOR, wide_accumulators=dtype == INT64)
    return _along(builder, Operation.ARGMAX, arithmetic, x, axis, count, dtype)


def _along(
    builder: KernelBuilder, operation: Operation, arithmetic: Arithmetic, x: Value, axis: int, count: int, dtype: DType
) -> Strided | None:
    """Folds the `count` positions that start at `axis`, as the columns of a window."""
    outer, most = math.prod(x.shape[:axis]), builder.capabilities.most_side
    inner = x.size // outer // count
    if count > most:
        return None
    source = builder.image(x, (outer, count, inner))
    target = builder.allocate((outer, 1, inner), dtype)
    for rows in (range(start, min(outer, start + most)) for start in range(0, outer, most)):
        for channels in (range(start, min(inner, start + most)) for start in range(0, inner, most)):
            view, output = (as_view(sliced(sliced(each, 0, rows), 2, channels)) for each in (source, target))
            builder.steps.append(
                Kernel(operation, view, output, arithmetic, builder.origin, None, Window(columns=Axis(count)))
            )
    return target
