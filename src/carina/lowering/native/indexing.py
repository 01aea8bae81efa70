"""Gathers and scatters by run-time indices, which the DMA does."""

from typing import Final

from carina.graph.ir import Value
from carina.graph.ops import Gather, Scatter, Unary, UnaryKind
from carina.kernels.ir import Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.copies import kernels_of
from carina.lowering.steps import Copy
from carina.lowering.strided import as_view, sliced
from carina.lowering.tiling import check_kernel_count
from carina.numerics.scaling import Stage
from carina.numerics.types import INT32, INT64, ceil_div, value_range
from carina.program.arithmetic import Arithmetic, Operation

_MOST_ROWS: Final = 65535  # Of one transfer.


def lower_gather(op: Gather, builder: KernelBuilder) -> Strided | Value:
    if op.indices.dtype != INT32:
        return builder.graph.add(Gather, op.result.shape, op.result.dtype, op.values, _as_int32(op.indices, builder))
    target = builder.allocate(op.result.shape, op.result.dtype)
    _emit(builder, Operation.GATHER, builder.image(op.values), op.indices, target)
    return target


def lower_scatter(op: Scatter, builder: KernelBuilder) -> Strided | Value:
    shape, dtype = op.result.shape, op.result.dtype
    if op.indices.dtype != INT32:
        return builder.graph.add(Scatter, shape, dtype, op.values, _as_int32(op.indices, builder), op.updates)
    target = builder.allocate(shape, dtype)
    # As kernels at once: were this copy avoided, other readers of the values would see the updates.
    builder.steps += kernels_of(Copy(builder.view(op.values), target, builder.origin), builder, False)
    _emit(builder, Operation.SCATTER, builder.image(op.updates), op.indices, target)
    return target


def _as_int32(indices: Value, builder: KernelBuilder) -> Value:
    if indices.dtype == INT64:
        return builder.graph.add(Unary, indices.shape, INT32, UnaryKind.WRAP, indices, 0, Stage.of(INT32))
    return builder.graph.rescale(indices, INT32)


def _emit(builder: KernelBuilder, operation: Operation, source: Strided, indices: Value, target: Strided) -> None:
    batch, count = indices.shape
    numbers, arithmetic = builder.image(indices, (batch, 1, count)), Arithmetic(*value_range(target.dtype))
    check_kernel_count(batch * ceil_div(count, _MOST_ROWS))
    for index in range(batch):
        rows, results, chosen = (sliced(x, 0, range(index, index + 1)) for x in (source, target, numbers))
        for start in range(0, count, _MOST_ROWS):
            part = range(start, min(count, start + _MOST_ROWS))
            sides = (
                (rows, sliced(results, 1, part)) if operation is Operation.GATHER else (sliced(rows, 1, part), results)
            )
            view, output = map(as_view, sides)
            builder.steps.append(
                Kernel(operation, view, output, arithmetic, builder.origin, as_view(sliced(chosen, 2, part)))
            )
