"""Bilinear resizing: a depthwise convolution for each phase where the weights repeat, else weighted gathers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from typing import Final, NamedTuple

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Interpolate, Slice, Taps
from carina.lowering.expansions import limits
from carina.lowering.expansions.arithmetic import along, shifted
from carina.lowering.stages import magnitude
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT16, INT32, INT64, DType, ceil_div
from carina.numerics.window import Axis, Window

_MOST_PHASES: Final = 64
_MOST_JOINT_PHASES: Final = 16  # Past this, one axis after the other takes fewer operations.
_MOST_WEIGHT: Final = 255
_LEAST_BAND: Final = 2  # Rows of output for each row of input, from which bands beat gathers.


class _Phases(NamedTuple):
    """Output k * len(firsts) + p mixes the inputs from firsts[p] + k * stride by weights[p]. The edges repeat."""

    outputs: int
    stride: int
    firsts: list[int]
    weights: list[tuple[int, ...]]
    gain: int  # The common factor that has been taken out of the weights.

    @staticmethod
    def unchanged(size: int) -> "_Phases":
        return _Phases(size, 1, [0], [(1,)], 1)

    @property
    def periods(self) -> int:
        return ceil_div(self.outputs, len(self.firsts))

    @property
    def total(self) -> int:
        return sum(self.weights[0])


def expand_interpolate(op: Interpolate, builder: GraphBuilder) -> Value:
    x, dtype = op.input, op.result.dtype
    if x.dtype.itemsize > 2:
        raise limits.NO_FORM.refusal(f"it resizes {x.dtype} values")
    if x.shape[1:3] == (1, 1) and all(len({*(low + high).tolist()}) == 1 for *_, low, high in (op.rows, op.columns)):
        gain = math.prod(int(low[0] + high[0]) for *_, low, high in (op.rows, op.columns))
        pixel = builder.rescale(x, dtype, _amplified(op.stage, gain))
        return builder.take(builder.take(pixel, 2, op.columns.low), 1, op.rows.low)
    rows, columns = _phases(op.rows, x.shape[1]), _phases(op.columns, x.shape[2])
    if rows and columns:
        stage, count = _amplified(op.stage, rows.gain * columns.gain), len(rows.firsts) * len(columns.firsts)
        separable = columns.total * magnitude(x.dtype) <= 1 << 15 and rows.total <= _MOST_WEIGHT
        heaviest = max(map(max, rows.weights)) * max(map(max, columns.weights))
        if heaviest <= _MOST_WEIGHT and count <= (_MOST_JOINT_PHASES if separable else _MOST_PHASES):
            return _by_phases(builder, x, rows, columns, dtype, stage)
        if separable:
            wide = _by_phases(builder, x, _Phases.unchanged(x.shape[1]), columns, INT16, Stage.of(INT16))
            return _by_phases(builder, wide, rows, _Phases.unchanged(columns.outputs), dtype, stage)
    return _by_gathers(op, builder)


def _amplified(stage: Stage, gain: int) -> Stage:
    return replace(stage, multipliers=stage.multipliers * gain)


def _phases(taps: Taps, inputs: int) -> _Phases | None:
    low, high, low_weight, high_weight = (column.astype(INT64) for column in taps)
    total, outputs = int(low_weight[0] + high_weight[0]), len(low)
    neighbours = (low == high) | ((high == low + 1) & (low_weight >= 0) & (high_weight >= 0))
    if total <= 0 or not (neighbours & (low_weight + high_weight == total)).all():
        return None
    centres, positions = low * low_weight + high * high_weight, np.arange(outputs)
    for ratio in Fraction(inputs, outputs), Fraction(max(inputs - 1, 1), max(outputs - 1, 1)):
        count, step = ratio.denominator, ratio.numerator * total
        if count > min(_MOST_PHASES, outputs):
            continue
        middle = (outputs - count) // 2 + np.arange(count)
        starts = (centres[middle] - middle // count * step)[np.argsort(middle % count)]
        if np.array_equal(
            (starts[positions % count] + positions // count * step).clip(0, (inputs - 1) * total), centres
        ):
            fractions = (starts % total).tolist()
            gain = math.gcd(total, *fractions)
            weights = [((total - part) // gain, part // gain)[: 2 if part else 1] for part in fractions]
            return _Phases(outputs, ratio.numerator, (starts // total).tolist(), weights, gain)
    return None


def _by_phases(builder: GraphBuilder, x: Value, rows: _Phases, columns: _Phases, dtype: DType, stage: Stage) -> Value:
    batch, channels = x.shape[0], x.shape[3]
    x, left = _with_edges(builder, x, 2, columns)
    x, top = _with_edges(builder, x, 1, rows)
    bias, lines = np.zeros(channels, INT64), []
    for first_row, row_weights in zip(rows.firsts, rows.weights):
        line = []
        for first_column, column_weights in zip(columns.firsts, columns.weights):
            window = Window(Axis(len(row_weights), rows.stride), Axis(len(column_weights), columns.stride))
            reach = batch, window.rows.reach(rows.periods), window.columns.reach(columns.periods), channels
            part = builder.add(Slice, reach, x.dtype, x, (0, first_row + top, first_column + left, 0), (1, 1, 1, 1))
            weights = np.tile(np.outer(row_weights, column_weights).astype(INT16)[:, :, None], (channels, 1, 1, 1))
            shape = batch, rows.periods, columns.periods, channels
            phase = builder.add(Conv, shape, dtype, part, 0, weights, bias, window, channels, stage)
            line.append(builder.reshape(phase, (batch, rows.periods, 1, columns.periods, 1, channels)))
        lines.append(builder.concat(line, 4))
    whole = builder.reshape(builder.concat(lines, 2), (batch, rows.periods * len(lines), -1, channels))
    return builder.slice(builder.slice(whole, 1, 0, rows.outputs), 2, 0, columns.outputs)


def _with_edges(builder: GraphBuilder, x: Value, axis: int, phases: _Phases) -> tuple[Value, int]:
    """Repeats the first and last positions as far as the phases reach, and gives how many went in front."""
    size, before = x.shape[axis], max(0, -min(phases.firsts))
    stop = max(first + len(weights) for first, weights in zip(phases.firsts, phases.weights))
    after = max(0, stop + (phases.periods - 1) * phases.stride - size)
    first, last = builder.slice(x, axis, 0, 1), builder.slice(x, axis, size - 1, 1)
    return builder.concat([first] * before + [x] + [last] * after, axis), before


def _by_gathers(op: Interpolate, builder: GraphBuilder) -> Value:
    gains = [math.gcd(*taps.low_weight.tolist(), *taps.high_weight.tolist()) for taps in (op.rows, op.columns)]
    sizes = [int((abs(low) + abs(high)).max()) for *_, low, high in map(_merged, (op.rows, op.columns))]
    largest = magnitude(op.input.dtype) * math.prod(sizes) // math.prod(gains)
    if largest > 1 << 31:
        raise limits.SUM_RANGE.refusal(f"its weighted {op.input.dtype} values can sum to {largest:,}")
    rows, columns = (_merged(taps, gain) for taps, gain in zip((op.rows, op.columns), gains))
    x = _mixed(builder, op.input if op.input.dtype == INT16 else builder.rescale(op.input, INT16), 2, columns)
    dtype, stage, lift = op.result.dtype, _amplified(op.stage, math.prod(gains)), 1
    scale = stage.uniform
    if scale and scale.rounding is Rounding.AWAY and scale.multiplier.bit_count() == 1 and largest < 1 << 29:
        # Twice the sum leaves TFLite's first rounding nothing to do, and its second takes ties away from zero.
        shift = scale.shift - scale.multiplier.bit_length() + 1
        if 0 < shift < 31:
            halved = Scale(1 << 30, 31 + shift, Rounding.DOUBLE)
            lift, stage = 2, Stage.of(dtype, halved, stage.zero, (stage.low, stage.high))
    total, *others = set((rows.low_weight + rows.high_weight).tolist())
    even = not others and total.bit_count() == 1 and set((rows.high - rows.low).tolist()) <= {0, 1}
    if not even or largest * lift >= 1 << 30 or len(rows.low) < _LEAST_BAND * x.shape[1]:
        lifted = rows._replace(low_weight=lift * rows.low_weight, high_weight=lift * rows.high_weight)
        return builder.rescale(_mixed(builder, x, 1, lifted), dtype, stage)
    x = builder.binary(BinaryKind.MUL, x, lift * total, INT32)
    return builder.concat([builder.rescale(band, dtype, stage) for band in _bands(builder, x, rows, total)], 1)


def _mixed(builder: GraphBuilder, x: Value, axis: int, taps: Taps) -> Value:
    low, high = (
        builder.binary(BinaryKind.MUL, builder.take(x, axis, indices), along(weights, axis, 4, x.dtype), INT32)
        for indices, weights in ((taps.low, taps.low_weight), (taps.high, taps.high_weight))
    )
    return builder.binary(BinaryKind.ADD, low, high, INT32)


def _bands(builder: GraphBuilder, x: Value, rows: Taps, total: int) -> Iterator[Value]:
    """The rows between each two of `x`, which holds multiples of `total`. Broadcasts take the place of gathers."""
    divided = shifted(total.bit_length() - 1)
    for low, run in groupby(range(len(rows.low)), rows.low.tolist().__getitem__):
        members = list(run)
        top, high = builder.slice(x, 1, low, 1), int(rows.high[members].max())
        slope = builder.binary(BinaryKind.SUB, builder.slice(x, 1, high, 1), top, INT32)
        # Only one operand of a kernel can broadcast, so each row has a product of its own.
        rises = [builder.binary(BinaryKind.MUL, slope, n, INT32, divided) for n in rows.high_weight[members].tolist()]
        yield builder.binary(BinaryKind.ADD, builder.concat(rises, 1), top, INT32)


def _merged(taps: Taps, gain: int = 1) -> Taps:
    """Where both taps are one position, the first gets the whole weight."""
    moved = taps.high_weight * (taps.low == taps.high)
    return taps._replace(low_weight=(taps.low_weight + moved) // gain, high_weight=(taps.high_weight - moved) // gain)
