"""What stays on the CPU and why, and what is no model at all."""

import contextlib
from random import Random

import numpy as np
import pytest
from flatbuffers import flexbuffers

from carina.errors import CarinaError, InvalidModel
from carina.formats.tflite import read_model
from carina.formats.tflite_writer import write_model
from carina.graph.verify import verify_graph
from carina.lowering import lower
from carina.targets.configs import load_target
from tests.support.imported import imported, refusals
from tests.support.random_graphs import one_layer
from tests.support.random_layers import LAYERS
from tests.support.tflite_builder import Net

IMAGE = (1, 4, 4, 3)
REFUSED = {
    "float": lambda n: n.op("TANH", [n.input((4,), "float32")]),
    "float-edge": lambda n: n.dequantize(n.input((4,))),
    "custom": lambda n: n.emit("CUSTOM", [x := n.input((4,))], [n.like(x)], custom="ADD")[0],
    "operator": lambda n: n.binary("POW", x := n.input((4,), "int32"), x),
    "element-type": lambda n: n.unary("HARD_SWISH", n.input((4,), "int16")),
    "empty": lambda n: n.unary("TANH", n.input((0, 4))),
    "constant": lambda n: n.op("TRANSPOSE", [n.input((4, 4)), n.input((2,), "int32")]),
    "one-scale": lambda n: n.unary("TANH", n.input((4,), zero=200)),
    "scale-ratio": lambda n: n.binary("ADD", x := n.input((4,)), x, scale=1e-9),
    "fixed-output": lambda n: n.softmax(n.input((4,), "int16"), scale=0.1),
    "fused-activation": lambda n: n.conv(n.input(IMAGE), 2, activation="TANH"),
    "weight-format": lambda n: n.dense(n.input((1, 16), "uint8"), 4, weightsFormat=1),
    "same-quantisation": lambda n: n.concat([n.input((4,)), n.input((4,))]),
    "float-interpolation": lambda n: n.resize("RESIZE_BILINEAR", n.input((1, 1, 4, 3), "uint8"), (3, 8)),
    "edge-read": lambda n: n.resize("RESIZE_BILINEAR", n.input((1, 1, 1, 1)), (1, 2000)),
    "unique-indices": lambda n: n.emit("SCATTER_ND", [[[1], [1]], x := n.input((2,)), [3]], [n.like(x, (3,))])[0],
    "lstm-steps": lambda n: n.lstm(n.input((1, 10**6, 3)), 4),
    "lstm-form": lambda n: n.lstm(n.input((1, 2, 3), "int16"), 4, peephole=True),
}
MALFORMED = {
    "lacks input 1": lambda n: n.op("ADD", [n.input((4,))]),
    "cannot broadcast": lambda n: n.op("MUL", [n.input((4,)), n.input((3,))]),
    "makes the shape": lambda n: n.op("TRANSPOSE", [n.input((2, 3)), [1, 0]]),
    "not a permutation": lambda n: n.op("TRANSPOSE", [n.input((2, 2)), [1, 1]]),
    "has 6 elements": lambda n: n.op("RESHAPE", [n.input((2, 3)), [7]], (7,)),
    "names axis 2": lambda n: n.op("MEAN", [n.input((2, 3)), [2]]),
    "cannot apply the weights": lambda n: n.conv(x := n.input(IMAGE), 2, filters=n.weights(x, (2, 1, 1, 2))),
    "3 biases for 2": lambda n: n.conv(x := n.input(IMAGE), 2, filters=(n.weights(x, (2, 1, 1, 3))[0], [1, 2, 3])),
    "index outside": lambda n: n.gather(n.input((4,)), [4]),
    "negative margins": lambda n: n.pad(n.input((4,)), [[-1, 2]]),
    "mirrors 4 elements": lambda n: n.pad(n.input((4,)), [[4, 0]], mode="REFLECT"),
    "outside": lambda n: n.slice(n.input((4,)), [2], [3]),
    "cannot join": lambda n: n.op("CONCATENATION", [x := n.input((2, 3)), n.input((3, 3), scale=x.scale)], axis=1),
}


@pytest.mark.parametrize("limit", REFUSED)
def test_refusal(limit):
    net = Net()
    data = net.build(REFUSED[limit](net))
    assert [name for _, name in refusals(data)] == [limit]
    refusal = imported(data).graphs[0].nodes[0].refusal
    assert refusal.found and refusal.limit.remedy


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_operator_is_named(message):
    net = Net()
    data = net.build(MALFORMED[message](net))
    with pytest.raises(InvalidModel, match=rf"operator 0, [A-Z_2]+ 't\d+', .*{message}"):
        imported(data)


def test_a_float_model_is_told_how_to_quantise():
    net = Net()
    (note,) = imported(net.build(REFUSED["float"](net))).notes
    assert "representative_dataset" in note


def test_a_dynamic_batch_is_mentioned_once():
    net = Net()
    y = net.binary("ADD", net.input((1, 4)), net.input((1, 4)))
    for tensor in net.graph.tensors:
        tensor.shapeSignature = [-1, 4]
    (note,) = imported(net.build(y)).notes
    assert "dynamic batch" in note


