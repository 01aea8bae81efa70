"""The algebra of operations that only move elements."""

import math
from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder, with_size
from carina.graph.ir import Op, Value
from carina.graph.ops import Concat, Conv, Reshape, Slice, Take, Transpose
from carina.numerics.types import Array
from carina.numerics.window import POINT
from carina.passes.editor import Editor
from carina.passes.layouts import Layout

_MOST_CHANNELS: Final = 65536
_MOST_PIECES: Final = 64  # Slices times parts, when slices move into a concatenation.
_MOST_MOVES: Final = 4


def drop_idle_move(op: Op, editor: Editor) -> Value | None:
    x = op.inputs[0]
    match op:
        case Reshape() if isinstance(inner := editor.producer(x), Reshape):
            return inner.input
        case Transpose() if isinstance(inner := editor.producer(x), Transpose):
            return editor.transpose(inner.input, [inner.axes[axis] for axis in op.axes])
        case Slice() if isinstance(inner := editor.producer(x), Slice):
            starts = tuple(first + start * step for first, start, step in zip(inner.starts, op.starts, inner.steps))
            steps = tuple(a * b for a, b in zip(inner.steps, op.steps))
            return editor.redo(op, input=inner.input, starts=starts, steps=steps)
        case Transpose():
            real = [axis for axis in op.axes if x.shape[axis] > 1]
            return x if real == sorted(real) else None
        case Slice():
            return x if x.shape == op.result.shape and not any(op.starts) else None
        case Take():
            return x if np.array_equal(op.indices, np.arange(x.shape[op.axis])) else None
    return x if x.shape == op.result.shape else None


def layout_of(value: Value, editor: Editor) -> Layout:
    layout: Layout | None = editor.notes.get((Layout, value))
    # Another rule may since have made the Value in a way that does without the root.
    return layout if layout and editor.uses[layout.root] else Layout.of(value)


def untangle(op: Op, editor: Editor) -> Value | None:
    """A chain with transposes in it that leaves every pixel where it was is at most a choice of channels."""
    if isinstance(op, Slice | Take) and not layout_of(op.input, editor).transposed:
        return None
    layout = layout_of(op.inputs[0], editor).after(op)
    if layout is None:
        return None
    editor.notes[Layout, op.result] = layout
    root = layout.root
    if not layout.transposed:
        return None
    if layout[:3] == Layout.of(root)[:3]:
        found = root
    elif root.shape[-1] <= _MOST_CHANNELS and (channels := layout.within_rows(root.shape[-1])) is not None:
        found = take_channels(editor, root, channels)
    else:
        return None
    del editor.notes[Layout, op.result]
    return found


def sink_transposes(op: Op, editor: Editor) -> Value | None:
    """Works on tensors as they were before a transpose, so that the transposes around a layer meet and cancel."""
    moves = [editor.producer(x) for x in op.inputs]
    axes = next((move.axes for move in moves if isinstance(move, Transpose) and move.result.size > 1), None)
    stages = [getattr(op, name, None) for name in ("stage", "positive", "negative")]
    if axes is None or any(stage and len(stage.shifts) > 1 for stage in stages):
        return None
    for x, move in zip(op.inputs, moves):
        is_free = x.data is not None or x.size == max(x.shape)
        if not is_free and not (isinstance(move, Transpose) and move.axes == axes):
            return None
    back = np.argsort(axes).tolist()
    inner = op.with_inputs(*[editor.transpose(x, back) for x in op.inputs])
    changes = {"axis": axes[op.axis]} if isinstance(op, Concat) else {}
    return editor.transpose(editor.redo(inner, tuple(op.result.shape[axis] for axis in back), **changes), axes)


def take_channels(builder: GraphBuilder, x: Value, channels: Array) -> Value:
    if (np.diff(channels) == 1).all():
        return builder.slice(x, -1, int(channels[0]), len(channels))
    return builder.take(x, -1, channels)


def absorb_transposes(op: Conv, editor: Editor) -> Value | None:
    """A dense layer can take its input in the order in which it was made, as when NCHW is flattened."""
    x, layout = op.input, layout_of(op.input, editor)
    if not layout.transposed or op.window != POINT or op.groups > 1 or layout.root.size != x.size:
        return None
    if (positions := layout.within_rows(x.shape[3])) is None:
        return None
    return editor.redo(op, input=editor.reshape(layout.root, x.shape), weights=op.weights[..., np.argsort(positions)])


def slice_parts(op: Slice, editor: Editor) -> Value | None:
    """Slices of a concatenation come from its parts, if that leaves no need for the whole."""
    x = op.input
    joined = editor.producer(x)
    if not isinstance(joined, Concat) or op.steps[joined.axis] != 1 or len(joined.parts) > _MOST_PIECES:
        return None
    axis, pieces = joined.axis, []
    start, stop = op.starts[axis], op.starts[axis] + op.result.shape[axis]
    for part in joined.parts:
        first, last = max(start, 0), min(stop, part.shape[axis])
        if first < last:
            shape, starts = with_size(op.result.shape, axis, last - first), with_size(op.starts, axis, first)
            pieces.append(editor.redo(op, shape, input=part, starts=starts))
        start, stop = start - part.shape[axis], stop - part.shape[axis]
    if len(pieces) > 1 and editor.uses[x] > 1:
        readers = editor.first_readers(x)
        if not 0 < len(readers) * len(joined.parts) <= _MOST_PIECES:
            return None
        if not all(isinstance(r, Slice) for r in readers) or sum(r.results[0].size for r in readers) > x.size:
            return None
    return editor.concat(pieces, axis)


def hoist_slice(op: Slice, editor: Editor) -> Value | None:
    """Moves a slice ahead of a reshape or a transpose, where it will then reach a concatenation."""
    move = source = editor.producer(op.input)
    for _ in range(_MOST_MOVES):
        if isinstance(source, Reshape | Transpose):
            source = editor.producer(source.input)
    if not isinstance(source, Concat) or not isinstance(move, Reshape | Transpose):
        return None
    x, sizes = move.input, op.input.shape
    for axis, (start, count, step) in enumerate(zip(op.starts, op.result.shape, op.steps)):
        if count == sizes[axis] and not start:
            continue
        if isinstance(move, Transpose):
            own = move.axes[axis]
        else:
            outer, shape = math.prod(sizes[:axis]), move.input.shape
            own = next((i for i, n in enumerate(shape) if n == sizes[axis] and math.prod(shape[:i]) == outer), -1)
            if own < 0:
                return None
        x = editor.slice(x, own, start, count, step)
    return editor.redo(move, op.result.shape, input=x)


def flatten_concat(op: Concat, editor: Editor) -> Value | None:
    if len(op.parts) > _MOST_PIECES:
        return None
    parts: list[Value] = []
    for part in op.parts:
        inner = editor.private(part, Concat)
        parts += inner.parts if inner and inner.axis == op.axis else [part]
    return editor.concat(parts, op.axis) if len(op.parts) < len(parts) <= _MOST_PIECES else None
