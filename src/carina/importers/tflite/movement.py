"""Operators that only move elements by a fixed pattern: reshaping, slicing, joining, padding and repeating."""

import math
from collections.abc import Sequence

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.graph.ops import Pad, Slice
from carina.importers.tflite.call import ANY_TYPE, Call, Operand, describe, imports, with_one_scale
from carina.importers.tflite.limits import SAME_QUANTISATION
from carina.importers.tflite.multipliers import nearest_each
from carina.numerics.types import INT8, UINT8, Shape, value_range


def like_output(call: Call, x: Value) -> Value:
    """For kernels that see only a run of elements."""
    y = call.output()
    if x.size != y.value.size:
        raise call.invalid(f"has {x.size:,} elements for {describe(y.tensor)}")
    return call.reshape(x, y.shape)


def expect_shape(call: Call, shape: Sequence[int]) -> None:
    """Holds parameters to the declared result before anything of that size is built."""
    y = call.output()
    if [size for size in shape if size != 1] != [size for size in y.shape if size != 1]:
        raise call.invalid(f"makes the shape {list(shape)}, but its result is {describe(y.tensor)}")


def broadcast(call: Call, x: Value, shape: Shape) -> Value:
    x = call.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    for axis in reversed(range(len(shape))):
        if x.shape[axis] != shape[axis]:
            x = call.take(x, axis, np.zeros(shape[axis], np.int64))
    return x


def select_ranges(call: Call, x: Value, ranges: Sequence[range]) -> Value:
    shape = tuple(len(span) for span in ranges)
    if 0 in shape:
        raise call.invalid(f"selects nothing, but its result is {describe(call.output().tensor)}")
    steps = tuple(span.step if len(span) > 1 else 1 for span in ranges)
    if shape == x.shape and max(steps) == min(steps) == 1:
        return x
    return call.add(Slice, shape, x.dtype, x, tuple(span.start for span in ranges), steps)


def padded(call: Call, x: Value, amounts: Sequence[tuple[int, int]], value: int) -> Value:
    shape = tuple(size + before + after for size, (before, after) in zip(x.shape, amounts))
    return x if shape == x.shape else call.add(Pad, shape, x.dtype, x, tuple(before for before, _ in amounts), value)


def amounts_of(call: Call, slot: int, axes: int) -> list[tuple[int, int]]:
    """Elements before and after, for each axis."""
    numbers = call.integers(slot, 2 * axes)
    if min(numbers, default=0) < 0:
        raise call.invalid(f"has the negative margins {numbers}")
    return list(zip(numbers[::2], numbers[1::2]))


def padding_value(call: Call) -> int:
    y = call.output()
    return with_one_scale(y).zero if y.zero and y.dtype.itemsize < 4 else 0


@imports("RESHAPE", "SQUEEZE", "EXPAND_DIMS", types=ANY_TYPE)
def reshape(call: Call) -> Value:
    return like_output(call, call.input().value)


@imports("TRANSPOSE", types=ANY_TYPE)
def transpose(call: Call) -> Value:
    x = call.input()
    axes = [call.axis(axis, len(x.shape)) for axis in call.integers(1, len(x.shape))]
    if len(set(axes)) != len(axes):
        raise call.invalid(f"has the axes {axes}, which are not a permutation")
    return call.transpose(x.value, axes)


def _parts(call: Call) -> list[Operand]:
    parts = [call.input(slot) for slot in range(len(call.operator.inputs))]
    for part in parts:
        call.require_type(part, call.output().dtype)
    return parts


@imports("CONCATENATION", types=ANY_TYPE, limits=(SAME_QUANTISATION,))
def concatenate(call: Call) -> Value:
    parts = [part for part in _parts(call) if part.value.size] or _parts(call)
    shape = parts[0].value.shape
    axis = call.axis(call.option("axis"), len(shape))
    for part in parts:
        other = part.value.shape
        if len(other) != len(shape) or other[:axis] + other[axis + 1 :] != shape[:axis] + shape[axis + 1 :]:
            raise call.invalid(f"cannot join {describe(parts[0].tensor)} and {describe(part.tensor)} along axis {axis}")
    y = call.output()
    return call.concat([x.value if x[2:] == y[2:] else _requantised(call, x, y) for x in parts], axis)


