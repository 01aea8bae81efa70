import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import carina
from carina.errors import InvalidConfig, InvalidInput, InvalidModel, Unsupported
from carina.formats.compiled import compiled_file
from carina.formats.tflite import Signature, read_model
from carina.formats.tflite_writer import write_model
from carina.graph.build import GraphBuilder
from carina.graph.ir import Graph, Origin, State, Value
from carina.graph.ops import BinaryKind
from carina.numerics.types import INT8
from carina.runtime.loading import model_of
from carina.runtime.samples import sample, tamed
from carina.runtime.session import Session
from tests.runtime import models
from tests.support.oracle import Oracle, assert_equal_outputs
from tests.support.tflite_builder import Net


def inputs_for(interpreter, seed=0):
    return tamed(sample(interpreter.inputs, seed=seed), interpreter.inputs, 0, 5)


@pytest.mark.parametrize("compiled", [False, True], ids=["source", "compiled"])
@pytest.mark.parametrize("make", models.ALL)
def test_successive_runs_equal_the_oracle_and_reset_starts_over(make, compiled):
    data = make()
    interpreter, oracle = carina.Interpreter(carina.compile(data) if compiled else data), Oracle(data)
    runs = [inputs_for(interpreter, seed) for seed in range(5)]
    expected = [oracle.run(inputs) for inputs in runs]
    for _ in range(2):
        found = [interpreter.run(inputs) for inputs in runs]  # A later run must not change an earlier result.
        for ours, theirs in zip(found, expected):
            assert_equal_outputs(ours, theirs)
        interpreter.reset()


@pytest.mark.parametrize("options", [{}, {"separate_io_regions": True, "cop_format": "COP2"}])
def test_a_raw_file_runs_and_keeps_its_state(options):
    data = models.recurrent()
    interpreter, oracle = carina.Interpreter(carina.compile(data, output_format="raw", **options)), Oracle(data)
    for inputs in oracle.samples():
        assert_equal_outputs(interpreter.run(inputs), oracle.run(inputs))


def test_inputs_go_by_position_by_list_or_by_name():
    interpreter = carina.Interpreter(models.two_inputs())
    a, b = sample(interpreter.inputs)
    expected = interpreter.run(a, b)
    for given in ([a, b], {"b": b, "a": a}, (a.tolist(), b.tolist())):
        assert_equal_outputs(interpreter.run(given), expected)
    assert not np.array_equal(interpreter.run(b, a)[0], expected[0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([np.zeros((1, 6), "int8")], r"1 inputs were given, but the model takes 2: 'a' as int8\[1, 6\], 'b'"),
        ([np.zeros((6, 1), "int8")] * 2, r"input 'a' must be int8\[1, 6\], not int8\[6, 1\]"),
        ([np.zeros((1, 6), "uint8")] * 2, r"input 'a' must be int8\[1, 6\], not uint8\[1, 6\]"),
        ([np.zeros((1, 6), "float32")] * 2, "quantise=True"),
        ([[[200] * 6]] * 2, r"must be int8\[1, 6\]"),
        ([[[1], [1, 2]]] * 2, "is not an array"),
        ({"a": 0, "c": 0}, "no input 'c'"),
        ({"a": 0}, r"also needs 'b' as int8\[1, 6\]"),
    ],
)
def test_a_wrong_input_is_refused_with_what_was_expected(given, message):
    with pytest.raises(InvalidInput, match=message):
        carina.Interpreter(models.two_inputs()).run(given)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_real_numbers_convert_as_on_the_device(dtype):
    net = Net()
    inner = net.quantize(net.input((4000,), "float32"), dtype, scale=0.03, zero=0 if dtype == "int16" else 7)
    data = net.build(inner, net.dequantize(inner))
    ties = (np.arange(-1000, 1000, dtype=np.float32) + 0.5) * np.float32(0.03)
    x = np.concatenate([ties, np.nextafter(ties, np.float32(0))])
    stored, real = Oracle(data).run([x])
    assert_equal_outputs(carina.Interpreter(data).run(x), [stored, real])

    net = Net()
    plain = carina.Interpreter(net.build(net.reshape(net.input((4000,), dtype, inner.scale, inner.zero), (4000,))))
    assert_equal_outputs(plain.run(x, quantise=True), [stored])
    assert_equal_outputs(plain.run(stored, dequantise=True), [real])
    with pytest.raises(InvalidInput, match="NaN"):
        plain.run(x * np.nan, quantise=True)


