"""Lays out the operands of elementwise kernels: which is broadcast, and in what order the axes lie."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.kernels.ir import Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.strided import broadcast, has_adjacent_channels, memory_order, permuted, reshaped, runs_forward
from carina.lowering.tiling import tile_elements
from carina.numerics.types import Array, DType, round_up
from carina.program.arithmetic import Arithmetic, Operation

_LANES: Final = 8
_LEAST_TILED: Final = 512
_MANY_READERS: Final = 4


def emit_unary(builder: KernelBuilder, operation: Operation, x: Value, dtype: DType, arithmetic: Arithmetic) -> Strided:
    source = builder.held(x)
    if not _is_leading(source):
        source = builder.gather(x, x.shape)
    target = builder.allocate(source.shape, dtype, source)
    _emit(builder, operation, arithmetic, target, source)
    return target


def emit_binary(
    builder: KernelBuilder, operation: Operation, a: Value, b: Value, result: Value, arithmetic: Arithmetic
) -> Strided:
    """Only the second input can be broadcast, so the larger operand leads; of two alike, one that is no constant."""
    if (b.size, b.data is None) > (a.size, a.data is None) or (a.size == b.size and _repeats(builder, a)):
        a, b = b, a
        zeros = {"input_zero": arithmetic.input2_zero, "input2_zero": arithmetic.input_zero}
        arithmetic = arithmetic._replace(swap=True, **zeros)  # type: ignore[arg-type]
    if (
        b.data is not None
        and (b.dtype.itemsize <= 2 or builder.capabilities.native)
        and _is_uniform(b.data)
        and a.size == result.size
    ):
        return emit_unary(builder, operation, a, result.dtype, arithmetic._replace(scalar=int(b.data.flat[0])))
    shape = result.shape
    first = broadcast(builder.view(a), shape)
    # Results follow their input's memory order, so one copy of a much-used input can save a copy of each.
    is_shared = a.shape == shape and builder.readers[a] >= _MANY_READERS and not has_adjacent_channels(first)
    if is_shared or not _is_leading(first):
        first = builder.gather(a, shape) if a.shape == shape else _spread(builder, first)
    target = builder.allocate(shape, result.dtype, first)
    if not (operands := _with_channels_tiled(builder, target, first, b)):
        second = broadcast(_follower(builder, b, first), shape)
        if b.data is None and not builder.lean and _idles_lanes(first, second):
            second = _spread(builder, second)
        operands = target, first, second
    _emit(builder, operation, arithmetic, *operands)
    return target


def _emit(builder: KernelBuilder, operation: Operation, arithmetic: Arithmetic, *operands: Strided) -> None:
    for nest in tile_elements(operands, builder.capabilities):
        for output, source, *second in nest.unrolled():
            builder.steps.append(
                Kernel(operation, source, output, arithmetic, builder.origin, second[0] if second else None)
            )


def _is_uniform(data: Array) -> bool:
    return data.size == 1 or bool((data == data.flat[0]).all())


def _repeats(builder: KernelBuilder, x: Value) -> bool:
    place = builder.places.get(x)
    return place is not None and any(size > 1 and not step for size, step in zip(place.shape, place.strides))


def _is_leading(x: Strided) -> bool:
    """Whether a kernel can take it as its first input. A few scattered elements are not worth a copy."""
    steps = [stride for size, stride in zip(x.shape, x.strides) if size > 1]
    return runs_forward(x) and (x.dtype.itemsize in steps or math.prod(x.shape) <= 128)


def _idles_lanes(first: Strided, second: Strided) -> bool:
    """Whether broadcasting along a few channels is all that keeps the pixels from being taken together."""
    few = bool(first.shape) and 1 < first.shape[-1] <= _LANES // 2 and math.prod(first.shape) >= 4 * _LEAST_TILED
    return few and has_adjacent_channels(first) and not second.strides[-1] and any(second.strides)


def _spread(builder: KernelBuilder, x: Strided) -> Strided:
    copy = builder.allocate(x.shape, x.dtype)
    builder.copy(x, copy)
    return copy


def _with_channels_tiled(builder: KernelBuilder, target: Strided, first: Strided, x: Value) -> Sequence[Strided]:
    """A constant for each of a few channels is repeated until it fills the lanes. Empty where that is not the case."""
    channels, count = x.size, math.prod(target.shape)
    if x.data is None or not 1 < channels < 4 * _LANES or x.shape[-1] != channels or count < _LEAST_TILED:
        return ()
    depth = math.lcm(channels, _LANES)
    if round_up(channels, _LANES) <= 1.25 * channels or count % depth:
        return ()
    shape = count // depth, depth
    output, source = reshaped(target, shape), reshaped(first, shape)
    if not (output and source and has_adjacent_channels(source)):
        return ()
    return output, source, broadcast(builder.constant(np.resize(x.data, (1, depth))), shape)


def _follower(builder: KernelBuilder, x: Value, leader: Strided) -> Strided:
    """The second input, with its elements adjacent along the same axis as the first's."""
    order = memory_order(leader)
    if x.data is not None:
        data = _least(x.data).transpose(order)
        return permuted(builder.constant(data, leader.buffer), np.argsort(order).tolist())
    second = builder.view(x)
    inner = next((axis for axis in reversed(order) if leader.shape[axis] > 1), None)
    adjacent = inner is None or second.shape[inner] == 1 or second.strides[inner] in (0, second.dtype.itemsize)
    if adjacent and all(stride >= 0 for stride in second.strides):
        return second
    copy = builder.allocate(x.shape, x.dtype, leader)
    builder.copy(second, copy)
    return copy


def _least(data: Array) -> Array:
    """Without the axes along which a constant does not vary."""
    for axis, size in enumerate(data.shape):
        if size > 1 and (data == (first := data.take([0], axis))).all():
            data = first
    return data
