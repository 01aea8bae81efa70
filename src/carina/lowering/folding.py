"""Convolutions with few channels, reshaped so that neighbouring pixels fill the array's idle lanes.

The array takes at least eight input channels and makes eight outputs at a time. Adjacent pixels are adjacent in
memory, so a view can show several as one deeper pixel, and banded weights then compute the same sums.
"""

from typing import NamedTuple

import numpy as np

from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.sliding import Filter, Sweep, slide, with_padding
from carina.lowering.strided import refined, sliced
from carina.lowering.vectors import apply_weights
from carina.numerics.types import INT16, Array, ceil_div, value_range
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Arithmetic, Operation


class Fold(NamedTuple):
    outputs: int  # Pixels of the result that become one,
    step: int  # pixels of the input from one new pixel to the next,
    span: int  # and how many each holds: more than `step` if they overlap.


def slide_folded(builder: KernelBuilder, sweep: Sweep, fold: Fold) -> None:
    what, source, target, (rows, columns) = sweep
    _, _, width, depth = source.shape
    outputs = target.shape[2] // fold.outputs
    if fold.span == fold.step:
        before = ceil_div(columns.before, fold.step)
        lead = before * fold.step - columns.before
        taps = ceil_div(lead + (fold.outputs - 1) * columns.stride + columns.extent, fold.step)
        inputs = width // fold.step
        axis = Axis(taps, fold.outputs * columns.stride // fold.step, 1, before).fitted(inputs, outputs)
    else:
        lead, inputs, axis = 0, outputs, Axis()
    weights = builder.derived(_banded, what.weights, fold, lead, axis.taps, columns.stride, columns.dilation)
    source = _deepened(source, inputs, fold.step, fold.span * depth)
    target = _deepened(target, outputs, fold.outputs, fold.outputs * target.shape[3])
    slide(
        builder,
        Sweep(what.repeated(fold.outputs, builder)._replace(weights=weights), source, target, Window(rows, axis)),
    )


def slide_padded(builder: KernelBuilder, sweep: Sweep, fold: Fold) -> None:
    """Overlapping pixels cannot be padded by the NPU, so this copies the input with its side padding."""
    what, source, target, (rows, columns) = sweep
    shape = (*source.shape[:2], *target.shape[2:])
    source, window = with_padding(builder, source, shape, Window(columns=columns), what.arithmetic.input_zero)
    slide_folded(builder, Sweep(what, source, target, Window(rows, window.columns)), fold)


def slide_inside(builder: KernelBuilder, sweep: Sweep, fold: Fold) -> None:
    """Folds the columns that need no padding, and leaves those at each side as they are."""
    what, source, target, (rows, columns) = sweep
    width, outputs = source.shape[2], target.shape[2]
    start = min(outputs, ceil_div(columns.before, columns.stride))
    stop = min(outputs, max(start, (width + columns.before - columns.extent) // columns.stride + 1))
    for part, is_inside in ((range(start), False), (range(start, stop), True), (range(stop, outputs), False)):
        if not part:
            continue
        first = part.start * columns.stride - columns.before
        result = sliced(target, 2, part)
        if is_inside:
            inside = sliced(source, 2, range(first, width))
            slide_folded(builder, Sweep(what, inside, result, Window(rows, Axis(*columns[:3]))), fold)
        else:
            slide(
                builder,
                Sweep(what, source, result, Window(rows, columns._replace(before=-first).fitted(width, len(part)))),
            )


def slide_unrolled(builder: KernelBuilder, sweep: Sweep) -> None:
    """First lays each window's columns out as channels, with weights of 0 and 1, so that only its rows are left."""
    what, source, target, (rows, columns) = sweep
    depth, zero = columns.taps * source.shape[3], what.arithmetic.input_zero
    unrolled = builder.allocate((*source.shape[:2], target.shape[2], depth), source.dtype)
    ones = np.eye(depth, dtype=INT16).reshape(depth, 1, columns.taps, -1)
    arithmetic = Arithmetic(*value_range(source.dtype), zero, zero)
    arithmetic = arithmetic._replace(wide_accumulators=builder.capabilities.native and source.dtype == INT16)
    picks = Filter(Operation.CONV, arithmetic, ones, builder.uniform_scales(depth, 1, 0))
    slide(builder, Sweep(picks, source, unrolled, Window(columns=columns)))
    weights = builder.derived(np.reshape, what.weights, (target.shape[3], rows.taps, 1, depth))
    slide(builder, Sweep(what._replace(weights=weights), unrolled, target, Window(rows=rows)))


def holds_whole_rows(builder: KernelBuilder, sweep: Sweep) -> bool:
    """Whether each window is one run of memory, so that the convolution is a fully connected layer."""
    _, source, _, window = sweep
    (_, _, width, depth), (rows, columns) = source.shape, window
    if window.is_padded or rows.before < 0 or columns.taps != width or rows.extent != rows.taps:
        return False
    adjacent = rows.taps == 1 or source.strides[1] == width * depth * source.dtype.itemsize
    return adjacent and depth < rows.taps * width * depth <= builder.capabilities.most_side


def slide_flattened(builder: KernelBuilder, sweep: Sweep) -> None:
    what, source, target, (rows, _) = sweep
    size = rows.taps * source.shape[2] * source.shape[3]
    strides = source.strides[0], rows.stride * source.strides[1], 0, source.dtype.itemsize
    vectors = source._replace(shape=(*target.shape[:3], size), strides=strides)
    weights = builder.derived(np.reshape, what.weights, (target.shape[3], 1, 1, size))
    apply_weights(builder, what._replace(weights=weights), vectors, target)


def slide_split(builder: KernelBuilder, sweep: Sweep, parts: int) -> None:
    """The opposite of folding: shallower pixels and more taps, where those fill the array's steps better."""
    what, source, target, (rows, columns) = sweep
    batch, height, width, depth = source.shape
    taps = columns.taps * parts
    weights = builder.derived(np.reshape, what.weights, (target.shape[3], rows.taps, taps, depth // parts))
    window = Window(rows, Axis(taps, parts, 1, columns.before * parts, columns.after * parts))
    source = refined(source, (batch, height, width * parts, depth // parts))
    slide(builder, Sweep(what._replace(weights=weights), source, target, window))


def slide_as_columns(builder: KernelBuilder, sweep: Sweep) -> None:
    """A dilated row, cut into rows as long as its dilation, has its taps one above the other."""
    what, source, target, (_, columns) = sweep
    step, channels = columns.dilation, target.shape[3]
    source, target = (refined(x, (x.shape[0], x.shape[2] // step, step, x.shape[3])) for x in (source, target))
    rows = Axis(columns.taps, before=columns.before // step).fitted(source.shape[1], target.shape[1])
    weights = builder.derived(np.reshape, what.weights, (channels, columns.taps, 1, -1))
    slide(builder, Sweep(what._replace(weights=weights), source, target, Window(rows=rows)))


def slide_in_two_rows(builder: KernelBuilder, sweep: Sweep) -> None:
    """The halves of a single row, one above the other, fill microblocks that are two rows high."""
    what, source, target, window = sweep
    source, window = with_padding(builder, source, target.shape, window, what.arithmetic.input_zero)
    half, (_, _, column, item) = target.shape[2] // 2, source.strides
    shape = 1, 2, window.columns.reach(half), source.shape[3]
    source = source._replace(shape=shape, strides=(0, half * window.columns.stride * column, column, item))
    slide(builder, Sweep(what, source, refined(target, (1, 2, half, target.shape[3])), Window(columns=window.columns)))


def _deepened(x: Strided, columns: int, step: int, channels: int) -> Strided:
    strides = (*x.strides[:2], x.strides[2] * step, x.dtype.itemsize)
    return x._replace(shape=(*x.shape[:2], columns, channels), strides=strides)


def _banded(weights: Array, fold: Fold, lead: int, taps: int, stride: int, dilation: int) -> Array:
    """Each output pixel's weights, among zeros, at its own place in the wider window."""
    channels, rows, columns, depth = weights.shape
    banded = np.zeros((fold.outputs, channels, rows, taps * fold.span, depth), INT16)
    for pixel in range(fold.outputs):
        banded[pixel, :, :, lead + pixel * stride :: dilation][:, :, :columns] = weights
    return banded.reshape(fold.outputs * channels, rows, taps, fold.span * depth)
