# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The cost of a job on either family, and the search for its best block.

Input fetch, the MAC array, the output stage and write-back form a pipeline, so the slowest sets the pace. Every term
is a product of one factor for each axis of the block. So each way to cut an axis is worked out once, and a candidate
block costs a few multiplications.
"""

import math
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import cython

from carina.numerics.window import Axis, Window
from carina.program.commands import TABLES, FeatureMap, Span, Transfer
from carina.program.cost import Cost
from carina.targets.system import Memory, System

# How the MAC array is used.
IDLE: Final = 0
POOL: Final = 1
DEPTHWISE: Final = 2
SUM_CHANNELS: Final = 3

# How a feature map is cut up among the blocks.
STREAMED: Final = 0  # Each block reads its own box; an axis of 1 is broadcast.
WINDOWED: Final = 1
RESIZED: Final = 2
MATRIX: Final = 3  # The second operand of a matrix product.
WRITTEN: Final = 4

_SWITCH_CYCLES = cython.declare(cython.double, 16)  # From one block job to the next; fitted to published counters.
_JOBS_IN_FLIGHT = cython.declare(cython.double, 4)
_MOST_MAPS = cython.declare(cython.int, 8)

# What the search minimises. Neighbours hide part of a job's fill and drain; DMA and command fetch share the ports.
_FILL_SHARE = cython.declare(cython.double, 0.6)
_DRAIN_SHARE = cython.declare(cython.double, 0.6)
_PORT_SHARE = cython.declare(cython.double, 0.07)


class Traversal(NamedTuple):
    """One way to feed the MAC array."""

    microblock: tuple[int, int, int]
    part_kernel: bool
    slice_channels: int
    decode_cycles: float  # For the weights of one step, which is 32 for each channel of the microblock.
    stall_cycles: int  # For each step of a block with one microblock position, whose accumulators are still busy.
    speedup: int = 1  # 2 with sparse weights.


class Choices(NamedTuple):
    """The blocks to search. Any block that is nowhere larger than one that fits must fit too."""

    granule: tuple[int, int, int]  # Every side is a multiple of this, but for `whole_channels`.
    largest: tuple[int, int, int]
    whole_channels: int  # The depth of a block that spans all the channels.
    most_elements: int  # A quick bound on what `fits` accepts.
    fits: Callable[[int, int, int], bool]
    channels: int = 0  # If not 0, the only depth to try.


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _ceil_div(value: cython.longlong, step: cython.longlong) -> cython.longlong:
    return (value + step - 1) // step


@cython.final
@cython.cclass
class _Port:
    """One direction of one memory."""

    number: cython.int
    beat_bytes: cython.longlong
    cycles_per_byte: cython.double
    least_bytes: cython.double
    latency: cython.double

    @cython.cfunc
    @cython.exceptval(check=False)
    def cycles(self, run_bytes: cython.longlong) -> cython.double:
        """For how long one contiguous run holds the port."""
        padded: cython.double = _ceil_div(run_bytes, self.beat_bytes) * self.beat_bytes
        return max(padded, self.least_bytes) * self.cycles_per_byte


@cython.cfunc
def _port(memory: Memory, write: cython.bint) -> _Port:
    port: _Port = _Port.__new__(_Port)
    port.number = 1 if memory.port else 0
    port.beat_bytes = max(1, memory.beat_bytes)
    port.cycles_per_byte = 1 / memory.bytes_per_cycle
    port.least_bytes = memory.least_write_bytes if write else memory.least_read_bytes
    port.latency = memory.write_latency if write else memory.read_latency
    return port


@cython.final
@cython.cclass
class _Map:
    port: _Port
    use: cython.int
    written: cython.bint
    bricks: cython.bint
    item_bytes: cython.longlong
    pixel_bytes: cython.longlong  # From one column to the next.
    cycles_per_byte: cython.double  # The pace of a channel that can have only so many bytes in flight.
    shape = cython.declare("long long[3]")
    roles = cython.declare("int[3]")  # For each axis of the block, the axis of the map.


@cython.final
@cython.cclass
class _Cut:
    """One axis of the output in pieces of one size, and that axis's factor of each term.

    A map's port cycles are a product of `runs` (whole rows of a box) plus a product of `pixels` (one run a pixel).
    """

    size: cython.int
    count: cython.double
    kinds: cython.int  # Pieces of the first size, and perhaps a shorter last one.
    reach: cython.Py_ssize_t  # For a cut of the rows: how many cuts of the columns may still fit.
    lengths = cython.declare("double[2]")
    repeats = cython.declare("double[2]")
    microblocks = cython.declare("double[2]")
    runs = cython.declare("double[8]")
    pixels = cython.declare("double[8]")
    sizes = cython.declare("double[8]")
    first_runs = cython.declare("double[8]")
    first_pixels = cython.declare("double[8]")

    @cython.cfunc
    @cython.exceptval(check=False)
    def add(
        self,
        i: cython.int,
        map: _Map,
        role: cython.int,
        length: cython.longlong,
        times: cython.double,
        cores: cython.int,
    ) -> cython.void:
        """Count `times` boxes of map `i` that are `length` long on the map's axis `role`."""
        if length <= 0 or times <= 0:
            return
        runs: cython.double = length
        pixels: cython.double = length
        size: cython.double = length
        if role == 1:
            runs = map.port.cycles(length * map.pixel_bytes)
        elif role == 2:
            depth_bytes: cython.longlong = length * map.item_bytes
            runs, pixels, size = 0, 0, depth_bytes
            if map.bricks:
                runs = (length + 15) >> 4
                size = runs * map.pixel_bytes
            elif map.pixel_bytes == depth_bytes and (not map.written or length <= 16 * cores):
                runs = 1
            elif map.written:  # The output stage hands over one brick for each core at a time.
                brick_bytes: cython.longlong = 16 * cores * map.item_bytes
                pixels = depth_bytes // brick_bytes * map.port.cycles(brick_bytes)
                if depth_bytes % brick_bytes:
                    pixels += map.port.cycles(depth_bytes % brick_bytes)
            else:
                pixels = map.port.cycles(depth_bytes)
        if self.sizes[i] == 0:
            self.first_runs[i], self.first_pixels[i] = runs, pixels
        self.runs[i] += runs * times
        self.pixels[i] += pixels * times
        self.sizes[i] += size * times

    @cython.cfunc
    @cython.exceptval(check=False)
    def add_pieces(
        self,
        i: cython.int,
        map: _Map,
        role: cython.int,
        total: cython.longlong,
        step: cython.longlong,
        cores: cython.int,
    ) -> cython.void:
        self.add(i, map, role, step, total // step, cores)
        self.add(i, map, role, total % step, 1, cores)

    @cython.cfunc
    @cython.exceptval(check=False)
    def repeat(self, i: cython.int, times: cython.double) -> cython.void:
        self.runs[i] *= times
        self.pixels[i] *= times
        self.sizes[i] *= times


@cython.final
@cython.cclass
class Work:
    """A job without its block. A family describes it, chooses a traversal, then asks for a cost or a search."""

    system: System
    maps: list[_Map]
    array: cython.int
    sums_channels: cython.bint
    cores: cython.int
    whole_lanes: cython.bint
    output_cycles: cython.double
    input_bytes: cython.int
    input_channels: cython.longlong
    position_cycles: cython.double
    upscale: cython.int
    shape = cython.declare("long long[3]")
    taps = cython.declare("long long[2]")
    strides = cython.declare("long long[2]")
    dilations = cython.declare("long long[2]")
    padding = cython.declare("long long[2]")

    read_latency: cython.double
    fetch_latency: cython.double
    write_latency: cython.double
    # Weights and scales, which are read again at every block position in height and width.
    stream_cycles = cython.declare("double[2]")
    stream_bytes = cython.declare("double[2]")
    stream_pace: cython.double

    # From the traversal.
    microblock = cython.declare("int[3]")
    slice_channels: cython.longlong
    jobs_per_block: cython.double
    steps: cython.double
    stalls: cython.double
    sweeps: cython.double
    decode_cycles: cython.double
    stall_cycles: cython.double
    slowness: cython.double

    # Of the block last evaluated.
    compute: cython.double
    first_fetch: cython.double
    drain: cython.double
    mac_total: cython.double
    decoder_total: cython.double
    output_total: cython.double
    ports = cython.declare("double[2]")

    def __init__(
        self, shape: tuple[int, int, int], system: System, output_cycles: float, cores: int, whole_lanes: bool
    ) -> None:
        """`output_cycles` is for one element; with `whole_lanes`, the unused channels of a microblock count too."""
        self.system, self.maps = system, []
        self.output_cycles, self.cores, self.whole_lanes = output_cycles, max(1, cores), whole_lanes
        self.upscale = self.slice_channels = 1
        axis: cython.int
        for axis in range(3):
            self.shape[axis], self.microblock[axis] = max(1, shape[axis]), 1
        for axis in range(2):
            self.taps[axis] = self.strides[axis] = self.dilations[axis] = 1
        self.jobs_per_block = 1

    def accumulate(
        self,
        array: int,
        window: Window,
        upscaled: bool,
        channels: cython.longlong,
        item_bytes: int,
        position_cycles: int,
    ) -> None:
        """The job uses the MAC array, where one step takes `position_cycles` for each microblock position."""
        self.array, self.sums_channels = array, array == SUM_CHANNELS
        self.upscale = 2 if upscaled else 1
        self.input_channels, self.input_bytes, self.position_cycles = channels, item_bytes, position_cycles
        self._slide(0, window.rows)
        self._slide(1, window.columns)

    @cython.cfunc
    def _slide(self, number: cython.int, axis: Axis) -> cython.void:
        self.taps[number], self.strides[number], self.dilations[number], self.padding[number], _ = axis
        self.strides[number] = max(1, self.strides[number])
        self.dilations[number] = max(1, min(8, self.dilations[number]))

    def move(
        self,
        source: FeatureMap,
        use: int,
        in_flight_bytes: float = 0,
        operand: bool = True,
        order: tuple[int, int, int] = (0, 1, 2),
    ) -> None:
        """The job reads or writes a map. Each block job waits for an `operand`; `order` is the output's transpose."""
        if len(self.maps) == _MOST_MAPS:
            raise ValueError("too many feature maps in one job")
        map: _Map = _Map.__new__(_Map)
        map.use, map.written = use, use == WRITTEN
        map.port = _port(self.system.memory(source.region), map.written)
        map.bricks, map.item_bytes = bool(source.layout), max(1, source.dtype.itemsize)
        map.pixel_bytes = 16 * map.item_bytes if map.bricks else max(0, source.column_stride)
        map.shape[0], map.shape[1], map.shape[2] = source.shape
        axis: cython.int
        for axis in range(3):
            map.roles[axis] = order.index(axis)
        if map.written:
            self.write_latency = map.port.latency
        else:
            map.cycles_per_byte = map.port.latency / in_flight_bytes if in_flight_bytes else 0
            self.read_latency = max(self.read_latency, map.port.latency)
            if operand:
                self.fetch_latency = max(self.fetch_latency, map.port.latency)
        self.maps.append(map)

    def stream(self, spans: Sequence[Span], in_flight_bytes: float = 0) -> None:
        """The job reads weights or scales."""
        pace: cython.double = 0
        for span in spans:
            port: _Port = _port(self.system.memory(span.region), False)
            size_bytes: cython.longlong = span.size_bytes
            self.stream_cycles[port.number] += port.cycles(size_bytes)
            self.stream_bytes[port.number] += size_bytes
            self.read_latency = max(self.read_latency, port.latency)
            if in_flight_bytes:
                pace += size_bytes * port.latency / in_flight_bytes
        self.stream_pace = max(self.stream_pace, pace)

    def traverse(self, traversal: Traversal) -> float:
        """Choose the traversal. Returns cycles that no block can then beat."""
        axis: cython.int
        for axis in range(3):
            self.microblock[axis] = max(1, traversal.microblock[axis])
        if not self.array:
            return 0
        part_kernel: cython.bint = traversal.part_kernel
        self.slice_channels = max(1, traversal.slice_channels)
        self.decode_cycles, self.stall_cycles = traversal.decode_cycles, traversal.stall_cycles
        self.slowness = 1 / traversal.speedup
        self.steps = self.stalls = self.sweeps = 0
        high: cython.longlong = 8 // self.dilations[0]
        wide: cython.longlong = 8 // self.dilations[1]
        down, across = self.taps[0], self.taps[1]
        self._sweep(high * wide, (down // high) * (across // wide), part_kernel)
        self._sweep(high * (across % wide), down // high, part_kernel)
        self._sweep((down % high) * wide, across // wide, part_kernel)
        self._sweep((down % high) * (across % wide), 1, part_kernel)
        self.jobs_per_block = max(1, _ceil_div(down, high) * _ceil_div(across, wide))
        if self.sums_channels:
            self.jobs_per_block *= max(1, _ceil_div(self.input_channels, self.slice_channels))
        least: cython.double = self.steps * self.slowness * self.position_cycles / self.cores
        for axis in range(3):
            least *= self.shape[axis] / cython.cast(cython.double, self.microblock[axis])
        return least

    @cython.cfunc
    def _sweep(self, taps: cython.longlong, times: cython.double, part_kernel: cython.bint) -> cython.void:
        """Count the steps of `times` sub-kernels."""
        if not taps:
            return
        steps: cython.double
        if self.array == POOL:
            steps = max(4, taps)
        elif self.array == DEPTHWISE:
            steps = _ceil_div(taps, 4)
        elif part_kernel:
            steps = _ceil_div(taps * self.input_bytes, 4)
            times *= _ceil_div(self.input_channels, 8)
        else:
            steps = taps
            times *= _ceil_div(self.input_channels * self.input_bytes, 32)
        self.steps += steps * times
        self.stalls += times if self.array == POOL else steps * times
        self.sweeps += times

    @cython.cfunc
    def _cut(self, axis: cython.int, size: cython.int) -> _Cut:
        cut: _Cut = _Cut.__new__(_Cut)
        total: cython.longlong = self.shape[axis]
        step: cython.longlong = max(1, min(size, total))
        count: cython.longlong = _ceil_div(total, step)
        cut.size, cut.count, cut.kinds = size, count, 2 if total % step else 1
        kind: cython.int
        for kind in range(cut.kinds):
            length: cython.longlong = total % step if kind else step
            side: cython.int = self.microblock[axis]
            cut.repeats[kind] = 1 if kind else total // step
            cut.microblocks[kind] = _ceil_div(length, side * self.cores if axis == 2 else side)
            cut.lengths[kind] = _ceil_div(length, side) * side if axis == 2 and self.whole_lanes else length
        i: cython.int
        for i in range(len(self.maps)):
            map: _Map = self.maps[i]
            if map.written:
                cut.add_pieces(i, map, map.roles[axis], total, step, self.cores)
            elif map.use == STREAMED and map.shape[axis] == 1:
                cut.add(i, map, axis, 1, count, 1)
            elif map.use == RESIZED:
                cut.add_pieces(i, map, axis, map.shape[axis], max(1, _ceil_div(map.shape[axis], count)), 1)
            elif map.use == MATRIX:
                self._add_matrix(cut, i, map, axis, step)
            elif map.use == STREAMED or (axis == 2 and not self.sums_channels):
                cut.add_pieces(i, map, axis, total, step, 1)
            elif axis < 2:
                self._add_windows(cut, i, map, axis, step, 0, step)
                self._add_windows(cut, i, map, axis, step, step, total)
            else:
                cut.add_pieces(i, map, 2, self.input_channels, self.slice_channels, 1)
                if self.jobs_per_block > 1:  # Otherwise the input stays in its buffer for the next block of channels.
                    cut.repeat(i, count)
        return cut

    @cython.cfunc
    def _add_windows(
        self,
        cut: _Cut,
        i: cython.int,
        map: _Map,
        axis: cython.int,
        step: cython.longlong,
        first: cython.longlong,
        total: cython.longlong,
    ) -> cython.void:
        """Count the input rows or columns, padding left out, behind each sub-kernel of the outputs first..total."""
        stride, dilation = self.strides[axis], self.dilations[axis]
        halve: cython.int = self.upscale - 1
        limit: cython.longlong = map.shape[axis] << halve
        tap: cython.longlong = 0
        while tap < self.taps[axis]:
            taps: cython.longlong = min(8 // dilation, self.taps[axis] - tap)
            start: cython.longlong = first
            while start < total:
                outputs: cython.longlong = min(step, total - start)
                low: cython.longlong = start * stride + tap * dilation - self.padding[axis]
                high: cython.longlong = low + (outputs - 1) * stride + (taps - 1) * dilation + 1
                alike: cython.longlong = 1
                if low >= 0 and high <= limit and outputs == step and not (step * stride) & halve:
                    alike = min((total - start) // step, (limit - high) // (step * stride) + 1)
                cut.add(i, map, axis, ((min(high, limit) + halve) >> halve) - (max(0, low) >> halve), alike, 1)
                start += alike * step
            tap += taps

    @cython.cfunc
    def _add_matrix(self, cut: _Cut, i: cython.int, map: _Map, axis: cython.int, step: cython.longlong) -> cython.void:
        """The matrix has a column for each output channel, and is read again at every block position."""
        if axis == 0:
            cut.add(i, map, 0, 1, cut.count, 1)
        elif axis == 1:
            cut.add_pieces(i, map, 2, self.input_channels, self.slice_channels, 1)
            cut.repeat(i, cut.count)
        else:
            cut.add_pieces(i, map, 1, self.shape[2], step, 1)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _mac_cycles(self, positions: cython.double, layers: cython.double) -> cython.double:
        cycles: cython.double = self.steps * self.slowness * layers
        cycles *= max(self.decode_cycles, positions * self.position_cycles)
        if positions == 1:
            cycles += self.stall_cycles * (self.stalls if layers == 1 else (self.stalls - self.sweeps) * layers)
        return cycles

    @cython.cfunc
    @cython.exceptval(check=False)
    def _evaluate(self, rows: _Cut, columns: _Cut, channels: _Cut) -> cython.double:
        """Work out the cost of one block. Returns the figure that the search minimises."""
        positions: cython.double = rows.count * columns.count
        blocks: cython.double = positions * channels.count
        self.ports[0], self.ports[1] = self.stream_cycles[0] * positions, self.stream_cycles[1] * positions
        pace: cython.double = self.stream_pace * positions
        busy: cython.double = (blocks * self.jobs_per_block - 1) * self.fetch_latency + (
            blocks - 1
        ) * self.write_latency
        self.first_fetch = 0
        i: cython.int
        for i in range(len(self.maps)):
            map: _Map = cython.cast(_Map, self.maps[i])
            cycles: cython.double = rows.runs[i] * columns.runs[i] * channels.runs[i]
            cycles += rows.pixels[i] * columns.pixels[i] * channels.pixels[i]
            self.ports[map.port.number] += cycles
            busy += cycles
            if not map.written:
                pace = max(pace, rows.sizes[i] * columns.sizes[i] * channels.sizes[i] * map.cycles_per_byte)
                self.first_fetch += rows.first_runs[i] * columns.first_runs[i] * channels.first_runs[i]
                self.first_fetch += rows.first_pixels[i] * columns.first_pixels[i] * channels.first_pixels[i]
        switching: cython.double = _SWITCH_CYCLES * self.jobs_per_block
        compute: cython.double = 0
        mac_total: cython.double = 0
        decoder_total: cython.double = 0
        output_total: cython.double = 0
        y: cython.int
        x: cython.int
        c: cython.int
        for y in range(rows.kinds):
            for x in range(columns.kinds):
                microblocks: cython.double = rows.microblocks[y] * columns.microblocks[x]
                for c in range(channels.kinds):
                    macs: cython.double = self._mac_cycles(microblocks, channels.microblocks[c])
                    output: cython.double = rows.lengths[y] * columns.lengths[x] * channels.lengths[c]
                    output *= self.output_cycles
                    times: cython.double = rows.repeats[y] * columns.repeats[x] * channels.repeats[c]
                    compute += max(macs + switching, output + _SWITCH_CYCLES) * times
                    mac_total += macs * times
                    output_total += output * times
                    if microblocks * self.position_cycles < self.decode_cycles:
                        decoder_total += macs * times
                    if y + x + c == 0:  # The two engines run one block apart.
                        self.drain = min(macs, output) + self.write_latency
        self.mac_total, self.decoder_total, self.output_total = mac_total, decoder_total, output_total
        self.compute = max(compute, (busy + mac_total + output_total) / _JOBS_IN_FLIGHT, pace)
        merit: cython.double = max(self.compute + _FILL_SHARE * self.first_fetch, self.ports[0], self.ports[1])
        merit += _DRAIN_SHARE * self.drain + _PORT_SHARE * (self.ports[0] + self.ports[1])
        return float(merit)

    def merit(self, rows: int, columns: int, channels: int) -> float:
        """The figure that `search` minimises, for one block."""
        return self._evaluate(self._cut(0, rows), self._cut(1, columns), self._cut(2, channels))

    def cost(self, block_rows: cython.int, block_columns: cython.int, block_channels: cython.int) -> Cost:
        rows: _Cut = self._cut(0, block_rows)
        columns: _Cut = self._cut(1, block_columns)
        channels: _Cut = self._cut(2, block_channels)
        self._evaluate(rows, columns, channels)
        positions: cython.double = rows.count * columns.count
        moved = cython.declare("double[4]")
        moved[0], moved[1] = self.stream_bytes[0] * positions, self.stream_bytes[1] * positions
        moved[2] = moved[3] = 0
        i: cython.int
        for i in range(len(self.maps)):
            map: _Map = self.maps[i]
            moved[2 * map.written + map.port.number] += rows.sizes[i] * columns.sizes[i] * channels.sizes[i]
        return Cost(
            self.compute,
            (self.ports[0], self.ports[1]),
            self.read_latency,
            self.first_fetch,
            self.drain,
            int(positions * channels.count),
            int(positions * channels.count * self.jobs_per_block),
            (int(moved[0]), int(moved[1])),
            (int(moved[2]), int(moved[3])),
            self.mac_total,
            self.decoder_total,
            self.output_total,
        )

    @cython.cfunc
    def _cuts(self, axis: cython.int, granule: cython.int, largest: cython.int, whole: cython.int) -> list[_Cut]:
        """Cuts of rising size: all the small ones, then the most even one for each number of blocks."""
        cuts: list[_Cut] = []
        total: cython.longlong = self.shape[axis]
        size: cython.int = granule
        while size <= largest and size < total:
            whole_bursts: cython.bint = axis < 2 and not size % 8
            if size <= 8 * granule or whole_bursts or _ceil_div(total, size) < _ceil_div(total, size - granule):
                cuts.append(self._cut(axis, size))
            size += granule
        if whole <= largest:
            cuts.append(self._cut(axis, whole))
        return cuts

    def search(self, traversals: Sequence[Traversal], choices: Sequence[Choices]) -> tuple[int, int, int, int] | None:
        """The number of the best traversal, which is left chosen, and its block's size. None if nothing fits."""
        merit, best = math.inf, None
        for least, number in sorted([(self.traverse(way), number) for number, way in enumerate(traversals)]):
            if least >= merit:
                break
            self.traverse(traversals[number])
            if found := self._search(choices[number], merit):
                merit, best = found[0], (number, found[1], found[2], found[3])
        if best is not None:
            self.traverse(traversals[best[0]])
        return best

    def _search(self, choices: Choices, to_beat: cython.double) -> tuple[float, int, int, int] | None:
        """The merit, rows, columns and channels of the best block, if its merit is below `to_beat`."""
        high, wide, deep = choices.granule
        most_rows, most_columns, most_channels = choices.largest
        row_cuts: list[_Cut] = self._cuts(0, high, most_rows, _ceil_div(self.shape[0], high) * high)
        column_cuts: list[_Cut] = self._cuts(1, wide, most_columns, _ceil_div(self.shape[1], wide) * wide)
        channel_cuts: list[_Cut] = (
            [self._cut(2, choices.channels)]
            if choices.channels
            else self._cuts(2, deep, most_channels, choices.whole_channels)
        )
        most_elements: cython.double = choices.most_elements
        fits = choices.fits
        best = None
        rows: _Cut
        channels: _Cut
        for rows in row_cuts:
            rows.reach = len(column_cuts)
        for channels in channel_cuts:
            reach: cython.Py_ssize_t = len(column_cuts)
            for rows in row_cuts:
                reach = min(reach, rows.reach)
                x: cython.Py_ssize_t = 0
                while x < reach:
                    columns: _Cut = cython.cast(_Cut, column_cuts[x])
                    if rows.lengths[0] * columns.lengths[0] * channels.lengths[0] > most_elements:
                        break
                    merit: cython.double = self._evaluate(rows, columns, channels)
                    if merit < to_beat:  # Only then is it worth a call to ask.
                        if not fits(rows.size, columns.size, channels.size):
                            break
                        to_beat, best = merit, (merit, rows.size, columns.size, channels.size)
                    x += 1
                rows.reach = reach = x
        return best


def transfer_cost(transfer: Transfer, system: System, in_flight_bytes: float = 0) -> Cost:
    source, target, pattern = transfer
    size_bytes = source.size_bytes
    read_run = write_run = size_bytes
    reader: _Port = _port(system.memory(source.region), False)
    latency: cython.double = reader.latency
    if pattern is not None:
        plane_bytes = pattern.rows * pattern.run_bytes
        size_bytes = pattern.planes * plane_bytes
        read_run = write_run = pattern.run_bytes
        if pattern.indices is not None:
            latency *= 2  # The index must arrive first.
        else:
            read_run = plane_bytes if pattern.source_strides[1] == read_run else read_run
            write_run = plane_bytes if pattern.target_strides[1] == write_run else write_run
    compute: cython.double = size_bytes / cython.cast(cython.double, reader.beat_bytes)
    if in_flight_bytes:
        compute = max(compute, size_bytes * reader.latency / in_flight_bytes)
    ports, read, written = [0.0, 0.0], [0, 0], [0, 0]
    ports[reader.number] = reader.cycles(read_run) * size_bytes / max(1, read_run)
    read[reader.number] = size_bytes
    drain: cython.double = 0
    if target.region != TABLES:
        writer: _Port = _port(system.memory(target.region), True)
        ports[writer.number] += writer.cycles(write_run) * size_bytes / max(1, write_run)
        written[writer.number], drain = size_bytes, writer.latency
    return Cost(compute, (ports[0], ports[1]), latency, 0.0, drain, 1, 1, (read[0], read[1]), (written[0], written[1]))
