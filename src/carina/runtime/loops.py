"""Finds generated inputs on which a model's loops end soon. On noise, a loop may run for hours."""

from itertools import product
from typing import Final

from carina.formats.tflite import Operator
from carina.graph.ir import ControlFlow, Graph
from carina.numerics.types import Array
from carina.runtime.samples import tamed_forms
from carina.runtime.session import Session

_FEW_TURNS: Final = 100  # On one input,
_MANY_TURNS: Final = 10_000  # failing that,
_TURNS_FOR_ALL: Final = 20_000  # and on all of them.


class LoopTamer:
    def __init__(self, session: Session) -> None:
        self._session, self._last_turn = session, session.flow.turns + _TURNS_FOR_ALL
        operators = (operator for subgraph in session.model.subgraphs for operator in subgraph.operators)
        self.has_loops = any(map(_may_loop, operators)) or any(each.stream.branches for each in session.npu.segments)

    def tamed(self, index: int, fed: list[Array]) -> list[Array] | None:
        """The input, or one with smaller plain integers. Those of one element, the likely counts, go first."""
        if not self.has_loops:
            return fed
        subgraph, flow = self._session.model.subgraphs[index], self._session.flow
        small = tamed_forms(fed, [subgraph.tensors[number] for number in subgraph.inputs])
        counts = [[few if x.size == 1 else x for x, few in zip(fed, each)] for each in small]
        candidates: list[list[Array]] = [fed, *counts, *small]
        for turns, candidate in product((_FEW_TURNS, _MANY_TURNS), candidates):
            if flow.turns >= self._last_turn:
                break
            flow.most_turns = flow.turns + turns
            try:
                if self._session.can_run(index, candidate):
                    return candidate
            finally:
                flow.most_turns = None
        return None


def _may_loop(operator: Operator) -> bool:
    if isinstance(operator.options, Graph):
        return any(isinstance(node, ControlFlow) for node in operator.options.nodes)
    return operator.kind == "WHILE"
