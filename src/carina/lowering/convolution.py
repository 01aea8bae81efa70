"""Convolutions: their limits, their groups, and transposed ones as a convolution for each phase of the output."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Final, NamedTuple

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Conv, Pad, TransposeConv
from carina.kernels.ir import ChannelScales, Strided
from carina.lowering import limits
from carina.lowering.builder import KernelBuilder
from carina.lowering.copies import estimated_cycles, is_avoidable
from carina.lowering.forms import convolve, convolve_vectors
from carina.lowering.orientation import allocate_image
from carina.lowering.sliding import Filter, Sweep
from carina.lowering.stages import (
    check_type,
    hardware_scales,
    holds,
    magnitude,
    storing,
    storing_accumulators,
    through_int32,
)
from carina.lowering.strided import (
    reshaped,
    sliced,
)
from carina.lowering.tiling import check_kernel_count
from carina.lowering.vectors import in_halves, in_memory_order, vectors_of
from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import INT16, INT64, Array, ceil_div
from carina.numerics.window import POINT, Axis, Window
from carina.program.arithmetic import Operation

_GROUP_CHANNELS: Final = 8, 16  # The input channels that the array takes at once, and those of a brick.


def lower_conv(op: Conv, builder: KernelBuilder) -> Strided | Value:
    x, shape, groups = op.input, op.result.shape, op.groups
    if op.input_zero and (x.dtype == INT16 or not holds(x.dtype, op.input_zero)):
        return _without_zero(op, builder)
    depthwise = 1 < groups == x.shape[3] == shape[3]
    what = _filter(op, Operation.DEPTHWISE if depthwise else Operation.CONV, builder)
    if isinstance(what, Value):
        return what
    pointwise = op.window == POINT and x.shape[:3] == shape[:3]
    if pointwise and groups == 1:
        if (halved := in_halves(op, builder)) is not None:
            return halved
        what, source = in_memory_order(builder, what, x)
    else:
        source = vectors_of(builder, x) if pointwise else builder.image(x)
    if pointwise:
        target = builder.allocate((*source.shape[:-1], shape[3]), op.result.dtype, source)
    else:
        target = allocate_image(builder, source, shape, op.result.dtype)
    groups, depth = 1 if depthwise else groups, op.weights.shape[3]
    # Wider shares multiply more zeros, but keep to whole bricks.
    shares = dict.fromkeys(min(groups, max(1, channels // depth)) for channels in _GROUP_CHANNELS)
    window = None if pointwise else op.window
    forms = [partial(_convolve_groups, builder, what, source, target, window, groups, merged) for merged in shares]
    key = groups, window, source.shape, source.dtype, target.shape, is_avoidable(builder, source)
    builder.cheapest(key, forms, partial(estimated_cycles, builder))
    return target


def _convolve_groups(
    builder: KernelBuilder,
    what: Filter,
    source: Strided,
    target: Strided,
    window: Window | None,
    groups: int,
    merged: int,
) -> None:
    last = len(source.shape) - 1
    for part, inputs, outputs in _groups(what, groups, merged, builder):
        views = sliced(source, last, inputs), sliced(target, last, outputs)
        if window is None:
            convolve_vectors(builder, part, *views)
        else:
            convolve(builder, Sweep(part, *views, window))


def lower_transpose_conv(op: TransposeConv, builder: KernelBuilder) -> Strided | Value | None:
    x, shape = op.input, op.result.shape
    if op.input_zero and (x.dtype == INT16 or not holds(x.dtype, op.input_zero)):
        return None
    what = _filter(op, Operation.CONV, builder)
    if isinstance(what, Value):
        return what
    if max(x.shape[3], shape[3]) > builder.capabilities.most_side:
        raise limits.DEPTH.refusal(f"it has {max(x.shape[3], shape[3]):,} channels")
    source = builder.image(x)
    target = builder.allocate(shape, op.result.dtype, source)
    weights, (row_stride, column_stride) = op.weights, op.strides
    channels = shape[3]
    # Neighbouring columns can be one wider pixel, which saves kernels and fills lanes, at the cost of some zeros.
    fits = shape[2] % column_stride == 0 and column_stride * channels <= builder.capabilities.most_side
    wide = reshaped(target, (*shape[:2], shape[2] // column_stride, column_stride * channels)) if fits else None
    even = weights.shape[2] % column_stride == 0 and op.crop[1] % column_stride == 0
    together = wide is not None and (even or channels % 8 != 0)
    row_phases = [[phase] for phase in range(min(row_stride, shape[1]))]
    column_phases = [[phase] for phase in range(min(column_stride, shape[2]))]
    if together:
        column_phases = [list(range(column_stride))]
    check_kernel_count(len(row_phases) * len(column_phases))
    for rows, columns in product(row_phases, column_phases):
        row_phase = _Phases(tuple(rows), weights.shape[1], row_stride, op.crop[0])
        column_phase = _Phases(tuple(columns), weights.shape[2], column_stride, op.crop[1])
        part = sliced(wide if wide and together else target, 1, range(rows[0], shape[1], row_stride))
        if not together:
            part = sliced(part, 2, range(columns[0], shape[2], column_stride))
        own = builder.derived(_phase_weights, weights, row_phase, column_phase)
        window = Window(
            row_phase.axis.fitted(x.shape[1], part.shape[1]), column_phase.axis.fitted(x.shape[2], part.shape[2])
        )
        convolve(builder, Sweep(what.repeated(len(columns), builder)._replace(weights=own), source, part, window))
    return target


class _Phases(NamedTuple):
    """Some of the output positions within each stride of a transposed convolution, along one axis."""

    positions: tuple[int, ...]
    taps: int
    stride: int
    crop: int

    @property
    def axis(self) -> Axis:
        """The window on the input that serves them all."""
        first = ceil_div(self.positions[0] + self.crop - self.taps + 1, self.stride)
        last = (self.positions[-1] + self.crop) // self.stride
        return Axis(last - first + 1, before=-first) if first <= last else Axis()

    def original_taps(self) -> Array:
        """For each position and each tap of that window; -1 for none."""
        found = (
            np.array(self.positions)[:, None] + self.crop - (np.arange(self.axis.taps) - self.axis.before) * self.stride
        )
        return np.where((found >= 0) & (found < self.taps), found, -1)


def _phase_weights(weights: Array, row: _Phases, columns: _Phases) -> Array:
    bordered = np.pad(weights, ((0, 0), (0, 1), (0, 1), (0, 0)))[:, row.original_taps()[0]]
    return np.concatenate([bordered[:, :, taps] for taps in columns.original_taps()])


def _without_zero(op: Conv, builder: KernelBuilder) -> Value:
    """The zero point moves into the bias, once any padding is written out."""
    x, graph, window = op.input, builder.graph, op.window
    if window.is_padded:
        if not holds(x.dtype, op.input_zero):
            raise limits.TYPE.refusal(f"its {x.dtype} input has the zero point {op.input_zero}")
        sizes = [size + axis.before + axis.after for size, axis in zip(x.shape[1:], window)]
        before = 0, window.rows.before, window.columns.before, 0
        x = graph.add(Pad, (x.shape[0], *sizes, x.shape[3]), x.dtype, x, before, op.input_zero)
        window = Window(*[Axis(*axis[:3]) for axis in window])
    bias = op.bias - op.input_zero * op.weights.sum(axis=(1, 2, 3), dtype=INT64)
    return graph.add(Conv, op.result.shape, op.result.dtype, x, 0, op.weights, bias, window, op.groups, op.stage)


def _filter(op: Conv | TransposeConv, operation: Operation, builder: KernelBuilder) -> Filter | Value:
    """The checked weights and scales; or, if the hardware lacks the stage, the same in two steps."""
    x, stage, weights, bias, capabilities = op.input, op.stage, op.weights, op.bias, builder.capabilities
    check_type(x.dtype, 2)
    largest_weight = builder.derived(_largest_weight, weights)
    if largest_weight > capabilities.most_weight:
        raise limits.WEIGHT_RANGE.refusal(f"it has a weight of magnitude {largest_weight:,}")
    largest_bias = max(-1 - int(bias.min()), int(bias.max()))
    always_wide = capabilities.native and x.dtype.itemsize == 2
    if largest_bias >> ((capabilities.wide_bias_bits if always_wide else capabilities.bias_bits) - 1):
        raise limits.BIAS_RANGE.refusal(f"it has a bias of {int(bias[np.abs(bias).argmax()]):,}")
    weight_sum, reach = largest_weight * weights[0].size, magnitude(x.dtype, op.input_zero)
    if weight_sum > capabilities.most_weight_sum or (weight_sum * reach + largest_bias) >> 31:
        weight_sum = builder.derived(_largest_sum, weights)
        if weight_sum > capabilities.most_weight_sum:
            raise limits.WEIGHT_SUM.refusal(f"one channel's weights sum to {weight_sum:,}")
    largest = weight_sum * reach + largest_bias
    if stage.rounding is Rounding.FLOOR and (stage.multipliers == 1).all() and stage.shifts.max() < 32:
        bias, stage = bias - ((1 << stage.shifts) >> 1), replace(stage, rounding=Rounding.NATURAL)
    if op.result.dtype.itemsize == 4 and stage.zero and stage.is_unscaled and not (largest + abs(stage.zero)) >> 31:
        bias, stage = bias + stage.zero, Stage.of(op.result.dtype, clamp=(stage.low, stage.high))
    wide = always_wide or (x.dtype.itemsize == 2 and largest >> 31 != 0)
    found = hardware_scales(stage, largest, capabilities.wide_multiplier_bits if wide else capabilities.multiplier_bits)
    stored = storing(stage, op.result.dtype)
    if stored is None and always_wide:
        stored = storing_accumulators(stage, op.result.dtype, largest)
    if stored is None or found is None:
        return through_int32(op, builder.graph, largest)
    multipliers, shifts, rounding = found
    arithmetic = stored._replace(input_zero=op.input_zero, rounding=rounding, wide_accumulators=wide)
    scales = builder.once(
        (bias.tobytes(), multipliers.tobytes(), shifts.tobytes()),
        lambda: ChannelScales(
            *[x if len(x) == len(bias) else x.repeat(len(bias)) for x in (bias, multipliers, shifts)]
        ),
    )
    return Filter(operation, arithmetic, weights, scales)


def _groups(what: Filter, groups: int, merged: int, builder: KernelBuilder) -> list[tuple[Filter, range, range]]:
    """Filters that the NPU has, with the input and output channels of each. Thin groups share one, among zeros."""
    weights, most = what.weights, builder.capabilities.most_side
    assert weights is not None
    depth, width = weights.shape[3], len(weights) // groups
    if depth > most:
        raise limits.DEPTH.refusal(f"it sums over {depth:,} channels")
    if groups == 1 and width <= most:
        return [(what, range(width if what.operation is Operation.DEPTHWISE else depth), range(width))]
    merged = max(1, min(merged, most // width))
    check_kernel_count(ceil_div(groups, merged))
    found = []
    for first in range(0, groups, merged):
        count = min(merged, groups - first)
        inputs, channels = range(first * depth, (first + count) * depth), range(first * width, (first + count) * width)
        for start in range(0, len(channels), most):
            outputs = channels[start : start + most]
            own = builder.derived(_diagonal, weights, outputs, count)
            part = what.channels(outputs, builder)._replace(weights=own)
            found.append((part, outputs if what.operation is Operation.DEPTHWISE else inputs, outputs))
    return found


def _largest_weight(weights: Array) -> int:
    return max(-int(weights.min()), int(weights.max()))


def _largest_sum(weights: Array) -> int:
    return int(np.abs(weights).sum(axis=(1, 2, 3)).max())


def _diagonal(weights: Array, channels: range, groups: int) -> Array:
    """The weights of some output channels, each group's beside zeros for the inputs of the others."""
    weights = weights[channels.start : channels.stop]
    outputs, rows, columns, depth = weights.shape
    spread = np.zeros((groups, outputs // groups, rows, columns, groups, depth), INT16)
    spread[np.arange(groups), :, :, :, np.arange(groups)] = weights.reshape(groups, -1, rows, columns, depth)
    return spread.reshape(outputs, rows, columns, groups * depth)
