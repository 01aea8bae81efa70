"""Where the elements of a chain of reshapes, transposes and slices lie in the tensor that it starts from."""

from typing import NamedTuple, TypeAlias

import numpy as np

from carina.graph.ir import Op, Value
from carina.graph.ops import Reshape, Slice, Take, Transpose
from carina.numerics.types import INT64, Array, Shape

Run: TypeAlias = tuple[int, int]  # A count of positions, and the step between them in elements.


class Layout(NamedTuple):
    """In order, the elements are those of `root` that nested loops over `runs` reach from `offset`."""

    root: Value
    runs: list[Run]
    offset: int = 0
    transposed: bool = False

    @staticmethod
    def of(value: Value) -> "Layout":
        return Layout(value, _merged([(value.size, 1)]))

    def after(self, op: Op) -> "Layout | None":
        if isinstance(op, Reshape):
            return self
        if not isinstance(op, Transpose | Slice | Take) or (axes := _by_axis(self.runs, op.input.shape)) is None:
            return None
        if isinstance(op, Transpose):
            return self._replace(runs=_merged([run for axis in op.axes for run in axes[axis]]), transposed=True)
        if isinstance(op, Slice):
            cuts = list(enumerate(zip(op.starts, op.steps)))
        elif len(op.indices) == 1:
            cuts = [(op.axis, (int(op.indices[0]), 1))]
        else:
            return None
        offset = self.offset
        for axis, (start, step) in cuts:
            if (cut := _cut(axes[axis], op.input.shape[axis], start, op.result.shape[axis], step)) is None:
                return None
            axes[axis], offset = cut[0], offset + cut[1]
        return self._replace(runs=_merged([run for runs in axes for run in runs]), offset=offset)

    def within_rows(self, length: int) -> Array | None:
        """Seeing the root as rows of this length: the positions, if it takes the same ones from each row in turn."""
        rows, size = self.root.size // length, int(np.prod([count for count, _ in self.runs]))
        if size % rows or (axes := _by_axis(self.runs, (rows, size // rows))) is None:
            return None
        if axes[0] != _merged([(rows, length)]):
            return None
        positions = np.array([self.offset], INT64)
        for count, step in axes[1]:
            positions = np.add.outer(positions, np.arange(count) * step).ravel()
        return positions if positions.min() >= 0 and positions.max() < length else None


def _merged(runs: list[Run]) -> list[Run]:
    merged: list[Run] = []
    for count, step in runs:
        if merged and merged[-1][1] == count * step:
            merged[-1] = merged[-1][0] * count, step
        elif count > 1:
            merged.append((count, step))
    return merged


def _by_axis(runs: list[Run], shape: Shape) -> list[list[Run]] | None:
    """The runs of each axis, unless one would have to be cut unevenly."""
    left, axes = runs[::-1], []
    for size in shape:
        own = []
        while size > 1:
            count, step = left.pop()
            if size % count:
                if count % size:
                    return None
                left.append((count // size, step))
                count, step = size, step * (count // size)
            own.append((count, step))
            size //= count
        axes.append(own)
    return axes


def _cut(runs: list[Run], size: int, start: int, count: int, step: int) -> tuple[list[Run], int] | None:
    """The runs and the offset of part of one axis."""
    offset = 0
    for index, (length, stride) in enumerate(runs):
        size //= length
        if size == 1:
            return [(count, stride * step)], offset + start * stride
        first, last = start // size, (start + (count - 1) * step) // size
        offset += first * stride
        if first != last:
            whole = step == 1 and start % size == count % size == 0
            return ([(count // size, stride), *runs[index + 1 :]], offset) if whole else None
        start %= size
    return [], offset


def matching_axes(shape: Shape, other: Shape) -> list[int | None] | None:
    """If the shapes differ only in axes of 1: for each other axis of the first, its place in the second."""
    places = [axis for axis, size in enumerate(other) if size != 1]
    if [other[axis] for axis in places] != [size for size in shape if size != 1]:
        return None
    return [None if size == 1 else places.pop(0) for size in shape]
