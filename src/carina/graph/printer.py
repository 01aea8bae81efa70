"""A Graph as text: one line for each node, derived from its fields."""

from dataclasses import MISSING, fields
from enum import Enum

import numpy as np

from carina.graph.ir import ControlFlow, Foreign, Graph, Op, Value
from carina.numerics.scaling import Scale, Stage
from carina.numerics.types import DType, Shape
from carina.numerics.window import Axis

_LISTED_ELEMENTS = 8


def format_graph(graph: Graph, origins: bool = True) -> str:
    """Values are numbered as they appear, so equal graphs print alike."""
    numbers: dict[Value, int] = {}

    def name(value: Value) -> str:
        if value.data is not None:
            return format_field(value.data)
        return f"%{numbers.setdefault(value, len(numbers))}"

    def declared(values: tuple[Value, ...]) -> str:
        return ", ".join(f"{name(value)}: {_type(value.dtype, value.shape)}" for value in values)

    lines = [f"graph({declared(graph.inputs)}) {{"]
    lines += [f"  {declared((state.before,))} = state initial={state.initial}" for state in graph.states]
    for node in graph.nodes:
        kind = f"foreign {node.origin.kind}" if isinstance(node, Foreign) else type(node).__name__.lower()
        arguments = [*map(name, node.inputs), *(_attributes(node) if isinstance(node, Op) else ())]
        defined = f"{declared(node.results)} = " if node.results else ""
        lines.append(f"  {defined}{kind} {', '.join(arguments)}" + (f"  // {node.origin}" if origins else ""))
        for callee in node.callees if isinstance(node, ControlFlow) else ():
            lines += [f"    {line}" for line in format_graph(callee, origins).splitlines()]
    lines += [f"  update {name(state.before)} to {name(state.after)}" for state in graph.states]
    return "\n".join([*lines, f"  return {', '.join(map(name, graph.outputs))}", "}"])


def format_field(value: object) -> str:
    match value:
        case np.ndarray():
            return _type(value.dtype, value.shape) + (f"{{{_listed(value)}}}" if value.size <= _LISTED_ELEMENTS else "")
        case Enum():
            return value.name.lower()
        case Scale(multiplier, shift, rounding, lift):
            return f"{f'<<{lift}' if lift else ''}*{multiplier}>>{shift} {format_field(rounding)}"
        case Stage():
            scale = value.uniform
            scaling = format_field(scale) if scale else f"{len(value.shifts)} scales {format_field(value.rounding)}"
            return f"({'' if value.is_unscaled else f'{scaling}, '}zero {value.zero}, {value.low}..{value.high})"
        case Axis(taps, stride, dilation, before, after):
            return f"{taps}/{stride}{f' dilation {dilation}' if dilation > 1 else ''} pad {before}:{after}"
        case tuple():
            return f"({', '.join(map(format_field, value))})"
    return str(value)


def _attributes(op: Op) -> list[str]:
    return [
        f"{field.name}={format_field(getattr(op, field.name))}"
        for field in fields(op)
        if field.name not in ("result", "origin", *op.operands)
        and (field.default is MISSING or getattr(op, field.name) != field.default)
    ]


def _listed(array: np.ndarray[Shape, DType]) -> str:
    return ",".join(map(str, array.ravel().tolist()))


def _type(dtype: DType, shape: Shape) -> str:
    element = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
    return f"{element}[{','.join(map(str, shape))}]"
