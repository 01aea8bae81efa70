"""Evaluation, verification and printing. The importers' tests hold each operation to its reference."""

from dataclasses import replace

import numpy as np
import pytest

from carina.errors import InternalError, InvalidInput, Limit
from carina.graph import ops
from carina.graph.build import GraphBuilder, constant
from carina.graph.evaluate import Evaluator, evaluate_op
from carina.graph.ir import Foreign, Graph, Origin, State, Value
from carina.graph.ops import BinaryKind, Fold, UnaryKind
from carina.graph.printer import format_graph
from carina.graph.verify import verify_graph
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import BOOL, INT8, INT16, INT32
from carina.numerics.window import Axis, Window

ORIGIN = Origin(0, 3, "TEST", "y")
X = Value((1, 4, 4, 2), INT8, "x")


def accumulator():
    """A state adds up the inputs, and a Foreign operation negates it."""
    build, x, before = GraphBuilder(ORIGIN), Value((2,), INT8), Value((2,), INT8)
    after = build.binary(BinaryKind.ADD, x, before, INT8)
    halved, negated = build.rescale(after, INT8, Stage.of(INT8, Scale(1, 1, Rounding.FLOOR))), Value((2,), INT8)
    foreign = Foreign((halved,), (negated,), ORIGIN, Limit("", "", "").refusal(""))
    return Graph((x,), (negated, constant(np.int8([7]))), (*build.nodes, foreign), (State(before, after, 10),)), halved


def test_a_run_gives_outputs_states_and_kept_values_only():
    graph, halved = accumulator()
    (x,), (state,), evaluator = graph.inputs, graph.states, Evaluator(graph)
    first = evaluator.run({x: np.int8([1, 120])}, lambda node, inputs: [-inputs[0]])
    assert {value: array.tolist() for value, array in first.items()} == {
        graph.outputs[0]: [-5, -63],
        graph.outputs[1]: [7],
        state.after: [11, 127],
    }
    second = evaluator.run({x: np.int8([1, 1]), state.before: first[state.after]}, lambda _, inputs: inputs, {halved})
    assert second[halved].tolist() == [6, 63]


def test_printing():
    assert format_graph(accumulator()[0], origins=False).splitlines() == [
        "graph(%0: i8[2]) {",
        "  %1: i8[2] = state initial=10",
        "  %2: i8[2] = binary %0, %1, kind=add, stage=(zero 0, -128..127)",
        "  %3: i8[2] = rescale %2, input_zero=0, stage=(*1>>1 floor, zero 0, -128..127)",
        "  %4: i8[2] = foreign TEST %3",
        "  update %1 to %2",
        "  return %4, i8[1]{7}",
        "}",
    ]


@pytest.mark.parametrize(
    ("kind", "dtype", "expected"),
    [
        (BinaryKind.DIVIDE, INT8, [-3, 3, -42]),
        (BinaryKind.SHIFT_LEFT, INT8, [-28, 28, -128]),
        (BinaryKind.SHIFT_RIGHT, INT8, [-2, 2, -16]),
        (BinaryKind.SHIFT_RIGHT_LOGICAL, INT8, [62, 1, 16]),
        (BinaryKind.GREATER, BOOL, [False, True, False]),
        (BinaryKind.XOR, INT8, [-5, 5, -125]),
    ],
)
def test_binary_kinds(kind, dtype, expected):
    build, a, b = GraphBuilder(ORIGIN), np.int8([-7, 7, -128]), np.int8([2, 2, 3])
    build.binary(kind, constant(a), constant(b), dtype)
    assert evaluate_op(build.nodes[0], [a, b]).tolist() == expected


def test_wrapping_and_averaging():
    x = np.int32([300, -129, 2, -2])
    wrap = ops.Unary(Value((4,), INT8), ORIGIN, UnaryKind.WRAP, constant(x), 0, Stage.of(INT8))
    assert evaluate_op(wrap, [x]).tolist() == [44, 127, 2, -2]
    pairs = np.int32([[2, 3], [-1, 0]])
    mean = ops.Reduce(Value((2, 1), INT8), ORIGIN, constant(pairs), 1, Fold.AVERAGE, (1,), Stage.of(INT8))
    assert evaluate_op(mean, [pairs]).tolist() == [[2], [-2]]


def test_an_index_out_of_range_names_its_operator():
    values, indices = np.zeros((1, 3, 2), INT8), np.int32([[3]])
    with pytest.raises(InvalidInput, match="operator 3, TEST 'y' has an index outside 0 to 2"):
        evaluate_op(ops.Gather(Value((1, 1, 2), INT8), ORIGIN, constant(values), constant(indices)), [values, indices])


def conv(**changes):
    weights, window = np.ones((3, 3, 1, 2), INT16), Window(Axis(3, before=1, after=1))
    op = ops.Conv(Value((1, 4, 4, 3), INT8), ORIGIN, X, 0, weights, np.zeros(3, np.int64), window, 1, Stage.of(INT8))
    return replace(op, **changes)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([conv(input=Value(X.shape, INT8, "stray"))], "stray: .* is not defined yet"),
        ([conv()] * 2, "node 1, .* already defined"),
        ([conv(groups=2)], "groups must divide"),
        ([conv(window=Window(Axis(3, before=1)))], "overhang"),
        ([conv(stage=Stage.of(INT32))], "clamp .* must lie within the type"),
        ([conv(bias=np.zeros(2, np.int64))], "a bias for each"),
        ([ops.Reshape(Value((31,), INT8), ORIGIN, X)], "element count"),
        ([ops.Slice(Value((1, 3, 4, 2), INT8), ORIGIN, X, (0, 0, 0, 0), (1, 2, 1, 1))], "3 steps of 2 from 0"),
        ([ops.Concat(Value((1, 4, 4, 4), INT16), ORIGIN, (X, X), 3)], "keep the type"),
        ([ops.Lookup(Value(X.shape, INT8), ORIGIN, X, np.zeros(255, INT8))], "an entry for each"),
        ([ops.Binary(Value((1, 4, 4, 3), INT8), ORIGIN, BinaryKind.ADD, X, X, Stage.of(INT8))], "broadcast"),
    ],
)
def test_a_fault_is_reported_with_its_node(nodes, message):
    verify_graph(Graph((X,), (X,), (conv(),)))
    with pytest.raises(InternalError, match=message) as caught:
        verify_graph(Graph((X,), (X,), tuple(nodes)), "some pass")
    assert "after some pass" in str(caught.value) and "operator 3, TEST 'y'" in str(caught.value)
