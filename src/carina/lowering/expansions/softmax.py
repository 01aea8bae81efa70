"""TFLite's 8-bit softmax: exponentials from a table, and their sum inverted by three Newton steps."""

from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Fold, Softmax
from carina.graph.words import Word, inverse
from carina.lowering.expansions.arithmetic import combine, pieces, shifted
from carina.lowering.expansions.reciprocal import find_shortcut
from carina.numerics.activations import softmax
from carina.numerics.scaling import Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, Array, value_range
from carina.numerics.window import POINT

_SUM_INTEGER_BITS: Final = 12
_MOST_TERMS: Final = (1 << _SUM_INTEGER_BITS) - 1  # Of 1.0, that a sum can hold.
_INT32_MAX: Final = (1 << 31) - 1


def expand_softmax(op: Softmax, builder: GraphBuilder) -> Value:
    x, dtype = op.input, op.result.dtype
    if x.shape[-1] == 1:
        share = softmax(np.zeros(1, x.dtype), op.exponentials, dtype)
        return builder.lookup(x, np.repeat(share, 256))
    if x.shape[-1] == 2:
        return _two_classes(op, builder)
    greatest = builder.reduce(Fold.MAX, x, [-1], x.dtype)
    distances = builder.binary(BinaryKind.SUB, x, greatest, INT8, Stage.of(INT8, zero=127))
    terms = builder.lookup(distances, op.exponentials[::-1].astype(INT32))
    addends = builder.binary(BinaryKind.SHIFT_RIGHT, terms, _SUM_INTEGER_BITS, INT32)
    sums = [builder.reduce(Fold.SUM, part, [-1], INT32) for part in pieces(builder, addends, -1, _MOST_TERMS)]
    total = Word(builder, combine(builder, BinaryKind.ADD, sums))

    power = 1 << total.leading_zeros()
    last_shift, product_shift = _SUM_INTEGER_BITS + 31 - 8 * dtype.itemsize, 30
    saturates = _saturation_shows(op.exponentials, last_shift)
    if dtype.itemsize == 1 and not saturates and (shortcut := find_shortcut(op.exponentials, x.shape[-1])):
        estimate = shortcut.inverse(total.times(power, 2).within(1 << 29, 1 << 30))
    else:
        estimate = inverse(total.times(power, 1).within(1 << 30, _INT32_MAX))
    if saturates:
        estimate, product_shift = estimate + estimate, 31
    shares = Word(builder, terms).times(estimate, product_shift)
    stage = shifted(last_shift, dtype, value_range(dtype)[0])
    return builder.binary(BinaryKind.MUL, shares.value, power.value, dtype, stage)


def _saturation_shows(exponentials: Array, last_shift: int) -> bool:
    """TFLite doubles the inverse, and 1.0 then saturates one unit short. Whether that changes any result."""
    terms = exponentials.astype(INT64)
    saturated = (terms * _INT32_MAX + (1 << 30)) >> 31
    shifts = last_shift - np.arange(1, _SUM_INTEGER_BITS + 1)[:, None]
    halves = 1 << (shifts - 1)
    return bool(((terms + halves) >> shifts != (saturated + halves) >> shifts).any())


def _two_classes(op: Softmax, builder: GraphBuilder) -> Value:
    """Each result is a function of its input less the other one."""
    dtype = op.result.dtype
    leads = np.arange(-255, 256)
    pairs = np.stack([np.maximum(leads, 0), np.maximum(-leads, 0)], axis=1).astype(np.uint8)
    shares = softmax(pairs, op.exponentials, dtype)[:, 0]
    if (shares[:127] == shares[127]).all() and (shares[383:] == shares[382]).all():
        return builder.lookup(_leads(builder, op.input, 1), shares[127:383])
    table = np.repeat(np.pad(shares, (1, 0), "edge").astype(INT16), 128)
    wide = builder.lookup(_leads(builder, op.input, 128), table)
    return wide if dtype == INT16 else builder.rescale(wide, dtype)


def _leads(builder: GraphBuilder, x: Value, gain: int) -> Value:
    """gain * (each element less its neighbour), saturating. Several pairs share a pixel, to fill the lanes."""
    rows = x.shape[1] if len(x.shape) == 4 and x.shape[0] == 1 else 1
    pairs = next(count for count in (8, 4, 2, 1) if x.size // rows // 2 % count == 0)
    weights = np.kron(np.eye(pairs, dtype=INT16), np.array([[gain, -gain], [-gain, gain]], INT16))
    image = builder.reshape(x, (1, rows, -1, 2 * pairs))
    dtype, bias = INT8 if gain == 1 else INT16, np.zeros(2 * pairs, INT64)
    return builder.add(Conv, image.shape, dtype, image, 0, weights[:, None, None], bias, POINT, 1, Stage.of(dtype))
