"""What an NPU operation computes, apart from where its data is. Kernels and jobs share it."""

from enum import Enum, auto
from typing import Final, NamedTuple

from carina.numerics.scaling import UNIT, Rounding, Scale
from carina.numerics.types import DType


class Operation(Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python, and jobs are looked up by the ten thousand.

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
    # Only the U85 has the rest.
    MIN_POOL = auto()
    ARGMAX = auto()  # The column, within a window of one row, of the first maximum.
    LOAD = auto()  # A copy of 32- or 64-bit input, through the accumulators and the whole output stage.
    MATMUL = auto()  # A 1x1 convolution whose weights are the second input, [1, output channels, input channels].
    RESIZE_NEAREST = auto()
    RESIZE_BILINEAR = auto()  # Its sums are greater by the product of both axes' numerators, until the shift.
    SHIFT_RIGHT_LOGICAL = auto()  # A is taken as unsigned at the input's width.
    DIVIDE = auto()  # Toward zero.
    EQUAL = auto()  # Comparisons give -1 or 0.
    NOT_EQUAL = auto()
    GREATER_EQUAL = auto()
    GREATER = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    NOT = auto()
    AND_NOT = auto()  # A & ~B
    # These two end as transfers. The indexed map is [1, entries, run], the other [1, count, run], and the second
    # input holds the int32 indices, [1, 1, count].
    GATHER = auto()
    SCATTER = auto()


WEIGHTED: Final = frozenset({Operation.CONV, Operation.DEPTHWISE})
POOLING: Final = frozenset(
    Operation[name] for name in ("MAX_POOL", "MIN_POOL", "SUM_POOL", "AVERAGE_POOL", "ARGMAX", "LOAD")
)
SUMS_CHANNELS: Final = frozenset({Operation.CONV, Operation.REDUCE_SUM, Operation.MATMUL})
RESIZING: Final = frozenset({Operation.RESIZE_NEAREST, Operation.RESIZE_BILINEAR})
INDEXING: Final = frozenset({Operation.GATHER, Operation.SCATTER})
ELEMENTWISE: Final = frozenset(Operation) - WEIGHTED - POOLING - SUMS_CHANNELS - RESIZING - INDEXING
UNARY: Final = frozenset({Operation.LEAKY_RELU, Operation.ABS, Operation.CLZ, Operation.NOT})


class Upscale(Enum):
    """Doubling of the input's height and width. Padding counts in doubled positions."""

    NONE = auto()
    NEAREST = auto()
    ZEROS = auto()


class Activation(Enum):
    NONE = auto()
    TANH = auto()  # These two are built into the U55 and U65. The U85 needs `targets.u85.tables.squash_table`.
    SIGMOID = auto()
    TABLE = auto()


class Accumulators(Enum):
    """What a sum or a maximum starts from."""

    RESET = auto()
    KEEP = auto()  # What the job before left, which must fit in one block.
    INPUT2 = auto()  # The second input, which has the result's shape: int32, or int64 for wide accumulators.


class Ratio(NamedTuple):
    """One axis of a resize: output position o lies at input position (o * denominator + offset) / numerator."""

    numerator: int
    denominator: int
    offset: int


class Resize(NamedTuple):
    """Positions outside the input take its edge."""

    rows: Ratio
    columns: Ratio


IN_ORDER: Final = (0, 1, 2)


class Move(NamedTuple):
    """How a result is rearranged as it is stored. At most one of the two applies."""

    axes: tuple[int, int, int] = IN_ORDER  # Axis i of the output is axis axes[i] of the result.
    reverse: int | None = None

    def result_shape(self, output: tuple[int, int, int]) -> tuple[int, int, int]:
        place = self.axes.index
        return output[place(0)], output[place(1)], output[place(2)]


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
    a_scale: Scale = UNIT  # Of the operands, after the swap. LEAKY_RELU applies it to the positive side alone.
    b_scale: Scale = UNIT
    activation: Activation = Activation.NONE
    index_type: DType | None = None  # What a table is indexed by, if not the output's type.
    wide_accumulators: bool = False
    wrap: bool = False  # On the U85: no clamp, and the low bits are stored. Its 32- and 64-bit results always wrap.
    accumulators: Accumulators = Accumulators.RESET