def test_any_inner_tensor_can_be_read():
    data = models.classifier()
    interpreter, oracle = carina.Interpreter(data), Oracle(data, inner=True)
    oracle.run(inputs := sample(interpreter.inputs))
    expected = {oracle.main.tensors[number].name: x for number, x in oracle.tensors.items()}
    found = interpreter.trace(inputs)
    assert len(found) == len(oracle.main.operators)
    assert_equal_outputs(list(found.values()), [expected[name] for name in found])
    second = list(found)[1]
    assert interpreter.trace(inputs, tensors=[second, "image"]).keys() == {second, "image"}
    with pytest.raises(InvalidInput, match="no tensor 'imag'"):
        interpreter.trace(inputs, tensors=["imag"])


def test_a_profile_counts_every_call_of_every_operator():
    times = carina.Interpreter(models.counting_loop()).profile(np.int32(3), np.zeros((1, 4), np.int8))
    assert {each.operator.kind: each.calls for each in times} == {
        "WHILE": 1,
        "GREATER": 4,
        "SUB": 3,
        "FULLY_CONNECTED": 3,
    }
    assert all(each.seconds > 0 for each in times)


def test_placements_say_what_went_where_and_why():
    placements = carina.Interpreter(carina.compile(models.with_float_middle())).placements
    assert [each.backend for each in placements] == ["npu", "cpu", "litert", "cpu", "npu"]
    assert "float32" in dict(placements[2].declined)["cpu"]
    with pytest.raises(Unsupported, match=r"no back end can run operator 2, L2_NORMALIZATION .*\n  cpu: .*float32"):
        carina.Interpreter(models.with_float_middle(), ["cpu"])
    assert {each.backend for each in carina.Interpreter(models.classifier(), ["litert"]).placements} == {"litert"}


class Negating:
    name = "negating"

    def __init__(self, function=lambda inputs: [-inputs[0]]):
        self.function = function

    def prepare(self, node):
        return self.function if node.kind == "negate" else carina.Declined("it is not negate")


