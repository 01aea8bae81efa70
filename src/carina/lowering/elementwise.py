"""Binary and unary operations: one kernel where the hardware has the form, else the same through 32 bits."""

from dataclasses import replace
from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder, constant
from carina.graph.ir import Value
from carina.graph.ops import Binary, BinaryKind, Prelu, Unary, UnaryKind
from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.operands import emit_binary, emit_unary
from carina.lowering.stages import check_type, holds, magnitude, scaling, through_int32, widened
from carina.numerics.fixed_point import apply_scale, apply_stage
from carina.numerics.scaling import UNIT, Rounding, Scale, Stage
from carina.numerics.types import INT16, INT32, INT64, DType, value_range
from carina.program.arithmetic import Arithmetic, Operation

_OPERATIONS: Final = {
    BinaryKind.ADD: Operation.ADD,
    BinaryKind.SUB: Operation.SUB,
    BinaryKind.MUL: Operation.MUL,
    BinaryKind.MIN: Operation.MIN,
    BinaryKind.MAX: Operation.MAX,
    BinaryKind.SHIFT_LEFT: Operation.SHIFT_LEFT,
    BinaryKind.SHIFT_RIGHT: Operation.SHIFT_RIGHT,
}
_SUMS: Final = BinaryKind.ADD, BinaryKind.SUB
_EXTREMES: Final = BinaryKind.MIN, BinaryKind.MAX
_SHIFTS: Final = BinaryKind.SHIFT_LEFT, BinaryKind.SHIFT_RIGHT
_SHORT_FACTOR_BITS: Final = 15


def lower_binary(op: Binary, builder: KernelBuilder) -> Strided | Value | None:
    if op.kind not in _OPERATIONS:
        return None
    graph, dtype = builder.graph, op.result.dtype
    check_type(op.a.dtype)
    check_type(op.b.dtype)
    if op.kind in _EXTREMES and (clamped := _as_clamp(op, graph)) is not None:
        return clamped
    source = stored_type(op.a.dtype)
    unscaled = op.a_scale.whole_factor == op.b_scale.whole_factor == 1
    if (
        source != stored_type(op.b.dtype)
        or not (holds(source, op.a_zero) and holds(source, op.b_zero))
        or not (unscaled or op.kind in _SUMS and builder.capabilities.scales_operands(op.a_scale, op.b_scale, source))
        or (op.kind in _SHIFTS and source != INT32)
    ):
        return with_common_operands(op, graph, INT32 if op.kind in _SHIFTS else INT16)
    if op.kind in _SHIFTS and (simpler := _simpler_shift(op, graph)) is not None:
        return simpler
    if not unscaled and not builder.capabilities.native and (op.a.data is not None or op.b.data is not None):
        from carina.lowering.offsets import as_depthwise

        if (convolved := as_depthwise(op, builder)) is not None:
            return convolved

    a, b = magnitude(source, op.a_zero), magnitude(source, op.b_zero)
    largest = a * b if op.kind is BinaryKind.MUL else a + b if unscaled else 1 << 31
    arithmetic = scaling(op.stage, dtype, largest, 0, builder.capabilities.multiplier_bits)
    any_scale = builder.capabilities.native and (op.kind in _SUMS or (op.kind is BinaryKind.MUL and source != INT32))
    if arithmetic is None or not (
        any_scale or _has_scale(arithmetic, source, dtype, op.kind not in _EXTREMES + _SHIFTS)
    ):
        # Sums and products of 32-bit or scaled operands are taken to fit 32 bits, unless the result is wider.
        is_checked = dtype == INT64 or (unscaled and source != INT32)
        largest = largest if op.kind in (*_SUMS, BinaryKind.MUL, BinaryKind.SHIFT_LEFT) else max(a, b) - 1
        return _with_folded_multiplier(op, graph) or through_int32(op, graph, largest if is_checked else 0)
    if op.kind is BinaryKind.SHIFT_LEFT and dtype != INT32:
        return _then_stored(op, graph)
    arithmetic = arithmetic._replace(input_zero=op.a_zero, input2_zero=op.b_zero)
    if not unscaled and builder.capabilities.native:
        arithmetic = arithmetic._replace(a_scale=op.a_scale, b_scale=op.b_scale)
    elif not unscaled:
        arithmetic = _with_operand_scales(arithmetic, op, source)
    return emit_binary(builder, _OPERATIONS[op.kind], op.a, op.b, op.result, arithmetic)


def lower_unary(op: Unary, builder: KernelBuilder) -> Strided | Value | None:
    x, graph, dtype = op.input, builder.graph, op.result.dtype
    if op.kind is UnaryKind.WRAP:
        return _wrapped(op, builder)
    check_type(x.dtype)
    counts = op.kind is UnaryKind.CLZ
    if not holds(x.dtype, op.input_zero) or (counts and x.dtype != INT32):
        return graph.add(Unary, x.shape, dtype, op.kind, widened(graph, x, op.input_zero), 0, op.stage)
    arithmetic = scaling(
        op.stage, dtype, magnitude(x.dtype, op.input_zero), op.input_zero, builder.capabilities.multiplier_bits
    )
    if arithmetic is None or not _has_scale(arithmetic, x.dtype, dtype, not counts):
        return through_int32(op, graph, magnitude(x.dtype, op.input_zero) if dtype == INT64 and not counts else 0)
    if counts and dtype != INT32:
        return _then_stored(op, graph)
    return emit_unary(builder, Operation.CLZ if counts else Operation.ABS, x, dtype, arithmetic)


