"""Bounds on 32-bit results, so that only those that might overflow pay for saturating."""

import math
from collections.abc import Mapping
from typing import Final, TypeAlias

import numpy as np

from carina.graph import ops
from carina.graph.ir import Op, Value
from carina.graph.ops import BinaryKind, Fold, UnaryKind
from carina.numerics.scaling import UNIT, Scale, Stage
from carina.numerics.types import INT64, value_range

Range: TypeAlias = tuple[int, int]  # Inclusive.

ACCUMULATOR_RANGE: Final = -(1 << 47), (1 << 47) - 1  # What a 64-bit tensor holds, where arithmetic reads one.
_COMPARISONS: Final = BinaryKind.EQUAL, BinaryKind.GREATER, BinaryKind.GREATER_EQUAL
_MOVES: Final = ops.Reshape, ops.Transpose, ops.Slice, ops.Take, ops.Concat


def range_of(value: Value, known: Mapping[Value, Range]) -> Range:
    if value.data is not None and value.size:
        return int(value.data.min()), int(value.data.max())
    return known.get(value) or (ACCUMULATOR_RANGE if value.dtype == INT64 else value_range(value.dtype))


def hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def stored_range(op: Op, known: Mapping[Value, Range]) -> Range:
    """Of an operation that has no stage."""
    if isinstance(op, ops.Lookup):
        return int(op.table.min()), int(op.table.max())
    if isinstance(op, ops.ArgMax):
        return 0, op.input.shape[op.axis] - 1
    if isinstance(op, _MOVES) and op.inputs[0].dtype == op.result.dtype:
        return hull(*[range_of(value, known) for value in op.inputs])
    if isinstance(op, ops.Pad):
        return hull(range_of(op.input, known), (op.value, op.value))
    if isinstance(op, ops.Select):
        return hull(range_of(op.a, known), range_of(op.b, known))
    return range_of(op.values, known) if isinstance(op, ops.Gather) else value_range(op.result.dtype)


def unclamped_range(op: Op, stage: Stage, known: Mapping[Value, Range]) -> Range:
    """Of an operation's result after its stage's scale and zero point."""
    exact = _exact_range(op, known)
    pairs = set(zip(stage.multipliers.tolist(), stage.shifts.tolist()))
    low, high = hull(*[_scaled(exact, Scale(multiplier, shift, stage.rounding)) for multiplier, shift in pairs])
    return low + stage.zero, high + stage.zero


def _scaled(values: Range, scale: Scale) -> Range:
    """No rounding goes beyond the whole numbers on either side."""
    low, high = sorted(end * scale.multiplier << scale.lift for end in values)
    return low >> scale.shift, -(-high >> scale.shift)


def _less(value: Value, zero: int, known: Mapping[Value, Range], scale: Scale = UNIT) -> Range:
    low, high = range_of(value, known)
    return _scaled((low - zero, high - zero), scale)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _exact_range(op: Op, known: Mapping[Value, Range]) -> Range:
    match op:
        case ops.Binary():
            return _binary(op, _less(op.a, op.a_zero, known, op.a_scale), _less(op.b, op.b_zero, known, op.b_scale))
        case ops.MatMul():
            terms = _product(_less(op.a, op.a_zero, known), _less(op.b, op.b_zero, known))
            return _product(terms, (op.a.shape[2],) * 2)
        case ops.Interpolate():
            gain = math.prod(int((taps.low_weight + taps.high_weight).max()) for taps in (op.rows, op.columns))
            return _product(range_of(op.input, known), (0, gain))
        case ops.Conv() | ops.TransposeConv():
            reach = max(map(abs, _less(op.input, op.input_zero, known)))
            most = int((np.abs(op.weights).sum(axis=(1, 2, 3), dtype=INT64) * reach + np.abs(op.bias)).max())
            return -most, most
        case ops.Pool() | ops.Reduce():
            x = _less(op.input, op.input_zero, known)
            if isinstance(op, ops.Reduce):
                return _product(x, (op.input.size // op.result.size,) * 2) if op.fold is Fold.SUM else x
            return _product(x, (0, op.window.rows.taps * op.window.columns.taps if op.fold is Fold.SUM else 1))
        case ops.Unary(kind=UnaryKind.CLZ):
            return 0, 32
        case ops.Unary(kind=UnaryKind.WRAP):
            return value_range(op.result.dtype)
        case ops.Unary():
            return 0, max(map(abs, _less(op.input, op.input_zero, known)))
    assert isinstance(op, ops.Rescale)
    return _less(op.input, op.input_zero, known)


def _binary(op: ops.Binary, a: Range, b: Range) -> Range:
    kind, whole = op.kind, value_range(op.a.dtype)
    if kind is BinaryKind.ADD:
        return a[0] + b[0], a[1] + b[1]
    if kind is BinaryKind.SUB:
        return a[0] - b[1], a[1] - b[0]
    if kind is BinaryKind.MUL:
        return _product(a, b)
    if kind in (BinaryKind.MIN, BinaryKind.MAX):
        choose = min if kind is BinaryKind.MIN else max
        return choose(a[0], b[0]), choose(a[1], b[1])
    if kind in _COMPARISONS:
        return 0, 1
    if kind is BinaryKind.SHIFT_RIGHT:
        return hull(*[_scaled(a, UNIT._replace(shift=min(max(amount, 0), 63))) for amount in b])
    if kind is BinaryKind.SHIFT_LEFT:
        low, high = _product(a, (1 << min(max(b[0], 0), 63), 1 << min(max(b[1], 0), 63)))
        # Shifting by a tensor is defined only while it does not overflow.
        return (low, high) if op.b.data is not None else (max(low, -1 << 31), min(high, (1 << 31) - 1))
    if kind is BinaryKind.DIVIDE:
        most = max(map(abs, a))
        return -most, min(most, (1 << 31) - 1)
    if kind is BinaryKind.AND and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    if kind is BinaryKind.SHIFT_RIGHT_LOGICAL:
        return (0, a[1]) if a[0] >= 0 else whole
    bits = max(max(high, ~low).bit_length() for low, high in (a, b))
    return (0 if min(a[0], b[0]) >= 0 else -1 << bits), (1 << bits) - 1
