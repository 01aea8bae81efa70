"""Convolutions with few channels, reshaped so that neighbouring pixels fill the array's idle lanes.

The array takes at least eight input channels and makes eight outputs at a time. Adjacent pixels are adjacent in
memory, so a view can show several as one deeper pixel, and banded weights then compute the same sums.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, NamedTuple

import numpy as np

from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.copies import estimated_cycles
from carina.lowering.orientation import is_turned
from carina.lowering.sliding import Filter, Sweep, slide, swapped, with_padding
from carina.lowering.strided import has_adjacent_channels, reshaped, sliced
from carina.lowering.vectors import apply_weights
from carina.numerics.types import INT16, Array, ceil_div, value_range
from carina.numerics.window import POINT, Axis, Window
from carina.program.arithmetic import Arithmetic, Operation

_LANES: Final = 8
_THIN: Final = 12  # Channels, in or out, up to which folding is always worth a trial.
_LEAST_WORK: Final = 256  # Outputs times taps. Below this a kernel's fixed costs outweigh any gain.
_MOST_FOLDED_DEPTH: Final = 4096


class _Fold(NamedTuple):
    outputs: int  # Pixels of the result that become one,
    step: int  # pixels of the input from one new pixel to the next,
    span: int  # and how many each holds: more than `step` if they overlap.


def convolve_vectors(builder: KernelBuilder, what: Filter, source: Strided, target: Strided) -> None:
    count, channels = math.prod(target.shape[:-1]), target.shape[-1]
    if channels % _LANES and channels < 2 * _LANES:
        width = source.buffer.shape[1] if count % source.buffer.shape[1] == 0 < source.buffer.shape[1] - 1 else count
        image, result = (reshaped(x, (1, count // width, width, x.shape[-1])) for x in (source, target))
        if image and result and count > 1:
            convolve(builder, Sweep(what, image, result, POINT))
            return
    apply_weights(builder, what, source, target)


def convolve(builder: KernelBuilder, sweep: Sweep) -> None:
    if is_turned(sweep.source, sweep.source, builder.capabilities):
        sweep = swapped(builder, sweep)
    what, source, target, window = sweep
    key = what.operation, window, *[(x.shape, x.dtype, x.strides) for x in (source, target)]
    builder.cheapest(key, [partial(slide, builder, sweep), *_forms(builder, sweep)], partial(estimated_cycles, builder))


def _forms(builder: KernelBuilder, sweep: Sweep) -> Iterator[Callable[[], None]]:
    what, source, target, (rows, columns) = sweep
    (_, _, width, depth), (_, _, outputs, channels) = source.shape, target.shape
    is_padded = bool(columns.before or columns.after)
    few_outputs = channels < 2 * _LANES and channels % _LANES != 0
    if what.operation is Operation.CONV and (flat := _flattened(builder, sweep)):
        yield flat
    if what.operation is Operation.DEPTHWISE:
        if depth > _LANES // 2:
            return
        sweep = sweep._replace(
            what=what._replace(operation=Operation.CONV, weights=builder.derived(_dense, what.weights))
        )
    elif not (few_outputs or (columns.taps > 1 and (depth <= _THIN or (depth % 32 and not is_padded)))):
        return
    if (
        math.prod(target.shape) * rows.taps * columns.taps < _LEAST_WORK
        or columns.before < 0
        or source.strides[2] != depth * source.dtype.itemsize
    ):
        return
    groups = [1]
    if (few_outputs or (depth <= 4 and channels <= 2 * _LANES and columns.taps > 4)) and target.strides[
        2
    ] == channels * target.dtype.itemsize:
        fitting = [count for count in range(2, 2 * _LANES + 1) if outputs % count == 0 and count * channels <= 64]
        groups += sorted(fitting, key=lambda count: (ceil_div(count * channels, _LANES) / count, count))[:3]
    for group in groups:
        advance = group * columns.stride
        for stride in range(1, builder.capabilities.most_stride + 1):
            step = advance // stride
            if advance % stride == 0 and step * group > 1 and width % step == 0 and (stride == 1 or step * depth <= 16):
                yield partial(_slide_folded, builder, sweep, _Fold(group, step, step))
        span = advance - columns.stride + columns.extent
        if span != advance and span * depth <= _MOST_FOLDED_DEPTH and columns.dilation <= 2:
            overlapping = _Fold(group, advance, span)
            if not is_padded:
                yield partial(_slide_folded, builder, sweep, overlapping)
            elif group == 1:
                yield partial(_slide_inside, builder, sweep, overlapping)
            if is_padded and not builder.lean:
                yield partial(_slide_padded, builder, sweep, overlapping)
    if rows.taps > 1 and columns.taps * depth <= 2 * _LANES and not builder.lean:
        yield partial(_slide_unrolled, builder, sweep)


def _slide_folded(builder: KernelBuilder, sweep: Sweep, fold: _Fold) -> None:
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


def _slide_padded(builder: KernelBuilder, sweep: Sweep, fold: _Fold) -> None:
    """Overlapping pixels cannot be padded by the NPU, so this copies the input with its side padding."""
    what, source, target, (rows, columns) = sweep
    shape = (*source.shape[:2], *target.shape[2:])
    source, window = with_padding(builder, source, shape, Window(columns=columns), what.arithmetic.input_zero)
    _slide_folded(builder, Sweep(what, source, target, Window(rows, window.columns)), fold)


def _slide_inside(builder: KernelBuilder, sweep: Sweep, fold: _Fold) -> None:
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
            _slide_folded(builder, Sweep(what, inside, result, Window(rows, Axis(*columns[:3]))), fold)
        else:
            slide(
                builder,
                Sweep(what, source, result, Window(rows, columns._replace(before=-first).fitted(width, len(part)))),
            )


def _slide_unrolled(builder: KernelBuilder, sweep: Sweep) -> None:
    """First lays each window's columns out as channels, with weights of 0 and 1, so that only its rows are left."""
    what, source, target, (rows, columns) = sweep
    depth, zero = columns.taps * source.shape[3], what.arithmetic.input_zero
    unrolled = builder.allocate((*source.shape[:2], target.shape[2], depth), source.dtype)
    ones = np.eye(depth, dtype=INT16).reshape(depth, 1, columns.taps, -1)
    arithmetic = Arithmetic(*value_range(source.dtype), zero, zero)
    picks = Filter(Operation.CONV, arithmetic, ones, builder.uniform_scales(depth, 1, 0))
    slide(builder, Sweep(picks, source, unrolled, Window(columns=columns)))
    weights = builder.derived(np.reshape, what.weights, (target.shape[3], rows.taps, 1, depth))
    slide(builder, Sweep(what._replace(weights=weights), unrolled, target, Window(rows=rows)))


