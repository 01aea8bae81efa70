# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The rates of the Ethos-U85, as Arm's estimator gives them, put to the shared cost model."""

from typing import Final, NamedTuple

from carina.errors import InternalError
from carina.numerics.types import round_up
from carina.program.arithmetic import (
    ELEMENTWISE,
    IN_ORDER,
    RESIZING,
    SUMS_CHANNELS,
    UNARY,
    WEIGHTED,
    Operation,
    Upscale,
)
from carina.program.commands import ACCUMULATORS, Block, Job, Transfer
from carina.program.cost import Cost
from carina.targets import costing
from carina.targets.costing import Choices, Traversal, Work
from carina.targets.system import System
from carina.targets.u85.blocks import Buffers, block_limits, carries_accumulators, microblocks, slice_channels


class _Rates(NamedTuple):
    """Elements a cycle through the output stage, then the 16-byte words that each read channel can have in flight."""

    to_bytes: dict[int, int]  # By the size of the output's elements.
    from_32: int
    binary_32: int
    swapped_axes: int
    resize: int
    stream_words: int  # DMA, and inputs that pass by the input buffer.
    weight_words: int
    fast_weight_words: int
    input_words: int
    weights_per_cycle: int


_RATES: Final = {
    128: _Rates({1: 2, 2: 2, 4: 2, 8: 1}, 1, 1, 1, 2, 64, 128, 128, 104, 8),
    256: _Rates({1: 4, 2: 4, 4: 4, 8: 2}, 2, 2, 2, 4, 104, 128, 128, 128, 8),
    512: _Rates({1: 8, 2: 8, 4: 4, 8: 2}, 4, 4, 4, 8, 128, 256, 256, 128, 16),
    1024: _Rates({1: 16, 2: 8, 4: 4, 8: 2}, 8, 4, 8, 8, 256, 416, 208, 256, 32),
    2048: _Rates({1: 32, 2: 16, 4: 8, 8: 4}, 16, 8, 16, 16, 256, 512, 256, 256, 32),
}
_SCALE_WORDS: Final = 16
_USABLE_WORD_BYTES: Final = 0.8 * 16
_FAST_WEIGHTS_PER_CYCLE: Final = 32
_DIVIDE_CYCLES: Final = 33


def _member_cycles(operation: Operation, input_bytes: int, output_bytes: int, chained: bool, rates: _Rates) -> float:
    if operation is Operation.DIVIDE:
        return _DIVIDE_CYCLES
    if operation in RESIZING:
        return input_bytes / rates.resize
    if chained and (input_bytes == 4 or output_bytes == 4):
        return 1 / rates.from_32
    if input_bytes == 4 and output_bytes < 8 and operation in ELEMENTWISE and operation not in UNARY:
        return 1 / (rates.binary_32 if output_bytes == 4 else rates.from_32)
    return 1 / rates.to_bytes[output_bytes]


def _output_cycles(job: Job, input_bytes: int, rates: _Rates) -> float:
    """The members of a chain take turns in the one output stage."""
    operation, cycles = job.operation, 0.0
    for follower in job.followers:
        cycles += _member_cycles(operation, input_bytes, follower.input_type.itemsize, True, rates)
        operation, input_bytes = follower.operation, follower.input_type.itemsize
    cycles += _member_cycles(operation, input_bytes, job.output.dtype.itemsize, False, rates)
    move = job.move
    if move is not None and (move.axes.index(1) < move.axes.index(0) or move.reverse == 1):
        return max(cycles, 1 / rates.swapped_axes)
    return cycles


