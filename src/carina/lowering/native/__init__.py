"""Rules for an NPU that has the wider set of operations. They come first, and pass on what needs nothing special."""

from typing import Final

from carina.graph import ops
from carina.graph.ir import Op, Value
from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder, Rules
from carina.lowering.native import elementwise, indexing, products, resizing, windows
from carina.lowering.native.saturation import saturated
from carina.lowering.native.zero_points import without_wide_zeros

RULES: Final[Rules] = {
    ops.ArgMax: windows.lower_argmax,
    ops.Binary: elementwise.lower_binary,
    ops.Gather: indexing.lower_gather,
    ops.Interpolate: resizing.lower_interpolate,
    ops.Lookup: elementwise.lower_lookup,
    ops.MatMul: products.lower_matmul,
    ops.Pool: windows.lower_pool,
    ops.Prelu: elementwise.lower_prelu,
    ops.Reduce: windows.lower_reduce,
    ops.Rescale: elementwise.lower_rescale,
    ops.Scatter: indexing.lower_scatter,
    ops.Select: elementwise.lower_select,
}


def lower_natively(op: Op, builder: KernelBuilder) -> Strided | Value | None:
    rule = RULES.get(type(op))
    return saturated(op, builder) or without_wide_zeros(op, builder) or (rule(op, builder) if rule else None)
