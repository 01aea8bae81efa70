"""A function of two 8-bit tensors, such as a float quotient, as one of them times a table of the other."""

from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind
from carina.importers.tflite.tables import every_value
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT32, INT64, Array, value_range

_SHIFT: Final = 22  # Leaves room for a slope of 256, which saturates any step.
_STEEPEST: Final = 257 << _SHIFT


def as_product(builder: GraphBuilder, a: Value, b: Value, table: Array, zero: int) -> Value | None:
    """table[a, b], if along one operand it is always a rounded and clamped line through `zero`."""
    return _along_first(builder, a, b, table, zero) or _along_first(builder, b, a, table.T, zero)


def _along_first(builder: GraphBuilder, a: Value, b: Value, table: Array, zero: int) -> Value | None:
    (least, greatest), low, high = value_range(table.dtype), int(table.min()), int(table.max())
    origin = int((table == zero).sum(axis=1).argmax())
    steps, wanted = (np.arange(256) - origin)[:, None], table.astype(INT64) - zero
    # Each entry bounds its column's slope from both sides, unless it is clamped.
    below = np.where(table == low, -np.inf, (wanted - 0.5) * 2**_SHIFT) / steps
    above = np.where(table == high, np.inf, (wanted + 0.5) * 2**_SHIFT - 1) / steps
    floors, ceilings = (np.where(steps == 0, np.nan, pick(below, above)) for pick in (np.minimum, np.maximum))
    bounds = np.nanmax(floors, axis=0), np.nanmin(ceilings, axis=0)
    slopes = np.rint(np.clip(bounds, -_STEEPEST, _STEEPEST).mean(axis=0)).astype(INT64)
    found = np.clip(((steps * slopes + (1 << _SHIFT - 1)) >> _SHIFT) + zero, low, high)
    # A division by zero fills a column with one extreme, which no line gives.
    wrong = (found != table).any(axis=0)
    extreme = greatest if (table[:, wrong] == greatest).all() else least
    if (table[:, wrong] != extreme).any():
        return None
    stage = Stage.of(table.dtype, Scale(1, _SHIFT, Rounding.NATURAL), zero, (low, high))
    wide = builder.rescale(a, INT32, zero=int(every_value(a.dtype)[origin]))
    result = builder.binary(BinaryKind.MUL, wide, builder.lookup(b, slopes.astype(INT32)), table.dtype, stage)
    if not wrong.any():
        return result
    forced = builder.lookup(b, np.where(wrong, extreme, least + greatest - extreme).astype(table.dtype))
    return builder.binary(BinaryKind.MAX if extreme == greatest else BinaryKind.MIN, result, forced, table.dtype)
