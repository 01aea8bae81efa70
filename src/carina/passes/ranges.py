"""Interval analysis: the least and the greatest value that each channel can have, whatever the input."""

from collections.abc import Iterable
from typing import Final

import numpy as np

from carina.graph import ops
from carina.graph.ir import Op, Value
from carina.numerics.fixed_point import apply_stage
from carina.numerics.scaling import Stage
from carina.numerics.types import INT64, Array, value_range
from carina.passes.channelwise import is_channelwise, joins_channels, picked_channels
from carina.passes.pointwise import evaluate_on

_EXTREME_AT_CORNERS: Final = frozenset(ops.BinaryKind[name] for name in ("ADD", "SUB", "MUL", "MIN", "MAX"))
_BLOCK_WEIGHTS: Final = 1 << 15  # So that the temporaries stay in cache.


class Ranges:
    """Bounds are int64 [2, channels]: the least values, then the greatest."""

    def __init__(self, ops_in_order: Iterable[Op]) -> None:
        self._bounds: dict[Value, Array] = {}
        self.sums: dict[Value, Array] = {}  # Of each convolution, bias included.
        for op in ops_in_order:
            narrow = all(x.size and x.shape and x.dtype.itemsize <= 2 for x in (*op.results, *op.inputs))
            if narrow and (bounds := self._result(op)) is not None:
                self._bounds[op.result] = bounds

    def __getitem__(self, value: Value) -> Array:
        if value in self._bounds:
            return self._bounds[value]
        if value.data is not None:
            rows = value.data.reshape(-1, value.shape[-1])
            return np.array([rows.min(axis=0), rows.max(axis=0)], INT64)
        return np.array(value_range(value.dtype), INT64)[:, None].repeat(value.shape[-1], axis=1)

    def constants(self, value: Value) -> Array:
        """Which channels hold one value everywhere."""
        low, high = self[value]
        return np.asarray(low == high)

    def _result(self, op: Op) -> Array | None:
        if isinstance(op, ops.Conv):
            if op.groups > 1 and not is_channelwise(op):
                return None
            self.sums[op.result] = _sums(op, self[op.input] - op.input_zero)
            return _staged(self.sums[op.result], op.stage)
        if not any(x in self._bounds for x in op.inputs):
            return None
        bounds = self[op.inputs[0]]
        if joins_channels(op):
            return np.concatenate([self[part] for part in op.inputs], axis=1)
        if (channels := picked_channels(op)) is not None:
            return bounds[:, channels]
        if isinstance(op, ops.Reshape) and op.result.shape[-1] % bounds.shape[1] == 0:
            return np.tile(bounds, op.result.shape[-1] // bounds.shape[1])
        if not is_channelwise(op):
            return None
        match op:
            case ops.Transpose() | ops.Slice() | ops.Take():
                return bounds
            case ops.Pad():
                return np.array([np.minimum(bounds[0], op.value), np.maximum(bounds[1], op.value)])
            case ops.Rescale():
                return _staged(bounds - op.input_zero, op.stage)
            case ops.Pool(fold=ops.Fold.SUM):
                return None
            case ops.Pool() | ops.Reduce():
                count = op.input.size // op.result.size if op.fold is ops.Fold.SUM else 1
                return _staged((bounds - op.input_zero) * count, op.stage)
            case ops.Lookup() if len(op.table) == 256:
                return _looked_up(op.table.astype(INT64), bounds - value_range(op.input.dtype)[0])
            case ops.Binary() if op.kind in _EXTREME_AT_CORNERS:
                if not any(self.constants(x).any() for x in op.inputs):  # Seldom of use, and dear to work out.
                    return None
                a, b = bounds.astype(op.a.dtype)[:, None], self[op.b].astype(op.b.dtype)[None]
                corners = evaluate_on(op, [a, b]).reshape(4, -1)
                return np.array([corners.min(axis=0), corners.max(axis=0)], INT64)
        return None


def _staged(bounds: Array, stage: Stage) -> Array:
    ends = apply_stage(bounds, stage, INT64)
    ends.sort(axis=0)
    return ends


def _looked_up(table: Array, indices: Array) -> Array:
    starts_and_stops: Array = (indices.T + (0, 1)).ravel()
    padded = np.append(table, 0)
    return np.array([fold.reduceat(padded, starts_and_stops)[::2] for fold in (np.minimum, np.maximum)])


def _sums(op: ops.Conv, bounds: Array) -> Array:
    low, high = bounds
    if op.window.is_padded:
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    weights = op.weights.reshape(len(op.weights), -1)
    if op.groups > 1:
        middle = weights.sum(axis=1, dtype=INT64) * (low + high)
        spread = np.abs(weights).sum(axis=1, dtype=INT64) * (high - low)
        if (fixed := (bounds[0] == bounds[1]) & (low < high)).any():
            ends = _edge_sums(op, fixed) * bounds[0, fixed, None]
            middle[fixed], spread[fixed] = ends.max(axis=1) + ends.min(axis=1), np.ptp(ends, axis=1)
    else:
        taps = weights.shape[1] // len(low)
        middles, spreads = (np.tile(row.astype(np.float64), taps) for row in (low + high, high - low))
        middle, spread = np.empty((2, len(weights)), INT64)
        step = max(1, _BLOCK_WEIGHTS // weights.shape[1])
        for start in range(0, len(weights), step):
            block = weights[start : start + step].astype(np.float64)  # Exact, as the sums are far below 2**53.
            middle[start : start + step] = block @ middles
            spread[start : start + step] = np.abs(block, out=block) @ spreads
    return np.array([(middle - spread) // 2 + op.bias, (middle + spread) // 2 + op.bias])


def _edge_sums(op: ops.Conv, channels: Array) -> Array:
    """For some channels of a depthwise convolution, the sum of the weights over real input at each kind of place."""
    masks = []
    for axis, inputs, outputs in zip(op.window, op.input.shape[1:], op.result.shape[1:]):
        positions = np.arange(outputs)[:, None] * axis.stride + np.arange(axis.taps) * axis.dilation - axis.before
        real = (positions >= 0) & (positions < inputs)
        masks.append(real[np.append(True, (real[1:] != real[:-1]).any(axis=1))].astype(INT64))
    sums: Array = masks[0] @ op.weights[channels, :, :, 0] @ masks[1].T
    return sums.reshape(len(sums), -1)
