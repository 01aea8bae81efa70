"""Matrix products of two run-time tensors, as elementwise products and sums: the NPU's weights must be constant."""

from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Fold, MatMul
from carina.lowering.expansions import limits
from carina.lowering.expansions.arithmetic import shifted
from carina.lowering.stages import magnitude
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT16, INT32, INT64, Array, DType
from carina.numerics.window import POINT

_ADD, _SUB, _MUL = BinaryKind.ADD, BinaryKind.SUB, BinaryKind.MUL
_INT16_MAX: Final = (1 << 15) - 1
_RESULT_BITS: Final = 17  # A 16-bit result less its zero point.


def expand_matmul(op: MatMul, builder: GraphBuilder) -> Value:
    a, b = op.a, op.b
    if max(a.dtype.itemsize, b.dtype.itemsize) > 2:
        raise limits.NO_FORM.refusal(f"it multiplies {a.dtype} and {b.dtype} matrices")
    if b.data is not None and b.dtype.itemsize == 1:
        return _by_weights(op, b.data.astype(INT16) - op.b_zero, builder)
    if a.shape[1] > 2 * b.shape[2] and op.stage.uniform is not None:
        # There are two operations for each row of `a`, so the transposed product takes fewer.
        a, b = builder.transpose(b, (0, 2, 1)), builder.transpose(a, (0, 2, 1))
        return builder.transpose(_product(op, builder, a, op.b_zero, b, op.a_zero), (0, 2, 1))
    return _product(op, builder, a, op.a_zero, b, op.b_zero)


def _by_weights(op: MatMul, weights: Array, builder: GraphBuilder) -> Value:
    _, rows, columns = op.result.shape
    results = []
    for batch, matrix in enumerate(weights):
        image = builder.reshape(builder.slice(op.a, 0, batch, 1), (1, 1, rows, -1))
        fields = op.a_zero, np.ascontiguousarray(matrix.T)[:, None, None], np.zeros(columns, INT64), POINT, 1, op.stage
        results.append(builder.add(Conv, (1, 1, rows, columns), op.result.dtype, image, *fields))
    return builder.concat(results, 0)


def _product(op: MatMul, builder: GraphBuilder, a: Value, a_zero: int, b: Value, b_zero: int) -> Value:
    depth, dtype, stage = a.shape[2], op.result.dtype, op.stage
    a_most, b_most = magnitude(a.dtype, a_zero), magnitude(b.dtype, b_zero)
    if depth * a_most * b_most >= 1 << 31:
        return _wide_product(op, builder, a, a_zero, b, b_zero)
    if a_most * b_most <= _INT16_MAX:
        return _narrow_sums(builder, a, a_zero, b, b_zero, dtype, stage)
    middle = 0 if b.dtype.kind == "i" else 128
    if a_most * magnitude(b.dtype, middle) > _INT16_MAX:
        return _sums(builder, a, a_zero, b, b_zero, dtype, stage)
    # Products fit in 16 bits, which halves the traffic, if only one zero point is removed. The other's share is
    # the same along each row of the result.
    sums = _narrow_sums(builder, a, a_zero, b, middle, INT32, Stage.of(INT32))
    share = Stage.of(INT32, Scale(abs(b_zero - middle), 0, Rounding.NATURAL))
    shares = builder.reduce(Fold.SUM, a, [2], INT32, share, a_zero)
    return builder.rescale(builder.binary(_SUB if b_zero > middle else _ADD, sums, shares, INT32), dtype, stage)


def _narrow_sums(
    builder: GraphBuilder, a: Value, a_zero: int, b: Value, b_zero: int, dtype: DType, stage: Stage
) -> Value:
    """Each row of `a` scales the rows of `b`, and a pool adds them up."""
    rows = []
    for row in range(a.shape[1]):
        factors = builder.reshape(builder.slice(a, 1, row, 1), (a.shape[0], -1, 1))
        products = builder.binary(_MUL, b, factors, INT16, zeros=(b_zero, a_zero))
        rows.append(builder.reduce(Fold.SUM, products, [1], dtype, stage))
    return builder.concat(rows, 1)


