"""Decides when each load starts, so that the port of the constants runs ahead of the jobs.

This comes before allocation and counts only bytes. A first pass starts every transfer as soon as the budget has room,
which shows the stalls that cannot be avoided. A second moves each as late as those allow, to hold memory briefly.

The clock here counts only the cycles in which jobs leave the port free.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from carina.numerics.types import Array
from carina.schedule.constants import ALIGNMENT
from carina.schedule.loads import Load
from carina.targets.family import Target

_COMMAND_BYTES, _TRANSFER_BYTES = 64, 32
_LEAST_CHUNK_BYTES = 1024
_MOST_CHUNKS = 6
_CAUTION = 1.1  # Transfers are planned as if they were this much slower.


class Copy(NamedTuple):
    """One transfer. Past the end of its load it runs on into the next ones, which then lie right behind it."""

    gap: int  # The piece before which it is issued.
    start: float
    load: int
    offset: int
    size_bytes: int
    is_table: bool = False


class Prefetched(NamedTuple):
    copies: list[Copy]
    holds: list[tuple[int, int, int, int]]  # (load, low byte, high byte, the first piece that it must be clear of)
    joined: set[int]  # Loads that must lie right behind the one before.


class _Chunk(NamedTuple):
    load: int
    offset: int
    size_bytes: int
    clear: int  # The budget has room for it from this piece on.
    start: float


class Prefetcher:
    """Works on one segment after another."""

    def __init__(self, target: Target, loads: Sequence[Load], tables: Sequence[Load], room: Array) -> None:
        """`room` gives, for each piece, the bytes of the budget that are left without prefetching."""
        self._loads, self._tables, self._room = loads, tables, room
        memory = target.system.constants
        self._bandwidth = target.transfer_pace
        self._latency = memory.read_latency + target.system.cache.write_latency
        self._in_flight = target.npu.accelerator.transfers_in_flight
        self._pause = self._duration(0)
        self._next_load = self._next_table = 0
        self.result = Prefetched([], [], set())

    def plan(self, begin: int, spare_cycles: Sequence[float]) -> None:
        """The segment from piece `begin`, with the cycles for which each of its jobs leaves the port free."""
        end = begin + len(spare_cycles)
        loads, tables = _until(self._loads, self._next_load, end), _until(self._tables, self._next_table, end)
        self._next_load, self._next_table = loads.stop, tables.stop
        spare = [max(1.0, cycles - _COMMAND_BYTES / self._bandwidth) for cycles in spare_cycles]
        for index in tables:
            before = max(0, self._tables[index].first - begin - 1)
            spare[before] = max(1.0, spare[before] - self._duration(self._tables[index].size_bytes))
        # These two say, for each piece of the segment, when the one before it ends and when it starts.
        self._begin, self._ready = begin, [0.0, *accumulate(spare)]
        self._starts = self._ready.copy()
        copies = self._merged(self._latest(self._earliest(loads)))
        self.result.copies.extend(self._with_tables(copies, tables))

    def _duration(self, size_bytes: int) -> float:
        """From the start of a transfer until the next can start."""
        moving = size_bytes / self._bandwidth
        return max(moving, (moving + self._latency) / self._in_flight) + _TRANSFER_BYTES / self._bandwidth

    def _delay(self, size_bytes: int) -> float:
        """From the start of a transfer until its bytes can be read."""
        return (size_bytes + _TRANSFER_BYTES) / self._bandwidth + self._latency

    def _earliest(self, loads: range) -> list[_Chunk]:
        """Also puts the stalls into the clock."""
        chunks: list[_Chunk] = []
        begin, room, ready, starts = self._begin, self._room, self._ready, self._starts
        clear, settled, stalled, port_free = begin, 0, 0.0, 0.0
        for index in loads:
            load = self._loads[index]
            first, size = load.first, load.size_bytes
            while settled < first - begin:
                settled += 1
                starts[settled] = ready[settled] = ready[settled] + stalled
            # Room that is free before the port is would be taken in vain.
            clear = max(clear, begin + bisect_right(ready, port_free, 0, settled + 1) - 1)
            free = np.minimum.accumulate(room[clear:first][::-1])[::-1]
            edges = _chunk_edges(free, size)
            since = clear
            for low, high in zip(edges, edges[1:]):
                clear = since + int(free.searchsorted(high))
                if load.early:
                    clear = max(since, min(clear, first - 1))
                room[clear:first] -= high - low
                start = max(port_free, ready[clear - begin])
                port_free = start + self._duration(high) - self._duration(low) * bool(low)
                chunks.append(_Chunk(index, low, high - low, clear, start))
            stall = max(0, port_free + self._delay(size) - self._duration(size) - starts[settled])
            stalled, starts[settled] = stalled + stall, starts[settled] + stall
        for later in range(settled + 1, len(ready)):
            starts[later] = ready[later] = ready[later] + stalled
        return chunks

    def _latest(self, chunks: list[_Chunk]) -> list[_Chunk]:
        moved: list[_Chunk] = []
        limit = float("inf")
        for chunk in reversed(chunks):
            needed = self._starts[self._loads[chunk.load].first - self._begin] - self._latency / 2
            arriving, leaving = (_CAUTION * time(chunk.size_bytes) for time in (self._delay, self._duration))
            limit = max(chunk.start, min(needed - arriving, limit - leaving))
            moved.append(chunk._replace(start=limit))
        return moved[::-1]

    def _gap(self, start: float, first: int) -> int:
        """The commands reach a gap as the job before it starts, and must leave it before the next can."""
        return min(first, self._begin + bisect_right(self._starts, start))

    def _merged(self, chunks: list[_Chunk]) -> list[Copy]:
        """Fewer transfers, where the memory is there and nothing has to wait for it."""
        copies: list[Copy] = []
        held = -1
        for index, offset, size, clear, start in chunks:
            load = self._loads[index]
            if copies and clear <= held and (offset or self._may_join(copies[-1], index, start)):
                copies[-1] = copies[-1]._replace(size_bytes=copies[-1].size_bytes + size)
                if not offset:
                    self.result.joined.add(index)
            else:
                gap = max(clear, self._gap(start, load.first))
                held = max(clear, gap - 1)
                copies.append(Copy(gap, start, index, offset, size))
            self.result.holds.append((index, offset, offset + size, held))
        return copies

    def _may_join(self, copy: Copy, index: int, start: float) -> bool:
        before, load = self._loads[index - 1], self._loads[index]
        if before.source + before.size_bytes != load.source or load.alignment > ALIGNMENT:
            return False
        cycles = load.size_bytes / self._bandwidth
        if cycles < self._pause / 2:
            return start < copy.start + self._duration(copy.size_bytes) + 8 * self._latency
        end = copy.start + self._delay(copy.size_bytes + load.size_bytes)
        return cycles < 8 * self._pause and end <= self._starts[self._loads[copy.load].first - self._begin]

    def _with_tables(self, copies: list[Copy], tables: range) -> list[Copy]:
        """A table goes between two transfers if its slot is free by then, and otherwise cuts one in two."""
        done: list[Copy] = []
        waiting, latest = copies[::-1], -1
        for index in tables:
            table = self._tables[index]
            if latest >= 0 and self._continues(done[latest], table):
                done[latest] = done[latest]._replace(size_bytes=done[latest].size_bytes + table.size_bytes)
                continue
            free = self._ready[max(0, table.earliest - self._begin)]
            start = self._starts[table.first - self._begin] - self._latency - 2 * self._duration(table.size_bytes)
            start = max(free, start)
            while waiting and (copy := waiting[-1]).start < start:
                urgent = self._loads[copy.load].first <= table.first
                sent = int((start - copy.start) * self._bandwidth) & -16
                if urgent or copy.size_bytes - sent < _LEAST_CHUNK_BYTES:
                    done.append(waiting.pop())
                elif copy.start >= free:
                    start = copy.start
                else:
                    sent *= sent >= _LEAST_CHUNK_BYTES
                    done += [copy._replace(size_bytes=sent)] * bool(sent)
                    waiting[-1] = copy._replace(
                        start=start, offset=copy.offset + sent, size_bytes=copy.size_bytes - sent
                    )
            gap = max(self._gap(start, table.first), table.earliest)
            while waiting and self._loads[waiting[-1].load].first < gap:
                done.append(waiting.pop())
            latest = len(done)
            done.append(Copy(gap, start, index, 0, table.size_bytes, True))
        done += reversed(waiting)
        gaps = accumulate((copy.gap for copy in done), max)
        return [copy._replace(gap=gap) for copy, gap in zip(done, gaps)]

    def _continues(self, copy: Copy, table: Load) -> bool:
        """Whether a table had better come with those before it than wait for a transfer of its own."""
        first = self._tables[copy.load]
        adjacent = (first.source + copy.size_bytes, first.address + copy.size_bytes) == (table.source, table.address)
        free = table.earliest < copy.gap or table.earliest <= self._begin
        return adjacent and free and table.size_bytes / self._bandwidth < self._pause


def _chunk_edges(free: Array, size_bytes: int) -> list[int]:
    """Cuts a load where the room for it grows. `free` never falls from one piece to the next."""
    edges, least = [0], max(_LEAST_CHUNK_BYTES, size_bytes // _MOST_CHUNKS)
    while (piece := free.searchsorted(edges[-1] + least)) < len(free) and free[piece] < size_bytes:
        edges.append(int(free[piece]) & -16)
    return [*edges, size_bytes]


def _until(loads: Sequence[Load], start: int, end: int) -> range:
    """From `start`, the loads that are first needed before piece `end`."""
    return range(start, bisect_right(loads, end - 1, start, key=lambda load: load.first))
