"""The size of compressed weights, from a sample that is quick to compress."""

from typing import Final

import numpy as np

from carina.numerics.types import Array, ceil_div, round_up
from carina.weights.encoder import encode
from carina.weights.order import Order, ordered

_SAMPLE_WEIGHTS: Final = 8192
_GROUP: Final = 8  # Channels that lie together in a stream, and so share its parameters.
_MEAN_TAIL_BYTES: Final = 8


def estimated_bytes(weights: Array) -> float:
    """For OHWI weights in one stream. It counts only the padding that every order has."""
    outputs, rows, columns, inputs = weights.shape
    sample = weights.reshape(outputs, 1, rows * columns, inputs)
    if sample.size > _SAMPLE_WEIGHTS:
        sample = _spread(sample, 0, max(8 * _GROUP, _SAMPLE_WEIGHTS // sample[0].size))
        sample = _spread(sample, 3, _SAMPLE_WEIGHTS * inputs // sample.size)
    lane, tap_group = (1, 4) if inputs == 1 else (_GROUP, 1)
    taps = np.arange(round_up(rows * columns, tap_group), dtype=np.intc)
    taps[rows * columns :] = -1
    order = Order(4 * _GROUP, _GROUP, 2 * lane, lane, lane, taps, np.array([len(taps)], np.intc))
    size_bytes = len(encode(ordered(order, sample), effort=1))
    return (size_bytes - _MEAN_TAIL_BYTES) * weights.size / sample.size + _MEAN_TAIL_BYTES


def _spread(weights: Array, axis: int, channels: int) -> Array:
    """About so many channels, in evenly spaced groups."""
    groups, wanted = weights.shape[axis] // _GROUP, ceil_div(channels, _GROUP) or 1
    if wanted >= groups:
        return weights
    firsts = (2 * np.arange(wanted) + 1) * groups // (2 * wanted) * _GROUP
    sample: Array = weights.take((firsts[:, None] + np.arange(_GROUP)).ravel(), axis)
    return sample
