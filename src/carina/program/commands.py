"""Addressed work. The scheduler makes it, a family encodes it, and decoding a stream gives it back."""

from enum import IntEnum
from typing import Final, NamedTuple, TypeAlias

from carina.numerics.types import DType
from carina.numerics.window import POINT, Window
from carina.program.arithmetic import Arithmetic, Move, Operation, Resize, Upscale

CONSTANTS: Final = 0
SCRATCH: Final = 1
FAST_SCRATCH: Final = 2
INPUTS: Final = 3  # These two exist only with separate input and output regions.
OUTPUTS: Final = 4
TABLES: Final = -1  # Stands in for a region: the NPU's table memory, counted from its first slot.
ACCUMULATORS: Final = -2  # Stands in for the region of an output that is not stored, but left for the next job.

BRICK_CHANNELS: Final = 16
TABLE_MEMORY_BYTES: Final = 2048


class Layout(IntEnum):
    NHWC = 0
    NHCWB16 = 1


class Span(NamedTuple):
    region: int
    start: int
    size_bytes: int


class Tiles(NamedTuple):
    """A feature map in up to four pieces. Tile 0 starts at the map's address; a ring wraps into tile 2."""

    rows0: int
    rows1: int
    columns0: int
    address1: int
    address2: int
    address3: int


class FeatureMap(NamedTuple):
    region: int
    address: int
    shape: tuple[int, int, int]  # The rows, columns and channels really touched; 1 along a broadcast axis.
    dtype: DType
    layout: Layout
    row_stride: int  # Bytes.
    column_stride: int  # One brick in NHCWB16.
    brick_stride: int  # From 16 channels to the next 16; unused in NHWC.
    tiles: Tiles | None = None  # None: all of it is in tile 0.


class Block(NamedTuple):
    """How the NPU walks through one job. It never changes a result."""

    rows: int
    columns: int
    channels: int
    part_kernel: bool = False
    microblock: tuple[int, int, int] = (1, 1, 1)
    input_end: int = 0  # SHRAM banks, on the U55 and U65.
    input2_start: int = 0
    accumulator_start: int = 0
    sparse: bool = False  # On the U85: 2:4 sparsity, and the fixed-width weight format.
    fast_weights: bool = False

    def size_faults(self, granules: tuple[int, int, int], largest: tuple[int, int, int]) -> list[str]:
        sides = {"rows": self.rows, "columns": self.columns, "channels": self.channels}
        return [
            f"the block has {side} {name}; it needs a multiple of {granule} up to {most}"
            for (name, side), granule, most in zip(sides.items(), granules, largest)
            if not 0 < side <= most or side % granule
        ]


class Follower(NamedTuple):
    """An elementwise operation chained behind a job on the U85. Its first input is the result before it."""

    operation: Operation
    input_type: DType  # And so the output type of the member before it.
    arithmetic: Arithmetic
    input2: FeatureMap | None = None
    table: Span | None = None


class Job(NamedTuple):
    """One kernel operation."""

    operation: Operation
    input: FeatureMap
    output: FeatureMap
    arithmetic: Arithmetic
    block: Block
    input2: FeatureMap | None = None
    window: Window = POINT
    upscale: Upscale = Upscale.NONE
    weights: tuple[Span, ...] = ()  # One for each decoder that has work.
    scales: tuple[Span, ...] = ()  # Empty: the arithmetic's own multiplier and shift apply, and there is no bias.
    table: Span | None = None
    blockdep: int = 0
    followers: tuple[Follower, ...] = ()  # `output` then takes the last one's result.
    move: Move | None = None  # `output` is the map after it; blocks and weights follow `shape`.
    resize: Resize | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the result, before any move."""
        return self.output.shape if self.move is None else self.move.result_shape(self.output.shape)

    @property
    def result_type(self) -> DType:
        """Of this operation itself, before any follower."""
        return self.followers[0].input_type if self.followers else self.output.dtype


class Indices(NamedTuple):
    """The int32 row numbers of a gather or a scatter."""

    span: Span
    plane_stride: int  # Bytes. Those of one plane are adjacent.
    greatest: int
    scatter: bool  # They number the target's rows, not the source's.


class Pattern(NamedTuple):
    """On the U85: row r of plane p is `run_bytes` from p * strides[0] + r * strides[1], on each side."""

    planes: int
    rows: int
    run_bytes: int
    source_strides: tuple[int, int]
    target_strides: tuple[int, int]
    indices: Indices | None = None  # On one side they take the place of r.

    def extent(self, target: bool) -> int:
        """The bytes from the first to the last that one side may touch."""
        plane_stride, row_stride = self.target_strides if target else self.source_strides
        last_row = self.indices.greatest if self.indices and self.indices.scatter == target else self.rows - 1
        return (self.planes - 1) * plane_stride + last_row * row_stride + self.run_bytes


class Transfer(NamedTuple):
    """One DMA copy. With a pattern, each span has that side's whole extent."""

    source: Span
    target: Span
    pattern: Pattern | None = None


class Wait(NamedTuple):
    """Holds up the command reader until at most `outstanding` transfers, or else jobs, are unfinished."""

    transfers: bool
    outstanding: int


Command: TypeAlias = Job | Transfer | Wait


class Branch(NamedTuple):
    """On the U85: a jump from just before one command to just before another, or to the end."""

    position: int
    target: int
    conditional: bool  # Taken only if the latest job's result is not 0.
    next_branch: int  # Which of the stream's branches is the first at or after the target.


class Stream(NamedTuple):
    """A decoded command stream."""

    commands: tuple[Command, ...]
    words: tuple[int, ...]  # For each command, the words since the one before; then the words through the stop.
    branches: tuple[Branch, ...] = ()
