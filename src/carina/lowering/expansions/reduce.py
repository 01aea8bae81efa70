"""Sums, averages, maxima and minima over any axes: pools where the type allows, else a tree of elementwise steps."""

import math
from itertools import groupby
from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Fold, Pool, Reduce
from carina.lowering.expansions import limits
from carina.lowering.expansions.arithmetic import averaged, combine, pieces
from carina.lowering.stages import magnitude
from carina.numerics.scaling import Stage
from carina.numerics.types import INT32, DType, Shape, ceil_div
from carina.numerics.window import Axis, Window

MOST_POOL_ROWS: Final = 256
MOST_POOL_AREA: Final = 65536
_PIECE: Final = 8  # The NPU walks a window in pieces of this side, each at a fixed cost.
_FEW: Final = 4  # Up to here, two elementwise steps are cheaper than a pool.
_TWO_STEP_ELEMENTS: Final = 384  # From here, a second pool costs less than one over a single channel.
_MANY_ROWS: Final = 256
_MOST_NARROWED: Final = 32
_STEPS: Final = {Fold.SUM: BinaryKind.ADD, Fold.MAX: BinaryKind.MAX, Fold.MIN: BinaryKind.MIN}


def expand_reduce(op: Reduce, builder: GraphBuilder) -> Value:
    x, axes = op.input, tuple(axis for axis in op.axes if op.input.shape[axis] > 1)
    if not axes:
        return builder.rescale(x, op.result.dtype, op.stage, op.input_zero)
    if op.stage.uniform is None:
        folded = builder.reduce(op.fold, x, axes, INT32, zero=op.input_zero)
        return builder.rescale(folded, op.result.dtype, op.stage)
    if op.fold in (Fold.SUM, Fold.AVERAGE):
        return _total(op, *_adjacent(builder, x, axes), builder)
    runs = _runs(x.shape, axes)
    for first, stop in runs:
        x = builder.reshape(
            _extreme(builder, op.fold, x, first, stop), x.shape[:first] + (1,) * (stop - first) + x.shape[stop:]
        )
    if x.dtype == op.result.dtype and op.stage.keeps(x.dtype, op.input_zero):
        return x
    return builder.rescale(x, op.result.dtype, op.stage, op.input_zero)


def _runs(shape: Shape, axes: tuple[int, ...]) -> list[tuple[int, int]]:
    """Ranges of folded axes that have nothing but axes of 1 between them."""
    real = [axis for axis, size in enumerate(shape) if size > 1]
    runs = [list(run) for folded, run in groupby(real, axes.__contains__) if folded]
    return [(run[0], run[-1] + 1) for run in runs]


def _adjacent(builder: GraphBuilder, x: Value, axes: tuple[int, ...]) -> tuple[Value, int, int]:
    """Brings the folded axes together where the last one is, and gives their range."""
    runs = _runs(x.shape, axes)
    if len(runs) == 1:
        return x, *runs[0]
    stop = axes[-1] + 1
    order = [axis for axis in range(stop) if axis not in axes] + [*axes, *range(stop, len(x.shape))]
    return builder.transpose(x, order), stop - len(axes), stop


def _total(op: Reduce, x: Value, first: int, stop: int, builder: GraphBuilder) -> Value:
    count, inner = math.prod(x.shape[first:stop]), math.prod(x.shape[stop:])
    dtype, zero = op.result.dtype, op.input_zero
    narrow = x.dtype.itemsize <= 2
    if narrow and count * magnitude(x.dtype, zero) > 1 << 31:
        raise limits.SUM_RANGE.refusal(f"it sums {count:,} {x.dtype} values")
    if narrow and count <= MOST_POOL_AREA:
        if op.fold is Fold.SUM and inner == 1:
            return builder.reduce(
                Fold.SUM, builder.reshape(x, (*x.shape[:first], count)), [first], dtype, op.stage, zero
            )
        return _pool(builder, op.fold, x, first, stop, dtype, op.stage, zero)
    flat = builder.reshape(x, (-1, count, inner) if inner > 1 else (-1, count))
    if narrow or inner == 1:
        sums = [
            builder.reduce(Fold.SUM, part, [1], INT32, zero=zero) for part in pieces(builder, flat, 1, MOST_POOL_AREA)
        ]
        total = combine(builder, BinaryKind.ADD, sums)
    else:
        total = _tree(builder, Fold.SUM, builder.rescale(flat, INT32, zero=zero) if zero else flat, 1)
    if op.fold is Fold.AVERAGE:
        return averaged(
            builder, total, np.full((1,) * len(total.shape), count), magnitude(x.dtype, zero), dtype, op.stage
        )
    return total if dtype == INT32 and op.stage.keeps(INT32) else builder.rescale(total, dtype, op.stage)


