"""Each operator's Graph equals the oracle."""

import numpy as np
import pytest

from carina.graph.evaluate import Evaluator
from carina.graph.ops import Conv
from tests.support.imported import assert_imports_exactly, imported
from tests.support.oracle import LiteRT, Oracle
from tests.support.random_graphs import one_layer
from tests.support.random_layers import LAYERS
from tests.support.shared import model_paths, needs_shared
from tests.support.tflite_builder import Net

USES = [(name, dtype) for name, (_, types, _) in LAYERS.items() for dtype in types]
MAY_STAY_ON_THE_CPU = {("ON_THE_CPU", "int8"), ("ON_THE_CPU", "int16"), ("RESIZE_BILINEAR", "uint8")}
MAY_STAY_ON_THE_CPU |= {("STREAMING", "int8"), ("STREAMING", "int16"), ("FLOAT_ISLAND", "int8")}
MAY_STAY_ON_THE_CPU |= {("WHILE_LOOP", "int8"), ("WHILE_LOOP", "int16")}
CORPUS = [path for folder in ("real", "made", "single-op") for path in model_paths(folder)]


def evaluated(data, *inputs):
    graph = imported(data).graphs[0]
    return Evaluator(graph).run(dict(zip(graph.inputs, inputs)))[graph.outputs[0]]


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 60), marks=pytest.mark.exhaustive)], ids=len)
@pytest.mark.parametrize(("name", "dtype"), USES)
def test_operator(name, dtype, seeds):
    for seed in seeds:
        on_cpu = None if (name, dtype) in MAY_STAY_ON_THE_CPU else ()
        assert_imports_exactly(one_layer(name, dtype, seed), on_cpu=on_cpu, lean=seed % 3)


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("path", CORPUS, ids=lambda path: path.stem)
def test_every_tensor_of_the_corpus(path):
    assert_imports_exactly(path.read_bytes(), on_cpu=None)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        {"coupled": True},
        {"peephole": True},
        {"projection": 11},
        {"layer_norm": True},
        {"coupled": True, "peephole": True, "projection": 5, "layer_norm": True, "clip": 0.6},
    ],
    ids="+".join,
)
def test_lstm_variants(form, time_major):
    net = Net()
    assert_imports_exactly(net.build(net.lstm(net.input((3, 2, 6)), 9, time_major, **form)))


def test_an_lstm_takes_one_convolution_for_its_input_and_nine_operations_a_step():
    net = Net()
    nodes = assert_imports_exactly(net.build(net.lstm(net.input((2, 5, 6)), 8))).nodes
    arithmetic = [node for node in nodes if hasattr(node, "stage") or hasattr(node, "scale")]
    assert len(arithmetic) == 1 + 5 * 9
    assert len({id(node.weights) for node in nodes if isinstance(node, Conv)}) == 2


@pytest.mark.parametrize("output_scale", [2.0, 3000.0])
def test_svdf_sums_wrap_as_in_tflite_micro(output_scale):
    net = Net()
    x = net.input((2, 4), scale=1.0)
    features = net.constant(net.random.integers(-127, 128, (6, 4)), "int8", 1.0)
    times = net.constant(net.random.integers(-32767, 32768, (6, 12)), "int16", 2**-15)
    bias = net.constant(net.random.integers(-(2**31), 2**31, 3), "int32", 2**-17)
    state = net.tensor((2, 72), "int16", 0.25, variable=True)
    data = net.build(net.op("SVDF", [x, features, times, bias, state], (2, 3), scale=output_scale * 50, rank=2))
    assert_imports_exactly(data, [Oracle(data).samples(seed)[0] for seed in range(30)])


def test_space_to_batch_around_a_convolution_is_a_dilation():
    net = Net()
    x = net.input((1, 9, 10, 3), zero=-7)
    y = net.conv(net.op("SPACE_TO_BATCH_ND", [x, [2, 3], [[2, 3], [3, 5]]], (6, 7, 6, 3)), 4, padding="VALID")
    data = net.build(net.op("BATCH_TO_SPACE_ND", [y, [2, 3], [[0, 1], [0, 2]]], (1, 9, 10, 4)))
    (conv,) = [node for node in imported(data).graphs[0].nodes if isinstance(node, Conv)]
    assert (conv.window.rows.dilation, conv.window.columns.dilation, conv.input.shape[0]) == (2, 3, 1)
    inputs = Oracle(data).samples()[0]
    np.testing.assert_array_equal(evaluated(data, *inputs), LiteRT(data).run(inputs)[0])


@pytest.mark.parametrize("kind", ["GREATER", "TRANSPOSE_CONV"])
def test_litert_stands_in_where_tflite_micros_int16_kernel_is_broken(kind):
    net = Net()
    x = net.input((1, 4, 4, 3), "int16")
    y = (
        net.binary(kind, x, net.input(x.shape, "int16"))
        if kind == "GREATER"
        else net.transpose_conv(x, 3, bias="int32")
    )
    data = net.build(y)
    inputs = Oracle(data).samples()[0]
    np.testing.assert_array_equal(evaluated(data, *inputs), LiteRT(data).run(inputs)[0])


