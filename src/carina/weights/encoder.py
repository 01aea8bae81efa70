"""Compresses a weight sequence into an MLW stream."""

import numpy as np

from carina.numerics.types import Array
from carina.weights.writer import write

_SIGNED = (np.arange(512) + 256) % 512 - 256
_INDEX_OF = (2 * abs(_SIGNED) - (_SIGNED > 0)).astype(np.int16)[None]


def encode(sequence: Array, effort: int) -> bytes:
    indices = _INDEX_OF[0][sequence]
    bits = [(int((indices >> k).sum()) + (k + 1) * len(indices), k) for k in range(6) if indices.max() >> k < 32]
    slices = np.array([[len(sequence), 0, 6, min(bits)[1], 0, 0]], np.intc)
    return write(sequence, _INDEX_OF, np.array([[1, 0, 9]], np.int16), slices)
