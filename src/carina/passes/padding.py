"""Explicit padding that a window can supply by itself."""

from itertools import pairwise
from typing import Final

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.graph.ops import Binary, Conv, Fold, Pad, Pool, Reshape, Transpose
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT16, INT64, value_range
from carina.numerics.window import Window
from carina.passes.editor import Editor
from carina.passes.layouts import matching_axes

_FEWEST_TO_SPLIT: Final = 1024


def fold_into_conv(op: Conv, editor: Editor) -> Value | None:
    pad = _pad_before(op, editor)
    if pad is None or (window := _widened(op, pad)) is None:
        return None
    first, channels = pad.before[3], pad.input.shape[3]
    if pad.value == op.input_zero and channels == op.input.shape[3]:
        return editor.redo(op, input=pad.input, window=window)
    if pad.value == op.input_zero and op.groups == 1:
        weights = np.ascontiguousarray(op.weights[..., first : first + channels])
        return editor.redo(op, input=pad.input, window=window, weights=weights)
    if op.window.is_padded or channels != op.input.shape[3] or op.input.dtype.itemsize > 1:
        return None
    # Any other value can serve as the zero point, with the difference in the bias.
    bias = op.bias + op.weights.sum(axis=(1, 2, 3), dtype=INT64) * (pad.value - op.input_zero)
    return editor.redo(op, input=pad.input, window=window, input_zero=pad.value, bias=bias)


def fold_into_pool(op: Pool, editor: Editor) -> Value | None:
    pad = _pad_before(op, editor)
    if pad is None or pad.input.shape[3] != op.input.shape[3] or (window := _widened(op, pad)) is None:
        return None
    x, rows, columns = pad.input, *op.window
    if op.fold is Fold.MAX:
        stage = getattr(editor.producer(x), "stage", None)
        never_wins = pad.value <= max(stage.low if stage else value_range(x.dtype)[0], value_range(x.dtype)[0])
        # Nor does padding matter if the result's clamp lifts everything to it.
        lifted = op.stage.is_unscaled and pad.value - op.input_zero + op.stage.zero <= op.stage.low
        return editor.redo(op, input=x, window=window) if never_wins or lifted else None
    count = rows.taps * columns.taps
    if (
        op.fold is not Fold.AVERAGE
        or op.window.is_padded
        or not op.stage.is_unscaled
        or max(rows.taps, columns.taps) > 8
    ):
        return None
    if x.dtype.itemsize > 1:
        return None
    # Explicit padding counts as real positions, so this is a convolution. The multiplier is a hair too great for ties.
    channels, scale = x.shape[3], Scale((1 << 30) // count + 1, 30, Rounding.NATURAL)
    weights = np.ones((channels, rows.taps, columns.taps, 1), INT16)
    bias = np.full(channels, count * (pad.value - op.input_zero), INT64)
    divided = Stage.of(op.result.dtype, scale, op.stage.zero, (op.stage.low, op.stage.high))
    return editor.add(Conv, op.result.shape, op.result.dtype, x, pad.value, weights, bias, window, channels, divided)


def split_at_padding(op: Binary, editor: Editor) -> Value | None:
    """Where an operand is padded with channels, as in a residual block that widens, those need no second tensor."""
    if op.a.shape != op.b.shape or op.a is op.b or len(op.stage.shifts) > 1 or op.result.size < _FEWEST_TO_SPLIT:
        return None
    for own, other in ("ab", "ba"):
        pad, y = editor.private(getattr(op, own), Pad), getattr(op, other)
        if pad is None or pad.input.shape[:-1] != y.shape[:-1]:
            continue
        filler = constant(np.full((1,) * len(y.shape), pad.value, pad.input.dtype))
        edges = 0, pad.before[-1], pad.before[-1] + pad.input.shape[-1], y.shape[-1]
        parts = []
        for (start, stop), operand in zip(pairwise(edges), (filler, pad.input, filler)):
            if start < stop:
                part = editor.slice(y, -1, start, stop - start)
                parts.append(editor.redo(op, part.shape, **{own: operand, other: part}))
        return editor.concat(parts, -1)
    return None


def _pad_before(op: Conv | Pool, editor: Editor) -> Pad | None:
    """The padding of the input, also where it was done in NCHW, or before a 1-D signal became an image."""
    found = editor.producer(op.input)
    if not isinstance(found, Reshape | Transpose):
        return found if isinstance(found, Pad) else None
    pad = editor.producer(found.input)
    if not isinstance(pad, Pad) or not pad.input.size:
        return None
    if isinstance(found, Transpose):
        before = tuple(pad.before[axis] for axis in found.axes)
        return Pad(op.input, pad.origin, editor.transpose(pad.input, found.axes), before, pad.value)
    if not (axes := matching_axes(op.input.shape, pad.result.shape)):
        return None
    x = editor.reshape(pad.input, [1 if axis is None else pad.input.shape[axis] for axis in axes])
    return Pad(op.input, pad.origin, x, tuple(0 if axis is None else pad.before[axis] for axis in axes), pad.value)


def _widened(op: Conv | Pool, pad: Pad) -> Window | None:
    """The window over the unpadded input, if each of its positions still has a real element under it."""
    if pad.input.shape[0] != op.input.shape[0] or not pad.input.size:
        return None
    axes = []
    for axis, before, inputs, outputs in zip(op.window, pad.before[1:], pad.input.shape[1:], op.result.shape[1:]):
        wider = axis._replace(before=axis.before + before).fitted(inputs, outputs)
        if max(wider.before, wider.after) >= wider.extent or (axis.dilation > inputs and isinstance(op, Pool)):
            return None
        axes.append(wider)
    return Window(*axes)
