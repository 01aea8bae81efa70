"""The definitions of rounding and of windows, in Python's unbounded integers, to test the quick versions against."""

from fractions import Fraction
from math import floor, trunc

import numpy as np

from carina.numerics.scaling import Rounding


def nearest_away(fraction):
    return trunc(fraction + (Fraction(1, 2) if fraction >= 0 else Fraction(-1, 2)))


def scaled(value, multiplier, shift, rounding):
    product = int(value) * int(multiplier)
    exact = Fraction(product, 2 ** int(shift))
    if rounding is Rounding.DOUBLE and shift > 31:
        return nearest_away(Fraction(floor(Fraction(product, 2**31) + Fraction(1, 2)), 2 ** (int(shift) - 31)))
    rounders = {Rounding.AWAY: nearest_away, Rounding.FLOOR: floor, Rounding.TRUNCATE: trunc}
    return rounders[rounding](exact) if rounding in rounders else floor(exact + Fraction(1, 2))


def staged(values, stage):
    def one(value, multiplier, shift):
        return min(max(scaled(value, multiplier, shift, stage.rounding) + stage.zero, stage.low), stage.high)

    return np.frompyfunc(one, 3, 1)(values, stage.multipliers, stage.shifts).astype(np.int64)


def windows(x, zero, window, size):
    """[N, rows, columns, row taps, column taps, C] of x - zero, masked where it is padding."""
    rows, columns = (
        np.add.outer(np.arange(count) * axis.stride, np.arange(axis.taps) * axis.dilation) - axis.before
        for axis, count in zip(window, size)
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    outside = (rows < 0) | (rows >= x.shape[1]) | (columns < 0) | (columns >= x.shape[2])
    values = x[:, rows % x.shape[1], columns % x.shape[2]].astype(np.int64) - zero
    return np.ma.array(values, mask=np.broadcast_to(outside[None, ..., None], values.shape))
