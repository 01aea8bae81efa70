"""Runs ControlFlow nodes on the host. This defines what they mean."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Final

from carina.errors import InvalidInput
from carina.graph.evaluate import Evaluator
from carina.graph.ir import ControlFlow, Foreign, Graph, Op, Origin, Value
from carina.numerics.types import Array

MOST_TURNS: Final = 1_000_000  # A loop that goes round more often is held never to end.


def nested_nodes(graph: Graph) -> Iterator[Op | Foreign]:
    """The nodes of a Graph and of all that it calls."""
    pending = [graph]
    while pending:
        for node in pending.pop().nodes:
            yield node
            if isinstance(node, ControlFlow):
                pending += node.callees


class Flow:
    """A host for an Evaluator. It counts the `turns` of all loops, and refuses to go past `most_turns` if given."""

    def __init__(self) -> None:
        self.turns = 0
        self.most_turns: int | None = None
        self._evaluators: dict[Graph, Evaluator] = {}

    def evaluator(self, callee: Graph) -> Evaluator:
        return Evaluator(callee)

    def decide(self, node: ControlFlow, turn: int, condition: bool) -> bool:
        """Whether to take the first callee, or to run a loop's body again after `turn` turns."""
        if condition and node.is_loop:
            self.count(node.origin, turn)
        return condition

    def count(self, loop: Origin, turn: int) -> None:
        if turn == MOST_TURNS or self.turns == self.most_turns:
            raise InvalidInput(f"on this input, {loop} has not ended after {turn:,} turns")
        self.turns += 1

    def __call__(self, node: Foreign, inputs: list[Array]) -> list[Array]:
        assert isinstance(node, ControlFlow)
        condition, *operands = inputs
        if not node.is_loop:
            callee = node.callees[not self.decide(node, 0, bool(condition.any()))]
            found = self._run(callee, dict(zip(callee.inputs, operands, strict=True)))
            return [found[value] for value in callee.outputs]
        (body,) = node.callees
        given = dict(zip((*body.inputs, *(state.before for state in body.states)), operands, strict=True))
        for turn in count():
            if not self.decide(node, turn, bool(condition.any())):
                break
            found = self._run(body, given)
            condition = found[body.outputs[0]]
            given |= {state.before: found[state.after] for state in body.states}
        return [condition.reshape(node.results[0].shape), *(given[state.before] for state in body.states)]

    def _run(self, callee: Graph, values: Mapping[Value, Array]) -> dict[Value, Array]:
        if callee not in self._evaluators:
            self._evaluators[callee] = self.evaluator(callee)
        return self._evaluators[callee].run(values, self)
