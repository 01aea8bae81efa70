"""Each fusion beside its near miss, and random arithmetic. The fused graph must always equal the imported one."""

import numpy as np
import pytest

from carina.importers.tosa import import_tosa
from carina.passes.rescales import fuse_rescales
from carina.runtime.samples import sample_inputs
from tests.support.tosa_builder import Tosa
from tests.support.tosa_checks import compiled, evaluated

SHAPE = [1, 4, 5, 6]


def fused(net, *outputs):
    """The operations that are left, as `Kind:type`."""
    graph = import_tosa(net.build(*outputs))
    rewritten = fuse_rescales(graph)
    for inputs in sample_inputs(graph.inputs).values():
        for found, expected in zip(evaluated(rewritten, inputs), evaluated(graph, inputs)):
            np.testing.assert_array_equal(found, expected)
    return " ".join(f"{type(node).__name__}:{node.result.dtype}" for node in rewritten.nodes)


def widened(net, gain=1.0, kind="int8", **named):
    return net.rescale(net.input(SHAPE, kind), "int32", gain, (7 if kind == "int8" else 0, 0), **named)


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_a_convolution_takes_its_rescale(kind):
    net = Tosa()
    assert fused(net, net.conv(net.input(SHAPE, kind), net.noise([3, 2, 2, 6]))) == f"Conv:{kind}"


def test_a_rescale_passes_moves_unless_they_mix_its_channels():
    net = Tosa()
    x, weights = net.input(SHAPE), net.noise([4, 1, 1, 6])
    uniform = net.rescale(net.transpose(net.sums(x, weights), [0, 3, 2, 1]), "int8", 0.003)
    assert fused(net, uniform) == "Conv:int8 Transpose:int8"
    by_channel = net.rescale(net.transpose(net.sums(x, weights), [0, 3, 2, 1]), "int8", [0.001, 0.002, 0.003, 0.004])
    assert fused(net, by_channel) == "Conv:int32 Transpose:int32 Rescale:int8"


def test_sums_that_are_also_an_output_stay():
    net = Tosa()
    sums = net.sums(net.input(SHAPE), net.noise([4, 1, 1, 6]))
    assert fused(net, sums, net.rescale(sums, "int8", 0.003)) == "Conv:int32 Rescale:int8"


@pytest.mark.parametrize(("shape", "left"), [([1, 1, 1, 4], "Conv:int8"), ([1, 4, 1, 1], "Conv:int32 Binary:int8")])
def test_a_constant_for_each_channel_joins_the_bias(shape, left):
    net = Tosa()
    sums = net.binary("ADD", net.sums(net.input(SHAPE), net.noise([4, 1, 1, 6])), net.noise(shape, "int32", 9000))
    assert fused(net, net.rescale(sums, "int8", 0.003)) == left


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
def test_executorchs_sum_is_one_kernel(kind):
    net = Tosa()
    total = net.binary(kind, widened(net, 2.0**19), widened(net, 0.61 * 2**19))
    output = net.rescale(total, "int8", 0.7 * 2.0**-19, (0, 3))
    assert fused(net, output) == "Binary:int8"
    assert len(compiled(net.build(output)).subgraphs[0].kernels.steps) == 1


def test_tflites_converted_sum_is_one_kernel():
    net = Tosa()
    lesser = net.rescale(widened(net, 2.0**20), "int32", 0.31, rounding="DOUBLE_ROUND")
    output = net.rescale(
        net.binary("ADD", widened(net, 2.0**19), lesser), "int8", 0.7 * 2.0**-19, (0, 3), "DOUBLE_ROUND"
    )
    assert fused(net, output) == "Binary:int8"
    assert len(compiled(net.build(output)).subgraphs[0].kernels.steps) == 1


def test_a_widening_that_saturates_stays():
    net = Tosa()
    assert fused(net, net.binary("SUB", widened(net, 2.0**25), widened(net))) == "Rescale:int32 " * 2 + "Binary:int32"


def test_a_sum_that_saturates_keeps_its_own_stage():
    net = Tosa()
    total = net.binary("ADD", net.input(SHAPE, "int32"), net.input(SHAPE, "int32"))
    assert fused(net, net.rescale(total, "int8", 2.0**-26)) == "Binary:int32 Rescale:int8"


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_a_product_of_narrow_values_does_not_wrap(kind):
    net = Tosa()
    product = net.binary("MUL", widened(net, kind=kind), widened(net, kind=kind))
    assert fused(net, net.rescale(product, kind, 0.004)) == f"Binary:{kind}"


