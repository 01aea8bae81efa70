"""Lookups and the built-in activations, and the tables as they lie in the NPU's memory."""

from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Lookup, Squash
from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.stages import check_type, hardware_scale
from carina.numerics.types import INT8, INT16, INT32, INT64, Array, DType, value_range
from carina.program.arithmetic import Activation, Arithmetic

_SEGMENT: Final = 128  # Inputs that share one base and slope.
_SEGMENTS: Final = 512


def lower_lookup(op: Lookup, builder: KernelBuilder) -> Strided | Value | None:
    x, dtype = op.input, stored_type(op.result.dtype)
    source = stored_type(x.dtype)
    check_type(source, 2)
    if dtype == INT64 and np.abs(op.table).max() < 1 << 31:
        return builder.graph.rescale(builder.graph.lookup(x, op.table.astype(INT32)), INT64)
    check_type(dtype)
    if source.itemsize == 2:
        table = builder.derived(interpolated_table, op.table)
        if table is None:
            return None
        return builder.mapped(x, dtype, Arithmetic(*value_range(INT16), activation=Activation.TABLE), table)
    entries = op.table.astype(dtype)
    if x.dtype.kind == "b":  # It is read as int8, whose least value is not its own.
        entries = np.roll(np.resize(entries, 256), 128)
    if dtype.itemsize != 2:
        return builder.mapped(x, dtype, *with_table(Arithmetic(*value_range(source)), source, entries))
    # There is no table from 8 to 16 bits, so each input is scaled to the start of its own segment of a 16-bit one.
    words = np.zeros((_SEGMENTS, 2), INT16)
    words[128:384, 0] = entries
    middle = value_range(source)[0] + 128
    arithmetic = Arithmetic(*value_range(INT16), middle, multiplier=_SEGMENT, activation=Activation.TABLE)
    return builder.mapped(x, dtype, arithmetic, words.tobytes())


def lower_squash(op: Squash, builder: KernelBuilder) -> Strided | None:
    check_type(op.input.dtype, 2)
    if (scale := hardware_scale(op.scale, 1 << 15, builder.capabilities.multiplier_bits)) is None:
        return None
    activation = Activation.TANH if op.tanh else Activation.SIGMOID
    arithmetic = Arithmetic(*value_range(INT16), 0, 0, scale.multiplier, scale.shift, scale.rounding)
    make_table = builder.capabilities.squash_table
    table = make_table(op.tanh) if make_table else None
    return builder.mapped(op.input, INT16, arithmetic._replace(activation=activation), table)


def with_table(arithmetic: Arithmetic, dtype: DType, entries: Array) -> tuple[Arithmetic, bytes]:
    """Appends a table to arithmetic whose result has the 8-bit type `dtype`. The clamp moves into the table."""
    least = value_range(dtype)[0]
    entries = entries[np.arange(256).clip(arithmetic.low - least, arithmetic.high - least)]
    index_type = entries.dtype if entries.itemsize == 1 else INT8
    low, high = value_range(index_type)
    changed = arithmetic._replace(
        low=low,
        high=high,
        output_zero=arithmetic.output_zero - least + low,
        activation=Activation.TABLE,
        index_type=None if entries.itemsize == 1 else index_type,
    )
    return changed, entries.tobytes()


def interpolated_table(table: Array) -> bytes | None:
    """The 512 bases and slopes that give exactly these 65,536 entries, if there are any."""
    if table.dtype != INT16:
        return None
    segments = table.reshape(_SEGMENTS, _SEGMENT).astype(INT32)
    rises, steps = segments[:, 1:] - segments[:, :1], np.arange(1, _SEGMENT, dtype=INT32)
    # Each entry bounds the slope from below; if any slope fits, the greatest of those bounds does.
    slopes = np.ceil(((rises * _SEGMENT - _SEGMENT // 2) / steps).max(axis=1)).astype(INT32).clip(*value_range(INT16))
    if ((slopes[:, None] * steps + _SEGMENT // 2) >> 7 != rises).any():
        return None
    return np.stack([segments[:, 0], slopes], axis=1).astype(INT16).tobytes()
