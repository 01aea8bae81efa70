"""Index arithmetic on strided tensors: everything that moves no data."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TypeAlias

from carina.kernels.ir import Buffer, Strided, View
from carina.numerics.types import DType, Shape

Run: TypeAlias = tuple[int, ...]  # One axis: its size, then its stride in each of some tensors.
Factors: TypeAlias = list[list[Run]]  # For each axis of a tensor, the runs that it is made of, outermost first.


def dense_strides(shape: Shape, item_bytes: int) -> tuple[int, ...]:
    strides = []
    for size in reversed(shape):
        strides.append(item_bytes)
        item_bytes *= size
    return tuple(strides[::-1])


def dense(buffer: Buffer, shape: Shape, dtype: DType) -> Strided:
    return Strided(buffer, shape, dtype, 0, dense_strides(shape, dtype.itemsize))


def coalesce(runs: Iterable[Run]) -> list[Run]:
    """Drops axes of 1, and joins neighbours that every tensor walks as one."""
    joined: list[Run] = []
    for run in runs:
        size = run[0]
        if size == 1:
            continue
        if joined and joined[-1][1:] == tuple([size * stride for stride in run[1:]]):
            joined[-1] = (joined[-1][0] * size, *run[1:])
        else:
            joined.append(run)
    return joined


def split(run: Run, inner: int) -> tuple[Run, Run]:
    """An outer and an inner axis. What does not divide is left off."""
    return (run[0] // inner, *[stride * inner for stride in run[1:]]), (inner, *run[1:])


def factors(x: Strided, shape: Shape) -> Factors | None:
    """The same elements in another shape; None if one of its axes ends in the middle of a step of `x`."""
    if shape == x.shape:
        return [[run] if run[0] > 1 else [] for run in zip(shape, x.strides)]
    runs = coalesce(zip(x.shape, x.strides))
    found: Factors = []
    for size in reversed(shape):
        axis: list[Run] = []
        while size > 1:
            run = runs.pop()
            if size % run[0]:
                if run[0] % size:
                    return None
                outer, run = split(run, size)
                runs.append(outer)
            axis.insert(0, run)
            size //= run[0]
        found.append(axis)
    return found[::-1]


def from_runs(x: Strided, runs: Iterable[Run], shift_bytes: int = 0) -> Strided:
    shape, strides = tuple(zip(*runs)) or ((), ())
    return Strided(x.buffer, shape, x.dtype, x.offset + shift_bytes, strides)


def from_factors(x: Strided, axes: Factors, shift_bytes: int = 0) -> Strided:
    return from_runs(x, chain.from_iterable(axes), shift_bytes)


def reshaped(x: Strided, shape: Shape) -> Strided | None:
    if shape == x.shape:
        return x
    axes = factors(x, shape)
    if axes is None or any(len(axis) > 1 for axis in axes):
        return None
    return Strided(x.buffer, shape, x.dtype, x.offset, tuple([axis[0][1] if axis else 0 for axis in axes]))


def refined(x: Strided, shape: Shape) -> Strided:
    """`x` with its axes split further, which is always possible."""
    found = reshaped(x, shape)
    assert found is not None
    return found


def permuted(x: Strided, order: Sequence[int]) -> Strided:
    shape, strides = tuple([x.shape[i] for i in order]), tuple([x.strides[i] for i in order])
    return Strided(x.buffer, shape, x.dtype, x.offset, strides)


def sliced(x: Strided, axis: int, positions: range) -> Strided:
    if positions == range(x.shape[axis]):
        return x
    shape, strides = list(x.shape), list(x.strides)
    offset = x.offset + positions.start * strides[axis]
    shape[axis] = len(positions)
    strides[axis] *= positions.step
    return Strided(x.buffer, tuple(shape), x.dtype, offset, tuple(strides))


def broadcast(x: Strided, shape: Shape) -> Strided:
    strides = tuple([stride if size > 1 else 0 for size, stride in zip(x.shape, x.strides)])
    return Strided(x.buffer, shape, x.dtype, x.offset, strides)


def memory_order(x: Strided) -> list[int]:
    """The axes from the outermost in memory to the innermost. Those that take no steps keep their places."""
    order = list(range(len(x.shape)))
    moving = [axis for axis in order if x.shape[axis] > 1 and x.strides[axis]]
    for place, axis in zip(moving, sorted(moving, key=lambda axis: -abs(x.strides[axis]))):
        order[place] = axis
    return order


def runs_forward(x: Strided) -> bool:
    """Whether every axis steps forward, as those of a kernel's input must."""
    return all(stride > 0 or size == 1 for size, stride in zip(x.shape, x.strides))


def has_adjacent_channels(x: Strided) -> bool:
    return not x.shape or x.shape[-1] == 1 or x.strides[-1] == x.dtype.itemsize


def as_view(x: Strided) -> View:
    """The last three axes, at position 0 of any before them."""
    rows, columns, channels = x.shape[-3:]
    return make_view(x, rows, columns, channels, x.strides[-3], x.strides[-2])


def make_view(x: Strided, rows: int, columns: int, channels: int, row_stride: int, column_stride: int) -> View:
    # An axis of 1 gets a dense stride, so that equal views compare equal and no register holds a stride of 0.
    if columns == 1:
        column_stride = channels * x.dtype.itemsize
    if rows == 1:
        row_stride = columns * abs(column_stride)
    return View(x.buffer, (rows, columns, channels), x.dtype, x.offset, row_stride, column_stride)


def as_strided(view: View) -> Strided:
    strides = view.row_stride, view.column_stride, view.dtype.itemsize
    return Strided(view.buffer, view.shape, view.dtype, view.offset, strides)
