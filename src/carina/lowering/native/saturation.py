"""A Graph's 32-bit results saturate, and this NPU's wrap. Where the two might differ, further steps make them agree."""

from dataclasses import replace
from typing import Any, Final

import numpy as np

from carina.graph.build import GraphBuilder, constant
from carina.graph.ir import Op, Value
from carina.graph.ops import Binary, BinaryKind, Fold, Prelu, Reduce
from carina.lowering import limits
from carina.lowering.builder import KernelBuilder
from carina.lowering.expansions.arithmetic import shifted
from carina.lowering.native.ranges import range_of, stored_range, unclamped_range
from carina.lowering.stages import INT32_RANGE
from carina.numerics.scaling import UNIT, Rounding, Stage
from carina.numerics.types import INT8, INT32, INT64

_LEAST, _GREATEST = INT32_RANGE
_COARSE_SHIFT: Final = 25  # What is left of twice the 32-bit range fits in 8 bits,
_WRAPPED_STEPS: Final = 32  # and a result that has wrapped is off by about twice this.
_MOST_SHIFT: Final = 62


def saturated(op: Op, builder: KernelBuilder) -> Value | None:
    """Notes the result's range, and gives it in steps that do not overflow if the operation itself might."""
    result, known = op.result, builder.ranges
    if result.dtype != INT32 or isinstance(op, Prelu):
        return None
    stage: Stage | None = getattr(op, "stage", None)
    if result in builder.wrapping:
        return None
    low, high = stored_range(op, known) if stage is None else unclamped_range(op, stage, known)
    for least, greatest in filter(None, (result.bounds, None if stage else known.get(result))):
        low, high = max(low, least), min(high, greatest)
    least, greatest = (max(stage.low, _LEAST), min(stage.high, _GREATEST)) if stage else INT32_RANGE
    known[result] = min(max(low, least), greatest), max(min(high, greatest), least)
    if stage is None or (low >= _LEAST and high <= _GREATEST):
        return None
    graph = builder.graph
    if stage.zero or (least, greatest) != INT32_RANGE:
        plain = Stage(stage.multipliers, stage.shifts, stage.rounding, 0, *INT32_RANGE)
        if stage.is_unscaled and stage.zero and op.inputs[0].dtype == INT32 and not hasattr(op, "kind"):
            return None  # The general rule adds the zero point and clamps in steps of their own.
        return graph.rescale(
            _again(graph, op, INT32, plain), INT32, Stage.of(INT32, UNIT, stage.zero, (least, greatest))
        )
    if isinstance(op, Reduce) and op.fold is Fold.SUM and op.input.dtype == INT32 and stage.is_unscaled:
        return None  # No format defines a sum that overflows its accumulator.
    if isinstance(op, Binary) and _is_plain(op) and (held := _held_sum(op, builder) or _held_product(op, builder)):
        return held
    return _checked(op, stage, builder)


def _again(graph: GraphBuilder, op: Any, dtype: Any, stage: Stage) -> Value:
    result = Value(op.result.shape, dtype)
    graph.nodes.append(replace(op, result=result, stage=stage))
    return result


def _is_plain(op: Binary) -> bool:
    unscaled = op.stage.is_unscaled and op.a_scale == op.b_scale == UNIT
    return unscaled and op.a.dtype == op.b.dtype == INT32 and not (op.a_zero or op.b_zero)


def _held_product(op: Binary, builder: KernelBuilder) -> Value | None:
    """By a power of two. The first value that overflows upward wraps to the least, and one less is the greatest."""
    factor, other = range_of(op.b, builder.ranges)
    if op.kind is not BinaryKind.MUL or op.b.size > 1 or factor != other or factor < 2 or factor & (factor - 1):
        return None
    graph, first_over = builder.graph, (1 << 31) // factor
    x = graph.binary(BinaryKind.MIN, graph.binary(BinaryKind.MAX, op.a, -first_over, INT32), first_over, INT32)
    product = graph.binary(BinaryKind.MUL, x, factor, INT32)
    is_over = graph.rescale(x, INT32, shifted(first_over.bit_length()))  # A half, which rounds to 1, only for that one.
    result = graph.binary(BinaryKind.SUB, product, is_over, INT32)
    builder.wrapping.update((product, result))
    return result


def _held_sum(op: Binary, builder: KernelBuilder) -> Value | None:
    """Where one term has a known sign, the other is first held to the room that it leaves."""
    if op.kind not in (BinaryKind.ADD, BinaryKind.SUB):
        return None
    graph, adds = builder.graph, op.kind is BinaryKind.ADD
    for x, term in ((op.a, op.b), (op.b, op.a))[: 1 + adds]:
        low, high = range_of(term, builder.ranges)
        if low < 0 < high:
            continue
        rises = (low >= 0) == adds
        limit, undo = _GREATEST if rises else _LEAST, BinaryKind.SUB if adds else BinaryKind.ADD
        if term.data is None:
            room = graph.binary(undo, limit, term, INT32)
        else:
            room = constant((limit + term.data.astype(INT64) * (-1 if adds else 1)).astype(INT32))
        total = graph.binary(
            op.kind, graph.binary(BinaryKind.MIN if rises else BinaryKind.MAX, x, room, INT32), term, INT32
        )
        builder.wrapping.add(total)
        return total
    return None


def _checked(op: Op, stage: Stage, builder: KernelBuilder) -> Value:
    """Computes the result twice: wrapped, and coarsely in 8 bits, which do saturate. They agree unless it wrapped."""
    if stage.rounding not in (Rounding.DOUBLE, Rounding.NATURAL) and stage.shifts.any():
        raise limits.SCALE.refusal(f"it rounds {stage.rounding.name} to a 32-bit result that may overflow")
    if isinstance(op, Binary) and op.kind is BinaryKind.SHIFT_LEFT and op.b.data is not None:
        # As a product. 2**31 is no factor, but every value that it does not leave at 0 saturates either way.
        factors = np.minimum(1 << np.clip(op.b.data.astype(INT64), 0, 31), _GREATEST).astype(INT32)
        x = builder.graph.rescale(op.a, INT32, Stage.of(INT32, op.a_scale), op.a_zero)
        if factors.max() == _GREATEST:
            x = builder.graph.binary(BinaryKind.MUL, x, constant(1 + (factors == _GREATEST).astype(INT32)), INT32)
        return builder.graph.binary(BinaryKind.MUL, x, constant(factors), INT32, stage)
    graph = builder.graph
    wrapped = _again(graph, op, INT32, stage)
    builder.wrapping.add(wrapped)
    excess = np.maximum(stage.shifts + _COARSE_SHIFT - _MOST_SHIFT, 0)
    rough = Stage(stage.multipliers >> excess, stage.shifts + _COARSE_SHIFT - excess, Rounding.NATURAL, 0, -128, 127)
    coarse = _again(graph, op, INT8, rough)
    gaps = graph.binary(BinaryKind.SUB, coarse, graph.rescale(wrapped, INT8, shifted(_COARSE_SHIFT, INT8)), INT8)
    steps = np.arange(-128, 128)
    floor = graph.lookup(gaps, np.where(steps > _WRAPPED_STEPS, _GREATEST, _LEAST).astype(INT32))
    ceiling = graph.lookup(gaps, np.where(steps < -_WRAPPED_STEPS, _LEAST, _GREATEST).astype(INT32))
    return graph.binary(BinaryKind.MIN, graph.binary(BinaryKind.MAX, wrapped, floor, INT32), ceiling, INT32)
