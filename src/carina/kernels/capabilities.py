"""What one kernel can be on a family of NPUs. Lowering cuts and rewrites operations until they fit."""

from collections.abc import Callable
from typing import NamedTuple

from carina.numerics.scaling import Scale
from carina.numerics.types import INT8, INT16, DType, value_range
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
    multiplier_bits: int = 32
    wide_multiplier_bits: int = 32  # These two apply with wide accumulators.
    wide_bias_bits: int = 40
    # The wider set of operations that `lowering.native` uses. With it, 32-bit results wrap, 16-bit convolutions
    # have wide accumulators, 16-bit maps have hardly any zero points, and there are no upscaling or negative strides.
    native: bool = False
    branches: bool = False  # Whether a stream can jump.
    most_chain_members: int = 1
    most_chain_inputs: int = 2
    squash_table: Callable[[bool], bytes] | None = None  # For tanh, or else sigmoid, where they are not built in.

    def takes_output_zero(self, dtype: DType, zero: int) -> bool:
        low, high = value_range(INT8 if self.native and dtype == INT16 else dtype)
        return low <= zero <= high
