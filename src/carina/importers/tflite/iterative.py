"""Operators that TFLite defines by Newton's method: RSQRT, L2_NORMALIZATION and DIV."""

from functools import cache
from math import sqrt

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind
from carina.graph.words import Word, inverse
from carina.importers.tflite.activations import ends, looked_up, require_output
from carina.importers.tflite.arithmetic import aligned, operand_pair, stored_binary
from carina.importers.tflite.call import BYTES, NUMBERS, Call, Operand, imports, with_one_scale
from carina.importers.tflite.limits import ACTIVATION, FIXED_OUTPUT, SCALE_RATIO
from carina.importers.tflite.movement import like_output
from carina.importers.tflite.multipliers import output_stage, scale_of
from carina.importers.tflite.sequences import inverse_root
from carina.importers.tflite.tables import every_value, stored
from carina.numerics.fixed_point import apply_scale
from carina.numerics.scaling import UNIT, Stage
from carina.numerics.types import INT8, INT16, INT32, UINT8, Array, value_range

_ROOT_BITS = 20


def _fine_roots(x: Word) -> Word:
    """1 / sqrt(x), with `_ROOT_BITS` fraction bits."""
    root, shift = inverse_root(x)
    return root >> shift + (31 - _ROOT_BITS)


@cache
def _byte_roots() -> Array:
    return _fine_roots(Word.known(np.arange(256))).data


@imports("RSQRT", types=(INT8, INT16), limits=(SCALE_RATIO,))
def inverse_square_root(call: Call) -> Value:
    """0 gives the greatest value. So do negative inputs, at which TFLite stops."""
    x, y = ends(call)
    scale = scale_of(1 / (sqrt(x.scale) * y.scale) if x.scale else np.inf)
    scale, top = scale._replace(shift=scale.shift + _ROOT_BITS), value_range(y.dtype)[1]
    if scale.shift > 62:
        raise SCALE_RATIO.refusal(f"its scales are {x.scale:g} and {y.scale:g}")
    if x.dtype == INT8:
        centred = every_value(INT8) - x.zero
        table = np.where(centred > 0, apply_scale(_byte_roots()[centred.clip(0)], scale) + y.zero, top)
        return looked_up(call, x, stored(table, INT8))
    wide = Word.widened(call, x.value, x.zero)
    roots = _fine_roots(wide).stored(INT16, Stage.of(INT16, scale, y.zero))
    at_zero = ((1 - wide) * 2 * top - top).stored(INT16)
    return like_output(call, call.binary(BinaryKind.MAX, roots, at_zero, INT16))


@imports("L2_NORMALIZATION", types=BYTES, limits=(FIXED_OUTPUT,))
def normalise(call: Call) -> Value:
    x, y = ends(call)
    require_output(y, 1 / 128, 128 if y.dtype == UINT8 else 0)
    squares = Word(call, call.binary(BinaryKind.MUL, x.value, x.value, INT32, zeros=(x.zero, x.zero)))
    root, shift = inverse_root(squares.total().reshaped(-1))
    rows = (*x.value.shape[:-1], 1)
    # The result has 7 fraction bits. The int8 kernel lifts by only those of them that the shift does not take back.
    lifted = Word.widened(call, x.value, x.zero)
    if x.dtype == INT8:
        lifted, shift = lifted << (7 - shift).at_least(0).reshaped(*rows), (shift - 7).at_least(0)
    product = lifted.times(root.reshaped(*rows), 31 if x.dtype == INT8 else 24)
    return like_output(
        call, product.shifted_away(shift.reshaped(*rows)).stored(y.dtype, Stage.of(y.dtype, zero=y.zero))
    )


@imports("DIV", types=NUMBERS, limits=(SCALE_RATIO, ACTIVATION))
def divide(call: Call) -> Value:
    """A tiny quotient is 0, where TFLite shifts by more than 31 and gives any value."""
    a, b = operand_pair(call)
    if a.dtype == INT32:
        return stored_binary(call, BinaryKind.DIVIDE, a, b, INT32)
    shape, (dividend, divisor) = aligned(call, with_one_scale(a), with_one_scale(b))
    if a.dtype in BYTES and divisor.size == 1 and divisor.data is not None:
        table = _quotient(call, a, b, constant(every_value(a.dtype).astype(a.dtype)), call.reshape(divisor, (1,))).data
        assert table is not None
        return call.reshape(call.lookup(dividend, table), shape)
    return _quotient(call, a, b, dividend, divisor)


def _quotient(call: Call, a: Operand, b: Operand, dividend: Value, divisor: Value) -> Value:
    """The dividend, lifted as far as it goes, times the divisor's inverse. TFLite stops at a divisor of 0."""
    y = call.quantised_output(a.dtype)
    scale = scale_of(a.scale / (b.scale * y.scale) if b.scale else np.inf, below=2.0**15)
    signed = Word.widened(call, divisor, b.zero)
    size = abs(signed).at_least(1)
    room = size.leading_zeros() - 1
    top = Word.widened(call, dividend, a.zero) * signed.sign()
    lift = top.at_least(-1 - top).leading_zeros() - 1
    quotient = (top << lift).times(inverse(size << room) * 2, 31).times(scale.multiplier, 31)
    shift = lift + ((scale.shift - 1) - room)
    # A shift past 31 leaves nothing, and takes two steps on the NPU.
    quotient *= (32 - shift).at_least(0).at_most(1)
    return quotient.shifted_away(shift.at_most(31)).stored(y.dtype, output_stage(call, y, UNIT))
