# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The exact bytes that a command touches, and what must therefore wait for what."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, NamedTuple

import cython

from carina.numerics.window import Axis
from carina.program.arithmetic import ELEMENTWISE, SUMS_CHANNELS, Operation, Ratio, Upscale
from carina.program.commands import ACCUMULATORS, TABLE_MEMORY_BYTES, TABLES, FeatureMap, Job, Pattern, Span, Transfer
from carina.targets.family import Npu

_MOST_STEPS = cython.declare(cython.longlong, 1 << 24)
_MOST_BYTES: Final = 1 << 60  # A damaged gather can claim more than a machine word counts.


class Lattice(NamedTuple):
    """Runs of `run_bytes` at start + i * outer_stride + j * inner_stride. No stride is negative."""

    region: int
    start: int
    run_bytes: int
    inner_count: int
    inner_stride: int
    outer_count: int
    outer_stride: int


@cython.final
@cython.cclass
class _Lattice:
    region: cython.int
    start: cython.longlong
    end: cython.longlong
    run_bytes: cython.longlong
    rank: cython.int
    counts = cython.declare("long long[2]")
    strides = cython.declare("long long[2]")

    @cython.cfunc
    @cython.exceptval(check=False)
    def repeat(self, count: cython.longlong, stride: cython.longlong) -> cython.void:
        """Add an outer axis, or merge it into the last where it only continues that. At most twice."""
        if count <= 1 or not stride:
            return
        if stride < 0:
            stride = -stride
            self.start -= (count - 1) * stride
        else:
            self.end += (count - 1) * stride
        if self.rank == 0 and stride <= self.run_bytes:
            self.run_bytes += (count - 1) * stride
        elif self.rank == 1 and stride == self.counts[0] * self.strides[0]:
            self.counts[0] *= count
        else:
            self.counts[self.rank], self.strides[self.rank] = count, stride
            self.rank += 1

    def bounds(self) -> Span:
        return Span(self.region, self.start, self.end - self.start)

    def public(self) -> Lattice:
        inner, outer = max(1, self.counts[0]), max(1, self.counts[1])
        return Lattice(self.region, self.start, self.run_bytes, inner, self.strides[0], outer, self.strides[1])


@cython.cfunc
def _run(region: cython.int, start: cython.longlong, run_bytes: cython.longlong) -> _Lattice:
    lattice: _Lattice = _Lattice.__new__(_Lattice)
    lattice.region, lattice.start, lattice.end, lattice.run_bytes = region, start, start + run_bytes, run_bytes
    return lattice


