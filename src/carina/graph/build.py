"""Appends operations to a Graph under construction, working out each result's shape."""

import math
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec

import numpy as np

from carina.graph.ir import Foreign, Op, Origin, Value
from carina.graph.ops import Binary, BinaryKind, Concat, Fold, Lookup, Reduce, Rescale, Reshape, Slice, Take, Transpose
from carina.numerics.scaling import Stage
from carina.numerics.types import Array, DType, Shape

Fields = ParamSpec("Fields")


def constant(data: Array, name: str = "") -> Value:
    return Value(data.shape, data.dtype, name, data)


class GraphBuilder:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.nodes: list[Op | Foreign] = []

    def add(
        self,
        kind: Callable[Concatenate[Value, Origin, Fields], Op],
        shape: Shape,
        dtype: DType,
        /,
        *fields: Fields.args,
        **named: Fields.kwargs,
    ) -> Value:
        result = Value(shape, dtype)
        self.nodes.append(kind(result, self.origin, *fields, **named))
        return result

    def define(self, result: Value, value: Value) -> None:
        """Gives an existing Value the elements of `value`, in order. It costs nothing on the NPU."""
        self.nodes.append(Reshape(result, self.origin, value))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One size may be -1."""
        sizes = tuple(x.size // -math.prod(shape) if size == -1 else size for size in shape)
        if sizes == x.shape:
            return x
        return self.add(Reshape, sizes, x.dtype, x) if x.data is None else constant(x.data.reshape(sizes), x.name)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        if list(axes) == sorted(axes):
            return x
        return self.add(Transpose, tuple(x.shape[axis] for axis in axes), x.dtype, x, tuple(axes))

    def slice(self, x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
        if (start, count, step) == (0, x.shape[axis], 1):
            return x
        rank = len(x.shape)
        starts, steps = with_size((0,) * rank, axis, start), with_size((1,) * rank, axis, step)
        return self.add(Slice, with_size(x.shape, axis, count), x.dtype, x, starts, steps)

    def take(self, x: Value, axis: int, indices: Array) -> Value:
        return self.add(Take, with_size(x.shape, axis, len(indices)), x.dtype, x, axis % len(x.shape), indices)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        first = parts[0]
        if len(parts) == 1:
            return first
        shape = with_size(first.shape, axis, sum(part.shape[axis] for part in parts))
        return self.add(Concat, shape, first.dtype, tuple(parts), axis % len(shape))

    def rescale(self, x: Value, dtype: DType, stage: Stage | None = None, zero: int = 0) -> Value:
        return self.add(Rescale, x.shape, dtype, x, zero, stage or Stage.of(dtype))

    def lookup(self, x: Value, table: Array) -> Value:
        return self.add(Lookup, x.shape, table.dtype, x, table)

    def reduce(
        self, fold: Fold, x: Value, axes: Sequence[int], dtype: DType, stage: Stage | None = None, zero: int = 0
    ) -> Value:
        folded = tuple(sorted({axis % len(x.shape) for axis in axes}))
        shape = tuple(1 if axis in folded else size for axis, size in enumerate(x.shape))
        return self.add(Reduce, shape, dtype, x, zero, fold, folded, stage or Stage.of(dtype))

    def binary(
        self,
        kind: BinaryKind,
        a: Value | int,
        b: Value | int,
        dtype: DType,
        stage: Stage | None = None,
        zeros: tuple[int, int] = (0, 0),
    ) -> Value:
        """A plain integer takes the type of the other operand."""
        values = [operand for operand in (a, b) if isinstance(operand, Value)]
        shape = np.broadcast_shapes(*(value.shape for value in values))
        first, second = (
            self.reshape(operand, (1,) * (len(shape) - len(operand.shape)) + operand.shape)
            if isinstance(operand, Value)
            else constant(np.full((1,) * len(shape), operand, values[0].dtype))
            for operand in (a, b)
        )
        return self.add(Binary, shape, dtype, kind, first, second, stage or Stage.of(dtype), *zeros)


def with_size(sizes: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    changed = list(sizes)
    changed[axis] = size
    return tuple(changed)
