"""Weight and scale streams of the Ethos-U85. `macs` names the configuration."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Final

import numpy as np

from carina.errors import InternalError, InvalidStream
from carina.kernels.ir import ChannelScales
from carina.numerics.types import Array, Shape, round_up
from carina.program.arithmetic import Operation
from carina.program.commands import Job
from carina.weights.decoder import decode
from carina.weights.encoder import encode
from carina.weights.fast import decode_fast, encode_fast
from carina.weights.order import TILE_EXTENT, Order, ordered, sequence_length, unordered
from carina.weights.records import RECORD_BYTES, RecordLayout, pack_records, unpack_records

DECODERS: Final = {128: 1, 256: 1, 512: 2, 1024: 4, 2048: 4}

_RECORD: Final = RecordLayout(bias_bytes=4, multiplier_bytes=4, multiplier_bits=31)
_WIDE_RECORD: Final = RecordLayout(bias_bytes=6, multiplier_bytes=2, multiplier_bits=15)


def is_sparse(weights: Array) -> bool:
    """Whether a convolution may run in the 2:4 mode."""
    if 2 * np.count_nonzero(weights) > weights[..., 0].size * round_up(weights.shape[3], 4):
        return False
    nonzero = np.add.reduceat(weights != 0, np.arange(0, weights.shape[3], 4), axis=3, dtype=np.uint8)
    return bool(nonzero.max() <= 2 and np.abs(weights).max() <= 127)


def weight_order(job: Job, macs: int) -> tuple[int, ...]:
    rows, columns = job.window
    microblock, sparse = job.block.microblock[2], job.block.sparse
    wide = job.input.dtype.itemsize > 1
    strides, spacer = (min(rows.stride, rows.taps), min(columns.stride, columns.taps)), 0
    if job.operation is Operation.DEPTHWISE:
        block_inputs, step, lane, tap_group = 1, 1, 1, 10
        spacer = 6 if macs > 512 else 2 if wide or macs == 512 else 0
    elif job.block.part_kernel:
        block_inputs = 16
        step, lane, tap_group = (16, 16, 10) if sparse else (8, 8, 10) if wide else (16, 8, 5)
    else:
        dense_inputs = 32 if macs <= 256 and microblock == 16 else 64
        block_inputs = step = (64 if wide else 128) if sparse else dense_inputs
        lane, tap_group, strides = 16 if sparse else 8, 1, (1, 1)
    tile = min(rows.taps, TILE_EXTENT // rows.dilation), min(columns.taps, TILE_EXTENT // columns.dilation)
    block = min(job.block.channels, round_up(job.shape[2], microblock))
    if _shape(job)[3] <= step and tile == (rows.taps, columns.taps) and block % microblock == 0:
        block = microblock  # One pass over the microblocks, so it does not matter where blocks end.
    kernel = rows.taps, columns.taps, *tile, *strides, spacer, tap_group
    return job.block.fast_weights, block, microblock, block_inputs, step, lane, *kernel


def order_of(job: Job, macs: int) -> Order:
    _, block, microblock, block_inputs, step, lane, *kernel = weight_order(job, macs)
    if microblock % (4 * DECODERS[macs]):
        raise InvalidStream(f"{DECODERS[macs]} weight decoders cannot share a microblock of {microblock} channels")
    return Order(block, microblock, block_inputs, step, lane, *_tap_lists(*kernel), True, DECODERS[macs])


@lru_cache(maxsize=64)
def _tap_lists(
    rows: int, columns: int, tile_rows: int, tile_columns: int, row_step: int, column_step: int, spacer: int, group: int
) -> tuple[Array, Array]:
    """Each phase of the stride is walked as a snake. `spacer` padding taps follow every group."""
    positions = np.arange(rows * columns).reshape(rows, columns)
    taps: list[int] = []
    ends = []
    for left in range(0, columns, tile_columns):
        for top in range(0, rows, tile_rows):
            tile = positions[top : top + tile_rows, left : left + tile_columns]
            real: list[int] = []
            for y, x in np.ndindex(row_step, column_step):
                for number, row in enumerate(tile[y::row_step, x::column_step].tolist()):
                    real += row[::-1] if number % 2 else row
            for first in range(0, len(real), group):
                taps += (real[first : first + group] + [-1] * (group + spacer))[: group + spacer]
            ends.append(len(taps))
    return np.array(taps, np.intc), np.array(ends, np.intc)


def encode_weights(job: Job, weights: Array, macs: int, effort: int) -> tuple[bytes, ...]:
    if job.block.sparse and not is_sparse(weights):
        raise InternalError("weights that are not 2:4 sparse were given the sparse mode")
    order = order_of(job, macs)
    sequences = [ordered(order, weights, decoder) for decoder in range(order.decoders)]
    if not job.block.fast_weights:
        return tuple(encode(sequence, effort) for sequence in sequences)
    turn = _fast_turn(job, macs)
    merged = np.stack([sequence.reshape(-1, turn) for sequence in sequences], axis=1)
    return (encode_fast(merged.ravel(), raw=job.block.sparse),)


def decode_weights(job: Job, streams: Sequence[bytes], macs: int) -> Array:
    order, shape = order_of(job, macs), _shape(job)
    length = sequence_length(order, shape)
    if len(streams) != (expected := 1 if job.block.fast_weights else order.decoders):
        raise InvalidStream(f"an operation that takes {expected} weight stream(s) has {len(streams)}")
    if job.block.fast_weights:
        merged = decode_fast(streams[0], length * order.decoders).reshape(-1, order.decoders, _fast_turn(job, macs))
        sequences = [merged[:, decoder].ravel() for decoder in range(order.decoders)]
    else:
        sequences = [decode(stream, length) for stream in streams]
    weights = unordered(order, sequences, shape)
    if job.block.sparse and not is_sparse(weights):
        raise InvalidStream("an operation in the sparse mode has weights that are not 2:4 sparse")
    return weights


def encode_scales(job: Job, scales: ChannelScales) -> tuple[bytes, ...]:
    records = round_up(len(scales.bias), max(job.block.microblock[2], 16))
    return (pack_records(scales, _record(job), RECORD_BYTES * records),)


def decode_scales(job: Job, streams: Sequence[bytes]) -> ChannelScales:
    if len(streams) != 1:
        raise InvalidStream(f"an operation that takes one scale stream has {len(streams)}")
    return unpack_records(streams[0], _record(job), job.shape[2])


def _record(job: Job) -> RecordLayout:
    return _WIDE_RECORD if job.arithmetic.wide_accumulators else _RECORD


def _shape(job: Job) -> Shape:
    inputs = 1 if job.operation is Operation.DEPTHWISE else job.input.shape[2]
    return job.shape[2], job.window.rows.taps, job.window.columns.taps, inputs


def _fast_turn(job: Job, macs: int) -> int:
    """Values that the one fast stream takes from each decoder's sequence at a time."""
    _, _, microblock, _, step, *_, tap_group = weight_order(job, macs)
    return microblock * step * tap_group // DECODERS[macs]
