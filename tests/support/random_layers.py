"""One random use of each operator, for the generator of random graphs.

A layer takes the Grower and a tensor, and returns one tensor or several. It may raise Unfit to decline.
"""

import math

import numpy as np

from tests.support.tflite_builder import COMPARISONS, QUANTISED, half_range, middle

BYTES = ("int8", "uint8")
SIGNED = ("int8", "int16")
NUMBERS = (*QUANTISED, "int32")
LAYERS = {}  # By name: the function, the types that it takes, and how often it is picked.


class Unfit(Exception):
    pass


def layer(*names, types=QUANTISED, weight=1):
    def register(function):
        for name in names or [function.__name__.upper()]:
            LAYERS[name] = ((lambda g, x, name=name: function(g, x, name)) if names else function, types, weight)
        return function

    return register


def window(g, x, most_taps=11, dilates=True):
    padding = g.pick("SAME", "SAME", "VALID")
    square = g.chance(0.6)
    draws = [(g.small(1, most_taps, 3), g.small(1, 5, 2), g.small(1, 4, 1) if dilates else 1) for _ in range(2)]
    kernel, stride, dilation = zip(*(draws[:1] * 2 if square else draws))
    if any((taps - 1) * spacing >= size for taps, spacing, size in zip(kernel, dilation, x.shape[1:])):
        padding = "SAME"
    return {"kernel": kernel, "stride": stride, "padding": padding, "activation": g.activation()} | (
        {"dilation": dilation} if dilates else {}
    )


def bias(g, x, narrow=True):
    """TFLite Micro's int16 depthwise and transposed convolutions read any bias as int64."""
    if x.dtype != "uint8" and g.chance(0.15):
        return False
    return "int32" if narrow and g.chance(0.3) else True


