"""Operations that only move elements. Most are a new view; the rest are Copies, which clean-ups then try to remove."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Concat, Conv, Pad, Reshape, Slice, Take, Transpose
from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.estimates import KERNEL_CYCLES
from carina.lowering.strided import (
    Run,
    broadcast,
    from_factors,
    from_runs,
    has_adjacent_channels,
    memory_order,
    permuted,
    refined,
    reshaped,
    sliced,
)
from carina.lowering.tiling import check_kernel_count
from carina.numerics.scaling import Stage
from carina.numerics.types import INT16, INT64, Array, ceil_div, value_range
from carina.numerics.window import POINT, Axis, Window
from carina.program.arithmetic import Arithmetic

_SMALL_FILL_BYTES: Final = 64
_MOST_FILL_PIECES: Final = 3
_MOST_FRAME: Final = 6
_THIN_BYTES: Final = 4
_FEW_CHANNELS: Final = 8
_MANY_RUNS: Final = 256


def lower_reshape(op: Reshape, builder: KernelBuilder) -> Strided:
    """Lowering's own rewrites may also change the type, which keeps the bytes."""
    dtype = stored_type(op.result.dtype)
    if dtype.itemsize == op.input.dtype.itemsize:
        return builder.held(op.input)._replace(dtype=dtype)
    if dtype.itemsize < op.input.dtype.itemsize:
        x, count = builder.held(op.input), op.input.dtype.itemsize // dtype.itemsize
        return Strided(x.buffer, (*x.shape, count), dtype, x.offset, (*x.strides, dtype.itemsize))
    words = builder.image(op.input, (op.result.size, dtype.itemsize // op.input.dtype.itemsize))
    return Strided(words.buffer, words.shape[:1], dtype, words.offset, words.strides[:1])


def lower_transpose(op: Transpose, builder: KernelBuilder) -> Strided:
    x, axes = builder.factors(op.input)
    return from_factors(x, [axes[axis] for axis in op.axes])


def lower_slice(op: Slice, builder: KernelBuilder) -> Strided:
    sizes = op.result.shape
    cut = [axis for axis, size in enumerate(op.input.shape) if size > 1 and (size, 1) != (sizes[axis], op.steps[axis])]
    x, axes = builder.factors(op.input, cut)
    shift_bytes = 0
    for axis in cut:
        stride = axes[axis][0][1]
        shift_bytes += op.starts[axis] * stride
        axes[axis] = [(sizes[axis], stride * op.steps[axis])]
    return from_factors(x, axes, shift_bytes)


def lower_take(op: Take, builder: KernelBuilder) -> Strided | Value:
    axis, indices = op.axis, op.indices.astype(INT64)
    if (pattern := _as_strides(indices)) is not None:
        x, axes = builder.factors(op.input, [axis])
        stride = axes[axis][0][1] if axes[axis] else 0
        axes[axis] = [(count, step * stride) for count, step in pattern]
        return from_factors(x, axes, int(indices[0]) * stride)
    x = builder.view(op.input)
    runs = list(_progressions(indices.tolist()))
    if x.strides[axis] == x.dtype.itemsize <= 2 and _selects_quicker(op, len(runs)):
        return _selected(op, builder)
    check_kernel_count(len(runs))
    target = builder.allocate(op.result.shape, x.dtype, x)
    for positions, first, step in runs:
        source = sliced(x, axis, range(first, first + (step or 1) * len(positions), step or 1))
        if not step:
            source = broadcast(sliced(x, axis, range(first, first + 1)), source.shape)
        builder.copy(source, sliced(target, axis, positions))
    return target


def lower_concat(op: Concat, builder: KernelBuilder) -> Strided:
    parts = [part for part in op.parts if part.size]
    axis, largest = op.axis, max(parts, key=lambda part: (part.data is None, part.size))
    like = reshaped(builder.held(largest), largest.shape)
    alike = all(part.shape == largest.shape for part in parts)
    if like and alike and (found := _as_one_view(builder, parts, axis) or _in_planes(builder, parts, like, axis)):
        return found
    pieces: list[tuple[Value, Strided | None]] = []
    for part in parts:
        x = reshaped(builder.held(part), part.shape)
        if pieces and (before := pieces[-1][1]) and x and (both := _joined(before, x, axis)):
            pieces[-1] = part, both
        else:
            pieces.append((part, x))
    if len(pieces) == 1:
        return pieces[0][1] or builder.held(parts[0])
    target, start = builder.allocate(op.result.shape, op.result.dtype, like), 0
    for part, x in pieces:
        place = sliced(target, axis, range(start, start + (x or part).shape[axis]))
        start += place.shape[axis]
        if part.data is not None and like and place.shape == part.shape and (part.data == part.data.flat[0]).all():
            fill(builder, place, int(part.data.flat[0]), like)
        elif x is None:
            builder.store(part, place)
        else:
            builder.copy(x, place)
    return target


def _as_one_view(builder: KernelBuilder, parts: list[Value], axis: int) -> Strided | None:
    """Thin parts that are equal views of one buffer, at regular offsets, are a view with more axes."""
    views = [reshaped(builder.held(part), part.shape) for part in parts]
    first = views[0]
    if not (first and _is_thin(first, axis)) or any(not x or x._replace(offset=first.offset) != first for x in views):
        return None
    if (pattern := _as_strides(np.array([x.offset for x in views if x]))) is None:
        return None
    runs: list[Run] = list(zip(first.shape, first.strides))
    return from_runs(first, [*runs[:axis], *pattern, *runs[axis:]])


def _in_planes(builder: KernelBuilder, parts: list[Value], like: Strided, axis: int) -> Strided | None:
    """Thin parts are stored one after the other: a convolution can interleave them faster than they can themselves."""
    if builder.lean or not _is_thin(like, axis) or memory_order(like) != list(range(len(like.shape))):
        return None
    planes = builder.allocate((len(parts), *like.shape), like.dtype)
    for index, part in enumerate(parts):
        builder.store(part, refined(sliced(planes, 0, range(index, index + 1)), like.shape))
    return permuted(planes, [*range(1, axis + 1), 0, *range(axis + 1, len(planes.shape))])


def _is_thin(x: Strided, axis: int) -> bool:
    """Whether it is many runs from `axis` on, each far shorter than a burst."""
    return math.prod(x.shape[axis:]) * x.dtype.itemsize <= _THIN_BYTES and math.prod(x.shape[:axis]) >= _MANY_RUNS


def lower_pad(op: Pad, builder: KernelBuilder) -> Strided | Value:
    x = builder.view(op.input)
    # A convolution pads with its input's zero point.
    can_convolve = op.input.dtype.char in "bB" or (x.dtype == INT16 and not op.value)
    if can_convolve and has_adjacent_channels(x) and (found := _deepened(op, builder) or _framed(op, builder)):
        return found
    return padded(builder, x, op.before, op.result.shape, op.value)


def _deepened(op: Pad, builder: KernelBuilder) -> Value | None:
    """A few channels more, by a convolution, which can write several pixels in one burst."""
    x, shape, dtype = op.input, op.result.shape, op.input.dtype
    if (
        not shape
        or shape[:-1] != x.shape[:-1]
        or not x.shape[-1] < shape[-1] <= _FEW_CHANNELS
        or x.size < _MANY_RUNS * x.shape[-1]
    ):
        return None
    weights = np.eye(shape[-1], x.shape[-1], -op.before[-1], INT16)[:, None, None]
    image, stage = builder.graph.reshape(x, (1, 1, -1, x.shape[-1])), Stage.of(dtype, zero=op.value)
    fields = image, op.value, weights, np.zeros(shape[-1], INT64), POINT, 1, stage
    return builder.graph.add(Conv, (*image.shape[:3], shape[-1]), dtype, *fields)


def _framed(op: Pad, builder: KernelBuilder) -> Value | None:
    """A thin frame as one depthwise kernel with a single weight: slower than fills, but it can run row by row."""
    x, shape, dtype = op.input, op.result.shape, op.input.dtype
    if not builder.lean or len(shape) != 4 or shape[::3] != x.shape[::3]:
        return None
    extra = shape[1] - x.shape[1], shape[2] - x.shape[2]
    if not 0 < extra[0] <= _MOST_FRAME or extra[1] > _MOST_FRAME:
        return None
    weights = np.zeros((shape[3], extra[0] + 1, extra[1] + 1, 1), INT16)
    weights[:, extra[0] - op.before[1], extra[1] - op.before[2]] = 1
    window = Window(*[Axis(count + 1, before=count, after=count) for count in extra])
    bias, stage = np.zeros(shape[3], INT64), Stage.of(dtype, zero=op.value)
    return builder.graph.add(Conv, shape, dtype, x, op.value, weights, bias, window, shape[3], stage)


def padded(builder: KernelBuilder, x: Strided, before: tuple[int, ...], shape: tuple[int, ...], value: int) -> Strided:
    target = inner = builder.allocate(shape, x.dtype, x)
    if not all(x.shape):
        fill(builder, target, value, None)
        return target
    borders = []
    for axis, (start, size) in enumerate(zip(before, x.shape)):
        sides = range(start), range(start + size, shape[axis])
        # Each border reads the input's nearest elements, so that rows are finished in order.
        nears = x, sliced(x, axis, range(max(0, size - len(sides[1])), size))
        borders += [(sliced(inner, axis, side), near) for side, near in zip(sides, nears) if side]
        inner = sliced(inner, axis, range(start, start + size))
    builder.copy(x, inner)
    for border, near in borders:
        fill(builder, border, value, near)
    return target


def fill(builder: KernelBuilder, target: Strided, value: int, near: Strided | None) -> None:
    """Sets every element. The NPU must read something, and `near`, with a clamp, is quicker to read than flash."""
    dtype, shape = target.dtype, target.shape
    count = math.prod(map(ceil_div, shape, near.shape)) if near else 0
    small = math.prod(shape) * dtype.itemsize <= _SMALL_FILL_BYTES
    if near and dtype.char in "bBh" and near.buffer.data is None and count <= (1 if small else _MOST_FILL_PIECES):
        for starts in product(*[range(0, size, most) for size, most in zip(shape, near.shape)]):
            source, piece = near, target
            for axis, start in enumerate(starts):
                size = min(near.shape[axis], shape[axis] - start)
                source, piece = sliced(source, axis, range(size)), sliced(piece, axis, range(start, start + size))
            builder.copy(source, piece, Arithmetic(value, value))
        return
    # A constant as long as the innermost axes, which the outer ones read again from one element further on.
    strides, reach = [dtype.itemsize] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: abs(target.strides[axis])):
        if reach <= _SMALL_FILL_BYTES:
            strides[axis] *= reach
        reach += (shape[axis] - 1) * strides[axis] // dtype.itemsize
    source = builder.constant(np.full(reach, value, dtype))
    builder.copy(source._replace(shape=shape, strides=tuple(strides)), target)


def _joined(first: Strided, second: Strided, axis: int) -> Strided | None:
    """Both as one view, if the second carries on where the first ends."""
    if first.buffer is not second.buffer or first.dtype != second.dtype or first.buffer.data is not None:
        return None
    step, rest = divmod(second.offset - first.offset, first.shape[axis])
    strides = (*first.strides[:axis], step, *first.strides[axis + 1 :])
    for x in (first, second):
        if rest or step <= 0 or any(n > 1 and own != wanted for n, own, wanted in zip(x.shape, x.strides, strides)):
            return None
    shape = (*first.shape[:axis], first.shape[axis] + second.shape[axis], *first.shape[axis + 1 :])
    return first._replace(shape=shape, strides=strides)


def _as_strides(indices: Array) -> list[Run] | None:
    """The indices as nested counts and steps, as in slicing, repeating, tiling and shuffling."""
    runs: list[Run] = []
    while len(indices) > 1:
        steps = np.diff(indices)
        breaks = np.flatnonzero(steps != steps[0])
        count = int(breaks[0]) + 1 if len(breaks) else len(indices)
        if len(indices) % count or (np.diff(indices.reshape(-1, count)) != steps[0]).any():
            return None
        runs.insert(0, (count, int(steps[0])))
        indices = indices[::count]
    return runs


def _progressions(indices: list[int]) -> Iterator[tuple[range, int, int]]:
    """Positions whose indices take equal steps, with the first index and the step."""
    start = 0
    while start < len(indices):
        stop = min(start + 2, len(indices))
        step = indices[stop - 1] - indices[start]
        while stop < len(indices) and indices[stop] - indices[stop - 1] == step:
            stop += 1
        if step != 1 and stop - start > 1 and stop < len(indices) and indices[stop] - indices[stop - 1] == 1:
            stop -= 1  # The last belongs with the plain run that follows, which may then be the whole input.
        yield range(start, stop), indices[start], step
        start = stop


def _selects_quicker(op: Take, runs: int) -> bool:
    """Whether a convolution with weights of 0 and 1 beats a copy for each run. It wastes MACs; they waste lanes."""
    span, count = int(np.ptp(op.indices)) + 1, len(op.indices)
    vectors = op.result.size // count
    products = ceil_div(span * op.input.dtype.itemsize, 32) * ceil_div(count, 8) * max(32, 2 * vectors)
    return products + 10 * count < runs * (2 * KERNEL_CYCLES + 8 * vectors) + vectors * count // 4


def _selected(op: Take, builder: KernelBuilder) -> Value:
    graph, count, dtype = builder.graph, len(op.indices), op.input.dtype
    first, span = int(op.indices.min()), int(np.ptp(op.indices)) + 1
    order = [axis for axis in range(len(op.input.shape)) if axis != op.axis] + [op.axis]
    x = graph.transpose(graph.slice(op.input, op.axis, first, span), order)
    weights = np.zeros((count, 1, 1, span), INT16)
    weights[np.arange(count), 0, 0, op.indices - first] = 1
    image = graph.reshape(x, (1, 1, -1, span))
    stage = Stage.of(dtype, clamp=value_range(dtype))
    taken = graph.add(
        Conv, (*image.shape[:3], count), dtype, image, 0, weights, np.zeros(count, INT64), POINT, 1, stage
    )
    return graph.transpose(graph.reshape(taken, (*x.shape[:-1], count)), np.argsort(order).tolist())
