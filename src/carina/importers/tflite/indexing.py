"""Operators that pick elements by a tensor of indices."""

import math

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Fold, Gather
from carina.importers.tflite.call import ANY_TYPE, Call, Operand, describe, imports
from carina.importers.tflite.limits import UNIQUE_INDICES
from carina.importers.tflite.movement import expect_shape, select_ranges
from carina.numerics.types import INT16, INT32, INT64, Array, Shape


def _within(call: Call, indices: Array, sizes: Shape | int) -> Array:
    if indices.min() < 0 or (indices >= sizes).any():
        raise call.invalid(f"has an index outside the size {sizes}")
    return indices.astype(INT64)


def _gathered(call: Call, x: Operand, indices: Operand, axis: int, batch_axes: int) -> Value:
    call.require_type(indices, INT32, INT64, INT16)
    if not 0 <= batch_axes <= min(axis, len(indices.shape)) or x.shape[:batch_axes] != indices.shape[:batch_axes]:
        raise call.invalid(f"cannot index {describe(x.tensor)} by {describe(indices.tensor)} in batches")
    shape = x.shape[:axis] + indices.shape[batch_axes:] + x.shape[axis + 1 :]
    expect_shape(call, shape)
    batch, outer, size = math.prod(x.shape[:batch_axes]), math.prod(x.shape[batch_axes:axis]), x.shape[axis]
    if indices.value.data is not None and batch == 1:
        return call.reshape(call.take(x.value, axis, _within(call, indices.value.data, size).ravel()), shape)
    values = call.transpose(call.reshape(x.value, (batch, outer, size, -1)), (0, 2, 1, 3))
    values, chosen = call.reshape(values, (batch, size, -1)), call.reshape(indices.value, (batch, -1))
    if chosen.data is None:
        picked = call.add(Gather, (*chosen.shape, values.shape[2]), x.dtype, values, chosen)
    else:
        rows = _within(call, chosen.data, size) + size * np.arange(batch)[:, None]
        picked = call.take(call.reshape(values, (batch * size, -1)), 0, rows.ravel())
    return call.reshape(call.transpose(call.reshape(picked, (*chosen.shape, outer, -1)), (0, 2, 1, 3)), shape)


@imports("GATHER", types=ANY_TYPE)
def gather(call: Call) -> Value:
    """Indices computed at run time need an Ethos-U85."""
    x, indices, batch_axes = call.input(0), call.input(1), call.option("batchDims")
    batch_axes += len(indices.shape) if batch_axes < 0 else 0
    return _gathered(call, x, indices, call.axis(call.option("axis"), len(x.shape)), batch_axes)


@imports("EMBEDDING_LOOKUP", types=ANY_TYPE, slot=1)
def embedding(call: Call) -> Value:
    """Indices computed at run time need an Ethos-U85."""
    x = call.input(1)
    return _gathered(call, x, call.input(0, 1), call.axis(0, len(x.shape)), 0)


def _addressed(call: Call, indices: Operand, shape: Shape) -> tuple[Shape, Array]:
    """The leading axes that each row of `indices` addresses, and the stride of each."""
    call.require_type(indices, INT32, INT64, INT16)
    if not indices.shape or indices.shape[-1] > len(shape):
        raise call.invalid(f"cannot index the shape {list(shape)} by {describe(indices.tensor)}")
    sizes = shape[: indices.shape[-1]]
    return sizes, np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], INT32)


@imports("GATHER_ND", types=ANY_TYPE)
def gather_points(call: Call) -> Value:
    """Indices computed at run time need an Ethos-U85."""
    x, indices = call.input(0), call.input(1)
    sizes, strides = _addressed(call, indices, x.shape)
    shape = indices.shape[:-1] + x.shape[len(sizes) :]
    expect_shape(call, shape)
    values, points = call.reshape(x.value, (1, math.prod(sizes), -1)), call.reshape(indices.value, (-1, len(sizes)))
    if points.data is not None:
        return call.reshape(call.take(values, 1, _within(call, points.data, sizes) @ strides), shape)
    if len(sizes) > 1:
        points = call.reduce(Fold.SUM, call.binary(BinaryKind.MUL, points, constant(strides), INT32), [1], INT32)
    rows = call.reshape(points, (1, -1))
    return call.reshape(call.add(Gather, (*rows.shape, values.shape[2]), x.dtype, values, rows), shape)


@imports("SCATTER_ND", types=ANY_TYPE, slot=1, limits=(UNIQUE_INDICES,))
def scatter(call: Call) -> Value:
    """The indices must be constants."""
    indices, updates, shape = call.input(0), call.input(1), call.output().shape
    sizes, strides = _addressed(call, indices, shape)
    rows = _within(call, call.data(0).reshape(-1, len(sizes)), sizes) @ strides
    depth = math.prod(shape[len(sizes) :])
    if updates.value.size != len(rows) * depth:
        raise call.invalid(f"has {describe(updates.tensor)} for {len(rows)} rows of {depth}")
    sources = np.full(math.prod(sizes), len(rows))
    sources[rows] = np.arange(len(rows))
    if np.count_nonzero(sources < len(rows)) < len(rows):
        raise UNIQUE_INDICES.refusal(f"{describe(indices.tensor)} repeats an index")
    parts = [call.reshape(updates.value, (-1, depth)), constant(np.zeros((1, depth), updates.dtype))]
    return call.reshape(call.take(call.concat(parts, 0), 0, sources), shape)


@imports("DYNAMIC_UPDATE_SLICE", types=ANY_TYPE)
def update_slice(call: Call) -> Value:
    """The position must be a constant."""
    x = call.input(0).value
    patch, starts = call.input(1, len(x.shape)), call.integers(2, len(x.shape))
    call.require_type(patch, x.dtype)
    if any(part > whole for part, whole in zip(patch.shape, x.shape)):
        raise call.invalid(f"cannot fit {describe(patch.tensor)} into the shape {list(x.shape)}")
    starts = [max(0, min(start, whole - part)) for start, part, whole in zip(starts, patch.shape, x.shape)]
    result = patch.value
    for axis in reversed(range(len(starts))):
        spans = [range(start, start + part) for start, part in zip(starts, patch.shape[:axis])]
        rest = [range(whole) for whole in x.shape[axis + 1 :]]
        before, after = (
            [select_ranges(call, x, [*spans, side, *rest])] if side else []
            for side in (range(starts[axis]), range(starts[axis] + patch.shape[axis], x.shape[axis]))
        )
        result = call.concat([*before, result, *after], axis)
    return result
