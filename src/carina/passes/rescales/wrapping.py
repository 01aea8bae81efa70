"""Arithmetic that wraps at 32 bits, on an NPU that saturates."""

from carina.graph.build import GraphBuilder
from carina.graph.ir import Op, Value
from carina.graph.ops import Binary, BinaryKind, Rescale, Unary, UnaryKind
from carina.numerics.scaling import UNIT, Rounding, Scale, Stage
from carina.numerics.types import INT16, INT32, INT64, value_range
from carina.passes.rescales.writer import Writer, within

_ADD, _SUB, _MUL = BinaryKind.ADD, BinaryKind.SUB, BinaryKind.MUL


def without_wrapping(op: Op, writer: Writer) -> list[Op]:
    """Operations that define the same result. Nearly always, the range of a WRAP's input shows that nothing wraps."""
    if not isinstance(op, Unary) or op.kind is not UnaryKind.WRAP or op.input_zero or op.input.dtype.itemsize < 4:
        return [op]
    fits = op.result.dtype.char in "bBhi" and within(writer.range_of(op.input), value_range(op.result.dtype))
    wide = _wide_product(writer.producer(op.input))
    x, bits = _power_of_two(wide) if wide else (op.input, 0)
    builder = GraphBuilder(op.origin)
    if fits and bits:  # As a Rescale, a shift can join the ones around it.
        product = builder.rescale(x, INT32, _times(bits))
    elif fits:
        product = builder.binary(wide.kind, wide.a, wide.b, INT32) if wide else op.input
    elif wide is None or (op.input.dtype, op.result.dtype) != (INT64, INT32):
        return [op]
    else:
        product = _low_shifted(builder, x, bits) if bits and x.dtype == INT32 else _low_product(builder, wide)
    builder.nodes.append(Rescale(op.result, op.origin, product, 0, op.stage))
    nodes = [node for node in builder.nodes if isinstance(node, Op)]
    writer.readers.update(value for node in nodes for value in node.inputs if value is not op.input)
    return nodes


def _wide_product(op: Op | None) -> Binary | None:
    if not isinstance(op, Binary) or op.kind not in (_MUL, BinaryKind.SHIFT_LEFT) or op.a_zero or op.b_zero:
        return None
    return op if op.a_scale == op.b_scale == UNIT and op.stage.keeps(op.result.dtype, 0) else None


def _power_of_two(op: Binary) -> tuple[Value, int]:
    """The operand and the exponent, if that is all the product is; else the exponent is 0."""
    if op.b.data is None or op.b.size != 1:
        return op.a, 0
    number = int(op.b.data.flat[0])
    if op.kind is _MUL:
        return op.a, number.bit_length() - 1 if number > 0 and not number & (number - 1) else 0
    return op.a, number if 0 < number < 31 else 0


def _times(bits: int) -> Stage:
    return Stage.of(INT32, Scale(1 << bits, 0, Rounding.NATURAL))


def _low_shifted(builder: GraphBuilder, x: Value, bits: int) -> Value:
    """What would be shifted out is subtracted first, in two halves, as all of it may not fit."""
    excess = builder.rescale(x, INT32, Stage.of(INT32, Scale(1, 32 - bits, Rounding.NATURAL)))
    half = builder.rescale(excess, INT32, _times(31 - bits))
    kept = builder.binary(_SUB, builder.binary(_SUB, x, half, INT32), half, INT32)
    return builder.rescale(kept, INT32, _times(bits))


def _low_half(builder: GraphBuilder, x: Value) -> Value:
    return builder.rescale(builder.add(Unary, x.shape, INT16, UnaryKind.WRAP, x, 0, Stage.of(INT16)), INT32)


def _halves(builder: GraphBuilder, x: Value) -> tuple[Value, Value]:
    """x = low + 65536 * high. The low half is signed, so the high one is x / 65536 to nearest."""
    return _low_half(builder, x), builder.rescale(x, INT32, Stage.of(INT32, Scale(1, 16, Rounding.NATURAL)))


def _low_product(builder: GraphBuilder, op: Binary) -> Value:
    """The low 32 bits, from products of halves. No step exceeds 32 bits."""

    def binary(kind: BinaryKind, x: Value, y: Value | int) -> Value:
        return builder.binary(kind, x, y, INT32)

    first, second = (x if x.dtype == INT32 else builder.rescale(x, INT32) for x in op.inputs)
    a = _halves(builder, first)
    if op.kind is _MUL:
        b = _halves(builder, second)
    else:  # 2**31 does not fit, but its negative does.
        low, high = _halves(builder, builder.binary(BinaryKind.SHIFT_LEFT, -1, second, INT32))
        b = builder.binary(_SUB, 0, low, INT32), builder.binary(_SUB, 0, high, INT32)
    lows = binary(_MUL, a[0], b[0])
    carry = builder.binary(_SUB, lows, 32768, INT32, Stage.of(INT32, Scale(1, 16, Rounding.NATURAL)))
    rest = binary(_SUB, lows, binary(_MUL, carry, 65536))  # In 0..65535, so the sum below cannot overflow.
    crossed = binary(_ADD, _low_half(builder, binary(_MUL, a[0], b[1])), binary(_MUL, a[1], b[0]))
    return binary(_ADD, binary(_MUL, _low_half(builder, binary(_ADD, crossed, carry)), 65536), rest)
