"""SVDF: a dense layer that feeds a queue, and a filter along the queue."""

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv
from carina.graph.words import Word
from carina.importers.tflite.call import Call, describe, imports
from carina.importers.tflite.convolution import bias_of, dense
from carina.importers.tflite.limits import SCALE_RATIO
from carina.importers.tflite.multipliers import scale_of
from carina.importers.tflite.tables import every_value
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, Array, DType
from carina.numerics.window import Axis, Window

_FEATURES, _TIMES, _BIAS, _STATE = 1, 2, 3, 4


@imports("SVDF", types=(INT8,), limits=(SCALE_RATIO,))
def svdf(call: Call) -> Value:
    """The state may be int8 or int16. As in TFLite Micro, there is no activation, and a 32-bit sum may wrap."""
    x, features, times = call.quantised(0, 2), call.quantised(_FEATURES, 2), call.quantised(_TIMES, 2)
    y, rank = call.quantised_output(INT8), call.option("rank")
    (batch, depth), (filters, memory) = x.shape, times.shape
    if features.shape != (filters, depth) or rank < 1 or filters % rank:
        raise call.invalid(f"of rank {rank} cannot apply {describe(features.tensor)} and {describe(times.tensor)}")
    state, units = call.state(_STATE, batch * filters * memory), filters // rank
    call.require_type(features, INT8)
    call.require_type(times, INT8, INT16)
    call.require_type(state, times.dtype)
    ratio = x.scale * features.scale / state.scale if state.scale else np.inf
    weights = call.data(_FEATURES).reshape(units, rank, depth).transpose(1, 0, 2).astype(INT16, order="C")
    stage, no_bias = Stage.of(state.dtype, scale_of(ratio)), np.zeros(filters, INT64)
    newest = dense(call, x.value, x.zero, weights.reshape(filters, 1, 1, depth), no_bias, stage, state.dtype)
    if state.zero:  # TFLite Micro adds it after saturating, so it may wrap.
        newest = call.lookup(newest, (every_value(state.dtype) + state.zero).astype(state.dtype))
    # The state is private, so it is laid out as [batch, memory, rank, units]: the queue moves by whole rows.
    older = (
        [call.slice(call.reshape(state.value, (batch, memory, rank, units)), 1, 1, memory - 1)] if memory > 1 else []
    )
    queue = call.concat([*older, call.reshape(newest, (batch, 1, rank, units))], 1)
    call.update(_STATE, queue)

    def filtered(taps: Array, bias: Array, stage: Stage, dtype: DType) -> Value:
        window, weights = Window(Axis(memory), Axis(rank)), taps.astype(INT16, order="C")
        return call.add(Conv, (batch, 1, 1, units), dtype, queue, state.zero, weights, bias, window, units, stage)

    taps = call.data(_TIMES).reshape(units, rank, memory, 1).transpose(0, 2, 1, 3).astype(INT32)
    bias, stage = bias_of(call, _BIAS, units), Stage.of(INT8, scale_of(state.scale * times.scale / y.scale), y.zero)
    if np.abs(taps).max() < 256:
        return filtered(taps, bias, stage, INT8)
    # The NPU's weights have 9 bits, so each is split into two bytes.
    high, plain = (taps + 128) >> 8, Stage.of(INT32)
    low = taps - (high << 8)
    spill = _reach(low, bias & 255)
    if spill >> 30:
        raise SCALE_RATIO.refusal(f"its sums over {memory * rank:,} steps may not fit 32 bits")
    if not (_reach(taps, bias) + 2 * spill) >> 31:
        coarse = filtered(high, no_bias[:units], Stage.of(INT32, Scale(256, 0, Rounding.NATURAL)), INT32)
        return call.binary(BinaryKind.ADD, coarse, filtered(low, bias, plain, INT32), INT8, stage)
    # TFLite Micro's 32-bit sum may wrap.
    upper, lower = (Word(call, filtered(*part, plain, INT32)) for part in ((high, bias >> 8), (low, bias & 255)))
    carry = lower.floored(8)
    if ((1 << 31) - 2 * spill) * state.scale * times.scale / y.scale < 256:
        # Otherwise the result saturates before the steps below can.
        upper, lower, carry = upper + carry, lower - carry * 256, Word.known(np.zeros(1))
    upper -= upper.plus(carry, 24) * (1 << 24)
    return call.binary(BinaryKind.ADD, (upper * 256).value, lower.value, INT8, stage)


def _reach(taps: Array, bias: Array) -> int:
    """No sum of int16 inputs is greater in size."""
    return int((np.abs(taps).sum(axis=(1, 2, 3), dtype=INT64) * 32768 + np.abs(bias)).max())
