"""Comparisons, logic, division, selection and rescaling, each in as few kernels as the wider set allows."""

from dataclasses import replace
from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder, constant
from carina.graph.ir import Value
from carina.graph.ops import Binary, BinaryKind, Lookup, Prelu, Rescale, Reshape, Select
from carina.kernels.ir import ChannelScales, Strided
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.elementwise import with_common_operands
from carina.lowering.operands import emit_binary, emit_unary
from carina.lowering.sliding import Filter, apply_to_vectors
from carina.lowering.stages import check_type, hardware_scale, hardware_scales, holds, scaling, storing
from carina.numerics.scaling import UNIT, Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, UINT8, DType, value_range
from carina.program.arithmetic import Activation, Arithmetic, Operation

# The hardware gives -1 for true. So the opposite comparison, plus 1, gives what a Graph wants.
_OPPOSITES: Final = {
    BinaryKind.EQUAL: Operation.NOT_EQUAL,
    BinaryKind.GREATER: Operation.GREATER_EQUAL,  # These two with their operands exchanged.
    BinaryKind.GREATER_EQUAL: Operation.GREATER,
}
_UNSCALED: Final = {
    BinaryKind.AND: Operation.AND,
    BinaryKind.OR: Operation.OR,
    BinaryKind.XOR: Operation.XOR,
    BinaryKind.SHIFT_LEFT: Operation.SHIFT_LEFT,
    BinaryKind.SHIFT_RIGHT: Operation.SHIFT_RIGHT,
    BinaryKind.SHIFT_RIGHT_LOGICAL: Operation.SHIFT_RIGHT_LOGICAL,
    BinaryKind.DIVIDE: Operation.DIVIDE,
}
_SHIFT_ROUNDINGS: Final = {
    Rounding.NATURAL: Rounding.NATURAL,
    Rounding.DOUBLE: Rounding.NATURAL,
    Rounding.FLOOR: Rounding.FLOOR,
}
_SEGMENT: Final = 128


def lower_binary(op: Binary, builder: KernelBuilder) -> Strided | Value | None:
    if op.kind not in _OPPOSITES and op.kind not in _UNSCALED:
        return None
    check_type(op.a.dtype)
    check_type(op.b.dtype)
    source = stored_type(op.a.dtype)
    common = source == stored_type(op.b.dtype) and holds(source, op.a_zero) and holds(source, op.b_zero)
    unscaled = op.a_scale.whole_factor == op.b_scale.whole_factor == 1
    if op.kind in _OPPOSITES:
        if common and (unscaled or builder.capabilities.scales_operands(op.a_scale, op.b_scale, source)):
            return _compared(op, builder)
        return with_common_operands(op, builder.graph)
    if common and unscaled and not (op.a_zero or op.b_zero) and (source == INT32 or op.kind is not BinaryKind.DIVIDE):
        return _unscaled(op, builder)
    if op.kind in (BinaryKind.SHIFT_LEFT, BinaryKind.SHIFT_RIGHT, BinaryKind.SHIFT_RIGHT_LOGICAL):
        return None
    return with_common_operands(op, builder.graph, INT32)


def _in_two_steps(op: Binary, graph: GraphBuilder, dtype: DType, rounding: Rounding = Rounding.NATURAL) -> Value:
    exact = Value(op.result.shape, dtype)
    graph.nodes.append(replace(op, result=exact, stage=Stage.of(dtype, UNIT._replace(rounding=rounding))))
    return graph.rescale(exact, op.result.dtype, op.stage)


def _compared(op: Binary, builder: KernelBuilder) -> Strided | Value:
    stage, dtype = op.stage, stored_type(op.result.dtype)
    if not stage.is_unscaled or stage.zero or stage.low > 0 or stage.high < 1 or dtype.itemsize > 2:
        return _in_two_steps(op, builder.graph, INT8)
    arithmetic = Arithmetic(
        *value_range(dtype), op.b_zero, 1, input2_zero=op.a_zero, a_scale=op.b_scale, b_scale=op.a_scale
    )
    return emit_binary(builder, _OPPOSITES[op.kind], op.b, op.a, op.result, arithmetic)


def _unscaled(op: Binary, builder: KernelBuilder) -> Strided | Value | None:
    kind, stage, dtype, source = op.kind, op.stage, op.result.dtype, stored_type(op.a.dtype)
    rounding = _SHIFT_ROUNDINGS.get(stage.rounding) if kind is BinaryKind.SHIFT_RIGHT else Rounding.NATURAL
    if rounding is None or (kind is BinaryKind.SHIFT_LEFT and (source, dtype) != (INT32, INT32)):
        return None
    stored = storing(stage, dtype) if stage.is_unscaled else None
    if kind is BinaryKind.SHIFT_RIGHT_LOGICAL:  # Its bits go back in the operand's type.
        stored = Arithmetic(*value_range(dtype), wrap=True) if dtype == source and stage.keeps(dtype) else None
    if stored is None:
        return _in_two_steps(op, builder.graph, source, rounding)
    return emit_binary(builder, _UNSCALED[kind], op.a, op.b, op.result, stored._replace(rounding=rounding))


