"""Operators that sum products: the convolutions, FULLY_CONNECTED and BATCH_MATMUL."""

import math
from collections.abc import Callable

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, MatMul, TransposeConv
from carina.importers.tflite.call import QUANTISED, Call, Operand, describe, imports, with_one_scale
from carina.importers.tflite.limits import ACTIVATION, CONSTANT, ONE_SCALE, SCALE_RATIO, WEIGHT_FORMAT
from carina.importers.tflite.movement import broadcast
from carina.importers.tflite.multipliers import for_wide_sums, fused_clamp, scale_of, scales_of
from carina.importers.tflite.windows import axis_of, strides_of, window_of
from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, UINT8, Array, DType, Shape
from carina.numerics.window import POINT

_LIMITS = (SCALE_RATIO, ACTIVATION)


@imports("CONV_2D", types=QUANTISED, limits=_LIMITS)
def convolution(call: Call) -> Value:
    x, w = call.quantised(0, 4), call.input(1, 4)
    groups, extra = divmod(x.shape[3], w.shape[3])
    if extra or w.shape[0] % groups:
        raise call.invalid(f"cannot apply the weights {describe(w.tensor)} to {x.shape[3]} channels")
    return _convolve(call, x, w, _weights(call, x, w, w.dtype == UINT8), groups, 0)


@imports("DEPTHWISE_CONV_2D", types=QUANTISED, limits=_LIMITS)
def depthwise(call: Call) -> Value:
    """int16 with an int32 bias rounds as CONV_2D does: TFLite Micro misreads such a bias."""
    x, w = call.quantised(0, 4), call.input(1, 4)
    if w.shape[0] != 1 or w.shape[3] % x.shape[3]:
        raise call.invalid(f"cannot apply the weights {describe(w.tensor)} to {x.shape[3]} channels")
    weights = _weights(call, x, w, w.dtype == UINT8, lambda data: data.transpose(3, 1, 2, 0))
    return _convolve(call, x, w, weights, x.shape[3], 3)


def _convolve(call: Call, x: Operand, w: Operand, weights: Array, groups: int, channel_axis: int) -> Value:
    y, channels = call.quantised_output(x.dtype), len(weights)
    window, sizes = window_of(call, x.shape, weights.shape[1:3])
    stage = _stage(call, x, w, y, channel_axis, 2)
    bias, shape = bias_of(call, 2, channels), (x.shape[0], *sizes, channels)
    return call.add(Conv, shape, y.dtype, x.value, _input_zero(x), weights, bias, window, groups, stage)


@imports("TRANSPOSE_CONV", types=QUANTISED, slot=2, limits=_LIMITS)
def transposed_convolution(call: Call) -> Value:
    """int16 with an int32 bias follows LiteRT: TFLite Micro misreads such a bias."""
    x, w = call.quantised(2, 4), call.input(1, 4)
    y, channels = call.quantised_output(x.dtype), w.shape[0]
    if w.shape[3] != x.shape[3] or len(y.shape) != 4:
        raise call.invalid(f"cannot make {describe(y.tensor)} from {describe(x.tensor)} and {describe(w.tensor)}")
    strides = strides_of(call)
    top, left = (axis_of(call, y.shape[1 + i], w.shape[1 + i], strides[i])[0].before for i in range(2))
    stage = _stage(call, x, w, y, 0, 3)
    weights, bias = _weights(call, x, w, w.dtype == UINT8), bias_of(call, 3, channels)
    shape = (x.shape[0], *y.shape[1:3], channels)
    return call.add(TransposeConv, shape, y.dtype, x.value, _input_zero(x), weights, bias, strides, (top, left), stage)


