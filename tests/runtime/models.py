"""Small models that several of these test files use."""

import numpy as np

from tests.support.tflite_builder import Net


def classifier(seed=0):
    net = Net(seed)
    x = net.input((1, 12, 12, 3), name="image")
    x = net.depthwise(net.conv(x, 16, activation="RELU"))
    x = net.conv(net.binary("ADD", x, net.conv(x, 16, 1)), 8, stride=2)
    return net.build(net.softmax(net.dense(net.reshape(x, (1, 288)), 5)))


def two_inputs():
    net = Net(1)
    a, b = net.input((1, 6), name="a"), net.input((1, 6), name="b")
    return net.build(net.binary("SUB", a, b), net.binary("MUL", a, b))


def recurrent(dtype="int8", **variant):
    net = Net(2)
    return net.build(net.lstm(net.input((2, 4, 5), dtype, name="steps"), 6, **variant))


def with_float_middle():
    """A float operator with no integer form stands between two convolutions."""
    net = Net(3)
    x = net.conv(net.input((1, 6, 6, 4)), 8)
    y = net.op("L2_NORMALIZATION", [net.dequantize(x)])
    return net.build(net.binary("ADD", net.conv(net.quantize(y, "int8"), 8), x))


def counting_loop():
    """Applies one dense layer as many times as its first input says."""
    net = Net(4)
    count, x = net.input((), "int32", name="count"), net.input((1, 4), name="x")
    condition, body = net.subgraph(), net.subgraph()
    left = condition.input((), "int32")
    condition.input(x.shape, scale=x.scale, zero=x.zero)
    condition.finish(condition.op("GREATER", [left, np.int32(0)], dtype="bool"))
    left, value = body.input((), "int32"), body.input(x.shape, scale=x.scale, zero=x.zero)
    body.finish(body.op("SUB", [left, np.int32(1)]), body.dense(value, 4, scale=x.scale, zero=x.zero))
    results = [net.like(count), net.like(x)]
    net.emit("WHILE", [count, x], results, condSubgraphIndex=condition.number, bodySubgraphIndex=body.number)
    return net.build(results[1])


def branching():
    net = Net(5)
    choice, x = net.input((1,), "bool", name="choice"), net.input((1, 4), name="x")
    numbers = []
    for _ in range(2):
        branch = net.subgraph()
        value = branch.input(x.shape, scale=x.scale, zero=x.zero)
        numbers.append(branch.finish(branch.dense(value, 4, scale=x.scale, zero=x.zero)))
    y = net.emit("IF", [choice, x], [net.like(x)], thenSubgraphIndex=numbers[0], elseSubgraphIndex=numbers[1])[0]
    return net.build(net.binary("ADD", y, x))


def delay_line():
    """Adds each input to the one before, which a resource variable keeps."""
    net = Net(6)
    x, start = net.input((1, 4), name="x"), net.subgraph()
    first = start.constant([[1, 2, 3, 4]], "int8", x.scale, x.zero)
    start.emit("ASSIGN_VARIABLE", [start.variable("last"), first], [])
    net.emit("CALL_ONCE", [], [], initSubgraphIndex=start.finish())
    handle = net.variable("last")
    y = net.binary("ADD", x, net.emit("READ_VARIABLE", [handle], [net.like(x)])[0])
    net.emit("ASSIGN_VARIABLE", [handle, x], [])
    return net.build(y)


def with_custom_operator():
    net = Net()
    x = net.input((1, 4))
    return net.build(net.reshape(net.emit("CUSTOM", [x], [net.like(x)], custom="negate")[0], (2, 2)))


ALL = (classifier, two_inputs, recurrent, with_float_middle, counting_loop, branching, delay_line)
