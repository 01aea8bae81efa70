"""Each composite is lowered, run on the simulator and compared with the Graph's own evaluation."""

import numpy as np
import pytest

from carina.graph import ops
from carina.graph.build import constant
from carina.graph.evaluate import Evaluator, evaluate_op
from carina.graph.ir import Graph
from carina.graph.ops import BinaryKind, Fold
from carina.lowering.expansions import expand
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import BOOL, INT8, INT16, INT32, INT64, UINT8, value_range
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Operation
from tests.support.imported import assert_imports_exactly
from tests.support.lowered import Sketch, assert_lowers_exactly, refused_limits
from tests.support.tflite_builder import Net


def assert_expands_exactly(sketch, *arrays):
    """The last node on these very inputs, which the simulator's samples would not reach."""
    op, inner = sketch.nodes[-1], Sketch()
    value = expand(op, inner)
    found = Evaluator(Graph(op.inputs, (value,), tuple(inner.nodes))).run(dict(zip(op.inputs, arrays)))[value]
    np.testing.assert_array_equal(found.reshape(op.result.shape), evaluate_op(op, arrays), strict=True)


def softmax(shape, step, dtype=INT8, result=None):
    sketch = Sketch()
    table = np.minimum(np.round(np.exp(-step * np.arange(256)) * 2**31), 2**31 - 1).astype(INT32)
    return sketch, sketch.add(ops.Softmax, shape, result or dtype, sketch.input(shape, dtype), table)


@pytest.mark.parametrize("shape", [(1, 1), (1, 12), (3, 5, 16), (1, 1001), (2, 5000), (1, 4, 70, 16)])
@pytest.mark.parametrize("dtype, result", [(INT8, INT8), (UINT8, UINT8), (INT8, INT16)])
def test_softmax(shape, dtype, result):
    sketch, y = softmax(shape, 0.03, dtype, result)
    assert_lowers_exactly(sketch.graph(y))


@pytest.mark.parametrize("step, kernels", [(0.5, 19), (0.01, 26)])
def test_softmax_is_shorter_where_a_search_proves_it(step, kernels):
    sketch, y = softmax((1, 12), step)
    assert len(assert_lowers_exactly(sketch.graph(y)).steps) == kernels


def test_softmax_keeps_the_saturation_of_the_inverse_where_it_shows():
    sketch, _ = softmax((1, 3), 9.0)
    sketch.nodes[-1].exponentials[1:3] = (1 << 30) + (1 << 22), (1 << 30) - (1 << 22)
    assert_expands_exactly(sketch, np.array([[5, 4, 3]], INT8))


@pytest.mark.parametrize("step, result, kernels", [(0.1, INT8, 1), (0.01, INT8, 2), (0.01, INT16, 1)])
def test_softmax_of_two_classes_is_a_table(step, result, kernels):
    sketch, y = softmax((1, 6, 8, 2), step, result=result)
    assert len(assert_lowers_exactly(sketch.graph(y)).steps) == kernels
    sketch, _ = softmax((65536, 2), step, result=result)
    assert_expands_exactly(sketch, np.arange(65536, dtype=np.uint16).view(INT8).reshape(-1, 2))


@pytest.mark.parametrize("fold", Fold)
@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16])
@pytest.mark.parametrize(
    "shape, axes",
    [
        ((1, 7, 7, 20), (1, 2)),
        ((1, 1, 500, 8), (1, 2)),
        ((3, 5, 4, 6), (0, 2)),
        ((3, 5, 4, 6), (1, 3)),
        ((40, 32), (1,)),
        ((20, 15, 21), (2,)),
        ((300, 3), (1,)),
        ((5, 3), (1,)),
        ((4, 1, 3), (1,)),
        ((2, 3, 4), (0, 1, 2)),
        ((307, 3), (0,)),
    ],
)
def test_reduce(fold, dtype, shape, axes):
    sketch = Sketch()
    stage = sketch.stage(dtype, 0.02) if fold is Fold.SUM else None
    zero = 3 if fold is Fold.SUM and dtype != INT16 else 0
    assert_lowers_exactly(sketch.graph(sketch.reduce(fold, sketch.input(shape, dtype), axes, dtype, stage, zero)))


