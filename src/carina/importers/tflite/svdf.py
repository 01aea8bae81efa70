"""SVDF: a dense layer that feeds a queue, and a filter along the queue."""

from collections.abc import Iterator

import numpy as np

from carina.graph.ir import State, Value
from carina.graph.ops import BinaryKind, Conv
from carina.graph.words import Word
from carina.importers.tflite.call import Call, Operand, describe, imports, reset_value
from carina.importers.tflite.convolution import bias_of, dense
from carina.importers.tflite.limits import SCALE_RATIO
from carina.importers.tflite.multipliers import scale_of
from carina.importers.tflite.tables import every_value
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, Array, DType, ceil_div
from carina.numerics.window import Axis, Window

_FEATURES, _TIMES, _BIAS, _STATE = 1, 2, 3, 4
_MOST_QUEUES = 4
_LEAST_QUEUE_BYTES = 512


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

    def filtered(dtype: DType, *filters: tuple[Array, Array, Stage]) -> list[Value]:
        """Each filter's result, from its taps, bias and stage."""
        window, sums = Window(Axis(memory), Axis(rank)), [list[Value]() for _ in filters]
        for span, queue in _queues(call, state, call.reshape(newest, (batch, 1, rank, units)), memory):
            for parts, (taps, bias, stage) in zip(sums, filters):
                fields = state.zero, taps[span].astype(INT16, order="C"), bias[span], window, queue.shape[3], stage
                parts.append(call.add(Conv, (batch, 1, 1, queue.shape[3]), dtype, queue, *fields))
        return [call.concat(parts, 3) for parts in sums]

    taps = call.data(_TIMES).reshape(units, rank, memory, 1).transpose(0, 2, 1, 3).astype(INT32)
    bias, stage = bias_of(call, _BIAS, units), Stage.of(INT8, scale_of(state.scale * times.scale / y.scale), y.zero)
    if np.abs(taps).max() < 256:
        return filtered(INT8, (taps, bias, stage))[0]
    # The NPU's weights have 9 bits, so each is split into two bytes.
    high, plain = (taps + 128) >> 8, Stage.of(INT32)
    low = taps - (high << 8)
    spill = _reach(low, bias & 255)
    if spill >> 30:
        raise SCALE_RATIO.refusal(f"its sums over {memory * rank:,} steps may not fit 32 bits")
    if not (_reach(taps, bias) + 2 * spill) >> 31:
        lifted = Stage.of(INT32, Scale(256, 0, Rounding.NATURAL))
        coarse, fine = filtered(INT32, (high, no_bias[:units], lifted), (low, bias, plain))
        return call.binary(BinaryKind.ADD, coarse, fine, INT8, stage)
    # TFLite Micro's 32-bit sum may wrap.
    upper, lower = (Word(call, sums) for sums in filtered(INT32, (high, bias >> 8, plain), (low, bias & 255, plain)))
    carry = lower.floored(8)
    if ((1 << 31) - 2 * spill) * state.scale * times.scale / y.scale < 256:
        # Otherwise the result saturates before the steps below can.
        upper, lower, carry = upper + carry, lower - carry * 256, Word.known(np.zeros(1))
    upper -= upper.plus(carry, 24) * (1 << 24)
    return call.binary(BinaryKind.ADD, (upper * 256).value, lower.value, INT8, stage)


def _queues(call: Call, state: Operand, newest: Value, memory: int) -> Iterator[tuple[slice, Value]]:
    """Spans of units, each with its queue. The state is private, so it can be [batch, memory, rank, units]."""
    batch, _, rank, units = newest.shape
    if not call.scope.lean or memory == 1:
        rows = call.reshape(state.value, (batch, memory, rank, units))
        queue = call.concat([call.slice(rows, 1, 1, memory - 1), newest], 1) if memory > 1 else newest
        call.update(_STATE, queue)
        yield slice(units), queue
        return
    # A queue is a second copy of its state, so they come one after another. The oldest row need not be kept.
    step = ceil_div(units, max(1, min(_MOST_QUEUES, state.tensor.size_bytes // _LEAST_QUEUE_BYTES)))
    for start in range(0, units, step):
        row = call.slice(newest, 3, start, min(step, units - start))
        older = Value((batch, memory - 1, *row.shape[2:]), state.dtype, f"{state.tensor.name}:{start}")
        queue = call.concat([older, row], 1)
        call.states.append(State(older, call.slice(queue, 1, 1, memory - 1), reset_value(state.tensor)))
        yield slice(start, start + step), queue


def _reach(taps: Array, bias: Array) -> int:
    """No sum of int16 inputs is greater in size."""
    return int((np.abs(taps).sum(axis=(1, 2, 3), dtype=INT64) * 32768 + np.abs(bias)).max())