def _flattened(builder: KernelBuilder, sweep: Sweep) -> Callable[[], None] | None:
    """A window that holds whole rows of its input holds one run of memory, and so is a fully connected layer."""
    what, source, target, window = sweep
    (batch, height, width, depth), (rows, columns) = source.shape, window
    size = rows.taps * width * depth
    if window.is_padded or min(rows.before, columns.before) < 0 or columns.taps != width or rows.extent != rows.taps:
        return None
    image = reshaped(source, (batch, height * width * depth))
    if not image or not has_adjacent_channels(image) or size == depth or size > builder.capabilities.most_side:
        return None
    item = source.dtype.itemsize
    vectors = image._replace(
        shape=(batch, target.shape[1], 1, size), strides=(image.strides[0], rows.stride * width * depth * item, 0, item)
    )
    flat = what._replace(weights=builder.derived(np.reshape, what.weights, (target.shape[3], 1, 1, size)))
    return partial(apply_weights, builder, flat, vectors, target)


def _deepened(x: Strided, columns: int, step: int, channels: int) -> Strided:
    strides = (*x.strides[:2], x.strides[2] * step, x.dtype.itemsize)
    return x._replace(shape=(*x.shape[:2], columns, channels), strides=strides)


def _banded(weights: Array, fold: _Fold, lead: int, taps: int, stride: int, dilation: int) -> Array:
    """Each output pixel's weights, among zeros, at its own place in the wider window."""
    channels, rows, columns, depth = weights.shape
    banded = np.zeros((fold.outputs, channels, rows, taps * fold.span, depth), INT16)
    for pixel in range(fold.outputs):
        banded[pixel, :, :, lead + pixel * stride :: dilation][:, :, :columns] = weights
    return banded.reshape(fold.outputs * channels, rows, taps, fold.span * depth)


def _dense(weights: Array) -> Array:
    """Depthwise weights as an ordinary convolution's."""
    return weights * np.eye(len(weights), dtype=INT16)[:, None, None]
