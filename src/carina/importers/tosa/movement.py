"""Operators that only move elements, and resizing."""

import math
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Gather, Interpolate, Pad, Scatter, Slice, Taps
from carina.importers.tosa.node import ANY, Node, imports
from carina.numerics.scaling import Stage
from carina.numerics.types import Array

_MOST_TAKEN: Final = 65536


@imports("IDENTITY", "T T", types=f"{ANY} int4 int48")
def identity(node: Node) -> Value:
    return node.input()


@imports("RESHAPE", "T shape T", types=ANY)
def reshape(node: Node) -> Value:
    x = node.input()
    # Early 1.0 writers leave one size to be inferred.
    sizes = node.sizes(1, "shape", len(node.shape))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = node.shape[sizes.index(-1)]
    node.require_shape(sizes)
    node.require(x.size == math.prod(sizes), "it must keep the number of elements")
    return node.reshape(x, sizes)


@imports("TRANSPOSE", "T T", types=ANY)
def transpose(node: Node) -> Value:
    x, axes = node.input(), node.attributes["perms"]
    node.require(x.shape and sorted(axes) == list(range(len(x.shape))), f"perms {list(axes)} must hold each axis once")
    return node.transpose(x, axes)


@imports("CONCAT", "T T", types=ANY)
def concatenate(node: Node) -> Value:
    parts, axis = [node.input(slot) for slot in range(len(node.inputs))], node.axis()
    others = {(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    node.require(len(others) == 1, f"its inputs may differ only along axis {axis}")
    return node.concat(parts, axis)


@imports("PAD", "T shape T T", types=ANY)
def pad(node: Node) -> Value:
    x = node.input()
    node.require(x.shape, "its input must have a rank of at least 1")
    padding = node.sizes(1, "padding", 2 * len(x.shape))
    node.require(min(padding) >= 0, f"its padding {padding} must not be negative")
    node.require_shape([sum(sizes) for sizes in zip(x.shape, padding[::2], padding[1::2])])
    value = int(node.constant(2, "pad value", (1,))[0])
    return node.add(Pad, node.shape, x.dtype, x, tuple(padding[::2]), value) if any(padding) else x


@imports("SLICE", "T shape shape T", types=ANY)
def take_slice(node: Node) -> Value:
    x = node.input()
    node.require(x.shape, "its input must have a rank of at least 1")
    starts, sizes = node.sizes(1, "start", len(x.shape)), node.sizes(2, "size", len(x.shape))
    node.require_shape(sizes)
    inside = all(0 <= start <= whole - size for start, size, whole in zip(starts, sizes, x.shape))
    node.require(inside, f"{sizes} from {starts} must lie within its input")
    return x if x.shape == node.shape else node.add(Slice, node.shape, x.dtype, x, tuple(starts), (1,) * len(starts))


@imports("REVERSE", "T T", types=ANY)
def reverse(node: Node) -> Value:
    x, axis = node.input(), node.axis()
    return x if x.shape[axis] == 1 else node.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@imports("TILE", "T shape T", types=ANY)
def tile(node: Node) -> Value:
    x = node.input()
    node.require(x.shape, "its input must have a rank of at least 1")
    multiples = node.sizes(1, "multiples", len(x.shape))
    node.require_shape([size * count for size, count in zip(x.shape, multiples)])
    for axis, count in enumerate(multiples):
        if count > 1 and node.shape[axis] <= _MOST_TAKEN:
            x = node.take(x, axis, np.arange(node.shape[axis]) % x.shape[axis])
        while x.shape[axis] < node.shape[axis]:  # By doubling, where a list of indices would be too long.
            x = node.concat([x, node.slice(x, axis, 0, min(x.shape[axis], node.shape[axis] - x.shape[axis]))], axis)
    return x


@imports("GATHER", "T int32 T", types=ANY)
def gather(node: Node) -> Value:
    values, indices = _indexed(node)
    if indices.data is not None:
        rows = node.take(node.reshape(values, (-1, values.shape[2])), 0, _flat_rows(values, indices.data))
        return node.reshape(rows, (*indices.shape, values.shape[2]))
    return node.add(Gather, (*indices.shape, values.shape[2]), values.dtype, values, indices)


@imports("SCATTER", "T int32 T T", types=ANY)
def scatter(node: Node) -> Value:
    (values, indices), updates = _indexed(node), node.input(2)
    node.require(updates.shape == (*indices.shape, values.shape[2]), "its updates must have the shape [N, W, C]")
    node.require(indices.shape[1] <= values.shape[1], "it must not have more indices than rows")
    if indices.data is None:
        return node.add(Scatter, values.shape, values.dtype, values, indices, updates)
    sources = np.arange(values.shape[0] * values.shape[1])
    sources[_flat_rows(values, indices.data)] = len(sources) + np.arange(indices.size)
    rows = node.concat([node.reshape(part, (-1, values.shape[2])) for part in (values, updates)], 0)
    return node.reshape(node.take(rows, 0, sources), values.shape)


def _flat_rows(values: Value, indices: Array) -> Array:
    rows: Array = indices + values.shape[1] * np.arange(len(indices))[:, None]
    return rows.ravel()


def _indexed(node: Node) -> tuple[Value, Value]:
    node.require_ranks(3, 2)
    values, indices = node.input(0), node.input(1)
    node.require(values.shape[0] == indices.shape[0], "its values and indices must have one batch size")
    return values, node.bounded(indices, values.shape[1], "indices")


@imports("RESIZE", *(f"T shape shape shape {output}" for output in ("T", "int32", "int48")), types="int8 int16")
def resize(node: Node) -> Value:
    node.require_ranks(4)
    x, mode = node.input(), node.attributes["mode"]
    node.require(mode != "unknown", "it must have a mode")
    source = node.inputs[0].type
    wanted = source if mode == "NEAREST_NEIGHBOR" else "int32" if source == "int8" else "int48"
    node.require(node.output.type == wanted, f"its output must be {wanted}")
    node.require(max((*x.shape[1:3], *node.shape[1:3])) < 16384, "its heights and widths must be under 16,384")
    scale, offsets, borders = node.sizes(1, "scale", 4), node.sizes(2, "offset", 2), node.sizes(3, "border", 2)
    axes = list(zip(x.shape[1:3], scale[::2], scale[1::2], offsets, borders))
    sizes = []
    for size, up, down, offset, border in axes:
        node.require(0 < up <= 2048 and 0 < down < 16 * up, f"its scale {up}/{down} is out of range")
        node.require(-up <= offset < 16 * up and -16 * up <= border < up, "an offset or a border is out of range")
        steps, rest = divmod((size - 1) * up - offset + border, down)
        node.require(not rest, "its scale, offset and border must give a whole size")
        sizes.append(steps + 1)
    node.require_shape((x.shape[0], *sizes, x.shape[3]))

    taps = []
    for (size, up, down, offset, _), count in zip(axes, sizes):
        whole, part = np.divmod(np.arange(count) * down + offset, up)
        taps.append(Taps(whole.clip(0, size - 1), (whole + 1).clip(0, size - 1), up - part, part))
    if mode == "BILINEAR":
        return node.add(Interpolate, node.shape, node.dtype, x, taps[0], taps[1], Stage.of(node.dtype))
    for axis, (low, high, low_weight, high_weight) in enumerate(taps, 1):
        nearest = np.where(high_weight >= low_weight, high, low)
        if not np.array_equal(nearest, np.arange(x.shape[axis])):
            x = node.take(x, axis, nearest)
    return x
