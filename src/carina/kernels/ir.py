"""Kernels are legal on the target and know what they touch, but have no addresses, layouts or blocks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from carina.graph.ir import Foreign, Origin, Value
from carina.numerics.types import Array, DType, Shape
from carina.numerics.window import POINT, Window
from carina.program.arithmetic import INDEXING, Arithmetic, Move, Operation, Resize, Upscale


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """Logical storage, thought of as dense NHWC. The scheduler picks its memory, layout and ring height.

    Each byte is written once and then read, except in a state, which is read and then written.
    The scheduler frees and cascades by rows, so the shape should be the one in which kernels see it.
    """

    shape: tuple[int, int, int]
    dtype: DType
    name: str = ""
    data: bytes | None = None  # A constant.

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.shape[2] * self.dtype.itemsize

    @property
    def size_bytes(self) -> int:
        return self.shape[0] * self.row_bytes


class View(NamedTuple):
    """Element (y, x, c) is at byte offset + y * row_stride + x * column_stride + c * itemsize of the dense buffer.

    Any such view is legal, and forces the buffer into NHWC where bricks cannot express it.
    Input strides are positive and may overlap; output strides may be negative. The stride of an axis of 1 is ignored.
    """

    buffer: Buffer
    shape: tuple[int, int, int]
    dtype: DType
    offset: int
    row_stride: int
    column_stride: int

    @staticmethod
    def whole(buffer: Buffer) -> "View":
        return View(buffer, buffer.shape, buffer.dtype, 0, buffer.row_bytes, buffer.shape[2] * buffer.dtype.itemsize)


class Strided(NamedTuple):
    """A tensor of any rank inside a buffer, with an offset and strides in bytes, as NumPy has them."""

    buffer: Buffer
    shape: Shape
    dtype: DType
    offset: int
    strides: tuple[int, ...]


class ChannelScales(NamedTuple):
    """What the scale stream holds: int64 arrays with one entry for each output channel."""

    bias: Array
    multipliers: Array
    shifts: Array


class Link(NamedTuple):
    """An elementwise operation chained behind a kernel. It becomes a `Follower`, which explains the fields."""

    operation: Operation
    input_type: DType
    arithmetic: Arithmetic
    origin: Origin
    input2: View | None = None
    table: bytes | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """One operation of the NPU. The scheduler may cut it by output rows and, if it has weights, by channels."""

    operation: Operation
    input: View  # Exactly what the window reaches, before any upscaling.
    output: View
    arithmetic: Arithmetic
    origin: Origin
    input2: View | None = None  # Size 1 along each axis that it broadcasts.
    window: Window = POINT
    upscale: Upscale = Upscale.NONE
    weights: Array | None = None  # int16 OHWI; depthwise has I = 1. Kernels that share weights hold the same array.
    scales: ChannelScales | None = None
    table: bytes | None = None  # As it lies in the NPU's table memory.
    followers: tuple[Link, ...] = ()  # These three are as in a Job.
    move: Move | None = None
    resize: Resize | None = None

    @property
    def inputs(self) -> tuple[View, ...]:
        own = (self.input,) if self.input2 is None else (self.input, self.input2)
        return (*own, *(link.input2 for link in self.followers if link.input2)) if self.followers else own

    @property
    def tables(self) -> tuple[bytes, ...]:
        return tuple(filter(None, (self.table, *(link.table for link in self.followers))))

    @property
    def is_indivisible(self) -> bool:
        """Whether its rows are not the rows of its maps, so that it cannot be cut."""
        return self.move is not None or self.operation in INDEXING

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the result, before any move."""
        return self.output.shape if self.move is None else self.move.result_shape(self.output.shape)


@dataclass(frozen=True, slots=True, eq=False)
class HostCall:
    """An operator on the CPU. Its buffers are whole and dense, and line up with the values of `node`.

    A constant among the node's inputs has a constant buffer. Host calls keep their order.
    """

    node: Foreign
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]


class StateBuffer(NamedTuple):
    buffer: Buffer
    value: Value  # The state's `before`.
    initial: int


@dataclass(frozen=True, slots=True, eq=False)
class Kernels:
    """One subgraph. Steps are in an order in which they can run; the scheduler finds the others from their views."""

    steps: tuple[Kernel | HostCall, ...]
    inputs: tuple[Buffer, ...]  # These two line up with the Graph's. A constant output has a constant buffer.
    outputs: tuple[Buffer, ...]
    states: tuple[StateBuffer, ...]
    tensors: Mapping[Buffer, Value]  # Buffers that the CPU or the caller sees: each is exactly one Value, dense.
    probes: Mapping[Value, Strided]  # Where other Values of the Graph can be found, so that a compile can check them.