@pytest.mark.parametrize("fold", [Fold.SUM, Fold.MAX, Fold.MIN])
@pytest.mark.parametrize("shape, axes, dtype", [((7, 5), (0,), INT32), ((7, 5), (1,), INT32), ((70001, 2), (0,), INT8)])
def test_reduce_of_wide_or_long_input(fold, shape, axes, dtype):
    sketch = Sketch()
    x = sketch.rescale(sketch.input(shape, INT16), INT32) if dtype == INT32 else sketch.input(shape)
    assert_lowers_exactly(sketch.graph(sketch.reduce(fold, x, axes, INT32)))


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16])
@pytest.mark.parametrize(
    "fold, shape, window",
    [
        (Fold.AVERAGE, (1, 20, 17, 3), Window(Axis(11, 1, 1, 5, 5), Axis(10, 2, 1, 4, 5))),
        (Fold.AVERAGE, (2, 5, 5, 3), Window(Axis(13, 13, 1, 4, 4), Axis(13, 13, 1, 4, 4))),
        (Fold.MIN, (1, 6, 6, 3), Window(Axis(3, 1, 1, 1, 1), Axis(2, 2))),
        (Fold.MAX, (1, 259, 260, 1), Window(Axis(258, 1, 1, 1, 0), Axis(259))),
    ],
)
def test_pool_past_the_limits(dtype, fold, shape, window):
    sketch = Sketch()
    assert_lowers_exactly(sketch.graph(sketch.pool(sketch.input(shape, dtype), fold, window)))


def test_convolution_past_the_limits():
    sketch = Sketch()
    y = sketch.conv(sketch.input((1, 70, 69, 1)), 2, Window(Axis(70, 1, 1, 1, 1), Axis(67, 2)))
    assert_lowers_exactly(sketch.graph(y))


def test_average_that_no_multiplier_divides_exactly_is_refused():
    sketch = Sketch()
    y = sketch.pool(sketch.input((1, 200, 200, 1), INT16), Fold.AVERAGE, Window(*[Axis(199, 1, 1, 99, 99)] * 2))
    assert refused_limits(sketch.graph(y)) == ["average-size"]


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, INT32])
@pytest.mark.parametrize(
    "shape, axis, result",
    [((1, 5, 6, 21), 3, INT64), ((3, 128), 1, INT32), ((3, 129), 1, INT64), ((1, 90, 17), 1, INT32), ((1, 1), 0, INT32)]
    + [((33000,), 0, INT32)],
)
def test_argmax(dtype, shape, axis, result):
    sketch = Sketch()
    folded = tuple(1 if i == axis else size for i, size in enumerate(shape))
    assert_lowers_exactly(sketch.graph(sketch.add(ops.ArgMax, folded, result, sketch.input(shape, dtype), axis)))


@pytest.mark.parametrize("sizes", [(2, 5, 16, 7), (1, 20, 3, 2), (3, 1, 1, 1)])
@pytest.mark.parametrize("dtype, zeros", [(INT8, (0, 0)), (INT8, (-128, 0)), (INT8, (-128, 40)), (UINT8, (9, 20))])
def test_matmul(sizes, dtype, zeros):
    sketch, (batch, m, k, n) = Sketch(), sizes
    a, b = sketch.input((batch, m, k), dtype), sketch.input((batch, k, n), dtype)
    y = sketch.add(ops.MatMul, (batch, m, n), dtype, a, b, *zeros, sketch.stage(dtype, 0.002 / k))
    assert_lowers_exactly(sketch.graph(y))


@pytest.mark.parametrize("depth, shift", [(16, 30), (400, 30), (16, 31), (16, 36), (3, 12), (40, 24), (700, 38)])
def test_matmul_with_sums_past_32_bits(depth, shift):
    sketch = Sketch()
    a, b = sketch.input((2, 3, depth), INT16), sketch.input((2, depth, 9), INT16)
    y = sketch.add(ops.MatMul, (2, 3, 9), INT16, a, b, 0, 0, Stage.of(INT16, Scale(29873, shift, Rounding.NATURAL)))
    assert_lowers_exactly(sketch.graph(y))
    for bits in range(1, 16):
        assert_expands_exactly(sketch, *(sketch.data(x.shape, INT16, (-(1 << bits), (1 << bits) - 1)) for x in (a, b)))


