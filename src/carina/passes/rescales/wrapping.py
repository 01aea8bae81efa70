"""Arithmetic that wraps at 32 bits, on an NPU that saturates."""

from carina.graph.build import GraphBuilder
from carina.graph.ir import Op, Value
from carina.graph.ops import Binary, BinaryKind, Rescale, Unary, UnaryKind
from carina.numerics.scaling import UNIT, Rounding, Scale, Stage
from carina.numerics.types import INT16, INT32, INT64, UINT16, value_range
from carina.passes.rescales.writer import Writer, within

_ADD, _SUB, _MUL = BinaryKind.ADD, BinaryKind.SUB, BinaryKind.MUL


def without_wrapping(op: Unary, writer: Writer) -> list[Op]:
    """Operations that define the result of a WRAP. Nearly always, the range of its input shows that nothing wraps."""
    if op.input_zero or op.input.dtype.itemsize < 4:
        return [op]
    if op.result.dtype != UINT16 and within(writer.range_of(op.input), value_range(op.result.dtype)):
        return [Rescale(op.result, op.origin, op.input, 0, op.stage)]
    wide = writer.producer(op.input)
    if not isinstance(wide, Binary) or wide.kind not in (_MUL, BinaryKind.SHIFT_LEFT) or op.input.dtype != INT64:
        return [op]
    if wide.a_zero or wide.b_zero or not wide.a_scale == wide.b_scale == UNIT or not wide.stage.is_unscaled:
        return [op]
    builder = GraphBuilder(op.origin)
    a, b = (x if x.dtype == INT32 else builder.rescale(x, INT32) for x in wide.inputs)
    if wide.kind is _MUL:
        second = _halves(builder, b)
    else:  # 2**31 does not fit, but its negative does.
        low, high = _halves(builder, builder.binary(BinaryKind.SHIFT_LEFT, -1, b, INT32))
        second = builder.binary(_SUB, 0, low, INT32), builder.binary(_SUB, 0, high, INT32)
    product = _low_product(builder, _halves(builder, a), second)
    builder.nodes.append(Unary(op.result, op.origin, UnaryKind.WRAP, product, 0, op.stage))
    nodes = [node for node in builder.nodes if isinstance(node, Op)]
    writer.readers.update(value for node in nodes for value in node.inputs)
    return nodes


def _low_half(builder: GraphBuilder, x: Value) -> Value:
    return builder.rescale(builder.add(Unary, x.shape, INT16, UnaryKind.WRAP, x, 0, Stage.of(INT16)), INT32)


def _halves(builder: GraphBuilder, x: Value) -> tuple[Value, Value]:
    """x = low + 65536 * high. The low half is signed, so the high one is x / 65536 to nearest."""
    return _low_half(builder, x), builder.rescale(x, INT32, Stage.of(INT32, Scale(1, 16, Rounding.NATURAL)))


def _low_product(builder: GraphBuilder, a: tuple[Value, Value], b: tuple[Value, Value]) -> Value:
    """The low 32 bits, from products of halves. No step exceeds 32 bits."""

    def binary(kind: BinaryKind, x: Value, y: Value | int) -> Value:
        return builder.binary(kind, x, y, INT32)

    lows = binary(_MUL, a[0], b[0])
    carry = builder.binary(_SUB, lows, 32768, INT32, Stage.of(INT32, Scale(1, 16, Rounding.NATURAL)))
    rest = binary(_SUB, lows, binary(_MUL, carry, 65536))  # In 0..65535, so the sum below cannot overflow.
    crossed = binary(_ADD, _low_half(builder, binary(_MUL, a[0], b[1])), binary(_MUL, a[1], b[0]))
    return binary(_ADD, binary(_MUL, _low_half(builder, binary(_ADD, crossed, carry)), 65536), rest)
