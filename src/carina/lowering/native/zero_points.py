"""Takes out the zero points that this NPU lacks: any on a 16-bit input, and one of over 8 bits on a 16-bit output."""

from dataclasses import replace

import numpy as np

from carina.graph import ops
from carina.graph.ir import Op, Value
from carina.graph.ops import BinaryKind, Fold, UnaryKind
from carina.lowering.builder import KernelBuilder
from carina.lowering.expansions import expand
from carina.lowering.stages import INT32_RANGE, holds, widened
from carina.numerics.scaling import Stage
from carina.numerics.types import INT16, INT32, INT64


def without_wide_zeros(op: Op, builder: KernelBuilder) -> Value | None:
    graph, result = builder.graph, op.result
    stage: Stage | None = getattr(op, "stage", None)
    if stage and result.dtype == INT16 and not builder.capabilities.takes_output_zero(INT16, stage.zero):
        if isinstance(op, ops.Unary) and op.kind is UnaryKind.WRAP:
            return None
        wide, first = Value(result.shape, INT32), replace(stage, zero=0, low=INT32_RANGE[0], high=INT32_RANGE[1])
        graph.nodes.append(replace(op, result=wide, stage=first))  # type: ignore[call-arg]
        return graph.binary(BinaryKind.ADD, wide, stage.zero, INT16, Stage.of(INT16, clamp=(stage.low, stage.high)))
    if isinstance(op, ops.Binary | ops.MatMul | ops.Prelu):
        zeros = (op.input_zero, op.alpha_zero) if isinstance(op, ops.Prelu) else (op.a_zero, op.b_zero)
        if not any(zero and x.dtype == INT16 for x, zero in zip(op.inputs, zeros)):
            return None
        if not isinstance(op, ops.Binary):
            return expand(op, graph)
        a, b = (widened(graph, x, zero) for x, zero in zip(op.inputs, zeros))
        return graph.add(ops.Binary, result.shape, result.dtype, op.kind, a, b, op.stage, 0, 0, op.a_scale, op.b_scale)
    if isinstance(op, ops.Rescale | ops.Unary | ops.Pool | ops.Reduce) and op.input.dtype == INT16 and op.input_zero:
        return _without_input_zero(op, builder)
    return None


def _without_input_zero(op: ops.Rescale | ops.Unary | ops.Pool | ops.Reduce, builder: KernelBuilder) -> Value | None:
    graph, x, zero, shape, dtype = builder.graph, op.input, op.input_zero, op.result.shape, op.result.dtype
    if isinstance(op, ops.Rescale):
        if not holds(INT16, zero) or (dtype == INT16 and op.stage.keeps(INT16, zero)):
            return None
        return graph.binary(BinaryKind.SUB, x, zero, dtype, op.stage)
    result = Value(shape, dtype)
    if not isinstance(op, ops.Pool):
        graph.nodes.append(replace(op, result=result, input=widened(graph, x, zero), input_zero=0))
        return result
    if op.fold is Fold.AVERAGE:
        return expand(op, graph)
    if op.fold is Fold.SUM:
        depth = shape[3]
        ones = np.ones((depth, op.window.rows.taps, op.window.columns.taps, 1), INT16)
        return graph.add(ops.Conv, shape, dtype, x, zero, ones, np.zeros(depth, INT64), op.window, depth, op.stage)
    extremes = graph.add(ops.Pool, shape, INT16, x, 0, op.fold, op.window, Stage.of(INT16))
    return graph.rescale(extremes, dtype, op.stage, zero)
