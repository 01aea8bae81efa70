"""The statistics of an LSTM's layer normalisation. LiteRT works them out in 64 bits, and the NPU has 32."""

from typing import Final

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.words import Word
from carina.importers.tflite.sequences import inverse_root
from carina.numerics.types import ceil_div

MOST_UNITS: Final = 1 << 13
_DIGIT_BITS: Final = 10
_BASE: Final = 1 << _DIGIT_BITS


def standardised(builder: GraphBuilder, x: Value, guard: Word) -> Word:
    """1024 * (x - mean) / deviation along the last axis. `guard` stands in for a variance below 1."""
    wide, count = Word.widened(builder, x), x.shape[-1]
    total = wide.total()
    whole = _divided(abs(total), count)
    mean = (whole * _BASE + _divided((abs(total) - whole * count) * _BASE, count)) * total.sign()
    # The variance is (the sum of squares * weight - mean**2) / 2**20, rounded down. Digit by digit, each term fits.
    weight = _BASE**2 // count
    upper, low = _digits(wide * wide)
    high, middle = _digits(upper)
    mean_high, mean_low = _digits(mean)
    carry = (low.total() * weight - mean_low * mean_low).floored(_DIGIT_BITS)
    carry = (middle.total() * weight - mean_high * mean_low * 2 + carry).floored(_DIGIT_BITS)
    variance = high.total() * weight - mean_high * mean_high + carry
    root, shift = inverse_root(variance.at_least((1 - variance).at_most(1) * guard))
    return (wide * _BASE - mean).times(root, 31).shifted_away(shift)


def _digits(x: Word) -> tuple[Word, Word]:
    """The second may be negative."""
    upper = x >> _DIGIT_BITS
    return upper, x - upper * _BASE


def _divided(x: Word, count: int) -> Word:
    """x // count, for 0 <= x <= count * 2**15: the nearest whole number to (x - (count - 1) / 2) / count."""
    shift = 30 + count.bit_length()
    return (x * 2 - (count - 1)).times(ceil_div(1 << shift, 2 * count), shift)
