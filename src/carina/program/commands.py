"""Addressed work. The scheduler makes it, a family encodes it, and decoding a stream gives it back."""

from enum import IntEnum
from typing import Final, NamedTuple, TypeAlias

from carina.numerics.types import DType
from carina.numerics.window import POINT, Window
from carina.program.arithmetic import Arithmetic, Operation, Upscale

CONSTANTS: Final = 0
SCRATCH: Final = 1
FAST_SCRATCH: Final = 2
INPUTS: Final = 3  # These two exist only with separate input and output regions.
OUTPUTS: Final = 4
TABLES: Final = -1  # Stands in for a region: the NPU's table memory, counted from its first slot.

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


class Transfer(NamedTuple):
    """One DMA copy."""

    source: Span
    target: Span


class Wait(NamedTuple):
    """Holds up the command reader until at most `outstanding` transfers, or else jobs, are unfinished."""

    transfers: bool
    outstanding: int


Command: TypeAlias = Job | Transfer | Wait


class Stream(NamedTuple):
    """A decoded command stream."""

    commands: tuple[Command, ...]
    words: tuple[int, ...]  # For each command, the words since the one before; then the words through the stop.
