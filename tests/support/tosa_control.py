"""TOSA graphs with control flow. Each function adds to a `Tosa` and gives the outputs; counts are its first inputs."""

from random import Random


def scalar(net, value, type="int32"):
    return net.constant(value, type)


def positive(net, count, *_):
    return [net.binary("GREATER", count, scalar(net, 0), "bool")]


def less_one(net, count):
    return net.binary("SUB", count, scalar(net, 1))


def layer(net, x, taps=3):
    return net.conv(x, net.noise([x.shape[3], taps, taps, x.shape[3]]), pad=taps // 2)


def table(net, x):
    return net.op("TABLE", [x, net.noise([256])])


def repeated(net, count, operands, make):
    """`make` runs `count` times."""
    return net.while_loop([count, *operands], positive, lambda b, n, *xs: [less_one(b, n), *make(b, *xs)])[1:]


def either_layer(net, shape=(1, 8, 8, 16)):
    """One table is used before the branch and after it, and another inside."""
    (condition,), entries = positive(net, net.input([], "int32")), net.noise([256])
    x = net.op("TABLE", [net.input(shape), entries])
    (y,) = net.cond_if(condition, [x], lambda b, x: [table(b, layer(b, x))], lambda b, x: [layer(b, layer(b, x), 1)])
    return [net.op("TABLE", [y, entries]), x]


def recurrent_layers(net, shape=(1, 8, 8, 16)):
    count, x = net.input([], "int32"), net.input(shape)
    (y,) = repeated(net, count, [layer(net, x)], lambda b, x: [layer(b, table(b, layer(b, layer(b, x))))])
    return [layer(net, y)]


def rotation(net):
    """The carried tensors change places, so none may be overwritten before it is read."""
    count, operands = net.input([], "int32"), [net.input([3, 5], "int32") for _ in range(3)]
    return repeated(net, count, operands, lambda b, x, y, z: [y, z, b.binary("ADD", x, y)])


def passed_on(net):
    """Branches that give constants, inputs and one tensor twice."""
    (condition,), x, y = positive(net, net.input([], "int32")), net.input([7]), net.input([7])
    results = net.cond_if(condition, [x, y, x], lambda b, x, y, z: [y, y, z], lambda b, x, *_: [b.noise([7]), x, x])
    return [*results, results[0]]


def weights_as_operands(net):
    """A region sees nothing but its operands, so exporters pass weights in. The trip count is fixed."""

    def body(b, x, weights, other):
        return [b.binary("BITWISE_XOR", b.conv(x, weights), other), b.op("IDENTITY", [weights]), other]

    operands = [net.input([1, 4, 4, 32]), net.noise([32, 1, 1, 32]), net.input([1, 4, 4, 32])]
    return repeated(net, scalar(net, 3), operands, body)


def constant_start(net):
    count, x = net.input([], "int32"), net.input([2, 9], "int32")
    total, _ = repeated(net, count, [net.noise([2, 9], "int32"), x], lambda b, sum, x: [b.binary("ADD", sum, x), x])
    return [total]


def carried_condition(net):
    """The condition is an input, and then one of the carried tensors. It runs until a sum is large."""

    def body(b, _, x):
        x = b.binary("ADD", x, b.constant([300], "int32"))
        return [b.binary("GREATER", b.constant([2000], "int32"), b.reduce("SUM", x, 0), "bool"), x]

    return net.while_loop([net.input([1], "bool"), net.input([4], "int32")], lambda b, flag, x: [flag], body)


def gathering(net):
    """The counter picks a row of a sequence, as an RNN's does."""

    def body(b, count, rows, total):
        row = b.op("GATHER", [rows, b.reshape(count, [1, 1])], [1, 1, 6])
        return [less_one(b, count), rows, b.binary("ADD", b.binary("ADD", total, total), row)]

    operands = [net.input([], "int32"), net.input([1, 8, 6], "int32"), net.input([1, 1, 6], "int32")]
    return net.while_loop(operands, positive, body)[2:]


def nested(net):
    """A loop in a branch in a loop, whose test has a branch of its own."""

    def test(b, count, x):
        (condition,) = positive(b, count)
        return b.cond_if(condition, [], lambda c: [scalar(c, 1, "bool")], lambda c: [scalar(c, 0, "bool")])

    def body(b, count, x):
        (odd,) = positive(b, b.binary("BITWISE_AND", count, scalar(b, 1)))
        inner = lambda c, count, x: repeated(c, count, [x], lambda d, x: [table(d, layer(d, x))])  # noqa: E731
        return [less_one(b, count), *b.cond_if(odd, [count, x], inner, lambda c, _, x: [layer(c, x, 1)])]

    return net.while_loop([net.input([], "int32"), net.input([1, 6, 5, 24])], test, body)


GRAPHS = (
    *(either_layer, recurrent_layers, rotation, passed_on, weights_as_operands),
    *(constant_start, carried_condition, gathering, nested),
)


def with_count(net, count, seed=0):
    """Inputs, of which the first is `count` if it has one element."""
    first, *rest = net.sample(seed, most=200)
    if first.size == 1:
        first[...] = count
    return [first, *rest]


def random_graph(net, seed):
    """Up to three levels of random branches and loops over a few maps of one shape."""
    random = Random(seed)
    shape = [1, random.choice([1, 3, 12]), random.choice([1, 4, 9]), random.choice([1, 8, 20, 32])]

    def block(b, count, maps, depth):
        maps = list(maps)
        for _ in range(random.randint(0, 3)):
            x, y = random.choice(maps), random.choice(maps)
            operands = random.choices(maps, k=random.randint(1, 3))
            kind = random.randrange(9 if depth < 3 else 6)
            if kind < 6:
                makers = (layer, table, lambda b, x: b.op("REVERSE", [x], axis=random.randint(1, 3)))
                makers += (lambda b, x: b.binary("BITWISE_XOR", x, y), lambda b, x: b.noise(shape))  # noqa: B023
                maps.append(b.clamp(x, -90, 100) if kind == 5 else makers[kind](b, x))
                continue
            size = len(operands)

            def inner(c, count, *xs, size=size):
                return random.choices(block(c, count, xs, depth + 1)[-3:], k=size)

            if kind == 6:
                bit = b.binary("BITWISE_AND", count, scalar(b, random.randint(1, 3)))
                maps += b.cond_if(*positive(b, bit), [count, *operands], inner, inner)
            else:
                start = count if kind == 7 else scalar(b, random.randint(0, 2))
                maps += b.while_loop(
                    [start, *operands], positive, lambda c, n, *xs: [less_one(c, n), *inner(c, n, *xs)]
                )[1:]
        return maps

    count = net.input([], "int32")
    maps = [net.input(shape) for _ in range(random.randint(1, 2))]
    for _ in range(2):
        maps = block(net, count, maps, 0)
    return maps[-3:]