def _extreme(builder: GraphBuilder, fold: Fold, x: Value, first: int, stop: int) -> Value:
    count, inner = math.prod(x.shape[first:stop]), math.prod(x.shape[stop:])
    if x.dtype.itemsize > 2 or (count <= _FEW and (inner == 1 or fold is Fold.MIN) and x.size < count * _MANY_ROWS):
        return _tree(builder, fold, builder.reshape(x, (*x.shape[:first], count, *x.shape[stop:])), first)
    if fold is Fold.MIN:
        return mirrored(builder, _extreme(builder, Fold.MAX, mirrored(builder, x), first, stop))
    if count > MOST_POOL_AREA:
        parts = pieces(builder, builder.reshape(x, (-1, count, inner)), 1, MOST_POOL_AREA)
        return combine(builder, BinaryKind.MAX, [_extreme(builder, fold, part, 1, 2) for part in parts])
    if inner == 1 and x.size // count >= _MANY_ROWS and count <= _MOST_NARROWED:
        return _narrowed(builder, builder.reshape(x, (*x.shape[:first], count)))
    if inner == 1 and x.size >= _TWO_STEP_ELEMENTS:
        # A pool takes eight channels at once, so let it see part of the axis as channels.
        lanes = next((lanes for lanes in (8, 16, 7, 6, 5, 4, 9, 10, 11, 13) if count % lanes == 0), count)
        if count // lanes >= _FEW:
            x = _pool(builder, fold, builder.reshape(x, (-1, count // lanes, lanes)), 1, 2, x.dtype, Stage.of(x.dtype))
            first, stop = len(x.shape) - 1, len(x.shape)
    return _pool(builder, fold, x, first, stop, x.dtype, Stage.of(x.dtype))


def smooth_size(least: int) -> int:
    """The least size from here on that has no prime factor but 2 and 3."""
    return min(odd << (ceil_div(least, odd) - 1).bit_length() for odd in (1, 3, 9, 27))


def _narrowed(builder: GraphBuilder, x: Value) -> Value:
    """The maximum along a short last axis, by pools of stride 2 or 3: neighbouring results keep the array busy."""
    *outer, count = x.shape
    if smooth_size(count) > count:
        size = smooth_size(ceil_div(count, 2))
        halves = builder.slice(x, -1, 0, size), builder.slice(x, -1, count - size, size)
        x, count = builder.binary(BinaryKind.MAX, *halves, x.dtype), size
    rows = next((size for size in outer[:-1] if size > 1), 1)
    columns = math.prod(outer) // rows
    while count > 1:
        taps = 2 if count % 3 else 3
        count //= taps
        image, window = builder.reshape(x, (1, rows, -1, count)), Window(columns=Axis(taps, taps))
        x = builder.add(Pool, (1, rows, columns, count), x.dtype, image, 0, Fold.MAX, window, Stage.of(x.dtype))
    return x


def mirrored(builder: GraphBuilder, x: Value) -> Value:
    """Reverses the order of the type's values, which turns minima into maxima."""
    return builder.binary(BinaryKind.SUB, {"b": 1, "i": -1}.get(x.dtype.kind, 255), x, x.dtype)


def _pool(
    builder: GraphBuilder, fold: Fold, x: Value, first: int, stop: int, dtype: DType, stage: Stage, zero: int = 0
) -> Value:
    outer, count, inner = math.prod(x.shape[:first]), math.prod(x.shape[first:stop]), math.prod(x.shape[stop:])
    if outer > 1:
        rows, columns, window = outer, count, Window(columns=Axis(count))
    else:
        rows = _window_rows(x.shape[first:stop])
        columns = count // rows
        window = Window(Axis(rows), Axis(columns))
    image = builder.reshape(x, (1, rows, columns, inner))
    return builder.add(Pool, (1, outer, 1, inner), dtype, image, zero, fold, window, stage)


def _window_rows(sizes: Shape) -> int:
    """The height of a window over all of `sizes`: their own if that is nearly as quick, as it keeps the layout."""
    count = math.prod(sizes)

    def piece_count(rows: int) -> int:
        return ceil_div(rows, _PIECE) * ceil_div(count // rows, _PIECE)

    best = min((rows for rows in range(1, min(count, MOST_POOL_ROWS) + 1) if count % rows == 0), key=piece_count)
    own = count // sizes[-1]
    return own if own <= MOST_POOL_ROWS and piece_count(own) <= 2 * piece_count(best) else best


def _tree(builder: GraphBuilder, fold: Fold, x: Value, axis: int) -> Value:
    """Halves the axis until one element is left. The halves of an odd length overlap, except in a sum."""
    left_over = []
    while (count := x.shape[axis]) > 1:
        half = count // 2 if fold is Fold.SUM else ceil_div(count, 2)
        if 2 * half < count:
            left_over.append(builder.slice(x, axis, half, 1))
        halves = builder.slice(x, axis, 0, half), builder.slice(x, axis, count - half, half)
        x = builder.binary(_STEPS[fold], *halves, x.dtype)
    return combine(builder, _STEPS[fold], [x, *left_over])
