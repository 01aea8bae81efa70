"""Generated inputs. Noise alone drives many networks to a constant output, so there are several kinds."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Final, Protocol

import numpy as np

from carina.formats.tflite import Tensor
from carina.numerics.types import Array, DType, Shape, value_range

KINDS: Final = ("random", "minimum", "maximum", "smooth")
_REACH: Final = 1 << 20  # Neither TFLite nor TOSA defines what a sum does when it overflows 32 bits.


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


def sample_inputs(tensors: Sequence[Shaped], seed: int = 0) -> dict[str, list[Array]]:
    """One set of inputs of each kind."""
    return {kind: sample(tensors, kind, seed) for kind in KINDS}


def varied_samples(tensors: Sequence[Tensor]) -> Iterator[tuple[str, list[Array]]]:
    """Without end: each kind, and then ever fainter inputs, which leave a classifier's softmax unsaturated."""
    yield from sample_inputs(tensors).items()
    for seed in count(1):
        kind, divisor = ("random", "smooth")[seed % 2], 1 << (1, 3, 2, 4, 0, 6, 5)[seed % 7]
        fed = [_faint(x, tensor, divisor) for x, tensor in zip(sample(tensors, kind, seed), tensors)]
        yield f"{kind}, seed {seed}, 1/{divisor} of the range", fed


def tamed(fed: Sequence[Array], tensors: Sequence[Tensor], least: int, count: int) -> list[Array]:
    """With each plain integer, which may be an index, a divisor or a trip count, among `count` values from `least`."""
    plain = [tensor.dtype.kind in "iu" and tensor.quantisation is None for tensor in tensors]
    return [np.asarray(x % count + least, x.dtype) if is_plain else x for x, is_plain in zip(fed, plain)]


def tamed_forms(fed: Sequence[Array], tensors: Sequence[Tensor]) -> list[list[Array]]:
    return [tamed(fed, tensors, *span) for span in ((0, 16), (0, 2), (1, 1), (0, 1))]


def _faint(x: Array, tensor: Tensor, divisor: int) -> Array:
    if x.dtype.kind not in "iu":
        return x if x.dtype.kind == "b" else np.asarray(x / divisor, x.dtype)
    zero = int(tensor.quantisation.zero_points[0]) if tensor.quantisation else 0
    return np.asarray((x.astype(np.int32 if x.itemsize < 4 else np.int64) - zero) // divisor + zero).astype(x.dtype)


def sample(tensors: Sequence[Shaped], kind: str = "random", seed: int = 0) -> list[Array]:
    """Integers span their type, up to 21 bits, and floats span -1 to 1."""
    generator = np.random.default_rng(seed)
    return [np.asarray(_sample(tuple(t.shape), np.dtype(t.dtype), kind, generator), t.dtype) for t in tensors]


def _sample(shape: Shape, dtype: DType, kind: str, generator: "np.random.Generator") -> Array:
    integer = dtype.kind in "iub"
    least, greatest = value_range(dtype) if integer else (-1, 1)
    least, greatest = max(least, -_REACH), min(greatest, _REACH - 1)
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
