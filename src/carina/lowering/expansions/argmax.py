"""The position of a maximum, found as the maximum of keys that hold positions."""

from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import ArgMax, BinaryKind, Conv, Fold
from carina.lowering.expansions.arithmetic import MOST_DENSE_CHANNELS, along
from carina.lowering.expansions.reduce import smooth_size
from carina.numerics.scaling import Stage
from carina.numerics.types import INT8, INT16, INT32, INT64
from carina.numerics.window import POINT

_SEGMENT: Final = 128  # A 16-bit table is linear over this many inputs, so it can give an input's low seven bits.


def expand_argmax(op: ArgMax, builder: GraphBuilder) -> Value:
    x, axis = op.input, op.axis
    count = x.shape[axis]
    if x.dtype.itemsize == 1 and count <= _SEGMENT and set(x.shape[axis + 1 :]) <= {1}:
        return builder.rescale(_in_one_pass(builder, x, count), op.result.dtype)
    dtype = INT16 if count < 1 << 15 else INT32
    greatest = builder.reduce(Fold.MAX, x, [axis], x.dtype)
    marks = INT16 if dtype == INT16 else INT8
    hits = builder.binary(BinaryKind.SUB, x, greatest, marks, Stage.of(marks, zero=1, clamp=(0, 1)))
    keys = builder.binary(BinaryKind.MUL, hits, along(count - np.arange(count), axis, len(x.shape), dtype), dtype)
    first = builder.reduce(Fold.MAX, keys, [axis], dtype)
    if op.result.dtype == INT64:
        return builder.rescale(builder.binary(BinaryKind.SUB, count, first, dtype), INT64)
    return builder.binary(BinaryKind.SUB, count, first, op.result.dtype)


def _in_one_pass(builder: GraphBuilder, x: Value, count: int) -> Value:
    """Each key is the element, followed by seven bits that count down along the last axis."""
    image = x if len(x.shape) == 4 and x.shape[3] == count else builder.reshape(x, (1, 1, -1, count))
    if count <= MOST_DENSE_CHANNELS:  # Repeating some keys is free here, and gives a count that pools well.
        channels, groups = np.arange(smooth_size(count)) % count, 1
        weights = _SEGMENT * np.eye(count, dtype=INT16)[channels][:, None, None]
    else:
        channels, groups = np.arange(count, dtype=INT64), count
        weights = np.full((count, 1, 1, 1), _SEGMENT, INT16)
    fields = 0, weights, _SEGMENT - 1 - channels, POINT, groups, Stage.of(INT16)
    keys = builder.add(Conv, (*image.shape[:3], len(channels)), INT16, image, *fields)
    positions = np.tile(np.arange(_SEGMENT - 1, -1, -1, dtype=INT16), 65536 // _SEGMENT)
    return builder.lookup(builder.reduce(Fold.MAX, keys, [3], INT16), positions)
