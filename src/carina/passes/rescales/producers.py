"""A Rescale, or the addition of a bias, becomes part of the operation before it."""

from dataclasses import replace
from typing import Any, Final

import numpy as np

from carina.graph import ops
from carina.graph.ir import Op, Value
from carina.graph.ops import Binary, BinaryKind, Conv, Lookup, Rescale, Reshape
from carina.lowering.tables import interpolated_table
from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import UNIT, Rounding, Stage
from carina.numerics.types import INT32, INT64
from carina.passes.rescales.writer import MOVES, Writer, stage_at, stage_range, within

_STAGED: Final = (
    Conv,
    ops.TransposeConv,
    ops.MatMul,
    ops.Pool,
    ops.Reduce,
    Binary,
    ops.Unary,
    Rescale,
    ops.Interpolate,
)
_OWN_ROUNDING: Final = (BinaryKind.SHIFT_RIGHT, ops.UnaryKind.WRAP)
_MOST_MOVES: Final = 8


def fuse_into_producer(op: Rescale, writer: Writer) -> bool:
    """Appends a copy of the producer that does the Rescale too, and of any moves between them."""
    if op.input.dtype.itemsize < 4:
        return False
    moves: list[Op] = []
    producer, shared = writer.producer(op.input), writer.readers[op.input] > 1
    while isinstance(producer, MOVES) and len(moves) < _MOST_MOVES:
        keeps_channels = isinstance(producer, Reshape) and producer.input.shape[-1:] == op.result.shape[-1:]
        if len(op.stage.shifts) > 1 and not keeps_channels:
            return False
        moves.append(producer)
        shared |= writer.readers[producer.input] > 1
        producer = writer.producer(producer.input)
    # A 48-bit sum cannot be stored, so there the work is done once for each reader.
    if producer is None or (shared and op.input.dtype != INT64) or (fields := _fused(producer, op, writer)) is None:
        return False
    if shared:
        writer.readers.update(producer.inputs)
    value = Value(producer.result.shape, op.result.dtype) if moves else op.result
    writer.append(replace(producer, result=value, **fields))
    while moves:
        move = moves.pop().with_inputs(value)
        value = Value(move.result.shape, op.result.dtype) if moves else op.result
        writer.append(replace(move, result=value))
    return True


def _fused(producer: Op, op: Rescale, writer: Writer) -> dict[str, Any] | None:
    if isinstance(producer, Lookup) and len(op.stage.shifts) == 1:
        table = apply_stage(producer.table, op.stage, op.result.dtype, op.input_zero)
        return {"table": table} if len(table) == 256 or interpolated_table(table) is not None else None
    if not isinstance(producer, _STAGED):
        return None
    first, then = producer.stage, op.stage
    if then.is_unscaled:
        change = then.zero - op.input_zero
        low, high = (min(max(end + change, then.low), then.high) for end in (first.low, first.high))
        wraps = getattr(producer, "kind", None) is ops.UnaryKind.WRAP
        return None if wraps else {"stage": replace(first, zero=first.zero + change, low=low, high=high)}
    factor = (scale := first.uniform) and scale.whole_factor
    if not factor or factor < 0 or first.zero != op.input_zero or getattr(producer, "kind", None) in _OWN_ROUNDING:
        return None
    if not _clamp_is_idle(producer, first, then, writer) or (stage := after_factor(then, factor)) is None:
        return None
    return {"stage": stage}


def _clamp_is_idle(producer: Op, first: Stage, then: Stage, writer: Writer) -> bool:
    """Either the second stage saturates wherever the first does, or the first never does."""
    if first.low < -(1 << 62) and first.high > 1 << 62:
        return True
    lows, highs = stage_at(then, (first.low - first.zero, first.high - first.zero))
    if then.multipliers.min() >= 0 and lows.max() == then.low and highs.min() == then.high:
        return True
    if (exact := writer.exact_range(producer)) is None:
        return False
    return within(stage_range(replace(first, low=-1 << 63, high=(1 << 63) - 1), exact), (first.low, first.high))


def after_factor(stage: Stage, factor: int) -> Stage | None:
    """The stage of `factor` times a value, as a stage of the value, if its multipliers keep to 31 bits."""
    if factor == 1:
        return stage
    # Double rounding's first step falls at a fixed bit, which a smaller shift would move.
    movable = stage.rounding is not Rounding.DOUBLE or stage.shifts.max() <= 31
    spare = min((factor & -factor).bit_length() - 1, int(stage.shifts.min())) if movable else 0
    if (factor >> spare) * int(np.abs(stage.multipliers).max()) >> 31:
        return None
    return replace(stage, multipliers=stage.multipliers * (factor >> spare), shifts=stage.shifts - spare)


def fuse_bias(op: Op, writer: Writer) -> bool:
    """A constant for each channel, added to a convolution's sums."""
    if not isinstance(op, Binary) or op.kind is not BinaryKind.ADD or op.a.dtype != INT32:
        return False
    sums, bias = (op.a, op.b) if op.b.data is not None else (op.b, op.a)
    conv = writer.producer(sums)
    if not isinstance(conv, Conv) or bias.data is None or writer.readers[sums] > 1 or sums.shape != op.result.shape:
        return False
    plain = op.a_scale == op.b_scale == UNIT and not (op.a_zero or op.b_zero or conv.stage.zero)
    if not plain or bias.size != bias.shape[-1] or not conv.stage.is_unscaled:
        return False
    if not within(writer.range_of(sums), (conv.stage.low + 1, conv.stage.high - 1)):
        return False
    writer.append(replace(conv, result=op.result, bias=conv.bias + bias.data.ravel(), stage=op.stage))
    return True
