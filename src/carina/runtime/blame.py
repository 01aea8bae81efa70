"""Finds the first source operator whose result a compiled model does not reproduce.

A stream does not say which tensor a job computes, and anyone may have compiled it, so tensors are recognised by their
values among all that the NPU wrote.
"""

from collections.abc import Container
from functools import cache
from typing import Final

import numpy as np

from carina.formats.tflite import Subgraph
from carina.numerics.types import Array

_SELECTING: Final = frozenset({"SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK", "GATHER"})
_MOVING: Final = _SELECTING | {
    "RESHAPE",
    "SQUEEZE",
    "EXPAND_DIMS",
    "TRANSPOSE",
    "PAD",
    "PADV2",
    "CONCATENATION",
    "PACK",
}
_LEAST_COLUMNS: Final = 3  # Shorter rows would match by chance.
_MOST_KEPT_BYTES: Final = 1 << 28


class Evidence:
    """What the NPU wrote. Stripes and channel slices keep whole each channel of each row, so those are hashed."""

    def __init__(self) -> None:
        self._rows: list[Array] = []
        self._in_order = bytearray()

    def observe(self, command: int, output: Array) -> None:
        if output.shape[1] >= _LEAST_COLUMNS:
            self._rows.append(_row_hashes(output))
        if len(self._in_order) + output.nbytes <= _MOST_KEPT_BYTES:
            self._in_order += output.tobytes()

    def shows(self, tensor: Array) -> bool:
        if tensor.size < _LEAST_COLUMNS or tensor.dtype.kind not in "iub":
            return False
        if self._rows and tensor.ndim > 1 and tensor.shape[-2] >= _LEAST_COLUMNS:
            if len(self._rows) > 1:
                self._rows = [np.unique(np.concatenate(self._rows))]
            known, hashes = self._rows[0], _row_hashes(tensor.reshape(-1, *tensor.shape[-2:]))
            if (known[np.searchsorted(known, hashes) % len(known)] == hashes).all():
                return True
        return tensor.tobytes() in self._in_order


def _row_hashes(values: Array) -> Array:
    weights = _column_weights(values.shape[1])
    return np.unique(np.concatenate([weights @ (row.astype(np.int64) + 1021) for row in values]))


@cache
def _column_weights(columns: int) -> Array:
    return np.random.default_rng(columns).integers(1 << 62, size=columns)


def first_culprit(subgraph: Subgraph, wrong: int, right: Container[int]) -> int | None:
    """The position of the earliest operator, of those that tensor `wrong` depends on, that nothing vouches for.

    A tensor that the compiler fused away is never seen, but a right result further on vouches for it.
    """
    vouched, suspect, culprits = set[int](), {wrong}, []
    for position, operator in reversed(list(enumerate(subgraph.operators))):
        cleared = [number != wrong and (number in right or number in vouched) for number in operator.outputs]
        if any(number in suspect and not clear for number, clear in zip(operator.outputs, cleared)):
            culprits.append(position)
            suspect.update(operator.inputs)
        elif all(cleared) and operator.kind not in _SELECTING:
            vouched.update(operator.inputs)
    computing = [position for position in culprits if subgraph.operators[position].kind not in _MOVING]
    return min(computing or culprits, default=None)
