"""TFLite's iterative fixed-point functions, step for step, as operations that the NPU has."""

import math
from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.words import Word, inverse
from carina.importers.tflite.fixed_point import decay_factors, exponential, segments
from carina.numerics.scaling import Stage
from carina.numerics.types import INT8, INT16, INT32, Array

INT32_MAX: Final = (1 << 31) - 1
_FOURTH_ROOT_OF_TWO: Final = 2**0.25


def fraction(real: float) -> int:
    return round(real * 2**31)


def reciprocal(x: Word) -> Word:
    """1 / (1 + x), for a fraction x."""
    return inverse(x.plus(INT32_MAX, 1)) * 2


def inverse_root(x: Word) -> tuple[Word, Word]:
    """1 / sqrt(x) as a fraction and a right shift. 0 is taken as 1."""
    proper = x.at_least(2)
    pairs = proper.leading_zeros().plus(-2, 1)
    half = proper << pairs + pairs >> 4
    # Newton's steps, with three integer bits. The first starts from 1, so most of it is known.
    root = ((3 << 24) - (half >> 3)) * 8
    for _ in range(4):
        cube = root.times(root, 31).times(root, 31) * 64
        root = (root.times(3 << 27, 31) - half.times(cube, 31)) * 8
    root = root.times(fraction(math.sqrt(0.5)), 31) << (pairs - 12).at_least(0)
    return root.at_least((2 - x) * INT32_MAX), (12 - pairs).at_least(0)


def logarithm(x: Word) -> Word:
    """The natural logarithm with 5 integer bits, of x >= 1 with 12."""
    # x is brought near 2**-(1/4) by a power of two, with or without a factor of sqrt(1/2), whichever is nearer.
    root_half, centre = fraction(math.sqrt(0.5)), fraction(1 / _FOURTH_ROOT_OF_TWO)
    plain, lowered = x.leading_zeros() - 1, x.times(root_half, 31).leading_zeros() - 1
    near = ((x << plain).times(root_half, 31) * 2).at_most(x * (1 << lowered))
    quarter_octaves = (45 - plain * 4).at_least(47 - lowered * 4)
    middle, span = near.plus(centre, 1), (near - centre) * 2
    square = span.times(span, 31)
    numerator = span.times(near, 31) + span.times(square, 31).times(fraction(11 / 240 * _FOURTH_ROOT_OF_TWO), 31)
    series = square.times(fraction(_FOURTH_ROOT_OF_TWO / 20), 31) + span
    series += fraction(2 / _FOURTH_ROOT_OF_TWO - _FOURTH_ROOT_OF_TWO)
    denominator = middle.times(series, 31) + span.times(fraction(_FOURTH_ROOT_OF_TWO / 4), 31)
    octaves = quarter_octaves.times(fraction(math.log(2)), 8)
    return (octaves + numerator.shifted_away(6).times(reciprocal(denominator), 31)) * 2


def squashed_magnitude(decay: Word, tanh: bool, bits: int) -> Word:
    """The sigmoid of |x| from e**-|x|, or its tanh from e**-2|x|."""
    twice = inverse(decay.plus((1 << bits) - 1, 1), bits)
    result = (twice - (1 << bits - 2)) * 4 if tanh else twice * 2
    return result if bits == 31 else result.at_most((1 << bits) - 1)


def squashed(builder: GraphBuilder, x: Value, integer_bits: int, tanh: bool) -> Value:
    """gemmlowp's int16 sigmoid or tanh, which no table of the NPU's can hold. It needs 3 integer bits or more."""
    integer_bits += tanh
    quarter_bit = 13 - integer_bits
    signed = Word.widened(builder, x)
    below = (abs(signed) - 1).at_least(0)
    quarters = below.floored(quarter_bit)
    index = ((below - quarters * (1 << quarter_bit)) * 64 - 32768).stored(INT16)
    near_zero = exponential(-1 - np.arange(1 << quarter_bit), integer_bits, 15)
    decay = Word.widened(builder, builder.lookup(index, _two_to_a_segment(near_zero)))
    counts, whole = np.arange(256), quarters.stored(INT8, Stage.of(INT8, zero=-128))
    for bit, factor in enumerate(decay_factors(integer_bits, 15)):
        factors = np.where(counts >> bit & 1, factor, 1 << 15) * (counts < 128)
        decay = decay.times(Word(builder, builder.lookup(whole, factors.astype(INT32))), 15)
    magnitude = squashed_magnitude(decay, tanh, 15)
    if tanh:
        return (magnitude * signed.sign()).stored(INT16)
    return ((magnitude * 2 - 32767) * signed.sign()).plus(32767, 1).stored(INT16)


def _two_to_a_segment(values: Array) -> Array:
    """A table of 512 straight segments that has up to 1,024 falling values at every 64th entry."""
    first, second = np.pad(values, (0, 1024 - len(values)), "edge").reshape(512, 2).T
    return segments(first, 2 * (second - first))