@cython.cfunc
@cython.exceptval(check=False)
def _reaches(
    counts: cython.p_longlong,
    strides: cython.p_longlong,
    rank: cython.int,
    low: cython.longlong,
    high: cython.longlong,
    steps: cython.p_longlong,
) -> cython.bint:
    """Whether some sum of index * stride lies in low..high inclusive. The strides fall.

    Once `steps` runs out the answer is yes, which is always safe. Only a damaged stream comes near that.
    """
    steps[0] -= 1
    if high < 0:
        return False
    if low <= 0 or steps[0] < 0:
        return True
    if rank == 0:
        return False
    inner: cython.longlong = 0
    axis: cython.int
    for axis in range(1, rank):
        inner += (counts[axis] - 1) * strides[axis]
    stride: cython.longlong = strides[0]
    index: cython.longlong
    for index in range((max(0, low - inner) + stride - 1) // stride, min(counts[0], high // stride + 1)):
        if _reaches(counts + 1, strides + 1, rank - 1, low - index * stride, high - index * stride, steps):
            return True
    return False


@cython.cfunc
@cython.exceptval(check=False)
def _share(a: _Lattice, b: _Lattice) -> cython.bint:
    """Counting b's runs from its last makes the difference of two addresses a lattice too; equal strides merge."""
    if a.region != b.region or a.end <= b.start or b.end <= a.start:
        return False
    counts = cython.declare("long long[4]")
    strides = cython.declare("long long[4]")
    rank: cython.int = 0
    axis: cython.int
    later: cython.int
    for axis in range(a.rank + b.rank):
        count: cython.longlong = a.counts[axis] if axis < a.rank else b.counts[axis - a.rank]
        stride: cython.longlong = a.strides[axis] if axis < a.rank else b.strides[axis - a.rank]
        at: cython.int = 0
        while at < rank and strides[at] > stride:
            at += 1
        if at < rank and strides[at] == stride:
            counts[at] += count - 1
            continue
        for later in range(rank, at, -1):
            counts[later], strides[later] = counts[later - 1], strides[later - 1]
        counts[at], strides[at] = count, stride
        rank += 1
    gap: cython.longlong = b.end - b.run_bytes - a.start
    steps: cython.longlong = _MOST_STEPS
    return _reaches(counts, strides, rank, gap - a.run_bytes + 1, gap + b.run_bytes - 1, cython.address(steps))


@cython.final
@cython.cclass
class Footprint:
    """A set of bytes."""

    parts: list[_Lattice]

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.parts = []
        for span in spans:
            self.add_span(span)

    @cython.cfunc
    def add_span(self, span: Span) -> cython.void:
        region, start, size_bytes = span
        if size_bytes > 0:
            self.parts.append(_run(region, start, min(size_bytes, _MOST_BYTES)))

    @cython.ccall
    def overlaps(self, other: Footprint) -> cython.bint:
        a: _Lattice
        b: _Lattice
        for a in self.parts:
            for b in other.parts:
                if _share(a, b):
                    return True
        return False

    def bounds(self) -> list[Span]:
        """For each piece, the span from its first byte to its last."""
        return [part.bounds() for part in self.parts]

    def lattices(self) -> list[Lattice]:
        return [part.public() for part in self.parts]


@cython.cfunc
def _empty() -> Footprint:
    footprint: Footprint = Footprint.__new__(Footprint)
    footprint.parts = []
    return footprint


@cython.final
@cython.cclass
class _Map:
    """A FeatureMap, unpacked."""

    region: cython.int
    bricks: cython.bint
    written: cython.bint
    item_bytes: cython.longlong
    row_stride: cython.longlong
    column_stride: cython.longlong
    brick_stride: cython.longlong
    columns0: cython.longlong
    upper_rows = cython.declare("long long[2]")
    addresses = cython.declare("long long[4]")
    shape = cython.declare("long long[3]")

    @cython.cfunc
    def add_box(self, into: Footprint, low: cython.p_longlong, high: cython.p_longlong) -> cython.void:
        """A box that starts inside a brick counts from that brick's first channel."""
        tile: cython.int
        for tile in range(4):
            top: cython.longlong = self.upper_rows[tile & 1] if tile & 2 else 0
            left: cython.longlong = self.columns0 if tile & 1 else 0
            y: cython.longlong = max(low[0], top)
            x: cython.longlong = max(low[1], left)
            rows: cython.longlong = (high[0] if tile & 2 else min(high[0], self.upper_rows[tile & 1])) - y
            columns: cython.longlong = (high[1] if tile & 1 else min(high[1], self.columns0)) - x
            if rows <= 0 or columns <= 0 or high[2] <= low[2]:
                continue
            start: cython.longlong = self.addresses[tile] + (y - top) * self.row_stride
            start += (x - left) * self.column_stride
            part: _Lattice
            if not self.bricks:
                part = _run(self.region, start + low[2] * self.item_bytes, (high[2] - low[2]) * self.item_bytes)
                part.repeat(columns, self.column_stride)
                part.repeat(rows, self.row_stride)
                into.parts.append(part)
                continue
            # The spare lanes of a last brick are destroyed by a write, but play no part in a read.
            first: cython.longlong = low[2] >> 4
            last: cython.longlong = (high[2] + (15 if self.written else 0)) >> 4
            if last > first:
                part = _run(self.region, start + first * self.brick_stride, columns * self.column_stride)
                part.repeat(last - first, self.brick_stride)
                part.repeat(rows, self.row_stride)
                into.parts.append(part)
            if high[2] > 16 * last:
                part = _run(self.region, start + last * self.brick_stride, (high[2] & 15) * self.item_bytes)
                part.repeat(columns, self.column_stride)
                part.repeat(rows, self.row_stride)
                into.parts.append(part)

    @cython.cfunc
    def add_whole(self, into: Footprint) -> cython.void:
        origin = cython.declare("long long[3]")
        origin[0] = origin[1] = origin[2] = 0
        self.add_box(into, origin, self.shape)


@cython.cfunc
def _unpack(source: FeatureMap, written: cython.bint) -> _Map:
    map: _Map = _Map.__new__(_Map)
    map.region, map.addresses[0], map.written = source.region, source.address, written
    map.shape[0], map.shape[1], map.shape[2] = source.shape
    map.bricks, map.item_bytes = bool(source.layout), source.dtype.itemsize
    map.row_stride, map.brick_stride = source.row_stride, source.brick_stride
    map.column_stride = 16 * map.item_bytes if map.bricks else source.column_stride
    tiles = source.tiles
    if tiles is None:
        map.upper_rows[0], map.upper_rows[1], map.columns0 = map.shape[0], map.shape[0], map.shape[1]
    else:
        map.upper_rows[0], map.upper_rows[1], map.columns0 = tiles.rows0, tiles.rows1, tiles.columns0
        map.addresses[1], map.addresses[2], map.addresses[3] = tiles.address1, tiles.address2, tiles.address3
    return map


@cython.cfunc
def _rows(span: Span, pattern: Pattern, strides: tuple[int, int]) -> _Lattice:
    lattice: _Lattice = _run(span.region, span.start, pattern.run_bytes)
    lattice.repeat(pattern.rows, strides[1])
    lattice.repeat(pattern.planes, strides[0])
    return lattice


def map_footprint(source: FeatureMap, written: bool = False) -> Footprint:
    footprint: Footprint = _empty()
    _unpack(source, written).add_whole(footprint)
    return footprint


@cython.final
@cython.cclass
class Accesses:
    """What one command reads and writes, table memory included."""

    reads = cython.declare(Footprint, visibility="readonly")
    writes = cython.declare(Footprint, visibility="readonly")
    streams = cython.declare(Footprint, visibility="readonly")  # The weights and scales among the reads.
    job: Job
    npu: Npu
    inputs: list[_Map]
    output: _Map
    uses_table: cython.bint
    destroys_tables: cython.bint
    shape = cython.declare("long long[3]")
    block = cython.declare("long long[3]")
    counts = cython.declare("long long[3]")

    def __init__(self, command: Job | Transfer, npu: Npu) -> None:
        self.reads, self.writes, self.streams, self.npu = _empty(), _empty(), _empty(), npu
        if isinstance(command, Transfer):
            self._add_transfer(command)
            return
        self.job = command
        for span in command.weights:
            self.streams.add_span(span)
        for span in command.scales:
            self.streams.add_span(span)
        self.reads.parts += self.streams.parts
        self.inputs = [_unpack(command.input, False)]
        if command.input2 is not None:
            self.inputs.append(_unpack(command.input2, False))
        for follower in command.followers:
            if follower.input2 is not None:
                self.inputs.append(_unpack(follower.input2, False))
            if follower.table is not None:
                self.reads.add_span(follower.table)
        map: _Map
        for map in self.inputs:
            map.add_whole(self.reads)
        self.output = _unpack(command.output, True)
        if command.output.region != ACCUMULATORS:
            self.output.add_whole(self.writes)
        if command.table is not None:
            self.uses_table = True
            self.reads.add_span(command.table)
        elif not npu.keeps_tables:
            self.destroys_tables = True
            self.writes.parts.append(_run(TABLES, 0, TABLE_MEMORY_BYTES))
        block = command.block
        self.block[0], self.block[1], self.block[2] = block.rows, block.columns, block.channels
        self.shape[0], self.shape[1], self.shape[2] = command.shape
        axis: cython.int
        for axis in range(3):
            self.shape[axis], self.block[axis] = max(1, self.shape[axis]), max(1, self.block[axis])
            self.counts[axis] = (self.shape[axis] + self.block[axis] - 1) // self.block[axis]

    @cython.cfunc
    def _add_transfer(self, transfer: Transfer) -> cython.void:
        """An indexed side may touch any byte of its extent."""
        source, target, pattern = transfer
        indices = pattern.indices if pattern else None
        if indices:
            self.reads.add_span(indices.span)
        if pattern is None or (indices and not indices.scatter):
            self.reads.add_span(source)
        else:
            self.reads.parts.append(_rows(source, pattern, pattern.source_strides))
        if pattern is None or (indices and indices.scatter):
            self.writes.add_span(target)
        else:
            self.writes.parts.append(_rows(target, pattern, pattern.target_strides))

    def conflicts(self, other: Accesses) -> bool:
        """Whether either writes a byte that the other reads or writes."""
        writes: Footprint = self.writes
        return writes.overlaps(other.reads) or writes.overlaps(other.writes) or bool(self.reads.overlaps(other.writes))

    @cython.cfunc
    @cython.exceptval(check=False)
    def _box(self, number: cython.longlong, low: cython.p_longlong, high: cython.p_longlong) -> cython.void:
        """Blocks go through the channels, then across, then down."""
        axis: cython.int
        for axis in range(2, -1, -1):
            low[axis] = number % self.counts[axis] * self.block[axis]
            high[axis] = min(self.shape[axis], low[axis] + self.block[axis])
            number //= self.counts[axis]

    @cython.cfunc
    def _block_writes(self, number: cython.longlong) -> Footprint:
        low = cython.declare("long long[3]")
        high = cython.declare("long long[3]")
        self._box(number, low, high)
        writes: Footprint = _empty()
        self.output.add_box(writes, low, high)
        return writes

    @cython.cfunc
    def _first_reads(self, most: cython.longlong) -> list[Footprint]:
        """The feature-map bytes of each of the first block jobs."""
        job = self.job
        windowed: cython.bint = job.operation not in ELEMENTWISE
        halve: cython.int = job.upscale is not Upscale.NONE
        source: _Map = self.inputs[0]
        slice_channels: cython.longlong = self.npu.slice_channels(job) if job.operation in SUMS_CHANNELS else 0
        slices: cython.longlong = (
            max(1, (source.shape[2] + slice_channels - 1) // slice_channels) if slice_channels else 1
        )
        box_low = cython.declare("long long[3]")
        box_high = cython.declare("long long[3]")
        low = cython.declare("long long[3]")
        high = cython.declare("long long[3]")
        found: list[Footprint] = []
        number: cython.longlong
        axis: cython.int
        map: _Map
        for number in range(min(most, self.counts[0] * self.counts[1] * self.counts[2] * slices)):
            self._box(number // slices, box_low, box_high)
            reads: Footprint = _empty()
            for map in self.inputs:
                slides: cython.bint = windowed and map is source
                if job.operation is Operation.MATMUL and map is self.inputs[1]:
                    map.add_whole(reads)
                    continue
                for axis in range(3):
                    low[axis], high[axis] = box_low[axis], box_high[axis]
                    if slides and axis < 2 and job.resize is not None:
                        _resized_reach(job.resize[axis], map.shape[axis], low + axis, high + axis)
                    elif slides and axis < 2:
                        _reach(job.window[axis], halve, low + axis, high + axis)
                    elif slides and slice_channels:
                        low[axis] = number % slices * slice_channels
                        high[axis] = low[axis] + slice_channels
                    elif map.shape[axis] == 1:
                        low[axis] = 0
                    high[axis] = min(high[axis], map.shape[axis])
                map.add_box(reads, low, high)
            found.append(reads)
        return found

    def safe_blockdep(self, before: Accesses, most: cython.int) -> int:
        """The largest BLOCKDEP, up to `most`, at which this job reads nothing that the job before is still writing."""
        if self.destroys_tables and before.uses_table or self.streams.overlaps(before.writes):
            return 0
        if most <= 0 or not self.reads.overlaps(before.writes):
            return most
        if before.job.move is not None:  # Nothing shows how the blocks of a transposed or reversed output count.
            return 0
        reads: list[Footprint] = self._first_reads(most)
        blocks: cython.longlong = before.counts[0] * before.counts[1] * before.counts[2]
        back: cython.int = 0
        number: cython.int
        while back < min(most, blocks):
            writes: Footprint = before._block_writes(blocks - 1 - back)
            for number in range(min(len(reads), most - back)):
                if writes.overlaps(reads[number]):
                    most = back + number
                    break
            back += 1
        return most


@cython.cfunc
def _reach(axis: Axis, halve: cython.int, low: cython.p_longlong, high: cython.p_longlong) -> cython.void:
    """Turn a range of outputs into the range of inputs under their windows."""
    taps: cython.longlong
    stride: cython.longlong
    dilation: cython.longlong
    before: cython.longlong
    taps, stride, dilation, before, _ = axis
    low[0] = max(0, low[0] * stride - before) >> halve
    high[0] = max(0, (high[0] - 1) * stride - before + (taps - 1) * dilation + 1 + halve) >> halve


@cython.cfunc
def _resized_reach(
    ratio: Ratio, inputs: cython.longlong, low: cython.p_longlong, high: cython.p_longlong
) -> cython.void:
    """The same for a resize, which may fetch a neighbour of no weight, and as far as the next output's position."""
    numerator: cython.longlong = max(1, ratio.numerator)
    denominator: cython.longlong = ratio.denominator
    offset: cython.longlong = ratio.offset
    low[0] = min(inputs - 1, max(0, low[0] * denominator + offset) // numerator)
    last: cython.longlong = max(0, (high[0] - 1) * denominator + offset) // numerator + 1
    high[0] = max(last, high[0] * denominator // numerator) + 1
