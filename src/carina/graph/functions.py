"""What each Graph operation computes, as a function of its input arrays, with all that is constant worked out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Final, TypeAlias, TypeVar

import numpy as np

from carina.errors import InvalidInput
from carina.graph import ops
from carina.graph.ir import Op
from carina.graph.ops import BinaryKind, Fold, UnaryKind
from carina.numerics import activations, elementwise, pooling
from carina.numerics.bands import sum_type
from carina.numerics.convolution import Convolution, TransposedConvolution
from carina.numerics.elementwise import Combination, Operand, Tabulated, all_values, lookup
from carina.numerics.fixed_point import (
    apply_scale,
    apply_stage,
    divide_to_nearest,
    finish,
    leading_zeros,
    shift_left,
    shift_right,
    slabs,
    store,
)
from carina.numerics.stage_loops import Finisher
from carina.numerics.types import INT32, INT64, Array, value_range

Function: TypeAlias = Callable[..., Array]
_Maker = TypeVar("_Maker", bound=Callable[[Any], Function])

_MAKERS: Final[dict[type[Op], Callable[[Any], Function]]] = {}


def function_of(op: Op) -> Function:
    if not op.result.size:
        return lambda *_: np.empty(op.result.shape, op.result.dtype)
    return _MAKERS[type(op)](op)


def _computes(kind: type[Op]) -> Callable[[_Maker], _Maker]:
    def register(maker: _Maker) -> _Maker:
        _MAKERS[kind] = maker
        return maker

    return register


def _size(op: Op) -> tuple[int, int]:
    return op.result.shape[1], op.result.shape[2]


def _finishing(op: ops.MatMul | ops.Reduce | ops.Rescale | ops.Unary | ops.Interpolate, bias: int = 0) -> Function:
    return partial(finish, Finisher(op.stage, np.array([bias], INT64)), dtype=op.result.dtype)


@_computes(ops.Conv)
def _conv(op: ops.Conv) -> Function:
    run, size = Convolution(op.weights, op.bias, op.stage, op.groups).run, _size(op)
    return lambda x: run(x, op.input_zero, op.window, size, op.result.dtype)


@_computes(ops.TransposeConv)
def _transpose_conv(op: ops.TransposeConv) -> Function:
    run = TransposedConvolution(op.weights, op.bias, op.stage, op.strides).run
    return lambda x: run(x, op.input_zero, op.crop, _size(op), op.result.dtype)


@_computes(ops.MatMul)
def _matmul(op: ops.MatMul) -> Function:
    weight_sum = Operand(op.b.dtype, op.b_zero).bound * op.a.shape[-1]
    wide, done = sum_type(op.a.dtype, op.a_zero, weight_sum, weight_sum), _finishing(op)
    return lambda a, b: done(np.subtract(a, op.a_zero, dtype=wide) @ np.subtract(b, op.b_zero, dtype=wide))


@_computes(ops.Pool)
def _pool(op: ops.Pool) -> Function:
    pools = {Fold.SUM: pooling.sum_pool, Fold.MAX: pooling.max_pool, Fold.MIN: pooling.min_pool}
    pool = pools.get(op.fold, pooling.average_pool)
    return lambda x: pool(x, op.input_zero, op.window, _size(op), op.stage, op.result.dtype)


@_computes(ops.Reduce)
def _reduce(op: ops.Reduce) -> Function:
    if op.fold in (Fold.MAX, Fold.MIN):
        extreme, done = np.maximum if op.fold is Fold.MAX else np.minimum, _finishing(op, -op.input_zero)
        return lambda x: done(extreme.reduce(x, op.axes, keepdims=True))
    count = math.prod(op.input.shape[axis] for axis in op.axes)
    wide = INT32 if count * Operand(op.input.dtype).bound < 1 << 31 else INT64
    total = partial(np.add.reduce, axis=op.axes, dtype=wide, keepdims=True)
    if op.fold is Fold.SUM:
        done = _finishing(op, -op.input_zero * count)
        return lambda x: done(total(x))
    done = _finishing(op)
    return lambda x: done(divide_to_nearest(total(x).astype(INT64) - op.input_zero * count, max(count, 1)))


@_computes(ops.ArgMax)
def _arg_max(op: ops.ArgMax) -> Function:
    return lambda x: x.argmax(op.axis, keepdims=True).astype(op.result.dtype)


_UFUNCS: Final[dict[BinaryKind, elementwise.Function]] = {
    BinaryKind.ADD: np.add,
    BinaryKind.SUB: np.subtract,
    BinaryKind.MUL: np.multiply,
    BinaryKind.MIN: np.minimum,
    BinaryKind.MAX: np.maximum,
    BinaryKind.SHIFT_LEFT: shift_left,
    BinaryKind.EQUAL: np.equal,
    BinaryKind.GREATER: np.greater,
    BinaryKind.GREATER_EQUAL: np.greater_equal,
    BinaryKind.AND: np.bitwise_and,
    BinaryKind.OR: np.bitwise_or,
    BinaryKind.XOR: np.bitwise_xor,
}


@_computes(ops.Binary)
def _binary(op: ops.Binary) -> Function:
    def shift_bits(a: Array, b: Array) -> Array:
        unsigned = a.astype(f"u{op.a.dtype.itemsize}").astype(np.uint64)
        return np.asarray(unsigned >> np.clip(b, 0, 63).astype(np.uint64)).astype(op.a.dtype)

    def divide(a: Array, b: Array) -> Array:
        if not b.all():
            raise InvalidInput(f"{op.origin} divides by zero")
        return np.asarray((a - np.fmod(a, b)) // b)

    if op.kind is BinaryKind.SHIFT_RIGHT:
        function: elementwise.Function = partial(shift_right, rounding=op.stage.rounding)
    else:
        function = _UFUNCS.get(op.kind, divide if op.kind is BinaryKind.DIVIDE else shift_bits)
    a, b = Operand(op.a.dtype, op.a_zero, op.a_scale), Operand(op.b.dtype, op.b_zero, op.b_scale)
    return Combination(function, a, b, op.stage, op.result.dtype)


def _pointwise(op: ops.Unary | ops.Squash, function: Function, per_channel: bool = False) -> Function:
    """Uses a table where that is less work, and otherwise keeps the temporaries small."""
    dtype = op.input.dtype
    if not per_channel and dtype.kind != "b" and dtype.itemsize <= 2 and (dtype.itemsize == 1 or op.input.size > 4096):
        return partial(lookup, table=function(all_values(dtype)))

    def by_rows(x: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1] if per_channel else 1)
        parts = [function(rows[slab]) for slab in slabs(rows.shape[:1], max(1, (1 << 15) // rows.shape[1]))]
        return np.concatenate(parts).reshape(x.shape)

    return by_rows


@_computes(ops.Unary)
def _unary(op: ops.Unary) -> Function:
    done = _finishing(op)

    def function(x: Array) -> Array:
        wide = x.astype(INT64) - op.input_zero
        if op.kind is UnaryKind.WRAP:
            return done(wide.astype(op.result.dtype))
        return done(np.abs(wide) if op.kind is UnaryKind.ABS else leading_zeros(wide))

    return _pointwise(op, function, len(op.stage.shifts) > 1)


@_computes(ops.Rescale)
def _rescale(op: ops.Rescale) -> Function:
    return _finishing(op, -op.input_zero)


@_computes(ops.Lookup)
def _lookup(op: ops.Lookup) -> Function:
    return partial(lookup, table=op.table)


@_computes(ops.Squash)
def _squash(op: ops.Squash) -> Function:
    return _pointwise(op, lambda x: activations.squash(apply_scale(x, op.scale), op.tanh))


@_computes(ops.Prelu)
def _prelu(op: ops.Prelu) -> Function:
    x_operand, alpha_operand = Operand(op.input.dtype, op.input_zero), Operand(op.alpha.dtype, op.alpha_zero)
    negative = Combination(np.multiply, x_operand, alpha_operand, op.negative, op.result.dtype)

    def function(x: Array, alpha: Array) -> Array:
        x = np.broadcast_to(x, np.broadcast_shapes(x.shape, alpha.shape))
        below, above = negative(x, alpha), apply_stage(x, op.positive, op.result.dtype, op.input_zero)
        # Selecting by arithmetic, which wraps harmlessly, is far quicker than `where` on unpredictable signs.
        return np.asarray(below + (above - below) * (x >= op.input_zero))

    return Tabulated(function) if len(op.positive.shifts) == len(op.negative.shifts) == 1 else function


@_computes(ops.Select)
def _select(op: ops.Select) -> Function:
    return lambda condition, a, b: np.asarray(np.where(condition != 0, a, b), op.result.dtype)


@_computes(ops.Softmax)
def _softmax(op: ops.Softmax) -> Function:
    return lambda x: activations.softmax(x, op.exponentials, op.result.dtype)


@_computes(ops.Interpolate)
def _interpolate(op: ops.Interpolate) -> Function:
    gains = [int((np.abs(taps.low_weight) + np.abs(taps.high_weight)).max()) for taps in (op.rows, op.columns)]
    wide = INT32 if math.prod(gains) * max(map(abs, value_range(op.input.dtype))) < 1 << 31 else INT64
    finisher = Finisher(op.stage, np.zeros(1, INT64))
    batch, height, width, channels = op.result.shape
    left, right = (np.repeat(weight.astype(wide), channels).reshape(width, channels) for weight in op.columns[2:])
    upper, lower = (weight.astype(wide)[:, None, None] for weight in op.rows[2:])

    step = max(1, (1 << 16) // (max(width, op.input.shape[2]) * channels))
    bands = [slice(row, row + step) for row in range(0, height, step)]
    # Each input row that a band needs is mixed along its length just once.
    needs = [np.unique(np.stack([op.rows.low[rows], op.rows.high[rows]]), return_inverse=True) for rows in bands]

    def function(x: Array) -> Array:
        result = np.empty(op.result.shape, op.result.dtype)
        for image in range(batch):
            for rows, (needed, places) in zip(bands, needs):
                source, (above, below) = x[image, needed], places.reshape(2, -1)
                mixed = source.take(op.columns.low, 1) * left + source.take(op.columns.high, 1) * right
                sums = mixed[above] * upper[rows] + mixed[below] * lower[rows]
                store(finisher, sums, result, (image * height + rows.start) * width * channels)
        return result

    return function


@_computes(ops.Reshape)
def _reshape(op: ops.Reshape) -> Function:
    return lambda x: x.reshape(op.result.shape)


@_computes(ops.Transpose)
def _transpose(op: ops.Transpose) -> Function:
    return lambda x: x.transpose(op.axes)


@_computes(ops.Slice)
def _slice(op: ops.Slice) -> Function:
    stops = (start + count * step for start, count, step in zip(op.starts, op.result.shape, op.steps))
    index = tuple(
        slice(start, stop if stop >= 0 else None, step) for start, stop, step in zip(op.starts, stops, op.steps)
    )
    return lambda x: x[(*index, ...)]


@_computes(ops.Take)
def _take(op: ops.Take) -> Function:
    return lambda x: x.take(op.indices, op.axis)


@_computes(ops.Concat)
def _concat(op: ops.Concat) -> Function:
    return lambda *parts: np.concatenate(parts, op.axis)


@_computes(ops.Pad)
def _pad(op: ops.Pad) -> Function:
    inside = tuple(slice(before, before + size) for before, size in zip(op.before, op.input.shape))

    def function(x: Array) -> Array:
        result = np.full(op.result.shape, op.value, op.result.dtype)
        result[inside] = x
        return result

    return function


def _positions(op: ops.Gather | ops.Scatter, indices: Array) -> tuple[Array, Array]:
    count = op.values.shape[1]
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise InvalidInput(f"{op.origin} has an index outside 0 to {count - 1}")
    return np.arange(len(indices))[:, None], indices


@_computes(ops.Gather)
def _gather(op: ops.Gather) -> Function:
    return lambda values, indices: values[_positions(op, indices)]


@_computes(ops.Scatter)
def _scatter(op: ops.Scatter) -> Function:
    def function(values: Array, indices: Array, updates: Array) -> Array:
        result = values.copy()
        result[_positions(op, indices)] = updates
        return result

    return function
