# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Which blocks are legal on the Ethos-U55 and U65, and where their buffers lie in the SHRAM."""

from typing import Final

import cython

from carina.program.arithmetic import ELEMENTWISE, SUMS_CHANNELS, Upscale
from carina.program.commands import Block, Job
from carina.targets.u55.config import Config

LARGEST_BLOCK: Final = (32, 64, 128)
CHANNEL_GRANULE: Final = 16  # Of a block that does not span all the channels.
BANK_BYTES: Final = 1024
OUTPUT_BANKS: Final = 2  # The first ones.
TABLE_BANKS: Final = 2  # The last ones.


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _round_up(value: cython.longlong, multiple: cython.longlong) -> cython.longlong:
    return (value + multiple - 1) // multiple * multiple


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _doubled_banks(size_bytes: cython.longlong, granule: cython.int) -> cython.longlong:
    return _round_up(2 * ((size_bytes + 1023) >> 10), granule)


@cython.final
@cython.cclass
class Buffers:
    """The SHRAM buffers that one job needs, for any block. `job.block` plays no part."""

    config: Config
    part_kernel: cython.bint
    elementwise: cython.bint
    one_row: cython.bint
    inputs: cython.int
    top: cython.int
    item_bytes: cython.int
    accumulator_bytes: cython.int
    slice_channels: cython.int  # 0 where the input block is as deep as the output block.
    input_granule: cython.int
    accumulator_granule: cython.int
    halve: cython.int
    strides = cython.declare("int[2]")
    extents = cython.declare("int[2]")
    microblock = cython.declare("int[3]")

    def __init__(self, job: Job, config: Config, part_kernel: bool) -> None:
        self.config, self.part_kernel = config, part_kernel
        self.elementwise = job.operation in ELEMENTWISE
        self.inputs = 1 if job.input2 is None else 2
        self.top = config.banks - (TABLE_BANKS if job.table is not None or config.keeps_tables else 0)
        self.item_bytes = job.input.dtype.itemsize
        self.input_granule = config.input_granule * (2 if self.item_bytes == 4 else 1)
        wide = job.arithmetic.wide_accumulators
        self.accumulator_bytes = 5 if wide else 4
        self.accumulator_granule = config.wide_accumulator_granule if wide else config.accumulator_granule
        self.microblock[0], self.microblock[1], self.microblock[2] = config.microblock
        upscale = job.upscale
        self.halve = 0 if upscale is Upscale.NONE else 1
        number: cython.int
        for number in range(2):
            axis = job.window[number]
            self.strides[number] = axis.stride
            self.extents[number] = min(8, (axis.taps - 1) * axis.dilation + 1)
        self.one_row = self.microblock[0] == 2 and self.extents[0] == 1 and job.output.shape[0] == 1
        if self.halve:
            for number in range(2):
                self.extents[number] += 1 if upscale is Upscale.ZEROS else 2
        if not self.elementwise and job.operation in SUMS_CHANNELS:
            channels: cython.int = job.input.shape[2]
            if self.item_bytes == 2:
                self.slice_channels = _round_up(min(channels, 16), 4)
            else:
                self.slice_channels = _round_up(min(channels, 16 if part_kernel else 32), 8)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _input_side(self, axis: cython.int, outputs: cython.int) -> cython.longlong:
        return _round_up(((outputs - 1) * self.strides[axis] + self.extents[axis]) >> self.halve, self.microblock[axis])

    @cython.ccall
    @cython.exceptval(check=False)
    def input_banks(self, rows: cython.int, columns: cython.int, channels: cython.int) -> cython.longlong:
        """For one input."""
        pixel_bytes: cython.longlong = _round_up((self.slice_channels or channels) * self.item_bytes, 8)
        return _doubled_banks(
            self._input_side(0, rows) * self._input_side(1, columns) * pixel_bytes, self.input_granule
        )

    @cython.ccall
    @cython.exceptval(check=False)
    def accumulator_banks(self, rows: cython.int, columns: cython.int, channels: cython.int) -> cython.longlong:
        if self.elementwise:
            return 0
        elements: cython.longlong = _round_up(channels, 8) * columns * (1 if self.one_row else rows)
        return _doubled_banks(elements * self.accumulator_bytes, self.accumulator_granule)

    def fits(self, rows: cython.int, columns: cython.int, channels: cython.int) -> bool:
        banks = self.inputs * self.input_banks(rows, columns, channels) + self.accumulator_banks(
            rows, columns, channels
        )
        return banks <= self.top - 2

    def most_elements(self) -> int:
        """No block with more output elements than this fits."""
        spare: cython.int = self.top - 2
        if self.elementwise:
            return spare // self.inputs // self.input_granule * self.input_granule * 512 // self.item_bytes
        spare = (spare - self.input_granule) // self.accumulator_granule * self.accumulator_granule
        return spare * 512 // self.accumulator_bytes

    def block(self, rows: cython.int, columns: cython.int, channels: cython.int) -> Block:
        """The block with its banks laid out."""
        input_end: cython.longlong = 2 + self.input_banks(rows, columns, channels)
        if self.elementwise:
            banks = self.top, input_end if self.inputs == 2 else 0, self.top
        else:
            banks = input_end, 0, self.top - self.accumulator_banks(rows, columns, channels)
        return Block(rows, columns, channels, self.part_kernel, self.config.microblock, *banks)

    def bank_faults(self, block: Block) -> list[str]:
        """What is wrong with the banks that `block` names. Buffers may be larger than they need to be."""
        needed = self.input_banks(block.rows, block.columns, block.channels)
        two_inputs = self.elementwise and self.inputs == 2
        first_end = block.input2_start if two_inputs else block.input_end
        buffers = [("input", OUTPUT_BANKS, first_end, needed)]
        if two_inputs:
            buffers.append(("second input", first_end, block.input_end, needed))
        if not self.elementwise:
            needed = self.accumulator_banks(block.rows, block.columns, block.channels)
            buffers.append(("accumulator", block.accumulator_start, self.top, needed))
        faults = [
            f"the {name} buffer needs {banks} SHRAM banks and has {end - start}"
            for name, start, end, banks in buffers
            if end - start < banks
        ]
        limit = self.top if self.elementwise else min(self.top, block.accumulator_start)
        if block.input_end > limit:
            faults.append(f"the input buffers end at SHRAM bank {block.input_end}, past bank {limit}")
        if any([(start | end) & 1 for _, start, end, _ in buffers]):  # noqa: C419 (a generator would need a closure)
            faults.append("an SHRAM buffer starts or ends at an odd bank")
        return faults


def block_violations(job: Job, config: Config) -> list[str]:
    """The rules on block shape and SHRAM layout that a job breaks."""
    block = job.block
    faults = block.size_faults(config.microblock, LARGEST_BLOCK)
    if block.channels < job.output.shape[2] and block.channels % CHANNEL_GRANULE:
        faults.append(f"a block of {block.channels} channels neither spans the output nor is a multiple of 16")
    return faults or Buffers(job, config, block.part_kernel).bank_faults(block)
