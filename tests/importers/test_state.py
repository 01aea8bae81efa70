"""Variables, and operators that run other subgraphs."""

import numpy as np
import pytest

from carina.errors import Limit
from carina.graph.ir import Foreign
from tests.support.imported import assert_imports_exactly, imported, refusals
from tests.support.oracle import Oracle
from tests.support.programs import delay_line, gru_loop
from tests.support.tflite_builder import Net

VARIABLE_OPERATORS = ["CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"]


@pytest.mark.parametrize(("dtype", "start"), [("int8", -128), ("int8", 17), ("int16", 0)])
def test_a_resource_variable_becomes_a_state(dtype, start):
    data = delay_line(dtype, np.full((1, 3, 4), start))
    (state,) = assert_imports_exactly(data).states
    assert state.initial == start and not imported(data).callees


def test_a_variable_that_nothing_sets_starts_at_its_zero_point():
    data = delay_line("int8", None)
    (state,) = imported(data).graphs[0].states
    oracle = Oracle(data)
    assert state.initial and (oracle.run(oracle.samples()[0])[0][0, :3] == state.initial).all()


@pytest.mark.parametrize(("dtype", "start"), [("int8", np.arange(12)), ("int16", np.ones(12))])
def test_a_start_that_the_arena_cannot_give_keeps_the_variable_on_the_cpu(dtype, start):
    data = delay_line(dtype, start.reshape(1, 3, 4))
    assert not assert_imports_exactly(data, on_cpu=VARIABLE_OPERATORS).states
    assert ("READ_VARIABLE", "initial-value") in refusals(data) and imported(data).callees == {(0, 0): (1,)}


@pytest.mark.parametrize("kind", VARIABLE_OPERATORS)
def test_one_operator_on_the_cpu_takes_its_variable_along(kind):
    left = [kind] if kind == "CALL_ONCE" else VARIABLE_OPERATORS
    assert_imports_exactly(delay_line("int8", np.full((1, 3, 4), 9)), on_cpu=left, ignore_ops={kind})


def test_a_variable_tensor_that_is_visible_elsewhere_is_the_cpus_own():
    net = Net()
    y = net.svdf(net.input((1, 5)), 4, 3)
    state = y._replace(index=net.graph.operators[0].inputs[4])
    graph = imported(net.build(y, state)).graphs[0]
    assert not graph.states and graph.nodes[0].results == graph.outputs


def test_the_body_of_a_loop_is_imported():
    found = imported(gru_loop())
    (loop,) = [node for node in found.graphs[0].nodes if isinstance(node, Foreign)]
    assert loop.origin.kind == "WHILE" and sorted(found.callees[loop.origin[:2]]) == [1, 2]
    assert not any(isinstance(node, Foreign) for graph in found.graphs[1:] for node in graph.nodes)


def test_an_operator_is_left_where_the_caller_says_with_the_reason_given():
    net, refusal = Net(), Limit("test", "rule", "remedy").refusal("found")
    x = net.input((4,))
    nodes = imported(net.build(net.unary("TANH", net.unary("TANH", x))), on_cpu={(0, 1): refusal}).graphs[0].nodes
    assert not isinstance(nodes[0], Foreign) and nodes[1].refusal is refusal and nodes[1].inputs == nodes[0].results
