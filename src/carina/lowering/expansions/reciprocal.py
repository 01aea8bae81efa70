"""A reciprocal in 10 operations where TFLite's takes 17, if a search proves that no softmax result changes.

The two differ by a few units in the last place. That can only show where a result is all but a tie, and one table of
exponentials has a few dozen such cases. So the search varies the rounding errors until it agrees on all of them.
"""

from functools import lru_cache
from itertools import product
from typing import Final, NamedTuple

import numpy as np

from carina.graph.words import Term, Word, inverse
from carina.numerics.fixed_point import leading_zeros
from carina.numerics.types import INT64, Array

MOST_DISAGREEMENT: Final = 10  # In units of the last place: 3.2 for TFLite's error, and 6 for ours.
GUESSES: Final = round(2.927 * 2**29) + 997 * np.arange(1024)  # 1 / d is within 8% of 2.927 - 2 d.
ERROR_BITS: Final = 28, 27
_ONE: Final = 1 << 19  # In a sum.
_MOST_TERMS: Final = 2047  # More could pass 30 bits, and normalising would drop one.
_MOST_CASES: Final = 96  # With more, no variant is likely to agree on all.


class Shortcut(NamedTuple):
    guess: Term
    error_bits: int
    stays_within_two: bool = False  # Then no product with it overflows, which an NPU that wraps must otherwise guard.

    def inverse(self, quarter: Word) -> Word:
        """1 / d in Q2.29, for d from 1/2 to 1 in Q0.30."""
        estimate = (self.guess - quarter).within(1 << 28, 3 << 29)
        for bits in (29, 29, self.error_bits):
            factor = (2 << bits) - quarter.times(estimate, 59 - bits).within(1 << bits - 1, 3 << bits - 1)
            estimate = estimate.times(factor, bits).within(1 << 28, 3 << 29)
        return estimate.within(1 << 28, 1 << 30) if self.stays_within_two else estimate


def find_shortcut(exponentials: Array, count: int) -> Shortcut | None:
    """For 8-bit results over `count` classes."""
    return _search(exponentials.astype(INT64).tobytes(), count)


@lru_cache(maxsize=64)  # One compile may lower a graph several times.
def _search(table: bytes, count: int) -> Shortcut | None:
    exponentials = np.frombuffer(table, INT64)
    if count > _MOST_TERMS or exponentials[0] < (1 << 31) - (1 << 11):
        return None
    terms, sums = _near_ties(exponentials, count)
    headroom = leading_zeros(sums)
    reference = inverse(Word.known(sums << headroom - 1)).data.astype(INT64)
    least, most = (_shares(terms, reference + slack, headroom) for slack in (-MOST_DISAGREEMENT, MOST_DISAGREEMENT))
    cases = np.flatnonzero(least != most)[:, None]
    if not len(cases):
        return _best(GUESSES[:128], ERROR_BITS[0])
    if len(cases) > _MOST_CASES:
        return None
    terms, headroom, quarters = terms[cases], headroom[cases], Word.known(sums[cases] << headroom[cases] - 2)
    wanted = _shares(terms, reference[cases], headroom)
    for guesses, bits in product(np.split(GUESSES, [128]), ERROR_BITS):
        estimates = Shortcut(Word.known(guesses[None]), bits).inverse(quarters).data
        if (agree := (_shares(terms, estimates, headroom) == wanted).all(axis=0)).any():
            return _best(guesses[agree], bits)
    return None


def _best(guesses: Array, bits: int) -> Shortcut:
    """Only a divisor within the errors of 1/2 can give more than 2."""
    least = Word.known((1 << 29) + np.arange(MOST_DISAGREEMENT)[:, None])
    within = Shortcut(Word.known(guesses[None]), bits).inverse(least).data.max(axis=0) <= 1 << 30
    return Shortcut(int(guesses[within.argmax()]), bits, bool(within.any()))


def _shares(terms: Array, estimates: Array, headroom: Array) -> Array:
    products = (terms * estimates + (1 << 29)) >> 30
    return np.asarray(((products << headroom) + (1 << 34)) >> 35).clip(max=255)


def _near_ties(exponentials: Array, count: int) -> tuple[Array, Array]:
    """Every pair of an exponential and a possible sum whose share is within the errors of a tie."""
    terms = exponentials[exponentials >= 1 << 21, None]
    addends = (terms + (1 << 11)) >> 12
    ties = terms / 16 / (np.arange(255) + 0.5)
    # Rounding the product first moves a tie by under 1/8. The estimates are off by under 2**-25 of their size.
    margins = 0.125 + ties * 2.0**-25
    firsts = np.maximum(np.ceil(ties - margins), np.where(addends < _ONE, _ONE + addends, _ONE)).astype(INT64)
    lasts = np.minimum(np.floor(ties + margins), (count - 1) * _ONE + addends).astype(INT64)
    rows, columns = np.nonzero(firsts <= lasts)
    counts = (lasts - firsts + 1)[rows, columns]
    steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return terms[rows, 0].repeat(counts), firsts[rows, columns].repeat(counts) + steps
