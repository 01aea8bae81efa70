"""Matrix products of two run-time tensors, as elementwise products and sums: the NPU's weights must be constant."""

import math
from typing import Final, NamedTuple

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Fold, MatMul
from carina.lowering.expansions import limits
from carina.lowering.expansions.arithmetic import pieces, shifted
from carina.lowering.stages import magnitude
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT16, INT32, INT64, Array, DType
from carina.numerics.window import POINT

_ADD, _SUB, _MUL = BinaryKind.ADD, BinaryKind.SUB, BinaryKind.MUL
_INT16_MAX: Final = (1 << 15) - 1
_RESULT_BITS: Final = 17  # A 16-bit result less its zero point.
_PRODUCTS_AT_ONCE: Final = 16384  # Enough to hide the cost of starting an operation, and of its commands.
_LEAN_SUMS: Final = 512


class _Factor(NamedTuple):
    value: Value
    zero: int = 0

    @property
    def largest(self) -> int:
        return magnitude(self.value.dtype, self.zero)


def expand_matmul(op: MatMul, builder: GraphBuilder, lean: bool = False) -> Value:
    a, b = op.a, op.b
    if max(a.dtype.itemsize, b.dtype.itemsize) > 2:
        raise limits.NO_FORM.refusal(f"it multiplies {a.dtype} and {b.dtype} matrices")
    if b.data is not None and b.dtype.itemsize == 1:
        return _by_weights(op, b.data.astype(INT16) - op.b_zero, builder)
    if op.stage.uniform is None:
        sums = builder.add(MatMul, op.result.shape, INT32, a, b, op.a_zero, op.b_zero, Stage.of(INT32))
        return builder.rescale(sums, op.result.dtype, op.stage)
    left, right = _Factor(a, op.a_zero), _Factor(builder.transpose(b, (0, 2, 1)), op.b_zero)
    # The operations grow with the rows of the left factor, so the transposed product may take fewer.
    turned = a.shape[1] > 2 * b.shape[2] and op.row_total is None
    left, right = (right, left) if turned else (left, right)
    rows = _product(op, builder, left._replace(value=builder.transpose(left.value, (1, 0, 2))), right, lean)
    return builder.transpose(rows, (1, 2, 0) if turned else (1, 0, 2))


def _by_weights(op: MatMul, weights: Array, builder: GraphBuilder) -> Value:
    _, rows, columns = op.result.shape
    results = []
    for batch, matrix in enumerate(weights):
        image = builder.reshape(builder.slice(op.a, 0, batch, 1), (1, 1, rows, -1))
        fields = op.a_zero, np.ascontiguousarray(matrix.T)[:, None, None], np.zeros(columns, INT64), POINT, 1, op.stage
        results.append(builder.add(Conv, (1, 1, rows, columns), op.result.dtype, image, *fields))
    return builder.concat(results, 0)


def _product(op: MatMul, builder: GraphBuilder, a: _Factor, b: _Factor, lean: bool) -> Value:
    """[m, batch, n] from a [m, batch, k] and b [batch, n, k]."""
    rows, _, depth = a.value.shape
    dtype, stage = op.result.dtype, op.stage
    copies = 1 if lean else max(1, min(_PRODUCTS_AT_ONCE // b.value.size, math.isqrt(rows)))
    a = a._replace(value=builder.reshape(_in_order(builder, a.value, 1), a.value.shape)) if copies > 1 else a
    b = b._replace(value=_in_order(builder, b.value, copies))
    if (op.row_total or depth * a.largest) * b.largest >= 1 << 31:
        parts = pieces(builder, a.value, 0, max(1, _LEAN_SUMS * rows // op.result.size) if lean else rows)
        return builder.concat([_wide_product(op, builder, a._replace(value=part), b) for part in parts], 0)
    centred = b._replace(zero=0 if b.value.dtype.kind == "i" else 128)
    if not a.largest * centred.largest <= _INT16_MAX < a.largest * b.largest:
        return _sums(builder, a, b, dtype, stage)
    # Products fit in 16 bits, which halves the traffic, if only one zero point is removed. The other's share is
    # the same along each row of the result.
    sums = _sums(builder, a, centred, INT32, Stage.of(INT32))
    share = Stage.of(INT32, Scale(abs(b.zero - centred.zero), 0, Rounding.NATURAL))
    shares = builder.reduce(Fold.SUM, a.value, [2], INT32, share, a.zero)
    return builder.rescale(builder.binary(_SUB if b.zero > centred.zero else _ADD, sums, shares, INT32), dtype, stage)


def _in_order(builder: GraphBuilder, x: Value, copies: int) -> Value:
    """Stacked copies that lie in memory as their shape says, whatever transposes `x` came through."""
    flat = builder.rescale(builder.reshape(x, (-1,)), x.dtype)
    return builder.reshape(builder.concat([flat] * copies, 0), (copies, *x.shape))


def _sums(builder: GraphBuilder, a: _Factor, b: _Factor, dtype: DType, stage: Stage) -> Value:
    """Only one operand can broadcast, so each step takes as many rows of `a` as `b` has copies."""
    copies, batch, _, depth = b.value.shape
    wide, rows = INT16 if a.largest * b.largest <= _INT16_MAX else INT32, []
    for part in pieces(builder, a.value, 0, copies):
        matrices, vectors = builder.slice(b.value, 0, 0, part.shape[0]), builder.reshape(part, (-1, batch, 1, depth))
        products = builder.binary(_MUL, matrices, vectors, wide, zeros=(b.zero, a.zero))
        rows.append(builder.reshape(builder.reduce(Fold.SUM, products, [3], dtype, stage), products.shape[:3]))
    return builder.concat(rows, 0)


def _wide_product(op: MatMul, builder: GraphBuilder, a: _Factor, b: _Factor) -> Value:
    """The sums pass 32 bits, so `a` is cut into digits, each with a product of its own."""
    rest, depth, scale = a.value, a.value.shape[2], op.stage.uniform
    digit_bits = min(8, 31 - (depth * b.largest - 1).bit_length())
    if digit_bits < 4 or a.zero or rest.dtype != INT16:
        raise limits.SUM_RANGE.refusal(f"it sums {depth:,} products of {op.a.dtype} and {op.b.dtype} values")
    places = range(digit_bits, 16, digit_bits)
    if (
        scale is None
        or op.result.dtype.itemsize > 2
        or not 0 <= scale.multiplier < 1 << 16
        or not places[-1] < scale.shift
        or not (scale.rounding is Rounding.NATURAL or (scale.rounding is Rounding.DOUBLE and scale.shift <= 31))
    ):
        raise limits.WIDE_PRODUCT.refusal(f"its 64-bit sums are scaled to {op.result.dtype} by {scale}")
    digits = []
    for _ in places:
        digit, rest = _split(builder, rest, digit_bits)
        digits.append(digit)
    terms = [_sums(builder, _Factor(digit), b, INT32, Stage.of(INT32)) for digit in (*digits, rest)]
    if (
        len(terms) == 2
        and not op.stage.zero
        and _saturates_anyway((1 << 31) - (depth * b.largest << digit_bits - 1), scale)
    ):
        high = builder.binary(_MUL, terms[1], 1 << digit_bits, INT32)
        return builder.rescale(builder.binary(_ADD, high, terms[0], INT32), op.result.dtype, op.stage)
    return _scaled(builder, terms, digit_bits, scale, op.stage, op.result.dtype)


def _saturates_anyway(least: int, scale: Scale) -> bool:
    """Whether sums of this magnitude or more give the same result, so that they may saturate on the way."""
    return least * scale.multiplier >> scale.shift > 1 << 15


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
