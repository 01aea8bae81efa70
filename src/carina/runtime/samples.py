"""Generated inputs. Noise alone drives many networks to a constant output, so there are several kinds."""

from collections.abc import Sequence
from typing import Final, Protocol

import numpy as np

from carina.numerics.types import Array, DType, Shape, value_range

KINDS: Final = ("random", "minimum", "maximum", "smooth")


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


def sample_inputs(tensors: Sequence[Shaped], seed: int = 0) -> dict[str, list[Array]]:
    """One set of inputs of each kind."""
    return {kind: sample(tensors, kind, seed) for kind in KINDS}


def sample(tensors: Sequence[Shaped], kind: str = "random", seed: int = 0) -> list[Array]:
    """Integers span their type, up to 32 bits, and floats span -1 to 1."""
    generator = np.random.default_rng(seed)
    return [np.asarray(_sample(tuple(t.shape), np.dtype(t.dtype), kind, generator), t.dtype) for t in tensors]


def _sample(shape: Shape, dtype: DType, kind: str, generator: "np.random.Generator") -> Array:
    integer = dtype.kind in "iub"
    least, greatest = value_range(dtype) if integer else (-1, 1)
    least, greatest = max(least, -(1 << 31)), min(greatest, (1 << 31) - 1)
    if kind in ("minimum", "maximum"):
        return np.full(shape, least if kind == "minimum" else greatest, dtype)
    if kind == "random":
        return generator.integers(least, greatest, shape, dtype, True) if integer else generator.uniform(-1, 1, shape)
    # A slow wave along each axis. The amplitude falls just short, so that rounding stays within the type.
    total = np.zeros((), np.float32)
    long_axes = max(1, sum(size > 1 for size in shape))
    for size in shape:
        phases = np.linspace(0, generator.uniform(3, 12), size) + generator.uniform(0, 7)
        total = np.add.outer(total, (np.sin(phases) * (size > 1) / long_axes).astype(np.float32))
    values = total * np.float32((greatest - least) * 0.4995) + np.float32((greatest + least) / 2)
    return np.rint(values) if integer else values
