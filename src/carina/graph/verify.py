"""Checks that a Graph is well formed: single definitions, shapes, types and ranges."""

from collections.abc import Iterator

import numpy as np

from carina.errors import InternalError
from carina.graph import ops
from carina.graph.ir import Foreign, Graph, Op, Value
from carina.numerics.scaling import Stage
from carina.numerics.types import INT16, INT64, DType, Shape, value_range

_Rules = Iterator[tuple[bool, str]]  # Lazily, each condition and what it demands, so a rule may rely on earlier ones.


def verify_graph(graph: Graph, after: str = "") -> None:
    """Raises InternalError at the first fault. `after` names the pass that made the graph."""
    if (fault := find_fault(graph)) is not None:
        raise InternalError(f"the graph is not valid{f' after {after}' if after else ''}: {fault}")


def find_fault(graph: Graph) -> str | None:
    defined = {*graph.inputs, *(state.before for state in graph.states)}
    for index, node in enumerate(graph.nodes):
        if fault := _definition_fault(node, defined) or (op_fault(node) if isinstance(node, Op) else None):
            return f"node {index}, {type(node).__name__} from {node.origin}: {fault}"
    for value in (*graph.outputs, *(state.after for state in graph.states)):
        if value.data is None and value not in defined:
            return f"nothing defines the output {value}"
    for before, after, _ in graph.states:
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            return f"the state {before} becomes {after}"
    return None


def op_fault(op: Op) -> str | None:
    for holds, demand in _rules(op):
        if not holds:
            return f"{demand}; it takes {', '.join(map(str, op.inputs))} and gives {op.result}"
    return None


def _definition_fault(node: Op | Foreign, defined: set[Value]) -> str | None:
    for value in node.inputs:
        if value.data is None and value not in defined:
            return f"its input {value} is not defined yet"
        if value.data is not None and (value.data.shape, value.data.dtype) != (value.shape, value.dtype):
            return f"the constant {value} holds {value.data.dtype}{list(value.data.shape)}"
    for value in node.results:
        if value in defined or value.data is not None:
            return f"its result {value} is already defined"
        defined.add(value)
    return None


def _rules(op: Op) -> _Rules:
    result = op.result
    yield all(size >= 0 for size in result.shape), "sizes must not be negative"
    yield all(value.dtype.kind in "iub" for value in (result, *op.inputs)), "every type must be an integer"
    for stage in (op.positive, op.negative) if isinstance(op, ops.Prelu) else (getattr(op, "stage", None),):
        if stage is not None:
            yield from _stage_rules(stage, result)
    if isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Take | ops.Concat | ops.Pad):
        yield all(value.dtype == result.dtype for value in op.inputs), "it must keep the type"
        yield from _movement_rules(op)
    elif isinstance(op, ops.Conv | ops.TransposeConv | ops.Pool | ops.Interpolate):
        yield len(op.input.shape) == len(result.shape) == 4, "both tensors must be NHWC"
        yield op.input.shape[0] == result.shape[0], "it must keep the batch"
        yield from _image_rules(op)
    else:
        yield from _other_rules(op)


def _stage_rules(stage: Stage, result: Value) -> _Rules:
    multipliers, shifts = stage.multipliers, stage.shifts
    yield multipliers.dtype == shifts.dtype == INT64, "multipliers and shifts must be int64"
    yield multipliers.shape == shifts.shape in ((1,), result.shape[-1:]), "there must be one scale, or one a channel"
    yield shifts.ndim == 1 and int(shifts.min(initial=0)) >= 0, "shifts must not be negative"
    least, greatest = value_range(result.dtype)
    yield least <= stage.low <= stage.high <= greatest, f"the clamp {stage.low}..{stage.high} must lie within the type"


def _movement_rules(op: ops.Reshape | ops.Transpose | ops.Slice | ops.Take | ops.Concat | ops.Pad) -> _Rules:
    shape, source = op.result.shape, op.inputs[0].shape
    match op:
        case ops.Reshape():
            yield op.input.size == op.result.size, "it must keep the element count"
        case ops.Transpose():
            yield sorted(op.axes) == list(range(len(source))), f"{op.axes} must hold each axis once"
            yield shape == tuple(source[axis] for axis in op.axes), f"the shape must follow {op.axes}"
        case ops.Slice():
            yield (
                len(op.starts) == len(op.steps) == len(source) == len(shape),
                "it needs a start and step for each axis",
            )
            for start, step, count, size in zip(op.starts, op.steps, shape, source):
                inside = not count or (0 <= start < size and 0 <= start + (count - 1) * step < size)
                yield step != 0 and inside, f"{count} steps of {step} from {start} must stay within {size}"
        case ops.Take():
            yield 0 <= op.axis < len(source) and op.indices.ndim == 1, "it needs an axis and a row of indices"
            yield shape == _resized(source, op.axis, len(op.indices)), "the shape must follow the indices"
            yield bool(((op.indices >= 0) & (op.indices < source[op.axis])).all()), "indices must lie on the axis"
        case ops.Concat():
            yield 0 <= op.axis < len(shape), f"there must be an axis {op.axis}"
            others = _resized(shape, op.axis, 0)
            yield all(_resized(part.shape, op.axis, 0) == others for part in op.parts), "the other axes must agree"
            yield sum(part.shape[op.axis] for part in op.parts) == shape[op.axis], "the parts must fill the result"
        case ops.Pad():
            yield len(op.before) == len(source) == len(shape), "it needs padding for each axis"
            yield all(0 <= b <= out - size for b, size, out in zip(op.before, source, shape)), "the input must fit"
            yield _holds(op.result.dtype, op.value), f"the type must hold {op.value}"


