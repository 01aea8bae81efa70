"""Changes of scale and type, and tables."""

from itertools import permutations

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind
from carina.importers.tosa.node import ANY, NUMBERS, Node, dtype_of, imports
from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import BOOL, INT8, INT16, INT32, INT64, UINT16, DType, value_range


@imports(
    "RESCALE",
    *(f"{source} {scale} int8 {source} T T" for source in [*NUMBERS.split(), "int48"] for scale in ("int16", "int32")),
    types=NUMBERS,
)
def rescale(node: Node) -> Value:
    scale32, mode, per_channel, from_unsigned, to_unsigned = node.attributes.values()
    source = node.inputs[0]
    node.require(node.inputs[1].type == ("int32" if scale32 else "int16"), "its multiplier's type must follow scale32")
    node.require(not scale32 or source.type != "int48", "int48 must have a 16-bit scale")
    node.require(mode != "unknown", "it must have a rounding mode")
    node.require(scale32 or mode != "DOUBLE_ROUND", "double rounding must have a 32-bit scale")
    node.require(not (from_unsigned and to_unsigned), "only one side may be unsigned")
    narrow = max(dtype_of(source).itemsize, node.dtype.itemsize) <= 2
    node.require(narrow or not (from_unsigned or to_unsigned), "with an unsigned side, both must have 8 or 16 bits")
    node.require(source.shape or not per_channel, "a scale for each channel needs a rank of at least 1")

    shape = source.shape[-1:] if per_channel else (1,)
    multipliers, shifts = (
        node.constant(slot, role, shape).astype(INT64) for slot, role in ((1, "multiplier"), (2, "shift"))
    )
    node.require(multipliers.min() >= 0, "its multipliers must not be negative")
    node.require(2 <= shifts.min() <= shifts.max() <= 62, "its shifts must lie in 2..62")
    x, dtype = node.input(0, from_unsigned), dtype_of(node.output, to_unsigned)
    # INEXACT_ROUND allows either of the other two, and the reference model rounds once.
    rounding = Rounding.DOUBLE if mode == "DOUBLE_ROUND" else Rounding.NATURAL
    zero, output_zero = _zero_point(node, 3, "input", x.dtype), _zero_point(node, 4, "output", dtype)
    # The NPU has no unsigned 16-bit arithmetic, so those values travel 32768 lower.
    if x.dtype == UINT16:
        x, zero = _top_bit_flipped(node, x, INT16), zero - 32768
    if dtype != UINT16:
        return node.rescale(x, dtype, Stage(multipliers, shifts, rounding, output_zero, *value_range(dtype)), zero)
    stage = Stage(multipliers, shifts, rounding, output_zero - 32768, *value_range(INT16))
    return _top_bit_flipped(node, node.rescale(x, INT16, stage, zero), UINT16)


def _top_bit_flipped(node: Node, x: Value, dtype: DType) -> Value:
    return node.wrap(node.rescale(node.wrap(x, INT16), INT32, zero=-32768), dtype)


def _zero_point(node: Node, slot: int, role: str, dtype: DType) -> int:
    if dtype.kind == "i":
        return node.zero_point(slot, role)
    zero = int(node.constant(slot, f"{role} zero point", (1,)).view(dtype)[0])
    node.require(dtype != UINT16 or zero in (0, 32768), f"its unsigned 16-bit {role} zero point must be 0 or 32768")
    return zero


@imports("CAST", *map(" ".join, permutations(ANY.split(), 2)))
def cast(node: Node) -> Value:
    x = node.input(0, node.attributes.get("input_unsigned", False))
    if node.dtype == BOOL:
        return node.binary(BinaryKind.XOR, node.binary(BinaryKind.EQUAL, x, 0, BOOL), 1, BOOL)
    return node.wrap(x, node.dtype) if node.dtype.itemsize < x.dtype.itemsize else node.rescale(x, node.dtype)


@imports("TABLE", "int8 int8 int8", "int16 int16 int32")
def table(node: Node) -> Value:
    x = node.input()
    entries = node.constant(1, "table", (256,) if x.dtype == INT8 else (513,))
    if x.dtype == INT8:
        return node.lookup(x, node.shared(entries))
    # Linear between the entries, with seven bits of fraction.
    knots = entries.astype(INT32)
    slopes = np.diff(knots)
    least, greatest = value_range(INT16)
    node.require(least <= slopes.min() <= slopes.max() <= greatest, "its table's steps must fit in 16 bits")
    return node.lookup(x, ((knots[:-1, None] << 7) + slopes[:, None] * np.arange(128, dtype=INT32)).ravel())
