"""The size of compressed weights, without compressing them."""

import numpy as np

from carina.numerics.types import Array


def estimated_bytes(weights: Array) -> float:
    sample = weights.ravel()[:: weights.size // 2048 | 1]
    shares = np.bincount(sample & 511) / len(sample)
    shares = shares[shares > 0]
    return 16 + weights.size * (0.2 - float(shares @ np.log2(shares))) / 8
