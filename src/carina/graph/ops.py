"""The closed set of Graph operations. Arithmetic is on unbounded integers until a Stage stores it.

Below, x is an input element less its zero point. Operations that only move elements take any integer type.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from carina.graph.ir import Op, Value
from carina.numerics.scaling import UNIT, Scale, Stage
from carina.numerics.types import Array
from carina.numerics.window import Window


@dataclass(frozen=True, slots=True, eq=False)
class Conv(Op):
    """stage(bias + sum of x * weight), NHWC. Fully connected is 1x1; depthwise has a group per input channel."""

    input: Value
    input_zero: int
    weights: Array  # int16 [outputs, rows, columns, inputs / groups], zero point removed
    bias: Array  # int64 [outputs]
    window: Window
    groups: int
    stage: Stage


@dataclass(frozen=True, slots=True, eq=False)
class TransposeConv(Op):
    """Input position i adds x * weight[tap] to output position i * stride + tap - crop. Then bias and stage."""

    input: Value
    input_zero: int
    weights: Array  # int16 [outputs, rows, columns, inputs]
    bias: Array
    strides: tuple[int, int]
    crop: tuple[int, int]  # Top and left; may be negative.
    stage: Stage


@dataclass(frozen=True, slots=True, eq=False)
class MatMul(Op):
    """stage(a @ b), for a [batch, m, k] and b [batch, k, n], each less its zero point."""

    operands: ClassVar[tuple[str, ...]] = ("a", "b")
    a: Value
    b: Value
    a_zero: int
    b_zero: int
    stage: Stage
    row_total: int | None = None  # A promise that the magnitudes in a row of `a` sum to no more, as after a softmax.


class Fold(Enum):
    SUM = auto()
    MAX = auto()
    MIN = auto()
    AVERAGE = auto()  # The sum over the count of real positions, to nearest, ties away from zero.


@dataclass(frozen=True, slots=True, eq=False)
class Pool(Op):
    """stage(fold of x over each window), NHWC."""

    input: Value
    input_zero: int
    fold: Fold
    window: Window
    stage: Stage


@dataclass(frozen=True, slots=True, eq=False)
class Reduce(Op):
    """stage(fold of x over `axes`), which stay in the result with size 1."""

    input: Value
    input_zero: int
    fold: Fold
    axes: tuple[int, ...]
    stage: Stage


@dataclass(frozen=True, slots=True, eq=False)
class ArgMax(Op):
    """The position of the first maximum along `axis`, which stays in the result with size 1."""

    input: Value
    axis: int


class BinaryKind(Enum):
    ADD = auto()
    SUB = auto()
    MUL = auto()
    MIN = auto()
    MAX = auto()
    SHIFT_LEFT = auto()  # Saturates in the stage.
    SHIFT_RIGHT = auto()  # Arithmetic, rounding as the stage does.
    SHIFT_RIGHT_LOGICAL = auto()  # `a` is taken as unsigned at its own width, and the bits go back in its type.
    DIVIDE = auto()  # Toward zero.
    EQUAL = auto()  # Comparisons give 0 or 1.
    GREATER = auto()
    GREATER_EQUAL = auto()
    AND = auto()
    OR = auto()
    XOR = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Binary(Op):
    """stage(kind(a_scale(a - a_zero), b_scale(b - b_zero))). Both have the result's rank; axes of 1 broadcast."""

    operands: ClassVar[tuple[str, ...]] = ("a", "b")
    kind: BinaryKind
    a: Value
    b: Value
    stage: Stage
    a_zero: int = 0
    b_zero: int = 0
    a_scale: Scale = UNIT
    b_scale: Scale = UNIT


class UnaryKind(Enum):
    ABS = auto()
    CLZ = auto()  # Leading zeros of the 32-bit pattern.
    WRAP = auto()  # The low bits of x, in the result's type. The stage is unscaled.


