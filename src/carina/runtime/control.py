"""The operators that act on the interpreter itself: control flow and resource variables."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from carina.errors import InvalidModel
from carina.formats.tflite import Model, Tensor
from carina.graph.control import Flow
from carina.graph.ir import Origin
from carina.numerics.types import INT32, Array
from carina.runtime.backend import Constants, Node, Runnable
from carina.runtime.quantisation import initial_state

_OPTIONS: Final = {"WHILE": "WhileOptionsT", "IF": "IfOptionsT", "CALL_ONCE": "CallOnceOptionsT"}
_COUNTS: Final = {"CALL_ONCE": (0, 0), "VAR_HANDLE": (0, 1), "READ_VARIABLE": (1, 1), "ASSIGN_VARIABLE": (2, 0)}
KINDS: Final = frozenset({*_OPTIONS, *_COUNTS})


class Control:
    """`call` runs a subgraph, and gives arrays that nothing else will write to."""

    def __init__(self, model: Model, call: Callable[[int, Sequence[Array]], list[Array]], flow: Flow) -> None:
        self._model, self._call, self._flow = model, call, flow
        self.names: list[tuple[str, str]] = []  # A handle is a position in this.
        self.variables: dict[int, Array] = {}
        self._initialised: set[int] = set()

    def reset(self) -> None:
        self.variables.clear()
        self._initialised.clear()
        # Now, so that state can be read and set before a run; but not past a use of it, which Vela can put first.
        for operator in self._model.subgraphs[0].operators:
            if operator.kind == "CALL_ONCE":
                self._call_once(operator.options.initSubgraphIndex)
            elif operator.kind in KINDS and operator.kind != "VAR_HANDLE":
                break

    def prepare(self, node: Node) -> Runnable:
        kind, options = node.kind, node.operator.options
        inputs, outputs = [tensor for tensor in node.inputs if tensor], node.outputs
        counts = len(node.inputs), len(outputs)
        if len(inputs) < counts[0] or counts != _COUNTS.get(kind, counts):
            raise InvalidModel(f"{node.origin} cannot have {len(inputs)} inputs and {len(outputs)} outputs")
        if type(options).__name__ != _OPTIONS.get(kind, "VarHandleOptionsT") and not kind.endswith("_VARIABLE"):
            raise InvalidModel(f"{node.origin} lacks its options")
        if kind == "WHILE":
            self._check_call(node, options.condSubgraphIndex, inputs, None)
            self._check_call(node, options.bodySubgraphIndex, inputs, inputs)
            self._check_call(node, options.bodySubgraphIndex, outputs, outputs)
            return lambda values: self._while(node.origin, options.condSubgraphIndex, options.bodySubgraphIndex, values)
        if kind == "IF":
            branches = options.elseSubgraphIndex, options.thenSubgraphIndex
            if not _is_condition(inputs[:1]):
                raise InvalidModel(f"{node.origin} needs one boolean as its first input")
            for branch in branches:
                self._check_call(node, branch, inputs[1:], outputs)
            return lambda values: self._call(branches[bool(values[0].any())], [x.copy() for x in values[1:]])
        if kind == "CALL_ONCE":
            self._check_call(node, options.initSubgraphIndex, [], [])
            return lambda _: self._call_once(options.initSubgraphIndex)
        if kind == "VAR_HANDLE":
            container, name = (
                bytes(text or b"").decode(errors="replace") for text in (options.container, options.sharedName)
            )
            if (container, name) not in self.names:
                self.names.append((container, name))
            return Constants([np.full(outputs[0].shape, self.names.index((container, name)), INT32)])
        if inputs[0].type not in ("RESOURCE", "INT32") or inputs[0].size_bytes != 4:
            raise InvalidModel(f"{node.origin} needs a variable's handle as its first input")
        return self._assign if kind == "ASSIGN_VARIABLE" else lambda values: self._read(values[0].item(), outputs[0])

    def _check_call(self, node: Node, index: int, inputs: list[Tensor], outputs: list[Tensor] | None) -> None:
        """Without `outputs`, the subgraph is a condition."""
        callee = self._model.subgraphs[index]
        takes, gives = ([callee.tensors[number] for number in numbers] for numbers in (callee.inputs, callee.outputs))
        if not (_alike(takes, inputs) and (_is_condition(gives) if outputs is None else _alike(gives, outputs))):
            raise InvalidModel(f"{node.origin} does not match the inputs and outputs of subgraph {index}")

    def _while(self, origin: Origin, condition: int, body: int, values: list[Any]) -> list[Array]:
        values = [x.copy() for x in values]
        while self._call(condition, values)[0].any():
            self._flow.count(origin, 0)  # TFLite sets no limit of its own.
            values = self._call(body, values)
        return values

    def _call_once(self, index: int) -> list[Array]:
        if index not in self._initialised:
            self._initialised.add(index)
            self._call(index, [])
        return []

    def _assign(self, values: list[Any]) -> list[Array]:
        self.variables[values[0].item()] = values[1].copy()
        return []

    def _read(self, handle: int, tensor: Tensor) -> list[Array]:
        return [self.variables[handle] if handle in self.variables else initial_state(tensor)]


def _alike(these: list[Tensor], those: list[Tensor]) -> bool:
    return [tensor.type for tensor in these] == [tensor.type for tensor in those]


def _is_condition(tensors: list[Tensor]) -> bool:
    return len(tensors) == 1 and tensors[0].type == "BOOL" and tensors[0].size_bytes == 1
