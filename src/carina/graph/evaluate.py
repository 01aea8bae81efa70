"""Runs a Graph on the host. This defines what a Graph means, and it is the CPU back end."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from carina.errors import InternalError
from carina.graph.functions import Function, function_of
from carina.graph.ir import Foreign, Graph, Op, Value
from carina.numerics.types import Array

Host: TypeAlias = Callable[[Foreign, list[Array]], Sequence[Array]]


def evaluate_op(op: Op, inputs: Sequence[Array]) -> Array:
    """`inputs` line up with `op.inputs`. The result may share memory with one of them."""
    return function_of(op)(*inputs)


class Evaluator:
    """Prepares each operation when it first runs. It holds no tensors, so several threads may share it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._inputs = [node.inputs for node in graph.nodes]
        self._functions: list[Function | None] = [None] * len(graph.nodes)
        self._results = (*graph.outputs, *(state.after for state in graph.states))
        last_use = {value: index for index, node in enumerate(graph.nodes) for value in node.results}
        last_use.update((value, index) for index, inputs in enumerate(self._inputs) for value in inputs)
        self._constants = {value: value.data for value in (*last_use, *self._results) if value.data is not None}
        for value in self._results:
            last_use.pop(value, None)
        self._dying: list[list[Value]] = [[] for _ in graph.nodes]
        for value, index in last_use.items():
            self._dying[index].append(value)

    def run(
        self, values: Mapping[Value, Array], host: Host | None = None, keep: Container[Value] | None = None
    ) -> dict[Value, Array]:
        """Gives the outputs, each state's `after`, and the Values in `keep`. The rest are freed as it goes.

        `values` holds the inputs and any state that is not at its initial value. `host` runs Foreign operations.
        Results may share memory with each other, with the inputs and with constants: do not write to them.
        """
        live = self._constants | dict(values)
        for before, _, initial in self.graph.states:
            if before not in live:
                live[before] = np.full(before.shape, initial, before.dtype)
        functions = self._functions
        for index, node in enumerate(self.graph.nodes):
            inputs = [live[value] for value in self._inputs[index]]
            if isinstance(node, Op):
                if (function := functions[index]) is None:
                    function = functions[index] = function_of(node)
                live[node.result] = function(*inputs)
            elif host is None:
                raise InternalError(f"nothing was given to run {node.origin}")
            else:
                live.update(zip(node.results, host(node, inputs), strict=True))
            for value in self._dying[index]:
                if keep is None or value not in keep:
                    del live[value]
        kept = {} if keep is None else {value: array for value, array in live.items() if value in keep}
        return kept | {value: live[value] for value in self._results}
