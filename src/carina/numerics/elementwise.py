"""Exact element-for-element arithmetic, with NumPy's broadcasting."""

from collections.abc import Callable
from functools import partial
from typing import Final, TypeAlias

import numpy as np

from carina.numerics.fixed_point import apply_stage, finish, slabs, store
from carina.numerics.scaling import UNIT, Scale, Stage
from carina.numerics.stage_loops import Finisher, look_up
from carina.numerics.types import INT32, INT64, UINT8, UINT16, Array, DType, value_range

Function: TypeAlias = Callable[[Array, Array], Array]

_BOUNDED: Final = (np.add, np.subtract, np.multiply, np.minimum, np.maximum)
_PAIRS: Final = 1 << 16
_SLAB: Final = 1 << 15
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


class Tabulated:
    """A function of two elements. For bytes it turns to a table of all pairs, once that would have been less work."""

    def __init__(self, function: Function) -> None:
        self._function, self._work = function, 0
        self._tables: dict[tuple[DType, DType], Array] = {}

    def __call__(self, a: Array, b: Array) -> Array:
        if (table := self._tables.get((a.dtype, b.dtype))) is None:
            self._work += max(a.size, b.size) + _PAIRS // 16  # A call has a cost of its own.
            if self._work < 2 * _PAIRS or not {a.dtype.char, b.dtype.char} <= {"b", "B"}:
                return self._function(a, b)
            patterns = np.arange(256, dtype=UINT8)
            table = self._function(patterns.view(a.dtype)[:, None], patterns.view(b.dtype)).ravel()
            self._tables[a.dtype, b.dtype] = table
        if (a.size if a.shape == b.shape else a.size * b.size) <= _PAIRS:
            return _paired(a, b, table)
        result = np.empty(shape := np.broadcast_shapes(a.shape, b.shape), table.dtype)
        for slab in slabs(shape, _PAIRS):
            result[slab] = _paired(_part(a, slab, shape), _part(b, slab, shape), table)
        return result


def _paired(a: Array, b: Array, table: Array) -> Array:
    return lookup(np.asarray(a.view(UINT8).astype(UINT16) << 8 | b.view(UINT8)), table)


class Combination:
    """stage(function(a, b)), prepared."""

    def __init__(self, function: Function, a: Operand, b: Operand, stage: Stage, dtype: DType) -> None:
        bound = a.bound * b.bound if function is np.multiply else a.bound + b.bound
        wide = INT32 if function in _BOUNDED and bound < 1 << 31 else INT64
        self._function, self._read_a, self._read_b = function, a.reader(wide), b.reader(wide)
        self._finisher, self._dtype = Finisher(stage, np.zeros(1, INT64)), dtype
        total = function in _BOUNDED and len(stage.shifts) == 1  # It has a value for every pair, in every channel.
        self._run = Tabulated(self._compute) if total else self._compute

    def __call__(self, a: Array, b: Array) -> Array:
        return self._run(a, b)

    def _compute(self, a: Array, b: Array) -> Array:
        if (a.size if a.shape == b.shape else a.size * b.size) <= _SLAB:
            return finish(self._finisher, self._function(self._read_a(a), self._read_b(b)), self._dtype)
        result = np.empty(shape := np.broadcast_shapes(a.shape, b.shape), self._dtype)
        first = 0
        for slab in slabs(shape, _SLAB):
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
