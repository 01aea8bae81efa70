"""Computes only the positions that a later slice keeps, such as the last step of a causal network."""

import math
from dataclasses import replace
from typing import Final, TypeAlias

from carina.graph.build import GraphBuilder, constant
from carina.graph.ir import Foreign, Graph, Op, Origin, Value
from carina.graph.ops import Conv, Pool, Reshape, Slice, Squash
from carina.numerics.window import Axis, Window
from carina.passes.editor import exposed
from carina.passes.layouts import matching_axes
from carina.passes.pointwise import POINTWISE

Region: TypeAlias = tuple[range, ...]  # Ascending positions along each axis. The last axis is always whole.
_MOST_SHARE: Final = 0.75  # Of a tensor; to save less is not worth the loss of its layout.


def crop(graph: Graph) -> Graph:
    if not any(isinstance(node, Slice) and node.input.shape[:-1] != node.result.shape[:-1] for node in graph.nodes):
        return graph
    wanted = {value: _whole(value) for value in exposed(graph)}
    cropped: dict[Value, tuple[Region, list[Region]]] = {}  # What each changed operation gives and needs.
    for op in reversed(graph.nodes):
        if isinstance(op, Foreign):
            continue
        region, needs = wanted.get(op.result, _whole(op.result)), None
        if math.prod(map(len, region)) > _MOST_SHARE * op.result.size:
            region = _whole(op.result)
        if op.result.size and (isinstance(op, Slice) or region != _whole(op.result)):
            needs = _needs(op, region)
        if needs:
            cropped[op.result] = region, needs
        for x, need in zip(op.inputs, needs or map(_whole, op.inputs)):
            wanted[x] = tuple(map(_hull, wanted[x], need)) if x in wanted else need
    if all(region == _whole(value) for value, (region, _) in cropped.items()):
        return graph

    builder, parts = GraphBuilder(Origin(0, -1, "", "")), dict[Value, tuple[Value, Region]]()
    for op in graph.nodes:
        if isinstance(op, Foreign) or op.result not in cropped:
            builder.nodes.append(op)
            continue
        builder.origin, (region, needs) = op.origin, cropped[op.result]
        inputs = [_cut(builder, *parts.get(x, (x, _whole(x))), need) for x, need in zip(op.inputs, needs)]
        result = op.result
        if region != _whole(result):
            result = Value(tuple(map(len, region)), result.dtype, result.name)
            parts[op.result] = result, region
        builder.nodes.append(replace(_on_region(op, region, needs[0]).with_inputs(*inputs), result=result))
    return replace(graph, nodes=tuple(builder.nodes))


def _whole(value: Value) -> Region:
    return tuple(map(range, value.shape))


def _step(positions: range) -> int:
    """0 for a single position, which suits any step."""
    return positions.step if len(positions) > 1 else 0


def _hull(a: range, b: range) -> range:
    if a == b:
        return a
    return range(min(a[0], b[0]), max(a[-1], b[-1]) + 1, math.gcd(_step(a), _step(b), a[0] - b[0]))


def _needs(op: Op, region: Region) -> list[Region] | None:
    """The region of each input behind a region of the result, if the operation can work on just that."""
    x = op.inputs[0]
    if isinstance(op, (*POINTWISE, Squash)):
        return [tuple(range(1) if n == 1 else own for n, own in zip(value.shape, region)) for value in op.inputs]
    if isinstance(op, Slice) and min(op.steps, default=0) > 0:
        moved = [
            range(start + own[0] * step, start + own[-1] * step + 1, own.step * step)
            for own, start, step in zip(region, op.starts, op.steps)
        ]
        return [(*moved[:-1], range(x.shape[-1]))]
    if isinstance(op, Reshape) and (axes := matching_axes(x.shape, op.result.shape)):
        need = tuple(range(1) if axis is None else region[axis] for axis in axes)
        return [need] if len(need[-1]) == x.shape[-1] else None
    if isinstance(op, Conv | Pool):
        rows, columns = map(_reach, op.window, region[1:], x.shape[1:])
        return [(region[0], rows, columns, range(x.shape[3]))] if rows and columns else None
    return None


def _reach(axis: Axis, outputs: range, inputs: int) -> range:
    step = math.gcd(_step(outputs) * axis.stride, axis.dilation if axis.taps > 1 else 0) or 1
    first, last = (position * axis.stride - axis.before for position in (outputs[0], outputs[-1]))
    return range(max(first, first % step), min(last + axis.extent, inputs), step)


def _on_region(op: Op, region: Region, need: Region) -> Op:
    if isinstance(op, Slice):
        idle = len(region) - 1
        return replace(op, starts=(0,) * idle + op.starts[-1:], steps=(1,) * idle + op.steps[-1:])
    if not isinstance(op, Conv | Pool):
        return op
    axes = []
    for axis, outputs, inputs in zip(op.window, region[1:], need[1:]):
        stride, before = _step(outputs) * axis.stride, inputs[0] + axis.before - outputs[0] * axis.stride
        dilation = axis.dilation // inputs.step if axis.taps > 1 else 1
        thinned = Axis(axis.taps, stride // inputs.step or 1, dilation, before // inputs.step)
        axes.append(thinned.fitted(len(inputs), len(outputs)))
    return replace(op, window=Window(*axes))


def _cut(builder: GraphBuilder, x: Value, held: Region, need: Region) -> Value:
    if held == need:
        return x
    shape = tuple(map(len, need))
    starts = tuple(own.index(part[0]) for own, part in zip(held, need))
    steps = tuple(_step(part) // own.step or 1 for own, part in zip(held, need))
    if x.data is not None:
        index = tuple(slice(start, start + (n - 1) * step + 1, step) for start, n, step in zip(starts, shape, steps))
        return constant(x.data[index].copy(), x.name)
    return builder.add(Slice, shape, x.dtype, x, starts, steps)