def lower_prelu(op: Prelu, builder: KernelBuilder) -> Strided | None:
    """The hardware's LEAKY_RELU, which leaves the positive side as it is."""
    positive, negative, alpha = op.positive, op.negative, op.alpha.data
    scale = negative.uniform
    if op.input.dtype != INT16 or op.result.dtype != INT16 or alpha is None or scale is None:
        return None
    stores_alike = (positive.zero, positive.low, positive.high) == (negative.zero, negative.low, negative.high)
    if op.alpha.size > 1 or not positive.is_unscaled or not stores_alike or not holds(INT16, op.input_zero):
        return None
    slope = scale._replace(multiplier=scale.multiplier * (int(alpha.flat[0]) - op.alpha_zero))
    stage = Stage.of(INT16, slope, negative.zero, (negative.low, negative.high))
    arithmetic = scaling(stage, INT16, 1 << 16, op.input_zero, builder.capabilities.multiplier_bits)
    if not builder.capabilities.takes_output_zero(INT16, negative.zero):
        return None
    return arithmetic and emit_unary(builder, Operation.LEAKY_RELU, op.input, INT16, arithmetic)


def _has_scale(arithmetic: Arithmetic, source: DType, result: DType, scales: bool) -> bool:
    """A multiplier applies only between narrow types, and some operations do not even shift."""
    if not scales:
        return (arithmetic.multiplier, arithmetic.shift) == (1, 0)
    return arithmetic.multiplier == 1 or max(source.itemsize, result.itemsize) <= 2


def _then_stored(op: Binary | Unary, graph: GraphBuilder) -> Value:
    """For an operation that gives only 32 bits."""
    wide = Value(op.result.shape, INT32)
    graph.nodes.append(replace(op, result=wide, stage=Stage.of(INT32)))
    return graph.rescale(wide, op.result.dtype, op.stage)


def _scalar(value: Value, zero: int) -> int | None:
    return None if value.data is None or value.size > 1 else int(value.data.flat[0]) - zero


def _as_clamp(op: Binary, graph: GraphBuilder) -> Value | None:
    """The lesser or greater of a tensor and a number is a clamp, which its producer can apply."""
    stage = op.stage
    if op.result.dtype.itemsize > 2 or not stage.is_unscaled or not op.a_scale == op.b_scale == UNIT:
        return None
    for x, zero, bound in ((op.a, op.a_zero, _scalar(op.b, op.b_zero)), (op.b, op.b_zero, _scalar(op.a, op.a_zero))):
        if bound is not None:
            bound = min(max(bound + stage.zero, stage.low), stage.high)
            clamp = replace(stage, high=bound) if op.kind is BinaryKind.MIN else replace(stage, low=bound)
            return graph.rescale(x, op.result.dtype, clamp, zero)
    return None


def with_common_operands(op: Binary, graph: GraphBuilder, dtype: DType = INT16) -> Value:
    """Brings both operands, scaled and less their zero points, to the narrower of the types that holds them."""
    operands = (op.a, op.a_zero, op.a_scale), (op.b, op.b_zero, op.b_scale)
    least, most = value_range(INT16)
    for x, zero, scale in operands:
        ends = value_range(x.dtype) if x.data is None else (int(x.data.min()), int(x.data.max()))
        if not all(least <= end <= most for end in apply_scale(np.array(ends) - zero, scale).tolist()):
            dtype = INT32
    a, b = (_operand(graph, x, zero, scale, dtype) for x, zero, scale in operands)
    return graph.add(Binary, op.result.shape, op.result.dtype, op.kind, a, b, op.stage)


def _operand(graph: GraphBuilder, x: Value, zero: int, scale: Scale, dtype: DType) -> Value:
    if x.data is not None:
        return constant(apply_scale(x.data.astype(INT64) - zero, scale).astype(dtype))
    if scale.lift and scale.rounding is Rounding.DOUBLE and scale.shift > 31 and scale.whole_factor is None:
        # The lift decides where the first of the two roundings falls, so it cannot join the multiplier.
        if x.dtype.itemsize == 1:
            inputs = np.arange(256) + value_range(x.dtype)[0] - zero
            return graph.lookup(x, apply_scale(inputs, scale).astype(dtype))
        x = graph.rescale(x, INT32, Stage.of(INT32, Scale(1, 0, Rounding.NATURAL, scale.lift)), zero)
        zero, scale = 0, scale._replace(lift=0)
    return graph.rescale(x, dtype, Stage.of(dtype, scale), zero)


