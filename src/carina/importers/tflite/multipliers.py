"""How TFLite turns real scales into integer multipliers and clamps."""

import math
from typing import Final

import numpy as np

from carina.importers.tflite.call import Call, Operand
from carina.importers.tflite.limits import ACTIVATION, SCALE_RATIO
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT64, UINT8, Array, value_range

NOTHING: Final = Scale(0, 31, Rounding.DOUBLE)
# The real bounds of each fused activation, by its number in the schema.
FUSED_BOUNDS: Final = {0: (None, None), 1: (0.0, None), 2: (-1.0, 1.0), 3: (0.0, 6.0)}


def single(value: float) -> float:
    """Rounds to float32. After one operation on two float32 values, that equals float32 arithmetic."""
    return float(np.float32(value))


def nearest(value: float) -> int:
    """Ties go away from zero."""
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


def nearest_each(values: Array) -> Array:
    """Ties go away from zero. Float32 is widened first, so that adding a half is exact."""
    wide = values.astype(np.float64)
    rounded: Array = np.trunc(wide + np.copysign(0.5, wide))
    return rounded


def scale_of(ratio: float, lift: int = 0, below: float = 2.0**30) -> Scale:
    if not abs(ratio) < below:
        raise SCALE_RATIO.refusal(f"it scales by {ratio:g}")
    fraction, exponent = math.frexp(ratio)
    multiplier = nearest(fraction * 2.0**31)
    if multiplier == 1 << 31:
        multiplier, exponent = 1 << 30, exponent + 1
    return NOTHING if exponent < -31 or not ratio else Scale(multiplier, 31 - exponent, Rounding.DOUBLE, lift)


def scales_of(ratios: Array) -> tuple[Array, Array]:
    """`scale_of` for many ratios, none negative: the multipliers and the shifts."""
    if not ratios.max() < 2.0**30:
        raise SCALE_RATIO.refusal(f"it scales by {ratios.max():g}")
    fractions, exponents = np.frexp(ratios)
    multipliers = (fractions * 2.0**31 + 0.5).astype(INT64)
    carries = multipliers >> 31
    multipliers >>= carries
    shifts = 31 - exponents - carries
    if shifts.max() > 62:
        multipliers[shifts > 62], shifts[shifts > 62] = NOTHING[:2]
    return multipliers, shifts


def for_wide_sums(stage: Stage) -> Stage:
    """With 64-bit sums TFLite keeps 15 bits of each multiplier, and rounds once."""
    if stage.shifts.min() < 24:
        raise SCALE_RATIO.refusal("it scales a 64-bit sum by 128 or more")
    multipliers = np.minimum((stage.multipliers + (1 << 15)) >> 16, 32767)
    return Stage(multipliers, stage.shifts - 16, Rounding.NATURAL, stage.zero, stage.low, stage.high)


def product_ratio(a: float, b: float, y: Operand) -> float:
    """a * b / the result's scale. The only uint8 kernels are LiteRT's, which work it out in float32."""
    return single(single(a * b) / y.scale) if y.dtype == UINT8 else a * b / y.scale


def quantised_bounds(y: Operand, low: float | None, high: float | None) -> tuple[int, int]:
    least, greatest = value_range(y.dtype)

    def stored(bound: float) -> int:
        steps = max(-(2.0**31), min(2.0**31, bound / y.scale)) if y.scale else bound
        return max(least, min(greatest, y.zero + nearest(single(steps))))

    return least if low is None else stored(low), greatest if high is None else stored(high)


def fused_clamp(call: Call, y: Operand) -> tuple[int, int]:
    if (bounds := FUSED_BOUNDS.get(call.option("fusedActivationFunction"))) is None:
        raise ACTIVATION.refusal("it has a fused TANH or SIGN_BIT")
    return quantised_bounds(y, *bounds)


def output_stage(call: Call, y: Operand, scale: Scale) -> Stage:
    return Stage.of(y.dtype, scale, y.zero, fused_clamp(call, y))