def test_int16_prelu_is_the_rounded_real_result():
    net = Net()
    x, alpha = net.input((500, 4), "int16", 1e-3), net.constant([-9000, 0, 300, 20000], "int16", 2**-15)
    data = net.build(net.binary("PRELU", x, alpha, scale=1.3e-3))
    (values,) = Oracle(data).samples()[0]
    reals = values * np.where(values < 0, np.array([-9000, 0, 300, 20000]) / 2**15, 1) / 1.3
    assert np.abs(evaluated(data, values) - reals).max() < 0.51


def test_a_small_quotient_is_zero_where_tflite_shifts_too_far():
    net = Net()
    x = net.input((5,), scale=0.03, zero=0)
    data = net.build(net.binary("DIV", x, net.constant([100] * 5, "int8", 0.03), scale=0.3, zero=0))
    assert evaluated(data, np.int8([-1, 0, 1, 60, -120])).tolist() == [0, 0, 0, 2, -4]


@pytest.mark.parametrize("weight_scale", [2**-7, 0.0071])
def test_uint8_fully_connected_rounds_once_with_ties_away_from_zero(weight_scale):
    net = Net()
    x = net.input((256, 1), "uint8", 0.5, 128)
    filters = net.constant(np.arange(256).reshape(256, 1), "uint8", weight_scale, 128), None
    data = net.build(net.dense(x, 256, filters=filters, scale=0.25, zero=128))
    assert_imports_exactly(data, [[np.arange(256, dtype=np.uint8).reshape(256, 1)]])


@pytest.mark.parametrize("biased", [False, True])
def test_fully_connected_with_computed_weights(biased):
    net = Net()
    x, weights = net.input((3, 10)), net.input((5, 10), scale=0.004, zero=0)
    bias = net.constant([900, -40, 0, 7, 3000], "int32", x.scale * weights.scale) if biased else None
    assert_imports_exactly(net.build(net.dense(x, 5, filters=(weights, bias))))


def test_a_bias_may_have_the_quantised_axis_of_its_weights():
    net = Net()
    y = net.depthwise(net.input((1, 5, 5, 4)))
    net.graph.tensors[net.graph.operators[0].inputs[2]].quantization.quantizedDimension = 3
    assert_imports_exactly(net.build(y))


def test_scalars():
    net = Net()
    x = net.input(())
    y = net.binary("MUL", net.unary("TANH", x), net.random_constant((), x))
    assert_imports_exactly(net.build(y, net.pack([y, y]), net.reduce("MEAN", net.input((3, 4)), [0, 1])))


def test_strided_slice_with_an_ellipsis_and_a_new_axis():
    net = Net()
    x = net.input((3, 4, 5))
    data = net.build(
        net.op("STRIDED_SLICE", [x, [0, 0, 3], [0, 0, 0], [1, 1, -2]], (1, 3, 4, 2), newAxisMask=1, ellipsisMask=2)
    )
    (values,) = Oracle(data).samples()[0]
    np.testing.assert_array_equal(evaluated(data, values), values[None, ..., 3:0:-2])


@pytest.mark.parametrize("computed", [False, True])
def test_gather_in_batches(computed):
    net, indices = Net(), np.int32([[3, 0, 0], [1, 4, 2]])
    x, chosen = net.input((2, 3, 5, 2)), net.input((2, 3), "int32") if computed else net.constant(indices)
    data = net.build(net.op("GATHER", [x, chosen], (2, 3, 3, 2), axis=2, batchDims=1))
    assert_imports_exactly(data, [[Oracle(data).samples()[0][0], indices][: 1 + computed]])


def test_gather_nd_by_computed_indices():
    net = Net()
    data = net.build(net.op("GATHER_ND", [net.input((4, 5, 3)), net.input((2, 2), "int32")], (2, 3)))
    assert_imports_exactly(data, [[Oracle(data).samples()[0][0], np.int32([[3, 1], [0, 4]])]])


def test_keras_shape_arithmetic_folds_away():
    net = Net()
    x = net.input((2, 3, 4))
    batch = net.index(net.op("SHAPE", [x], (3,), "int32", outType=2), 0)
    shape = net.pack([batch, net.binary("MUL", batch, net.constant(6))])
    filled = net.emit("FILL", [shape, net.constant(5, "int8", x.scale, x.zero)], [net.like(x, (2, 12))])[0]
    graph = assert_imports_exactly(net.build(net.binary("ADD", net.op("RESHAPE", [x, shape], (2, 12)), filled)))
    assert [node.origin.kind for node in graph.nodes] == ["RESHAPE", "ADD"]


def test_a_folded_constant_reaches_an_operator_on_the_cpu():
    net = Net()
    x = net.input((2, 3))
    turned = net.transpose(net.random_constant((3, 2), x), [1, 0])
    (node,) = imported(net.build(net.binary("ADD", x, turned)), ignore_ops={"ADD"}).graphs[0].nodes
    assert node.inputs[1].tensor == turned.index and node.inputs[1].data.shape == (2, 3)
