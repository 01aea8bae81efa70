"""The fixed-point exponential that TFLite's integer kernels are defined by, on int64 arrays.

`bits` is the number of fraction bits of a result: 31, or 15 for the 16-bit forms.
"""

import math

import numpy as np

from carina.numerics.types import Array


def high_product(a: Array, b: Array | int, bits: int) -> Array:
    product: Array = np.right_shift(a * b + (1 << bits - 1), bits)
    return product


def shift_away(values: Array, amount: int) -> Array:
    """A right shift that rounds ties away from zero."""
    return (values + ((1 << amount - 1) - (values < 0))) >> amount if amount else values


def saturated(values: Array, bits: int) -> Array:
    return np.minimum(np.maximum(values, -(1 << bits)), (1 << bits) - 1)


def decay_factors(integer_bits: int, bits: int) -> list[int]:
    """e**-(1/4), e**-(1/2), e**-1 and so on: one for each bit of an argument's whole quarters."""
    return [round(math.exp(-(2.0**power)) * 2**bits) for power in range(-2, min(integer_bits, 5))]


def exponential(values: Array, integer_bits: int, bits: int = 31) -> Array:
    """e**x for -32 <= x <= 0: a polynomial about -1/8 for the remainder modulo 1/4, times the decay factors."""
    quarter_bit = bits - integer_bits - 2
    remainder = (values & (1 << quarter_bit) - 1) - (1 << quarter_bit)
    x = (remainder << integer_bits) + (1 << bits - 3)
    square = high_product(x, x, bits)
    higher = shift_away(high_product(square, square, bits), 2) + high_product(square, x, bits)
    series = x + shift_away(high_product(higher, round(2**bits / 3), bits) + square, 1)
    centre = round(math.exp(-1 / 8) * 2**bits)
    result = np.minimum(centre + high_product(series, centre, bits), (1 << bits) - 1)
    quarters = (remainder - values) >> quarter_bit
    for bit, factor in enumerate(decay_factors(integer_bits, bits)):
        result = np.where(quarters >> bit & 1, high_product(result, factor, bits), result)
    return np.where(values == 0, (1 << bits) - 1, result)


def segments(starts: Array, rises: Array) -> Array:
    """An int16 table of 512 straight segments."""
    steps: Array = np.multiply.outer(rises.astype(np.int32), np.arange(128, dtype=np.int32))
    table: Array = (starts[:, None] + ((steps + 64) >> 7)).astype(np.int16)
    return table.ravel()
