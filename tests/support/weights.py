"""Seeded weight sequences, and bare jobs to order weights for."""

import numpy as np

from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Arithmetic, Operation
from carina.program.commands import Block, FeatureMap, Job, Layout


def random_sequence(seed):
    """Stretches that are dense, sparse, few-valued, zero or as wide as the format allows."""
    random = np.random.default_rng(seed)
    few = random.integers(-255, 256, random.integers(1, 40))
    parts = []
    for _ in range(random.integers(1, 8)):
        length = int(2 ** random.uniform(0, 11))
        kinds = [
            random.normal(0, 2 ** random.uniform(-1, 7), length),
            random.laplace(random.integers(-20, 20), 2 ** random.uniform(-1, 5), length),
            random.choice(few, length),
            random.integers(-255, 256, length),
            np.zeros(length),
        ]
        density = random.choice([1, 1, 1, 0.8, 0.5, 0.1, 0.01])
        parts.append(kinds[random.integers(5)] * (random.random(length) < density))
    return np.concatenate(parts).round().clip(-255, 255).astype(np.int16)


def job_for(shape, traversal, bits, block_channels, microblock=8, dilation=(1, 1), stride=(1, 1)):
    outputs, rows, columns, inputs = shape
    depthwise = traversal == "depthwise"

    def feature_map(channels):
        return FeatureMap(1, 0, (1, 1, channels), np.dtype(f"int{bits}"), Layout.NHWC, 0, 0, 0)

    return Job(
        Operation.DEPTHWISE if depthwise else Operation.CONV,
        feature_map(outputs if depthwise else inputs),
        feature_map(outputs),
        Arithmetic(-128, 127),
        Block(2, 2, block_channels, traversal == "part-kernel", (2, 2, microblock)),
        window=Window(Axis(rows, stride[0], dilation[0]), Axis(columns, stride[1], dilation[1])),
    )


def offsets_in_order(flatten, shape):
    """What `flatten` does to each weight's flat position, with -1 for padding. Weights are only 16 bits wide."""
    numbers = np.arange(1, np.prod(shape) + 1).reshape(shape)
    low, high = (flatten(part.astype(np.int16)) for part in (numbers & 255, numbers >> 8))
    return [(b.astype("<i4") << 8 | a) - 1 for a, b in zip(low, high)]
