"""Work that resizing would repeat."""

import math

from carina.graph.ir import Op, Value
from carina.graph.ops import Conv, Interpolate, Lookup, Rescale, Take
from carina.numerics.scaling import Stage
from carina.numerics.window import POINT
from carina.passes.editor import Editor


def without_mixing(op: Interpolate, editor: Editor) -> Value | None:
    """A resize in which each result comes from one element, as from a single pixel or to the same size."""
    gains = []
    for low, high, low_weight, high_weight in op.rows, op.columns:
        totals = low_weight + high_weight
        if ((low != high) & (high_weight != 0)).any() or (totals != totals[0]).any():
            return None
        gains.append(int(totals[0]))
    stage = op.stage
    scaled = Stage(
        stage.multipliers * math.prod(gains), stage.shifts, stage.rounding, stage.zero, stage.low, stage.high
    )
    x = op.input if op.input.dtype == op.result.dtype and scaled.keeps(op.input.dtype) else None
    x = x or editor.rescale(op.input, op.result.dtype, scaled)
    return editor.take(editor.take(x, 2, op.columns.low), 1, op.rows.low)


def hoist_above_repeats(op: Op, editor: Editor) -> Value | None:
    """What treats each pixel by itself is cheaper before pixels are repeated than after."""
    if not (isinstance(op, Lookup | Rescale) or (isinstance(op, Conv) and op.window == POINT)):
        return None
    take = editor.private(op.input, Take)
    if take is None or take.axis == len(op.input.shape) - 1 or take.input.size >= op.input.size:
        return None
    if op.result.size * op.result.dtype.itemsize > 2 * op.input.size * op.input.dtype.itemsize:
        return None
    small = editor.redo(op, (*take.input.shape[:-1], op.result.shape[-1]), input=take.input)
    return editor.take(small, take.axis, take.indices)
