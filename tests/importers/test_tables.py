"""Every function of one tensor equals the oracle on all of its inputs, across a wide range of scales."""

import numpy as np
import pytest

from carina.graph.ir import Foreign
from carina.graph.ops import Lookup, Transpose
from carina.importers.tflite.call import RULES
from tests.support.imported import assert_imports_exactly
from tests.support.tflite_builder import Net, half_range

KINDS = "ABS NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 LEAKY_RELU LOGISTIC TANH HARD_SWISH ELU GELU EXP LOG RSQRT SQRT"
KINDS += " QUANTIZE"
FUNCTIONS = [(kind, dtype.name) for kind in KINDS.split() for dtype in RULES[kind].types if dtype.itemsize < 4]
FLOAT_KINDS = "ABS NEG SQUARE SQRT RSQRT FLOOR CEIL ROUND SIGN EXP LOG SIN COS TANH ELU LOGISTIC HARD_SWISH GELU RELU6"


def every_input(x, positive=False):
    values = np.arange(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1)
    return [[(np.maximum(values, x.zero) if positive else values).astype(x.dtype)]]


def function_case(kind, dtype, seed):
    net = Net(seed)
    limits, random = np.iinfo(dtype), net.random
    zeros = [0, 0] if dtype == "int16" else random.integers(limits.min, limits.max, 2).tolist()
    reach = 2.0 ** (random.integers(-4, 7) if seed % 4 == 3 else random.uniform(-4, 6))
    x = net.input((2 * half_range(dtype),), dtype, reach / half_range(dtype), zeros[0])
    options = {"LEAKY_RELU": {"alpha": random.uniform(-1, 2)}, "GELU": {"approximate": seed % 2 == 1}}.get(kind, {})
    if kind not in ("LOGISTIC", "TANH"):
        usual = 8 / half_range(dtype) if kind in ("EXP", "LOG", "RSQRT") else x.scale
        options |= {"scale": usual * 2 ** random.uniform(-3, 3), "zero": zeros[1]}
    return net.build(net.unary(kind, x, **options)), every_input(x, kind.endswith("SQRT"))


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 200), marks=pytest.mark.exhaustive)], ids=len)
@pytest.mark.parametrize(("kind", "dtype"), FUNCTIONS)
def test_function(kind, dtype, seeds):
    for seed in seeds:
        assert_imports_exactly(*function_case(kind, dtype, seed))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("alpha", [-0.25, -0.75, -1.5])
def test_a_negative_slope_rounds_its_ties_as_tflite_does(alpha, dtype):
    net = Net()
    x = net.input((2 * half_range(dtype),), dtype)
    assert_imports_exactly(net.build(net.unary("LEAKY_RELU", x, alpha=alpha, scale=x.scale)), every_input(x))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("reach", [85, 300])
def test_an_exponential_that_overflows_float32(reach, dtype):
    net = Net()
    x = net.input((2 * half_range(dtype),), dtype, reach / half_range(dtype))
    assert_imports_exactly(net.build(net.unary("EXP", x)), every_input(x))


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
def test_squashing_is_exact_beside_a_tie(kind):
    for step in range(1, 120, 7):
        net = Net()
        x = net.input((256,), scale=np.arctanh((step + 0.5) / 128) * (1 + (kind == "LOGISTIC")) / 50, zero=0)
        assert_imports_exactly(net.build(net.unary(kind, x)), every_input(x))


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 60), marks=pytest.mark.exhaustive)], ids=len)
@pytest.mark.parametrize("kind", FLOAT_KINDS.split())
def test_a_float_island_is_one_table(kind, seeds):
    for seed in seeds:
        net = Net(seed)
        x = net.input((256,))
        y = net.dequantize(x)
        if kind in ("SQRT", "RSQRT", "LOG"):
            y = net.binary("ADD", net.op("ABS", [y]), net.constant(np.float32([0.01])))
        y = net.binary("MUL", net.op(kind, [y]), y, "RELU6")
        graph = assert_imports_exactly(net.build(net.quantize(y, "int8")), every_input(x))
        assert [type(node) for node in graph.nodes] == [Lookup]