def _with_folded_multiplier(op: Binary, graph: GraphBuilder) -> Value | None:
    """A product with a constant takes the stage's multiplier into the constant, if it fits there."""
    scale = op.stage.uniform
    if op.kind is not BinaryKind.MUL or op.a.dtype != INT32 or scale is None or scale.multiplier == 1:
        return None
    for x, factor in ((op.a, op.b.data), (op.b, op.a.data)):
        if factor is not None and int(np.abs(factor.astype(INT64)).max()) * abs(scale.multiplier) < 1 << 31:
            stage = replace(op.stage, multipliers=np.ones(1, INT64), shifts=op.stage.shifts[:1])
            return graph.binary(op.kind, x, constant(factor * scale.multiplier), op.result.dtype, stage)
    return None


def _simpler_shift(op: Binary, graph: GraphBuilder) -> Value | None:
    a, b, stage, dtype = op.a, op.b, op.stage, op.result.dtype
    if op.kind is BinaryKind.SHIFT_LEFT:
        if b.data is None or b.data.max() > 30:
            return None
        # A product saturates, where a shift is not known to.
        return graph.binary(BinaryKind.MUL, a, constant(np.left_shift(1, b.data, dtype=INT32)), dtype, stage)
    if not stage.is_unscaled:
        rounded = Stage.of(INT32, UNIT._replace(rounding=stage.rounding))
        return graph.rescale(graph.binary(op.kind, a, b, INT32, rounded), dtype, stage)
    if stage.rounding in (Rounding.NATURAL, Rounding.DOUBLE):
        return None
    clamp = stage.low, stage.high
    if (amount := _scalar(b, 0)) is not None:
        return graph.rescale(a, dtype, Stage.of(dtype, Scale(1, amount, stage.rounding), stage.zero, clamp))
    # Rounding to nearest adds a half; these are 0 for a shift of 0, and otherwise minus that half.
    if b.data is None:
        halves = graph.binary(op.kind, -1 << 30, graph.binary(BinaryKind.SUB, 31, b, INT32), INT32)
    else:
        halves = constant(-(np.left_shift(1, b.data, dtype=INT64) >> 1).astype(INT32))
    if stage.rounding is Rounding.FLOOR:
        nudges = halves
    else:
        negative = graph.binary(BinaryKind.MAX, graph.binary(BinaryKind.MIN, a, 0, INT32), -1, INT32)
        shifts = graph.binary(BinaryKind.MIN, b, 1, INT32)
        nudges = graph.binary(BinaryKind.MUL, negative, shifts, INT32)
        if stage.rounding is Rounding.TRUNCATE:
            signs = graph.binary(BinaryKind.ADD, graph.binary(BinaryKind.MUL, negative, 2, INT32), 1, INT32)
            nudges = graph.binary(BinaryKind.ADD, nudges, graph.binary(BinaryKind.MUL, halves, signs, INT32), INT32)
    nudged = graph.binary(BinaryKind.ADD, a, nudges, INT32)
    return graph.binary(op.kind, nudged, b, dtype, Stage.of(dtype, UNIT, stage.zero, clamp))


def _with_operand_scales(arithmetic: Arithmetic, op: Binary, source: DType) -> Arithmetic:
    """Equal operand scales become 16-bit factors, which are quicker, wherever every possible sum agrees."""
    plain = arithmetic._replace(a_scale=op.a_scale, b_scale=op.b_scale)
    factor = op.a_scale.whole_factor
    if factor is None or factor != op.b_scale.whole_factor or factor & (factor - 1) or not factor:
        return plain
    spare = max(0, factor.bit_length() - 1 - _SHORT_FACTOR_BITS)
    short = Scale(factor >> spare, 0, Rounding.NATURAL)
    if not spare:
        return arithmetic._replace(a_scale=short, b_scale=short)
    if source.itemsize > 1 or arithmetic.shift < spare:
        return plain
    sums = np.arange(-510, 511)
    wanted = apply_stage(sums * factor, op.stage, INT64)
    for nudge in (0, 1, -1):
        for rounding in (Rounding.DOUBLE, Rounding.NATURAL):
            scale = Scale(arithmetic.multiplier + nudge, arithmetic.shift - spare, rounding)
            stage = Stage.of(INT64, scale, op.stage.zero, (op.stage.low, op.stage.high))
            if np.array_equal(apply_stage(sums * short.multiplier, stage, INT64), wanted):
                changed = arithmetic._replace(multiplier=scale.multiplier, shift=scale.shift, rounding=rounding)
                return changed._replace(a_scale=short, b_scale=short)
    return plain


def _wrapped(op: Unary, builder: KernelBuilder) -> Strided | Value | None:
    """The low bits of an element are its first bytes."""
    x, graph, dtype, stage = op.input, builder.graph, op.result.dtype, op.stage
    if op.input_zero or dtype.itemsize > x.dtype.itemsize:
        wide = widened(graph, x, op.input_zero)
        if dtype.itemsize >= 4:
            return graph.rescale(wide, dtype, stage)
        return graph.add(Unary, x.shape, dtype, op.kind, wide, 0, stage)
    low, high = value_range(dtype)
    if stage.zero or stage.low > low or stage.high < high:
        return graph.rescale(graph.add(Unary, x.shape, dtype, op.kind, x, 0, Stage.of(dtype)), dtype, stage)
    return builder.held(x)._replace(dtype=stored_type(dtype))
