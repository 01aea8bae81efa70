"""Element types and array aliases."""

from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: Final[DType] = np.dtype(np.bool_)
INT8: Final[DType] = np.dtype(np.int8)
UINT8: Final[DType] = np.dtype(np.uint8)
INT16: Final[DType] = np.dtype(np.int16)
UINT16: Final[DType] = np.dtype(np.uint16)
INT32: Final[DType] = np.dtype(np.int32)
INT64: Final[DType] = np.dtype(np.int64)


def value_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean type."""
    if dtype.kind == "b":
        return 0, 1
    count = 1 << (8 * dtype.itemsize)
    return (0, count - 1) if dtype.kind == "u" else (-count // 2, count // 2 - 1)


def ceil_div(value: int, step: int) -> int:
    return -(-value // step)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