def _requantised(call: Call, x: Operand, y: Operand) -> Value:
    if x.dtype == INT8 and x.scale and y.scale:
        raise SAME_QUANTISATION.refusal(f"{describe(x.tensor)} is quantised otherwise")
    if x.dtype != UINT8:
        return x.value
    ratio = np.float32(with_one_scale(x).scale) * (np.float32(1) / np.float32(call.quantised_output(UINT8).scale))
    reals = np.arange(256, dtype=np.float32) * ratio + np.float32(-x.zero) * ratio
    return call.lookup(x.value, np.clip(nearest_each(reals) + y.zero, *value_range(UINT8)).astype(UINT8))


@imports("PACK", types=ANY_TYPE)
def pack(call: Call) -> Value:
    parts = _parts(call)
    shape = parts[0].shape
    axis = call.axis(call.option("axis"), len(shape) + 1)
    for part in parts:
        if part.shape != shape:
            raise call.invalid(f"cannot stack {describe(parts[0].tensor)} and {describe(part.tensor)}")
    return call.concat([call.reshape(part.value, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


def _cut(call: Call, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if len(sizes) != len(call.operator.outputs) or sum(sizes) != x.shape[axis] or min(sizes) < 1:
        raise call.invalid(f"cannot cut an axis of {x.shape[axis]} into its {len(call.operator.outputs)} results")
    return [call.slice(x, axis, end - size, size) for size, end in zip(sizes, np.cumsum(sizes).tolist())]


@imports("UNPACK", types=ANY_TYPE)
def unpack(call: Call) -> list[Value]:
    x = call.input().value
    return _cut(call, x, call.axis(call.option("axis"), len(x.shape)), [1] * len(call.operator.outputs))


@imports("SPLIT", types=ANY_TYPE, slot=1)
def split(call: Call) -> list[Value]:
    x, count = call.input(1).value, len(call.operator.outputs)
    axis = call.axis(call.integers(0, 1)[0], len(x.shape))
    return _cut(call, x, axis, [x.shape[axis] // count] * count)


@imports("SPLIT_V", types=ANY_TYPE)
def split_unevenly(call: Call) -> list[Value]:
    # TFLite Micro goes by the results' shapes, not by the list of sizes.
    x = call.input().value
    axis = call.axis(call.integers(2, 1)[0], len(x.shape))
    shapes = [call.output(slot).shape for slot in range(len(call.operator.outputs))]
    return _cut(call, x, axis, [shape[axis] if len(shape) == len(x.shape) else 0 for shape in shapes])


@imports("SLICE", types=ANY_TYPE)
def slice_by_size(call: Call) -> Value:
    x = call.input()
    if not x.shape:
        return x.value
    starts, sizes = call.integers(1, len(x.shape)), call.integers(2, len(x.shape))
    ranges = [range(start, whole if size == -1 else start + size) for start, size, whole in zip(starts, sizes, x.shape)]
    if any(span.start < 0 or span.stop > whole for span, whole in zip(ranges, x.shape)):
        raise call.invalid(f"takes {sizes} elements at {starts}, outside {describe(x.tensor)}")
    return select_ranges(call, x.value, ranges)


@imports("STRIDED_SLICE", types=ANY_TYPE)
def strided_slice(call: Call) -> Value:
    x, starts = call.input().value, call.integers(1)
    stops, steps = call.integers(2, len(starts)), call.integers(3, len(starts))
    from_start, to_end, dots, new, shrink = (
        call.option(f"{name}Mask") for name in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
    )
    named = sum(not (dots | new) >> entry & 1 for entry in range(len(starts)))
    if 0 in steps or named > len(x.shape) or dots & dots - 1:
        raise call.invalid(f"has slices that do not fit {describe(call.input().tensor)}")
    keys: list[slice] = []
    for entry, (start, stop, step) in enumerate(zip(starts, stops, steps)):
        if dots >> entry & 1:
            keys += [slice(None)] * (len(x.shape) - named)
        elif not new >> entry & 1:
            first = None if from_start >> entry & 1 else start
            last = None if to_end >> entry & 1 else stop + start * call.option("offset")
            # A shrunk axis keeps only its first element: a step beyond any axis does that.
            keys.append(slice(first, None, step * x.size) if shrink >> entry & 1 else slice(first, last, step))
    keys += [slice(None)] * (len(x.shape) - len(keys))
    return select_ranges(call, x, [range(size)[key] for size, key in zip(x.shape, keys)])


@imports("REVERSE_V2", types=ANY_TYPE)
def reverse(call: Call) -> Value:
    x = call.input().value
    axes = {call.axis(axis, len(x.shape)) for axis in call.integers(1)}
    return select_ranges(call, x, [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(x.shape)])


@imports("PAD", "PADV2", types=ANY_TYPE)
def pad(call: Call) -> Value:
    x = call.input()
    if call.has(2):
        call.require_type(call.input(2), x.dtype)
    value = call.integers(2, 1)[0] if call.has(2) else padding_value(call)
    return padded(call, x.value, amounts_of(call, 1, len(x.shape)) or [(0, 0)], value)


@imports("MIRROR_PAD", types=ANY_TYPE)
def mirror(call: Call) -> Value:
    x, repeats_edge = call.input().value, call.option("mode") != 0
    for axis, (before, after) in enumerate(amounts_of(call, 1, len(call.input().shape))):
        if max(before, after) >= x.shape[axis] + repeats_edge:
            raise call.invalid(f"mirrors {max(before, after)} elements of an axis of {x.shape[axis]}")
        if before or after:
            positions = np.arange(x.shape[axis])
            x = call.take(x, axis, np.pad(positions, (before, after), "symmetric" if repeats_edge else "reflect"))
    return x


@imports("TILE", types=ANY_TYPE)
def tile(call: Call) -> Value:
    x, counts = call.input().value, call.integers(1, len(call.input().shape))
    expect_shape(call, [size * count for size, count in zip(x.shape, counts)])
    for axis in reversed(range(len(counts))):
        if counts[axis] > 1:
            x = call.take(x, axis, np.tile(np.arange(x.shape[axis]), counts[axis]))
    return x


@imports("BROADCAST_TO", types=ANY_TYPE)
def broadcast_to(call: Call) -> Value:
    x, shape = call.input(), call.output().shape
    if len(x.shape) > len(shape) or any(1 != size != wanted for size, wanted in zip(x.shape[::-1], shape[::-1])):
        raise call.invalid(f"cannot broadcast {describe(x.tensor)} to {list(shape)}")
    return broadcast(call, x.value, shape or (1,))


@imports("FILL", types=ANY_TYPE, slot=1)
def fill(call: Call) -> Value:
    x, y = call.input(1).value, call.output().value
    if x.size != 1:
        raise call.invalid(f"fills with {x.size} values")
    if x.data is not None:
        return constant(np.full(y.shape, x.data.item(), x.dtype))
    return broadcast(call, call.reshape(x, (1,)), y.shape or (1,))


@imports("ZEROS_LIKE", types=ANY_TYPE)
def zeros(call: Call) -> Value:
    y = call.output()
    return constant(np.zeros(y.shape, y.dtype))


@imports("SHAPE", "RANK", types=ANY_TYPE)
def shape_of(call: Call) -> Value:
    shape = call.input().shape
    return constant(np.array(shape if call.operator.kind == "SHAPE" else len(shape)).astype(call.output().dtype))


@imports("BROADCAST_ARGS", types=ANY_TYPE)
def common_shape(call: Call) -> Value:
    a, b = call.integers(0), call.integers(1)
    pairs = list(zip([1] * (len(b) - len(a)) + a, [1] * (len(a) - len(b)) + b))
    return constant(np.array([n if m == 1 else m for m, n in pairs]).astype(call.output().dtype))


def _block(call: Call) -> int:
    if (block := int(call.option("blockSize"))) < 1:
        raise call.invalid(f"has the block size {block}")
    return block


def rearranged(call: Call, x: Value, split: Shape, axes: Shape, shape: Shape) -> Value:
    if math.prod(split) != x.size:
        raise call.invalid(f"cannot cut the shape {list(x.shape)} into whole blocks")
    return call.reshape(call.transpose(call.reshape(x, split), axes), shape)


@imports("DEPTH_TO_SPACE", types=ANY_TYPE)
def depth_to_space(call: Call) -> Value:
    x, block = call.input(0, 4).value, _block(call)
    batch, height, width, depth = x.shape
    split = (batch * height, width, block, depth // block**2 * block)
    return rearranged(call, x, split, (0, 2, 1, 3), (batch, height * block, width * block, depth // block**2))


@imports("SPACE_TO_DEPTH", types=ANY_TYPE)
def space_to_depth(call: Call) -> Value:
    x, block = call.input(0, 4).value, _block(call)
    batch, height, width, depth = x.shape
    split = (batch * (height // block), block, width // block, block * depth)
    return rearranged(call, x, split, (0, 2, 1, 3), (batch, height // block, width // block, depth * block**2))