@layer(weight=10)
def conv_2d(g, x):
    x = g.image(x)
    groups = g.pick(*(n for n in range(1, 9) if x.shape[3] % n == 0)) if g.chance(0.15) else 1
    options = window(g, x) if g.chance(0.65) else {"kernel": 1, "activation": g.activation()}
    channels = groups * g.size(40 // groups)
    y = g.net.conv(x, channels, groups=groups, per_channel=g.chance(0.8), bias=bias(g, x), **options)
    if g.chance(0.1):  # The same weights again.
        operator = g.net.graph.operators[-1]
        filters = [g.tensor(number) for number in operator.inputs[1:]]
        return [y, g.net.conv(x, channels, groups=groups, filters=filters, **(options | {"activation": "RELU"}))]
    return y


@layer(weight=6)
def depthwise_conv_2d(g, x):
    x = g.image(x)
    return g.net.depthwise(x, multiplier=g.small(1, 5, 1), bias=bias(g, x, False), **window(g, x))


@layer(weight=2)
def transpose_conv(g, x):
    x, options = g.image(x), {"padding": g.pick("SAME", "VALID"), "activation": g.activation()}
    kernel, stride = (g.small(1, 6, 3), g.small(1, 6, 3)), (g.small(1, 4, 2), g.small(1, 4, 2))
    return g.net.transpose_conv(x, g.size(20), kernel, stride, bias=bias(g, x, False), **options)


@layer(weight=4)
def fully_connected(g, x):
    x = g.net.reshape(x, (1, -1)) if math.prod(x.shape) < 2000 and g.chance(0.3) else x
    return g.net.dense(x, g.size(48), g.activation(), per_channel=g.chance(0.5), bias=bias(g, x))


@layer(types=SIGNED, weight=2)
def batch_matmul(g, x):
    x, flip_a, flip_b = g.ranked(x, 2, 5), g.chance(0.3), g.chance(0.4)
    matrix = (x.shape[-2 if flip_a else -1], g.size(20))
    batch = g.broadcastable(x.shape[:-2]) if g.chance(0.7) else ()
    other = x if flip_a != flip_b and g.chance(0.3) else g.partner(x, batch + matrix[:: -1 if flip_b else 1])
    return g.net.matmul(x, other, flip_a, flip_b)


@layer("AVERAGE_POOL_2D", "MAX_POOL_2D", weight=3)
def pool(g, x, kind):
    x = g.image(x)
    return g.net.pool(kind, x, x.shape[1:3]) if g.chance(0.2) else g.net.pool(kind, x, **window(g, x, 12, False))


@layer("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def reduce(g, x, kind):
    axes = [axis - len(x.shape) * g.chance(0.2) for axis in g.some(range(len(x.shape)))]
    return g.net.reduce(kind, x, axes, keep=len(axes) == len(x.shape) or g.chance(0.5))


@layer("ARG_MAX", "ARG_MIN", types=BYTES)
def arg_max(g, x, kind):
    x = g.ranked(x, 2, 6)
    return g.net.arg_max(x, g.axis(x), g.pick("int32", "int32", "int64"), kind)


def operands(g, x, **options):
    pair = [x, g.partner(x, g.broadcastable(x.shape), **options)]
    return pair[::-1] if g.chance(0.4) else pair


@layer("ADD", "SUB", "MUL", types=NUMBERS, weight=4)
def arithmetic(g, x, kind):
    if x.dtype == "int32":  # Bounded, as TFLite's int32 arithmetic must not overflow.
        x = g.net.binary("MAXIMUM", g.net.binary("MINIMUM", x, g.net.constant([999])), g.net.constant([-999]))
        return g.net.binary(kind, x, g.net.random_constant(g.broadcastable(x.shape), x), g.activation())
    return g.net.binary(kind, *operands(g, x), g.activation())


@layer("MAXIMUM", "MINIMUM", types=NUMBERS)
def extreme(g, x, kind):
    return g.net.binary(kind, *operands(g, g.ranked(x, 1, 5), same_scale=g.chance(0.8)))


@layer(types=SIGNED)
def squared_difference(g, x):
    return g.net.binary("SQUARED_DIFFERENCE", *operands(g, g.ranked(x, 1, 4)))


@layer(types=NUMBERS)
def div(g, x):
    x = g.ranked(x, 1, 4)
    shape = g.broadcastable(x.shape)
    data = g.net.random.integers(20, 100, shape) * g.net.random.choice([-1, 1], shape) + middle(x.dtype)
    # With a coarser result, TFLite shifts by more than 31.
    scale = x.scale and 1 / g.between(33, 100)
    return g.net.binary("DIV", x, g.net.constant(data, x.dtype, x.scale, middle(x.dtype)), g.activation(), scale=scale)


@layer(types=("int8",))
def add_n(g, x):
    parts = [x, *(g.partner(x, x.shape, same_scale=True) for _ in range(g.between(1, 4)))]
    return g.net.scaled("ADD_N", parts, x.shape, 2 * x.reach)


@layer(types=BYTES)
def prelu(g, x):
    x = g.ranked(x, 1, 4)
    shape = x.shape[-1:] if g.chance(0.6) else tuple(size if g.chance(0.5) else 1 for size in x.shape)
    return g.net.binary(
        "PRELU", x, g.net.random_constant(shape, x._replace(scale=0.004, zero=g.net.some_zero(x.dtype)))
    )


@layer("RELU", "RELU6", "LOGISTIC", "TANH", weight=2)
@layer("HARD_SWISH", "RELU_0_TO_1", "RELU_N1_TO_1", "L2_NORMALIZATION", types=BYTES)
@layer("ABS", "NEG", "EXP", "LOG", types=SIGNED)
@layer("ELU", "LOG_SOFTMAX", types=("int8",))
def unary(g, x, kind):
    x = g.ranked(x, 1, 4) if kind == "L2_NORMALIZATION" else x
    return g.net.unary(kind, x, **({"scale": x.scale, "zero": x.zero} if kind[:4] == "RELU" and g.chance(0.5) else {}))


@layer("RSQRT", "SQRT", types=SIGNED)
def root(g, x, kind):
    return g.net.unary(kind, g.net.unary("ABS", x))


@layer(weight=2)
def leaky_relu(g, x):
    same = {"scale": x.scale} if g.chance(0.4) else {}
    return g.net.unary("LEAKY_RELU", x, alpha=g.pick(0.1, 0.3, 0.01, 0.5, 1.5, -0.25, 0.0), **same)


@layer()
def gelu(g, x):
    return g.net.unary("GELU", x, approximate=g.chance(0.5))


@layer(weight=2)
def softmax(g, x):
    wide = {"dtype": "int16", "scale": 2**-16, "zero": -32768} if x.dtype == "int8" and g.chance(0.1) else {}
    if x.shape[-1] > 400:  # Past that, TFLite shifts by more than 31 on flat rows.
        raise Unfit
    y = g.net.softmax(x, g.pick(1.0, 1.0, 0.5, 2.0), **wide)
    return g.net.quantize(y, "int8") if wide else y


@layer(weight=3)
def quantize(g, x):
    return g.net.quantize(x, g.pick(x.dtype, x.dtype, "int8", "int16" if x.dtype == "int16" else "uint8", "int16"))


@layer(types=NUMBERS)
def cast(g, x):
    dtype = g.pick(*NUMBERS)
    return g.net.op("CAST", [x], dtype=dtype, scale=None if dtype == "int32" else 4 / half_range(dtype))


@layer(types=NUMBERS, weight=4)
def reshape(g, x):
    return g.net.reshape(x, g.factors(math.prod(x.shape), g.small(1, 6, 4)))


@layer(types=NUMBERS, weight=4)
def transpose(g, x):
    x = g.ranked(x, 2, 6)
    return g.net.transpose(x, g.shuffled(range(len(x.shape))))


@layer(types=NUMBERS, weight=5)
def concatenation(g, x):
    axis = -1 if g.chance(0.5) else g.axis(x)
    parts = [x]
    for _ in range(g.small(1, 4, 1)):
        shape = list(x.shape)
        shape[axis] = shape[axis] if g.chance(0.6) else g.size(20)
        parts.append(g.partner(x, tuple(shape), same_scale=x.dtype != "uint8" or g.chance(0.7)))
    return g.net.concat(g.shuffled(parts), axis)


@layer(types=NUMBERS)
def pack(g, x):
    x = g.ranked(x, 1, 5)
    parts = [x, *(g.partner(x, x.shape, same_scale=True) for _ in range(g.between(0, 3)))]
    return g.net.pack(parts, g.between(0, len(x.shape)))


@layer(types=NUMBERS)
def unpack(g, x):
    x = g.ranked(x, 2, 6)
    if x.shape[axis := g.axis(x)] > 6:
        raise Unfit
    return g.net.unpack(x, axis)


@layer(types=NUMBERS, weight=2)
def split(g, x):
    size = x.shape[axis := g.axis(x)]
    if g.chance(0.5):
        return g.net.split(x, g.pick(*(n for n in (1, 2, 2, 3, 4) if size % n == 0)), axis)
    cuts = sorted({g.between(1, size) for _ in range(g.between(1, 3))} | {0, size})
    return g.net.split(x, np.diff(cuts).tolist(), axis)


@layer("SLICE", types=NUMBERS, weight=2)
def slice_by_size(g, x, _):
    x = g.ranked(x, 1, 5)
    begin = [g.between(0, size - 1) if g.chance(0.5) else 0 for size in x.shape]
    return g.net.slice(x, begin, [g.between(1, n - at) if g.chance(0.4) else -1 for n, at in zip(x.shape, begin)])


@layer(types=NUMBERS, weight=3)
def strided_slice(g, x):
    x = g.ranked(x, 1, 4)

    def key(size):
        start, step = g.between(0, size - 1), g.pick(1, 1, 1, 2, 3, -1, -2)
        stop = g.between(start + 1, size + 2) if step > 0 else g.between(0, start) - 1
        first = None if g.chance(0.4) else start - size * g.chance(0.2)
        return g.pick(slice(None), slice(None), slice(first, None if stop < 0 or g.chance(0.4) else stop, step))

    keys = [key(size) for size in x.shape]
    if len(keys) > 1 and g.chance(0.2):
        keys[axis] = g.between(0, x.shape[axis := g.between(0, len(keys) - 1)] - 1)
    return g.net.index(x, *keys)


@layer(types=NUMBERS)
def reverse_v2(g, x):
    return g.net.op("REVERSE_V2", [x, [g.axis(x) % len(x.shape)]])


@layer(types=NUMBERS, weight=4)
def pad(g, x):
    x = g.ranked(x, 1, 5)
    spatial = len(x.shape) == 4 and g.chance(0.6)
    amounts = [[g.small(0, 9, 1), g.small(0, 9, 1)] if spatial or g.chance(0.4) else [0, 0] for _ in x.shape]
    if spatial:
        amounts[0] = amounts[3] = [0, 0]
    return g.net.pad(x, amounts, g.between(0, 100) if g.chance(0.25) else None)


@layer(types=NUMBERS)
def mirror_pad(g, x):
    x, mode = g.ranked(x, 1, 5), g.pick("REFLECT", "SYMMETRIC")
    most = [min(4, size - (mode == "REFLECT")) * g.chance(0.6) for size in x.shape]
    return g.net.pad(x, [[g.between(0, n), g.between(0, n)] for n in most], mode=mode)


@layer("TILE", "BROADCAST_TO", types=NUMBERS)
def repeat(g, x, kind):
    x = g.ranked(x, 1, 5)
    counts = [g.small(1, 5, 2) if (kind == "TILE" or size == 1) and g.chance(0.6) else 1 for size in x.shape]
    shape = np.multiply(x.shape, counts).tolist()
    return g.net.op(kind, [x, counts if kind == "TILE" else shape], shape)


@layer(types=NUMBERS, weight=2)
def gather(g, x):
    x = g.ranked(x, 1, 5)
    size = x.shape[axis := g.axis(x)]
    regular = list(range(g.between(0, size - 1), size, g.between(1, 3)))
    scattered = g.net.random.integers(0, size, [g.size(8) for _ in range(g.small(1, 2, 1))]).tolist()
    return g.net.gather(x, g.pick(regular, scattered), axis)


@layer(types=("int8",))
def gather_by_position(g, x):
    x = g.ranked(x, 2, 3)
    axis = g.axis(x)
    return g.net.gather(x, g.net.arg_max(x, axis), axis)


@layer(types=("int8", "int32"))
def gather_nd(g, x):
    x = g.ranked(x, 1, 5)
    depth, count = g.between(1, len(x.shape)), g.size(6)
    points = g.net.random.integers(0, x.shape[:depth], (count, depth)).tolist()
    return g.net.op("GATHER_ND", [x, points], (count, *x.shape[depth:]))


@layer(types=("int8", "uint8", "int32"))
def scatter_nd(g, x):
    shape = (x.shape[0] + g.between(0, 4), *x.shape[1:])
    rows = g.net.constant([[row] for row in g.shuffled(range(shape[0]))[: x.shape[0]]])
    return g.net.emit("SCATTER_ND", [rows, x, shape], [g.net.like(x, shape)])[0]


@layer(types=SIGNED)
def dynamic_update_slice(g, x):
    patch = g.partner(x, tuple(g.pick(size, g.between(1, size)) for size in x.shape), same_scale=True)
    return g.net.op("DYNAMIC_UPDATE_SLICE", [x, patch, [g.between(0, size) for size in x.shape]])


@layer("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR", weight=2)
def resize(g, x, kind):
    x, mode = g.image(x), g.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    factors = [g.small(1, 5, 2)] * 2 if g.chance(0.7) else [g.between(1, 4), g.between(1, 4)]
    size = [(n - 1) * k + 1 if "alignCorners" in mode else n * k for n, k in zip(x.shape[1:], factors)]
    return g.net.resize(kind, x, [g.size(20), g.size(20)] if g.chance(0.15) else size, **mode)


@layer(types=(*BYTES, "int32"))
def depth_to_space(g, x):
    block = g.small(1, 4, 2)
    x = g.multiples(g.image(x), (1, 1, 1, block * block))
    shape = (x.shape[0], x.shape[1] * block, x.shape[2] * block, x.shape[3] // block**2)
    return g.net.op("DEPTH_TO_SPACE", [x], shape, blockSize=block)


@layer(types=(*BYTES, "int32"))
def space_to_depth(g, x):
    block = g.small(1, 4, 2)
    x = g.multiples(g.image(x), (1, block, block, 1))
    shape = (x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3] * block**2)
    return g.net.op("SPACE_TO_DEPTH", [x], shape, blockSize=block)


@layer(types=BYTES)
def space_to_batch_nd(g, x):
    """With its inverse, and mostly a convolution between them."""
    x, blocks, taps = g.image(x), [g.between(1, 3), g.between(1, 3)], g.pick(1, 2, 3, 3)
    reach = [(taps - 1) * block for block in blocks]
    extra = [-size % block for size, block in zip(x.shape[1:], blocks)]
    margins = [[n // 2, n - n // 2 + more] for n, more in zip(reach, extra)]
    sizes = [(size + sum(margin)) // block for size, margin, block in zip(x.shape[1:], margins, blocks)]
    shape = x.shape
    if x.dtype == "int8":  # TFLite Micro leaves the padding's value unset.
        x, margins = g.net.pad(x, [[0, 0], *margins, [0, 0]]), [[0, 0], [0, 0]]
    y = g.net.op("SPACE_TO_BATCH_ND", [x, blocks, margins], (x.shape[0] * math.prod(blocks), *sizes, x.shape[3]))
    if taps > 1:
        y = (
            g.net.conv(y, g.size(20), taps, padding="VALID")
            if g.chance(0.5)
            else g.net.depthwise(y, taps, padding="VALID")
        )
    return g.net.op("BATCH_TO_SPACE_ND", [y, blocks, [[0, more] for more in extra]], (*shape[:3], y.shape[3]))


@layer(types=SIGNED)
def lstm(g, x):
    x, time_major = g.ranked(x, 3, 3), g.chance(0.4)
    if x.shape[not time_major] > 6:
        x = g.net.slice(x, [0, 0, 0], [3, -1, -1] if time_major else [-1, 3, -1])
    return g.net.lstm(x, g.size(20), time_major, g.pick(0.0, 10.0, 0.7), 2.0 ** g.between(-15, -10))


@layer(types=("int8",), weight=0.3)
def lstm_variant(g, x):
    x = g.ranked(x, 3, 3)
    x, forms = g.net.slice(x, [0, 0, 0], [min(n, 2) for n in x.shape[:2]] + [-1]), g.some(range(4))
    options = {"coupled": 0 in forms, "peephole": 1 in forms, "layer_norm": 2 in forms}
    units = g.size(20)
    options["projection"] = g.size(units) * (3 in forms)
    return g.net.lstm(x, units, g.chance(0.4), g.pick(0.0, 0.7), 2.0 ** g.between(-13, -9), **options)


@layer(types=("int8",))
def svdf(g, x):
    return g.net.svdf(g.ranked(x, 2, 2), g.size(20), g.size(10), g.between(1, 3), g.pick("int8", "int16"))


@layer(types=SIGNED)
def streaming(g, x):
    """The last few rows of each invocation are kept in a resource variable, and joined to the next."""
    axis = g.axis(x) % len(x.shape)
    rows = g.between(1, 5)
    shape = (*x.shape[:axis], rows, *x.shape[axis + 1 :])
    start = np.full(shape, g.pick(x.zero, x.zero, 0, 5)) if g.chance(0.9) else g.net.random.integers(-9, 9, shape)
    handle = g.variable(x, start)
    joined = g.net.concat([g.net.emit("READ_VARIABLE", [handle], [g.net.like(x, shape)])[0], x], axis)
    g.net.emit("ASSIGN_VARIABLE", [handle, g.net.split(joined, [x.shape[axis], rows], axis)[1]], [])
    return joined


@layer(types=("int8", "int16", "int32"), weight=2)
def select(g, x):
    x = g.ranked(x, 1, 4)
    x = g.net.quantize(x, scale=0.5) if (x.scale or 0) >= 1 else x
    # TFLite Micro's int16 GREATER is never true.
    kinds = [kind for kind in COMPARISONS if (kind, x.dtype) != ("GREATER", "int16")]
    mask = g.net.binary(g.pick(*kinds), *operands(g, x, same_scale=x.dtype != "int8"))
    if g.chance(0.3):
        mask = g.net.op("LOGICAL_NOT", [mask])
    if g.chance(0.3):
        other = g.net.binary("LESS", x, g.partner(x, x.shape, same_scale=True))
        mask = g.net.binary(g.pick("LOGICAL_AND", "LOGICAL_OR"), mask, other)
    if g.chance(0.2):
        mask = g.net.reduce(g.pick("REDUCE_ANY", "REDUCE_ALL"), mask, [g.axis(mask)], keep=True)
    y = g.net.like(x, np.broadcast_shapes(mask.shape, x.shape))
    chosen = g.net.emit("SELECT_V2", [mask, x, g.partner(x, x.shape, same_scale=True)], [y])
    return [*chosen, mask] if g.chance(0.3) else chosen


@layer(types=("int8",))
def float_island(g, x):
    x = g.ranked(x, 1, 4)
    y = g.net.dequantize(x)
    if g.chance(0.2):
        return g.net.quantize(g.net.binary("MUL", y, g.net.dequantize(g.partner(x, g.broadcastable(x.shape)))), "int8")
    for _ in range(g.between(0, 3)):
        if g.chance(0.3):
            y = g.net.transpose(y, g.shuffled(range(len(y.shape))))
        elif g.chance(0.5):
            y = g.net.op(g.pick("SIN", "COS", "ABS", "NEG", "FLOOR", "CEIL", "ROUND", "TANH", "LOGISTIC", "RELU"), [y])
        else:
            other = g.net.constant(np.float32([g.between(1, 20) / 10]))
            y = g.net.binary(g.pick("ADD", "SUB", "MUL", "DIV", "MAXIMUM"), y, other)
    return g.net.quantize(y, "int8")


@layer(types=SIGNED, weight=3)
def on_the_cpu(g, x):
    x = g.ranked(x, 1, 4)
    offsets = g.net.constant(g.net.random.normal(0, x.reach / 8, (2, *x.shape[1:])).astype(np.float32))
    y = g.net.binary("ADD", g.net.dequantize(g.net.slice(x, [0] * len(x.shape), [1, *x.shape[1:]])), offsets)
    return g.net.quantize(y, x.dtype, scale=x.scale)


@layer(weight=2)
def residual_block(g, x):
    x = g.image(x)
    y = g.net.conv(x, g.size(g.pick(24, 96)), g.pick(1, 1, 3), activation=g.activation())
    if g.chance(0.3):
        y = g.net.depthwise(g.net.pad(y, [[0, 0], [1, 1], [1, 1], [0, 0]]), padding="VALID", activation="RELU6")
    else:
        y = g.net.depthwise(y, g.pick(3, 3, 5), activation=g.activation())
    if g.chance(0.25):
        y = g.net.binary("MUL", y, g.net.unary("LOGISTIC", y))
    if g.chance(0.25):
        gate = g.net.conv(g.net.reduce("MEAN", y, [1, 2], keep=True), y.shape[3], 1)
        y = g.net.binary("MUL", y, g.net.unary("LOGISTIC", gate))
    return g.net.binary("ADD", *g.shuffled([x, g.net.conv(y, x.shape[3], 1)]))


@layer()
def shuffle_block(g, x):
    x = g.multiples(g.image(x), (1, 1, 1, 2))
    kept, worked = g.net.split(x, 2)
    worked = g.net.conv(g.net.depthwise(worked), kept.shape[3], 1, scale=kept.scale, zero=kept.zero)
    pairs = g.net.reshape(g.net.concat([kept, worked]), (*x.shape[:3], 2, -1))
    return g.net.reshape(g.net.transpose(pairs, [0, 1, 2, 4, 3]), x.shape)


@layer(types=SIGNED)
def attention(g, x):
    x, heads, depth = g.ranked(x, 3, 3), g.between(1, 3), g.size(12)
    if x.shape[1] > 100:
        raise Unfit
    centred = g.net.binary("SUB", x, mean := g.net.reduce("MEAN", x, [2], keep=True))
    variance = g.net.reduce("MEAN", g.net.binary("SQUARED_DIFFERENCE", x, mean), [2], keep=True)
    x = g.net.binary("MUL", centred, g.net.unary("RSQRT", g.net.unary("ABS", variance)))
    queries, keys, values = (
        g.net.transpose(g.net.reshape(g.net.dense(x, heads * depth), (*x.shape[:2], heads, depth)), [0, 2, 1, 3])
        for _ in range(3)
    )
    mixed = g.net.matmul(g.net.softmax(g.net.matmul(queries, keys, adjY=True)), values)
    return g.net.reshape(g.net.transpose(mixed, [0, 2, 1, 3]), (*x.shape[:2], -1))


@layer(types=SIGNED, weight=0.7)
def while_loop(g, x):
    x = g.image(x)
    carried = [g.net.constant(0), x]
    test, body = g.net.subgraph(), g.net.subgraph()
    (count, _), (time, y) = ([net.input(*each[1:]) for each in carried] for net in (test, body))
    test.finish(test.binary("LESS", count, test.constant(g.between(0, 3))))
    y = body.conv(body.depthwise(y), x.shape[3], 1, scale=x.scale, zero=x.zero)
    body.finish(body.binary("ADD", time, body.constant(1)), y)
    results = [g.net.like(each) for each in carried]
    return g.net.emit("WHILE", carried, results, condSubgraphIndex=test.number, bodySubgraphIndex=body.number)[1]
