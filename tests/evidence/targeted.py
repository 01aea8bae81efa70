"""Models that lead Vela to features that random ones seldom reach, or reach only where Vela is not exact."""

from itertools import product

from tests.evidence.cases import tflite_case, tosa_case
from tests.support.tflite_builder import COMPARISONS, Net
from tests.support.tosa_builder import Tosa

_AFTER_A_CONVOLUTION = {
    "max-pool-and-table": lambda net, x: net.unary("LOGISTIC", net.pool("MAX_POOL_2D", x)),
    "large-strided-average": lambda net, x: net.pool("AVERAGE_POOL_2D", x, 10, 2),
    "argmax-across": lambda net, x: net.arg_max(x, 2),
}


def _sum_of_channels(dtype, kind):
    """Vela rounds a sum once and the reference twice, which is the same for a small shift."""
    net = Net()
    x = net.input((1, 3, 4, 24), dtype, scale=1 / 64)
    return net.build(net.reduce(kind, x, [3], keep=True, scale=1 / 48))


def _int16_zero_points(source, result):
    net = Net()
    return net.build(net.quantize(net.input((1, 4, 4, 8), source, zero=9), result, zero=-7))


def _cascade(channels, through):
    """Tall maps, so that the smallest schedule keeps rings."""
    net = Net()
    x = net.conv(net.input((1, 64, 24, 3)), channels)
    if through == "slice":
        x = net.op("SLICE", [x, [0, 0, 0, 1], [1, 64, 24, channels - 1]], (1, 64, 24, channels - 1))
    if through == "reshape":
        x = net.reshape(x, (1, 64, 12, 2 * channels))
    if through == "sum":
        return net.build(net.reduce("SUM", x, [3], keep=True, scale=x.scale))
    return net.build(net.conv(net.depthwise(x), 2, stride=2))


def _sparse_convolution(kernel):
    net = Net()
    x = net.input((1, 8, 8, 64))
    data = net.random.integers(-127, 128, (32, kernel, kernel, 64))
    data[..., ::2] = 0
    weights = net.constant(data, "int8", 1 / 2000)
    return net.build(net.conv(x, 32, filters=(weights, None)))


def doubling_cases():
    """Vela's Python core resizes with upscaling, and with four tiles for half-pixel centres."""
    for dtype, centres in product(("int8", "int16"), (False, True)):
        net = Net()
        y = net.resize("RESIZE_BILINEAR", net.input((1, 5, 6, 8), dtype), (10, 12), halfPixelCenters=centres)
        yield tflite_case(f"doubling-{dtype}-{centres}".lower(), net.build(y))


def _either_sum(net):
    a, b, condition = net.input([2, 3], "int32"), net.input([2, 3], "int32"), net.input([], "bool")
    branches = [lambda block, x, y, kind=kind: [block.binary(kind, x, y)] for kind in ("ADD", "SUB")]
    return net.cond_if(condition, [a, b], *branches)


def _tosa_operation(net, kind, source):
    """Up to its RESCALE."""
    x, zeros = net.input([1, 5, 6, 8], source), (3 * (source == "int8" and kind != "SUM"), 0)
    if kind in ("CONV2D", "DEPTHWISE_CONV2D"):
        return net.sums(x, net.noise([4, 3, 3, 8] if kind == "CONV2D" else [3, 3, 8, 1]), kind)
    if kind == "MATMUL":
        operands = net.reshape(x, [1, 30, 8]), net.input([1, 8, 7], source), *[net.constant([0], source)] * 2
        return net.op(kind, operands, [1, 30, 7], "int32" if source == "int8" else "int48")
    wide = net.rescale(x, "int32", zeros=zeros)
    if kind == "SUM":
        return net.reduce(kind, wide, 3)
    return net.binary(kind, wide, net.rescale(net.input(x.shape, source), "int32", zeros=zeros))


def _fused_cases():
    """Vela folds a RESCALE to any type, and a move after it, into the operation before."""
    kinds, types = ("CONV2D", "DEPTHWISE_CONV2D", "MATMUL", "SUM", "ADD", "SUB", "MUL"), ("int8", "int16", "int32")
    for kind, source, result, rounding in product(kinds, types[:2], types, ("SINGLE_ROUND", "DOUBLE_ROUND")):
        net = Tosa()
        sums = _tosa_operation(net, kind, source)
        if rounding == "SINGLE_ROUND" or sums.type != "int48":
            y = net.rescale(sums, result, 0.0013, rounding=rounding)
            yield tosa_case(f"{kind}-{source}-{result}-{rounding}".lower(), net, y)
    for kind, axis in product(kinds[:2] + kinds[4:5], (1, 2, 3)):
        net = Tosa()
        y = net.rescale(_tosa_operation(net, kind, "int8"), "int8", 0.0013)
        yield tosa_case(f"{kind}-reversed-{axis}".lower(), net, net.op("REVERSE", [y], axis=axis))
    for source, result in product(("int8", "int16", "int32", "int48"), types):
        net = Tosa()
        y = net.rescale(net.input([1, 3, 4, 5], source), result, [0.01, 0.02, 0.3, 0.04, 0.5])
        yield tosa_case(f"rescale-{source}-{result}", net, y, most=1 << 30)


def targeted_cases():
    yield from _fused_cases()
    for kind, dtype in product(COMPARISONS, ("int8", "int16", "int32")):
        net, scales = Net(), [None, None] if dtype == "int32" else [1 / 32, 3 / 128]  # Nothing is rounded with these.
        y = net.binary(kind, *[net.input((1, 4, 5, 6), dtype, scale) for scale in scales])
        yield tflite_case(f"{kind.lower()}-{dtype}", net.build(y))
    net = Net()
    yield tflite_case(
        "less-one-scale", net.build(net.binary("LESS", *[net.input((9, 9), "int16", 1 / 32) for _ in "ab"]))
    )
    net = Net()
    sums = net.reduce("SUM", net.input((1, 3, 4, 24), "int16", 1 / 4096), [3], keep=True, scale=1 / 2048)
    yield tflite_case("sum-and-table", net.build(net.unary("EXP", sums)))
    for name, make in _AFTER_A_CONVOLUTION.items():
        net = Net()
        yield tflite_case(name, net.build(make(net, net.conv(net.input((1, 20, 20, 8)), 32))))
    net = Tosa()
    yield tosa_case("either-sum", net, *_either_sum(net), most=1000)
    for dtype in ("int8", "int16"):
        for kind in ("SUM", "MEAN"):
            yield tflite_case(f"channel-{kind.lower()}-{dtype}", _sum_of_channels(dtype, kind))
    for source, result in (("int16", "int8"), ("int8", "int16"), ("int16", "int16")):
        yield tflite_case(f"zero-points-{source}-{result}", _int16_zero_points(source, result))
    for channels in (5, 32):
        for through in ("nothing", "slice", "reshape", "sum"):
            yield tflite_case(f"cascade-{channels}-{through}", _cascade(channels, through))
    for kernel in (1, 3):
        yield tflite_case(f"sparse-{kernel}", _sparse_convolution(kernel))
