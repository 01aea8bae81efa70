"""Rectifiers with a slope below zero. Shorter forms are taken only where trying every input shows them exact."""

from dataclasses import replace
from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Prelu
from carina.lowering.expansions import limits
from carina.lowering.expansions.arithmetic import MOST_DENSE_CHANNELS
from carina.numerics.fitting import Mix, fit_mix
from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import Stage
from carina.numerics.types import INT16, INT64, Array, value_range
from carina.numerics.window import POINT, Axis, Window

_MIX_PIXELS: Final = 128  # With fewer, a mix gains less than its weights cost.


def expand_prelu(op: Prelu, builder: GraphBuilder) -> Value:
    x, dtype = op.input, op.result.dtype
    if x.dtype.itemsize > 2 or op.positive.uniform is None or op.negative.uniform is None:
        raise limits.NO_FORM.refusal(f"it rectifies {x.dtype} values, or has a scale for each channel")
    slopes = _channel_slopes(op)
    if slopes is not None and (x.dtype.itemsize == 1 or len(slopes) == 1):
        least, greatest = value_range(x.dtype)
        inputs = np.arange(least - op.input_zero, greatest - op.input_zero + 1)[:, None]
        above, below = apply_stage(inputs, op.positive, dtype), apply_stage(inputs * slopes, op.negative, dtype)
        wanted = np.where(inputs >= 0, above, below)
        if len(slopes) == 1 and x.dtype.itemsize == 1:
            return builder.lookup(x, wanted[:, 0].copy())
        mix_pays = x.dtype == dtype and len(slopes) > 1 and x.size >= _MIX_PIXELS * len(slopes)
        if mix_pays and (mixed := _as_mix(op, slopes, inputs[:, 0], wanted, builder)) is not None:
            return mixed
        for kind, choose in ((BinaryKind.MAX, np.maximum), (BinaryKind.MIN, np.minimum)):
            if np.array_equal(choose(above, below), wanted):
                return builder.binary(kind, _positive(op, op.positive, builder), _sloped(op, x, slopes, builder), dtype)
    return _as_sum(op, slopes, builder)


def _channel_slopes(op: Prelu) -> Array | None:
    """One slope or one for each channel, if they are constant and could be weights."""
    alpha = op.alpha
    if alpha.data is None or op.result.shape != op.input.shape or alpha.size != (alpha.shape or (1,))[-1]:
        return None
    slopes: Array = alpha.data.ravel().astype(INT64) - op.alpha_zero
    if np.abs(slopes).max() > 255:
        return None
    return slopes[:1] if (slopes == slopes[0]).all() else slopes


def _positive(op: Prelu, stage: Stage, builder: GraphBuilder) -> Value:
    x, dtype = op.input, op.result.dtype
    return (
        x if x.dtype == dtype and stage.keeps(dtype, op.input_zero) else builder.rescale(x, dtype, stage, op.input_zero)
    )


def _sloped(op: Prelu, x: Value, slopes: Array, builder: GraphBuilder) -> Value:
    dtype = op.result.dtype
    if slopes.tolist() == [1]:
        return builder.rescale(x, dtype, op.negative, op.input_zero)
    channels = (x.shape or (1,))[-1]
    image = x if len(x.shape) == 4 else builder.reshape(x, (1, 1, -1, channels))
    weights, bias = np.resize(slopes, (channels, 1, 1, 1)).astype(INT16), np.zeros(channels, INT64)
    scaled = builder.add(Conv, image.shape, dtype, image, op.input_zero, weights, bias, POINT, channels, op.negative)
    return builder.reshape(scaled, x.shape)


def _as_mix(op: Prelu, slopes: Array, inputs: Array, wanted: Array, builder: GraphBuilder) -> Value | None:
    """One convolution of the input and a rectified copy of it. The copy is quickest if it is not scaled."""
    x, zero, positive = op.input, op.input_zero, op.positive
    least, greatest = value_range(x.dtype)
    above, below = (int(stage.multipliers[0]) / 2 ** int(stage.shifts[0]) for stage in (positive, op.negative))
    if above <= 0 or not (least <= zero <= greatest and positive.low <= positive.zero <= positive.high):
        return None
    rectified = Stage.of(x.dtype, zero=zero, clamp=(zero, greatest))
    scaled, belows = replace(positive, low=positive.zero), slopes * below
    for lowered, stage, gains in (
        (False, rectified, above - belows),
        (False, scaled, 1 - belows / above),
        (True, scaled, np.ones(len(slopes))),  # Where the scaled copy saturates, the input has to stop too.
    ):
        terms = np.stack([inputs.clip(max=0) if lowered else inputs, apply_stage(inputs, stage, INT64) - stage.zero])
        if (mix := fit_mix(terms, np.stack([belows, gains], axis=1), wanted, op.negative)) is not None:
            first = builder.rescale(x, x.dtype, Stage.of(x.dtype, clamp=(least, zero))) if lowered else x
            mix = mix._replace(bias=mix.bias + mix.weights[:, 1] * (zero - stage.zero))
            return _mixed(builder, first, builder.rescale(x, x.dtype, stage, zero), zero, mix)
    return None


def _mixed(builder: GraphBuilder, first: Value, second: Value, zero: int, mix: Mix) -> Value:
    *_, channels = first.shape
    shape = first.shape if len(first.shape) == 4 else (1, 1, first.size // channels, channels)
    parts = [builder.reshape(part, shape) for part in (first, second)]
    if channels <= MOST_DENSE_CHANNELS:
        weights = np.hstack([np.diag(column) for column in mix.weights.T])[:, None, None]
        both, window, groups = builder.concat(parts, 3), POINT, 1
    else:
        weights, window, groups = mix.weights[:, :, None, None], Window(Axis(2, 2)), channels
        both = builder.reshape(builder.concat(parts, 2), (shape[0], -1, *shape[2:]))
    fields = zero, weights.astype(INT16, order="C"), mix.bias, window, groups, mix.stage
    return builder.add(Conv, shape, first.dtype, both, *fields)


def _as_sum(op: Prelu, slopes: Array | None, builder: GraphBuilder) -> Value:
    """Each side rests at the result for 0 while the other one is in use."""
    x, dtype, zero = op.input, op.result.dtype, op.input_zero
    rest, other = (min(max(stage.zero, stage.low), stage.high) for stage in (op.positive, op.negative))
    if rest != other or op.positive.multipliers[0] < 0:
        raise limits.NO_FORM.refusal("its two sides do not meet at zero")
    above = _positive(op, replace(op.positive, low=rest), builder)
    lower = builder.rescale(x, x.dtype, Stage.of(x.dtype, clamp=(value_range(x.dtype)[0], zero)))
    if slopes is None:
        below = builder.binary(BinaryKind.MUL, lower, op.alpha, dtype, op.negative, (zero, op.alpha_zero))
    else:
        below = _sloped(op, lower, slopes, builder)
    return builder.binary(BinaryKind.ADD, above, below, dtype, Stage.of(dtype, zero=rest), (rest, rest))
