"""The limits of one kernel on the Ethos-U55 and U65."""

from carina.kernels.capabilities import Capabilities
from carina.numerics.scaling import Rounding, Scale
from carina.numerics.types import DType
from carina.program.arithmetic import POOLING, WEIGHTED, Operation
from carina.targets.u55.config import Config
from carina.targets.u55.operands import operand_lift, operand_scaling


def capabilities_of(config: Config) -> Capabilities:
    rows, columns, channels = config.microblock
    return Capabilities(
        microblock=(rows, columns, channels * config.cores),
        most_side=65536,
        most_stride=3,
        most_dilation=2,
        most_padding=127,
        most_convolution_rows=64,
        most_convolution_area=4096,
        most_pool_rows=256,
        most_pool_area=65536,
        most_padded_average=8,
        most_weight=255,
        most_weight_sum=127 * 65536,
        bias_bits=40,
        wide_accumulator_bits=40,
        table_operations=WEIGHTED | POOLING | {Operation.ADD, Operation.SUB, Operation.MUL},
        scales_operands=_scales_operands,
    )


def _scales_operands(a: Scale, b: Scale, dtype: DType) -> bool:
    scaling = operand_scaling(a, b, dtype)
    if scaling is None or dtype.itemsize == 4:
        return a.whole_factor == b.whole_factor == 1
    if scaling.scaled == "both":
        return scaling.multiplier == scaling.b_multiplier and scaling.multiplier << 8 * dtype.itemsize <= 1 << 30
    # The scaled operand must leave room for the sum in 32 bits.
    fits = scaling.multiplier <= 1 << (scaling.shift + operand_lift(dtype) - 1)
    return fits and scaling.rounding in (Rounding.DOUBLE, Rounding.NATURAL)
