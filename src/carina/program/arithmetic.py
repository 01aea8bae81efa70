"""What an NPU operation computes, apart from where its data is. Kernels and jobs share it."""

from enum import Enum, auto
from typing import Final, NamedTuple

from carina.numerics.scaling import UNIT, Rounding, Scale
from carina.numerics.types import DType


class Operation(Enum):
    CONV = auto()
    DEPTHWISE = auto()
    MAX_POOL = auto()
    SUM_POOL = auto()  # Scales the sum. On the U55 and U65 it is AVERAGE without padding, and the general copy.
    AVERAGE_POOL = auto()  # Divides by the count of real positions. On the U55 and U65 it is AVERAGE with padding.
    REDUCE_SUM = auto()
    MUL = auto()
    ADD = auto()
    SUB = auto()
    MIN = auto()
    MAX = auto()
    LEAKY_RELU = auto()
    ABS = auto()
    CLZ = auto()
    SHIFT_RIGHT = auto()
    SHIFT_LEFT = auto()


WEIGHTED: Final = frozenset({Operation.CONV, Operation.DEPTHWISE})
POOLING: Final = frozenset({Operation.MAX_POOL, Operation.SUM_POOL, Operation.AVERAGE_POOL})
SUMS_CHANNELS: Final = frozenset({Operation.CONV, Operation.REDUCE_SUM})
ELEMENTWISE: Final = frozenset(Operation) - WEIGHTED - POOLING - SUMS_CHANNELS
UNARY: Final = frozenset({Operation.LEAKY_RELU, Operation.ABS, Operation.CLZ})


class Upscale(Enum):
    """Doubling of the input's height and width. Padding counts in doubled positions."""

    NONE = auto()
    NEAREST = auto()
    ZEROS = auto()


class Activation(Enum):
    NONE = auto()
    TANH = auto()
    SIGMOID = auto()
    TABLE = auto()


class Arithmetic(NamedTuple):
    """The true meaning: a multiplier that the hardware would ignore is 1 here, and a clamp it would ignore is full."""

    low: int  # The clamp, zero point included, ahead of any table.
    high: int
    input_zero: int = 0
    output_zero: int = 0
    multiplier: int = 1  # These two apply unless there is a scale stream.
    shift: int = 0
    rounding: Rounding = Rounding.NATURAL
    input2_zero: int = 0
    scalar: int | None = None  # Stands in for the second input.
    swap: bool = False  # Operand A is the second input, and B the first.
    a_scale: Scale = UNIT  # Of the operands, after the swap.
    b_scale: Scale = UNIT
    activation: Activation = Activation.NONE
    index_type: DType | None = None  # What a table is indexed by, if not the output's type.
    wide_accumulators: bool = False
