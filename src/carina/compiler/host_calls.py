"""What TFLite Micro's kernels let the scheduler assume."""

from carina.formats.tflite import Model
from carina.kernels.ir import HostCall
from carina.schedule.order import HostTraits

# Operators with one of these in their name have state, or run other subgraphs. So may any custom operator.
_WITH_EFFECTS = frozenset({"VAR", "VARIABLE", "CALL", "WHILE", "IF", "LSTM", "RNN", "SVDF", "HASHTABLE", "RANDOM"})
_CONVERSIONS = frozenset({"QUANTIZE", "DEQUANTIZE", "CAST"})
_FLOAT_ARITHMETIC = frozenset({"ADD", "SUB", "MUL", "DIV"})


def host_traits(model: Model, call: HostCall) -> HostTraits:
    subgraph, position, kind, _ = call.node.origin
    if model.subgraphs[subgraph].operators[position].is_custom:
        return HostTraits()
    # A C++ compiler must allow for two arrays overlapping only if they are of one type, or one is of bytes.
    types = {value.dtype for value in (*call.node.inputs, *call.node.results)}
    converts = kind in _CONVERSIONS and any(dtype.itemsize == 1 for dtype in types)
    combines = kind in _FLOAT_ARITHMETIC and all(dtype.kind == "f" for dtype in types)
    return HostTraits(_WITH_EFFECTS.isdisjoint(kind.split("_")), converts or combines)
