"""The fixed-point exponential, sigmoid and tanh that TFLite's integer kernels are defined by, on int64 arrays.

`bits` is the number of fraction bits of a result: 31, or 15 for the 16-bit forms.
"""

import math

import numpy as np

from carina.numerics.types import Array


def high_product(a: Array, b: Array | int, bits: int) -> Array:
    product: Array = np.minimum((a * b + (1 << bits - 1)) >> bits, (1 << bits) - 1)
    return product


def shift_away(values: Array, amount: int) -> Array:
    """A right shift that rounds ties away from zero."""
    return (values + ((1 << amount - 1) - (values < 0))) >> amount if amount else values


def saturated(values: Array, bits: int) -> Array:
    return np.minimum(np.maximum(values, -(1 << bits)), (1 << bits) - 1)


def _constant(real: float, bits: int) -> int:
    """The 16-bit constants are rounded from the 32-bit ones."""
    return int(shift_away(np.array(round(real * 2**31)), 31 - bits))


def exponential(values: Array, integer_bits: int, bits: int = 31) -> Array:
    """e**x for x <= 0: a polynomial about -1/8 for the remainder modulo 1/4, times a factor for each higher bit."""
    fraction_bits = bits - integer_bits
    quarter = 1 << fraction_bits - 2
    remainder = (values & quarter - 1) - quarter
    x = (remainder << integer_bits) + (1 << bits - 3)
    square = high_product(x, x, bits)
    higher = shift_away(high_product(square, square, bits), 2) + high_product(square, x, bits)
    series = x + shift_away(high_product(higher, _constant(1 / 3, bits), bits) + square, 1)
    centre = _constant(math.exp(-1 / 8), bits)
    result = np.minimum(centre + high_product(series, centre, bits), (1 << bits) - 1)
    whole = remainder - values
    for power in range(-2, min(integer_bits, 5)):
        factor = _constant(math.exp(-(2.0**power)), bits)
        result = np.where(whole >> fraction_bits + power & 1, high_product(result, factor, bits), result)
    if integer_bits > 5:
        result = np.where(values < -(32 << fraction_bits), 0, result)
    return np.where(values == 0, (1 << bits) - 1, result)


def _twice_reciprocal(values: Array, bits: int) -> Array:
    """2 / (1 + x) with two integer bits, by three Newton steps."""
    half = (values + (1 << bits)) >> 1
    estimate = _constant(12 / 17, bits) + high_product(half, _constant(-8 / 17, bits), bits)
    for _ in range(3):
        error = (1 << bits - 2) - high_product(half, estimate, bits)
        estimate = estimate + (high_product(estimate, error, bits) << 2)
    return estimate


def reciprocal(values: Array) -> Array:
    """1 / (1 + x) for x in 0..1."""
    return saturated(_twice_reciprocal(values, 31) << 1, 31)


def sigmoid(values: Array, integer_bits: int, bits: int = 31) -> Array:
    upper = saturated(_twice_reciprocal(exponential(-np.abs(values), integer_bits, bits), bits) << 1, bits)
    return np.where(values == 0, 1 << bits - 1, np.where(values > 0, upper, (1 << bits) - 1 - upper))


def tanh(values: Array, integer_bits: int, bits: int = 31) -> Array:
    decay = exponential(-np.abs(values), integer_bits + 1, bits)
    result: Array = np.sign(values) * saturated(_twice_reciprocal(decay, bits) - (1 << bits - 2) << 2, bits)
    return result