def test_users_can_bring_a_back_end():
    x = np.array([[1, -2, 3, 4]], np.int8)
    interpreter = carina.Interpreter(models.with_custom_operator(), [Negating(), "cpu"])
    assert interpreter.run(x)[0].tolist() == [[-1, 2], [-3, -4]]
    assert interpreter.placements[1].declined == (("negating", "it is not negate"),)
    with pytest.raises(Unsupported, match="no back end can run operator 0, negate"):
        carina.Interpreter(models.with_custom_operator())
    with pytest.raises(Unsupported, match=r"operator 0, negate .* gives float64\[1, 4\]"):
        carina.Interpreter(models.with_custom_operator(), [Negating(lambda inputs: [inputs[0] / 2]), "cpu"]).run(x)
    with pytest.raises(InvalidConfig, match="no back end 'gpu'"):
        carina.Interpreter(models.with_custom_operator(), ["gpu"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda net, x: net.op("ADD", [x]),
        lambda net, x: net.op("ADD", [x, net.input((1, 3), x.dtype)]),
        lambda net, x: net.op("ADD", [x, x], shape=(1, 9)),
        lambda net, x: net.op("TRANSPOSE", [x, [1, 1]]),
        lambda net, x: net.op("FULLY_CONNECTED", [x, net.input((4, 7), x.dtype), None]),
        lambda net, x: net.op("REDUCE_MIN", [x, [0]], (4,), "uint8"),
        lambda net, x: net.op("READ_VARIABLE", [x, x]),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_malformed_operator_is_named_at_load(damage, dtype):
    net = Net()
    data = net.build(damage(net, net.reshape(net.input((4,), dtype), (1, 4))))
    with pytest.raises((InvalidModel, Unsupported), match="operator 1, "):
        carina.Interpreter(data)


@pytest.mark.parametrize("make", [models.recurrent, models.delay_line])
def test_state_can_be_read_set_and_copied(make):
    interpreter = carina.Interpreter(make())
    first, second = inputs_for(interpreter, 1), inputs_for(interpreter, 2)
    fresh = interpreter.run(second)
    interpreter.run(first)
    state, twins = interpreter.state, [copy.copy(interpreter), pickle.loads(pickle.dumps(interpreter))]
    expected = interpreter.run(second)
    assert not np.array_equal(expected[0], fresh[0])
    interpreter.set_state(state)
    for each in (interpreter, *twins):
        assert_equal_outputs(each.run(second), expected)
    with pytest.raises(InvalidInput, match="must be int"):
        interpreter.set_state(dict.fromkeys(state, np.zeros(99, np.int8)))
    with pytest.raises(InvalidInput, match="no variable 'nothing'"):
        interpreter.set_state({"nothing": 0})


def test_threads_may_share_an_interpreter_or_have_their_own():
    shared = carina.Interpreter(carina.compile(models.classifier()))
    runs = [sample(shared.inputs, seed=seed) for seed in range(60)]
    expected = [shared.run(inputs)[0] for inputs in runs]

    def run_all(interpreter):
        return [interpreter.run(inputs)[0] for inputs in runs]

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(run_all, [shared, shared, copy.copy(shared), copy.copy(shared)]):
            assert_equal_outputs(found, expected)


def test_each_signature_is_a_way_in():
    net = Net()
    other = net.subgraph()
    x, pair = net.input((1, 4)), [other.input((3,), name=name) for name in "pq"]
    other.finish(joined := other.concat([pair[0], pair[0]]))
    signatures = (
        Signature("main", 0, (("value", x.index),), ()),
        Signature("twice", 1, (("left", pair[0].index), ("right", pair[1].index)), (("both", joined.index),)),
    )
    data = write_model(read_model(net.build(net.reshape(x, (2, 2))))._replace(signatures=signatures))
    for model in (data, compiled := carina.compile(data)):
        interpreter = carina.Interpreter(model)
        assert interpreter.run({"value": [[1, 2, 3, 4]]})[0].tolist() == [[1, 2], [3, 4]]
        assert interpreter.run({"right": [0] * 3, "left": [5, 6, 7]}, signature="twice")[0].tolist() == [5, 6, 7] * 2
    assert carina.verify(data, compiled).runs == 64


def test_a_graphs_state_keeps_its_old_value_through_a_run():
    build, x, before = GraphBuilder(Origin(0, 0, "ADD", "")), Value((2,), INT8), Value((2,), INT8)
    after = build.binary(BinaryKind.ADD, x, before, INT8)
    session = Session(compiled_file(model_of(Graph((x,), (before,), tuple(build.nodes), (State(before, after, 3),)))))
    assert [session.run(0, [np.int8([1, 2])])[0].tolist() for _ in range(3)] == [[3, 3], [4, 5], [5, 7]]


def test_an_operators_version_does_not_matter():
    net = Net()
    data = net.build(net.op("BROADCAST_TO", [net.input((1,), "float32"), [3]], (3,)))
    assert carina.Interpreter(data).run([0.5])[0].tolist() == [0.5] * 3


def test_an_operator_that_crashes_litert_is_refused_at_load():
    net = Net()
    x = net.tensor((1, 4), "int8")
    net.graph.inputs = [x.index]
    data = net.build(net.emit("ADD", [x, x], [net.tensor((1, 4), "int8")])[0])
    with pytest.raises(Unsupported, match=r"operator 0, ADD .*\n  litert: its kernel crashes"):
        carina.Interpreter(data, ["litert"])


def test_other_operators_may_read_an_lstms_state():
    net = Net()
    x = net.input((1, 3, 5))
    y = net.lstm(x, 6)
    hidden = y._replace(index=net.graph.operators[0].inputs[18], shape=(1, 6))
    before = net.reshape(hidden, (6,))
    net.graph.operators.reverse()
    data = net.build(before, y, net.binary("ADD", hidden, hidden))
    interpreter, oracle = carina.Interpreter(data, ["cpu"]), Oracle(data)
    for inputs in oracle.samples():
        assert_equal_outputs(interpreter.run(inputs), oracle.run(inputs))
