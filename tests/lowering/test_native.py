"""Lowering to the U85's wider set of operations, run on the simulator against the Graph."""

from dataclasses import replace
from itertools import permutations
from unittest.mock import patch

import numpy as np
import pytest

from carina.compiler import check
from carina.graph.build import constant
from carina.graph.ops import (
    ArgMax,
    BinaryKind,
    Conv,
    Fold,
    Gather,
    Interpolate,
    MatMul,
    Scatter,
    Select,
    Softmax,
    Squash,
    Taps,
)
from carina.graph.words import Word, inverse
from carina.numerics.scaling import UNIT, Rounding, Scale, Stage
from carina.numerics.types import BOOL, INT8, INT16, INT32, INT64, UINT8, value_range
from carina.numerics.window import POINT, Axis, Window
from carina.targets.configs import load_target
from tests.support import lowered
from tests.support.lowered import Sketch, assert_lowers_exactly, refused_limits
from tests.support.random_operations import random_graph

ACCELERATORS = [f"ethos-u85-{macs}" for macs in (256, 128, 512, 1024, 2048)]
IN_SRAM = load_target(ACCELERATORS[0], memory_mode="Shared_Sram")
IMAGE = 1, 12, 10, 16
ADD, SUB, MUL = BinaryKind.ADD, BinaryKind.SUB, BinaryKind.MUL


def steps_of(sketch, *outputs):
    """With the arena in SRAM, where no result is worth staging."""
    with patch.object(lowered, "target_named", lambda name: IN_SRAM):
        return assert_lowers_exactly(sketch.graph(*outputs)).steps


def operations(sketch, *outputs):
    """Each kernel's operation, with those chained to it."""
    return ["+".join(each.operation.name for each in (step, *step.followers)) for step in steps_of(sketch, *outputs)]


@pytest.fixture
def whole_words(monkeypatch):
    """Makes the check feed 32-bit inputs of every magnitude, and both ends of their range."""

    def sample(values, kind, seed):
        random, ends = np.random.default_rng(seed), [-(2**31), 2**31 - 1, 0, -1, 1, 2**23, -(2**23), 2**23 - 1]
        arrays = [random.integers(-(2**31), 2**31, x.size) >> random.integers(0, 32, x.size) for x in values]
        for array in arrays:
            array[random.choice(len(array), 64)] = random.choice(ends, 64)
        return [array.astype(x.dtype).reshape(x.shape) for array, x in zip(arrays, values)]

    monkeypatch.setattr(check, "sample", sample)


def check_seeds(seeds):
    for seed in seeds:
        graph, accelerator = random_graph(seed), ACCELERATORS[seed % len(ACCELERATORS)]
        try:
            assert_lowers_exactly(graph, accelerator, smallest=seed % 3 == 0)
        except AssertionError:
            # The generator knows every limit but these, which a large window over a long vector can pass.
            if refused_limits(graph, accelerator) not in (["weight-sum"], ["accumulator"]):
                raise


def test_random_graphs_are_exact():
    check_seeds(range(300))


@pytest.mark.exhaustive
@pytest.mark.parametrize("first", range(1000, 6000, 1000))
def test_many_random_graphs_are_exact(first):
    check_seeds(range(first, first + 1000))


@pytest.mark.parametrize("kind", [ADD, SUB, MUL])
@pytest.mark.parametrize("other", [None, 256, 1000, -77, 2**31 - 1])
@pytest.mark.parametrize("shift", [0, 7])
def test_32_bit_results_saturate(whole_words, kind, other, shift):
    g = Sketch()
    a = g.input((4, 500), INT32)
    b = g.input(a.shape, INT32) if other is None else other
    stage = Stage.of(INT32, Scale(1, shift, Rounding.NATURAL))
    assert steps_of(g, g.binary(kind, a, b, INT32, stage), g.binary(kind, b, a, INT32, stage))


@pytest.mark.parametrize(
    "stage",
    [
        Stage.of(INT32, Scale(1518500250, 25, Rounding.DOUBLE)),
        Stage.of(INT32, Scale(3, 0, Rounding.NATURAL), 1000, (-(2**30), 2**31 - 1)),
        Stage.of(INT32, UNIT, -5),
        Stage(np.array([1 << 30, 5, 1 << 30, 9]), np.array([20, 0, 50, 3]), Rounding.NATURAL, 0, *value_range(INT32)),
    ],
)
def test_32_bit_rescales_saturate(whole_words, stage):
    g = Sketch()
    assert steps_of(g, g.rescale(g.input((500, 4), INT32), INT32, stage))


def test_a_constant_left_shift_saturates(whole_words):
    g = Sketch()
    amounts = constant(np.array([[0, 1, 30, 31]], INT32))
    assert steps_of(g, g.binary(BinaryKind.SHIFT_LEFT, g.input((500, 4), INT32), amounts, INT32))