@pytest.mark.parametrize("kind", ["SELECT", "SELECT_V2"])
@pytest.mark.parametrize("other", ["ZEROS_LIKE", "TANH", "constant", "another tensor"])
def test_a_selection_within_an_island(kind, other):
    net = Net()
    x, mask = net.input((2, 256)), net.input((2, 256), "bool")
    reals = net.dequantize(x)
    if other == "constant":
        rest = net.constant(np.full(x.shape, -1.5, np.float32))
    else:
        rest = net.op(other, [reals]) if other.isupper() else net.dequantize(net.unary("ABS", x))
    chosen = net.emit(kind, [mask, reals, rest], [net.like(reals)])[0]
    data = net.build(net.quantize(net.op("NEG", [chosen]), "int8"))
    inputs = [np.tile(np.arange(-128, 128, dtype=np.int8), (2, 1)), np.arange(512).reshape(2, 256) < 256]
    left = ["DEQUANTIZE", "DEQUANTIZE", kind, "NEG", "QUANTIZE"] if other == "another tensor" else []
    assert_imports_exactly(data, [inputs], left)


def test_a_cast_to_float_starts_an_island():
    net = Net()
    x = net.input((256,), "uint8")
    assert_imports_exactly(
        net.build(net.quantize(net.op("CAST", [x], dtype="float32"), "int8", scale=0.9)), every_input(x)
    )


@pytest.mark.parametrize(
    ("kind", "zero", "on_cpu"),
    [
        ("SQRT", -128, []),
        ("SQRT", 3, []),
        ("RSQRT", -128, []),
        ("LOG", 90, []),
        ("LOG", -9, ["DEQUANTIZE", "LOG", "QUANTIZE"]),
    ],
)
def test_an_island_with_inputs_outside_its_domain(kind, zero, on_cpu):
    net = Net()
    x = net.input((256,))
    data = net.build(net.quantize(net.op(kind, [net.dequantize(x)]), "int8", zero=zero))
    assert_imports_exactly(data, every_input(x), on_cpu)


@pytest.mark.parametrize("kind", ["MUL", "DIV", "ADD"])
def test_an_island_of_two_tensors(kind):
    fused = 0
    for seed in range(8):
        net = Net(seed)
        a, b = net.input((256, 1), zero=-128), net.input((256,), zero=-128 * (kind == "DIV"))
        y = net.binary(kind, net.dequantize(a), net.dequantize(b))
        values = np.arange(-128, 128, dtype=np.int8)
        data = net.build(net.quantize(y, "int8", zero=-100))
        nodes = assert_imports_exactly(data, [[values[:, None], values]], None).nodes
        fused += not any(isinstance(node, Foreign) for node in nodes)
    assert fused == 0 if kind == "ADD" else fused >= 6


def test_an_island_that_only_moves_needs_no_table():
    net = Net()
    x = net.input((4, 5))
    y = net.quantize(net.transpose(net.dequantize(x), [1, 0]), "int8", scale=x.scale, zero=x.zero)
    nodes = assert_imports_exactly(net.build(y)).nodes
    assert isinstance(nodes[0], Transpose) and not any(isinstance(node, Lookup) for node in nodes)


def test_a_float_that_is_also_an_output_stays_on_the_cpu():
    net = Net()
    root = net.op("ABS", [net.dequantize(net.input((9,)))])
    assert_imports_exactly(net.build(net.quantize(net.op("SQRT", [root]), "int8"), root), on_cpu=["DEQUANTIZE", "ABS"])


@pytest.mark.parametrize("ignored", ["DEQUANTIZE", "COS", "QUANTIZE"])
def test_an_island_with_an_ignored_operator_stays_whole(ignored):
    net = Net()
    data = net.build(net.quantize(net.op("COS", [net.dequantize(net.input((9,)))]), "int8"))
    assert_imports_exactly(data, on_cpu=["DEQUANTIZE", "COS", "QUANTIZE"], ignore_ops={ignored})


@pytest.mark.parametrize("kind", ["SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"])
@pytest.mark.parametrize("reach", [0.05, 1, 7, 40, 900])
def test_functions_of_rows(kind, reach):
    for dtype in RULES[kind].types:
        net = Net()
        x = net.input((400, 7), dtype.name, reach / half_range(dtype.name))
        spreads = half_range(dtype.name) * np.geomspace(1e-3, 0.7, 400)[:, None]
        values = (net.random.uniform(-1, 1, x.shape) * spreads + x.zero).round().astype(dtype)
        assert_imports_exactly(net.build(net.softmax(x) if kind == "SOFTMAX" else net.unary(kind, x)), [[values]])
