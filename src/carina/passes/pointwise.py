"""Any function of one 8-bit tensor is a table. Chains and diamonds of them become one table, a clamp, or nothing."""

from dataclasses import replace
from typing import Final

import numpy as np

from carina.graph.evaluate import evaluate_op
from carina.graph.ir import Op, Value
from carina.graph.ops import (
    Binary,
    BinaryKind,
    Concat,
    Conv,
    Fold,
    Lookup,
    MatMul,
    Pool,
    Prelu,
    Reduce,
    Rescale,
    Reshape,
    Select,
    Transpose,
    TransposeConv,
    Unary,
)
from carina.numerics.elementwise import all_values, lookup
from carina.numerics.fitting import fit_line
from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import Stage
from carina.numerics.types import INT8, INT64, UINT8, Array, value_range
from carina.passes.editor import Editor

POINTWISE: Final = (Lookup, Rescale, Unary, Binary, Prelu, Select)
_STAGED: Final = (Conv, TransposeConv, Pool, Reduce, Binary, Rescale, MatMul)
_ONE_KERNEL: Final = frozenset(BinaryKind[name] for name in ("ADD", "SUB", "MUL", "MIN", "MAX"))
# Loading a table takes about as long as an operation on this many elements, and more flash.
_TABLE_ELEMENTS: Final = 256
_MOST_STEPS: Final = 6  # Of a function whose steps could not be merged one by one, as wider tensors lie between them.


def merge_functions(op: Op, editor: Editor) -> Value | None:
    dtype = op.result.dtype
    if dtype.itemsize > (2 if op.result.size >= 8 * _TABLE_ELEMENTS else 1):  # A 16-bit table is eight times the size.
        return None
    if (found := _function_ending_in(op, editor)) is None:
        return None
    x, steps = found
    inputs = all_values(x.dtype)
    table = _tabulated(steps, x, inputs)
    low, high = _stored_range(x, editor)
    used = slice(low - int(inputs[0]), high - int(inputs[0]) + 1)
    if dtype in (INT8, UINT8) and (table[used][1:] >= table[used][:-1]).all():
        if dtype == x.dtype and np.array_equal(table[used], inputs[used]):
            return x
        line = _as_clamp(inputs[used], table[used])
        if len(steps) == 1 and isinstance(op, Rescale) and (line is None or op.stage.is_unscaled):
            return None
        if line := line or fit_line(inputs[used], table[used]):
            return editor.rescale(x, dtype, *line)
    return editor.lookup(x, table) if _table_pays(steps, x, editor) else None


def _table_pays(steps: list[Op], x: Value, editor: Editor) -> bool:
    op = steps[-1]
    if op.result.dtype.itemsize == 2:
        return len(steps) > 2
    if len(steps) > 1:
        return any(isinstance(step, Lookup) for step in steps) or len(steps) > 2 or x.size >= _TABLE_ELEMENTS
    if isinstance(op, Lookup | Rescale):
        return False
    if isinstance(op, Binary) and op.kind in _ONE_KERNEL:
        return x.size >= _TABLE_ELEMENTS and (op.kind is not BinaryKind.MUL or _ends_a_kernel(x, editor))
    return True


def _function_ending_in(op: Op, editor: Editor) -> tuple[Value, list[Op]] | None:
    """The earliest 8-bit tensor that `op` is a function of by steps that nothing else reads, and the steps in order."""
    steps: list[Op] = []
    reads: dict[Value, int] = {}
    found, step = None, op
    while len(steps) < _MOST_STEPS and _is_uniform(step):
        steps.insert(0, step)
        reads.pop(step.result, None)
        for value in step.inputs:
            if value.data is None:
                reads[value] = reads.get(value, 0) + 1
        if len(reads) == 1 and (x := next(iter(reads))).dtype in (INT8, UINT8):
            found = x, steps.copy()
        inner = [editor.producer(value) for value, count in reads.items() if count == editor.uses[value]]
        if len(reads) > 2 or (earlier := next((op for op in inner if op and _is_uniform(op)), None)) is None:
            break
        step = earlier
    return found


def _is_uniform(op: Op) -> bool:
    """Whether it does the same to every element."""
    if not isinstance(op, POINTWISE):
        return False
    stages = (op.positive, op.negative) if isinstance(op, Prelu) else (getattr(op, "stage", None),)
    if any(stage is not None and len(stage.shifts) > 1 for stage in stages):
        return False
    values = op.inputs
    return any(value.data is None for value in values) and all(
        value.shape == op.result.shape if value.data is None else (value.data == value.data.flat[0]).all()
        for value in values
    )


def _tabulated(steps: list[Op], x: Value, inputs: Array) -> Array:
    tables = {x: inputs}
    for op in steps:
        arrays = [tables[value] if value.data is None else value.data.reshape(-1)[:1] for value in op.inputs]
        tables[op.result] = evaluate_on(op, arrays)
    return tables[steps[-1].result]


