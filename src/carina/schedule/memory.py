"""Finds when each row of each buffer is live in a sequence of pieces, and gives buffers and loads their addresses."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from carina.kernels.ir import Buffer, HostCall
from carina.numerics.types import Array, round_up
from carina.program.commands import INPUTS, OUTPUTS, SCRATCH
from carina.schedule.allocation import allocate, live_bytes, live_slabs
from carina.schedule.loads import Load
from carina.schedule.outline import Outline
from carina.schedule.prefetch import Prefetched
from carina.schedule.problem import Problem
from carina.schedule.stripes import Sequenced
from carina.schedule.views import Place

# A piece takes two ticks, so that a host call that converts in place can give up its input half-way.
# Tick 0 is before the first piece.
TICKS = 2


class Memory(NamedTuple):
    places: dict[Buffer, Place]
    load_addresses: list[int]
    sizes: dict[int, int]  # By region.
    bound_bytes: int
    crowding: Array  # For each piece, the size that the pile of something that starts or ends there forces.
    slabs: Array  # As the allocator has them, but with the address added. Items past the buffers are loads.


class Liveness:
    def __init__(self, problem: Problem, sequenced: Sequenced) -> None:
        self._problem, self._sequenced = problem, sequenced
        self._sizes = np.array(problem.sizes, np.int64)
        self._owners = np.arange(len(self._sizes))
        self._slabs = live_slabs(_touches(problem, sequenced, self._owners))
        self._places = dict(problem.places) | _rings(problem, sequenced, self._slabs, self._sizes)
        self._regions = np.array([self._places[buffer].region for buffer in problem.buffers], np.int64)

    def sram_bytes(self) -> Array:
        """For each piece, the bytes of feature maps that are live in SRAM."""
        slabs = self._slabs[self._regions[self._slabs[:, 0]] == self._problem.sram]
        return live_bytes(slabs, TICKS * len(self._sequenced.pieces) + 2)[1:-1:TICKS]

    def place(
        self, loads: Sequence[Load], prefetched: Prefetched, rough: Outline, alignment: int, enough: int, effort: int
    ) -> Memory:
        """The allocator stops at `enough` bytes of SRAM, or after `effort` steps."""
        problem, count = self._problem, len(self._sizes)
        items, offsets, load_sizes = _bundles(loads, prefetched.joined)
        touches = [
            (count + items[load], tick, 1, offsets[load] + low, offsets[load] + high)
            for load, low, high, since in prefetched.holds
            for tick in (TICKS * since + 1, TICKS * (loads[load].last + 1))
        ]
        slabs = np.concatenate([self._slabs, live_slabs(np.array(touches, np.int64).reshape(-1, 5))])
        sizes = np.concatenate([self._sizes, np.array(load_sizes, np.int64)])
        regions = np.concatenate([self._regions, np.full(len(load_sizes), problem.sram)])
        alignments = np.full(len(sizes), 16, np.int64)
        seen = [problem.numbers[buffer] for buffer in problem.free.seen if buffer in problem.numbers]
        alignments[self._owners[seen]] = alignment
        alignments[count:] = [load.alignment for load, offset in zip(loads, offsets) if not offset]
        hints = np.zeros(len(sizes), np.int64)
        groups = np.repeat(np.arange(len(rough.rings)), [len(times) for times in self._sequenced.group_times])
        if len(groups):
            births = np.minimum(self._slabs[:, 1] // TICKS, len(groups) - 1)
            hints[self._slabs[:, 0]] = np.array(rough.rings)[groups[births]]
        hints[[problem.numbers[buffer] for buffer in rough.addresses]] = list(rough.addresses.values())
        for item, load in zip(items, loads):
            hints[count + item] = rough.constants[groups[load.first]]

        addresses = heights = np.zeros(len(sizes), np.int64)
        region_sizes, bound = {}, 0
        for region in dict.fromkeys((SCRATCH, problem.sram)):
            limits = (enough, effort) if region == problem.sram else (0, effort // 100)
            found = allocate(slabs[regions[slabs[:, 0]] == region], sizes, alignments, *limits, hints)
            addresses, heights = addresses + found.addresses, found.heights
            region_sizes[region], bound = found.size_bytes, found.bound_bytes
        for region, members in ((INPUTS, problem.kernels.inputs), (OUTPUTS, problem.kernels.outputs)):
            end = 0
            for buffer in dict.fromkeys(members):
                if buffer in self._places and self._places[buffer].region == region:
                    addresses[problem.numbers[buffer]] = end
                    end += round_up(buffer.size_bytes, alignment)

        places = {}
        for buffer, address in zip(problem.buffers, addresses[self._owners].tolist()):
            region, layout, _, ring_rows, ring_start = self._places[buffer]
            places[buffer] = Place(region, layout, address, ring_rows, ring_start)
        crowding = np.zeros(len(self._sequenced.pieces) + 1, np.int64)
        edges = np.flatnonzero(np.diff(slabs[:, 0], prepend=-1, append=-1))
        firsts, lasts = slabs[edges[:-1]], slabs[edges[1:] - 1]
        np.maximum.at(crowding, np.maximum(firsts[:, 1] - 1, 0) // TICKS, heights[firsts[:, 0]])
        np.maximum.at(crowding, np.maximum(lasts[:, 2] - 2, 0) // TICKS, heights[lasts[:, 0]])
        slabs[:, 3:] += addresses[slabs[:, :1]]
        starts = addresses[count:].tolist()
        return Memory(
            places, [starts[item] + at for item, at in zip(items, offsets)], region_sizes, bound, crowding, slabs
        )


def _bundles(loads: Sequence[Load], joined: Container[int]) -> tuple[list[int], list[int], list[int]]:
    """Loads that one transfer fetches are one item. Gives each load's item and offset, and each item's size."""
    items, offsets, sizes = [], [], []
    for index, load in enumerate(loads):
        if index not in joined:
            sizes.append(0)
        items.append(len(sizes) - 1)
        offsets.append(sizes[-1])
        sizes[-1] += load.size_bytes
    return items, offsets, sizes


def _touches(problem: Problem, sequenced: Sequenced, owners: Array) -> Array:
    """Rows for `live_slabs`. Buffers that replace each other become one item, which `owners` then names."""
    pieces = np.array([piece[:3] for piece in sequenced.pieces], np.int64).reshape(-1, 3)
    touches = problem.cascades.touches(pieces)
    if not problem.input_reuse:
        whole = ~np.isin(touches[:, 0], [problem.numbers[buffer] for buffer in sequenced.rings])
        touches[whole, 3], touches[whole, 4] = 0, np.array(problem.sizes, np.int64)[touches[whole, 0]]
    touches[:, 1] = TICKS * touches[:, 1] + 1
    late = touches.copy()
    late[:, 1] += 1
    for time, replaced in sequenced.replaced:
        step, source = problem.order[sequenced.pieces[time].position], problem.numbers[replaced]
        if isinstance(step, HostCall):
            # Writing element i may destroy input up to element i, so the output may end where the input does
            # if it is wider, and start where the input does if it is narrower.
            output = np.searchsorted(touches[:, 1], TICKS * time + 1)
            touches[output, 4] = max(0, touches[output, 4] - problem.sizes[source])
            row = output + 1 + [buffer for buffer in step.inputs if buffer.data is None].index(replaced)
            late[row] = touches[row]
        else:
            owners[problem.numbers[step.output.buffer]] = owners[source]
    touches = np.concatenate([touches, late, problem.edge_touches(TICKS * len(pieces) + 1)])
    touches[:, 0] = owners[touches[:, 0]]
    return touches


def _rings(problem: Problem, sequenced: Sequenced, slabs: Array, sizes: Array) -> dict[Buffer, Place]:
    """Makes each ring as tall as the most rows that are live at once. Changes its slabs and its size to suit."""
    places = {}
    edges = np.searchsorted(slabs[:, 0], np.arange(len(problem.buffers) + 1)).tolist()
    for buffer, start in sequenced.rings.items():
        number = problem.numbers[buffer]
        mine, row_bytes = slabs[edges[number] : edges[number + 1]], problem.sizes[number] // buffer.shape[0]
        rows = int((-(-mine[:, 4] // row_bytes) - mine[:, 3] // row_bytes).max())
        if rows < buffer.shape[0]:
            sizes[number] = rows * row_bytes
            mine[:, 3], mine[:, 4] = 0, round_up(rows * row_bytes, 16)
            places[buffer] = problem.places[buffer]._replace(ring_rows=rows, ring_start=start)
    return places
