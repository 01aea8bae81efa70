"""What a Copy does to its elements, appended to the arithmetic of the step that produces them."""

import math
from dataclasses import replace
from typing import Final

import numpy as np

from carina.kernels.ir import Buffer, Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.steps import Copy
from carina.lowering.strided import as_strided, as_view
from carina.lowering.tables import with_table
from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import UNIT, Scale, Stage
from carina.numerics.types import INT16, INT64, Array, DType, round_up, value_range
from carina.program.arithmetic import ELEMENTWISE, INDEXING, RESIZING, Activation, Arithmetic, Operation

_LEAST_TABLE_ELEMENTS: Final = 1024  # For fewer, fetching a table takes longer than a pass of its own.
_KEEP_THE_TYPE: Final = Operation.MAX_POOL, Operation.MIN_POOL
_END_AS_THEY_ARE: Final = RESIZING | INDEXING | {Operation.ARGMAX}


def retyped(x: Strided, buffer: Buffer) -> Strided:
    """The same elements of a buffer that has the same shape but another type."""
    old, new = x.dtype.itemsize, buffer.dtype.itemsize
    return Strided(buffer, x.shape, buffer.dtype, x.offset // old * new, tuple([s // old * new for s in x.strides]))


def fused(producer: Kernel | Copy, copy: Copy, buffer: Buffer, builder: KernelBuilder) -> Kernel | Copy | None:
    """The producer with the Copy's function, writing to `buffer` instead; None if it cannot, or would be slower."""
    if isinstance(producer, Copy):
        old = producer.target.dtype
        if old != copy.source.dtype:
            return None
        if producer.arithmetic is None:
            source = producer.source._replace(dtype=old)
            return Copy(source, retyped(producer.target, buffer), producer.origin, copy.arithmetic, copy.table)
        found = _composed(producer.arithmetic, producer.table, copy, True, builder)
        return found and Copy(producer.source, retyped(producer.target, buffer), producer.origin, *found)
    old, operation = producer.output.dtype, producer.operation
    if old != copy.source.dtype or (operation in _KEEP_THE_TYPE and buffer.dtype != old):
        return None
    if producer.arithmetic.wrap or operation in _END_AS_THEY_ARE:
        return None
    tabulates = operation in builder.capabilities.table_operations and _table_pays(producer, copy, builder)
    if (found := _composed(producer.arithmetic, producer.table, copy, tabulates, builder)) is None:
        return None
    if buffer.dtype.itemsize == 4 and operation in ELEMENTWISE and producer.arithmetic.multiplier != 1:
        return None
    output = as_view(retyped(as_strided(producer.output), buffer))
    return replace(producer, output=output, arithmetic=found[0], table=found[1])


def _table_pays(producer: Kernel, copy: Copy, builder: KernelBuilder) -> bool:
    """A table holds the output stage to one lane a cycle, which a kernel with work enough for each lane hides."""
    if producer.table is not None:
        return True
    elements, channels = math.prod(producer.output.shape), producer.output.shape[2]
    lanes = round_up(channels, min(8, builder.capabilities.microblock[2]))
    if copy.table is not None:
        return lanes <= 2 * channels or elements < _LEAST_TABLE_ELEMENTS // 8
    if elements < _LEAST_TABLE_ELEMENTS or lanes > 1.25 * channels:
        return False
    if producer.weights is None:
        return producer.arithmetic.a_scale != UNIT
    products = producer.weights[0].size * (8 if producer.operation is Operation.DEPTHWISE else 1)
    return bool(products >= builder.npu.accelerator.macs // 2)


def _composed(
    first: Arithmetic, table: bytes | None, copy: Copy, tabulates: bool, builder: KernelBuilder
) -> tuple[Arithmetic, bytes | None] | None:
    then, middle, dtype = copy.arithmetic, copy.source.dtype, copy.target.dtype
    assert then is not None
    unscaled = (then.multiplier, then.shift) == (1, 0)
    if first.activation is Activation.NONE and then.activation is Activation.NONE and unscaled:
        change = then.output_zero - then.input_zero
        if dtype.itemsize <= 2 and builder.capabilities.takes_output_zero(dtype, first.output_zero + change):
            low, high = (min(max(end + change, then.low), then.high) for end in (first.low, first.high))
            return first._replace(low=low, high=high, output_zero=first.output_zero + change), None
    if not tabulates:
        return None
    if middle.itemsize == 1 and dtype.itemsize != 2:
        entries = _entries(copy, then)
        if table is None:
            return with_table(first, middle, entries)
        before = np.frombuffer(table, middle).astype(INT64) - value_range(middle)[0]
        return with_table(first, middle, entries[before])
    plain = first.activation is Activation.NONE and (first.low, first.high) == value_range(INT16)
    if middle == INT16 and plain and then == Arithmetic(*value_range(INT16), activation=Activation.TABLE):
        return first._replace(activation=Activation.TABLE), copy.table
    return None


def _entries(copy: Copy, arithmetic: Arithmetic) -> Array:
    """The Copy's result for each 8-bit input."""
    dtype: DType = copy.target.dtype
    scale = Scale(arithmetic.multiplier, arithmetic.shift, arithmetic.rounding)
    stage = Stage.of(INT64, scale, arithmetic.output_zero, (arithmetic.low, arithmetic.high))
    results = apply_stage(np.arange(256) + value_range(copy.source.dtype)[0], stage, INT64, arithmetic.input_zero)
    return results.astype(dtype) if copy.table is None else np.frombuffer(copy.table, dtype)[results - arithmetic.low]