@imports("FULLY_CONNECTED", types=QUANTISED, limits=(*_LIMITS, WEIGHT_FORMAT))
def fully_connected(call: Call) -> Value:
    """The weights may be computed at run time, except in int16 with a bias."""
    x, w = call.quantised(), call.input(1)
    y = call.quantised_output(x.dtype, INT16)
    if call.option("weightsFormat"):
        raise WEIGHT_FORMAT.refusal(f"{describe(w.tensor)} is shuffled")
    if len(w.shape) < 2 or math.prod(w.shape[:-2]) != 1 or x.value.size * w.shape[-2] != y.value.size * w.shape[-1]:
        raise call.invalid(f"cannot make {describe(y.tensor)} from {describe(x.tensor)} and {describe(w.tensor)}")
    units, depth = w.shape[-2:]
    if x.value.size % depth:
        raise call.invalid(f"cannot cut {describe(x.tensor)} into rows of {depth}")
    stage, bias = _stage(call, x, w, y, len(w.shape) - 2, 2), bias_of(call, 2, units)
    per_tensor = len(stage.shifts) == 1
    if x.dtype == UINT8 or x.dtype != y.dtype:
        stage = _rounded_once(stage, x.scale * w.scale / y.scale)
    if w.value.data is None:
        product = _with_computed_weights(call, x, with_one_scale(w), bias, stage, y)
    else:
        weights = _weights(call, x, w, per_tensor, lambda data: data.reshape(units, 1, 1, depth))
        product = dense(call, x.value, x.zero, weights, bias, stage, y.dtype)
    return call.reshape(product, y.shape)


def dense(call: Call, x: Value, zero: int, weights: Array, bias: Array, stage: Stage, dtype: DType) -> Value:
    """A 1x1 convolution, with the rows of `x` laid along the image."""
    depth = weights.shape[3]
    columns = x.shape[-2] if len(x.shape) > 1 and x.shape[-1] == depth else x.size // depth
    image = call.reshape(x, (1, -1, columns, depth))
    return call.add(Conv, (*image.shape[:3], len(weights)), dtype, image, zero, weights, bias, POINT, 1, stage)


def _with_computed_weights(call: Call, x: Operand, w: Operand, bias: Array, stage: Stage, y: Operand) -> Value:
    call.require_type(w, x.dtype)
    units, depth = w.shape[-2:]
    if bias.any() and x.dtype == INT16:
        raise CONSTANT.refusal(f"{describe(w.tensor)} is computed at run time")
    a, b = call.reshape(x.value, (1, -1, depth)), call.transpose(call.reshape(w.value, (1, units, depth)), (0, 2, 1))
    shape = (1, a.shape[1], units)
    if not bias.any():
        return call.add(MatMul, shape, y.dtype, a, b, x.zero, w.zero, stage)
    sums = call.add(MatMul, shape, INT32, a, b, x.zero, w.zero, Stage.of(INT32))
    return call.binary(BinaryKind.ADD, sums, constant(bias.astype(INT32)), y.dtype, stage)


def _rounded_once(stage: Stage, ratio: float) -> Stage:
    """LiteRT rounds the float64 product, ties away from zero. Finds a multiplier that steps where it does."""
    if len(stage.shifts) > 1 or not ratio:
        return Stage(stage.multipliers, stage.shifts, Rounding.NATURAL, stage.zero, stage.low, stage.high)
    edges = np.floor((np.arange(stage.low, stage.high) - stage.zero + 0.5) / ratio).clip(-(2**31) + 2, 2**31 - 2)
    sums = (edges + np.arange(-1, 2)[:, None]).astype(INT64)
    wanted = np.trunc(sums * ratio + np.copysign(0.5, sums))
    multiplier, shift = scale_of(ratio)[:2]
    for candidate in (multiplier, multiplier + 1, multiplier - 1):
        if candidate < 1 << 31 and np.array_equal((sums * candidate + (1 << shift - 1)) >> shift, wanted):
            return Stage(np.array([candidate]), np.array([shift]), Rounding.NATURAL, stage.zero, stage.low, stage.high)
    raise SCALE_RATIO.refusal(f"no 31-bit multiplier rounds as the float64 scale {ratio:g} does")