def lower_select(op: Select, builder: KernelBuilder) -> Value | None:
    """b ^ ((a ^ b) & mask), where the mask is all ones or all zeros."""
    graph, dtype = builder.graph, op.result.dtype
    if dtype.itemsize > 4 or not op.a.dtype == op.b.dtype == dtype:
        return None
    bits = INT8 if dtype.itemsize == 1 else dtype
    a, b = (_as_bits(graph, x, bits) for x in (op.a, op.b))
    if op.condition.dtype.kind == "b":
        mask = graph.binary(BinaryKind.SUB, 0, _as_bits(graph, op.condition, INT8), bits)
    else:
        mask = graph.binary(BinaryKind.SUB, graph.binary(BinaryKind.EQUAL, op.condition, 0, INT8), 1, bits)
    changes = graph.binary(BinaryKind.AND, graph.binary(BinaryKind.XOR, a, b, bits), mask, bits)
    return graph.binary(BinaryKind.XOR, changes, b, bits)


def _as_bits(graph: GraphBuilder, x: Value, dtype: DType) -> Value:
    if x.data is not None:
        return constant(x.data.astype(dtype))
    return x if x.dtype == dtype else graph.add(Reshape, x.shape, dtype, x)


def lower_rescale(op: Rescale, builder: KernelBuilder) -> Strided | Value | None:
    """From 32 bits a sum with 0 has the whole output stage, and can be chained. The rest load the accumulators."""
    x, stage, dtype, capabilities = op.input, op.stage, op.result.dtype, builder.capabilities
    if x.dtype not in (INT32, INT64) or op.input_zero or (dtype == x.dtype and stage.keeps(dtype)):
        return None
    wide, scale = x.dtype == INT64, stage.uniform
    if (stored := storing(stage, dtype)) is None:
        if wide and dtype.itemsize >= 4:
            first = Stage(stage.multipliers, stage.shifts, stage.rounding, 0, *value_range(INT32))
            rest = Stage.of(dtype, UNIT, stage.zero, (stage.low, stage.high))
            return (
                builder.graph.rescale(builder.graph.rescale(x, INT32, first), dtype, rest) if dtype == INT32 else None
            )
        return None
    if scale and not wide:
        if scale.rounding is Rounding.FLOOR and scale.multiplier == 1 and scale.shift < 32:
            shifting = stored._replace(scalar=scale.shift, rounding=Rounding.FLOOR)
            return emit_unary(builder, Operation.SHIFT_RIGHT, x, dtype, shifting)
        arithmetic = scaling(stage, dtype, 1 << 31, 0, capabilities.multiplier_bits)
        return arithmetic and emit_unary(builder, Operation.ADD, x, dtype, arithmetic._replace(scalar=0))
    bits = capabilities.wide_multiplier_bits if wide else capabilities.multiplier_bits
    channels = x.shape[-1] if x.shape else 1
    if (found := hardware_scales(stage, 1 << (47 if wide else 31), bits)) is None or channels > capabilities.most_side:
        return None
    multipliers, shifts, rounding = found
    arithmetic, scales = stored._replace(rounding=rounding, wide_accumulators=wide), None
    if scale:
        arithmetic = arithmetic._replace(multiplier=int(multipliers[0]), shift=int(shifts[0]))
    else:
        scales = ChannelScales(np.zeros(channels, INT64), multipliers, shifts)
    source = builder.image(x, x.shape or (1,))
    target = builder.allocate(source.shape, dtype, source)
    apply_to_vectors(builder, Filter(Operation.LOAD, arithmetic, None, scales), source, target)
    return target


def lower_lookup(op: Lookup, builder: KernelBuilder) -> Strided | None:
    """TOSA's 16-bit table, which keeps the seven bits that interpolating adds."""
    if (op.input.dtype, op.result.dtype) != (INT16, INT32):
        return None
    segments = op.table.reshape(-1, _SEGMENT).astype(INT64)
    pairs = np.stack([segments[:, 0] // _SEGMENT, segments[:, 1] - segments[:, 0]], axis=1).astype(INT16)
    if not np.array_equal(pairs[:, :1].astype(INT64) * _SEGMENT + pairs[:, 1:] * np.arange(_SEGMENT), segments):
        return None
    arithmetic = Arithmetic(*value_range(INT16), activation=Activation.TABLE, index_type=INT16)
    return builder.mapped(op.input, INT32, arithmetic, pairs.tobytes())


def lower_prelu(op: Prelu, builder: KernelBuilder) -> Strided | None:
    """LEAKY_RELU, which has a scale for each side. An 8-bit one is better as a table."""
    x, dtype, alpha, sides = op.input, op.result.dtype, op.alpha.data, (op.positive, op.negative)
    above, below = (stage.uniform for stage in sides)
    if (
        x.dtype != INT16
        or dtype not in (INT8, UINT8, INT16)
        or alpha is None
        or alpha.size > 1
        or not (above and below)
    ):
        return None
    slope = Scale(below.multiplier * (int(alpha.flat[0]) - op.alpha_zero), below.shift, below.rounding)
    positive, negative = (
        hardware_scale(scale, 1 << 15, builder.capabilities.multiplier_bits) for scale in (above, slope)
    )
    stored, other = (storing(stage, dtype) for stage in sides)
    if not (positive and negative and stored and stored == other):
        return None
    if not builder.capabilities.takes_output_zero(dtype, stored.output_zero):
        return None
    if not builder.capabilities.scales_operands(positive, negative, INT16):
        return None
    arithmetic = stored._replace(multiplier=negative.multiplier, shift=negative.shift, rounding=negative.rounding)
    return emit_unary(builder, Operation.LEAKY_RELU, x, dtype, arithmetic._replace(a_scale=positive))
