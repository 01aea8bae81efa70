"""Small models with state or control flow."""

import numpy as np

from tests.support.tflite_builder import Net


def delay_line(dtype, start):
    """Gives the last three rows, then the new two. `start` is None for a variable that nothing sets at first."""
    net = Net()
    x = net.input((1, 2, 4), dtype, zero=-5 * (dtype == "int8"))
    if start is not None:
        setup = net.subgraph()
        setup.emit("ASSIGN_VARIABLE", [setup.variable("rows"), setup.constant(start, dtype, x.scale, x.zero)], [])
        net.emit("CALL_ONCE", [], [], initSubgraphIndex=setup.finish())
    handle = net.variable("rows")
    joined = net.concat([net.emit("READ_VARIABLE", [handle], [net.like(x, (1, 3, 4))])[0], x], 1)
    net.emit("ASSIGN_VARIABLE", [handle, net.slice(joined, [0, 2, 0], [1, 3, 4])], [])
    return net.build(joined)


def gru_loop(steps=5, units=12):
    """A GRU over a sequence in a WHILE loop, between two dense layers."""
    net = Net()
    sequence = net.dense(net.input((steps, 7)), 10)
    start = net.constant(np.zeros((1, units)), "int8", 1 / 128)
    carried = [net.constant(0), start, sequence]
    test, body = net.subgraph(), net.subgraph()
    time = [test.input(x.shape, x.dtype, x.scale, x.zero) for x in carried][0]
    test.finish(test.binary("LESS", time, test.constant(steps)))
    time, hidden, inputs = [body.input(x.shape, x.dtype, x.scale, x.zero) for x in carried]
    from_input = body.split(body.dense(body.reshape(body.gather(inputs, time), (1, -1)), 3 * units), 3)
    from_hidden = body.split(body.dense(hidden, 3 * units), 3)
    keep, reset = (body.unary("LOGISTIC", body.binary("ADD", from_input[i], from_hidden[i])) for i in range(2))
    fresh = body.unary("TANH", body.binary("ADD", from_input[2], body.binary("MUL", reset, from_hidden[2])))
    mixed = body.binary("MUL", keep, body.binary("SUB", hidden, fresh))
    hidden = body.binary("ADD", fresh, mixed, scale=start.scale, zero=0)
    body.finish(body.binary("ADD", time, body.constant(1)), hidden, inputs)
    results = [net.like(x) for x in carried]
    net.emit("WHILE", carried, results, condSubgraphIndex=test.number, bodySubgraphIndex=body.number)
    return net.build(net.dense(results[1], 4), sequence)


def branches():
    """An IF on which of two inputs has the larger first element. A tensor is live across it."""
    net = Net()
    x = net.input((1, 6, 6, 4))
    y = net.conv(x, 4)
    chosen = net.binary("GREATER", *(net.slice(each, [0] * 4, [1] * 4) for each in (x, y)))
    first, second = net.subgraph(), net.subgraph()
    for branch, layer in ((first, first.depthwise), (second, lambda x, **rest: second.conv(x, 4, **rest))):
        inner = layer(branch.input(y.shape, y.dtype, y.scale, y.zero))
        branch.finish(layer(inner, scale=y.scale * 2, zero=0))
    result = net.like(y, scale=y.scale * 2, zero=0)
    net.emit("IF", [chosen, y], [result], thenSubgraphIndex=first.number, elseSubgraphIndex=second.number)
    return net.build(net.binary("ADD", result, y))