def test_matmul_behind_a_16_bit_softmax_needs_no_digits():
    net = Net(0)
    result = net.matmul(net.softmax(net.input((2, 4, 300), "int16")), net.input((2, 300, 3), "int16"))
    graph = assert_imports_exactly(net.build(result))
    kernels = assert_lowers_exactly(graph)
    assert not any(step.operation is Operation.SUB for step in kernels.steps if step.origin.kind == "BATCH_MATMUL")


def taps(inputs, outputs, mode):
    step = round(1024 * ((inputs - 1) / (outputs - 1) if mode == "corners" else inputs / outputs))
    positions = np.arange(outputs) * step + (step // 2 - 512 if mode == "centres" else 0)
    low, fractions = np.divmod(positions.clip(0, (inputs - 1) * 1024), 1024)
    return ops.Taps(low, low + (fractions > 0), 1024 - fractions, fractions)


@pytest.mark.parametrize("dtype", [INT8, UINT8])
@pytest.mark.parametrize("mode", ["plain", "centres", "corners"])
@pytest.mark.parametrize(
    "source, size",
    [((4, 5), (8, 10)), ((3, 2), (12, 16)), ((3, 3), (33, 33)), ((4, 5), (12, 7)), ((1, 1), (5, 6)), ((8, 8), (4, 2))]
    + [((1, 2), (3, 4)), ((9, 9), (33, 33)), ((3, 5), (70, 11)), ((9, 7), (11, 23))],
)
def test_interpolate(dtype, mode, source, size):
    sketch = Sketch()
    rows, columns = (taps(inputs, outputs, mode) for inputs, outputs in zip(source, size))
    stage = Stage.of(dtype, Scale(1, 20, Rounding.AWAY))
    y = sketch.add(ops.Interpolate, (2, *size, 3), dtype, sketch.input((2, *source, 3), dtype), rows, columns, stage)
    assert_lowers_exactly(sketch.graph(y))


@pytest.mark.parametrize("fractions", [(0, 512, 1), (0, 1, 512, 512, 1023)], ids=["gathers", "bands"])
def test_uneven_interpolation_rounds_ties_away_from_zero(fractions):
    sketch, high_weight = Sketch(), np.array(fractions)
    mix = ops.Taps(0 * high_weight, np.sign(high_weight), 1024 - high_weight, high_weight)
    x, stage = sketch.input((1, 2, 2, 64), INT8), Stage.of(INT8, Scale(1, 20, Rounding.AWAY))
    y = sketch.add(ops.Interpolate, (1, len(fractions), len(fractions), 64), INT8, x, mix, mix, stage)
    assert_expands_exactly(sketch, sketch.data(x.shape, INT8))
    kernels = assert_lowers_exactly(sketch.graph(y))
    assert not any(step.operation in (Operation.MIN, Operation.MAX) for step in kernels.steps)


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16])
@pytest.mark.parametrize("slopes", [(1, 60), (-127, 127), (40, 40), None])
@pytest.mark.parametrize("channels", [5, 48])
def test_prelu(dtype, slopes, channels):
    sketch, shape = Sketch(), (1, 16, 16, channels)
    x = sketch.input(shape, dtype)
    alpha = constant(sketch.data((1, 1, 1, channels), INT8, slopes)) if slopes else sketch.input((1, 16, 1, 1), dtype)
    zero = 0 if dtype == INT16 else value_range(dtype)[0] + 140
    positive, negative = (
        Stage.of(dtype, Scale(m, s, Rounding.DOUBLE), zero // 2)
        for m, s in ((1400000001, 30), (1 << 30 | 12345677, 36))
    )
    y = sketch.add(ops.Prelu, shape, dtype, x, alpha, zero, 0, positive, negative)
    assert_lowers_exactly(sketch.graph(y))


@pytest.mark.parametrize("spacing, copies", [(3, 1), (15, 2)])
def test_prelu_is_one_convolution_of_rectified_copies(spacing, copies):
    sketch, shape = Sketch(), (1, 16, 16, 16)
    alpha = constant((spacing * np.arange(-8, 8, dtype=INT8)).reshape(1, 1, 1, 16))
    positive, negative = (
        Stage.of(INT8, Scale(*scale, Rounding.DOUBLE), -20) for scale in ((1234567891, 31), (1111122223, 37))
    )
    x = sketch.lookup(sketch.input(shape), sketch.data(256))
    y = sketch.add(ops.Prelu, shape, INT8, x, alpha, 7, 0, positive, negative)
    _, *steps = assert_lowers_exactly(sketch.graph(y)).steps
    assert (len(steps), steps[-1].operation) == (copies + 1, Operation.CONV)
    every_input = np.arange(-128, 128, dtype=INT8).repeat(16).reshape(shape)
    assert_expands_exactly(sketch, every_input, alpha.data)


@pytest.mark.parametrize("dtype", [BOOL, INT8, UINT8, INT16, INT32])
@pytest.mark.parametrize("kind", ["EQUAL", "GREATER", "GREATER_EQUAL", "AND", "OR", "XOR"])
def test_comparisons_and_bits(dtype, kind):
    sketch = Sketch()
    result = dtype if kind in ("AND", "OR", "XOR") else BOOL
    y = sketch.binary(BinaryKind[kind], sketch.input((30, 40), dtype), sketch.input((1, 40), dtype), result)
    assert_lowers_exactly(sketch.graph(y))


@pytest.mark.parametrize("dtype", [INT8, INT16, INT32])
def test_logical_shift(dtype):
    sketch = Sketch()
    amounts = constant(np.arange(8 * dtype.itemsize, dtype=dtype)[None])
    y = sketch.binary(BinaryKind.SHIFT_RIGHT_LOGICAL, sketch.input((9, amounts.size), dtype), amounts, dtype)
    assert_lowers_exactly(sketch.graph(y))


@pytest.mark.parametrize("dtype", [BOOL, INT8, UINT8, INT16, INT32])
def test_select(dtype):
    sketch = Sketch()
    operands = sketch.input((6, 1), BOOL), sketch.input((6, 9), dtype), sketch.input((1, 9), dtype)
    assert_lowers_exactly(sketch.graph(sketch.add(ops.Select, (6, 9), dtype, *operands)))


ALL_INT16 = np.arange(-32768, 32768)
NOISE = np.random.default_rng(0).integers(-128, 128, 65536)


@pytest.mark.parametrize(
    "table",
    [
        NOISE[ALL_INT16.clip(-100, 155)].astype(INT16),
        NOISE[ALL_INT16.clip(-100, 411)].astype(INT16),
        NOISE[ALL_INT16.clip(32300, None)].astype(INT8),
        (ALL_INT16 >> 8).astype(INT8),
        (NOISE[ALL_INT16 >> 7] * 12800 + NOISE[-(ALL_INT16 >> 7)] * (ALL_INT16 & 127)).astype(INT32),
    ],
)
def test_16_bit_lookups(table):
    sketch = Sketch()
    y = sketch.lookup(sketch.input((256, 256), INT16), table)
    assert_expands_exactly(sketch, ALL_INT16.astype(INT16).reshape(256, 256))
    assert_lowers_exactly(sketch.graph(y))


def test_16_bit_lookup_that_varies_over_too_many_inputs_is_refused():
    sketch = Sketch()
    y = sketch.lookup(sketch.input((4,), INT16), NOISE[ALL_INT16.clip(-100, 412)].astype(INT16))
    assert refused_limits(sketch.graph(y)) == ["table-shape"]


@pytest.mark.parametrize("count, refused", [(65536, []), (65537, ["sum-range"])])
def test_a_16_bit_sum_must_fit_in_32_bits(count, refused):
    sketch = Sketch()
    y = sketch.reduce(Fold.SUM, sketch.input((count, 2), INT16), [0], INT16, sketch.stage(INT16, 0.001))
    assert refused_limits(sketch.graph(y)) == refused


@pytest.mark.parametrize("multiplier, refused", [(65535, []), (65536, ["wide-product"])])
def test_a_16_bit_matrix_product_needs_a_short_multiplier(multiplier, refused):
    sketch = Sketch()
    a, b = sketch.input((1, 2, 8), INT16), sketch.input((1, 8, 2), INT16)
    y = sketch.add(ops.MatMul, (1, 2, 2), INT16, a, b, 0, 0, Stage.of(INT16, Scale(multiplier, 33, Rounding.NATURAL)))
    assert refused_limits(sketch.graph(y)) == refused


def test_division_has_no_form():
    sketch = Sketch()
    y = sketch.binary(BinaryKind.DIVIDE, sketch.input((4,), INT32), sketch.input((4,), INT32), INT32)
    assert refused_limits(sketch.graph(y))