def _sums(builder: GraphBuilder, a: Value, a_zero: int, b: Value, b_zero: int, dtype: DType, stage: Stage) -> Value:
    """32-bit products can only be summed along the last axis."""
    if stage.uniform is None:
        return builder.rescale(_sums(builder, a, a_zero, b, b_zero, INT32, Stage.of(INT32)), dtype, stage)
    columns, rows = builder.transpose(b, (0, 2, 1)), []
    for row in range(a.shape[1]):
        products = builder.binary(_MUL, columns, builder.slice(a, 1, row, 1), INT32, zeros=(b_zero, a_zero))
        rows.append(builder.reshape(builder.reduce(Fold.SUM, products, [2], dtype, stage), (a.shape[0], 1, -1)))
    return builder.concat(rows, 1)


def _wide_product(op: MatMul, builder: GraphBuilder, a: Value, a_zero: int, b: Value, b_zero: int) -> Value:
    """The sums pass 32 bits, so `a` is cut into digits, each with a product of its own."""
    depth, scale = a.shape[2], op.stage.uniform
    digit_bits = min(8, 31 - (depth * magnitude(b.dtype, b_zero) - 1).bit_length())
    if digit_bits < 4 or a_zero or a.dtype != INT16:
        raise limits.SUM_RANGE.refusal(f"it sums {depth:,} products of {a.dtype} and {b.dtype} values")
    places = range(digit_bits, 16, digit_bits)
    if (
        scale is None
        or op.result.dtype.itemsize > 2
        or not 0 <= scale.multiplier < 1 << 16
        or not places[-1] < scale.shift
        or not (scale.rounding is Rounding.NATURAL or (scale.rounding is Rounding.DOUBLE and scale.shift <= 31))
    ):
        raise limits.WIDE_PRODUCT.refusal(f"its 64-bit sums are scaled to {op.result.dtype} by {scale or 'channel'}")
    digits = []
    for _ in places:
        digit, a = _split(builder, a, digit_bits)
        digits.append(digit)
    sums = _sums(builder, builder.concat([*digits, a], 1), 0, b, b_zero, INT32, Stage.of(INT32))
    rows = a.shape[1]
    terms = [builder.slice(sums, 1, start, rows) for start in range(0, sums.shape[1], rows)]
    return _scaled(builder, terms, digit_bits, scale, op.stage, op.result.dtype)


def _split(builder: GraphBuilder, x: Value, bits: int) -> tuple[Value, Value]:
    """The signed digit d and the rest r in x = r * 2**bits + d."""
    if x.dtype == INT16:
        rest = builder.rescale(x, INT16, shifted(bits, INT16))
        whole = builder.binary(_MUL, rest, 1 << bits, INT32)
        return builder.binary(_SUB, builder.rescale(x, INT32), whole, INT16), rest
    rest = builder.binary(BinaryKind.SHIFT_RIGHT, x, bits, INT32)
    return builder.binary(_SUB, x, builder.binary(_MUL, rest, 1 << bits, INT32), INT32), rest


def _scaled(builder: GraphBuilder, terms: list[Value], bits: int, scale: Scale, stage: Stage, dtype: DType) -> Value:
    """Scales the sum of terms[i] * 2**(i * bits) by long multiplication, dropping each finished digit.

    It stops where what is left can only pass 32 bits if the result saturates anyway.
    """
    rest, higher, shift, carry = terms[0], terms[1:], scale.shift, None
    while higher or shift > 30 - _RESULT_BITS:
        width = bits if higher else min(14, shift - 1)
        digit, rest = _split(builder, rest, width)
        if higher:
            rest = builder.binary(_ADD, rest, higher.pop(0), INT32)
        part = builder.binary(_MUL, digit, scale.multiplier, INT32)
        part = part if carry is None else builder.binary(_ADD, part, carry, INT32)
        carry = builder.binary(_SUB, part, 1 << (width - 1), INT32, shifted(width))  # Rounds down.
        shift -= width
    assert carry is not None
    last = Stage.of(dtype, Scale(1, shift, Rounding.NATURAL), stage.zero, (stage.low, stage.high))
    return builder.binary(_ADD, builder.binary(_MUL, rest, scale.multiplier, INT32), carry, dtype, last)
