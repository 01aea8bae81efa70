"""Compares an imported Graph with the oracle, at every source tensor."""

import numpy as np

from carina.formats.tflite import read_model
from carina.graph.evaluate import Evaluator
from carina.graph.ir import Foreign
from carina.graph.verify import verify_graph
from carina.importers.tflite import import_model
from tests.support.oracle import Oracle


def imported(data, **options):
    return import_model(read_model(data), **options)


def refusals(data, **options):
    """The kind of each operator left on the CPU, and the name of the limit that it breaks."""
    nodes = [node for graph in imported(data, **options).graphs for node in graph.nodes]
    return [(node.origin.kind, node.refusal.limit.name) for node in nodes if isinstance(node, Foreign)]


def assert_imports_exactly(data, invocations=None, on_cpu=(), **options):
    """Over successive invocations. `on_cpu` lists the kinds left there, or is None for any. Returns the Graph."""
    graph, oracle = imported(data, **options).graphs[0], Oracle(data, inner=True)
    verify_graph(graph)
    if on_cpu is not None:
        left = [node for node in graph.nodes if isinstance(node, Foreign)]
        assert [node.origin.kind for node in left] == list(on_cpu), [str(node.refusal) for node in left]
    named = {value: node for node in graph.nodes for value in node.results if value.tensor is not None}
    evaluator, states = Evaluator(graph), {}
    for inputs in invocations or oracle.samples():
        expected = oracle.run(inputs)
        values = dict(zip(graph.inputs, inputs)) | states
        found = evaluator.run(values, lambda node, _: [oracle.tensors[value.tensor] for value in node.results], named)
        states = {state.before: found[state.after] for state in graph.states}
        for value, node in named.items():
            if not isinstance(node, Foreign):
                wanted = oracle.tensors[value.tensor].reshape(value.shape)
                np.testing.assert_array_equal(found[value], wanted, str(node.origin), strict=True)
        for value, wanted in zip(graph.outputs, expected):
            np.testing.assert_array_equal(found[value], wanted, value.name)
    return graph
