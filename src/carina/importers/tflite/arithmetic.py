"""Elementwise arithmetic on two or more tensors, and changes of type."""

from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Binary, BinaryKind, Prelu, Unary, UnaryKind
from carina.graph.words import Word
from carina.importers.tflite.call import ANY_TYPE, NUMBERS, QUANTISED, Call, Operand, describe, imports, with_one_scale
from carina.importers.tflite.limits import ACTIVATION, SCALE_RATIO
from carina.importers.tflite.movement import broadcast, like_output
from carina.importers.tflite.multipliers import fused_clamp, output_stage, product_ratio, scale_of
from carina.numerics.fixed_point import apply_scale
from carina.numerics.scaling import UNIT, Rounding, Scale, Stage
from carina.numerics.types import BOOL, INT8, INT16, INT32, INT64, DType, Shape, value_range

_LIMITS: Final = (SCALE_RATIO, ACTIVATION)
_WIDE: Final = (INT32, INT64)


def aligned(call: Call, *operands: Operand) -> tuple[Shape, list[Value]]:
    """The shape that the operands broadcast to, and each of them with its rank."""
    values = [operand.value for operand in operands]
    shape = values[0].shape
    if any(value.shape != shape for value in values):
        try:
            shape = np.broadcast_shapes(*(value.shape for value in values))
        except ValueError:
            raise call.invalid(f"cannot broadcast {' with '.join(describe(x.tensor) for x in operands)}") from None
        values = [call.reshape(value, (1,) * (len(shape) - len(value.shape)) + value.shape) for value in values]
    return shape, values


def operand_pair(call: Call) -> tuple[Operand, Operand]:
    a, b = call.input(0), call.input(1)
    call.require_type(b, a.dtype)
    return a, b


def stored_binary(call: Call, kind: BinaryKind, a: Operand, b: Operand, dtype: DType) -> Value:
    """An operation on the stored values, whatever the scales."""
    shape, (first, second) = aligned(call, a, b)
    clamps = dtype in _WIDE and (kind, dtype) != (BinaryKind.ADD, INT32)
    clamp = fused_clamp(call, call.output()._replace(scale=0.0, zero=0)) if clamps else None
    return call.add(Binary, shape, dtype, kind, first, second, Stage.of(dtype, clamp=clamp))


def scaled_binary(
    call: Call, kind: BinaryKind, a: Operand, b: Operand, dtype: DType, stage: Stage, scales: tuple[Scale, Scale]
) -> Value:
    shape, (first, second) = aligned(call, a, b)
    return call.add(Binary, shape, dtype, kind, first, second, stage, a.zero, b.zero, *scales)


def _common_scale(a: Operand, b: Operand, lift: int) -> tuple[float, tuple[Scale, Scale]]:
    """Twice the larger scale, and what brings each operand to it with `lift` more bits."""
    common = 2 * max(with_one_scale(a).scale, with_one_scale(b).scale)
    return common, (scale_of(a.scale / (common or 1), lift), scale_of(b.scale / (common or 1), lift))


@imports("ADD", "SUB", types=(*NUMBERS, INT64), limits=_LIMITS)
def add(call: Call) -> Value:
    """int32 and int64 use the stored values. As in TFLite Micro, an int32 ADD has no fused activation."""
    a, b = operand_pair(call)
    kind = BinaryKind[call.operator.kind]
    if a.dtype in _WIDE:
        return stored_binary(call, kind, a, b, a.dtype)
    y, lift = call.quantised_output(a.dtype), 15 if a.dtype == INT16 else 20
    common, scales = _common_scale(a, b, lift)
    stage = output_stage(call, y, scale_of(common / (2**lift * y.scale), below=1))
    return scaled_binary(call, kind, a, b, y.dtype, stage, scales)


@imports("MUL", types=(*NUMBERS, INT64), limits=_LIMITS)
def multiply(call: Call) -> Value:
    a, b = operand_pair(call)
    if a.dtype in _WIDE:
        return stored_binary(call, BinaryKind.MUL, a, b, a.dtype)
    y = call.quantised_output(a.dtype)
    stage = output_stage(call, y, scale_of(product_ratio(with_one_scale(a).scale, with_one_scale(b).scale, y)))
    return scaled_binary(call, BinaryKind.MUL, a, b, y.dtype, stage, (UNIT, UNIT))


@imports("MAXIMUM", "MINIMUM", types=(*NUMBERS, INT64))
def extreme(call: Call) -> Value:
    """Compares the stored values, whatever the scales."""
    a, b = operand_pair(call)
    return stored_binary(call, BinaryKind[call.operator.kind[:3]], a, b, a.dtype)


