"""Models converted with a dynamic batch, which store 1 for every size that depends on it."""

from random import Random

import numpy as np
import pytest

import carina
from carina.errors import TooLarge
from carina.formats.tflite import read_model
from carina.formats.tflite_writer import write_model
from carina.graph.ops import Conv
from carina.importers.tflite.sizes import with_sizes_resolved
from tests.support.compiled import cpu_operators
from tests.support.imported import imported, refusals
from tests.support.oracle import LiteRT, assert_equal_outputs
from tests.support.random_graphs import one_layer
from tests.support.random_layers import LAYERS
from tests.support.tflite_builder import Net
from tests.support.tflm_npu import needs_tflm, run_in_tflm

KEEP_STORED_SIZES = ("GATHER_ND", "SCATTER_ND", "DYNAMIC_UPDATE_SLICE", "SVDF", "STREAMING", "WHILE_LOOP")


def opened(data, axis_of):
    """With one size of each result left open, as the converter writes it."""
    model = read_model(data)
    main = model.subgraphs[0]
    tensors = list(main.tensors)
    for number in (number for operator in main.operators for number in operator.outputs):
        shape = tensors[number].shape
        if shape and (axis := axis_of(tensors[number])) is not None:
            stored, signature = ((*shape[:axis], size, *shape[axis + 1 :]) for size in (1, -1))
            tensors[number] = tensors[number]._replace(shape=stored, shape_signature=signature)
    return model._replace(subgraphs=(main._replace(tensors=tuple(tensors)), *model.subgraphs[1:]))


def shapes(model):
    return [tensor.shape for tensor in model.subgraphs[0].tensors]


def first_axis(tensor):
    return 0 if tensor.quantisation else None


def integers(net, kind, inputs, shape=(), **options):
    return net.emit(kind, inputs, [net.tensor(shape, "int32")], **options)[0]


def dense_over_time():
    """As Keras writes a Dense layer on a sequence, with position embeddings added."""
    net = Net()
    x = net.input((1, 6, 8))
    shape = integers(net, "SHAPE", [x], (3,), outType=2)
    rows = integers(net, "REDUCE_PROD", [net.gather(shape, [0, 1]), [0]])
    flat = net.op("RESHAPE", [x, integers(net, "PACK", [rows, 8], (2,), valuesCount=2)], (6, 8))
    positions = integers(net, "FLOOR_MOD", [integers(net, "RANGE", [0, rows, 1], (6,)), 4], (6,))
    positions = integers(net, "FLOOR_DIV", [positions, 2], (6,))
    y = net.binary("ADD", net.dense(flat, 8), net.gather(net.random_constant((2, 8), x), positions))
    return net.build(net.op("RESHAPE", [y, shape], x.shape))


def dilated_signal():
    """As Keras writes a dilated Conv1D."""
    net = Net()
    phases = net.op("SPACE_TO_BATCH_ND", [net.input((1, 16, 4)), [2], [[0, 0]]], (2, 8, 4))
    y = net.conv(net.op("EXPAND_DIMS", [phases, -3], (2, 1, 8, 4)), 4, (1, 2), padding="VALID")
    y = net.op("RESHAPE", [y, [-1, 7, 4]], (2, 7, 4))
    return net.build(net.op("BATCH_TO_SPACE_ND", [y, [2], [[0, 0]]], (1, 14, 4)))


@needs_tflm
@pytest.mark.parametrize("make", [dense_over_time, dilated_signal])
def test_a_dynamic_batch_compiles_and_runs(make):
    static = make()
    data = write_model(opened(static, first_axis))
    assert shapes(read_model(data)) != shapes(read_model(static))
    compiled = carina.compile(data, "ethos-u55-128")
    assert not cpu_operators(compiled)
    carina.verify(data, compiled.data)
    x = np.random.default_rng(0).integers(-128, 128, shapes(read_model(data))[0], np.int8)
    expected = LiteRT(static).run([x])
    assert_equal_outputs(run_in_tflm(compiled.data, [[x]])[0], expected)
    assert_equal_outputs(carina.Interpreter(data).run(x), expected)


def test_an_operator_on_the_cpu_gets_its_real_shape():
    data = write_model(opened(dilated_signal(), first_axis))
    main = read_model(carina.compile(data, ignore_ops=["CONV_2D"]).data).subgraphs[0]
    (conv,) = (operator for operator in main.operators if operator.kind == "CONV_2D")
    assert [main.tensors[number].shape for number in (conv.inputs[0], *conv.outputs)] == [(2, 1, 8, 4), (2, 1, 7, 4)]


@pytest.mark.parametrize("name", LAYERS)
def test_any_size_of_a_result_is_found(name):
    for seed in range(3):
        data, random = one_layer(name, LAYERS[name][1][0], seed), Random(seed)
        model = opened(data, lambda tensor, random=random: random.randrange(len(tensor.shape)))
        for found, right, stored in zip(shapes(with_sizes_resolved(model)), shapes(read_model(data)), shapes(model)):
            assert found == right or (name in KEEP_STORED_SIZES and found == stored)


def test_a_size_that_depends_on_the_data_is_not_guessed():
    net = Net()
    found = net.emit("WHERE", [net.input((9,), "bool")], [net.tensor((3, 1), "int64")])[0]
    model = opened(net.build(net.op("CONCATENATION", [found, found], (6, 1))), lambda _: 0)
    assert shapes(with_sizes_resolved(model)) == shapes(model)


def test_a_size_past_the_limit_is_refused():
    net = Net()
    y = net.op("BROADCAST_TO", [net.input((1, 4)), [2**30, 4]], (1, 4))
    with pytest.raises(TooLarge):
        with_sizes_resolved(opened(net.build(y), first_axis))


def test_run_time_floor_division_stays_on_the_cpu():
    net = Net()
    data = net.build(integers(net, "FLOOR_DIV", [net.input((3,), "int32"), 2], (3,)))
    assert refusals(data) == [("FLOOR_DIV", "operator")]


@pytest.mark.parametrize("margins, crops", [((0, 0), (0, 0)), ((3, 3), (0, 0)), ((4, 5), (1, 2))])
@pytest.mark.parametrize("axis", [1, 2])
def test_a_dilated_signal_is_one_convolution(margins, crops, axis):
    net, length = Net(), (18 + sum(margins)) // 3
    phases = net.op("SPACE_TO_BATCH_ND", [net.input((2, 18, 4), zero=9), [3], [margins]], (6, length, 4))
    image = net.op("EXPAND_DIMS", [phases, axis], np.insert(phases.shape, axis, 1))
    y = net.reshape(net.conv(image, 5, (1, 3) if axis == 1 else (3, 1), padding="VALID"), (6, length - 2, 5))
    data = net.build(net.op("BATCH_TO_SPACE_ND", [y, [3], [crops]], (2, 3 * (length - 2) - sum(crops), 5)))
    x = np.random.default_rng(0).integers(-128, 128, (2, 18, 4), np.int8)
    # TFLite Micro's SPACE_TO_BATCH_ND pads with stale bytes.
    assert_equal_outputs(carina.Interpreter(carina.compile(data)).run(x), LiteRT(data).run([x]))
    (conv,) = (node for node in imported(data).graphs[0].nodes if isinstance(node, Conv))
    assert conv.window.columns.dilation == (3 if axis == 1 else 1)
