"""Each limit, from both sides, and the sizes beyond the hardware's that are no limit."""

from dataclasses import replace

import numpy as np
import pytest

from carina.graph.ir import Origin
from carina.graph.ops import BinaryKind, Conv, Fold
from carina.lowering import lower
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, UINT16
from carina.numerics.window import POINT, Axis, Window
from tests.support.lowered import Sketch, assert_lowers_exactly, refused_limits, target_named


def dense(weights, bias=0, dtype=INT8, result=None, stage=None):
    net, weights = Sketch(), np.array(weights, INT16).reshape(1, 1, 1, -1)
    x, result = net.input(weights.shape, dtype), result or dtype
    stage = stage or Stage.of(result, Scale(1, 26 if bias else 8, Rounding.NATURAL))
    return net.graph(net.add(Conv, (1, 1, 1, 1), result, x, 0, weights, np.array([bias]), POINT, 1, stage))


def rescaled(dtype, scale, result=INT8):
    net = Sketch()
    return net.graph(net.rescale(net.input((64,), dtype), result, Stage.of(result, scale)))


def multiplied(dtype):
    net = Sketch()
    return net.graph(net.binary(BinaryKind.MUL, net.input((64,), dtype), net.input((64,), dtype), INT64))


def batched(count):
    net = Sketch()
    return net.graph(net.pool(net.input((count, 2, 2, 1)), Fold.MAX, Window(Axis(3, 1, 1, 1, 1))))


def summed(size):
    net = Sketch()
    return net.graph(net.reduce(Fold.SUM, net.input((2, size)), [1], INT32))


@pytest.mark.parametrize(
    ("limit", "within", "beyond"),
    [
        ("weight-range", lambda: dense([255, -255]), lambda: dense([1, -256])),
        ("weight-sum", lambda: dense([254] * 32768), lambda: dense([254] * 32768 + [1])),
        ("bias-range", lambda: dense([9], -(1 << 39), INT16), lambda: dense([9], 1 << 39, INT16)),
        ("depth", lambda: dense([1] * 65536), lambda: dense([1] * 65537)),
        (
            "accumulator",
            lambda: dense([255] * 257, 0, INT16, INT64, Stage.of(INT64)),
            lambda: dense([255] * 258, 0, INT16, INT64, Stage.of(INT64)),
        ),
        ("accumulator", lambda: multiplied(INT16), lambda: multiplied(INT32)),
        (
            "accumulator",
            lambda: rescaled(INT32, Scale(3, 2, Rounding.NATURAL), INT64),
            lambda: rescaled(INT32, Scale(5, 2, Rounding.NATURAL), INT64),
        ),
        (
            "scale",
            lambda: rescaled(INT32, Scale(1, 25, Rounding.FLOOR)),
            lambda: rescaled(INT32, Scale(3, 25, Rounding.FLOOR)),
        ),
        (
            "element-type",
            lambda: rescaled(INT32, Scale(1, 25, Rounding.NATURAL)),
            lambda: rescaled(INT64, Scale(1, 25, Rounding.NATURAL)),
        ),
        (
            "element-type",
            lambda: rescaled(INT16, Scale(1, 8, Rounding.NATURAL)),
            lambda: rescaled(UINT16, Scale(1, 8, Rounding.NATURAL)),
        ),
        ("empty-tensor", lambda: summed(1), lambda: summed(0)),
    ],
)
def test_a_limit_refuses_only_what_is_beyond_it(limit, within, beyond):
    assert_lowers_exactly(within())
    assert refused_limits(beyond()) == [limit]


def test_an_operator_may_take_only_so_many_kernels():
    assert refused_limits(batched(16384)) == []
    assert refused_limits(batched(16385)) == ["operation-count"]


def test_every_refused_operator_is_reported_at_once():
    net = Sketch()
    x = net.input((1, 4, 4, 8))
    for position in range(3):
        net.origin = Origin(0, position, "CONV_2D", "")
        x = net.conv(x, 8)
        if position != 1:
            net.nodes[-1] = replace(net.nodes[-1], weights=net.nodes[-1].weights * 3)
    refused = lower(net.graph(x), target_named("ethos-u55-128"))
    assert [origin.position for origin in refused.operators] == [0, 2]


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 1, 400, 2), Window(columns=Axis(300, 1, 1, 149, 150))),
        ((1, 120, 3, 2), Window(Axis(100), Axis(2))),
        ((1, 40, 40, 8), Window(Axis(3, 1, 18, 18, 18), Axis(3, 1, 12, 12, 12))),
        ((2, 48, 48, 3), Window(Axis(8, 8), Axis(8, 8))),
        ((1, 1, 70000, 1), Window(columns=Axis(3, 1, 1, 1, 1))),
        ((1, 3, 3, 4), Window(Axis(1, 1, 1, 2, 2), Axis(3, 2, 1, 5, 0))),
    ],
)
def test_windows_beyond_the_hardware_are_cut_up(shape, window):
    net = Sketch()
    assert_lowers_exactly(net.graph(net.conv(net.input(shape), 4, window)))


@pytest.mark.parametrize("shape", [(131101,), (65537, 2), (2, 65537)])
def test_maps_beyond_the_hardware_are_cut_up(shape):
    net = Sketch()
    product = net.binary(BinaryKind.MUL, net.input(shape), net.input(shape[-1:]), INT8, net.stage(INT8, 0.01))
    assert_lowers_exactly(net.graph(net.slice(product, 0, shape[0] - 1, shape[0], -1)))