def _image_rules(op: ops.Conv | ops.TransposeConv | ops.Pool | ops.Interpolate) -> _Rules:
    source, shape = op.input.shape, op.result.shape
    if isinstance(op, ops.Conv | ops.TransposeConv):
        groups = op.groups if isinstance(op, ops.Conv) else 1
        weights = op.weights
        yield weights.dtype == INT16 and weights.ndim == 4 and op.bias.dtype == INT64, "weights are int16, biases int64"
        yield groups > 0 and shape[3] % groups == 0, f"{groups} groups must divide the outputs"
        suits = (len(weights), weights.shape[3] * groups) == (shape[3], source[3]) and weights.size > 0
        yield suits, f"weights {list(weights.shape)} in {groups} groups must suit the channels"
        yield op.bias.shape == shape[3:], "there must be a bias for each output channel"
    else:
        yield source[3] == shape[3], "it must keep the channels"
    if isinstance(op, ops.Conv):
        yield op.weights.shape[1:3] == (op.window.rows.taps, op.window.columns.taps), "the window must suit the weights"
    if isinstance(op, ops.TransposeConv):
        yield min(op.strides) > 0, "strides must be positive"
    elif isinstance(op, ops.Interpolate):
        for taps, inputs, outputs in zip((op.rows, op.columns), source[1:], shape[1:]):
            yield all(column.shape == (outputs,) for column in taps), "it needs taps for each output position"
            yield all(((ends >= 0) & (ends < inputs)).all() for ends in taps[:2]), "taps must lie within the input"
    else:
        for axis, inputs, outputs in zip(op.window, source[1:], shape[1:]):
            yield min(axis.taps, axis.stride, axis.dilation) > 0 and axis.before >= 0, f"{axis} must be positive"
            yield axis == axis.fitted(inputs, outputs), f"`after` must be the overhang in {axis}"


def _other_rules(op: Op) -> _Rules:
    result, inputs = op.result, op.inputs
    shape, source = result.shape, inputs[0].shape
    match op:
        case ops.MatMul():
            yield (
                len(source) == len(op.b.shape) == 3 and source[::2] == op.b.shape[:2],
                "it needs [b, m, k] and [b, k, n]",
            )
            yield shape == (*source[:2], op.b.shape[2]), "it must give [b, m, n]"
        case ops.Reduce() | ops.ArgMax():
            axes = op.axes if isinstance(op, ops.Reduce) else (op.axis,)
            yield len({*axes}) == len(axes) and all(0 <= a < len(source) for a in axes), f"there must be axes {axes}"
            yield shape == tuple(1 if a in axes else size for a, size in enumerate(source)), "folded axes must be 1"
        case ops.Binary() | ops.Prelu() | ops.Select():
            yield all(len(value.shape) == len(shape) for value in inputs), "operands must have the result's rank"
            for size, *sizes in zip(shape, *(value.shape for value in inputs)):
                yield size in sizes and {*sizes} <= {1, size}, "operands must broadcast to the result"
        case ops.Gather() | ops.Scatter():
            yield len(source) == 3 and len(op.indices.shape) == 2, "it needs values [n, k, c] and indices [n, w]"
            moved = (source[0], op.indices.shape[1], source[2])
            shapes = (shape, op.updates.shape) == (source, moved) if isinstance(op, ops.Scatter) else shape == moved
            yield shapes and op.indices.shape[0] == source[0], "the shapes must agree"
            yield result.dtype == op.values.dtype, "it must keep the type"
        case _:
            yield shape == source, "it must keep the shape"
            yield from _table_rules(op)


def _table_rules(op: Op) -> _Rules:
    dtype = op.inputs[0].dtype
    match op:
        case ops.Lookup():
            yield dtype.kind != "b" and dtype.itemsize <= 2, "the input must have 8 or 16 bits"
            yield op.table.shape == (1 << 8 * dtype.itemsize,), "the table needs an entry for each input value"
            yield op.table.dtype == op.result.dtype, "the table must have the result's type"
        case ops.Squash():
            yield op.result.dtype == INT16, "the result must be int16"
        case ops.Softmax():
            yield dtype.itemsize == 1 and op.result.dtype.itemsize <= 2, "it goes from 8 bits to 8 or 16"
            yield op.exponentials.shape == (256,) and bool(np.all(op.exponentials >= 0)), "it needs 256 exponentials"


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return tuple(size if position == axis else held for position, held in enumerate(shape))


def _holds(dtype: DType, value: int) -> bool:
    least, greatest = value_range(dtype)
    return least <= value <= greatest
