"""One sweep of local rules over a Graph. It also folds constants, shares repeated work and drops what nothing reads."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Final, TypeAlias, TypeVar

import numpy as np

from carina.graph.build import GraphBuilder, constant
from carina.graph.evaluate import evaluate_op
from carina.graph.ir import Foreign, Graph, Op, Origin, Value
from carina.graph.ops import Reshape
from carina.numerics.scaling import Stage
from carina.numerics.types import Shape

# A rule gives the elements of the operation's result, in order, or None if it does not apply.
Rule: TypeAlias = Callable[[Any, "Editor"], Value | None]
Rules: TypeAlias = Mapping[type[Op], Sequence[Rule]]
SomeOp = TypeVar("SomeOp", bound=Op)

_SMALL_BYTES: Final = 4096  # Arrays up to this size are compared by content, and are always worth folding.


def rewrite(graph: Graph, rules: Rules) -> Graph:
    """What a rule builds meets the rules again, so each must make progress."""
    return Editor(graph, rules).run()


def exposed(graph: Graph) -> set[Value]:
    """The Values that something other than an Op reads."""
    hosted = [value for node in graph.nodes if isinstance(node, Foreign) for value in node.inputs]
    return {*graph.outputs, *(state.after for state in graph.states), *hosted}


def with_live_nodes(graph: Graph, nodes: Sequence[Op | Foreign]) -> Graph:
    needed, live = {*graph.outputs, *(state.after for state in graph.states)}, []
    for node in reversed(nodes):
        if isinstance(node, Foreign) or node.result in needed:
            needed.update(node.inputs)
            live.append(node)
    return replace(graph, nodes=tuple(reversed(live)))


def readers_of(graph: Graph) -> dict[Value, list[Op | Foreign]]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].append(node)
    return readers


class Editor(GraphBuilder):
    """What a rule builds with, and asks about the nodes before the one in hand."""

    def __init__(self, graph: Graph, rules: Rules) -> None:
        super().__init__(Origin(0, -1, "", ""))
        self._graph, self._rules, self._exposed = graph, rules, exposed(graph)
        self.uses = Counter(value for node in graph.nodes for value in node.inputs)
        self.uses.update(self._exposed)
        self.notes: dict[Any, Any] = {}  # For rules to remember what they have worked out.
        self._producers: dict[Value, Op] = {}
        self._aliases: dict[Value, Value] = {}
        self._done: list[Op | Foreign] = []
        self._unkeyed: dict[Value, Op | None] = {}  # The first reader of a Value has nothing to repeat.
        self._keyed: dict[Hashable, Op] = {}

    def producer(self, value: Value) -> Op | None:
        return self._producers.get(value)

    def private(self, value: Value, kind: type[SomeOp] | tuple[type[SomeOp], ...]) -> SomeOp | None:
        """The producer, if it is of this kind and the operation in hand is all that reads it."""
        op = self._producers.get(value)
        return op if isinstance(op, kind) and self.uses[value] == 1 else None

    def first_readers(self, value: Value) -> Sequence[Op | Foreign]:
        """All that read it before this sweep; none if it is new, or an output."""
        return () if value in self._exposed else self._readers.get(value, ())

    def redo(self, op: Op, shape: Shape | None = None, /, **changes: Any) -> Value:
        """A changed copy of an operation, with a new result."""
        result = Value(op.result.shape if shape is None else shape, op.result.dtype, op.result.name)
        self.nodes.append(replace(op, result=result, **changes))
        return result

    @cached_property
    def _readers(self) -> dict[Value, list[Op | Foreign]]:
        return readers_of(self._graph)

    def run(self) -> Graph:
        for node in self._graph.nodes:
            if isinstance(node, Foreign):
                self._done.append(node)
                continue
            pending = [node]
            while pending:
                pending += reversed(self._visit(pending.pop()))
        nodes = [node for node in self._done if isinstance(node, Foreign) or node.result in self._producers]
        return replace(self._graph, nodes=tuple(nodes))

    def _visit(self, op: Op) -> list[Op]:
        """Keeps the operation, or gives those that take its place."""
        inputs, result = op.inputs, op.result
        if not self._aliases.keys().isdisjoint(inputs):
            op = op.with_inputs(*[self._aliases.get(value, value) for value in inputs])
            inputs = op.inputs
        if not self.uses[result]:
            self._release(inputs)
            return []
        self.origin, self.nodes = op.origin, []
        value = self._simplified(op, inputs) if result.size and all(value.size for value in inputs) else None
        if value is None or (isinstance(op, Reshape) and value is op.input and not self._can_alias(result, value)):
            self._producers[result] = op
            self._done.append(op)
            return []
        made = [node for node in self.nodes if isinstance(node, Op)]
        if made and made[-1].result is value and value.shape == result.shape:
            made[-1] = replace(made[-1], result=result)
        elif not made and self._can_alias(result, value):
            self._aliases[result] = value
            self.uses[value] += self.uses.pop(result)
        else:
            made.append(Reshape(result, op.origin, value))
        for node in made:
            self.uses.update(node.inputs)
        self._release(inputs)
        return made

    def _can_alias(self, result: Value, value: Value) -> bool:
        return value.shape == result.shape and result not in self._exposed

    def _simplified(self, op: Op, inputs: tuple[Value, ...]) -> Value | None:
        variable = next((value for value in inputs if value.data is None), None)
        if variable is None:
            return self._folded(op, inputs)
        for rule in self._rules.get(type(op), ()):
            if (value := rule(op, self)) is not None:
                return value
            self.nodes = []
        return self._repeated(op, variable)

    def _folded(self, op: Op, inputs: tuple[Value, ...]) -> Value | None:
        arrays = [value.data for value in inputs if value.data is not None]
        size_bytes = op.result.size * op.result.dtype.itemsize
        if size_bytes > max(_SMALL_BYTES, 4 * sum(array.nbytes for array in arrays)):
            return None
        if isinstance(op, Reshape) and op.result in self._exposed:
            return None
        return constant(np.array(evaluate_op(op, arrays), order="C").reshape(op.result.shape), op.result.name)

    def _repeated(self, op: Op, first: Value) -> Value | None:
        if first not in self._unkeyed or isinstance(op, Reshape) and op.result in self._exposed:
            self._unkeyed.setdefault(first, op)
            return None
        if (earlier := self._unkeyed[first]) is not None:
            self._keyed[_key(earlier)], self._unkeyed[first] = earlier, None
        key = _key(op)
        if (same := self._keyed.get(key)) is not None and self._producers.get(same.result) is same:
            return same.result
        self._keyed[key] = op
        return None

    def _release(self, values: Iterable[Value]) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            self.uses[value] -= 1
            if not self.uses[value] and (op := self._producers.pop(value, None)) is not None:
                pending += op.inputs


def _key(op: Op) -> Hashable:
    meaning = [_frozen(getattr(op, name)) for name in op.__match_args__ if name not in ("result", "origin")]
    return type(op).__name__, op.result.shape, op.result.dtype, *meaning


def _frozen(field: Any) -> Hashable:
    if isinstance(field, Value):
        return field if field.data is None else _frozen(field.data)
    if isinstance(field, np.ndarray):
        by_content = field.nbytes <= _SMALL_BYTES or field.ndim == 1
        return (field.shape, field.dtype, field.tobytes()) if by_content else id(field)
    if isinstance(field, Stage):
        return field.multipliers.tobytes(), field.shifts.tobytes(), field.rounding, field.zero, field.low, field.high
    if isinstance(field, tuple) and field and isinstance(field[0], Value | np.ndarray):
        return tuple(map(_frozen, field))
    hashable: Hashable = field
    return hashable