def test_detections_have_room_although_the_file_gives_no_shapes():
    net = Net()
    inputs, outputs = [net.input((1, 9, 4), "float32")] * 3, [net.tensor((), "float32") for _ in range(4)]
    net.emit("CUSTOM", inputs, outputs, custom="TFLite_Detection_PostProcess")
    with pytest.raises(InvalidModel, match="options that cannot be read"):
        imported(net.build(*outputs))
    net.graph.operators[0].customOptions = list(
        flexbuffers.Dumps({"max_detections": 5, "max_classes_per_detection": 2})
    )
    assert [y.shape for y in imported(net.build(*outputs)).graphs[0].outputs] == [(1, 10, 4), (1, 10), (1, 10), ()]


def damaged(data, random):
    """The model with one shape, type, constant, operand or option changed."""
    model = read_model(data)
    main = model.subgraphs[0]
    tensors, operators = list(main.tensors), list(main.operators)
    position = random.randrange(len(operators))
    operator = operators[position]
    number = random.choice([n for n in operator.inputs + operator.outputs if n >= 0] or [0])
    tensor, odd = tensors[number], random.choice([0, 1, -1, 2, 3, 7, -100, 1 << 20, (1 << 31) - 1])
    match random.randrange(7):
        case 0:
            shape = [*tensor.shape[: random.randint(0, 6)], *([random.randint(0, 3)] * random.randint(0, 2))]
            tensor = tensor._replace(
                shape=tuple(shape), data=None if tensor.data is None else np.resize(tensor.data, shape)
            )
        case 1:
            dtype = np.dtype(random.choice(["int8", "uint8", "int16", "int32", "int64", "bool", "float32", "uint32"]))
            values = None if tensor.data is None else tensor.data.astype(dtype)
            tensor = tensor._replace(type=dtype.name.upper(), dtype=dtype, data=values)
        case 2 if tensor.data is not None and tensor.data.size:
            tensor = tensor._replace(data=tensor.data.copy())
            tensor.data.flat[random.randrange(tensor.data.size)] = np.array(odd).astype(tensor.dtype)
        case 3 if tensor.quantisation:
            scales = np.full_like(tensor.quantisation.scales, random.choice([0, 1e-44, 1e-12, 1e12, 3e38]))
            changed = [tensor.quantisation._replace(scales=scales), None]
            changed.append(tensor.quantisation._replace(zero_points=tensor.quantisation.zero_points + odd))
            tensor = tensor._replace(quantisation=random.choice(changed))
        case 4:
            inputs = list(operator.inputs) or [0]
            inputs[random.randrange(len(inputs))] = random.choice([-1, 0])
            operator = operator._replace(inputs=tuple(inputs[: random.choice([0, 1, 2, 30, 30])]))
        case 5 if operator.options and vars(operator.options):
            name = random.choice(sorted(vars(operator.options)))
            kind = type(getattr(operator.options, name))
            if kind in (int, float, bool):
                value = random.choice([odd, np.nan, np.inf]) if kind is float else kind(max(-100, min(odd, 100)))
                setattr(operator.options, name, value)
        case _:
            operator = operator._replace(**random.choice([{"options": None}, {"outputs": operator.outputs[:-1]}]))
    tensors[number], operators[position] = tensor._replace(stored=None), operator
    main = main._replace(tensors=tuple(tensors), operators=tuple(operators))
    return write_model(model._replace(subgraphs=(main, *model.subgraphs[1:])))


@pytest.mark.parametrize("count", [12, pytest.param(600, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", LAYERS)
def test_a_damaged_operator_gives_an_error_or_a_valid_graph(name, count):
    random = Random(name)
    sources = [one_layer(name, dtype, 0) for dtype in LAYERS[name][1]]
    for _ in range(count):
        data, graphs = damaged(random.choice(sources), random), ()
        with contextlib.suppress(CarinaError):
            graphs = imported(data).graphs
        for graph in graphs:
            verify_graph(graph)


def test_the_advice_for_an_embedding_fits_its_cause():
    net = Net()
    tokens = net.op("CAST", [net.input((1, 5), "float32")], dtype="int32")
    data = net.build(net.gather(net.constant(np.ones((9, 4)), "int8", 0.1), tokens))
    assert refusals(data) == [("CAST", "float-input")]
    graph = imported(data).graphs[0]
    (refusal,) = lower(graph, load_target("ethos-u55-128")).operators.values()
    assert "Ethos-U85" in str(refusal)


def test_a_quantised_model_is_not_told_to_quantise():
    net = Net()
    reals = net.op("DEQUANTIZE", [net.input((1, 5))], dtype="float32")
    data = net.build(net.op("NEG", [net.op("CUMSUM", [reals, 1])]))
    assert refusals(data) == [("DEQUANTIZE", "float-edge"), ("CUMSUM", "left-in-float"), ("NEG", "left-in-float")]
    assert not imported(data).notes
