"""Decides when each load starts and where it lands, so that the port of the constants runs ahead of the jobs.

Every load already has memory set aside for the time of its use. Here it moves to whichever hole falls free earliest.
A transfer is issued in the gap before a job, and only if waiting for a free DMA slot will not hold that job up.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from carina.numerics.types import Array
from carina.program.commands import TABLES
from carina.schedule.loads import Load
from carina.targets.family import Target

_COMMAND_BYTES = 80
_MOST_BOXES = 512  # How far back a load looks for a hole.
_LEAST_CHUNK_BYTES = 1024


class Copy(NamedTuple):
    gap: int  # The piece before which it is issued.
    needed: int  # The first piece that reads it.
    source: int
    region: int
    address: int
    size_bytes: int


class Holes:
    """The SRAM over time, as rectangles of (first piece, end piece, low address, high address)."""

    def __init__(self, boxes: Array, loads: int, size_bytes: int) -> None:
        """The last `loads` boxes are the loads', in order."""
        order = np.argsort(boxes[:, 0], kind="stable")
        self._rows = np.argsort(order)[len(boxes) - loads :].tolist()
        self._boxes = boxes[order]
        self._begins = self._boxes[:, 0].copy()
        self._ends = self._boxes[:, 1].copy()
        self._size_bytes = size_bytes

    def move(self, index: int, load: Load, gap: int, wanted: int) -> tuple[int, int]:
        """The first gap from `gap` on in which a load can start, and its address: `wanted` if that is as good."""
        row, size = self._rows[index], load.size_bytes
        self._ends[row] = 0
        # The job before the gap is still running, so its memory is not free.
        near = np.flatnonzero(self._ends[: self._begins.searchsorted(load.last, "right")] >= max(gap, 1))
        near = near[np.argsort(-self._ends[near], kind="stable")]
        free = [(0, self._size_bytes)]
        for count, (_, end, low, high) in enumerate(self._boxes[near].tolist()):
            left = [
                (start, stop)
                for begin, finish in free
                for start, stop in ((begin, min(finish, low & -16)), (max(begin, (high + 15) & -16), finish))
                if stop - start >= size
            ]
            if not left or (count >= _MOST_BOXES and end < load.earliest):
                gap = end + 1
                break
            free = left
        if gap > load.first + (load.earliest == load.first):
            gap, address = load.first, load.address
        elif any(start <= wanted <= stop - size for start, stop in free):
            address = wanted
        else:
            address = min(free, key=lambda hole: hole[1] - hole[0])[0]
        self._ends[row] = self._boxes[row, 1]
        self._boxes[row, 2:] = address, address + size
        return min(gap, load.first), address


