"""The end of every operation: scale, zero point, clamp and activation."""

from typing import Final

import numpy as np

from carina.errors import InvalidStream
from carina.kernels.ir import ChannelScales
from carina.numerics.activations import squash
from carina.numerics.elementwise import lookup
from carina.numerics.scaling import Scale, Stage
from carina.numerics.types import INT16, INT32, INT64, Array, DType, value_range
from carina.program.arithmetic import Activation, Arithmetic

_SQUASHES: Final = {Activation.TANH: 8, Activation.SIGMOID: 9}  # The bits between two entries of their tables.
_TABLE_PAIRS: Final = 512


class OutputStage:
    """`stage` turns an exact result into `dtype`, and `activate` turns that into the output's type."""

    def __init__(self, arithmetic: Arithmetic, output_type: DType, scales: ChannelScales | None = None) -> None:
        self._arithmetic, self._output_type = arithmetic, output_type
        self.dtype = arithmetic.index_type or output_type
        zero, clamp = arithmetic.output_zero, (arithmetic.low, arithmetic.high)
        if arithmetic.activation in _SQUASHES:
            self.dtype, zero, clamp = INT32, 0, value_range(INT32)
        elif arithmetic.wrap:
            clamp = value_range(INT64)
        self.is_plain = arithmetic.activation is Activation.NONE and self.dtype == output_type
        if scales is None:
            scale = Scale(arithmetic.multiplier, arithmetic.shift, arithmetic.rounding)
            self.stage, self.bias = Stage.of(self.dtype, scale, zero, clamp), np.zeros(1, INT64)
        else:
            self.stage = Stage(scales.multipliers, scales.shifts, arithmetic.rounding, zero, *clamp)
            self.bias = scales.bias

    def activate(self, values: Array, table: Array | None) -> Array:
        """`table` is its bytes."""
        arithmetic = self._arithmetic
        if self.is_plain:
            return values
        if arithmetic.activation in _SQUASHES:
            if table is None:
                values = squash(values, arithmetic.activation is Activation.TANH)
            else:
                values = _squash_by_table(values, table, _SQUASHES[arithmetic.activation])
            if arithmetic.output_zero or (arithmetic.low, arithmetic.high) != value_range(INT16):
                values = _held(values.astype(INT32) + arithmetic.output_zero, arithmetic.low, arithmetic.high)
        elif arithmetic.activation is Activation.TABLE:
            if table is None:
                raise InvalidStream("a table activation has no table")
            if self.dtype.itemsize == 1:
                return lookup(values, table.view(self._output_type))
            values = _interpolate(values.astype(INT32) - (value_range(self.dtype)[0] + (1 << 15)), table, 7)
            if self._output_type.itemsize < 4:
                values = (values + 64) >> 7
        return values.astype(self._output_type, copy=False)


def _interpolate(values: Array, table: Array, bits: int) -> Array:
    """The line that the table's pairs of base and slope describe, with `bits` bits of fraction."""
    pairs = table.view(INT16).astype(INT32)
    index = ((values >> bits) + _TABLE_PAIRS // 2) * 2
    return np.asarray((pairs.take(index) << bits) + pairs.take(index + 1) * (values & ((1 << bits) - 1)))


def _squash_by_table(values: Array, table: Array, bits: int) -> Array:
    reach = (_TABLE_PAIRS // 2 << bits) - 1
    line = _interpolate(_held(values, -reach, reach), table, bits)
    if bits == _SQUASHES[Activation.TANH]:
        return _held((line + 128 - (line < 0)) >> 8, *value_range(INT16))
    return _held(16384 + ((line + 512 - (line < 0)) >> 10), 0, 32767)


def _held(values: Array, low: int, high: int) -> Array:
    """On a small array, np.clip takes several times as long."""
    return np.asarray(np.minimum(np.maximum(values, low), high))
