"""An operation on tensors that were only widened to 32 bits reads the narrow ones instead."""

from dataclasses import replace
from typing import NamedTuple

from carina.graph.build import constant
from carina.graph.ir import Op, Value
from carina.graph.ops import Binary, BinaryKind, Fold, Reduce, Rescale, Unary, UnaryKind
from carina.numerics.scaling import UNIT, Scale, Stage
from carina.numerics.types import INT32, INT64, DType, value_range
from carina.passes.rescales.producers import after_factor
from carina.passes.rescales.writer import MOVES, Writer, scaled_range, within

_SUMS = BinaryKind.ADD, BinaryKind.SUB
_EXTREMES = BinaryKind.MIN, BinaryKind.MAX
_COMPARISONS = BinaryKind.EQUAL, BinaryKind.GREATER, BinaryKind.GREATER_EQUAL


class _Narrow(NamedTuple):
    """A 32-bit tensor as scale(value - zero)."""

    value: Value
    zero: int
    scale: Scale


def with_narrow_operands(op: Op, writer: Writer) -> list[Op]:
    """Operations that define the same result, in order."""
    if isinstance(op, Binary):
        return [_narrow_binary(op, writer) or op]
    if not isinstance(op, (*MOVES, Reduce, Rescale, Unary)) or (narrow := _narrow(op.input, writer)) is None:
        return [op]
    if isinstance(op, MOVES) or (
        _only_picks(op) and narrow.scale.multiplier >= 0
    ):  # The widening goes after it, to meet what reads the result.
        moved = Value(op.result.shape, narrow.value.dtype)
        widening = writer.producer(op.input)
        assert isinstance(widening, Rescale)
        writer.readers.update((narrow.value, moved, moved))
        first = replace(op, result=moved, input=narrow.value)
        if isinstance(first, Reduce):
            first = replace(first, input_zero=0, stage=Stage.of(moved.dtype))
        return [first, replace(widening, result=op.result, input=moved)]
    assert isinstance(op, Reduce | Rescale | Unary)
    factor = narrow.scale.whole_factor
    if op.input_zero or not factor or factor < 0 or (isinstance(op, Unary) and op.kind is not UnaryKind.ABS):
        return [op]
    if (isinstance(op, Reduce) and op.fold is Fold.AVERAGE) or (stage := after_factor(op.stage, factor)) is None:
        return [op]
    writer.readers[narrow.value] += 1
    return [replace(op, input=narrow.value, input_zero=narrow.zero, stage=stage)]


def _only_picks(op: Op) -> bool:
    if not isinstance(op, Reduce) or op.result.dtype != INT32:
        return False
    return op.fold in (Fold.MAX, Fold.MIN) and op.stage.keeps(INT32, op.input_zero)


def _narrow_operand(value: Value, writer: Writer) -> _Narrow | None:
    """Also in two steps, a shift left and then a scale, as TFLite's ADD is converted."""
    op = writer.producer(value)
    if not isinstance(op, Rescale) or value.dtype != INT32 or (first := _narrow(op.input, writer)) is None:
        return _narrow(value, writer)
    factor, scale = first.scale.whole_factor or 0, op.stage.uniform
    if factor <= 0 or factor & (factor - 1) or scale is None or op.input_zero or op.stage.zero:
        return None
    if not within(scaled_range(scale, writer.range_of(op.input)), (op.stage.low, op.stage.high)):
        return None
    return first._replace(scale=scale._replace(lift=factor.bit_length() - 1))


def _narrow(value: Value, writer: Writer) -> _Narrow | None:
    op = writer.producer(value)
    if value.dtype != INT32 or not isinstance(op, Rescale) or op.input.dtype.char not in "bBh" or op.stage.zero:
        return None
    low, high = value_range(op.input.dtype)
    if (scale := op.stage.uniform) is None:
        return None
    if not within(scaled_range(scale, (low - op.input_zero, high - op.input_zero)), (op.stage.low, op.stage.high)):
        return None
    return _Narrow(op.input, op.input_zero, UNIT if scale.whole_factor == 1 else scale)


def _narrow_constant(value: Value, like: _Narrow, scaled: bool) -> _Narrow | None:
    """In the other operand's type and, if `scaled`, in its scale."""
    factor = like.scale.whole_factor if scaled else 1
    if value.data is None or not value.size or not factor or (value.data % factor).any():
        return None
    data, dtype = value.data.astype(INT64) // factor, like.value.dtype
    if (zero := _zero_for(int(data.min()), int(data.max()), dtype)) is None:
        return None
    return _Narrow(constant((data + zero).astype(dtype), value.name), zero, like.scale if scaled else UNIT)


def _zero_for(low: int, high: int, dtype: DType) -> int | None:
    least, greatest = value_range(dtype)
    zero = max(least - min(low, 0), min(0, greatest - high))
    return zero if max(high, 0) + zero <= greatest and (dtype.itemsize == 1 or not zero) else None


def _narrow_binary(op: Binary, writer: Writer) -> Binary | None:
    if op.result.dtype == INT64:  # It is about to be wrapped, and comes back here if it fits.
        return None
    if op.a.dtype != INT32 or op.a_zero or op.b_zero or not op.a_scale == op.b_scale == UNIT:
        return None
    a, b = _narrow_operand(op.a, writer), _narrow_operand(op.b, writer)
    scaled = op.kind is not BinaryKind.MUL
    a, b = a or (b and _narrow_constant(op.a, b, scaled)), b or (a and _narrow_constant(op.b, a, scaled))
    if a is None or b is None or a.value.dtype != b.value.dtype:
        return None
    narrowed = replace(op, a=a.value, b=b.value, a_zero=a.zero, b_zero=b.zero)
    first, second = a.scale.whole_factor or 0, b.scale.whole_factor or 0
    if op.kind in _SUMS:
        narrowed = replace(narrowed, a_scale=a.scale, b_scale=b.scale)
    elif op.kind is BinaryKind.MUL or (op.kind in _EXTREMES and first == second):
        factor = first * second if op.kind is BinaryKind.MUL else first
        if factor <= 0 or (stage := after_factor(op.stage, factor)) is None:
            return None
        narrowed = replace(narrowed, stage=stage)
    elif op.kind not in _COMPARISONS or not 0 < first == second:
        return None
    writer.readers.update(narrowed.inputs)
    return narrowed
