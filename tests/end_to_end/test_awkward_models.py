"""Shapes and types that compilers get wrong. Each runs wholly on the NPU and equals the oracle."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.compiled import MEMORY_MODES, Case, cpu_operators
from tests.support.programs import branches, delay_line, gru_loop
from tests.support.random_graphs import one_layer
from tests.support.tflite_builder import Net
from tests.support.tflm_npu import needs_tflm

IMAGE = (1, 9, 7, 6)
BATCHED = (3, 6, 5, 6)
ACCELERATORS = ["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"]


def shuffle(net, block, kind, shape):
    factor = block if kind == "DEPTH_TO_SPACE" else 1 / block
    result = (shape[0], round(shape[1] * factor), round(shape[2] * factor), round(shape[3] / factor**2))
    return net.op(kind, [net.input(shape)], result, blockSize=block)


def bidirectional(net, dtype):
    x = net.input((2, 4, 5), dtype)
    backward = net.op("REVERSE_V2", [net.lstm(net.op("REVERSE_V2", [x, [1]]), 7), [1]])
    return net.binary("ADD", net.lstm(x, 7, clip=0.8), backward)


def run_time_dense(net):
    x, weights = net.input((3, 40)), net.input((12, 40), scale=0.002, zero=0)
    bias = net.constant(list(range(-6000, 6000, 1000)), "int32", x.scale * weights.scale)
    return net.dense(x, 12, filters=(weights, bias))


MODELS = {
    "int16 convolution with an int32 bias": lambda n: n.conv(n.input((1, 9, 9, 24), "int16"), 20, bias="int32"),
    "run-time weights and a bias": run_time_dense,
    "mirror pad on the channels": lambda n: n.pad(n.input(IMAGE), [[0, 0]] * 3 + [[2, 3]], mode="REFLECT"),
    "mirror pad on the batch": lambda n: n.pad(n.input(BATCHED), [[2, 1]] + [[0, 0]] * 3, mode="SYMMETRIC"),
    "rank-5 matmul": lambda n: n.matmul(n.input((2, 1, 3, 4, 5)), n.input((2, 2, 1, 5, 6))),
    "int16 matmul": lambda n: n.matmul(n.input((2, 7, 9), "int16"), n.input((2, 5, 9), "int16"), adjY=True),
    "grouped convolution in a batch": lambda n: n.conv(n.input(BATCHED), 8, groups=2),
    "nearest resize in a batch": lambda n: n.resize("RESIZE_NEAREST_NEIGHBOR", n.input(BATCHED), (12, 10)),
    "uint8 transpose": lambda n: n.transpose(n.input(IMAGE, "uint8"), [0, 3, 1, 2]),
    "uint8 prelu": lambda n: n.binary("PRELU", x := n.input(IMAGE, "uint8"), n.random_constant((6,), x)),
    "sum": lambda n: n.reduce("SUM", n.input(IMAGE), [1, 2]),
    "int16 sum over the batch": lambda n: n.reduce("SUM", n.input(BATCHED, "int16"), [0, 3]),
    "mean over the channels": lambda n: n.reduce("MEAN", n.input((1, 8, 8, 16)), [3]),
    "int16 mul": lambda n: n.binary("MUL", n.input((1, 40, 40, 8), "int16"), n.input((1, 40, 40, 8), "int16")),
    "int16 leaky relu": lambda n: n.unary("LEAKY_RELU", n.input((1, 64, 64, 8), "int16"), alpha=0.3),
    "int16 softmax": lambda n: n.softmax(n.input((2, 5, 33), "int16")),
    "stacked int16 lstms": lambda n: n.lstm(n.lstm(n.input((1, 6, 10), "int16"), 12), 9),
    "bidirectional lstm": lambda n: bidirectional(n, "int8"),
    "every lstm variant": lambda n: n.lstm(
        n.input((1, 2, 6)), 8, coupled=True, peephole=True, projection=8, layer_norm=True
    ),
    "1x300 same convolution": lambda n: n.conv(n.input((1, 2, 310, 2)), 3, (1, 300)),
    "stride 4 and dilation 5": lambda n: n.depthwise(n.conv(n.input((1, 30, 30, 3)), 4, 7, 4), 3, 4, 5, multiplier=3),
    "transposed stride 3": lambda n: n.transpose_conv(n.input(IMAGE), 5, 4, 3),
    "padded 11x11 average": lambda n: n.pool("AVERAGE_POOL_2D", n.input((1, 14, 13, 5)), 11, 1, "SAME"),
    "bilinear resize by 3": lambda n: n.resize("RESIZE_BILINEAR", n.input(IMAGE), (27, 21), halfPixelCenters=True),
    "arg max of 1,001": lambda n: n.arg_max(n.input((3, 1001))),
    "one-element second operand": lambda n: n.binary("ADD", n.input(IMAGE), n.input((1,))),
    "one-element first operand": lambda n: n.binary("SQUARED_DIFFERENCE", n.input((1,)), n.input(IMAGE)),
    "channel slice into a broadcast mul": lambda n: n.binary(
        "MUL", n.slice(x := n.conv(n.input(IMAGE), 21), [0, 0, 0, 17], [-1, -1, -1, 1]), x
    ),
    "odd-depth concatenation": lambda n: n.concat(
        [y := n.conv(x := n.input(IMAGE), 5), n.conv(x, 3, scale=y.scale, zero=y.zero)]
    ),
    "depth to space": lambda n: shuffle(n, 3, "DEPTH_TO_SPACE", (2, 4, 3, 18)),
    "space to depth": lambda n: shuffle(n, 2, "SPACE_TO_DEPTH", (2, 4, 6, 3)),
    "log softmax": lambda n: n.unary("LOG_SOFTMAX", n.input((5, 30))),
    "l2 normalisation": lambda n: n.unary("L2_NORMALIZATION", n.input((5, 30))),
    "add n": lambda n: n.scaled("ADD_N", [x := n.input(IMAGE), x, n.input(IMAGE, "int8", x.scale, x.zero)], IMAGE, 9),
    "svdf": lambda n: n.svdf(n.input((2, 9)), 6, 5, 2),
    "float island": lambda n: n.quantize(n.op("SIN", [n.dequantize(n.input(IMAGE))]), "int8"),
}


@pytest.mark.parametrize("name", MODELS)
def test_on_the_npu(name):
    net = Net()
    case = Case(net.build(MODELS[name](net)))
    for accelerator in ACCELERATORS:
        assert cpu_operators(case.check(accelerator)) == []


@pytest.mark.parametrize("accelerator", ACCELERATORS)
def test_outputs_that_repeat_or_are_inputs_or_constants(accelerator):
    net = Net()
    x, _unused = net.input(IMAGE), net.input((3,))
    y = net.conv(x, 4)
    folded = net.transpose(net.random_constant((2, 3), x), [1, 0])
    assert cpu_operators(Case(net.build(y, x, y, folded, net.reshape(x, (-1,)))).check(accelerator)) == []


PROGRAMS = {
    "a gru in a while loop": (gru_loop, {"WHILE", "GATHER", "LESS", "ADD"}),
    "an if": (branches, {"IF"}),
    "a resource variable": (lambda: delay_line("int8", np.full((1, 3, 4), -77)), set()),
    "a variable on the cpu": (
        lambda: delay_line("int16", np.arange(12).reshape(1, 3, 4)),
        {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"},
    ),
    "the example": ((Path(__file__).parents[2] / "examples" / "keyword_cnn.tflite").read_bytes, set()),
}


@needs_tflm
@pytest.mark.parametrize("accelerator", ACCELERATORS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_inside_tflite_micro(name, accelerator):
    make, allowed = PROGRAMS[name]
    case = Case(make())
    case.check(accelerator)
    compiled = case.check(accelerator, in_tflm=True)
    assert set(cpu_operators(compiled)) <= allowed and len(compiled.compilation.subgraphs[0].streams) > 0


def test_a_float_lstm_stays_on_the_cpu():
    net = Net()
    x = net.input((1, 3, 4), "float32")
    weights, biases = (
        [net.constant(net.random.normal(0, 0.5, shape), "float32") for _ in range(count)]
        for shape, count in (((4, 4), 8), ((4,), 4))
    )
    states = [net.tensor((1, 4), "float32", variable=True) for _ in range(2)]
    inputs = [x, *weights, None, None, None, *biases, None, None, *states, None, None, None, None]
    y = net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, fusedActivationFunction="TANH")
    compiled = Case(net.build(net.dense(net.quantize(y, "int8", scale=1 / 128), 5))).check()
    assert cpu_operators(compiled) == ["UNIDIRECTIONAL_SEQUENCE_LSTM", "QUANTIZE"]


def test_a_resize_waits_for_the_neighbour_of_its_first_row():
    net = Net()
    x, other = net.input((1, 9, 2, 32)), net.input((1, 27, 6, 39))
    y = net.resize("RESIZE_BILINEAR", net.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), (22, 12), halfPixelCenters=True)
    case = Case(net.build(net.conv(y, 32, 1, groups=8), net.unary("ABS", other)))
    assert cpu_operators(case.check("ethos-u85-512", "Sram_Only", optimise="Size")) == []


@pytest.mark.parametrize("memory_mode", MEMORY_MODES)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_streaming_state_on_the_u85(memory_mode, dtype):
    assert cpu_operators(Case(one_layer("STREAMING", dtype, 0)).check("ethos-u85-256", memory_mode)) == []
