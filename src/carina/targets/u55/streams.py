"""Weight and scale streams of the Ethos-U55 and U65. Two cores take the even and the odd output channels."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Final

import numpy as np

from carina.errors import InvalidStream
from carina.kernels.ir import ChannelScales
from carina.numerics.types import Array, ceil_div, round_up
from carina.program.arithmetic import Operation
from carina.program.commands import Job
from carina.targets.u55.config import Config
from carina.weights.decoder import decode
from carina.weights.encoder import encode
from carina.weights.order import TILE_EXTENT, Order, ordered, sequence_length, unordered
from carina.weights.records import RECORD_BYTES, RecordLayout, pack_records, unpack_records

_RECORD: Final = RecordLayout(bias_bytes=5, multiplier_bytes=4, multiplier_bits=32)


def weight_order(job: Job, config: Config) -> tuple[int, ...]:
    rows, columns = job.window
    microblock = config.microblock[2]
    wide = job.input.dtype.itemsize > 1
    block = min(ceil_div(job.block.channels, config.cores), round_up(ceil_div(job.output.shape[2], config.cores), 8))
    if job.operation is Operation.DEPTHWISE:
        block_inputs, step, lane, tap_group = 1, 1, 1, 4
    elif job.block.part_kernel:
        block_inputs, step, lane, tap_group = 16, 8, 8, 2 if wide else 4
    else:
        block_inputs = step = 16 if wide else 32
        lane, tap_group = 8, 1
    tile = min(rows.taps, TILE_EXTENT // rows.dilation), min(columns.taps, TILE_EXTENT // columns.dilation)
    inputs = 1 if job.operation is Operation.DEPTHWISE else job.input.shape[2]
    if inputs <= step and tile == (rows.taps, columns.taps) and block % microblock == 0:
        block = microblock  # One pass over the microblocks, so it does not matter where blocks end.
    return block, microblock, block_inputs, step, lane, rows.taps, columns.taps, *tile, tap_group


def order_of(job: Job, config: Config) -> Order:
    """The order of each core's share."""
    block, microblock, block_inputs, step, lane, *kernel = weight_order(job, config)
    return Order(block, microblock, block_inputs, step, lane, *_tap_lists(*kernel))


@lru_cache(maxsize=64)
def _tap_lists(rows: int, columns: int, tile_rows: int, tile_columns: int, group: int) -> tuple[Array, Array]:
    taps: list[int] = []
    ends = []
    for top in range(0, rows, tile_rows):
        for left in range(0, columns, tile_columns):
            for row in range(top, min(rows, top + tile_rows)):
                taps += range(row * columns + left, row * columns + min(columns, left + tile_columns))
            taps += [-1] * (-len(taps) % group)
            ends.append(len(taps))
    return np.array(taps, np.intc), np.array(ends, np.intc)


def encode_weights(job: Job, weights: Array, config: Config, effort: int) -> tuple[bytes, ...]:
    order = order_of(job, config)
    cores = range(min(config.cores, len(weights)))
    return tuple(encode(ordered(order, weights[core :: config.cores]), effort) for core in cores)


def decode_weights(job: Job, streams: Sequence[bytes], config: Config) -> Array:
    order = order_of(job, config)
    inputs = 1 if job.operation is Operation.DEPTHWISE else job.input.shape[2]
    shares = []
    for stream, channels in zip(streams, _shares(job, streams, config, "weight")):
        shape = channels, job.window.rows.taps, job.window.columns.taps, inputs
        shares.append(unordered(order, [decode(stream, sequence_length(order, shape))], shape))
    return _interleaved(shares)


def encode_scales(scales: ChannelScales, config: Config) -> tuple[bytes, ...]:
    cores = range(min(config.cores, len(scales.bias)))
    shares = (ChannelScales(*(field[core :: config.cores] for field in scales)) for core in cores)
    return tuple(pack_records(share, _RECORD, round_up(RECORD_BYTES * len(share.bias), 16)) for share in shares)


def decode_scales(job: Job, streams: Sequence[bytes], config: Config) -> ChannelScales:
    counts = _shares(job, streams, config, "scale")
    shares = [unpack_records(stream, _RECORD, channels) for stream, channels in zip(streams, counts)]
    return ChannelScales(*map(_interleaved, zip(*shares)))


def _shares(job: Job, streams: Sequence[bytes], config: Config, kind: str) -> list[int]:
    """Output channels for each core that has any."""
    channels = job.output.shape[2]
    shares = [ceil_div(channels - core, config.cores) for core in range(min(config.cores, channels))]
    if len(streams) != len(shares):
        raise InvalidStream(f"an operation on {len(shares)} core(s) has {len(streams)} {kind} stream(s)")
    return shares


def _interleaved(shares: Sequence[Array]) -> Array:
    if len(shares) == 1:
        return shares[0]
    even, odd = shares
    whole = np.empty((len(even) + len(odd), *even.shape[1:]), even.dtype)
    whole[0::2], whole[1::2] = even, odd
    return whole