class Prefetcher:
    """Plays the pieces in order, with a rough clock."""

    def __init__(
        self, target: Target, cycles: Sequence[float], loads: Sequence[Load], tables: Sequence[Load], holes: Holes
    ) -> None:
        self._cycles = cycles
        self._elapsed = [0.0, *accumulate(cycles)]
        self._loads, self._tables, self._holes = loads, tables, holes
        self._memory = target.system.constants
        self._slots = target.npu.accelerator.transfers_in_flight
        self._overhead = self._memory.read_latency + target.system.cache.write_latency
        self._next_load = self._next_table = 0
        self._ready: int | None = None  # The gap from which the next load can start, once it has an address.
        self._sent = 0  # Its bytes that are on their way.
        self.addresses: list[int] = []
        self.gaps: list[int] = []
        self.copies: list[Copy] = []

    def play(self, times: range, region: int, sources: Sequence[int], table_sources: Sequence[int]) -> None:
        """One segment. The sources are where the loads and the tables lie among the constants."""
        self._reader = self._older = self._newer = 0.0  # When the commands get here, and the last two jobs end.
        self._flight = [0.0] * self._slots
        arrivals: dict[int, float] = {}
        fetch = _COMMAND_BYTES / self._memory.bytes_per_cycle
        for gap in times:
            while copy := self._due(gap, times, region, sources, table_sources):
                merged = self._merges(copy)
                if (
                    not merged
                    and copy.needed > gap
                    and self._flight[-self._slots] > max(self._reader, self._newer - fetch)
                ):
                    break
                arrival = self._issue(copy, merged)
                arrivals[copy.needed] = arrivals[self.copies[-1].needed] = arrival
            self._reader = max(self._reader + fetch, self._older, arrivals.pop(gap, 0))
            self._older, self._newer = self._newer, max(self._newer, self._reader) + self._cycles[gap]

    def _due(
        self, gap: int, times: range, region: int, sources: Sequence[int], table_sources: Sequence[int]
    ) -> Copy | None:
        """The most urgent copy whose memory is free."""
        table = self._tables[self._next_table] if self._next_table < len(self._tables) else None
        load = self._loads[self._next_load] if self._next_load < len(self._loads) else None
        if table and table.first >= times.stop:
            table = None
        if load and load.first >= times.stop:
            load = None
        if load and self._ready is None:
            after = self.addresses[-1] + self._loads[self._next_load - 1].size_bytes if self.addresses else 0
            self._ready, address = self._holes.move(self._next_load, load, gap, after)
            self.addresses.append(address)
        if load and self._ready is not None and self._ready > gap:
            load = None
        slot_free = table and (table.first == gap or table.earliest < gap or table.earliest <= times.start)
        if table and slot_free and (not load or table.first <= load.first):
            return Copy(gap, table.first, table_sources[self._next_table], TABLES, table.address, table.size_bytes)
        if not load:
            return None
        size = load.size_bytes - self._sent
        if table and table.first < load.first:
            # The table's slot is not free yet. A long transfer now would keep the table waiting when it is.
            spare = self._starts(table.first - 1, gap) - max(self._reader, self._flight[-1]) - self._overhead
            fitting = int(spare * self._memory.bytes_per_cycle) & -16
            if fitting < min(size, _LEAST_CHUNK_BYTES):
                return None
            size = min(size, fitting)
        sent = self._sent
        return Copy(gap, load.first, sources[self._next_load] + sent, region, self.addresses[-1] + sent, size)

    def _starts(self, time: int, gap: int) -> float:
        return max(self._newer, self._reader) + self._elapsed[max(time, gap)] - self._elapsed[gap]

    def _merges(self, copy: Copy) -> bool:
        """Whether a copy continues the one before, and can join it without keeping that one's job waiting."""
        if not self.copies:
            return False
        gap, needed, source, region, address, size = self.copies[-1]
        if (gap, source + size, region, address + size) != (copy.gap, copy.source, copy.region, copy.address):
            return False
        longer = copy.size_bytes / self._memory.bytes_per_cycle
        return longer < self._overhead / 2 or self._flight[-1] + longer <= self._starts(needed, gap)

    def _issue(self, copy: Copy, merged: bool) -> float:
        duration = copy.size_bytes / self._memory.bytes_per_cycle
        if merged:
            self._flight[-1] += duration
            self.copies[-1] = self.copies[-1]._replace(size_bytes=self.copies[-1].size_bytes + copy.size_bytes)
        else:
            waits_for_memory = copy.region != TABLES and self._ready == copy.gap
            self._reader = max(self._reader, self._flight[-self._slots], self._older * waits_for_memory)
            self._flight.append(max(self._reader + self._overhead, self._flight[-1]) + duration)
            self.copies.append(copy)
        if copy.region == TABLES:
            self._next_table += 1
        else:
            if not self._sent:
                self.gaps.append(copy.gap)
            self._sent += copy.size_bytes
            if self._sent == self._loads[self._next_load].size_bytes:
                self._next_load, self._ready, self._sent = self._next_load + 1, None, 0
        return self._flight[-1]
