"""What the operations that are not elementwise compute: convolutions, pools, products and resizes."""

from collections.abc import Callable
from typing import Final, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from carina.numerics.bands import sum_type
from carina.numerics.convolution import Convolution
from carina.numerics.fixed_point import finish
from carina.numerics.pooling import average_pool, max_pool, min_pool, sum_pool
from carina.numerics.scaling import Stage
from carina.numerics.stage_loops import Finisher
from carina.numerics.types import INT32, INT64, Array, DType, value_range
from carina.program.arithmetic import RESIZING, WEIGHTED, Operation, Ratio, Upscale
from carina.program.commands import Job
from carina.targets.rules import is_outside

Windowed: TypeAlias = Callable[[Job, Array, Array | None], Array]  # From a job and its inputs to the stage's result.

_POOLS: Final = {
    Operation.MAX_POOL: max_pool,
    Operation.MIN_POOL: min_pool,
    Operation.SUM_POOL: sum_pool,
    Operation.AVERAGE_POOL: average_pool,
}


def prepare_windowed(job: Job, weights: Array | None, bias: Array, stage: Stage, dtype: DType) -> Windowed:
    """The result serves every job that differs from this one only in its maps' rows and columns, and its padding."""
    operation, zero = job.operation, job.arithmetic.input_zero
    if operation in WEIGHTED:
        assert weights is not None
        groups = len(weights) if operation is Operation.DEPTHWISE else 1
        convolution = Convolution(weights, np.broadcast_to(bias, len(weights)), stage, groups)
        return lambda job, x, _: convolution.run(_upscaled(job, x), zero, job.window, job.shape[:2], dtype)
    if operation is Operation.LOAD or (operation in _POOLS and _is_point(job)):
        return _rescale(job, bias, stage, dtype)
    if operation in _POOLS:
        pool = _POOLS[operation]
        return lambda job, x, _: pool(_upscaled(job, x), zero, job.window, job.shape[:2], stage, dtype, bias)
    finisher = Finisher(stage, bias)
    function = _resize if operation in RESIZING else _EXACT[operation]
    return lambda job, x, second: finish(finisher, function(job, x, second), dtype)


def _is_point(job: Job) -> bool:
    return job.window.rows.taps == job.window.columns.taps == 1 and not job.window.is_padded


def _rescale(job: Job, bias: Array, stage: Stage, dtype: DType) -> Windowed:
    zero, steps = job.arithmetic.input_zero, (job.window.rows.stride, job.window.columns.stride)
    picked = tuple(slice(None, None, step) for step in steps)
    least, greatest = value_range(dtype)
    same_type = (dtype, zero) == (job.input.dtype, stage.zero)
    if same_type and stage.low <= least and stage.high >= greatest and stage.is_unscaled and not bias.any():
        return lambda job, x, _: _upscaled(job, x)[picked].copy()
    finisher = Finisher(stage, bias - zero)
    return lambda job, x, _: finish(finisher, _upscaled(job, x)[picked], dtype)


def _upscaled(job: Job, x: Array) -> Array:
    if job.upscale is Upscale.NONE:
        return x
    rows, columns = job.window.rows.reach(job.shape[0]), job.window.columns.reach(job.shape[1])
    if job.upscale is Upscale.NEAREST:
        return x.repeat(2, axis=1).repeat(2, axis=0)[:rows, :columns]
    zero = job.arithmetic.input_zero
    spread = np.full((rows, columns, x.shape[2]), zero, INT32 if is_outside(zero, x.dtype) else x.dtype)
    spread[::2, ::2] = x
    return spread


def _channel_sum(job: Job, x: Array, _: Array | None) -> Array:
    sums = _upscaled(job, x).sum(axis=2, dtype=INT64, keepdims=True) - job.arithmetic.input_zero * x.shape[2]
    return np.broadcast_to(sums[:: job.window.rows.stride, :: job.window.columns.stride], job.shape)


def _argmax(job: Job, x: Array, _: Array | None) -> Array:
    down, across = job.window
    return np.asarray(sliding_window_view(x[:: down.stride], across.taps, axis=1)[:, :: across.stride].argmax(axis=3))


def _product(job: Job, x: Array, second: Array | None) -> Array:
    assert second is not None
    zero, second_zero = job.arithmetic.input_zero, job.arithmetic.input2_zero
    bound = x.shape[2] * max(abs(end - second_zero) for end in value_range(second.dtype))
    exact = sum_type(x.dtype, zero, bound, bound)
    picked = np.subtract(x[:: job.window.rows.stride, :: job.window.columns.stride], zero, dtype=exact)
    return np.asarray(picked @ np.subtract(second[0], second_zero, dtype=exact).T)


def _resize(job: Job, x: Array, _: Array | None) -> Array:
    assert job.resize is not None
    values: Array = x.astype(INT64) - job.arithmetic.input_zero
    for axis, ratio in enumerate(job.resize):
        values = _resize_axis(values, axis, job.shape[axis], ratio, job.operation is Operation.RESIZE_NEAREST)
    return values


def _resize_axis(values: Array, axis: int, outputs: int, ratio: Ratio, nearest: bool) -> Array:
    whole, fraction = np.divmod(np.arange(outputs) * ratio.denominator + ratio.offset, ratio.numerator)
    if nearest:
        return np.asarray(values.take(whole + (2 * fraction >= ratio.numerator), axis, mode="clip"))
    share = fraction.reshape(-1, *[1] * (2 - axis))
    low, high = values.take(whole, axis, mode="clip"), values.take(whole + 1, axis, mode="clip")
    return np.asarray(low * (ratio.numerator - share) + high * share)


_EXACT: Final = {Operation.REDUCE_SUM: _channel_sum, Operation.ARGMAX: _argmax, Operation.MATMUL: _product}
