"""Finds, for each channel, a scaled sum of two functions of the input that equals a third on all 256 inputs."""

from typing import Final, NamedTuple

import numpy as np

from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import INT64, Array

_MOST_WEIGHT: Final = 255
_ROUNDS: Final = slice(0, 1), slice(1, 4), slice(4, 20)  # Of the pairs of weights, best first.
_BIASES: Final = 0, -1, 1


class Mix(NamedTuple):
    """stage(bias + weights @ terms)."""

    weights: Array  # [channels, 2]
    bias: Array
    stage: Stage


def fit_mix(terms: Array, gains: Array, wanted: Array, like: Stage) -> Mix | None:
    """For `terms` [2, inputs] and `wanted` [inputs, channels], which is close to `gains` [channels, 2] @ terms.

    `like` gives the zero point and the clamp, and a shift to try: rounding twice moves ties by 2**(30 - shift).
    """
    directions = gains / np.abs(gains).max(axis=1, keepdims=True).clip(1e-9)
    sizes = np.arange(_MOST_WEIGHT, 0, -1)
    ideals = directions[:, None] * sizes[:, None]
    ranked = np.argsort(np.abs(ideals - np.rint(ideals)).sum(axis=2) / sizes, axis=1, kind="stable")
    results = wanted.T.astype(np.float64) - like.zero
    lows = np.where(like.low < wanted.T, results - 0.5, -np.inf)
    highs = np.where(like.high > wanted.T, results + 0.5, np.inf)

    own_shift = min(max(31, int(like.shifts[0])), 61)
    found, left = np.zeros((5, len(gains)), INT64), np.arange(len(gains))
    for picks in _ROUNDS:
        for bias in _BIASES:
            for shift in (own_shift + 1, own_shift, 31):
                weights = np.rint(ideals[left[:, None], ranked[left, picks]])
                multipliers = _multipliers(weights @ terms + bias, lows[left, None], highs[left, None], shift)
                done = np.flatnonzero(multipliers.any(axis=1))
                chosen = done, multipliers[done].argmax(axis=1)
                found[:, left[done]] = np.broadcast_arrays(*weights[chosen].T, bias, multipliers[chosen], shift)
                if not (left := np.delete(left, done)).size:
                    stage = Stage(found[3], found[4], Rounding.DOUBLE, like.zero, like.low, like.high)
                    exact = np.array_equal(apply_stage(terms.T @ found[:2] + found[2], stage, INT64), wanted)
                    return Mix(found[:2].T, found[2], stage) if exact else None
    return None


def _multipliers(sums: Array, lows: Array, highs: Array, shift: int) -> Array:
    """For each row of sums, a multiplier that puts every one strictly between its bounds, or 0."""
    nudges = np.sign(sums) * (2.0 ** (30 - shift) if shift > 31 else 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = (lows - nudges) / sums, (highs - nudges) / sums
        least = (np.minimum(*ends).max(axis=-1) * 2**shift).clip(0)
        most = (np.maximum(*ends).min(axis=-1) * 2**shift).clip(max=2**31)
        middles = np.rint((least + most) / 2)
        return np.where((least < middles) & (middles < most), middles, 0)
