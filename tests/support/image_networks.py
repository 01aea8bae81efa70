"""Random networks with feature maps large enough for the scheduler to cascade, branches included."""

from random import Random

from tests.support.tflite_builder import Net


def image_network(seed):
    random = Random(seed)
    net = Net(seed)
    dtype = random.choice(["int8", "int8", "int8", "int16"])
    rows = 1 if random.random() < 0.15 else random.randint(5, 48)
    x = net.input((1, rows, random.randint(4, 40) * (8 if rows == 1 else 1), random.choice([1, 3, 8, 20])), dtype)
    earlier, outputs = [x], []
    for _ in range(random.randint(2, 9)):
        x = random.choice(_BLOCKS)(net, random, x, earlier)
        earlier.append(x)
        if random.random() < 0.07:
            outputs.append(x)
    return net.build(*(y for y in outputs if y is not x), x)


def _width(random):
    return random.choice([4, 8, 16, 16, 24, 32, 32, 40, 64, 96])


def _conv(net, random, x, _):
    stride = random.choice([1, 1, 2, 3])
    dilation = random.choice([1, 1, 2]) if stride == 1 else 1
    kernel = random.randint(1, 5)
    fits = min(x.shape[1:3]) > kernel * dilation
    return net.conv(x, _width(random), kernel, stride, dilation, "VALID" if fits and random.random() < 0.4 else "SAME")


def _inverted_residual(net, random, x, _):
    wide = net.depthwise(net.conv(x, _width(random), 1, activation="RELU"), random.choice([3, 5]))
    return net.binary("ADD", *random.sample([x, net.conv(wide, x.shape[-1], 1)], 2))


def _branches(net, random, x, _):
    parts = [x, net.conv(x, _width(random), 3), net.pool("MAX_POOL_2D", x, 3, 1, "SAME")]
    alike = [part if part.scale == x.scale else net.quantize(part, scale=x.scale, zero=x.zero) for part in parts]
    return net.concat(random.sample(alike, random.randint(2, 3)))


def _pool(net, random, x, _):
    return net.pool(random.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), x, random.randint(2, 3), 2, "SAME")


def _enlarge(net, random, x, _):
    if max(x.shape[1:3]) > 32:
        return net.unary("TANH", x)
    if random.random() < 0.5:
        return net.transpose_conv(x, _width(random), random.randint(2, 4), 2, random.choice(["SAME", "VALID"]))
    return net.resize("RESIZE_NEAREST_NEIGHBOR", x, (2 * x.shape[1], 2 * x.shape[2]))


def _long_skip(net, random, x, earlier):
    partner = random.choice([y for y in earlier if y.shape[1:3] == x.shape[1:3]])
    return net.binary(random.choice(["MUL", "SUB"]), net.conv(x, partner.shape[-1], 3), partner)


def _gate(net, random, x, _):
    return net.binary("MUL", x, net.unary("LOGISTIC", net.reduce("MEAN", x, (1, 2), keep=True)))


_BLOCKS = (_conv, _conv, _conv, _inverted_residual, _inverted_residual, _branches, _pool, _enlarge, _long_skip, _gate)
