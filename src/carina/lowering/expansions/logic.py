"""Comparisons, selection and operations on bits, by arithmetic and 8-bit tables."""

from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import Binary, BinaryKind, Select, Unary, UnaryKind
from carina.lowering.expansions import limits
from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import UNIT, Rounding, Stage
from carina.numerics.types import INT8, INT32, INT64, UINT8, Array, DType, value_range

_COMPARISONS: Final = {
    BinaryKind.EQUAL: np.equal,
    BinaryKind.GREATER: np.greater,
    BinaryKind.GREATER_EQUAL: np.greater_equal,
}
_BITWISE: Final = {BinaryKind.AND: np.bitwise_and, BinaryKind.OR: np.bitwise_or, BinaryKind.XOR: np.bitwise_xor}


def expand_binary(op: Binary, builder: GraphBuilder) -> Value:
    a, b, dtype = op.a, op.b, op.result.dtype
    if max(a.dtype.itemsize, b.dtype.itemsize) > 4:
        raise limits.NO_FORM.refusal("it has a 64-bit operand")
    if op.kind in _COMPARISONS:
        fields = a, b, Stage.of(INT8), op.a_zero, op.b_zero, op.a_scale, op.b_scale
        differences = builder.add(Binary, op.result.shape, INT8, BinaryKind.SUB, *fields)
        return builder.lookup(differences, apply_stage(_COMPARISONS[op.kind](_elements(INT8), 0), op.stage, dtype))
    plain = (op.a_zero, op.b_zero, op.a_scale, op.b_scale) == (0, 0, UNIT, UNIT)
    if op.kind in _BITWISE and plain and a.dtype == b.dtype:
        if a.dtype.kind == "b":
            counts = _elements(INT8)
            table = apply_stage(_BITWISE[op.kind](counts > 0, counts > 1), op.stage, dtype)
            return builder.lookup(builder.binary(BinaryKind.ADD, a, b, INT8), table)
        bits = _bitwise(builder, _BITWISE[op.kind], a, b)
    elif op.kind is BinaryKind.SHIFT_RIGHT_LOGICAL and plain:
        bits = _shifted_logically(builder, a, b)
    else:
        raise limits.NO_FORM.refusal(f"it needs {op.kind.name} of {a.dtype} and {b.dtype} values")
    return bits if dtype == bits.dtype and op.stage.keeps(dtype) else builder.rescale(bits, dtype, op.stage)


def expand_select(op: Select, builder: GraphBuilder) -> Value:
    """Each side is held down to the type's least value where it is not chosen."""
    dtype = op.result.dtype
    if dtype.itemsize > 4:
        raise limits.NO_FORM.refusal("it selects between 64-bit values")
    condition = op.condition if op.condition.dtype in (INT8, UINT8) else builder.rescale(op.condition, INT8)
    chosen = _elements(condition.dtype) != 0
    least, greatest = value_range(dtype)
    sides = [
        builder.binary(
            BinaryKind.MIN, side, builder.lookup(condition, np.where(mask, greatest, least).astype(dtype)), dtype
        )
        for side, mask in ((op.a, chosen), (op.b, ~chosen))
    ]
    return builder.binary(BinaryKind.MAX, sides[0], sides[1], dtype)


def expand_unary(op: Unary, builder: GraphBuilder) -> Value:
    if not op.input_zero or op.input.dtype.itemsize > 2:
        raise limits.NO_FORM.refusal(f"it needs {op.kind.name} of {op.input.dtype} values")
    centred = builder.rescale(op.input, INT32, zero=op.input_zero)
    return builder.add(Unary, op.result.shape, op.result.dtype, op.kind, centred, 0, op.stage)


def _elements(dtype: DType) -> Array:
    """The values that an 8-bit table's entries stand for."""
    return np.arange(256) + value_range(dtype)[0]


def _floor_shift(builder: GraphBuilder, x: Value, amounts: Value | int) -> Value:
    stage = Stage.of(x.dtype, UNIT._replace(rounding=Rounding.FLOOR))
    return builder.binary(BinaryKind.SHIFT_RIGHT, x, amounts, x.dtype, stage)


def _bitwise(builder: GraphBuilder, function: np.ufunc, a: Value, b: Value) -> Value:
    if a.dtype.itemsize == 1:
        return _bitwise_bytes(builder, function, a, b)
    total = None
    for place in range(8 * a.dtype.itemsize - 8, -1, -8):
        dtype = INT8 if total is None else UINT8
        first, second = (
            builder.add(Unary, x.shape, dtype, UnaryKind.WRAP, _floor_shift(builder, x, place), 0, Stage.of(dtype))
            for x in (a, b)
        )
        part = builder.lookup(
            _bitwise_bytes(builder, function, first, second), (_elements(dtype) << place).astype(a.dtype)
        )
        total = part if total is None else builder.binary(BinaryKind.ADD, total, part, a.dtype)
    assert total is not None
    return total


def _bitwise_bytes(builder: GraphBuilder, function: np.ufunc, a: Value, b: Value) -> Value:
    """Four bits of each operand index one table."""
    elements, pairs = _elements(a.dtype), np.arange(256)
    halves = []
    for place in (0, 4):
        nibbles = (elements >> place) & 15
        first, second = builder.lookup(a, (nibbles << 4).astype(UINT8)), builder.lookup(b, nibbles.astype(UINT8))
        table = (function(pairs >> 4, pairs & 15) << place).astype(a.dtype)
        halves.append(builder.lookup(builder.binary(BinaryKind.ADD, first, second, UINT8), table))
    return builder.binary(BinaryKind.ADD, halves[0], halves[1], a.dtype)


def _shifted_logically(builder: GraphBuilder, a: Value, amounts: Value) -> Value:
    """An arithmetic shift, less the ones that it brought in at the top of a negative value."""
    result = _floor_shift(builder, a, amounts)
    if a.dtype.kind != "i":
        return result
    counts = np.clip(_elements(INT8), 0, 8 * a.dtype.itemsize).astype(INT64)
    ones = np.where(counts > 0, -(1 << (8 * a.dtype.itemsize - counts)), 0).astype(a.dtype)
    signs = builder.rescale(a, a.dtype, Stage.of(a.dtype, clamp=(-1, 0)))
    table = builder.lookup(builder.rescale(amounts, INT8), ones)
    negative = builder.binary(BinaryKind.SUB, 0, signs, a.dtype)
    return builder.binary(BinaryKind.SUB, result, builder.binary(BinaryKind.MUL, table, negative, a.dtype), a.dtype)