def evaluate_on(op: Op, arrays: list[Array]) -> Array:
    """An elementwise operation, on operands of other shapes than its own."""
    if isinstance(op, Lookup):
        return lookup(arrays[0], op.table)
    result = Value(np.broadcast_shapes(*[array.shape for array in arrays]), op.result.dtype)
    operands = {name: Value(array.shape, array.dtype) for name, array in zip(op.operands, arrays)}
    return evaluate_op(replace(op, result=result, **operands), arrays)  # type: ignore[arg-type]


def _stored_range(x: Value, editor: Editor) -> tuple[int, int]:
    op = editor.producer(x)
    return (op.stage.low, op.stage.high) if isinstance(op, _STAGED) else value_range(x.dtype)


def _as_clamp(inputs: Array, table: Array) -> tuple[Stage, int] | None:
    """The stage and input zero point, if the table only adds a constant and clamps."""
    low, high = int(table[0]), int(table[-1])
    corner = int(inputs[max(0, int((table > low).argmax()) - 1)])
    offset = low - corner
    if low > high or not np.array_equal((inputs.astype(INT64) + offset).clip(low, high), table):
        return None
    return Stage.of(table.dtype, zero=low if offset else corner, clamp=(low, high)), corner


def _ends_a_kernel(x: Value, editor: Editor) -> bool:
    """Whether a table on `x` could be applied as it is made."""
    for _ in range(_MOST_STEPS):
        if (move := editor.private(x, (Reshape, Transpose))) is None:
            break
        x = move.inputs[0]
    return editor.private(x, (*_STAGED, Lookup, Concat)) is not None


def fold_clamp(op: Rescale, editor: Editor) -> Value | None:
    """A clamp, with or without a change of zero point, joins the stage that made its input."""
    x, stage = op.input, op.stage
    producer = editor.producer(x)
    if not isinstance(producer, _STAGED) or editor.uses[x] > 1 or x.dtype != op.result.dtype or not stage.is_unscaled:
        return None
    first, offset = producer.stage, stage.zero - op.input_zero
    least, greatest = value_range(x.dtype)
    if x.dtype.itemsize > 2 or not least <= first.zero + offset <= greatest or (offset and x.dtype.itemsize > 1):
        return None
    low, high = (min(max(end + offset, stage.low), stage.high) for end in (first.low, first.high))
    return editor.redo(producer, stage=replace(first, zero=first.zero + offset, low=low, high=high))


def hoist_function(op: Op, editor: Editor) -> Value | None:
    """Moves a function of one tensor ahead of a reshape or a transpose, to meet what made the tensor."""
    variables = [value for value in op.inputs if value.data is None]
    move = editor.private(variables[0], (Reshape, Transpose)) if len(variables) == 1 else None
    if move is None or not isinstance(op, Lookup | Rescale | Binary) or not _is_uniform(op):
        return None
    x = move.inputs[0]
    if editor.private(x, (*_STAGED, *POINTWISE, Reshape, Transpose)) is None:
        return None
    scalar_shape = (1,) * len(x.shape)
    operands = {
        name: x
        if value.data is None
        else Value(scalar_shape, value.dtype, data=value.data.flat[:1].reshape(scalar_shape))
        for name, value in zip(op.operands, op.inputs)
    }
    result = Value(op.result.shape, op.result.dtype)
    editor.nodes.append(replace(move.with_inputs(editor.redo(op, x.shape, **operands)), result=result))
    return result


def absorb_offset(op: Conv, editor: Editor) -> Value | None:
    """A change of type or zero point that never clamps, such as uint8 to int8, is another zero point."""
    rescale = editor.producer(op.input)
    if not isinstance(rescale, Rescale) or rescale.input.dtype not in (INT8, UINT8) or not rescale.stage.is_unscaled:
        return None
    x, stage, offset = rescale.input, rescale.stage, rescale.stage.zero - rescale.input_zero
    (low, high), (least, greatest), zero = _stored_range(x, editor), value_range(x.dtype), op.input_zero - offset
    if stage.low <= low + offset and high + offset <= stage.high and least <= zero <= greatest:
        return editor.redo(op, input=x, input_zero=zero)
    return None


def sink_below_maximum(op: Pool, editor: Editor) -> Value | None:
    """A rising function can follow a max pool, where there are fewer elements: a table slows what it is part of."""
    function = editor.private(op.input, Lookup)
    if op.fold is not Fold.MAX or function is None or op.result.size >= op.input.size:
        return None
    x, table = function.input, function.table
    if x.dtype != op.result.dtype or x.dtype.itemsize > 1 or len(op.stage.shifts) > 1 or (table[1:] < table[:-1]).any():
        return None
    greatest = editor.redo(op, input=x, input_zero=0, stage=Stage.of(x.dtype))
    return editor.lookup(greatest, apply_stage(table, op.stage, x.dtype, op.input_zero))
