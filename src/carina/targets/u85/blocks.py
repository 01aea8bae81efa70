# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Which microblocks and blocks are legal on the Ethos-U85. `macs` names the configuration."""

from typing import Final, NamedTuple, TypeAlias

import cython

from carina.numerics.types import ceil_div
from carina.program.arithmetic import ELEMENTWISE, RESIZING, SUMS_CHANNELS, Accumulators, Operation, Upscale
from carina.program.commands import ACCUMULATORS, BRICK_CHANNELS, Block, Job, Layout
from carina.targets.u85.config import MICROBLOCKS

Sides: TypeAlias = tuple[int, int, int]

LARGEST_BLOCK: Final = (128, 128, 1024)
_CHAIN_SLOTS: Final = 6


class _Sizes(NamedTuple):
    input_bytes: int
    accumulator_bytes: int
    chain_bytes: int
    units: tuple[tuple[int, int], ...]  # In which the input buffer is given out, for pixels of 16, 32 and more bytes.
    flat_unit_bytes: int  # With a 1x4 microblock, the unit for such pixels is 1x4 instead.


_SIZES: Final = {
    128: _Sizes(8192, 8192, 768, ((1, 2), (1, 1), (1, 1)), 0),
    256: _Sizes(16384, 16384, 1536, ((2, 2), (1, 2), (1, 1)), 16),
    512: _Sizes(16384, 32768, 3072, ((2, 2), (1, 2), (1, 1)), 16),
    1024: _Sizes(16384, 65536, 6144, ((2, 4), (2, 2), (1, 2)), 32),
    2048: _Sizes(32768, 131072, 12288, ((4, 4), (2, 4), (2, 2)), 64),
}


def microblocks(job: Job, macs: int, part_kernel: bool) -> list[Sides]:
    """Those that the job may use."""
    operation, choices = job.operation, MICROBLOCKS[macs]
    loads = operation is Operation.LOAD
    if macs == 512 or operation in ELEMENTWISE or (loads and job.output.region == ACCUMULATORS):
        return list(choices)
    item_bytes = job.input.dtype.itemsize
    if macs > 512:
        sixteen, other = operation is not Operation.MATMUL, operation in (Operation.CONV, Operation.MATMUL)
    elif operation in RESIZING:
        sixteen = other = True
    elif operation in SUMS_CHANNELS:
        one_tap = job.window.rows.taps == job.window.columns.taps == 1
        sixteen, other = operation is Operation.CONV and item_bytes == 2 and one_tap and not part_kernel, True
    else:
        sixteen = loads or item_bytes == 1
        other = not sixteen
    return [microblock for microblock in choices if (sixteen if microblock[2] == 16 else other)]


def slice_channels(job: Job, macs: int, block: Block | None = None) -> int:
    """Input channels that one block job of a convolution, matrix product or channel sum takes in."""
    block = block or job.block
    if block.part_kernel:
        return 16
    item_bytes = job.input.dtype.itemsize
    if block.sparse:
        return 128 if item_bytes == 1 else 64
    return 32 if item_bytes == 4 or (macs <= 256 and block.microblock[2] == 16) else 64


def carries_accumulators(job: Job) -> bool:
    """Whether the job shares its accumulators with a neighbour, which holds it to one block."""
    return job.output.region == ACCUMULATORS or job.arithmetic.accumulators is Accumulators.KEEP


def block_limits(job: Job, macs: int, microblock: Sides) -> tuple[Sides, Sides]:
    """What each side of a block must be a multiple of, and may be at most."""
    granule = [microblock[0], microblock[1], BRICK_CHANNELS]
    largest = list(LARGEST_BLOCK)
    if job.operation is Operation.CONV or job.operation is Operation.MATMUL:
        granule[2] = max(BRICK_CHANNELS, microblock[2])
    if job.resize is not None:
        ratio = job.resize.columns
        buffered = _SIZES[macs].chain_bytes // _CHAIN_SLOTS // (BRICK_CHANNELS * job.input.dtype.itemsize)
        columns = ceil_div((buffered - 2) * ratio.numerator + 1, max(1, ratio.denominator))
        granule, largest = [1, 1, BRICK_CHANNELS], [1, max(1, min(largest[1], columns)), BRICK_CHANNELS]
    if job.move is not None:
        for stored, axis in enumerate(job.move.axes):
            largest[axis] = min(largest[axis], LARGEST_BLOCK[stored])
        if job.output.layout == Layout.NHCWB16 and job.move.axes[2] != 2:
            granule[job.move.axes[2]] = BRICK_CHANNELS
        if job.move.reverse == 2:
            largest[2] = BRICK_CHANNELS
    return (granule[0], granule[1], granule[2]), (largest[0], largest[1], largest[2])


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _up(value: cython.longlong, power_of_two: cython.longlong) -> cython.longlong:
    return (value + power_of_two - 1) & -power_of_two


