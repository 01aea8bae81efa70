"""The Graph being rebuilt, with what the fusions ask of it: who defines a Value, who reads it, and its range."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np

from carina.graph.ir import Foreign, Graph, Op, Value
from carina.graph.ops import (
    Binary,
    BinaryKind,
    Concat,
    Conv,
    Fold,
    Lookup,
    Reduce,
    Rescale,
    Reshape,
    Slice,
    Take,
    Transpose,
    Unary,
    UnaryKind,
)
from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import Scale, Stage
from carina.numerics.types import INT64, Array, value_range

Range = tuple[int, int]  # Inclusive.
MOVES = (Reshape, Transpose, Slice, Take)


class Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes: list[Op | Foreign] = []
        self._places: dict[Value, int] = {}
        self._ranges: dict[Value, Range] = {}
        self._kept = (*graph.outputs, *(state.after for state in graph.states))
        # As in the source graph. A rewrite reads past a node only to drop or copy it, so the counts stay safe.
        self.readers = Counter(value for node in graph.nodes for value in node.inputs)
        self.readers.update(self._kept)

    def append(self, node: Op | Foreign) -> None:
        self._nodes.append(node)
        if isinstance(node, Op):
            self._places[node.result] = len(self._nodes) - 1
            if node.result.dtype.itemsize >= 4 and (found := self._result_range(node)) is not None:
                self._ranges[node.result] = found

    def producer(self, value: Value) -> Op | None:
        node = self._nodes[self._places[value]] if value in self._places else None
        return node if isinstance(node, Op) else None

    def range_of(self, value: Value) -> Range:
        if value.data is not None and value.size:
            return int(value.data.min()), int(value.data.max())
        if value not in self._ranges and isinstance(op := self.producer(value), Conv):  # Dear, so only on demand.
            self._ranges[value] = stage_range(op.stage, sum_range(op))
        return self._ranges.get(value) or value_range(value.dtype)

    def exact_range(self, op: Op) -> Range | None:
        """Of the result before its stage."""
        match op:
            case Conv():
                return sum_range(op)
            case Rescale():
                return self._operand_range(op.input, op.input_zero)
            case Reduce():
                low, high = self._operand_range(op.input, op.input_zero)
                count = op.input.size // max(op.result.size, 1) if op.fold is Fold.SUM else 1
                return low * count, high * count
            case Unary(kind=UnaryKind.CLZ):
                low, _ = self._operand_range(op.input, op.input_zero)
                return 0, 32 - max(low, 0).bit_length()
            case Binary():
                a, b = (
                    self._operand_range(op.a, op.a_zero, op.a_scale),
                    self._operand_range(op.b, op.b_zero, op.b_scale),
                )
                return _combined(op.kind, a, b)
        return None

    def finish(self) -> Graph:
        needed, nodes = set(self._kept), []
        for node in reversed(self._nodes):
            if isinstance(node, Foreign) or node.result in needed:
                needed.update(node.inputs)
                nodes.append(node)
        return replace(self._graph, nodes=tuple(reversed(nodes)))

    def _operand_range(self, value: Value, zero: int, scale: Scale | None = None) -> Range:
        low, high = self.range_of(value)
        return (low - zero, high - zero) if scale is None else scaled_range(scale, (low - zero, high - zero))

    def _result_range(self, op: Op) -> Range | None:
        if isinstance(op, (*MOVES, Concat)):
            ranges = [self.range_of(value) for value in op.inputs]
            return min(low for low, _ in ranges), max(high for _, high in ranges)
        if isinstance(op, Lookup):
            return int(op.table.min()), int(op.table.max())
        if isinstance(op, Rescale | Reduce | Binary | Unary) and (exact := self.exact_range(op)) is not None:
            return stage_range(op.stage, exact)
        return None


def within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def scaled_range(scale: Scale, bounds: Range) -> Range:
    """No rounding moves a value past the next whole number."""
    low, high = sorted((end << scale.lift) * scale.multiplier for end in bounds)
    return low >> scale.shift, -(-high >> scale.shift)


def stage_range(stage: Stage, bounds: Range) -> Range:
    if (scale := stage.uniform) is None:
        ends = stage_at(stage, bounds)
        return int(ends.min()), int(ends.max())
    low, high = (min(max(end + stage.zero, stage.low), stage.high) for end in scaled_range(scale, bounds))
    return low, high


def stage_at(stage: Stage, bounds: Range) -> Array:
    """The stage's results for the two bounds, a row of channels for each."""
    least, greatest = value_range(INT64)
    ends = np.array([[min(max(end, least), greatest)] for end in bounds], INT64)
    return apply_stage(ends.repeat(len(stage.shifts), axis=1), stage, INT64)


def sum_range(op: Conv) -> Range:
    low, high = value_range(op.input.dtype)
    sums = np.abs(op.weights).reshape(len(op.weights), -1).sum(axis=1, dtype=INT64)
    reach = int((sums * max(high - op.input_zero, op.input_zero - low) + np.abs(op.bias)).max())
    return -reach, reach


def _combined(kind: BinaryKind, a: Range, b: Range) -> Range | None:
    match kind:
        case BinaryKind.ADD:
            return a[0] + b[0], a[1] + b[1]
        case BinaryKind.SUB:
            return a[0] - b[1], a[1] - b[0]
        case BinaryKind.MIN:
            return min(a[0], b[0]), min(a[1], b[1])
        case BinaryKind.MAX:
            return max(a[0], b[0]), max(a[1], b[1])
        case BinaryKind.MUL:
            corners = [x * y for x, y in product(a, b)]
        case BinaryKind.SHIFT_LEFT if within(b, (0, 63)):
            corners = [x << y for x, y in product(a, b)]
        case BinaryKind.SHIFT_RIGHT if within(b, (0, 63)):
            corners = [end for x, y in product(a, b) for end in (x >> y, -(-x >> y))]
        case _:
            return None
    return min(corners), max(corners)
