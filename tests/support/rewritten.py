"""Optimises a Graph and compares every Value that survives with what it was."""

import numpy as np

from carina.graph.evaluate import Evaluator
from carina.graph.ops import Reshape
from carina.graph.verify import verify_graph
from carina.passes import optimise
from carina.runtime.samples import sample_inputs


def assert_optimises_exactly(graph):
    """Returns the optimised Graph."""
    found = optimise(graph)
    verify_graph(found, "optimise")
    assert (found.inputs, found.outputs, found.states) == (graph.inputs, graph.outputs, graph.states)
    shared = {value for node in found.nodes for value in node.results}
    for arrays in sample_inputs(graph.inputs).values():
        before, after = (Evaluator(each).run(dict(zip(graph.inputs, arrays)), keep=shared) for each in (graph, found))
        for value, array in before.items():
            np.testing.assert_array_equal(after[value], array, strict=True)
    return found


def work(graph):
    """The operations but for reshapes, which cost nothing."""
    return [node for node in graph.nodes if not isinstance(node, Reshape)]


def kinds(graph):
    return [type(node).__name__ for node in work(graph)]
