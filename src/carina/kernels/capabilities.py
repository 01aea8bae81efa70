"""What one kernel can be on a family of NPUs. Lowering cuts and rewrites operations until they fit."""

from collections.abc import Callable
from typing import NamedTuple

from carina.numerics.scaling import Scale
from carina.numerics.types import DType
from carina.program.arithmetic import Operation


class Capabilities(NamedTuple):
    microblock: tuple[int, int, int]  # Outputs that the array computes together, over all cores.
    most_side: int  # Rows, columns or channels of a map.
    most_stride: int
    most_dilation: int
    most_padding: int
    most_convolution_rows: int  # These four bound a window's extent.
    most_convolution_area: int
    most_pool_rows: int
    most_pool_area: int
    most_padded_average: int  # Along each axis.
    most_weight: int
    most_weight_sum: int  # Of the magnitudes in one output channel.
    bias_bits: int
    wide_accumulator_bits: int
    table_operations: frozenset[Operation]  # Those that can end in a table.
    scales_operands: Callable[[Scale, Scale, DType], bool]  # Whether ADD and SUB can apply these two scales.
