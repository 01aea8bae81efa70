"""Copies that transpose or reverse, as pools whose output is moved on its way to memory."""

from collections.abc import Iterator
from typing import Final

from carina.kernels.ir import Kernel, Strided, View
from carina.lowering.builder import KernelBuilder
from carina.lowering.steps import Copy
from carina.lowering.strided import Run, make_view, sliced
from carina.lowering.tiling import Nest, tile_elements
from carina.lowering.transposing import Form
from carina.numerics.types import INT32, value_range
from carina.program.arithmetic import Arithmetic, Move, Operation
from carina.program.commands import BRICK_CHANNELS

_ONE: Final[Run] = (1, 0, 0)


def _runs(copy: Copy) -> list[Run]:
    """Each axis's size, its stride in the target, and its stride in the source."""
    return list(zip(copy.target.shape, copy.target.strides, copy.source.strides))


def _form(copy: Copy, target: Strided, axes: list[Run], loops: list[Run], move: Move) -> Form:
    """`axes` are the rows, columns and channels that are read."""
    stored = [axes[axis] for axis in move.axes]
    views: tuple[View, ...] = tuple(
        make_view(x, rows[0], columns[0], channels[0], abs(rows[side]), abs(columns[side]))
        for side, x, (rows, columns, channels) in ((1, target, stored), (2, copy.source, axes))
    )
    arithmetic = copy.arithmetic or Arithmetic(*value_range(target.dtype))
    operation = Operation.LOAD if copy.source.dtype.itemsize == 4 else Operation.SUM_POOL
    return Form(
        Kernel(operation, views[1], views[0], arithmetic, copy.origin, table=copy.table, move=move), Nest(views, loops)
    )


def transpositions(copy: Copy, builder: KernelBuilder) -> Iterator[list[Form]]:
    """For a Copy with positive strides whose adjacent elements lie along one axis in the source, and another after."""
    if (words := _in_words(copy)) and words.source.shape[-1] == 1:
        copy = words
    runs = [run for run in _runs(copy) if run[0] > 1]
    written = next((run for run in runs if run[1] == copy.target.dtype.itemsize), None)
    read = next((run for run in runs if run[2] == copy.source.dtype.itemsize and run is not written), None)
    if not (written and read) or copy.target.dtype.itemsize > 4 or max(runs)[0] > builder.capabilities.most_side:
        return
    *loops, other = sorted(run for run in runs if run is not written and run is not read) or [_ONE]
    # The stored map keeps its longer stride for its rows, as its buffer does.
    outer = other[1] > read[1] or other is _ONE
    yield [_form(copy, copy.target, [other, written, read], loops, Move((0, 2, 1) if outer else (2, 0, 1)))]
    yield [_form(copy, copy.target, [written, other, read], loops, Move((1, 2, 0) if outer else (2, 1, 0)))]


def word_copies(copy: Copy, builder: KernelBuilder) -> Iterator[list[Form]]:
    """The output stage is as quick for a word as for a byte. Words cannot be read from bricks of bytes."""
    buffers = copy.source.buffer, copy.target.buffer
    free = all(x.shape[2] <= BRICK_CHANNELS or x.dtype == INT32 or x in builder.estimator.in_arena for x in buffers)
    if free and (words := _in_words(copy)):
        arithmetic = Arithmetic(*value_range(INT32))
        nests = tile_elements((words.target, words.source), builder.capabilities)
        yield [
            Form(Kernel(Operation.LOAD, nest.views[1], nest.views[0], arithmetic, copy.origin), nest) for nest in nests
        ]


def _in_words(copy: Copy) -> Copy | None:
    """The same bytes as 32-bit elements."""
    sides, item = (copy.source, copy.target), copy.source.dtype.itemsize
    if copy.arithmetic or not copy.source.shape or any(x.strides[-1] != item for x in sides):
        return None
    *sizes, count = copy.source.shape
    if count * item % 4 or any(number % 4 for x in sides for number in (x.offset, *x.strides[:-1])):
        return None
    shape = (*sizes, count * item // 4)
    source, target = (Strided(x.buffer, shape, INT32, x.offset, (*x.strides[:-1], 4)) for x in sides)
    return Copy(source, target, copy.origin)


def reversal(copy: Copy, builder: KernelBuilder) -> Form | list[Copy]:
    """For a Copy whose target runs backward along some axes: its kernels, or simpler Copies. Each can reverse one."""
    source, target, runs = copy.source, copy.target, _runs(copy)
    longest = max(range(len(runs)), key=lambda axis: runs[axis][0])
    if (size := runs[longest][0]) > builder.capabilities.most_side:
        halves = range(size // 2), range(size // 2, size)
        return [Copy(sliced(source, longest, half), sliced(target, longest, half), *copy[2:]) for half in halves]
    *others, axis = (axis for axis, run in enumerate(runs) if run[1] < 0)
    read = next((run for run in runs if run[2] == source.dtype.itemsize), None)
    backward = range(runs[axis][0] - 1, -1, -1)
    if others or (read and abs(read[1]) != target.dtype.itemsize and read[0] > 2):
        between = builder.allocate(source.shape, source.dtype, source)
        first = Copy(source, sliced(between, axis, backward), copy.origin)
        return [first, Copy(between, sliced(target, axis, backward), *copy[2:])]
    channels = read if read and abs(read[1]) == target.dtype.itemsize else _ONE
    rest = sorted((run for run in runs if run is not channels), key=lambda run: (run is runs[axis], run[0]))
    plane = sorted(rest[-2:], key=lambda run: -abs(run[1]))
    axes = [*[_ONE] * (2 - len(plane)), *plane, channels]
    reverse = next(place for place, run in enumerate(axes) if run is runs[axis])
    return _form(copy, sliced(target, axis, backward), axes, rest[:-2], Move(reverse=reverse))