def test_what_cannot_overflow_is_not_guarded():
    g = Sketch()
    product = g.binary(MUL, g.input(IMAGE, INT16), g.input(IMAGE, INT16), INT32)
    assert "+".join(operations(g, g.binary(ADD, product, 1000, INT32))) == "MUL+ADD"
    g = Sketch()
    exponentials = np.round(np.exp(-np.arange(256) / 16) * (2**31 - 1)).astype(INT32)
    shares = g.add(Softmax, (4, 40), INT8, g.input((4, 40)), exponentials)
    assert not {"MIN", "MAX"} & set("+".join(operations(g, shares)).split("+"))


def test_the_promises_of_the_inverse_hold():
    halves = np.concatenate([np.arange(2**30, 2**30 + 5000), np.linspace(2**30, 2**31 - 1, 100_000).astype(INT64)])
    estimates = inverse(Word.known(halves)).data
    first = Word.known(halves).times(round(-8 / 17 * 2**31), 31) + round(12 / 17 * 2**31)
    assert 0 <= estimates.min() <= estimates.max() <= 2**30
    assert np.abs(((1 << 29) - Word.known(halves).times(first, 31)).data).max() <= 2**25


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16])
def test_a_matrix_product_is_a_kernel_for_each_batch(dtype):
    g, zero = Sketch(), 7 * (dtype != INT16)
    stage = Stage.of(dtype, Scale(23171, 24 + 8 * (dtype == INT16), Rounding.NATURAL))
    b = g.transpose(g.input((2, 9, 40), dtype), (0, 2, 1))
    assert (
        operations(g, g.add(MatMul, (2, 5, 9), dtype, g.input((2, 5, 40), dtype), b, zero, zero, stage))
        == ["MATMUL"] * 2
    )


def test_a_16_bit_convolution_with_a_31_bit_multiplier_takes_two_steps():
    g = Sketch()
    assert "+".join(operations(g, g.conv(g.input(IMAGE, INT16), 8))) == "CONV+LOAD"
    g = Sketch()
    weights, bias = np.full((2, 1, 1, 1024), 127, INT16), np.zeros(2, INT64)
    x, stage = g.input((1, 2, 2, 1024), INT16), g.stage(INT16, 2**-14)
    assert len(steps_of(g, g.add(Conv, (1, 2, 2, 2), INT16, x, 0, weights, bias, POINT, 1, stage))) > 2


def test_48_bit_sums_are_stored_and_loaded():
    g = Sketch()
    x = g.input(IMAGE, INT16)
    sums = g.add(
        Conv,
        (*IMAGE[:3], 4),
        INT64,
        x,
        0,
        g.data((4, 1, 1, 16), INT16, (-127, 127)),
        np.full(4, 1 << 40),
        POINT,
        1,
        Stage.of(INT64),
    )
    assert operations(g, sums, g.rescale(sums, INT16, Stage.of(INT16, Scale(30001, 41, Rounding.NATURAL)))) == [
        "CONV",
        "LOAD",
    ]


@pytest.mark.parametrize(("input_zero", "output_zero"), [(900, 0), (0, -32768), (-5, 200)])
def test_16_bit_zero_points(input_zero, output_zero):
    g = Sketch()
    x, stage = g.input(IMAGE, INT16), Stage.of(INT16, Scale(5, 3, Rounding.NATURAL), output_zero)
    pools = [g.pool(x, fold, Window(Axis(2), Axis(2)), stage=stage, zero=input_zero) for fold in Fold]
    others = g.binary(ADD, x, x, INT16, stage, (input_zero, 0)), g.reduce(Fold.SUM, x, [3], INT16, stage, input_zero)
    assert steps_of(g, g.rescale(x, INT16, stage, input_zero), *pools, *others)


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, INT32])
@pytest.mark.parametrize("kind", ["EQUAL", "GREATER", "GREATER_EQUAL", "AND", "OR", "XOR"])
def test_comparisons_and_logic_are_one_kernel(kind, dtype):
    g = Sketch()
    result = BOOL if len(kind) > 3 else dtype
    assert (
        len(steps_of(g, g.binary(BinaryKind[kind], g.input(IMAGE, dtype), g.input((1, 12, 1, 16), dtype), result))) == 1
    )


@pytest.mark.parametrize("dtype", [INT8, INT32])
def test_division_and_shifts(dtype):
    g = Sketch()
    x, floor = g.input(IMAGE, dtype), Stage.of(dtype, UNIT._replace(rounding=Rounding.FLOOR))
    amounts = constant(g.data(IMAGE, dtype, (1, 7)))
    kinds = BinaryKind.DIVIDE, BinaryKind.SHIFT_RIGHT, BinaryKind.SHIFT_RIGHT_LOGICAL
    found = "+".join(operations(g, *[g.binary(kind, x, amounts, dtype, floor) for kind in kinds]))
    assert all(kind.name in found.split("+") for kind in kinds)


@pytest.mark.parametrize("dtype", [BOOL, UINT8, INT16, INT32])
def test_select(dtype):
    g = Sketch()
    found = operations(
        g, g.add(Select, IMAGE, dtype, g.input((1, 12, 1, 1), BOOL), g.input(IMAGE, dtype), g.input(IMAGE, dtype))
    )
    assert sorted("+".join(found).split("+")) == ["AND", "SUB", "XOR", "XOR"]


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize(("dtype", "result"), [(INT8, INT32), (UINT8, INT64), (INT16, INT64)])
def test_argmax(axis, dtype, result):
    g, shape = Sketch(), (1, 5, 20, 7)
    y = g.add(
        ArgMax, tuple(1 if n == axis else size for n, size in enumerate(shape)), result, g.input(shape, dtype), axis
    )
    assert "ARGMAX" in operations(g, y)


