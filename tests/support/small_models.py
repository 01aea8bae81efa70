"""Small models for the tests of files, commands and reports."""

from functools import cache

import numpy as np

from tests.support.tflite_builder import Net

HOSTILE_NAME = "=1+1 <script>*/ \"q\" 's' ]]> ??/ \x1b[2J\x07\nTotal\\"


@cache
def classifier(name="image"):
    net = Net(1)
    x = net.conv(net.input((1, 12, 12, 3), name=name), 8, stride=2, activation="RELU")
    x = net.pool("MAX_POOL_2D", net.binary("ADD", x, net.depthwise(x)))
    return net.build(net.dense(net.reshape(x, (1, -1)), 10))


@cache
def float_edges():
    net = Net(2)
    x = net.quantize(net.input((1, 8, 8, 4), "float32", name="real_in"), "int8")
    return net.build(net.dequantize(net.conv(x, 4)))


def cpu_step(net, x):
    """Three operators that no NPU takes, as the middle one mixes real numbers."""
    real = net.op("L2_NORMALIZATION", [net.dequantize(x)])
    return net.op("QUANTIZE", [real], dtype="int8", scale=1 / 128, zero=0)


@cache
def two_segments():
    net = Net(3)
    x = net.conv(net.input((1, 8, 8, 4)), 8)
    return net.build(net.binary("ADD", net.conv(cpu_step(net, x), 8), x))


@cache
def recurrent():
    net = Net(4)
    return net.build(net.lstm(net.input((1, 3, 8)), 8))


def with_custom_operator(code="Mystery"):
    net = Net(5)
    x = net.conv(net.input((1, 4, 4, 4)), 4)
    (y,) = net.emit("CUSTOM", [x], [net.like(x)], custom=code)
    net.graph.operators[-1].customOptions = np.arange(5, dtype=np.uint8)
    return net.build(y)


@cache
def streaming():
    """A resource variable holds the last two frames."""
    net = Net(6)
    x = net.input((1, 1, 1, 8))
    start = net.subgraph()
    start.emit(
        "ASSIGN_VARIABLE", [start.variable("v"), start.constant(np.full((1, 2, 1, 8), x.zero), "int8", *x[3:])], []
    )
    net.emit("CALL_ONCE", [], [], initSubgraphIndex=start.finish())
    handle = net.variable("v")
    frames = net.concat([net.emit("READ_VARIABLE", [handle], [net.like(x, (1, 2, 1, 8))])[0], x], 1)
    net.emit("ASSIGN_VARIABLE", [handle, net.slice(frames, [0, 1, 0, 0], [1, 2, 1, 8])], [])
    return net.build(net.conv(frames, 8, kernel=(3, 1), padding="VALID"))


@cache
def loop():
    """The input is still needed after the loop, whose body runs on the NPU."""
    net = Net(7)
    count, x = net.input((), "int32"), net.input((1, 16))
    test, body = net.subgraph(), net.subgraph()
    (n, _), (m, y) = ((each.input((), "int32"), each.input(x.shape, "int8", x.scale, x.zero)) for each in (test, body))
    test.finish(test.op("GREATER", [n, 0], dtype="bool"))
    body.finish(body.op("SUB", [m, 1]), body.dense(y, 16, scale=x.scale, zero=x.zero))
    results = [net.like(count), net.like(x)]
    net.emit("WHILE", [count, x], results, condSubgraphIndex=test.number, bodySubgraphIndex=body.number)
    return net.build(net.binary("ADD", results[1], x))
