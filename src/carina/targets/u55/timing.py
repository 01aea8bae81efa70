# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The rates of the Ethos-U55 and U65, as Arm's estimators give them, put to the shared cost model."""

from typing import Final, NamedTuple

from carina.errors import InternalError
from carina.numerics.types import round_up
from carina.program.arithmetic import ELEMENTWISE, UNARY, Activation, Operation, Upscale
from carina.program.commands import Block, Job, Transfer
from carina.program.cost import Cost
from carina.targets import costing
from carina.targets.costing import Choices, Traversal, Work
from carina.targets.system import System
from carina.targets.u55.config import Config
from carina.targets.u55.shram import CHANNEL_GRANULE, LARGEST_BLOCK, Buffers


class _OutputCycles(NamedTuple):
    """For one element on one core."""

    plain: float
    max_pool: float
    multiply: float  # Also anything from 40-bit accumulators.
    multiply_to_32: float
    add: float
    scaled_add: float  # With a 32-bit operand scale.
    unary_32: float
    binary_32: float


_OUTPUT_CYCLES: Final = {
    32: _OutputCycles(2, 1, 3, 3, 4, 6, 2, 3),
    64: _OutputCycles(1, 0.5, 1.5, 1.5, 2, 3, 1, 1.5),
    128: _OutputCycles(0.5, 0.25, 0.75, 0.75, 1, 1.5, 0.75, 1.25),
    256: _OutputCycles(0.25, 0.125, 0.375, 0.5, 0.5, 0.75, 0.625, 1.125),
}
_ACTIVATION_CYCLES: Final = 1
_WEIGHTS_PER_CYCLE: Final = 8
_SCALE_BYTES_IN_FLIGHT: Final = 256


def _output_cycles(job: Job, config: Config, elementwise: bool) -> float:
    rates, operation, arithmetic = _OUTPUT_CYCLES[config.macs_per_core], job.operation, job.arithmetic
    if not elementwise:
        pool = rates.max_pool if operation is Operation.MAX_POOL else rates.plain
        cycles = rates.multiply if arithmetic.wide_accumulators else pool
    elif job.input.dtype.itemsize == 4:
        cycles = rates.unary_32 if operation in UNARY else rates.binary_32
    elif operation is Operation.MUL:
        cycles = rates.multiply_to_32 if job.output.dtype.itemsize == 4 else rates.multiply
    elif operation is Operation.ADD or operation is Operation.SUB:
        a, b = arithmetic.a_scale, arithmetic.b_scale
        cycles = rates.add if a == b or not (a.shift or b.shift) else rates.scaled_add
    else:
        cycles = rates.plain
    if arithmetic.activation is not Activation.NONE:
        cycles = max(cycles, _ACTIVATION_CYCLES)
    return cycles / config.cores


def describe(job: Job, config: Config, system: System) -> Work:
    operation, source = job.operation, job.input
    elementwise = operation in ELEMENTWISE
    work = Work(job.output.shape, system, _output_cycles(job, config, elementwise), config.cores, True)
    if elementwise:
        work.move(source, costing.STREAMED)
        if job.input2 is not None:
            work.move(job.input2, costing.STREAMED)
    else:
        item_bytes = source.dtype.itemsize
        if operation is Operation.CONV or operation is Operation.REDUCE_SUM:
            array, position_cycles = costing.SUM_CHANNELS, 4
        elif operation is Operation.DEPTHWISE:
            array, position_cycles = costing.DEPTHWISE, 4 * item_bytes
        else:
            array, position_cycles = costing.POOL, 1 if config.macs_per_core == 32 else item_bytes
        upscaled = job.upscale is not Upscale.NONE
        work.accumulate(array, job.window, upscaled, source.shape[2], item_bytes, position_cycles)
        work.move(source, costing.WINDOWED)
        work.stream(job.weights)
        work.stream(job.scales, _SCALE_BYTES_IN_FLIGHT)
    work.move(job.output, costing.WRITTEN)
    return work


def traversal(job: Job, config: Config, part_kernel: bool) -> Traversal:
    microblock, operation = config.microblock, job.operation
    convolves = operation is Operation.CONV
    if convolves and microblock[0] == 2 and job.window.rows.taps == 1:
        rows, columns, _ = job.output.shape
        if rows == 1 and columns % 2 == 0:
            microblock = 1, 4, microblock[2]
    decodes = convolves or operation is Operation.DEPTHWISE or operation is Operation.REDUCE_SUM
    wide = job.arithmetic.wide_accumulators
    if config.macs_per_core == 32:
        stall_cycles = 7 if wide else 3
    else:
        stall_cycles = 3 if wide and config.macs_per_core <= 128 else 2
    part_kernel = part_kernel and convolves
    channels = 16 if part_kernel else 32 // job.input.dtype.itemsize
    return Traversal(
        microblock, part_kernel, channels, 32 * microblock[2] / _WEIGHTS_PER_CYCLE if decodes else 0, stall_cycles
    )


def cost(command: Job | Transfer, config: Config, system: System) -> Cost:
    if isinstance(command, Transfer):
        return costing.transfer_cost(command, system)
    block = command.block
    work = describe(command, config, system)
    work.traverse(traversal(command, config, block.part_kernel))
    return work.cost(block.rows, block.columns, block.channels)


def best_block(job: Job, config: Config, system: System, same_weights: bool = False) -> tuple[Block, Cost]:
    work = describe(job, config, system)
    convolves = job.operation is Operation.CONV
    same_weights = same_weights and (convolves or job.operation is Operation.DEPTHWISE)
    orders = [job.block.part_kernel] if same_weights else [False, True] if convolves else [False]
    traversals = [traversal(job, config, part_kernel) for part_kernel in orders]
    rows, columns, channels = config.microblock
    granule = rows, columns, CHANNEL_GRANULE
    whole_channels = round_up(job.output.shape[2], channels * config.cores)
    only_channels = job.block.channels if same_weights else 0
    buffers = [Buffers(job, config, way.part_kernel) for way in traversals]
    choices = [
        Choices(granule, LARGEST_BLOCK, whole_channels, each.most_elements(), each.fits, only_channels)
        for each in buffers
    ]
    if not (found := work.search(traversals, choices)):
        raise InternalError(f"no block fits a {job.operation.name} with output {job.output.shape}")
    return buffers[found[0]].block(*found[1:]), work.cost(*found[1:])
