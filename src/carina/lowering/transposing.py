"""Copies whose elements are not adjacent on both sides, as convolutions with weights of 0 and 1.

A pool would move such elements one at a time, with a burst and eight lanes for each. A convolution reads whole runs
of the source, as channels and as the taps of one window axis, and its weights pick out a whole run of the target.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from carina.kernels.ir import Kernel
from carina.lowering.builder import KernelBuilder
from carina.lowering.steps import Copy
from carina.lowering.strided import Run, coalesce, make_view, sliced, split
from carina.lowering.tiling import Nest, tile_vectors
from carina.numerics.types import INT16, Array, value_range
from carina.numerics.window import POINT, Axis, Window
from carina.program.arithmetic import Activation, Arithmetic, Operation

_RUN_LENGTHS: Final = 8, 16, 32
_LONGEST_WHOLE_RUN: Final = 256
_MOST_CHANNELS: Final = 512
_MOST_CHANNELS_WITH_TAPS: Final = 32
_MOST_TAPS: Final = 32


class Form(NamedTuple):
    """The first of some equal kernels."""

    kernel: Kernel
    nest: Nest

    def kernels(self) -> Iterator[Kernel]:
        if self.nest.kernels == 1:
            return iter((self.kernel,))
        return (replace(self.kernel, output=output, input=source) for output, source in self.nest.unrolled())


def selections(copy: Copy, builder: KernelBuilder, gaps_are_written: bool) -> Iterator[list[Form]]:
    """Ways to do a Copy whose axes are in the target's memory order."""
    source, target, arithmetic = copy.source, copy.target, copy.arithmetic
    if abs(target.strides[-1]) != target.dtype.itemsize:
        return
    if arithmetic and (
        arithmetic.activation in (Activation.TANH, Activation.SIGMOID)
        or (source.dtype == INT16 and arithmetic.input_zero)
        or (source.dtype == INT16 and arithmetic.multiplier >> builder.capabilities.wide_multiplier_bits)
    ):
        return
    # Each way to end the target's run: after so many whole axes, and so many steps of the next.
    ends: dict[tuple[int, int], None] = {}
    length = 1
    for axis in reversed(range(len(target.shape))):
        size = target.shape[axis]
        if abs(target.strides[axis]) != length * target.dtype.itemsize or length > _RUN_LENGTHS[-1]:
            break
        for wanted in _RUN_LENGTHS:
            for steps in (wanted // length, wanted // math.gcd(wanted, length)):
                if 1 < steps < size and steps * length <= 2 * _RUN_LENGTHS[-1]:
                    ends[axis, steps] = None
        length *= size
        if length <= _LONGEST_WHOLE_RUN:
            ends[axis, size] = None
    for axis, steps in ends:
        size = target.shape[axis]
        cuts = [(range(size - size % steps), steps), (range(size - size % steps, size), size % steps)]
        pieces = [
            list(
                _forms(
                    Copy(sliced(source, axis, part), sliced(target, axis, part), *copy[2:]),
                    axis,
                    count,
                    builder,
                    gaps_are_written,
                )
            )
            for part, count in cuts
            if part
        ]
        if all(pieces):
            for index, first in enumerate(pieces[0]):
                yield first + [form for rest in pieces[1:] for form in rest[min(index, len(rest) - 1)]]


def _forms(copy: Copy, axis: int, steps: int, builder: KernelBuilder, gaps_are_written: bool) -> Iterator[list[Form]]:
    source, target = copy.source, copy.target
    item = source.dtype.itemsize
    runs: list[Run] = list(zip(target.shape, target.strides, source.strides))
    outer, inner = split(runs[axis], steps)
    free = coalesce([*runs[:axis], outer])
    block = [run for run in (inner, *runs[axis + 1 :]) if run[0] > 1]
    if not block or any(run[2] % item for run in block):
        return
    start = target.offset + sum((size - 1) * stride for size, stride, _ in block if stride < 0)
    target = target._replace(offset=start)
    count = math.prod(run[0] for run in block)
    widest = max(block, key=lambda run: run[2])
    for tap in (None, widest):
        spanned = [run for run in block if run is not tap]
        depth = 1 + sum((size - 1) * stride for size, _, stride in spanned) // item
        has_gaps = depth > math.prod(run[0] for run in spanned if run[2])
        if depth > (_MOST_CHANNELS_WITH_TAPS if tap else _MOST_CHANNELS) or (has_gaps and not gaps_are_written):
            continue
        if tap is None:
            sizes = tuple(run[0] for run in free)
            output = target._replace(shape=(*sizes, count), strides=(*[run[1] for run in free], target.dtype.itemsize))
            vectors = source._replace(shape=(*sizes, depth), strides=(*[run[2] for run in free], item))
            nests = tile_vectors(output, vectors, builder.capabilities)
            yield [_form(copy, nest, POINT, _weights(builder, block, None, item, depth), builder) for nest in nests]
        elif tap[2] and tap[0] <= _MOST_TAPS:
            weights = _weights(builder, block, block.index(tap), item, depth)
            moving = [run for run in free if run[2]]
            nearest = min(moving, key=lambda run: run[2], default=(1, 0, 0))
            for along in dict.fromkeys((nearest, max(moving, default=nearest))):
                if along[0] <= builder.capabilities.most_side:
                    views = (
                        make_view(target, 1, along[0], count, 0, along[1]),
                        make_view(source, tap[0], along[0], depth, tap[2], along[2]),
                    )
                    nest = Nest(views, [run for run in free if run is not along])
                    yield [_form(copy, nest, Window(rows=Axis(tap[0])), weights, builder)]


def _weights(builder: KernelBuilder, block: list[Run], tap: int | None, item: int, depth: int) -> Array:
    def make() -> Array:
        positions = np.indices([run[0] for run in block]).reshape(len(block), -1)
        channels = np.array([0 if axis == tap else run[2] // item for axis, run in enumerate(block)]) @ positions
        places = np.array([run[1] for run in block]) @ positions
        weights = np.zeros((len(places), 1 if tap is None else block[tap][0], 1, depth), INT16)
        weights[places.argsort().argsort(), 0 if tap is None else positions[tap], 0, channels] = 1
        return weights

    key = tuple((run[0], run[1], 0 if axis == tap else run[2]) for axis, run in enumerate(block))
    return builder.once(("selection", key, tap, item), make)


def _form(copy: Copy, nest: Nest, window: Window, weights: Array, builder: KernelBuilder) -> Form:
    arithmetic = copy.arithmetic or Arithmetic(*value_range(copy.target.dtype))
    scales = builder.uniform_scales(len(weights), arithmetic.multiplier, arithmetic.shift)
    output, source = nest.views
    wide = builder.capabilities.native and source.dtype == INT16
    arithmetic = arithmetic._replace(multiplier=1, shift=0, wide_accumulators=wide)
    kernel = Kernel(
        Operation.CONV,
        source,
        output,
        arithmetic,
        copy.origin,
        None,
        window,
        weights=weights,
        scales=scales,
        table=copy.table,
    )
    return Form(kernel, nest)
