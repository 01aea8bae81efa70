"""Concatenation: a view where the parts allow, else Copies, which clean-ups then try to remove."""

import math

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Concat
from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.movement import as_strides
from carina.lowering.padding import fill
from carina.lowering.strided import (
    Run,
    from_runs,
    memory_order,
    permuted,
    refined,
    reshaped,
    sliced,
)
from carina.lowering.tiling import MANY_RUNS, SHORT_RUN_BYTES


def lower_concat(op: Concat, builder: KernelBuilder) -> Strided:
    parts = [part for part in op.parts if part.size]
    axis, largest = op.axis, max(parts, key=lambda part: (part.data is None, part.size))
    like = reshaped(builder.held(largest), largest.shape)
    alike = all(part.shape == largest.shape for part in parts)
    if like and alike and (found := _as_one_view(builder, parts, axis) or _in_planes(builder, parts, like, axis)):
        return found
    pieces: list[tuple[Value, Strided | None]] = []
    for part in parts:
        x = reshaped(builder.held(part), part.shape)
        if pieces and (before := pieces[-1][1]) and x and (both := _joined(before, x, axis)):
            pieces[-1] = part, both
        else:
            pieces.append((part, x))
    if len(pieces) == 1:
        return pieces[0][1] or builder.held(parts[0])
    target, start = builder.allocate(op.result.shape, op.result.dtype, like), 0
    for part, x in pieces:
        place = sliced(target, axis, range(start, start + (x or part).shape[axis]))
        start += place.shape[axis]
        if part.data is not None and like and place.shape == part.shape and (part.data == part.data.flat[0]).all():
            fill(builder, place, int(part.data.flat[0]), like)
        elif x is None:
            builder.store(part, place)
        else:
            builder.copy(x, place)
    return target


def _joined(first: Strided, second: Strided, axis: int) -> Strided | None:
    """Both as one view, if the second carries on where the first ends."""
    if first.buffer is not second.buffer or first.dtype != second.dtype or first.buffer.data is not None:
        return None
    step, rest = divmod(second.offset - first.offset, first.shape[axis])
    strides = (*first.strides[:axis], step, *first.strides[axis + 1 :])
    for x in (first, second):
        if rest or step <= 0 or any(n > 1 and own != wanted for n, own, wanted in zip(x.shape, x.strides, strides)):
            return None
    shape = (*first.shape[:axis], first.shape[axis] + second.shape[axis], *first.shape[axis + 1 :])
    return first._replace(shape=shape, strides=strides)


def _as_one_view(builder: KernelBuilder, parts: list[Value], axis: int) -> Strided | None:
    """Thin parts that are equal views of one buffer, at regular offsets, are a view with more axes."""
    views = [reshaped(builder.held(part), part.shape) for part in parts]
    first = views[0]
    if not (first and _is_thin(first, axis)) or any(not x or x._replace(offset=first.offset) != first for x in views):
        return None
    if (pattern := as_strides(np.array([x.offset for x in views if x]))) is None:
        return None
    runs: list[Run] = list(zip(first.shape, first.strides))
    return from_runs(first, [*runs[:axis], *pattern, *runs[axis:]])


def _in_planes(builder: KernelBuilder, parts: list[Value], like: Strided, axis: int) -> Strided | None:
    """Thin parts are stored one after the other: a convolution can interleave them faster than they can themselves."""
    if builder.lean or not _is_thin(like, axis) or memory_order(like) != list(range(len(like.shape))):
        return None
    planes = builder.allocate((len(parts), *like.shape), like.dtype)
    for index, part in enumerate(parts):
        builder.store(part, refined(sliced(planes, 0, range(index, index + 1)), like.shape))
    return permuted(planes, [*range(1, axis + 1), 0, *range(axis + 1, len(planes.shape))])


def _is_thin(x: Strided, axis: int) -> bool:
    """Whether it is many runs from `axis` on, each far shorter than a burst."""
    return math.prod(x.shape[axis:]) * x.dtype.itemsize <= SHORT_RUN_BYTES and math.prod(x.shape[:axis]) >= MANY_RUNS
