"""Small pieces of arithmetic that several expansions share."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder, constant
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind
from carina.lowering.expansions import limits
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT32, Array, DType

MOST_DENSE_CHANNELS: Final = 32  # Up to here the output stage sets a convolution's pace, so idle weights are free.


def shifted(bits: int, dtype: DType = INT32, zero: int = 0) -> Stage:
    """Divides by 2**bits, to nearest with ties up."""
    return Stage.of(dtype, Scale(1, bits, Rounding.NATURAL), zero)


def along(values: Array, axis: int, rank: int, dtype: DType) -> Value:
    """A constant that varies along one axis and broadcasts along the others."""
    return constant(np.asarray(values, dtype).reshape([-1 if i == axis % rank else 1 for i in range(rank)]))


def combine(builder: GraphBuilder, kind: BinaryKind, parts: Sequence[Value]) -> Value:
    """Folds equally shaped values one after another, saturating."""
    total = parts[0]
    for part in parts[1:]:
        total = builder.binary(kind, total, part, total.dtype)
    return total


def pieces(builder: GraphBuilder, x: Value, axis: int, most: int) -> list[Value]:
    size = x.shape[axis]
    return [builder.slice(x, axis, start, min(most, size - start)) for start in range(0, size, most)]


def averaged(builder: GraphBuilder, sums: Value, counts: Array, largest: int, dtype: DType, stage: Stage) -> Value:
    """stage(sums / counts), for terms of up to `largest`. Each multiplier is a little too great, so ties go away."""
    shift = 29 + int(counts.min()).bit_length()
    multipliers = (1 << shift) // counts + 1
    if int((largest * counts * (multipliers * counts - (1 << shift))).max()) >= 1 << (shift - 1):
        raise limits.AVERAGE_SIZE.refusal(f"it averages {int(counts.max()):,} values of up to {largest:,}")
    factors = constant(multipliers.astype(INT32))
    if stage.is_unscaled:
        fused = Stage.of(dtype, Scale(1, shift, Rounding.NATURAL), stage.zero, (stage.low, stage.high))
        return builder.binary(BinaryKind.MUL, sums, factors, dtype, fused)
    return builder.rescale(builder.binary(BinaryKind.MUL, sums, factors, INT32, shifted(shift)), dtype, stage)
