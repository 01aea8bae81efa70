"""The CPU back end: each quantised operator is imported as a Graph and evaluated, so it equals TFLite Micro."""

import math
from collections.abc import Sequence
from typing import Any, Final

from carina.formats.tflite import Subgraph
from carina.graph.control import Flow
from carina.graph.evaluate import Evaluator
from carina.graph.functions import function_of
from carina.graph.ir import Foreign, Graph, Op
from carina.importers.tflite.subgraph import SubgraphImporter
from carina.numerics.types import Array
from carina.runtime.backend import Constants, Declined, Node, Runnable
from carina.runtime.excerpt import excerpt
from carina.runtime.float_lstm import CELL, HIDDEN, SEQUENCE_LSTM, prepare_float_lstm
from carina.runtime.quantisation import dequantise, is_quantised, quantise

_STATE_OPERANDS: Final = {SEQUENCE_LSTM: (HIDDEN, CELL), "SVDF": (4,)}


class CpuBackend:
    name = "cpu"

    def __init__(self, flow: Flow | None = None) -> None:
        self._flow = flow or Flow()

    def prepare(self, node: Node) -> Runnable | Declined:
        if isinstance(graph := node.operator.options, Graph):
            fed = len(graph.inputs)
            return _runnable(graph, range(fed), range(fed, len(node.operator.inputs)), self._flow)
        if node.kind == SEQUENCE_LSTM and node.outputs and node.outputs[0].type == "FLOAT32":
            return prepare_float_lstm(node)
        if (conversion := _conversion(node)) is not None:
            return conversion
        alone = _with_variables_fed(excerpt(node.tensors, node.operator)[0].subgraphs[0])
        graph = SubgraphImporter(alone, node.origin.subgraph, {}, node.origin.position).run()
        for imported in graph.nodes:
            if isinstance(imported, Foreign):
                return Declined(imported.refusal.found)
        operands = alone.operators[0].inputs
        variables = [operands.index(state.before.tensor) for state in graph.states]
        run = _runnable(graph, [operands.index(place) for place in alone.inputs], variables)
        if sum(bool(tensor and tensor.is_variable) for tensor in node.inputs) > len(variables):
            return lambda inputs: [x.copy() for x in run(inputs)]  # A view would change with the variable.
        return run


def _with_variables_fed(alone: Subgraph) -> Subgraph:
    """A variable that the operator only reads is an input like any other."""
    operator = alone.operators[0]
    states = {place for i, place in enumerate(operator.inputs) if i in _STATE_OPERANDS.get(operator.kind, ())}
    read = [place for place, tensor in enumerate(alone.tensors) if tensor.is_variable and place not in states]
    plain = {place: alone.tensors[place]._replace(is_variable=False, data=None, stored=None) for place in read}
    tensors = tuple(plain.get(place, tensor) for place, tensor in enumerate(alone.tensors))
    return alone._replace(tensors=tensors, inputs=(*alone.inputs, *(p for p in read if p in operator.inputs)))


def _runnable(graph: Graph, fed: Sequence[int], variables: Sequence[int], flow: Flow | None = None) -> Runnable:
    """`fed` and `variables` are where the graph's inputs and states stand among the operator's inputs."""
    known = [value.data for value in graph.outputs if value.data is not None]
    if len(known) == len(graph.outputs) and not graph.states:
        return Constants(known)
    op = graph.nodes[0] if len(graph.nodes) == len(fed) == 1 and not graph.states else None
    if isinstance(op, Op) and (op.inputs, op.results) == (graph.inputs, graph.outputs):
        function, position = function_of(op), fed[0]
        return lambda inputs: (function(inputs[position]),)
    evaluator = Evaluator(graph)
    entries = [*zip(graph.inputs, fed), *zip((state.before for state in graph.states), variables)]

    def run(inputs: list[Any]) -> list[Array]:
        values = {value: inputs[position] for value, position in entries}
        for state in graph.states:  # Copied, as a result may be a view of it.
            values[state.before] = values[state.before].reshape(state.before.shape).copy()
        results = evaluator.run(values, flow)
        for state, position in zip(graph.states, variables):
            inputs[position][...] = results[state.after].reshape(inputs[position].shape)
        return [results[value] for value in graph.outputs]

    return run


def _conversion(node: Node) -> Runnable | None:
    """QUANTIZE from float32, or DEQUANTIZE to it."""
    if len(node.inputs) != 1 or len(node.outputs) != 1:
        return None
    source, result = node.inputs[0], node.outputs[0]
    if source is None or source.sparsity or math.prod(source.shape) != math.prod(result.shape):
        return None
    if node.kind == "QUANTIZE" and source.type == "FLOAT32" and is_quantised(result) and result.type != "INT4":
        return lambda inputs: (quantise(inputs[0].reshape(result.shape), result),)
    if node.kind == "DEQUANTIZE" and result.type == "FLOAT32" and is_quantised(source):
        return lambda inputs: (dequantise(inputs[0], source).reshape(result.shape),)
    return None