@dataclass(frozen=True, slots=True, eq=False)
class Unary(Op):
    """stage(kind(x))."""

    kind: UnaryKind
    input: Value
    input_zero: int
    stage: Stage


@dataclass(frozen=True, slots=True, eq=False)
class Rescale(Op):
    """stage(x): requantising, clamping and saturating casts."""

    input: Value
    input_zero: int
    stage: Stage


@dataclass(frozen=True, slots=True, eq=False)
class Lookup(Op):
    """Any function of one 8- or 16-bit tensor, as all its values: table[element - least value of its type]."""

    input: Value
    table: Array  # 256 or 65,536 entries of the result's type


@dataclass(frozen=True, slots=True, eq=False)
class Squash(Op):
    """TFLite's int16 tanh or sigmoid of scale(input), which is in units of 1/12288 and not limited to 16 bits."""

    input: Value
    scale: Scale
    tanh: bool


@dataclass(frozen=True, slots=True, eq=False)
class Prelu(Op):
    """positive(x) where x >= 0, else negative(x * (alpha - alpha_zero)). `alpha` has the input's rank."""

    operands: ClassVar[tuple[str, ...]] = ("input", "alpha")
    input: Value
    alpha: Value
    input_zero: int
    alpha_zero: int
    positive: Stage
    negative: Stage


@dataclass(frozen=True, slots=True, eq=False)
class Select(Op):
    """a where `condition` is not 0, else b. All three have the result's rank; axes of 1 broadcast."""

    operands: ClassVar[tuple[str, ...]] = ("condition", "a", "b")
    condition: Value
    a: Value
    b: Value


@dataclass(frozen=True, slots=True, eq=False)
class Softmax(Op):
    """TFLite's softmax of 8-bit input along the last axis, to 8 or 16 bits."""

    input: Value
    exponentials: Array  # int32 [256] in Q0.31, by distance below the row's maximum; 0 past TFLite's cut-off


class Taps(NamedTuple):
    """Output position o of one axis is input[low[o]] * low_weight[o] + input[high[o]] * high_weight[o]."""

    low: Array
    high: Array
    low_weight: Array
    high_weight: Array


@dataclass(frozen=True, slots=True, eq=False)
class Interpolate(Op):
    """stage(the stored values mixed along rows and then columns), NHWC: bilinear resizing."""

    input: Value
    rows: Taps
    columns: Taps
    stage: Stage


@dataclass(frozen=True, slots=True, eq=False)
class Reshape(Op):
    input: Value


@dataclass(frozen=True, slots=True, eq=False)
class Transpose(Op):
    input: Value
    axes: tuple[int, ...]  # Result axis i is input axis axes[i].


@dataclass(frozen=True, slots=True, eq=False)
class Slice(Op):
    """Result position i of an axis is input position start + i * step. A step may be negative."""

    input: Value
    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Take(Op):
    """Constant indices along one axis: gathers, mirrored padding, tiling and nearest resizing."""

    input: Value
    axis: int
    indices: Array


@dataclass(frozen=True, slots=True, eq=False)
class Concat(Op):
    operands: ClassVar[tuple[str, ...]] = ("parts",)
    parts: tuple[Value, ...]
    axis: int


@dataclass(frozen=True, slots=True, eq=False)
class Pad(Op):
    input: Value
    before: tuple[int, ...]  # The result's shape gives the padding after.
    value: int


@dataclass(frozen=True, slots=True, eq=False)
class Gather(Op):
    """result[n, w] = values[n, indices[n, w]], for values [n, k, c] and run-time indices [n, w]."""

    operands: ClassVar[tuple[str, ...]] = ("values", "indices")
    values: Value
    indices: Value


@dataclass(frozen=True, slots=True, eq=False)
class Scatter(Op):
    """`values` [n, k, c] with values[n, indices[n, w]] replaced by updates[n, w]."""

    operands: ClassVar[tuple[str, ...]] = ("values", "indices", "updates")
    values: Value
    indices: Value
    updates: Value