@imports("BATCH_MATMUL", types=(INT8, INT16), limits=(SCALE_RATIO,))
def matrix_product(call: Call) -> Value:
    a, b = call.quantised(0), call.quantised(1)
    y = call.quantised_output(a.dtype)
    call.require_type(b, a.dtype)
    mismatch = f"cannot multiply {describe(a.tensor)} by {describe(b.tensor)}"
    if len(a.shape) < 2 or len(b.shape) < 2:
        raise call.invalid(mismatch)
    flip_a, flip_b = call.option("adjX"), call.option("adjY")
    rows, depth = a.shape[:-3:-1] if flip_a else a.shape[-2:]
    b_depth, columns = b.shape[:-3:-1] if flip_b else b.shape[-2:]
    if depth != b_depth or any(1 != m != n != 1 for m, n in zip(a.shape[-3::-1], b.shape[-3::-1])):
        raise call.invalid(mismatch)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    stage = Stage.of(y.dtype, scale_of(a.scale * b.scale / y.scale), y.zero)
    stage = for_wide_sums(stage) if a.dtype == INT16 else stage
    left = _matrices(call, a.value, batch, flip_a)
    if b.value.size == depth * columns:
        if b.value.data is not None and a.dtype == INT8:
            matrix = b.value.data.reshape(b.shape[-2:]).astype(INT16) - b.zero
            weights = np.ascontiguousarray(matrix if flip_b else matrix.T).reshape(columns, 1, 1, depth)
            product = dense(call, left, a.zero, weights, np.zeros(columns, INT64), stage, y.dtype)
            return call.reshape(product, (*batch, rows, columns))
        left, right = call.reshape(left, (1, -1, depth)), _matrices(call, b.value, (1,) * len(batch), flip_b)
    else:
        right = _matrices(call, b.value, batch, flip_b)
    softmax = call.producer(0, "SOFTMAX") if a.dtype == INT16 and not (flip_a or a.zero) else None
    # The shares sum to 2**15, but for the rounding of each and the reciprocal's error, which is far below a quarter.
    total = (5 << 13) + depth if softmax and softmax.last() and a.scale == 2**-15 else None
    product = call.add(MatMul, (*left.shape[:2], columns), y.dtype, left, right, a.zero, b.zero, stage, total)
    return call.reshape(product, (*batch, rows, columns))


def _matrices(call: Call, x: Value, batch: Shape, flip: bool) -> Value:
    stacked = call.reshape(broadcast(call, x, batch + x.shape[-2:]), (-1, *x.shape[-2:]))
    return call.transpose(stacked, (0, 2, 1)) if flip else stacked


def _input_zero(x: Operand) -> int:
    """The int16 convolutions take no notice of zero points."""
    return 0 if x.dtype == INT16 else x.zero


def _weights(
    call: Call, x: Operand, w: Operand, uses_zero: bool, arrange: Callable[[Array], Array] = np.asarray
) -> Array:
    """OHWI, once `arrange` has been applied. Kernels with per-channel scales take no notice of a zero point."""
    call.require_type(w, *((UINT8,) if x.dtype == UINT8 else (INT8, x.dtype)))
    key = (call.operator.inputs[1], call.operator.kind)
    if (weights := call.scope.weights.get(key)) is None:
        weights = arrange(call.data(1)).astype(INT16, order="C")
        if uses_zero and w.zero:
            weights -= with_one_scale(w).zero
        call.scope.weights[key] = weights
    return weights


def bias_of(call: Call, slot: int, channels: int) -> Array:
    if not call.has(slot):
        return np.zeros(channels, INT64)
    call.require_type(call.input(slot), INT32, INT64, INT16)
    bias = call.data(slot)
    if bias.size != channels:
        raise call.invalid(f"has {bias.size} biases for {channels} channels")
    return bias.astype(INT64).ravel()


def _stage(call: Call, x: Operand, w: Operand, y: Operand, channel_axis: int, bias_slot: int) -> Stage:
    quantisation = w.tensor.quantisation
    if quantisation is None or (len(quantisation.scales) > 1 and w.dtype == UINT8):
        raise ONE_SCALE.refusal(f"{describe(w.tensor)} has {'several scales' if quantisation else 'no scale'}")
    zero, clamp = 0 if x.dtype == INT16 and call.operator.kind != "FULLY_CONNECTED" else y.zero, fused_clamp(call, y)
    if len(quantisation.scales) == 1:
        stage = Stage.of(y.dtype, scale_of(x.scale * w.scale / y.scale), zero, clamp)
    elif len(quantisation.scales) == w.shape[channel_axis]:
        multipliers, shifts = scales_of(quantisation.scales.astype(np.float64) * x.scale / y.scale)
        stage = Stage(multipliers, shifts, Rounding.DOUBLE, zero, *clamp)
    else:
        raise call.invalid(f"has {len(quantisation.scales)} weight scales for {w.shape[channel_axis]} channels")
    narrow = x.dtype != INT16 or (call.has(bias_slot) and call.input(bias_slot).dtype == INT32)
    return stage if narrow else for_wide_sums(stage)
