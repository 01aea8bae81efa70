"""Composite operations, written exactly in the simpler ones that an NPU has."""

from importlib import import_module
from typing import Final

from carina.graph import ops
from carina.graph.build import GraphBuilder
from carina.graph.ir import Op, Value
from carina.lowering.expansions import limits

# Each module has expand_<operation>, and is loaded on first use: most models need one or two.
_MODULES: Final[dict[type[Op], str]] = {
    ops.ArgMax: "argmax",
    ops.Binary: "logic",
    ops.Conv: "windows",
    ops.Interpolate: "interpolate",
    ops.Lookup: "lookup",
    ops.MatMul: "matmul",
    ops.Pool: "windows",
    ops.Prelu: "prelu",
    ops.Reduce: "reduce",
    ops.Select: "logic",
    ops.Softmax: "softmax",
    ops.Unary: "logic",
}


def expand(op: Op, builder: GraphBuilder, lean: bool = False) -> Value:
    """The elements of `op.result`, in order. The new nodes may hold composites that are simpler than `op`."""
    kind = type(op)
    if kind in (ops.Gather, ops.Scatter):
        raise limits.INDEXING.refusal("its indices are not constants")
    if kind not in _MODULES:
        raise limits.NO_FORM.refusal(f"it needs {kind.__name__}")
    expansion = getattr(import_module(f"{__name__}.{_MODULES[kind]}"), f"expand_{kind.__name__.lower()}")
    value: Value = expansion(op, builder, lean) if kind is ops.MatMul else expansion(op, builder)
    return value
