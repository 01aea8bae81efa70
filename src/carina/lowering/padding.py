"""Padding, and filling a place with one value."""

import math
from itertools import product
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Conv, Pad
from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.strided import (
    has_adjacent_channels,
    sliced,
)
from carina.lowering.tiling import MANY_RUNS
from carina.numerics.scaling import Stage
from carina.numerics.types import INT16, INT64, ceil_div
from carina.numerics.window import POINT, Axis, Window
from carina.program.arithmetic import Arithmetic

_SMALL_FILL_BYTES: Final = 64
_MOST_FILL_PIECES: Final = 3
_MOST_FRAME: Final = 6
_FEW_CHANNELS: Final = 8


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
        or x.size < MANY_RUNS * x.shape[-1]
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
