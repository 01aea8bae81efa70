"""Exact element-for-element arithmetic, with NumPy's broadcasting."""

from collections.abc import Callable
from functools import partial
from typing import Final, TypeAlias

import numpy as np

from carina.numerics.fixed_point import apply_stage, finish, slabs, store
from carina.numerics.scaling import UNIT, Scale, Stage
from carina.numerics.stage_loops import Finisher, look_up
from carina.numerics.types import INT32, INT64, Array, DType, value_range

Function: TypeAlias = Callable[[Array, Array], Array]

_UNSIGNED: Final[dict[int, DType]] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def lookup(x: Array, table: Array) -> Array:
    """table[x - the least value of its type], for 8- or 16-bit x."""
    found = np.empty(x.shape, table.dtype)
    entry = _UNSIGNED[table.itemsize]
    flip = len(table) // 2 if x.dtype.kind == "i" else 0
    look_up(x.ravel().view(_UNSIGNED[x.itemsize]), flip, table.ravel().view(entry), found.reshape(-1).view(entry))
    return found


def all_values(dtype: DType) -> Array:
    """Every value of an 8- or 16-bit type, in the order of a table."""
    least, greatest = value_range(dtype)
    return np.arange(least, greatest + 1).astype(dtype)


class Operand:
    """scale(x - zero) for elements of one type."""

    def __init__(self, dtype: DType, zero: int = 0, scale: Scale = UNIT) -> None:
        self._dtype, self._zero, self._scale = dtype, zero, scale
        least, greatest = value_range(dtype)
        self.bound = (max(zero - least, greatest - zero) * abs(scale.multiplier) << scale.lift >> scale.shift) + 1

    def reader(self, wide: DType) -> Callable[[Array], Array]:
        """A function from elements to their scaled values, as `wide`."""
        zero, (multiplier, shift, _, lift) = self._zero, self._scale
        factor, remainder = divmod(multiplier << lift, 1 << shift)
        if (factor, remainder) == (1, 0):
            return lambda x: np.subtract(x, zero, dtype=wide) if zero else x.astype(wide, copy=False)
        stage = Stage.of(wide, self._scale)
        if self._dtype.itemsize == 1 and self._dtype.kind != "b":
            return partial(lookup, table=apply_stage(all_values(self._dtype), stage, wide, zero))
        return partial(finish, Finisher(stage, np.array([-zero], INT64)), dtype=wide)


class Combination:
    """stage(function(a, b)), prepared."""

    def __init__(self, function: Function, a: Operand, b: Operand, stage: Stage, dtype: DType) -> None:
        if function is np.multiply:
            bound = a.bound * b.bound
        else:
            bound = a.bound + b.bound if function in (np.add, np.subtract, np.minimum, np.maximum) else 1 << 63
        wide = INT32 if bound < 1 << 31 else INT64
        self._function, self._read_a, self._read_b = function, a.reader(wide), b.reader(wide)
        self._finisher, self._dtype = Finisher(stage, np.zeros(1, INT64)), dtype

    def __call__(self, a: Array, b: Array) -> Array:
        shape = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
        result = np.empty(shape, self._dtype)
        first = 0
        for slab in slabs(shape):
            values = self._function(self._read_a(_part(a, slab, shape)), self._read_b(_part(b, slab, shape)))
            store(self._finisher, values, result, first)
            first += values.size
        return result


def _part(x: Array, slab: tuple[slice, ...], shape: tuple[int, ...]) -> Array:
    if x.ndim < max(1, len(shape)):
        x = x.reshape((1,) * (max(1, len(shape)) - x.ndim) + x.shape)
    return x[tuple(cut if size > 1 else slice(None) for cut, size in zip(slab, x.shape))] if slab else x


def combine(
    function: Function,
    a: Array,
    b: Array,
    stage: Stage,
    dtype: DType,
    a_zero: int = 0,
    b_zero: int = 0,
    a_scale: Scale = UNIT,
    b_scale: Scale = UNIT,
) -> Array:
    """stage(function(a_scale(a - a_zero), b_scale(b - b_zero)))."""
    operands = Operand(a.dtype, a_zero, a_scale), Operand(b.dtype, b_zero, b_scale)
    return Combination(function, *operands, stage, dtype)(a, b)


add: Final = partial(combine, np.add)
subtract: Final = partial(combine, np.subtract)
multiply: Final = partial(combine, np.multiply)
minimum: Final = partial(combine, np.minimum)
maximum: Final = partial(combine, np.maximum)
