"""The table modes of the Ethos-U85, and the tables that give TFLite's int16 tanh and sigmoid."""

from functools import cache
from typing import Final, NamedTuple

import numpy as np

from carina.numerics.activations import sigmoid_table
from carina.numerics.types import INT8, INT16, UINT8, DType
from carina.program.arithmetic import Activation


class TableMode(NamedTuple):
    activation: Activation
    index_type: DType
    output_bytes: int
    size_bytes: int


TABLE_MODES: Final = {
    "u8_u8": TableMode(Activation.TABLE, UINT8, 1, 256),
    "s8_s8": TableMode(Activation.TABLE, INT8, 1, 256),
    "s8_s16": TableMode(Activation.TABLE, INT8, 2, 512),
    "s8_s32": TableMode(Activation.TABLE, INT8, 4, 1024),
    "s16_s16": TableMode(Activation.TABLE, INT16, 2, 2048),
    "s16_s32": TableMode(Activation.TABLE, INT16, 4, 2048),
    "tanh": TableMode(Activation.TANH, INT16, 2, 2048),
    "sigmoid": TableMode(Activation.SIGMOID, INT16, 2, 2048),
}
_NAMES: Final = {mode[:3]: name for name, mode in TABLE_MODES.items()}


def table_mode_name(activation: Activation, index_type: DType, output_type: DType) -> str | None:
    return _NAMES.get((activation, UINT8 if index_type.kind == "b" else index_type, output_type.itemsize))


@cache
def squash_table(tanh: bool) -> bytes:
    """With it, the TANH or SIGMOID activation equals `numerics.activations.squash`."""
    steps = np.arange(-256, 257)
    curve = np.sign(steps) * (sigmoid_table()[np.minimum(np.abs(steps), 255)] - 32768)
    pairs = np.stack([curve[:-1], np.diff(curve)], axis=1)
    if not tanh:
        pairs[:2] = -32766, 0  # TFLite's sigmoid saturates at 1, not at 0.
    return pairs.astype("<i2").tobytes()