def describe(job: Job, macs: int, system: System) -> Work:
    operation, source, rates = job.operation, job.input, _RATES[macs]
    loads = operation is Operation.LOAD
    item_bytes = 1 if loads else source.dtype.itemsize
    work = Work(job.shape, system, _output_cycles(job, item_bytes, rates), 1, False)
    streamed = rates.stream_words * _USABLE_WORD_BYTES
    if operation in ELEMENTWISE or operation in RESIZING:
        work.move(source, costing.RESIZED if operation in RESIZING else costing.STREAMED, streamed)
    else:
        if operation in SUMS_CHANNELS:
            array, position_cycles = costing.SUM_CHANNELS, 4
        elif operation is Operation.DEPTHWISE:
            array, position_cycles = costing.DEPTHWISE, 4 * item_bytes
        else:
            array, position_cycles = costing.POOL, item_bytes
        upscaled = job.upscale is not Upscale.NONE
        work.accumulate(array, job.window, upscaled, source.shape[2], item_bytes, position_cycles)
        work.move(source, costing.WINDOWED, streamed if loads else rates.input_words * _USABLE_WORD_BYTES)
        words = rates.fast_weight_words if job.block.fast_weights else rates.weight_words
        work.stream(job.weights, words * _USABLE_WORD_BYTES)
        work.stream(job.scales, _SCALE_WORDS * _USABLE_WORD_BYTES)
    if job.input2 is not None:
        multiplies = operation is Operation.MATMUL
        use = costing.MATRIX if multiplies else costing.STREAMED
        work.move(job.input2, use, streamed, multiplies or operation in ELEMENTWISE)
    for follower in job.followers:
        if follower.input2 is not None:
            work.move(follower.input2, costing.STREAMED, streamed, False)
    if job.output.region != ACCUMULATORS:
        work.move(job.output, costing.WRITTEN, order=IN_ORDER if job.move is None else job.move.axes)
    return work


def traversal(job: Job, macs: int, block: Block) -> Traversal:
    """The block's size plays no part."""
    pace = _FAST_WEIGHTS_PER_CYCLE if block.fast_weights else _RATES[macs].weights_per_cycle
    return Traversal(
        block.microblock,
        block.part_kernel,
        slice_channels(job, macs, block),
        32 * block.microblock[2] / pace if job.operation in WEIGHTED else 0,
        3 if macs == 128 and job.arithmetic.wide_accumulators else 2,
        2 if block.sparse else 1,
    )


def cost(command: Job | Transfer, macs: int, system: System) -> Cost:
    if isinstance(command, Transfer):
        return costing.transfer_cost(command, system, _RATES[macs].stream_words * _USABLE_WORD_BYTES)
    block = command.block
    work = describe(command, macs, system)
    work.traverse(traversal(command, macs, block))
    return work.cost(block.rows, block.columns, block.channels)


def _whole_channels(job: Job, microblock: tuple[int, int, int], granule: int) -> int:
    return round_up(job.shape[2], 8 if microblock[2] == 8 else granule)


def _only_block(job: Job, macs: int, like: Block) -> Block:
    """Jobs that pass accumulators on must agree on the block, so it follows from their shape alone."""
    (high, wide, deep), _ = block_limits(job, macs, like.microblock)
    rows, columns, _ = job.shape
    channels = like.channels or _whole_channels(job, like.microblock, deep)
    return like._replace(rows=round_up(rows, high), columns=round_up(columns, wide), channels=channels)


def best_block(job: Job, macs: int, system: System, same_weights: bool = False) -> tuple[Block, Cost]:
    """The weight format stays as `job.block` has it, since the size of `job.weights` depends on it."""
    given, convolves = job.block, job.operation is Operation.CONV
    if same_weights and job.operation in WEIGHTED:
        kinds = [given]
    elif given.fast_weights and given.microblock in microblocks(job, macs, given.part_kernel):
        kinds = [given._replace(channels=0)]  # Padding is not compressed, so the size depends on the traversal too.
    else:
        sparse, fast = convolves and given.sparse, convolves and given.fast_weights
        kinds = [
            Block(0, 0, 0, part_kernel, microblock, sparse=sparse, fast_weights=fast)
            for part_kernel in ([False, True] if convolves else [False])
            for microblock in microblocks(job, macs, part_kernel)
        ]
    if carries_accumulators(job):
        block = _only_block(job, macs, kinds[0])
        return block, cost(job._replace(block=block), macs, system)

    work = describe(job, macs, system)
    traversals = [traversal(job, macs, like) for like in kinds]
    for overlapped in (True, False):
        choices = []
        for like in kinds:
            granule, largest = block_limits(job, macs, like.microblock)
            buffers, whole = Buffers(job, macs, like, overlapped), _whole_channels(job, like.microblock, granule[2])
            choices.append(Choices(granule, largest, whole, buffers.most_elements(), buffers.fits, like.channels))
        if found := work.search(traversals, choices):
            number, rows, columns, channels = found
            return Block(rows, columns, channels, *kinds[number][3:]), work.cost(rows, columns, channels)
    raise InternalError(f"no block fits a {job.operation.name} with output {job.shape}")
