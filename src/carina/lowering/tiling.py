"""Fits work on any number of axes to the NPU's rows, columns and adjacent channels, and loops over the rest."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Final, NamedTuple

from carina.kernels.capabilities import Capabilities
from carina.kernels.ir import Buffer, Strided, View
from carina.lowering import limits
from carina.lowering.strided import Run, coalesce, make_view, split
from carina.numerics.types import Shape, round_up
from carina.program.commands import BRICK_CHANNELS

SHORT_RUN_BYTES: Final = 4  # Each run this short takes a whole burst,
MANY_RUNS: Final = 256  # which matters from this many.
_LONG_VECTOR: Final = 128  # The deepest block: a longer vector is quicker as a patch.
_LANE_WASTE: Final = 1.25  # Beyond this, filling the lanes is worth losing the brick layout.


class Nest(NamedTuple):
    """Equal kernels in loops."""

    views: tuple[View, ...]  # Of the first kernel: its output, then its inputs.
    loops: list[Run]

    @property
    def kernels(self) -> int:
        return math.prod(loop[0] for loop in self.loops)

    def unrolled(self) -> Iterator[tuple[View, ...]]:
        if not self.loops:
            yield self.views
            return
        check_kernel_count(self.kernels)
        for position in product(*[range(loop[0]) for loop in self.loops]):
            yield tuple(
                view._replace(offset=view.offset + sum(i * loop[operand] for i, loop in zip(position, self.loops)))
                for operand, view in enumerate(self.views, 1)
            )


def check_kernel_count(count: int) -> None:
    if count > limits.MOST_KERNELS:
        raise limits.KERNEL_COUNT.refusal(f"it would take {count:,} NPU operations")


@lru_cache(maxsize=1024)
def patch_width(count: int, microblock: tuple[int, int, int]) -> int:
    """The width at which `count` vectors fill the microblocks best; of widths that do about as well, the squarest."""
    narrow = [width for width in range(1, math.isqrt(count) + 1) if count % width == 0]
    widths = [width for side in reversed(narrow) for width in (count // side, side)]
    areas = [round_up(count // width, microblock[0]) * round_up(width, microblock[1]) for width in widths]
    least = min(areas)
    return next(width for width, area in zip(widths, areas) if area <= least * 1.02)


def natural_shape(shape: Shape, near: Buffer | None, capabilities: Capabilities) -> tuple[int, int, int]:
    """The rows, columns and channels in which kernels will see a dense tensor that is computed from `near`."""
    channels = shape[-1] if shape else 1
    sizes = [size for size in shape[:-1] if size > 1]
    count = math.prod(sizes)
    if near is not None and count == near.shape[0] * near.shape[1]:
        width = near.shape[1]
    else:
        width = sizes[-1] if len(sizes) > 1 else patch_width(count, capabilities.microblock)
    return count // width, width, channels


def joint_runs(operands: Sequence[Strided], rank: int) -> list[Run]:
    """The first `rank` axes, in the memory order of the first operand, turned so that the second runs forward."""
    runs = list(zip(operands[0].shape[:rank], *[operand.strides for operand in operands]))
    runs.sort(key=lambda run: -abs(run[1]))
    return coalesce(runs)


def turned_forward(operands: Sequence[Strided], rank: int | None = None) -> Sequence[Strided]:
    """Walks backward along each of the first `rank` axes on which the second operand does."""
    lead = operands[1]
    axes = [axis for axis, stride in enumerate(lead.strides[:rank]) if stride < 0]
    if not axes:
        return operands
    return [
        x._replace(
            offset=x.offset + sum((x.shape[axis] - 1) * x.strides[axis] for axis in axes),
            strides=tuple(-stride if axis in axes else stride for axis, stride in enumerate(x.strides)),
        )
        for x in operands
    ]


def tile_elements(operands: Sequence[Strided], capabilities: Capabilities, shallow: bool = False) -> list[Nest]:
    """For an output and its inputs, all of one shape. Only the second input may have strides of 0.

    With `shallow`, pixels are cut to a brick's depth where they can be, whatever that does to the layouts.
    """
    operands = turned_forward(operands)
    runs = joint_runs(operands, len(operands[0].shape))
    channels: Run = (1, *[x.dtype.itemsize for x in operands])
    if runs and all(stride in (0, item) for stride, item in zip(runs[-1][1:], channels[1:])):
        channels = runs.pop()
        depth = _shallow_depth(channels[0]) if shallow else _depth(channels[0], operands[1].buffer, capabilities)
        if depth < channels[0]:
            outer, channels = split(channels, depth)
            runs.append(outer)
    return _nests(operands, runs, channels, None, capabilities)


def tile_vectors(output: Strided, source: Strided, capabilities: Capabilities) -> list[Nest]:
    """For work that takes each vector along the last axis of `source` to one of `output`."""
    rank = len(output.shape) - 1
    operands = turned_forward((output, source), rank)
    return _nests(operands, joint_runs(operands, rank), None, (output.shape[-1], source.shape[-1]), capabilities)


def _depth(count: int, near: Buffer, capabilities: Capabilities) -> int:
    """How many of `count` adjacent elements to take as channels. The rows of `near` stay rows."""
    rows, width, depth = near.shape
    lanes = min(capabilities.microblock[2], 8)
    if count % depth == 0 and rows * width > 1:
        if round_up(depth, lanes) <= depth * _LANE_WASTE:
            return depth
        if rows > 1 and count % (width * depth) == 0 and width * depth >= 4 * lanes:
            count = width * depth
    elif count <= _LONG_VECTOR:
        return count
    return _shallow_depth(count)


def _shallow_depth(count: int) -> int:
    """Up to a brick deep, NHWC moves whole rows at a time."""
    shallow = next((depth for depth in (BRICK_CHANNELS, 8, 15, 14, 7, 13) if count % depth == 0), count)
    return shallow if count > 2 * BRICK_CHANNELS else count


def _nests(
    operands: Sequence[Strided],
    runs: list[Run],
    channels: Run | None,
    depths: Sequence[int] | None,
    capabilities: Capabilities,
) -> list[Nest]:
    single: Run = (1,) * (len(operands) + 1)
    loops = [run for run in runs if not run[2]]  # No first input may stand still along a row or a column.
    runs = [run for run in runs if run[2]]
    while len(runs) > 2:
        loops.append(runs.pop(min(range(len(runs)), key=lambda axis: runs[axis][0])))
    if len(runs) == 1:
        runs = list(split(runs[0], _width(runs[0], operands[1].buffer, capabilities)))
    rows, columns = runs or (single, single)
    axes = rows, columns, channels or single
    most = capabilities.most_side
    nests = []
    for starts in product(*[range(0, axis[0], most) for axis in axes]):
        views = []
        for index, x in enumerate(operands, 1):
            height, width, depth = [min(most, axis[0] - at) if axis[index] else 1 for axis, at in zip(axes, starts)]
            if any(starts):
                x = x._replace(offset=x.offset + sum(at * axis[index] for axis, at in zip(axes, starts)))
            depth = depths[index - 1] if depths else depth
            views.append(make_view(x, height, width, depth, rows[index], columns[index]))
        nests.append(Nest(tuple(views), loops))
    return nests


def _width(run: Run, near: Buffer, capabilities: Capabilities) -> int:
    """How many steps of one long axis make a row: a row of the input's buffer, unless that idles the array."""
    count, _, stride = run[:3]
    best = patch_width(count, capabilities.microblock)
    width, rest = divmod(near.row_bytes, stride)
    if not rest and min(near.shape[:2]) > 1 and (width == 1 or count <= width):
        return min(width, count)  # One row or column is not worth the layout of the whole buffer.
    if rest or not width or count % width:
        return best
    high, wide, _ = capabilities.microblock
    own, least = (round_up(count // side, high) * round_up(side, wide) for side in (width, best))
    one_even_row = width == count and count % 2 == 0  # A convolution lays its microblocks flat for this.
    return width if one_even_row or own <= least * 1.4 else best
