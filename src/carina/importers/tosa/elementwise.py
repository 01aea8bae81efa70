"""Arithmetic, logic and comparisons."""

from typing import Final

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Select, Unary, UnaryKind
from carina.importers.tosa.node import ANY, NUMBERS, Node, imports
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT32, INT64, value_range

_KINDS: Final = {
    "ADD": BinaryKind.ADD,
    "SUB": BinaryKind.SUB,
    "MAXIMUM": BinaryKind.MAX,
    "MINIMUM": BinaryKind.MIN,
    "EQUAL": BinaryKind.EQUAL,
    "GREATER": BinaryKind.GREATER,
    "GREATER_EQUAL": BinaryKind.GREATER_EQUAL,
    "BITWISE_AND": BinaryKind.AND,
    "BITWISE_OR": BinaryKind.OR,
    "BITWISE_XOR": BinaryKind.XOR,
    "LOGICAL_AND": BinaryKind.AND,
    "LOGICAL_OR": BinaryKind.OR,
    "LOGICAL_XOR": BinaryKind.XOR,
}


def _operands(node: Node, count: int = 2) -> list[Value]:
    operands = [node.input(slot) for slot in range(count)]
    node.require(len({len(value.shape) for value in operands}) == 1, "its operands must have one rank")
    axes = list(zip(*(value.shape for value in operands)))
    node.require(all({*sizes} <= {1, max(sizes)} for sizes in axes), "its operands must broadcast")
    node.require_shape([max(sizes) for sizes in axes])
    return operands


@imports("ADD SUB MAXIMUM MINIMUM", "int32 int32 int32")
@imports("EQUAL GREATER GREATER_EQUAL", "int32 int32 bool")
@imports("BITWISE_AND BITWISE_OR BITWISE_XOR", "T T T", types=NUMBERS)
@imports("LOGICAL_AND LOGICAL_OR LOGICAL_XOR", "bool bool bool")
def binary(node: Node) -> Value:
    a, b = _operands(node)
    return node.binary(_KINDS[node.kind], a, b, node.dtype)


@imports("MUL", "T T int8 int32", types=NUMBERS)
def multiply(node: Node) -> Value:
    a, b = _operands(node)
    shift = int(node.constant(2, "shift", (1,))[0])
    node.require(0 <= shift <= 63, f"its shift of {shift} must lie in 0..63")
    node.require(not shift or a.dtype == INT32, "only int32 may have a shift")
    if a.dtype == INT32 and not shift:  # The one product that wraps.
        return node.wrap(node.binary(BinaryKind.MUL, a, b, INT64), INT32)
    return node.binary(BinaryKind.MUL, a, b, INT32, Stage.of(INT32, Scale(1, shift, Rounding.NATURAL)))


@imports("INTDIV", "int32 int32 int32")
def divide(node: Node) -> Value:
    a, b = _operands(node)
    if b.data is None:  # TOSA leaves division by 0 unpredictable; here it divides by 1.
        b = node.binary(BinaryKind.ADD, b, node.binary(BinaryKind.EQUAL, b, 0, INT32), INT32)
    else:
        node.require(b.data.all(), "it must not divide by 0")
    return node.binary(BinaryKind.DIVIDE, a, b, INT32)


def _shift_operands(node: Node) -> tuple[Value, Value]:
    a, b = _operands(node)
    return a, node.bounded(b, 8 * a.dtype.itemsize, "shifts")


@imports("LOGICAL_RIGHT_SHIFT", "T T T", types=NUMBERS)
def shift_bits_right(node: Node) -> Value:
    return node.binary(BinaryKind.SHIFT_RIGHT_LOGICAL, *_shift_operands(node), node.dtype)


@imports("LOGICAL_LEFT_SHIFT", "T T T", types=NUMBERS)
def shift_left(node: Node) -> Value:
    a, b = _shift_operands(node)
    return node.wrap(node.binary(BinaryKind.SHIFT_LEFT, a, b, INT64 if a.dtype == INT32 else INT32), node.dtype)


@imports("ARITHMETIC_RIGHT_SHIFT", "T T T", types=NUMBERS)
def shift_right(node: Node) -> Value:
    a, b = _shift_operands(node)
    rounding = Rounding.NATURAL if node.attributes["round"] else Rounding.FLOOR
    return node.binary(BinaryKind.SHIFT_RIGHT, a, b, node.dtype, Stage.of(node.dtype, Scale(1, 0, rounding)))


@imports("ABS CLZ", "int32 int32")
def unary(node: Node) -> Value:
    x = node.input()
    return node.add(Unary, x.shape, INT32, UnaryKind[node.kind], x, 0, Stage.of(INT32))


@imports("BITWISE_NOT", "T T", types=NUMBERS)
@imports("LOGICAL_NOT", "bool bool")
def invert(node: Node) -> Value:
    if node.kind == "LOGICAL_NOT":
        return node.binary(BinaryKind.XOR, node.input(), 1, node.dtype)
    return node.binary(BinaryKind.SUB, -1, node.input(), node.dtype)


@imports("NEGATE", "T T T T", types=NUMBERS)
def negate(node: Node) -> Value:
    stage = Stage.of(node.dtype, zero=node.zero_point(2, "output"))
    return node.binary(BinaryKind.SUB, 0, node.input(), node.dtype, stage, (0, node.zero_point(1, "input")))


@imports("SELECT", "bool T T T", types=ANY)
def select(node: Node) -> Value:
    condition, a, b = _operands(node, 3)
    return node.add(Select, node.shape, node.dtype, condition, a, b)


@imports("CLAMP", "T T", types="int8 int16")
def clamp(node: Node) -> Value:
    size = node.dtype.itemsize
    bounds = [node.attributes[name] for name in ("min_val", "max_val")]
    node.require(all(len(stored) >= size for stored in bounds), "it must have both bounds")
    low, high = (int.from_bytes(stored[:size], "little", signed=True) for stored in bounds)
    node.require(low <= high, f"its maximum of {high} is below its minimum of {low}")
    if (low, high) == value_range(node.dtype):
        return node.input()
    return node.rescale(node.input(), node.dtype, Stage.of(node.dtype, clamp=(low, high)))
