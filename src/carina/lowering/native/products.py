"""Matrix products of two run-time tensors, with the second in the place of weights."""

from carina.graph.ir import Value
from carina.graph.ops import MatMul
from carina.kernels.ir import Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.stages import holds, magnitude, scaling, storing_accumulators, through_int32
from carina.lowering.strided import as_view, sliced
from carina.lowering.tiling import check_kernel_count
from carina.numerics.types import INT16
from carina.program.arithmetic import Operation


def lower_matmul(op: MatMul, builder: KernelBuilder) -> Strided | Value | None:
    a, b, dtype, graph, capabilities = op.a, op.b, op.result.dtype, builder.graph, builder.capabilities
    (batch, rows, depth), columns = a.shape, b.shape[2]
    is_weights = b.data is not None and b.dtype.itemsize == 1
    if is_weights or not {a.dtype.char, b.dtype.char} <= set("bBh") or max(depth, columns) > capabilities.most_side:
        return None
    if not (holds(a.dtype, op.a_zero) and holds(b.dtype, op.b_zero)):
        return None
    if a.dtype != b.dtype:
        a, b = (graph.rescale(x, INT16, zero=zero) for x, zero in ((a, op.a_zero), (b, op.b_zero)))
        return graph.add(MatMul, op.result.shape, dtype, a, b, 0, 0, op.stage)
    wide, largest = a.dtype == INT16, depth * magnitude(a.dtype, op.a_zero) * magnitude(b.dtype, op.b_zero)
    if largest >> (capabilities.wide_accumulator_bits - 1 if wide else 31):
        return None
    bits = capabilities.wide_multiplier_bits if wide else capabilities.multiplier_bits
    arithmetic = scaling(op.stage, dtype, largest, op.a_zero, bits)
    if arithmetic is None and wide and op.stage.is_unscaled:
        arithmetic = storing_accumulators(op.stage, dtype, largest)
    if arithmetic is None:
        return through_int32(op, graph, largest)
    arithmetic = arithmetic._replace(input2_zero=op.b_zero, wide_accumulators=wide)
    first, second = builder.image(a), builder.image_in_order(b, (0, 2, 1))
    target = builder.allocate(op.result.shape, dtype)
    check_kernel_count(batch)
    for index in range(batch):
        source, weights, output = (sliced(x, 0, range(index, index + 1)) for x in (first, second, target))
        for start in range(0, rows, capabilities.most_side):
            part = range(start, min(rows, start + capabilities.most_side))
            views = as_view(sliced(source, 1, part)), as_view(sliced(output, 1, part))
            builder.steps.append(Kernel(Operation.MATMUL, *views, arithmetic, builder.origin, as_view(weights)))
    return target
