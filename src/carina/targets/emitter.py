"""Builds a command stream in which no register is set unless its value would not serve. Both families use it."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Final, TypeAlias

from carina.errors import InternalError, TooLarge
from carina.formats.limits import MOST_STREAM_BYTES
from carina.numerics.window import Window
from carina.program.commands import FeatureMap, Layout, Span, Wait
from carina.targets import registers as common
from carina.targets.fields import Register, Write
from carina.targets.registers import MapRegisters

Writes: TypeAlias = tuple[Write, ...]
StreamRegisters: TypeAlias = Sequence[tuple[Register, Register]]  # The base and the length, for each decoder.

CACHED_PIECES: Final = 4096


@lru_cache(4 * CACHED_PIECES)
def write(register: Register, *values: Any) -> Write:
    return register.write(*values)


class Emitter:
    def __init__(self) -> None:
        self._held: dict[int, bytes] = {}
        self._pieces: list[bytes] = []
        self._waits: list[Wait] = []
        self._stream: list[bytes] = []
        self._size_bytes = 0

    def set(self, writes: Iterable[Write]) -> None:
        held, pieces = self._held, self._pieces
        for code, words in writes:
            if held.get(code) != words:
                held[code] = words
                pieces.append(words)

    def set_once(self, writes: Iterable[Write]) -> None:
        """For registers that an operation must find set, though any value serves."""
        self.set([item for item in writes if item[0] not in self._held])

    def forget(self, registers: Iterable[Register]) -> None:
        for register in registers:
            self._held.pop(register.code, None)

    def set_streams(self, region: Register, decoders: StreamRegisters, spans: Sequence[Span]) -> None:
        """Point each decoder at its weights or scales. One without work gets the length 0."""
        if len(spans) > len(decoders) or any(span.region != spans[0].region for span in spans[1:]):
            raise InternalError(f"{region.name} cannot serve the streams {spans}")
        writes = [write(region, spans[0].region)]
        for (base, length), span in zip(decoders, spans):
            writes += write(base, span.start), write(length, span.size_bytes)
        for base, length in decoders[len(spans) :]:
            self.set_once([write(base, spans[0].start)])
            writes.append(write(length, 0))
        self.set(writes)

    def wait(self, wait: Wait) -> None:
        """The wait goes after the next command's register writes, so that they are fetched while it lasts."""
        self._waits.append(wait)

    def start(self, operation: Write, ends_command: bool = True) -> None:
        for wait in self._waits:
            self._pieces.append(write(common.DMA_WAIT if wait.transfers else common.KERNEL_WAIT, wait.outstanding)[1])
            self._end_command()
        self._waits.clear()
        self._pieces.append(operation[1])
        if ends_command:
            self._end_command()

    def finish(self) -> tuple[bytes, tuple[int, ...]]:
        self.start(common.STOP.write(0xFFFF))
        return b"".join(self._stream), tuple(len(words) // 4 for words in self._stream)

    def _end_command(self) -> None:
        self._stream.append(b"".join(self._pieces))
        self._pieces.clear()
        self._size_bytes += len(self._stream[-1])
        if self._size_bytes > MOST_STREAM_BYTES:
            raise TooLarge(
                f"a command stream passes the NPU's limit of {MOST_STREAM_BYTES:,} bytes",
                help="give the model more SRAM, so that it needs fewer stripes, or split it",
            )


class MapEmitter:
    """Sets the registers of one feature map. It is given all the stream's maps first, in the order of their use."""

    def __init__(self, emitter: Emitter, registers: MapRegisters, maps: Sequence[FeatureMap]) -> None:
        self._emitter, self._registers = emitter, registers
        self._lasting = _lasting_tile_sizes(maps)
        self._rows0 = self._columns0 = self._row_stride = 0
        self._unused_are_set = False

    def forget(self) -> None:
        """Make the next map set every register."""
        self._emitter.forget([self._registers.zero_point, *self._registers.placement])
        self._rows0 = self._columns0 = self._row_stride = 0
        self._unused_are_set = False

    def set(self, feature_map: FeatureMap, tight: bool = False) -> None:
        """With `tight`, tile 0 is no larger than the map."""
        region, address, (rows, columns, _), dtype, layout, row_stride, column_stride, brick_stride, tiles = feature_map
        registers = self._registers
        rows0, columns0 = self._lasting.pop()
        writes = [
            write(registers.region, region),
            write(registers.bases[0], address),
            write(registers.stride_x, column_stride),
        ]
        alignment = dtype.itemsize
        if layout is Layout.NHCWB16:
            alignment = 16
            writes.append(write(registers.stride_c, brick_stride))
        if rows > 1 or self._row_stride <= 0 or self._row_stride % alignment:
            self._row_stride = row_stride
            writes.append(write(registers.stride_y, row_stride))
        wraps_down = wraps_across = False
        if tiles is not None:
            wraps_down, wraps_across = tiles.rows0 < rows, tiles.columns0 < columns
            if wraps_down:
                writes.append(write(registers.bases[2], tiles.address2))
            if wraps_across:
                writes += write(registers.height1, tiles.rows1), write(registers.bases[1], tiles.address1)
                writes.append(write(registers.bases[3], tiles.address3))
        if tight:
            rows0, columns0 = min(rows0, rows), min(columns0, columns)
        if tight or wraps_down or self._rows0 < rows:
            self._rows0 = rows0
            writes.append(write(registers.height0, rows0))
        if tight or wraps_across or self._columns0 < columns:
            self._columns0 = columns0
            writes.append(write(registers.width0, columns0))
        self._emitter.set(writes)
        if not self._unused_are_set:
            self._unused_are_set = True
            unused = [write(registers.height1, rows0), write(registers.stride_c, dtype.itemsize)]
            self._emitter.set_once(unused + [write(base, 0) for base in registers.bases])


def _lasting_tile_sizes(maps: Sequence[FeatureMap]) -> list[tuple[int, int]]:
    """For each map, last first, the size of tile 0 that serves it and the longest run of maps after it."""
    sizes = []
    rows0 = columns0 = 1
    for feature_map in reversed(maps):
        (rows, columns, _), tiles = feature_map.shape, feature_map.tiles
        rows0 = tiles.rows0 if tiles and tiles.rows0 < rows else max(rows0, rows)
        columns0 = tiles.columns0 if tiles and tiles.columns0 < columns else max(columns0, columns)
        sizes.append((rows0, columns0))
    return sizes


@lru_cache(CACHED_PIECES)
def window_writes(window: Window, part_kernel: bool) -> Writes:
    rows, columns = window
    return (
        common.PAD_TOP.write(rows.before),
        common.PAD_LEFT.write(columns.before),
        common.PAD_BOTTOM.write(rows.after),
        common.PAD_RIGHT.write(columns.after),
        common.KERNEL_HEIGHT.write(rows.extent),
        common.KERNEL_WIDTH.write(columns.extent),
        common.KERNEL_STRIDE.write(columns.stride, rows.stride, part_kernel, columns.dilation, rows.dilation, 8),
    )


@lru_cache(CACHED_PIECES)
def size_writes(output: tuple[int, int, int], block: tuple[int, int, int]) -> Writes:
    return (
        common.OFM_HEIGHT.write(output[0]),
        common.OFM_WIDTH.write(output[1]),
        common.OFM_DEPTH.write(output[2]),
        common.BLOCK_HEIGHT.write(block[0]),
        common.BLOCK_WIDTH.write(block[1]),
        common.BLOCK_DEPTH.write(block[2]),
    )
