"""1x1 convolutions and fully connected layers. With few vectors, they wait for the weight decoder."""

import math
from functools import partial
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv
from carina.kernels.ir import Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.copies import estimated_cycles
from carina.lowering.sliding import Filter, apply_to_vectors
from carina.lowering.strided import (
    Run,
    coalesce,
    factors,
    from_factors,
    has_adjacent_channels,
    make_view,
    reshaped,
    runs_forward,
)
from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import INT32, INT64, Array
from carina.numerics.window import POINT, Axis, Window
from carina.program.arithmetic import Operation

_ELEMENTS_WORTH_A_KERNEL: Final = 1024
_FEW_OUTPUTS: Final = 64  # With more, the cost of each slice of the input is spread thin enough.
_LONG: Final = 256
_VERY_LONG: Final = 1536


def vectors_of(builder: KernelBuilder, x: Value) -> Strided:
    """The input of a 1x1 convolution, with however many axes it takes to avoid a copy."""
    place = builder.held(x)
    axes = factors(place, (x.size // x.shape[3], x.shape[3]))
    return (axes and _vectors(place, *axes)) or builder.gather(x, x.shape)


def in_memory_order(builder: KernelBuilder, what: Filter, x: Value) -> tuple[Filter, Strided]:
    """The same, but channels that were flattened from a transposed tensor are left so, and the weights follow."""
    place = builder.held(x)
    axes = factors(place, (x.size // x.shape[3], x.shape[3]))
    if axes and len(axes[1]) > 1:
        positions, channels = axes
        order = tuple(sorted(range(len(channels)), key=lambda axis: -channels[axis][1]))
        if source := _vectors(place, positions, coalesce(channels[axis] for axis in order)):
            sizes = tuple(run[0] for run in channels)
            return what._replace(weights=builder.derived(_reordered, what.weights, sizes, order)), source
    return what, vectors_of(builder, x)


def _vectors(place: Strided, positions: list[Run], channels: list[Run]) -> Strided | None:
    kernels = math.prod(run[0] for run in sorted(positions)[:-2])
    if len(channels) > 1 or (kernels > 1 and math.prod(place.shape) < _ELEMENTS_WORTH_A_KERNEL * kernels):
        return None
    source = from_factors(place, [positions, channels or [(1, 0)]])
    return source if has_adjacent_channels(source) and runs_forward(source) else None


def _reordered(weights: Array, sizes: tuple[int, ...], order: tuple[int, ...]) -> Array:
    return weights.reshape(-1, *sizes).transpose(0, *[axis + 1 for axis in order]).reshape(weights.shape)


def apply_weights(builder: KernelBuilder, what: Filter, source: Strided, target: Strided) -> None:
    forms = [partial(apply_to_vectors, builder, what, source, target)]
    count, depth, channels = math.prod(target.shape[:-1]), source.shape[-1], target.shape[-1]
    if count <= 2 and depth >= _LONG and channels < _FEW_OUTPUTS and what.operation is Operation.CONV:
        rows, results = reshaped(source, (count, depth)), reshaped(target, (count, channels))
        most = builder.capabilities.most_convolution_area
        slices = [size for size in (32, 16, 24, 8) if depth % size == 0 and depth // size <= most]
        if rows and results:
            forms += [partial(_apply_as_taps, builder, what, rows, results, size) for size in slices[:2]]
    key = count, depth, channels, source.dtype, target.dtype, len(forms)
    builder.cheapest(key, forms, partial(estimated_cycles, builder))


def _apply_as_taps(builder: KernelBuilder, what: Filter, source: Strided, target: Strided, depth: int) -> None:
    """The NPU pauses between slices of a long vector, but not between the taps of a window."""
    (count, channels), taps = target.shape, source.shape[1] // depth
    view = make_view(source, count, taps, depth, source.strides[0], depth * source.dtype.itemsize)
    output = make_view(target, count, 1, channels, target.strides[0], 0)
    weights = builder.derived(np.reshape, what.weights, (channels, 1, taps, depth))
    window = Window(columns=Axis(taps))
    builder.steps.append(
        Kernel(
            what.operation,
            view,
            output,
            what.arithmetic,
            builder.origin,
            None,
            window,
            weights=weights,
            scales=what.scales,
        )
    )


def in_halves(op: Conv, builder: KernelBuilder) -> Value | None:
    """One long vector to a few outputs leaves lanes idle: its halves can be two vectors with lanes of their own."""
    graph, (channels, _, _, depth), scale = builder.graph, op.weights.shape, op.stage.uniform
    if (
        op.input.size != depth
        or op.result.dtype == INT32
        or depth < _VERY_LONG
        or depth % 2
        or 2 * channels > builder.capabilities.microblock[2]
    ):
        return None
    fits = op.input.dtype.itemsize == 1 and 255 * 255 * depth + int(np.abs(op.bias).max()) < 1 << 31
    if not fits or scale is None or scale.rounding not in (Rounding.DOUBLE, Rounding.NATURAL):
        return None
    weights, bias = builder.derived(_stacked_halves, op.weights), np.concatenate([op.bias, np.zeros(channels, INT64)])
    halves = graph.reshape(op.input, (1, 2, 1, depth // 2))
    sums = graph.add(
        Conv, (1, 2, 1, 2 * channels), INT32, halves, op.input_zero, weights, bias, POINT, 1, Stage.of(INT32)
    )
    first, second = (graph.slice(graph.reshape(sums, (-1,)), 0, start, channels) for start in (0, 3 * channels))
    return graph.binary(BinaryKind.ADD, first, second, op.result.dtype, op.stage)


def _stacked_halves(weights: Array) -> Array:
    return np.concatenate(np.split(weights, 2, axis=3))
