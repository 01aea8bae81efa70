import numpy as np
import pytest

from carina.numerics import activations, elementwise
from carina.numerics.fixed_point import apply_scale, apply_stage, finish, leading_zeros, shift_left, shift_right, slabs
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.stage_loops import Finisher
from carina.numerics.types import INT8, INT16, INT32, INT64, UINT8, value_range
from tests.support.plain_arithmetic import scaled, staged


@pytest.mark.parametrize(
    ("value", "multiplier", "shift", "double", "natural"),
    [(5, 1, 1, 3, 3), (-5, 1, 1, -2, -2), (1, 2**30, 32, 1, 0), (-2, 2**30, 32, -1, 0), (3, 2**30, 33, 1, 0)],
)
def test_the_hardware_examples(value, multiplier, shift, double, natural):
    assert apply_scale(np.array(value), Scale(multiplier, shift, Rounding.DOUBLE)) == double
    assert apply_scale(np.array(value), Scale(multiplier, shift, Rounding.NATURAL)) == natural


@pytest.mark.parametrize("rounding", Rounding)
def test_every_width_of_product_is_exact(rounding):
    rng = np.random.default_rng(0)
    count = 6000
    values = rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count)
    multipliers = rng.integers(-(2**50), 2**52, count) >> rng.integers(0, 53, count)
    multipliers[::3] = 1 << rng.integers(0, 40, count // 3)  # These make ties.
    values[:4] = -(2**63), 2**63 - 1, 0, -1
    stage = Stage(multipliers, rng.integers(0, 100, count), rounding, 0, *value_range(INT64))
    assert np.array_equal(apply_stage(values, stage, INT64), staged(values, stage))


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("dtype", [INT8, UINT8])
def test_the_float_estimate_never_changes_a_result(rounding, dtype):
    """Compares the 8-bit store with the 16-bit one, which has no estimate, on every sum around the clamp."""
    rng = np.random.default_rng(1)
    for shift in range(29, 44):
        multipliers = np.array([2**30, *rng.integers(2**30, 2**31, 2)])
        low, high = value_range(dtype)
        stage = Stage(multipliers, np.full(3, shift), rounding, int(rng.integers(low, high)), low, high)
        reach = min(300 << max(0, shift - 30), 400_000)
        sums = np.repeat(np.arange(-reach, reach, dtype=np.int32), 3).reshape(-1, 3)
        for zero in (0, 2**27 + 1):
            assert np.array_equal(apply_stage(sums + zero, stage, dtype, zero), apply_stage(sums, stage, INT16))


def test_a_stage_reads_any_integer_type_and_strides():
    stage = Stage.of(INT16, Scale(3, 1, Rounding.AWAY), zero=5)
    for dtype in ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"):
        values = np.arange(-12, 12).astype(dtype).reshape(4, 6).T[::-2]
        assert np.array_equal(apply_stage(values, stage, INT16, 2), staged(values.astype(np.int64) - 2, stage))


@pytest.mark.parametrize("rounding", Rounding)
def test_shifts_broadcast(rounding):
    values, amounts = np.arange(-20, 20, dtype=np.int32)[:, None], np.arange(5)
    expected = [[scaled(value, 1, amount, rounding) for amount in amounts] for value in values[:, 0]]
    assert shift_right(values, amounts, rounding).tolist() == expected


def test_left_shifts_saturate_and_zeros_are_counted():
    assert shift_left(np.array([3, -3, 3, -3, 0]), np.array([4, 4, 62, 70, 70])).tolist() == [
        48,
        -48,
        2**63 - 1,
        -(2**63),
        0,
    ]
    assert leading_zeros(np.array([0, 1, -1, 2**31 - 1, 65536], np.int32)).tolist() == [32, 31, 0, 1, 15]


def test_slabs_cover_an_array_in_order():
    x = np.arange(2 * 3 * 7 * 5).reshape(2, 3, 7, 5)
    for elements in (1, 4, 12, 35, 80, 1000):
        assert np.array_equal(np.concatenate([x[slab].ravel() for slab in slabs(x.shape, elements)]), x.ravel())


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, INT32])
def test_scaled_operands_broadcast_across_slabs(dtype):
    rng = np.random.default_rng(2)
    a, b = (rng.integers(*value_range(dtype), shape).astype(dtype) for shape in ((3, 150, 1), (150, 90)))
    scales = Scale(1234567890, 34, Rounding.DOUBLE, 15), Scale(2**30, 31, Rounding.DOUBLE, 15)
    stage = Stage.of(dtype, Scale(1987654321, 46, Rounding.DOUBLE), 3)
    exact = apply_scale(a.astype(np.int64) - 4, scales[0]) - apply_scale(b.astype(np.int64) - 7, scales[1])
    assert np.array_equal(elementwise.subtract(a, b, stage, dtype, 4, 7, *scales), apply_stage(exact, stage, dtype))
    assert np.array_equal(
        elementwise.multiply(a, np.array(-9, np.int32), stage, dtype), staged(a.astype(np.int64) * -9, stage)
    )


def test_tanh_and_sigmoid_give_the_hardware_examples():
    values = np.array([1000, 12288, -12288, 10**7, -(10**7)])
    assert activations.squash(values, tanh=False).tolist() == [17051, 23956, 8812, 32767, 1]
    assert activations.squash(values, tanh=True).tolist() == [2661, 24956, -24956, 32767, -32767]
    assert activations.sigmoid_table().sum() == 15_670_629


@pytest.mark.parametrize("shapes", [((4, 5), (4, 5)), ((300, 1, 7), (90, 7)), ((200, 400), ())])
def test_the_table_of_pairs_gives_what_the_arithmetic_did(shapes):
    rng = np.random.default_rng(3)
    a, b = rng.integers(-128, 128, shapes[0]).astype(INT8), np.asarray(rng.integers(0, 256, shapes[1]), UINT8)
    stage = Stage.of(INT8, Scale(1987654321, 38, Rounding.DOUBLE), 3)
    expected = apply_stage((a.astype(INT64) - 4) * (b.astype(INT64) - 7), stage, INT8)
    run = elementwise.Combination(np.multiply, elementwise.Operand(INT8, 4), elementwise.Operand(UINT8, 7), stage, INT8)
    for _ in range(40):
        assert np.array_equal(run(a, b), expected)


@pytest.mark.parametrize("rounding", [Rounding.DOUBLE, Rounding.NATURAL, Rounding.AWAY])
def test_the_estimate_holds_where_a_bias_cancels_the_sum(rounding):
    rng = np.random.default_rng(4)
    for shift in range(31, 50):
        low, high = sorted(rng.integers(-128, 128, 2).tolist())
        scales = rng.integers(2**30, 2**31, 37), np.full(37, shift)
        stage = Stage(*scales, rounding, int(rng.integers(-128, 128)), low, high)
        bias = rng.integers(-(2**15), 2**15, 37) << (shift - 31) >> rng.integers(10)
        sums = rng.integers(-300 << (shift - 30), 300 << (shift - 30), (8000, 37))
        assert np.array_equal(finish(Finisher(stage, bias), sums - bias, INT8), apply_stage(sums, stage, INT16))
