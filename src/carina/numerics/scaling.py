"""Fixed-point scaling as data. Every level of the compiler, and the simulator, mean the same by these."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Final, NamedTuple

import numpy as np

from carina.numerics.types import Array, DType, value_range


class Rounding(IntEnum):
    """How P / 2**shift becomes an integer."""

    DOUBLE = 0  # TFLite's doubling high multiply, then its rounding shift. The same as NATURAL up to shift 31.
    NATURAL = 1  # To nearest, ties up.
    AWAY = 2  # To nearest, ties away from zero.
    FLOOR = 3
    TRUNCATE = 4  # Toward zero.


class Scale(NamedTuple):
    """round((value << lift) * multiplier / 2**shift). A TFLite exponent E is the shift 31 - E."""

    multiplier: int
    shift: int
    rounding: Rounding
    lift: int = 0

    @property
    def whole_factor(self) -> int | None:
        """The factor, if it is a whole number, so that nothing is rounded."""
        factor, rest = divmod(self.multiplier << self.lift, 1 << self.shift)
        return None if rest else factor


UNIT: Final = Scale(1, 0, Rounding.NATURAL)


@dataclass(frozen=True, slots=True, eq=False)
class Stage:
    """How an exact result becomes a stored one: scale it, add `zero`, then clamp to `low`..`high` inclusive."""

    multipliers: Array  # int64; one entry, or one for each element of the last axis
    shifts: Array  # int64, as many as `multipliers`
    rounding: Rounding
    zero: int
    low: int
    high: int

    @staticmethod
    def of(dtype: DType, scale: Scale = UNIT, zero: int = 0, clamp: tuple[int, int] | None = None) -> "Stage":
        """One scale for every channel. Without `clamp` it saturates to `dtype`."""
        multipliers, shifts = np.array([[scale.multiplier << scale.lift], [scale.shift]], np.int64)
        return Stage(multipliers, shifts, scale.rounding, zero, *(clamp or value_range(dtype)))

    @property
    def uniform(self) -> Scale | None:
        """The scale, if every channel has the same one."""
        multiplier, shift = int(self.multipliers[0]), int(self.shifts[0])
        if len(self.shifts) > 1 and ((self.multipliers != multiplier).any() or (self.shifts != shift).any()):
            return None
        return Scale(multiplier, shift, self.rounding)

    @property
    def is_unscaled(self) -> bool:
        return bool((self.shifts < 63).all() and (self.multipliers == 1 << self.shifts).all())

    def keeps(self, dtype: DType, input_zero: int = 0) -> bool:
        """Whether every element of `dtype`, less `input_zero`, comes out as it was."""
        least, greatest = value_range(dtype)
        return self.zero == input_zero and self.low <= least and self.high >= greatest and self.is_unscaled
