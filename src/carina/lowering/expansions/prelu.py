"""Rectifiers with a slope below zero. Shorter forms are taken only where trying every input shows them exact."""

from dataclasses import replace

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Prelu
from carina.lowering.expansions import limits
from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import Stage
from carina.numerics.types import INT16, INT64, Array, value_range
from carina.numerics.window import POINT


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
        for kind, choose in ((BinaryKind.MAX, np.maximum), (BinaryKind.MIN, np.minimum)):
            if np.array_equal(choose(above, below), wanted):
                return builder.binary(kind, _positive(op, op.positive, builder), _sloped(op, x, slopes, builder), dtype)
    return _as_sum(op, slopes, builder)


def _channel_slopes(op: Prelu) -> Array | None:
    """One slope or one for each channel, if they are constant and could be weights."""
    alpha = op.alpha
    if alpha.data is None or op.result.shape != op.input.shape or alpha.size != (alpha.shape or (1,))[-1]:
        return None
    slopes = alpha.data.ravel().astype(INT64) - op.alpha_zero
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