@imports("SQUARED_DIFFERENCE", types=(INT8, INT16, INT32), limits=(SCALE_RATIO,))
def squared_difference(call: Call) -> Value:
    a, b = operand_pair(call)
    if a.dtype == INT32:
        difference = stored_binary(call, BinaryKind.SUB, a, b, INT32)
        return call.binary(BinaryKind.MUL, difference, difference, INT32)
    y, lift = call.quantised_output(a.dtype), 7 if a.dtype == INT8 else 0
    common, scales = _common_scale(a, b, lift)
    # Each operand is at most halved, so only int16 operands of one scale can differ by more than int16 holds.
    reach = sum((abs(x.zero) - value_range(x.dtype)[0] << lift) * x.scale / (common or 1) for x in (a, b))
    dtype = INT16 if reach < 32766 else INT32
    difference = scaled_binary(call, BinaryKind.SUB, a, b, dtype, Stage.of(dtype), scales)
    stage = Stage.of(y.dtype, scale_of(common * common / (4**lift * y.scale)), y.zero)
    return call.binary(BinaryKind.MUL, difference, difference, y.dtype, stage)


@imports("ADD_N", types=(INT8, INT32), limits=(SCALE_RATIO,))
def add_many(call: Call) -> Value:
    """As in TFLite Micro, the zero point is taken off once more than there are inputs."""
    first, parts = call.input(), [call.input(slot) for slot in range(len(call.operator.inputs))]
    for part in parts:
        call.require_type(part, first.dtype)
        if part.shape != first.shape:
            raise call.invalid(f"cannot add {describe(part.tensor)} to {describe(first.tensor)}")
    zero = with_one_scale(first).zero if first.dtype == INT8 else 0
    wide = INT16 if first.dtype == INT8 and len(parts) < 128 else INT32
    terms = [(part.value, zero) for part in parts]
    while len(terms) > 1:  # Pairwise, so that most additions have operands of one type.
        pairs = zip(terms[::2], terms[1::2])
        sums = [(call.binary(BinaryKind.ADD, a[0], b[0], wide, zeros=(a[1], b[1])), 0) for a, b in pairs]
        terms = sums + terms[2 * len(sums) :]
    total, offset = terms[0][0], terms[0][1] + zero
    if first.dtype == INT32:
        return total
    # Each input is lifted by 20 bits and halved. Mostly the lift changes no result, and can come off the shift.
    y, possible = call.quantised_output(INT8), np.arange(-255 * (len(parts) + 1), 255 * (len(parts) + 1))
    scale = scale_of(2 * first.scale / (2**20 * y.scale), below=1)
    direct = Scale(scale.multiplier, scale.shift - 19, Rounding.NATURAL)
    if np.array_equal(apply_scale(possible, direct), apply_scale(possible << 19, scale)):
        return call.rescale(total, INT8, Stage.of(INT8, direct, y.zero), offset)
    return (Word.widened(call, total, offset) * (1 << 19)).stored(INT8, Stage.of(INT8, scale, y.zero))


@imports("PRELU", types=QUANTISED, limits=(SCALE_RATIO,))
def parametric_relu(call: Call) -> Value:
    """int16 gives the rounded real result: TFLite Micro has no such kernel, and LiteRT's is wrong."""
    x, alpha = call.quantised(0), call.quantised(1)
    y = call.quantised_output(x.dtype)
    call.require_type(alpha, x.dtype, INT8)
    shape, (values, slopes) = aligned(call, x, alpha)
    positive, negative = (
        Stage.of(y.dtype, scale_of(product_ratio(x.scale, slope, y)), y.zero) for slope in (1.0, alpha.scale)
    )
    return call.add(
        Prelu, shape, y.dtype, broadcast(call, values, shape), slopes, x.zero, alpha.zero, positive, negative
    )


@imports("QUANTIZE", types=NUMBERS, limits=(SCALE_RATIO,))
def requantise(call: Call) -> Value:
    x, y = call.quantised(), call.quantised_output(*NUMBERS)
    result = call.rescale(x.value, y.dtype, Stage.of(y.dtype, scale_of(x.scale / y.scale), y.zero), x.zero)
    return like_output(call, result)


@imports("CAST", types=ANY_TYPE)
def cast(call: Call) -> Value:
    """Wraps, and takes no notice of scales."""
    x, y = call.input().value, call.output()
    call.require_type(y, *ANY_TYPE)
    (low, high), (least, greatest) = value_range(x.dtype), value_range(y.dtype)
    if x.dtype == y.dtype:
        return x
    if least <= low and high <= greatest:
        return call.rescale(x, y.dtype)
    if y.dtype == BOOL:
        return call.binary(BinaryKind.XOR, call.binary(BinaryKind.EQUAL, x, 0, BOOL), 1, BOOL)
    return call.add(Unary, x.shape, y.dtype, UnaryKind.WRAP, x, 0, Stage.of(y.dtype))