@pytest.mark.parametrize("factor", [2, 4, 1 << 30, 3, -(1 << 31)])
def test_a_product_that_may_wrap_needs_only_32_bits(factor):
    net = Tosa()
    assert "int64" not in fused(net, net.binary("MUL", net.input([999], "int32"), net.constant([factor], "int32")))


def test_reductions_read_the_narrow_tensor():
    net = Tosa()
    wide = widened(net)
    assert fused(net, net.rescale(net.reduce("SUM", wide, 3), "int8", 0.2)) == "Reduce:int8"
    assert fused(net, net.binary("SUB", wide, net.reduce("MAX", wide, 3))) == "Reduce:int8 Binary:int32"


@pytest.mark.parametrize(("gain", "left"), [(1 / 128, "Lookup:int16"), (1 / 200, "Lookup:int32 Rescale:int16")])
def test_a_16_bit_table_takes_only_a_rescale_that_the_npu_can_interpolate(gain, left):
    net = Tosa()
    table = net.op("TABLE", [net.input(SHAPE, "int16"), net.noise([513], "int16", 16000)], type="int32")
    assert fused(net, net.rescale(table, "int16", gain)) == left


def random_arithmetic(seed):
    net = Tosa(seed)
    random = net.random

    def pick(values):
        return values[-1 - min(int(random.exponential(1.5)), len(values) - 1)]

    def gain(exponents):
        return 2.0 ** random.choice(exponents) * random.choice([1, random.uniform(0.5, 1)])

    def rescale(x, kind, gain):
        zeros = [int(random.integers(-128, 128)) * (each == "int8") for each in (x.type, kind)]
        return net.rescale(x, kind, gain, zeros, str(random.choice(["SINGLE_ROUND", "DOUBLE_ROUND"])))

    narrow = [net.input([1, 3, 3, 3], str(random.choice(["int8", "int8", "int16"]))) for _ in range(2)]
    wide = [rescale(x, "int32", gain([0, 0, 8, 14])) for x in narrow]
    for _ in range(random.integers(2, 10)):
        x = pick(wide)
        other = pick(wide) if random.random() < 0.7 else net.noise([1, 1, 1, random.choice([1, 3])], "int32", 150)
        match random.integers(10):
            case 0 | 1 | 2:
                wide.append(net.binary(str(random.choice(["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"])), x, other))
            case 3:
                kind = str(random.choice(["LOGICAL_LEFT_SHIFT", "ARITHMETIC_RIGHT_SHIFT"]))
                amount = net.constant([[[[random.integers(32)]]]], "int32")
                wide.append(net.binary(kind, x, amount, round=bool(random.integers(2))))
            case 4:
                wide.append(net.reduce(str(random.choice(["SUM", "MAX", "MIN"])), x, int(random.integers(1, 4))))
            case 5:
                wide.append(net.transpose(x, [0, *random.permutation([1, 2, 3]).tolist()]))
            case 6:
                wide.append(net.op(str(random.choice(["ABS", "CLZ"])), [x]))
            case 7:
                wide.append(rescale(x, "int32", gain([-20, -3, 0, 4])))
            case 8 if narrow[-1].type == "int8":
                wide.append(net.sums(narrow[-1], net.noise([3, 1, 1, narrow[-1].shape[3]])))
            case _:
                narrow.append(rescale(x, str(random.choice(["int8", "int16"])), gain([-26, -14, -8, 0])))
                wide.append(rescale(pick(narrow), "int32", gain([0, 0, 8, 19])))
    return net, [rescale(wide[-1], "int8", gain([-26, -14, -8, 0])), *([pick(wide)] * (random.random() < 0.3))]


@pytest.mark.parametrize("seeds", [range(200), pytest.param(range(200, 3000), marks=pytest.mark.exhaustive)])
def test_random_arithmetic_is_unchanged(seeds):
    for seed in seeds:
        net, outputs = random_arithmetic(seed)
        assert "int64" not in fused(net, *outputs), seed
