"""Searches for linear arithmetic that equals a function of 8 bits on every input."""

from typing import Final, NamedTuple

import numpy as np

from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT64, Array

_MOST_WEIGHT: Final = 255
_ROUNDS: Final = slice(0, 1), slice(1, 4), slice(4, 20)  # Of the pairs of weights, best first.
_MOST_LEFT: Final = 2  # With many more channels unsolved than a round is likely to solve, the search gives up.
_BIASES: Final = 0, -1, 1
_OFFSET_TRIES: Final = 32
_ZERO_POINTS: Final = 32
_LINE_SHIFT: Final = 24


class Mix(NamedTuple):
    """stage(bias + weights @ terms)."""

    weights: Array  # [channels, terms]
    bias: Array
    stage: Stage


def fit_mix(terms: Array, gains: Array, wanted: Array, like: Stage) -> Mix | None:
    """For `terms` [2, inputs] and `wanted` [inputs, channels], which is close to `gains` [channels, 2] @ terms.

    `like` gives the zero point and the clamp, and a shift to try: rounding twice moves ties by 2**(30 - shift).
    """
    directions = gains / np.abs(gains).max(axis=1, keepdims=True).clip(1e-9)
    sizes = np.arange(_MOST_WEIGHT, 0, -1)
    lesser = np.abs(directions).min(axis=1, keepdims=True) * sizes
    ranked = sizes[np.argsort((np.abs(lesser - np.rint(lesser)) + 1e-6) / sizes, axis=1)]
    lows, highs = (bound - like.zero for bound in _bounds(wanted.T, like.low, like.high))

    own_shift = min(max(31, int(like.shifts[0])), 61)
    found, left = np.zeros((5, len(gains)), INT64), np.arange(len(gains))
    for picks in _ROUNDS:
        if picks.start and len(left) > _MOST_LEFT + len(gains) // picks.stop:
            break
        for bias in _BIASES:
            for shift in (own_shift + 1, own_shift, 31):
                weights = np.rint(directions[left, None] * ranked[left, picks, None])
                multipliers = _multipliers(weights @ terms + bias, lows[left, None], highs[left, None], shift)
                done = np.flatnonzero(multipliers.any(axis=1))
                chosen = done, multipliers[done].argmax(axis=1)
                found[:, left[done]] = np.broadcast_arrays(*weights[chosen].T, bias, multipliers[chosen], shift)
                if not (left := np.delete(left, done)).size:
                    stage = Stage(found[3], found[4], Rounding.DOUBLE, like.zero, like.low, like.high)
                    exact = np.array_equal(apply_stage(terms.T @ found[:2] + found[2], stage, INT64), wanted)
                    return Mix(found[:2].T, found[2], stage) if exact else None
    return None


def fit_offsets(inputs: Array, offsets: Array, wanted: Array, like: Stage) -> Mix | None:
    """One weight for each channel, where `wanted` [inputs, channels] is close to a multiple of input + offset."""
    lows, highs = (bound - like.zero for bound in _bounds(wanted.T, like.low, like.high))
    sizes = np.arange(_MOST_WEIGHT, _MOST_WEIGHT // 2, -1)
    exact = offsets[:, None] * sizes
    ranked = sizes[np.argsort(np.abs(exact - np.rint(exact)), axis=1, kind="stable")]
    found, left = np.zeros((3, len(offsets)), INT64), np.arange(len(offsets))
    for rank in range(_OFFSET_TRIES):
        weights = ranked[left, rank]
        bias = np.rint(weights * offsets[left])
        multipliers = _multipliers(weights[:, None] * inputs + bias[:, None], lows[left], highs[left], 31)
        found[:, left] = weights, bias, multipliers
        if not (left := left[multipliers == 0]).size:
            stage = Stage(found[2], np.full(len(offsets), 31), Rounding.NATURAL, like.zero, like.low, like.high)
            agrees = np.array_equal(apply_stage(inputs[:, None] * found[0] + found[1], stage, INT64), wanted)
            return Mix(found[:1].T, found[1], stage) if agrees else None
    return None


def fit_line(inputs: Array, wanted: Array) -> tuple[Stage, int] | None:
    """A stage and an input zero point that give `wanted` from the ascending `inputs`."""
    low, high = int(wanted[0]), int(wanted[-1])
    inner = slice(int((wanted > low).argmax()), int((wanted >= high).argmax()))
    heights, offsets = wanted[inner], inputs.astype(np.float64)
    if len(heights) < 3 or np.abs(np.linspace(heights[0], heights[-1], len(heights)) - heights).max() > 1:
        return None
    # The line must pass through whole numbers at the zero point, so try where it comes closest to doing so.
    errors = np.abs(np.polyval(np.polyfit(offsets[inner], heights, 1), offsets) - wanted)
    places = np.argsort(errors, kind="stable")[:_ZERO_POINTS]
    lows, highs = (bound - wanted[places, None] for bound in _bounds(wanted, low, high))
    multipliers = _multipliers(offsets - offsets[places, None], lows, highs, _LINE_SHIFT)
    place, scale = places[multipliers.argmax()], Scale(int(multipliers.max()), _LINE_SHIFT, Rounding.NATURAL)
    stage, zero = Stage.of(wanted.dtype, scale, int(wanted[place]), (low, high)), int(inputs[place])
    return (stage, zero) if np.array_equal(apply_stage(inputs, stage, wanted.dtype, zero), wanted) else None


def _bounds(wanted: Array, low: int, high: int) -> tuple[Array, Array]:
    """The real numbers that round and clamp to each result."""
    return np.where(wanted > low, wanted - 0.5, -np.inf), np.where(wanted < high, wanted + 0.5, np.inf)


def _multipliers(sums: Array, lows: Array, highs: Array, shift: int) -> Array:
    """For each row of sums, a multiplier that puts every one strictly between its bounds, or 0."""
    nudges = np.copysign(2.0 ** (30 - shift), sums) if shift > 31 else 0
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = (lows - nudges) / sums, (highs - nudges) / sums
        least = (np.minimum(*ends).max(axis=-1) * 2**shift).clip(0)
        most = (np.maximum(*ends).min(axis=-1) * 2**shift).clip(max=2**31)
        middles = np.rint((least + most) / 2)
        return np.where((least < middles) & (middles < most), middles, 0)
