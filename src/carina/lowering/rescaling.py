"""Rescale: one pass from 8 or 16 bits, and multiplications by constants from 32."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from carina.graph.build import GraphBuilder, constant
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Rescale, Reshape
from carina.kernels.ir import Strided
from carina.lowering import limits
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.stages import (
    INT32_RANGE,
    check_type,
    hardware_scale,
    holds,
    magnitude,
    scaling,
    storing,
    through_int32,
    widened,
)
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, DType, value_range
from carina.numerics.window import POINT

_ADD, _SUB, _MUL = BinaryKind.ADD, BinaryKind.SUB, BinaryKind.MUL


def lower_rescale(op: Rescale, builder: KernelBuilder) -> Strided | Value:
    x, stage, dtype, zero, graph = op.input, op.stage, op.result.dtype, op.input_zero, builder.graph
    scale = stage.uniform
    low, high = value_range(x.dtype)
    unscaled = scale is not None and scale.whole_factor == 1
    keeps = unscaled and stage.zero == zero and stage.low <= low and stage.high >= high
    if keeps and stored_type(x.dtype) == dtype:
        return x
    check_type(x.dtype)
    if keeps and dtype == INT64 and x.dtype.itemsize <= 2:
        return _extended(graph, graph.reshape(x, (1, 1, -1, 1)))
    if not holds(x.dtype, zero):
        return graph.rescale(widened(graph, x, zero), dtype, stage)
    if x.dtype == INT32:
        if storing(stage, dtype) is None:
            return _stored(graph, x, dtype, stage) if unscaled else through_int32(op, graph, INT32_RANGE[1])
        return _by_channel(graph, x, dtype, stage) if scale is None else _multiplied(graph, x, dtype, stage, scale)
    largest = magnitude(x.dtype, zero)
    if scale is None:
        channels = x.shape[-1]
        image = graph.reshape(x, (1, 1, -1, channels))
        ones, bias = np.ones((channels, 1, 1, 1), INT16), np.zeros(channels, INT64)
        return graph.add(Conv, image.shape, dtype, image, zero, ones, bias, POINT, channels, stage)
    if (arithmetic := scaling(stage, dtype, largest, zero, builder.capabilities.multiplier_bits)) is not None:
        return builder.mapped(x, dtype, arithmetic)
    if x.dtype.itemsize == 1 and dtype.itemsize <= 4:
        from carina.numerics.fixed_point import apply_stage

        inputs = np.arange(256) + value_range(stored_type(x.dtype))[0]
        return graph.lookup(x, apply_stage(inputs, stage, dtype, zero))
    if scale.rounding in (Rounding.FLOOR, Rounding.TRUNCATE) and abs(largest * scale.multiplier) < 1 << 31:
        product = graph.rescale(x, INT32, Stage.of(INT32, Scale(scale.multiplier, 0, Rounding.NATURAL)), zero)
        return graph.rescale(product, dtype, replace(stage, multipliers=np.ones(1, INT64), shifts=stage.shifts[:1]))
    return through_int32(op, graph, largest)


def _stored(graph: GraphBuilder, x: Value, dtype: DType, stage: Stage) -> Value:
    """The zero points and clamps that the output stage cannot apply, and 64-bit results."""
    if dtype.itemsize <= 2:
        check_type(dtype)
        return graph.binary(_ADD, x, stage.zero, dtype, replace(stage, zero=0))
    if stage.zero:
        x = graph.binary(_ADD, x, stage.zero, INT32)
    if stage.low > INT32_RANGE[0]:
        x = graph.binary(BinaryKind.MAX, x, stage.low, INT32)
    if stage.high < INT32_RANGE[1]:
        x = graph.binary(BinaryKind.MIN, x, stage.high, INT32)
    if dtype == INT32:
        return x
    if dtype != INT64:
        raise limits.TYPE.refusal(f"its result is {dtype}")
    return _extended(graph, graph.add(Reshape, (1, 1, x.size, 2), INT16, x))


def _extended(graph: GraphBuilder, words: Value) -> Value:
    """The four 16-bit words of each 64-bit element, from its low ones. A copy could write only a few bytes at once."""
    count = words.shape[3]
    weights = np.eye(count, dtype=INT16)[np.arange(4).clip(max=count - 1), None, None]
    is_sign = (np.arange(4) >= count).astype(INT64)
    stage = Stage(np.ones(4, INT64), 16 * is_sign, Rounding.NATURAL, 0, *value_range(INT16))
    return graph.add(Conv, (*words.shape[:3], 4), INT16, words, 0, weights, is_sign * -32768, POINT, 1, stage)


def _signs(graph: GraphBuilder, x: Value) -> Value:
    """-1 where x is negative, else 0."""
    return graph.rescale(graph.rescale(x, INT8, Stage.of(INT8, clamp=(-1, 0))), INT32)


def _multiplied(graph: GraphBuilder, x: Value, dtype: DType, stage: Stage, scale: Scale) -> Value:
    def shifting(shift: int, rounding: Rounding = Rounding.NATURAL) -> Stage:
        return Stage.of(dtype, Scale(1, shift, rounding), stage.zero, (stage.low, stage.high))

    multiplier, shift, rounding, _ = scale
    sign = -1 if multiplier < 0 else 1
    if (found := hardware_scale(Scale(abs(multiplier), shift, rounding), 1 << 31, 31)) is not None:
        return graph.binary(_MUL, x, sign * found.multiplier, dtype, shifting(found.shift, found.rounding))
    spare = min(shift, (multiplier & -multiplier).bit_length() - 1)
    multiplier, shift = multiplier >> spare, shift - spare
    if rounding is Rounding.AWAY and abs(multiplier) < 1 << 31:
        # Each sign is rounded as a magnitude.
        upward = Stage.of(INT32, Scale(1, shift, Rounding.NATURAL))
        above = graph.binary(_MUL, graph.binary(BinaryKind.MAX, x, 0, INT32), abs(multiplier), INT32, upward)
        below = graph.binary(_MUL, graph.binary(BinaryKind.MIN, x, 0, INT32), -abs(multiplier), INT32, upward)
        plus, minus = (above, below) if sign > 0 else (below, above)
        return graph.binary(_SUB, plus, minus, dtype, shifting(0))
    if rounding not in (Rounding.FLOOR, Rounding.TRUNCATE) or multiplier != 1 or shift > 31:
        raise limits.SCALE.refusal(f"it scales 32-bit values by {multiplier} / 2^{shift}, rounding {rounding.name}")
    half = 1 << (shift - 1)
    if rounding is Rounding.TRUNCATE:
        x = graph.binary(_ADD, x, graph.binary(_MUL, _signs(graph, x), 1 - 2 * half, INT32), INT32)
    return graph.binary(_SUB, x, half, dtype, shifting(shift))


def _by_channel(graph: GraphBuilder, x: Value, dtype: DType, stage: Stage) -> Value:
    """One multiplication for each run of channels that share a shift."""
    multipliers, shifts = stage.multipliers, stage.shifts
    if stage.rounding is Rounding.NATURAL or (stage.rounding is Rounding.DOUBLE and shifts.max() <= 31):
        gaps = shifts.max() - shifts
        if gaps.max() < 31 and np.abs(multipliers << gaps).max() < 1 << 31:
            multipliers, shifts = multipliers << gaps, shifts + gaps
    together = stage.rounding in (Rounding.NATURAL, Rounding.DOUBLE) and np.abs(multipliers).max() < 1 << 31
    parts = []
    for _, run in groupby(range(len(shifts)), shifts.__getitem__ if together else None):
        first, *others = run
        channels = slice(first, first + 1 + len(others))
        part = graph.slice(x, len(x.shape) - 1, first, 1 + len(others))
        if together:
            shift = replace(stage, multipliers=np.ones(1, INT64), shifts=shifts[first : first + 1])
            parts.append(graph.binary(_MUL, part, constant(multipliers[channels].astype(INT32)), dtype, shift))
        else:
            own = replace(stage, multipliers=multipliers[channels], shifts=shifts[channels])
            parts.append(graph.rescale(part, dtype, own))
    return graph.concat(parts, -1)
