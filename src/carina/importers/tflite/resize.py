"""Nearest and bilinear resizing."""

import math
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Interpolate, Taps
from carina.importers.tflite.call import NUMBERS, QUANTISED, Call, describe, imports
from carina.importers.tflite.limits import EDGE_READ, FLOAT_INTERPOLATION
from carina.importers.tflite.multipliers import nearest_each
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT64, UINT8, Array, Shape

_ONE: Final = 1 << 10  # The integer kernel's unit of position.


def _geometry(call: Call) -> tuple[Value, Shape]:
    x, y = call.input(0, 4), call.output()
    if len(y.shape) != 4:
        raise call.invalid(f"needs 4 dimensions in {describe(y.tensor)}")
    return x.value, (x.shape[0], *y.shape[1:3], x.shape[3])


def _step(call: Call, inputs: int, outputs: int) -> tuple[int, int]:
    """Input positions per output position, as a fraction."""
    return (inputs - 1, outputs - 1) if call.option("alignCorners") and outputs > 1 else (inputs, outputs)


@imports("RESIZE_NEAREST_NEIGHBOR", types=NUMBERS)
def resize_nearest(call: Call) -> Value:
    x, shape = _geometry(call)
    for axis in (2, 1):
        inputs, outputs = x.shape[axis], shape[axis]
        numerator, denominator = _step(call, inputs, outputs)
        centres = np.arange(outputs, dtype=np.float32) + np.float32(0.5 * call.option("halfPixelCenters"))
        positions = centres * (np.float32(numerator) / np.float32(denominator))
        indices = np.minimum(nearest_each(positions) if call.option("alignCorners") else positions, inputs - 1)
        if outputs != inputs or (indices.astype(INT64) != np.arange(inputs)).any():
            x = call.take(x, axis, indices.astype(INT64))
    return x


@imports("RESIZE_BILINEAR", types=QUANTISED, limits=(FLOAT_INTERPOLATION, EDGE_READ))
def resize_bilinear(call: Call) -> Value:
    x, shape = _geometry(call)
    positions_of = _real_positions if x.dtype == UINT8 else _rounded_positions
    (rows, row_unit), (columns, column_unit) = (
        _taps(*positions_of(call, x.shape[axis], shape[axis]), x.shape[axis]) for axis in (1, 2)
    )
    unit = row_unit * column_unit
    steps = (_step(call, x.shape[axis], shape[axis]) for axis in (1, 2))
    parts = math.prod(denominator // math.gcd(numerator, denominator) for numerator, denominator in steps)
    if x.dtype != UINT8 or (unit <= 1 << 15 and parts.bit_count() == 1):
        scale = Scale(1, unit.bit_length() - 1, Rounding.NATURAL if x.dtype == UINT8 else Rounding.AWAY)
    elif unit == 1 or (unit % 2 and unit * max(x.shape[1:3]) <= 1 << 12):
        # No result is a tie, and each is further from one than float32 errors can carry it.
        scale = Scale(round(2**30 / unit), 30, Rounding.NATURAL)
    else:
        raise FLOAT_INTERPOLATION.refusal(f"it resizes {x.shape[1]}x{x.shape[2]} to {shape[1]}x{shape[2]}")
    return call.add(Interpolate, shape, x.dtype, x, rows, columns, Stage.of(x.dtype, scale))


def _rounded_positions(call: Call, inputs: int, outputs: int) -> tuple[Array, int]:
    numerator, denominator = _step(call, inputs, outputs)
    step = (_ONE * numerator + denominator // 2) // denominator
    positions = np.arange(outputs) * step + (step // 2 - _ONE // 2 if call.option("halfPixelCenters") else 0)
    if positions[-1] >= inputs * _ONE:
        raise EDGE_READ.refusal(f"it resizes an axis of {inputs} to {outputs}")
    return positions, _ONE


def _real_positions(call: Call, inputs: int, outputs: int) -> tuple[Array, int]:
    numerator, denominator = _step(call, inputs, outputs)
    shift = numerator - denominator if call.option("halfPixelCenters") else 0
    return np.arange(outputs) * 2 * numerator + shift, 2 * denominator


def _taps(positions: Array, unit: int, inputs: int) -> tuple[Taps, int]:
    """From positions in 1/unit, the taps and the least unit that their weights need."""
    low, fractions = np.divmod(positions.clip(0, (inputs - 1) * unit), unit)
    common = math.gcd(unit, int(np.gcd.reduce(fractions)))
    return Taps(low, low + (fractions > 0), (unit - fractions) // common, fractions // common), unit // common
