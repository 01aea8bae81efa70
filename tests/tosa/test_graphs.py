"""Graphs that compilers get wrong, compiled and compared with the TOSA reference model."""

from itertools import permutations

import numpy as np
import pytest

from carina.importers.tosa import import_tosa
from tests.support.shared import MODELS, model_paths, needs_shared
from tests.support.tosa_builder import Tosa
from tests.support.tosa_checks import PRODUCTS, assert_compiles_exactly, compiled, simulated
from tests.support.tosa_reference import assert_same, needs_reference, reference_outputs

pytestmark = needs_reference


@pytest.fixture(params=PRODUCTS)
def check(request):
    def check(net, *outputs, most=None, **options):
        return assert_compiles_exactly(net.build(*outputs), net.sample(most=most), request.param, **options)

    return check


@needs_shared
@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("path", model_paths("tosa", "*.tosa"), ids=lambda path: path.stem)
def test_executorch_graphs(path, product):
    data = path.read_bytes()
    file, random = compiled(data, product, verify=False).data, np.random.default_rng(0)
    for spread in (1, 8):
        inputs = [
            random.integers(np.iinfo(x.dtype).min // spread, np.iinfo(x.dtype).max // spread, x.shape, x.dtype)
            for x in import_tosa(data).inputs
        ]
        assert_same(simulated(file, inputs), reference_outputs(data, inputs))


def test_one_rescale_with_two_consumers(check):
    net = Tosa()
    wide = net.rescale(net.input([1, 4, 5, 6]), "int32", 300.7, (9, 0))
    total = net.binary("ADD", wide, net.rescale(net.input([1, 4, 5, 6]), "int32", 211.3, (-4, 0)))
    check(net, net.rescale(total, "int8", 1 / 500), net.rescale(wide, "int16", 0.3), total)


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_one_convolution_with_two_rescales(check, kind):
    net = Tosa()
    sums = net.sums(net.input([1, 5, 5, 8], kind), net.noise([6, 3, 3, 8]))
    check(net, net.rescale(sums, kind, 1 / 900), net.rescale(sums, kind, np.linspace(0.0002, 0.003, 6)))


@pytest.mark.parametrize("rounding", ["SINGLE_ROUND", "DOUBLE_ROUND"])
@pytest.mark.parametrize("gain", [0.0001, 0.37, 1.0, 19.3, [0.001, 0.5, 7.7]])
def test_rescale_from_int32_to_int32(check, gain, rounding):
    net = Tosa()
    check(net, net.rescale(net.input([2, 9, 3], "int32"), "int32", gain, rounding=rounding), most=2**24)


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("kind", ["int8", "int32"])
def test_sum_over_each_axis(check, kind, axis):
    net = Tosa()
    x = net.input([2, 3, 5, 7], kind)
    check(net, net.reduce("SUM", x if kind == "int32" else net.rescale(x, "int32", zeros=(11, 0)), axis), most=2**27)


@pytest.mark.parametrize("kind", ["int8", "int16", "int32"])
def test_every_permutation(check, kind):
    for perms in permutations(range(4)):
        net = Tosa()
        check(net, net.transpose(net.input([2, 3, 5, 7], kind), list(perms)), verify=False)


@pytest.mark.parametrize("channels", [1, 3, 17])
@pytest.mark.parametrize("rank", range(1, 7))
def test_outputs_are_dense(check, rank, channels):
    net = Tosa()
    leading = [2, 3, 2, 1, 2][: rank - 1]
    pixels = int(np.prod(leading))
    y = net.conv(net.input([1, pixels, 1, 8]), net.noise([channels, 1, 1, 8]))
    y = net.op("TABLE", [net.reshape(y, [*leading, channels]), net.noise([256])])
    check(net, y, net.rescale(y, "int32", 3.3))


@pytest.mark.parametrize("options", [{}, {"output_format": "raw"}, {"separate_io_regions": True, "cop_format": "COP2"}])
def test_an_output_that_is_an_input(check, options):
    net = Tosa()
    x = net.input([2, 17])
    check(net, x, **options)
    check(net, net.clamp(x, -5, 60), x, net.op("IDENTITY", [x]), net.noise([3]), **options)


def test_a_weight_used_twice(check):
    net = Tosa()
    weights, bias = net.noise([8, 3, 3, 8]), net.noise([8], "int32")
    first = net.conv(net.input([1, 7, 7, 8]), weights, pad=1, bias=bias)
    check(net, net.conv(first, weights, stride=2, bias=bias), net.conv(first, net.transpose(weights, [3, 1, 2, 0])))


@pytest.mark.parametrize("kind", ["int8", "int16"])
@pytest.mark.parametrize(("taps", "pad"), [(2, 0), (3, 0), (4, -1), (5, 1)])
def test_transposed_convolution_of_stride_3(check, kind, taps, pad):
    net = Tosa()
    check(net, net.conv(net.input([1, 4, 5, 6], kind), net.noise([5, taps, taps, 6]), "TRANSPOSE_CONV2D", 3, pad))


@pytest.mark.parametrize(("stride", "taps"), [(4, 4), (5, 3), (1, 13)])
@pytest.mark.parametrize("kind", ["CONV2D", "DEPTHWISE_CONV2D"])
def test_strides_and_kernels_past_the_hardwares(check, kind, stride, taps):
    net = Tosa()
    x = net.input([2, taps + 2 * stride, taps + stride, 3])
    check(
        net,
        net.conv(x, net.noise([4, taps, taps, 3] if kind == "CONV2D" else [taps, taps, 3, 2], "int4", 7), kind, stride),
    )


@pytest.mark.parametrize(("kind", "shape"), [("CONV2D", [4, 3, 2, 3]), ("DEPTHWISE_CONV2D", [3, 2, 3, 2])])
def test_weights_and_bias_that_arrive_at_run_time(check, kind, shape):
    net = Tosa()
    bias = net.input([4 if kind == "CONV2D" else 6], "int32")
    check(net, net.conv(net.input([2, 5, 4, 3]), net.input(shape), kind, 2, 1, bias), most=3000)


@pytest.mark.parametrize("kind", ["MUL", "LOGICAL_LEFT_SHIFT"])
def test_32_bit_results_wrap(check, kind):
    net = Tosa()
    edges = [0, 1, -1, 32767, 32768, -32768, 65535, 65536, 2**31 - 1, -(2**31), 2**31 - 32768, 0x7FFF7FFF]
    second = net.constant([edges if kind == "MUL" else range(32)], "int32")
    check(net, net.binary(kind, net.input([40, 1], "int32"), second))


def test_constant_indices(check):
    net = Tosa()
    x, indices = net.input([2, 5, 3], "int16"), net.constant([[4, 0, 1], [2, 3, 0]], "int32")
    rows = net.op("GATHER", [x, indices], [2, 3, 3])
    check(net, rows, net.op("SCATTER", [net.input([2, 5, 3], "int16"), indices, rows]))


@pytest.mark.parametrize("gain", [1 / 128, 1 / 200])
@pytest.mark.parametrize("rounding", ["SINGLE_ROUND", "DOUBLE_ROUND"])
def test_16_bit_table_then_rescale(check, gain, rounding):
    net = Tosa()
    table = net.op("TABLE", [net.input([50, 40], "int16"), net.noise([513], "int16", 16000)], type="int32")
    check(net, net.rescale(table, "int16", gain, rounding=rounding))


@needs_shared
def test_compiling_a_then_b_then_a_gives_the_same_a():
    a, b = ((MODELS / "tosa" / name).read_bytes() for name in ("cnn_int8_u55.tosa", "lstm_int8_u85.tosa"))
    first, other, again = (compiled(data).data for data in (a, b, a))
    assert first == again != other
