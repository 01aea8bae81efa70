import numpy as np
import pytest

from carina.errors import CarinaError, InvalidModel, TooLarge, Unsupported
from carina.formats.tosa import read_tosa
from carina.graph.verify import verify_graph
from carina.importers.tosa import import_tosa
from tests.support.tosa_builder import Tosa
from tests.support.tosa_checks import compiled, evaluated


def small_network(net):
    x = net.transpose(net.input([1, 3, 6, 6]), [0, 2, 3, 1])
    y = net.clamp(net.conv(x, net.noise([4, 3, 3, 3]), pad=1), -20, 90)
    y = net.op("MAX_POOL2D", [y], [1, 3, 3, 4], kernel=[2, 2], stride=[2, 2], pad=[0] * 4)
    y = net.op("PAD", [y, [0, 0, 1, 0, 0, 0, 0, 0], net.constant([3], "int8")], [1, 4, 3, 4])
    y = net.op("SLICE", [net.op("CONCAT", [y, y], [1, 4, 3, 8], axis=3), [0, 1, 0, 2], [1, 2, 3, 4]], [1, 2, 3, 4])
    wide = net.rescale(net.op("TABLE", [y, net.noise([256])]), "int32")
    return net.reshape(net.reduce("SUM", net.binary("MUL", wide, wide), 1), [12])


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("bool", [0, 1, 1]),
        ("int4", [-7, 7, 0, -1, 3]),
        ("int8", [-128, 127]),
        ("int16", [-32768, 32767]),
        ("int32", [-(2**31), 2**31 - 1]),
        ("int48", [-(2**47), 2**47 - 1, -1]),
    ],
)
def test_constants_are_unpacked(kind, values):
    net = Tosa()
    assert read_tosa(net.build(net.constant(values, kind))).outputs[0].data.tolist() == values


@pytest.mark.parametrize("version", [(0, 80, 0), (2, 0, 0)])
def test_other_versions_are_refused_naming_both(version):
    net = Tosa()
    with pytest.raises(Unsupported, match=rf"TOSA {version[0]}\.{version[1]}\.0, but Carina reads TOSA 1\.x"):
        import_tosa(net.build(net.input([1]), version=version))


def test_operators_may_come_in_any_order():
    net = Tosa()
    output = small_network(net)
    (expected,) = evaluated(import_tosa(net.build(output, version=(1, 1, 0))), net.sample())
    net.operators.reverse()
    assert np.array_equal(evaluated(import_tosa(net.build(output)), net.sample())[0], expected)


def test_inputs_and_outputs_have_names_and_numbers():
    net = Tosa()
    a, b = net.input([2]), net.input([2], "int16")
    c = net.rescale(a, "int8", 0.5, (-128, 0), unsigned=(True, False))
    graph = import_tosa(net.build(c, b, c))
    described = [(value.name, value.tensor, value.dtype.name) for value in (*graph.inputs, *graph.outputs)]
    inputs, result = [(a.name, 0, "uint8"), (b.name, 1, "int16")], (c.name, 2, "int8")
    assert described == [*inputs, result, inputs[1], result]


def cycle(net):
    x = net.tensor([1], "int32")
    net.operators.append(("ABS", [net.op("ABS", [x])], [x], {}))
    return x


def defined_twice(net):
    x = net.input([1], "int32")
    net.operators.append(("ABS", [x], [x], {}))
    return x


def short_constant(net):
    net.operators.append(("CONST", [], [x := net.tensor([9], "int8", b"12345678")], {}))
    return x


def variable_zero_point(net):
    return net.op("NEGATE", [net.input([4]), net.input([1]), net.constant([0], "int8")])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (cycle, InvalidModel, "depends on a cycle"),
        (defined_twice, InvalidModel, "defined twice"),
        (short_constant, InvalidModel, r"holds 8 bytes, but int8\[9\] takes 9"),
        (lambda net: net.op("ABS", [net.tensor([1], "int32")]), InvalidModel, "nothing defines the tensor 't0'"),
        (lambda net: net.input([1])._replace(name="other"), InvalidModel, "'other', which is not declared"),
        (lambda net: net.input([0, 3]), InvalidModel, "size of 0"),
        (lambda net: net.input([-1, 3]), Unsupported, "dynamic shape(.|\n)*fixed sizes"),
        (lambda net: net.input([65536, 65536]), TooLarge, "4,294,967,296 bytes"),
        (lambda net: net.op("TANH", [net.input([4], "fp32")]), Unsupported, "0, TANH 't1'.*fp32(.|\n)*quantise"),
        (
            lambda net: net.op("TABLE", [net.input([4]), net.input([256])]),
            Unsupported,
            "TABLE.*table 't1' is not const",
        ),
        (lambda net: net.op("CUSTOM", [net.input([4])], operator_name="nms"), Unsupported, "cannot run nms"),
        (lambda net: net.op("ARGMIN", [net.input([4])]), Unsupported, "not in the integer profile of TOSA 1.0"),
        (variable_zero_point, Unsupported, "NEGATE.*input zero point 't1' is not constant"),
        (lambda net: net.binary("ADD", net.input([4]), net.input([4])), InvalidModel, "ADD 't2'.*combination of types"),
        (lambda net: net.op("ADD", [net.input([4], "int32")]), InvalidModel, "must have 2 input"),
        (lambda net: net.clamp(net.input([4]), 5, 4), InvalidModel, "maximum of 4 is below"),
        (lambda net: net.rescale(net.input([4], "int16"), "int8", zeros=(1, 0)), InvalidModel, "only int8"),
        (lambda net: net.rescale(net.input([4]), "int8", 2.0**30), InvalidModel, "shifts must lie in 2..62"),
        (lambda net: net.sums(net.input([1, 6, 6, 1]), net.noise([1, 3, 3, 1]), stride=2), InvalidModel, "stride, 2"),
        (lambda net: net.binary("INTDIV", *[net.constant([0], "int32")] * 2), InvalidModel, "divide by 0"),
    ],
)
def test_errors_name_their_cause(make, error, message):
    net = Tosa()
    with pytest.raises(error, match=message):
        import_tosa(net.build(make(net)))


def test_what_the_npu_cannot_do_is_refused_by_name():
    net = Tosa()
    data = net.build(net.rescale(net.input([4], "int48"), "int8", 2.0**-30))
    with pytest.raises(Unsupported, match="RESCALE 't5' cannot run on an ethos-u55-128(.|\n)*help: "):
        compiled(data)


def test_damaged_files_import_or_give_a_clear_error():
    net = Tosa()
    data = net.build(small_network(net))
    random = np.random.default_rng(0)
    refused = 0
    for trial in range(1500):
        damaged = bytearray(data[: random.integers(len(data))] if trial % 10 == 0 else data)
        for place in random.integers(len(data), size=2):
            damaged[place : place + 1] = bytes([random.choice([0, 1, 2, 5, 127, 128, 255])])
        try:
            graph = import_tosa(bytes(damaged))
        except CarinaError as error:
            assert error.code != "internal"
            refused += 1
        else:
            verify_graph(graph)
    assert 500 < refused < 1500
