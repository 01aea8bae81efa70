"""Comparisons, boolean and bitwise operators, and selection."""

from typing import Final

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Select
from carina.importers.tflite.arithmetic import aligned, operand_pair, scaled_binary, stored_binary
from carina.importers.tflite.call import ANY_TYPE, BYTES, NUMBERS, Call, imports, with_one_scale
from carina.importers.tflite.limits import SCALE_RATIO
from carina.importers.tflite.multipliers import scale_of
from carina.numerics.scaling import Stage
from carina.numerics.types import BOOL, INT16

# The operation, and whether its operands change places.
_COMPARISONS: Final = {
    "EQUAL": (BinaryKind.EQUAL, False),
    "NOT_EQUAL": (BinaryKind.EQUAL, False),
    "GREATER": (BinaryKind.GREATER, False),
    "GREATER_EQUAL": (BinaryKind.GREATER_EQUAL, False),
    "LESS": (BinaryKind.GREATER, True),
    "LESS_EQUAL": (BinaryKind.GREATER_EQUAL, True),
}


@imports(*_COMPARISONS, types=ANY_TYPE, limits=(SCALE_RATIO,))
def compare(call: Call) -> Value:
    """int16 follows LiteRT: TFLite Micro's GREATER is never true."""
    kind, swapped = _COMPARISONS[call.operator.kind]
    a, b = operand_pair(call)[:: -1 if swapped else 1]
    if a.dtype in BYTES or (a.dtype == INT16 and kind is BinaryKind.EQUAL and a.scale):
        # TFLite compares real values, rounded to 1/256.
        first, second = (scale_of(with_one_scale(x).scale, 8, below=1) for x in (a, b))
        result = scaled_binary(call, kind, a, b, BOOL, Stage.of(BOOL), (first, second))
    else:
        result = stored_binary(call, kind, a, b, BOOL)
    return call.binary(BinaryKind.XOR, result, 1, BOOL) if call.operator.kind == "NOT_EQUAL" else result


@imports("LOGICAL_AND", "LOGICAL_OR", types=(BOOL,))
@imports("BITWISE_XOR", types=NUMBERS)
def combine(call: Call) -> Value:
    a, b = operand_pair(call)
    return stored_binary(call, BinaryKind[call.operator.kind.partition("_")[2]], a, b, a.dtype)


@imports("LOGICAL_NOT", types=(BOOL,))
def invert(call: Call) -> Value:
    return call.binary(BinaryKind.XOR, call.input().value, 1, BOOL)


@imports("SELECT", "SELECT_V2", types=ANY_TYPE, slot=1)
def select(call: Call) -> Value:
    condition, a, b = call.input(0), call.input(1), call.input(2)
    call.require_type(condition, BOOL)
    call.require_type(b, a.dtype)
    if call.operator.kind == "SELECT" and len(condition.shape) == 1:
        # The older operator lays a condition of one dimension along the first axis.
        condition = condition._replace(value=call.reshape(condition.value, (-1,) + (1,) * (len(a.value.shape) - 1)))
    shape, (mask, first, second) = aligned(call, condition, a, b)
    return call.add(Select, shape, a.dtype, mask, first, second)