@cython.final
@cython.cclass
class Buffers:
    """The share of the input and accumulator buffers that one job needs, for any size of a block like `like`."""

    input_limit = cython.declare(cython.longlong, visibility="readonly")
    accumulator_limit = cython.declare(cython.longlong, visibility="readonly")
    reads_buffer: cython.bint
    spare_rows: cython.int
    item_bytes: cython.int
    accumulator_item_bytes: cython.int
    slice_channels: cython.longlong  # 0 where the input block is as deep as the output block.
    halve: cython.int
    strides = cython.declare("int[2]")
    extents = cython.declare("int[2]")
    input_shape = cython.declare("long long[3]")
    units = cython.declare("int[6]")

    def __init__(self, job: Job, macs: int, like: Block, overlapped: bool = False) -> None:
        """With `overlapped`, a block must leave room for the next one to start loading, as the rates assume."""
        sizes, operation = _SIZES[macs], job.operation
        self.input_limit, self.accumulator_limit = sizes.input_bytes, sizes.accumulator_bytes
        self.reads_buffer = not (operation in ELEMENTWISE or operation in RESIZING or operation is Operation.LOAD)
        self.item_bytes = job.input.dtype.itemsize
        self.accumulator_item_bytes = 8 if job.arithmetic.wide_accumulators else 4
        self.input_shape[0], self.input_shape[1], self.input_shape[2] = job.input.shape
        self.halve = job.upscale is not Upscale.NONE
        if operation in SUMS_CHANNELS:
            self.slice_channels = slice_channels(job, macs, like)
        if overlapped and (operation is Operation.CONV or operation is Operation.MATMUL):
            self.input_limit //= 2
            self.accumulator_limit //= 2
        elif overlapped:
            self.spare_rows = like.microblock[0]
        number: cython.int
        for number in range(2):
            axis = job.window[number]
            self.strides[number], self.extents[number] = axis.stride, min(8, (axis.taps - 1) * axis.dilation + 1)
        flat = like.microblock[:2] == (1, 4)
        for number in range(3):
            unit = (1, 4) if flat and sizes.flat_unit_bytes == 16 << number else sizes.units[number]
            self.units[2 * number], self.units[2 * number + 1] = unit

    @cython.cfunc
    @cython.exceptval(check=False)
    def _input_side(self, axis: cython.int, outputs: cython.int) -> cython.longlong:
        side: cython.longlong = ((outputs - 1) * self.strides[axis] + self.extents[axis] + self.halve) >> self.halve
        side = min(side, self.input_shape[axis])
        return side

    @cython.ccall
    @cython.exceptval(check=False)
    def input_bytes(self, rows: cython.int, columns: cython.int, channels: cython.int) -> cython.longlong:
        if not self.reads_buffer:
            return 0
        depth: cython.longlong = self.slice_channels or channels
        kind: cython.int = 0 if depth * self.item_bytes <= 16 else 1 if depth * self.item_bytes <= 32 else 2
        return (
            _up(self._input_side(0, rows + self.spare_rows), self.units[2 * kind])
            * _up(self._input_side(1, columns), self.units[2 * kind + 1])
            * _up(min(depth, self.input_shape[2]) * self.item_bytes, 16 << kind)
        )

    @cython.ccall
    @cython.exceptval(check=False)
    def accumulator_bytes(self, rows: cython.int, columns: cython.int, channels: cython.int) -> cython.longlong:
        return _up(channels, 16) * rows * columns * self.accumulator_item_bytes

    def fits(self, rows: cython.int, columns: cython.int, channels: cython.int) -> bool:
        """An elementwise job uses neither buffer, but is held to the sizes that it is known to take in a chain."""
        input_limit: cython.longlong = self.input_limit
        accumulator_limit: cython.longlong = self.accumulator_limit
        return (
            self.accumulator_bytes(rows, columns, channels) <= accumulator_limit
            and self.input_bytes(rows, columns, channels) <= input_limit
        )

    def most_elements(self) -> int:
        return int(self.accumulator_limit // self.accumulator_item_bytes)


def block_violations(job: Job, macs: int) -> list[str]:
    """The rules on microblock, block shape and buffer sizes that a job breaks."""
    block, shape = job.block, job.shape
    if block.microblock not in microblocks(job, macs, block.part_kernel):
        return [f"this operation cannot use the microblock {'x'.join(map(str, block.microblock))}"]
    granules, largest = block_limits(job, macs, block.microblock)
    if block.microblock[2] == 8 and block.channels >= shape[2]:
        granules = granules[0], granules[1], 8
    faults = block.size_faults(granules, largest)
    if faults or job.operation in ELEMENTWISE or job.operation in RESIZING:
        return faults
    buffers = Buffers(job, macs, block)
    for name, needed, limit in (
        (
            "accumulator",
            buffers.accumulator_bytes(block.rows, block.columns, block.channels),
            buffers.accumulator_limit,
        ),
        ("input", buffers.input_bytes(block.rows, block.columns, block.channels), buffers.input_limit),
    ):
        if needed > limit:
            faults.append(f"the block needs {needed:,} bytes of the {name} buffer, which has {limit:,}")
    if carries_accumulators(job) and (block.rows < shape[0] or block.columns < shape[1] or block.channels < shape[2]):
        faults.append("accumulators are carried between operations, but the output takes more than one block")
    return faults
