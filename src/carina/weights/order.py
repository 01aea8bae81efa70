# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Between OHWI weights and the sequence that one decoder hands to the MACs. Both families share the walk."""

from typing import NamedTuple

import cython
import numpy as np

from carina.errors import InvalidStream
from carina.numerics.types import Array, Shape, round_up

TILE_EXTENT = 8  # Larger kernels are cut into tiles of this dilated size.


class Order(NamedTuple):
    """Outermost first: output blocks, input blocks, tiles, steps, microblocks, taps, lanes, outputs, inputs."""

    block_outputs: int
    microblock_outputs: int
    block_inputs: int
    step_inputs: int  # Only steps that hold a real channel are sent, but all of their lanes are.
    lane_inputs: int
    taps: Array  # int32: row-major positions in the kernel, tile after tile; -1 is padding.
    tile_ends: Array  # int32, into `taps`.
    zigzag: bool = False  # Every second output block takes the input blocks backwards.
    decoders: int = 1  # They take the outputs of a microblock in turns of four.


def sequence_length(order: Order, shape: Shape) -> int:
    """Values for each decoder, padding included."""
    blocks, rest = divmod(shape[0], order.block_outputs)
    microblock = order.microblock_outputs
    outputs = blocks * round_up(order.block_outputs, microblock) + round_up(rest, microblock)
    return outputs // order.decoders * len(order.taps) * round_up(shape[3], order.step_inputs)


def ordered(order: Order, weights: Array, decoder: int = 0) -> Array:
    sequence = np.zeros(sequence_length(order, weights.shape), np.int16)
    _walk(order, np.ascontiguousarray(weights, np.int16), sequence, decoder, False)
    return sequence


def unordered(order: Order, sequences: list[Array], shape: Shape) -> Array:
    length = sequence_length(order, shape)
    for sequence in sequences:
        if len(sequence) != length:
            raise InvalidStream(f"a weight stream holds {len(sequence):,} values, but its operation takes {length:,}")
    weights = np.zeros(shape, np.int16)
    for decoder, sequence in enumerate(sequences):
        _walk(order, weights, sequence, decoder, True)
    if np.count_nonzero(weights) != sum(map(np.count_nonzero, sequences)):
        raise InvalidStream("a weight stream has a value other than 0 in a padding position")
    return weights


@cython.locals(weights="const short[:, :, :, ::1]", sequence="const short[::1]")
@cython.locals(taps="const int[::1]", tile_ends="const int[::1]")
def _walk(order: Order, weights: Array, sequence: Array, decoder: cython.int, backwards: cython.bint) -> None:
    taps, tile_ends = order.taps, order.tile_ends
    block_outputs: cython.int = order.block_outputs
    microblock_outputs: cython.int = order.microblock_outputs
    block_inputs: cython.int = order.block_inputs
    step_inputs: cython.int = order.step_inputs
    lane_inputs: cython.int = order.lane_inputs
    zigzag: cython.bint = order.zigzag
    decoders: cython.int = order.decoders
    outputs: cython.Py_ssize_t = weights.shape[0]
    inputs: cython.Py_ssize_t = weights.shape[3]
    channel_size: cython.Py_ssize_t = weights.shape[1] * weights.shape[2] * inputs
    share: cython.int = microblock_outputs // decoders
    tensor: cython.p_short = cython.cast(cython.p_short, cython.address(weights[0, 0, 0, 0]))
    cursor: cython.p_short = cython.cast(cython.p_short, cython.address(sequence[0]))
    input_blocks: cython.Py_ssize_t = (inputs + block_inputs - 1) // block_inputs
    block: cython.Py_ssize_t
    visit: cython.Py_ssize_t
    tile: cython.Py_ssize_t
    entry: cython.int
    turn: cython.int
    with cython.nogil:
        for block in range((outputs + block_outputs - 1) // block_outputs):
            block_end: cython.Py_ssize_t = min(outputs, (block + 1) * block_outputs)
            for visit in range(input_blocks):
                first: cython.Py_ssize_t = (input_blocks - 1 - visit if zigzag and block & 1 else visit) * block_inputs
                for tile in range(tile_ends.shape[0]):
                    step: cython.Py_ssize_t = first
                    while step < min(inputs, first + block_inputs):
                        microblock: cython.Py_ssize_t = block * block_outputs
                        while microblock < block_end:
                            for entry in range(tile_ends[tile - 1] if tile else 0, tile_ends[tile]):
                                lane: cython.Py_ssize_t = step
                                while lane < step + step_inputs:
                                    real: cython.Py_ssize_t = min(lane_inputs, inputs - lane) if taps[entry] >= 0 else 0
                                    for turn in range(share):
                                        output: cython.Py_ssize_t = (
                                            microblock + ((turn >> 2) * decoders + decoder) * 4 + (turn & 3)
                                        )
                                        if real > 0 and output < block_end:
                                            source: cython.p_short = tensor + (
                                                output * channel_size + taps[entry] * inputs + lane
                                            )
                                            if backwards:
                                                _copy(source, cursor, real)
                                            else:
                                                _copy(cursor, source, real)
                                        cursor += lane_inputs
                                    lane += lane_inputs
                            microblock += microblock_outputs
                        step += step_inputs


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _copy(target: cython.p_short, source: cython.p_short, count: cython.Py_ssize_t) -> cython.void:
    i: cython.Py_ssize_t
    if count == 8:  # The usual lane. A fixed length compiles to straight-line code.
        for i in range(8):
            target[i] = source[i]
    else:
        for i in range(count):
            target[i] = source[i]
