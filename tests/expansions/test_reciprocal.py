"""The short reciprocal gives TFLite's softmax for every sum that can occur."""

import numpy as np
import pytest

from carina.graph.words import Word, inverse
from carina.lowering.expansions.reciprocal import ERROR_BITS, GUESSES, MOST_DISAGREEMENT, Shortcut, find_shortcut
from carina.numerics.fixed_point import leading_zeros


def exponentials(step):
    return np.minimum(np.round(np.exp(-step * np.arange(256)) * 2**31), 2**31 - 1).astype(np.int64)


def disagreements(table, count, shortcut):
    """Counts the results that differ, over all terms and all sums."""
    sums = np.arange(1 << 19, (count << 19) + 1)
    headroom = leading_zeros(sums)
    ours = shortcut.inverse(Word.known(sums << headroom - 2)).data.astype(np.int64) * 2
    theirs = np.minimum(inverse(Word.known(sums << headroom - 1)).data.astype(np.int64) * 2, 2**31 - 1)
    found, shifts = 0, 35 - headroom
    for term in table[table > 1 << 20].tolist():
        addend = (term + 2048) >> 12
        possible = slice(addend if term < table[0] else 0, ((count - 2) << 19) + addend + 1)
        shift = shifts[possible]
        a, b = ((((term * x[possible] + (1 << 30)) >> 31) + (1 << shift - 1)) >> shift for x in (ours, theirs))
        found += np.count_nonzero(a.clip(max=255) != b.clip(max=255))
    return found


def test_the_search_removes_the_differences_that_a_plain_choice_has():
    table = exponentials(0.174)
    assert disagreements(table, 4, Shortcut(int(GUESSES[0]), ERROR_BITS[0])) > 0
    assert disagreements(table, 4, find_shortcut(table, 4)) == 0


def test_a_table_with_too_many_near_ties_keeps_the_long_form():
    assert find_shortcut(exponentials(0.01), 12) is None


@pytest.mark.parametrize("bits", ERROR_BITS)
@pytest.mark.parametrize("guess", GUESSES[[0, -1]].tolist())
def test_the_two_reciprocals_are_as_close_as_the_search_assumes(guess, bits):
    ends = np.arange(20000)
    quarters = np.concatenate([(1 << 29) + ends, (1 << 30) - 1 - ends, np.arange(1 << 29, 1 << 30, 1009)])
    ours, theirs = Shortcut(guess, bits).inverse(Word.known(quarters)), inverse(Word.known(2 * quarters))
    assert np.abs(ours.data - theirs.data).max() <= MOST_DISAGREEMENT


@pytest.mark.exhaustive
@pytest.mark.parametrize("step, count", [(0.203, 12), (0.174, 10), (0.316, 16), (0.092, 4), (0.57, 40)])
def test_every_sum(step, count):
    table = exponentials(step)
    assert disagreements(table, count, find_shortcut(table, count)) == 0
