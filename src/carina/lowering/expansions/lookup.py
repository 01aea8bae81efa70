"""Functions of a 16-bit tensor that the NPU's table of 512 interpolated entries does not hold as they are."""

from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Lookup
from carina.lowering.expansions import limits
from carina.lowering.tables import interpolated_table
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, Array, DType, value_range

_ENTRIES: Final = 512
_SEGMENT: Final = 128


def expand_lookup(op: Lookup, builder: GraphBuilder) -> Value:
    x, dtype, table = op.input, op.result.dtype, op.table.astype(INT64)
    if x.dtype.itemsize == 1:
        if _fits(table, INT32) and dtype == INT64:
            return builder.rescale(builder.lookup(x, table.astype(INT32)), dtype)
        raise limits.NO_FORM.refusal(f"it looks up {dtype} values")
    changes = np.flatnonzero(table[1:] != table[:-1])
    first, last = (int(changes[0]), int(changes[-1]) + 1) if changes.size else (32768, 32768)
    least = value_range(x.dtype)[0]
    if last - first < 256:
        start = min(first, len(table) - 256)
        narrow = builder.rescale(x, INT8, Stage.of(INT8, zero=-128), start + least)
        return builder.lookup(narrow, op.table[start : start + 256])
    if x.dtype == INT16 and _fits(table, INT16):
        if dtype != INT16 and interpolated_table(table.astype(INT16)) is not None:
            return builder.rescale(builder.lookup(x, table.astype(INT16)), dtype)
        if last - first < _ENTRIES:
            start = min(first, len(table) - _ENTRIES)
            spread = Stage.of(INT16, Scale(_SEGMENT, 0, Rounding.NATURAL))
            wide = _steps(builder, builder.rescale(x, INT16, spread, start + least + _ENTRIES // 2), table[start:])
            return wide if dtype == INT16 else builder.rescale(wide, dtype)
    if x.dtype == INT16 and (exact := _unrounded(builder, x, table)) is not None:
        return exact if dtype == INT32 else builder.rescale(exact, dtype)
    raise limits.TABLE_SHAPE.refusal(f"its {x.dtype} function fits no table")


def _fits(values: Array, dtype: DType) -> bool:
    least, greatest = value_range(dtype)
    return bool(least <= values.min() and values.max() <= greatest)


def _steps(builder: GraphBuilder, x: Value, heights: Array) -> Value:
    return builder.lookup(x, np.repeat(heights[:_ENTRIES].astype(INT16), _SEGMENT))


def _unrounded(builder: GraphBuilder, x: Value, table: Array) -> Value | None:
    """TOSA's table, which keeps the seven bits that interpolating adds: 128 * base + slope * fraction."""
    segments, fractions = table.reshape(_ENTRIES, _SEGMENT), np.arange(_SEGMENT)
    bases, slopes = segments[:, 0] // _SEGMENT, segments[:, 1] - segments[:, 0]
    lines = _SEGMENT * bases[:, None] + slopes[:, None] * fractions
    if not (_fits(bases, INT16) and _fits(slopes, INT16) and np.array_equal(lines, segments)):
        return None
    fraction = builder.lookup(x, np.tile(fractions.astype(INT16), _ENTRIES))
    rise = builder.binary(BinaryKind.MUL, _steps(builder, x, slopes), fraction, INT32)
    base = builder.binary(BinaryKind.MUL, _steps(builder, x, bases), _SEGMENT, INT32)
    return builder.binary(BinaryKind.ADD, base, rise, INT32)
