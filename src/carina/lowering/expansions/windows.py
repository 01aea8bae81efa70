"""Pools and convolutions whose windows are past the NPU's limits."""

from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Fold, Pad, Pool, Slice
from carina.lowering.expansions import limits
from carina.lowering.expansions.arithmetic import averaged, combine
from carina.lowering.expansions.reduce import MOST_POOL_AREA, MOST_POOL_ROWS, mirrored
from carina.lowering.stages import magnitude
from carina.numerics.scaling import Stage
from carina.numerics.types import INT32, Array, DType, value_range
from carina.numerics.window import Axis, Window

_MOST_KERNEL_SIDE: Final = 64
_MOST_WEIGHT: Final = 255


def expand_pool(op: Pool, builder: GraphBuilder) -> Value:
    x, dtype, shape = op.input, op.result.dtype, op.result.shape
    rows, columns = op.window
    if x.dtype.itemsize > 2 or rows.dilation > 1 or columns.dilation > 1:
        raise limits.NO_FORM.refusal(f"it pools {x.dtype} values with dilation {rows.dilation}x{columns.dilation}")
    if shape[1:3] == (1, 1) and all(axis.taps - axis.before >= size for axis, size in zip(op.window, x.shape[1:])):
        return builder.reduce(op.fold, x, [1, 2], dtype, op.stage, op.input_zero)
    if op.fold is Fold.MIN:
        greatest = builder.add(Pool, shape, x.dtype, mirrored(builder, x), 0, Fold.MAX, op.window, Stage.of(x.dtype))
        return builder.rescale(mirrored(builder, greatest), dtype, op.stage, op.input_zero)
    if op.fold is Fold.MAX:
        bands = _pooled_bands(op, builder, Fold.MAX, value_range(x.dtype)[0], x.dtype)
        return builder.rescale(combine(builder, BinaryKind.MAX, bands), dtype, op.stage, op.input_zero)
    largest = magnitude(x.dtype, op.input_zero)
    if rows.taps * columns.taps * largest > 1 << 31:
        raise limits.SUM_RANGE.refusal(f"it sums {rows.taps}x{columns.taps} {x.dtype} values")
    sums = combine(builder, BinaryKind.ADD, _pooled_bands(op, builder, Fold.SUM, op.input_zero, INT32))
    if op.fold is Fold.SUM:
        return builder.rescale(sums, dtype, op.stage)
    counts = np.outer(_counts(rows, x.shape[1], shape[1]), _counts(columns, x.shape[2], shape[2]))
    return averaged(builder, sums, counts[None, :, :, None], largest, dtype, op.stage)


def _counts(axis: Axis, inputs: int, outputs: int) -> Array:
    """Real positions under each window, or one entry if they are all the same."""
    starts = np.arange(outputs) * axis.stride - axis.before
    counts: Array = np.maximum(np.minimum(starts + axis.taps, inputs) - np.maximum(starts, 0), 1)
    return counts[:1] if (counts == counts[0]).all() else counts


def _pooled_bands(op: Pool, builder: GraphBuilder, fold: Fold, filler: int, dtype: DType) -> list[Value]:
    x, zero = _padded(builder, op.input, op.window, filler), op.input_zero if fold is Fold.SUM else 0
    width = min(op.window.columns.taps, MOST_POOL_AREA)
    return [
        builder.add(Pool, op.result.shape, dtype, part, zero, fold, window, Stage.of(dtype))
        for _, part, window in _bands(builder, x, op, min(MOST_POOL_ROWS, MOST_POOL_AREA // width), width)
    ]


def expand_conv(op: Conv, builder: GraphBuilder) -> Value:
    """A sum of convolutions, each with a part of the kernel."""
    x, (rows, columns) = op.input, op.window
    height, width = ((_MOST_KERNEL_SIDE - 1) // axis.dilation + 1 for axis in op.window)
    if x.dtype.itemsize > 2 or (rows.taps <= height and columns.taps <= width):
        raise limits.NO_FORM.refusal(f"it convolves {x.dtype} values to {op.result.dtype}")
    sizes = np.abs(op.weights.astype(INT32))
    if sizes.max() > _MOST_WEIGHT:
        raise limits.NO_FORM.refusal(f"it has a weight of {sizes.max():,}")
    largest = int((sizes.sum(axis=(1, 2, 3), dtype=np.int64) * magnitude(x.dtype, op.input_zero) + abs(op.bias)).max())
    if largest >= 1 << 31:
        raise limits.SUM_RANGE.refusal(f"its {rows.taps}x{columns.taps} kernel can sum to {largest:,}")
    sums: list[Value] = []
    for taps, part, window in _bands(builder, _padded(builder, x, op.window, op.input_zero), op, height, width):
        weights, bias = np.ascontiguousarray(op.weights[:, taps[0], taps[1]]), op.bias * (not sums)
        fields = op.input_zero, weights, bias, window, op.groups, Stage.of(INT32)
        sums.append(builder.add(Conv, op.result.shape, INT32, part, *fields))
    return builder.rescale(combine(builder, BinaryKind.ADD, sums), op.result.dtype, op.stage)


def _padded(builder: GraphBuilder, x: Value, window: Window, filler: int) -> Value:
    sizes = [size + axis.before + axis.after for axis, size in zip(window, x.shape[1:])]
    shape = (x.shape[0], *sizes, x.shape[3])
    before = (0, window.rows.before, window.columns.before, 0)
    return x if shape == x.shape else builder.add(Pad, shape, x.dtype, x, before, filler)


def _bands(
    builder: GraphBuilder, padded: Value, op: Conv | Pool, height: int, width: int
) -> list[tuple[tuple[slice, slice], Value, Window]]:
    """Cuts the window into parts of at most so many taps: each one's taps, input and window."""
    bands = []
    for top in range(0, op.window.rows.taps, height):
        for left in range(0, op.window.columns.taps, width):
            rows, columns = (
                Axis(min(most, axis.taps - first), axis.stride, axis.dilation)
                for axis, first, most in zip(op.window, (top, left), (height, width))
            )
            shape = (
                padded.shape[0],
                rows.reach(op.result.shape[1]),
                columns.reach(op.result.shape[2]),
                padded.shape[3],
            )
            starts = (0, top * rows.dilation, left * columns.dilation, 0)
            part = builder.add(Slice, shape, padded.dtype, padded, starts, (1, 1, 1, 1))
            bands.append(((slice(top, top + height), slice(left, left + width)), part, Window(rows, columns)))
    return bands