@pytest.mark.parametrize(("fold", "dtype"), [(Fold.MIN, INT8), (Fold.MIN, INT32), (Fold.MAX, INT32)])
def test_extremes_are_one_pool(fold, dtype):
    g = Sketch()
    assert operations(g, g.reduce(fold, g.input(IMAGE, dtype), [1, 2], dtype)) == [f"{fold.name}_POOL"]


def test_a_large_average_is_a_scaled_sum():
    g = Sketch()
    assert operations(g, g.pool(g.input(IMAGE), Fold.AVERAGE, Window(Axis(10), Axis(3)))) == ["SUM_POOL"]


@pytest.mark.parametrize(("numerator", "step", "offset"), [(4, 2, -1), (8, 3, 0), (2, 5, 3), (1024, 341, -341)])
@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_bilinear_resizing_is_one_kernel(numerator, step, offset, dtype):
    g, taps = Sketch(), []
    for size in IMAGE[1:3]:
        whole, part = np.divmod(np.arange(size * numerator // step - 1) * step + offset, numerator)
        taps.append(Taps(whole.clip(0, size - 1), (whole + 1).clip(0, size - 1), numerator - part, part))
    stage = Stage.of(dtype, Scale(1, 2 * numerator.bit_length() - 2, Rounding.AWAY))
    y = g.add(Interpolate, (1, len(taps[0].low), len(taps[1].low), 16), dtype, g.input(IMAGE, dtype), *taps, stage)
    assert operations(g, y) == ["RESIZE_BILINEAR"]


def test_repeating_rows_and_columns_is_one_resize():
    g = Sketch()
    y = g.take(g.take(g.conv(g.input((1, 4, 4, 16)), 32), 1, np.arange(12) // 3), 2, np.arange(8) // 2)
    assert operations(g, g.conv(y, 16, Window(Axis(3), Axis(3)))) == ["CONV", "RESIZE_NEAREST", "CONV"]


@pytest.mark.parametrize("dtype", [INT8, INT16, INT32])
def test_every_transposition_of_three_axes_is_one_kernel(dtype):
    for axes in list(permutations(range(3)))[1:]:
        g = Sketch()
        (step,) = steps_of(g, g.transpose(g.input((21, 34, 19), dtype), axes))
        assert (step.move is not None) == (axes[2] != 2)


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2]])
@pytest.mark.parametrize("dtype", [INT8, INT32])
def test_reversal(axes, dtype):
    g = Sketch()
    y = g.input((5, 7, 19), dtype)
    for axis in axes:
        y = g.slice(y, axis, y.shape[axis] - 1, y.shape[axis], -1)
    steps = steps_of(g, y)
    assert all(min(step.output.row_stride, step.output.column_stride) > 0 for step in steps)
    assert len(axes) > 1 or dtype != INT8 or len(steps) == 1


@pytest.mark.parametrize("index_type", [INT16, INT32, INT64])
def test_gather_and_scatter(index_type):
    g = Sketch()
    values, updates = g.rescale(g.input((2, 9, 5)), INT16), g.input((2, 4, 5), INT16)
    # Each batch names four different rows, whatever the input.
    first = g.rescale(g.input((2, 1)), INT32, Stage.of(INT32, Scale(1, 6, Rounding.NATURAL), 2))
    indices = g.rescale(g.binary(ADD, first, constant(np.array([[3, 0, 4, 1]], INT32)), INT32), index_type)
    scattered = g.add(Scatter, values.shape, INT16, values, indices, updates)
    found = operations(g, g.add(Gather, updates.shape, INT16, values, indices), scattered, values)
    assert found.count("GATHER") == found.count("SCATTER") == 2


def test_a_chain_has_at_most_four_members_and_three_inputs():
    g, shape = Sketch(), (1, 40, 40, 16)
    y = g.conv(g.input(shape), 16, dtype=INT16)
    for kind in (ADD, SUB, ADD):
        y = g.binary(kind, g.input(shape, INT16), y, INT16)
    y = g.add(Squash, shape, INT16, g.binary(MUL, y, 3, INT16), UNIT, True)
    found = operations(g, g.binary(SUB, 5, g.binary(BinaryKind.XOR, y, 9, INT16), INT16))
    assert found == ["CONV+ADD+SUB", "ADD+MUL+ADD+XOR", "SUB"]


def test_a_tensor_that_is_read_twice_is_not_chained():
    g, shape = Sketch(), (1, 40, 40, 16)
    x = g.conv(g.input(shape), 16)
    stage = replace(g.stage(INT8, 2**-7), zero=0)
    assert operations(g, g.binary(ADD, g.binary(MUL, x, g.input(shape), INT8, stage), x, INT8)) == ["CONV", "MUL+ADD"]
