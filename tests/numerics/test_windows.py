import numpy as np
import pytest

from carina.numerics import bands, convolution, pooling
from carina.numerics.convolution import Convolution, TransposedConvolution
from carina.numerics.fixed_point import apply_stage, divide_to_nearest
from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, UINT8, value_range
from carina.numerics.window import POINT, Axis, Window
from tests.support.plain_arithmetic import windows


@pytest.fixture(params=["whole", "tiny tiles"])
def tiling(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(convolution, "_TILE_ELEMENTS", 200)
        monkeypatch.setattr(convolution, "_LEAST_TILE_POSITIONS", 2)
        monkeypatch.setattr(bands, "_FOLD_TILE_SUMS", 3)


def random_case(rng, channels):
    dtype = (INT8, UINT8, INT16, INT32)[rng.integers(4)]
    x = rng.integers(*value_range(dtype), (rng.integers(1, 3), *rng.integers(1, 12, 2), channels)).astype(dtype)
    x = (x, x[:, ::-1, ::-1], np.asfortranarray(x))[rng.integers(3)]
    axes = [Axis(*map(int, rng.integers(1, (5, 4, 3)))) if rng.random() < 0.7 else Axis() for _ in "hw"]
    window = Window(*(axis._replace(before=int(rng.integers(axis.extent))) for axis in axes))
    size = tuple(-(-length // axis.stride) for length, axis in zip(x.shape[1:], window))
    return x, int(rng.integers(0, 100)), window, size


def test_convolutions_equal_their_definition(tiling):
    rng = np.random.default_rng(0)
    for _ in range(400):
        groups = int(rng.choice([1, 1, 3, 40]))
        depth, share = (1 if groups == 40 else int(rng.integers(1, 4))), int(rng.integers(1, 4))
        x, zero, window, size = random_case(rng, groups * depth)
        weights = rng.integers(-255, 256, (groups * share, window.rows.taps, window.columns.taps, depth)).astype(INT16)
        bias = rng.integers(-5000, 5000, len(weights))
        dtype, shift = (INT8, 40) if x.itemsize == 1 else (INT64, 31)
        scales = rng.integers(2**30, 2**31, len(bias)), np.full(len(bias), shift)
        stage = Stage(*scales, Rounding.DOUBLE, 3, *value_range(dtype))
        patches = windows(x, zero, window, size).filled(0)
        patches = patches.reshape(*patches.shape[:-1], groups, depth)
        sums = np.einsum("nhwyxgi,goyxi->nhwgo", patches, weights.reshape(groups, share, *weights.shape[1:]))
        expected = apply_stage(sums.reshape(*sums.shape[:3], -1) + bias, stage, dtype)
        assert np.array_equal(Convolution(weights, bias, stage, groups).run(x, zero, window, size, dtype), expected)


@pytest.mark.parametrize("depth", [250, 258, 259, 4000])
def test_sums_past_the_reach_of_float32_stay_exact(depth):
    x, weights = np.full((1, 1, depth), 255, UINT8), np.full((1, 1, 1, depth), 255, INT16)
    x[0, 0, 0] = 254 + depth % 2
    result = Convolution(weights, np.zeros(1, INT64), Stage.of(INT32)).run(x, 0, POINT, (1, 1), INT32)
    assert result.item() == 255 * int(x.sum())


def test_transposed_convolutions_equal_their_definition():
    rng = np.random.default_rng(1)
    for _ in range(100):
        x = rng.integers(-128, 128, (2, *rng.integers(1, 6, 2), 3)).astype(INT8)
        weights = rng.integers(-127, 128, (4, *rng.integers(1, 6, 2), 3)).astype(INT16)
        strides, crop, size = (tuple(map(int, rng.integers(*ends, 2))) for ends in ((1, 4), (-2, 3), (1, 14)))
        bias = rng.integers(-99, 99, 4)
        expected = np.zeros((2, *size, 4), INT64) + bias
        for row, column, down, across in np.ndindex(*x.shape[1:3], *weights.shape[1:3]):
            y, z = row * strides[0] + down - crop[0], column * strides[1] + across - crop[1]
            if 0 <= y < size[0] and 0 <= z < size[1]:
                expected[:, y, z] += (x[:, row, column].astype(INT64) - 5) @ weights[:, down, across].T
        result = TransposedConvolution(weights, bias, Stage.of(INT32), strides).run(x, 5, crop, size, INT32)
        assert np.array_equal(result, expected)


def test_pools_equal_their_definitions(tiling):
    rng = np.random.default_rng(2)
    for _ in range(200):
        pooling._bands.cache_clear()
        x, zero, window, size = random_case(rng, int(rng.choice([1, 5, 37])))
        patches = windows(x, zero, window, size)
        counts = patches.count(axis=(3, 4))
        sums = patches.sum(axis=(3, 4)).filled(0)
        for pool, expected in (
            (pooling.max_pool, patches.max(axis=(3, 4))),
            (pooling.min_pool, patches.min(axis=(3, 4))),
            (pooling.sum_pool, sums),
            (pooling.average_pool, divide_to_nearest(sums, np.maximum(counts, 1))),
        ):
            result = pool(x, zero, window, size, Stage.of(INT64), INT64)
            assert np.array_equal(result[counts > 0], expected[counts > 0]), pool.__name__
