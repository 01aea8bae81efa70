"""Reshapes, transposes and slices, which are only new views, and Takes, which often are."""

from collections.abc import Iterator

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Conv, Reshape, Slice, Take, Transpose
from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.estimates import KERNEL_CYCLES
from carina.lowering.strided import (
    Run,
    broadcast,
    from_factors,
    sliced,
)
from carina.lowering.tiling import check_kernel_count
from carina.numerics.scaling import Stage
from carina.numerics.types import INT16, INT64, Array, ceil_div, value_range
from carina.numerics.window import POINT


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
    if (pattern := as_strides(indices)) is not None:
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


def as_strides(indices: Array) -> list[Run] | None:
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
