"""Output stages as the hardware has them, and what to do with one that it lacks."""

from dataclasses import replace
from typing import Any, Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind
from carina.lowering import limits
from carina.lowering.builder import stored_type
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT32, INT64, Array, DType, value_range
from carina.program.arithmetic import Arithmetic

INT32_RANGE: Final = value_range(INT32)
_MOST_SHIFT: Final = 63
_ARITHMETIC_TYPES: Final = "?bBhi"


def check_type(dtype: DType, most_bytes: int = 4) -> None:
    if dtype.char not in _ARITHMETIC_TYPES or dtype.itemsize > most_bytes:
        raise limits.TYPE.refusal(f"it computes on {dtype}")


def holds(dtype: DType, zero: int) -> bool:
    """Whether a map of this type can have this zero point."""
    low, high = value_range(stored_type(dtype))
    return not zero if dtype.itemsize > 2 else low <= zero <= high


def hardware_scale(scale: Scale, largest: int, multiplier_bits: int = 32) -> Scale | None:
    """An equal scale, for values of magnitude up to `largest`, that the output stage has. Its multiplier is least."""
    multiplier, shift, rounding = scale.multiplier << scale.lift, scale.shift, scale.rounding
    if multiplier < 0:
        return None
    if (factor := scale.whole_factor) is not None:
        multiplier, shift, rounding = factor, 0, Rounding.NATURAL
    elif rounding is Rounding.DOUBLE and shift > 31:
        if shift > _MOST_SHIFT and largest * multiplier + (1 << 30) < 1 << (shift - 1):
            return Scale(0, 0, Rounding.NATURAL)
    elif rounding in (Rounding.FLOOR, Rounding.TRUNCATE):
        return None
    else:
        spare = min(shift, (multiplier & -multiplier).bit_length() - 1)
        multiplier, shift = multiplier >> spare, shift - spare
        if rounding is not Rounding.AWAY:
            rounding = Rounding.NATURAL
        elif multiplier == 1 and multiplier_bits == 32:
            multiplier, shift, rounding = 1 << 31, shift + 31, Rounding.DOUBLE
        else:
            # A multiplier that is a hair too great moves only the ties, and moves them outward.
            extra = largest.bit_length()
            multiplier, shift, rounding = (multiplier << extra) + 1, shift + extra, Rounding.NATURAL
    return Scale(multiplier, shift, rounding) if multiplier >> multiplier_bits == 0 and shift <= _MOST_SHIFT else None


def hardware_scales(stage: Stage, largest: int, multiplier_bits: int = 32) -> tuple[Array, Array, Rounding] | None:
    """The same for each channel. They must agree in their rounding."""
    multipliers, shifts = stage.multipliers, stage.shifts
    to_nearest = stage.rounding in (Rounding.DOUBLE, Rounding.NATURAL)
    if to_nearest and not ((multipliers >> multiplier_bits) | (shifts >> 6)).any():
        return multipliers, shifts, stage.rounding
    found = []
    for multiplier, shift in zip(multipliers.tolist(), shifts.tolist()):
        if (scale := hardware_scale(Scale(multiplier, shift, stage.rounding), largest, multiplier_bits)) is None:
            return None
        found.append(scale)
    roundings = {scale.rounding for scale in found if scale.shift > 31} or {Rounding.NATURAL}
    if len(roundings) > 1:
        return None
    multipliers, shifts = np.array([scale[:2] for scale in found], INT64).T
    return multipliers, shifts, roundings.pop()


def storing(stage: Stage, dtype: DType) -> Arithmetic | None:
    """The stage's zero point and clamp, if the hardware can apply them to this type."""
    if dtype.char not in _ARITHMETIC_TYPES or not holds(dtype, stage.zero):
        return None
    least, most = value_range(dtype)
    low, high = min(max(stage.low, least), most), max(min(stage.high, most), least)
    if dtype.itemsize == 4 and (low, high) != INT32_RANGE:
        return None
    return Arithmetic(low, high, output_zero=stage.zero)


def storing_accumulators(stage: Stage, dtype: DType, largest: int) -> Arithmetic | None:
    """For an NPU that can store wide accumulators as they are, if that is all that the stage does."""
    whole = dtype == INT64 and stage.is_unscaled and not stage.zero and stage.low <= -largest and largest <= stage.high
    return Arithmetic(*value_range(INT64)) if whole else None


def scaling(stage: Stage, dtype: DType, largest: int, input_zero: int, multiplier_bits: int) -> Arithmetic | None:
    """All of a stage that has one scale."""
    stored, scale = storing(stage, dtype), stage.uniform
    if stored is None or scale is None or (found := hardware_scale(scale, largest, multiplier_bits)) is None:
        return None
    return Arithmetic(stored.low, stored.high, input_zero, stored.output_zero, *found[:3])


def through_int32(op: Any, graph: GraphBuilder, largest: int = 0) -> Value:
    """Does the operation to 32 bits, and then what is left of its stage. `largest` bounds it before the stage."""
    stage, dtype = op.stage, op.result.dtype
    if storing(stage, dtype) is None:
        if dtype != INT64:
            check_type(dtype)
        elif (reach := _reach(stage, largest)) >> 31:
            raise limits.ACCUMULATOR.refusal(f"its result can reach {reach:,}")
        first = Stage(stage.multipliers, stage.shifts, stage.rounding, 0, *INT32_RANGE)
        rest = Stage.of(dtype, zero=stage.zero, clamp=(stage.low, stage.high))
    elif largest >> 31 and not _saturates_from_32_bits(stage):
        raise limits.ACCUMULATOR.refusal(f"its sum can reach {largest:,}")
    else:
        first, rest = Stage.of(INT32), stage
    wide = Value(op.result.shape, INT32)
    graph.nodes.append(replace(op, result=wide, stage=first))
    return graph.rescale(wide, dtype, rest)


def _reach(stage: Stage, largest: int) -> int:
    """Bounds the magnitude of the stage's result, for values of magnitude up to `largest`."""
    scales = zip(stage.multipliers.tolist(), stage.shifts.tolist())
    scaled: int = max(-(-largest * abs(multiplier) >> shift) for multiplier, shift in scales)
    return min(scaled + abs(stage.zero), max(-1 - stage.low, stage.high))


def _saturates_from_32_bits(stage: Stage) -> bool:
    """Whether the result is at its clamp for every sum that 32 bits cannot hold."""
    reach = max(stage.high - stage.zero, stage.zero - stage.low) + 1
    scales = zip(stage.multipliers.tolist(), stage.shifts.tolist())
    return all(not multiplier or abs(multiplier) * INT32_RANGE[1] >> shift > reach for multiplier, shift in scales)


def widened(graph: GraphBuilder, x: Value, zero: int) -> Value:
    """x less its zero point, in 32 bits."""
    if not holds(x.dtype, zero):
        return graph.binary(BinaryKind.SUB, widened(graph, x, 0), zero, INT32)
    return x if x.dtype == INT32 else graph.rescale(x, INT32, zero=zero)


def magnitude(dtype: DType, zero: int = 0) -> int:
    """The greatest distance of an element from `zero`."""
    low, high = value_range(dtype)
    return max(high - zero, zero - low)
