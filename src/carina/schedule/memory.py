"""Finds when each row of each buffer is live in a sequence of pieces, and gives buffers and loads their addresses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from carina.kernels.ir import Buffer, HostCall
from carina.numerics.types import Array, round_up
from carina.program.commands import INPUTS, OUTPUTS, SCRATCH
from carina.schedule.allocation import allocate, live_slabs
from carina.schedule.loads import Load
from carina.schedule.problem import Problem
from carina.schedule.stripes import Sequenced
from carina.schedule.views import Place

# A piece takes two ticks, so that a host call that converts in place can give up its input half-way.
# Tick 0 is before the first piece.
TICKS = 2
_MOST_BANDS = 8


class Memory(NamedTuple):
    places: dict[Buffer, Place]
    load_addresses: list[int]
    sizes: dict[int, int]  # By region.
    bound_bytes: int
    boxes: Array  # Rows of (item, first piece, end piece, low address, high address); loads follow the buffers.


def place_all(
    problem: Problem, sequenced: Sequenced, loads: Sequence[Load], alignment: int, enough_bytes: int, effort: int
) -> Memory:
    buffers, numbers = problem.buffers, problem.numbers
    sizes = np.array([*problem.sizes, *(load.size_bytes for load in loads)], np.int64)
    owners = np.arange(len(sizes))
    touches = _touches(problem, sequenced, owners)
    slabs = live_slabs(touches)
    places = dict(problem.places)
    places.update(_rings(problem, sequenced, slabs, sizes))
    held = [
        (len(buffers) + index, TICKS * load.earliest + 1, TICKS * (load.last + 1) + 1, 0, load.size_bytes)
        for index, load in enumerate(loads)
    ]
    slabs = np.concatenate([slabs, np.array(held, np.int64).reshape(-1, 5)])

    alignments = np.full(len(sizes), 16, np.int64)
    alignments[owners[[numbers[buffer] for buffer in problem.free.seen if buffer in numbers]]] = alignment
    high = np.array([buffer in sequenced.high for buffer in buffers] + [True] * len(loads), np.bool_)
    regions = np.array([places[buffer].region for buffer in buffers] + [problem.sram] * len(loads), np.int64)
    addresses = np.zeros(len(sizes), np.int64)
    region_sizes, bound = {}, 0
    for region in dict.fromkeys((SCRATCH, problem.sram)):
        budgeted = region == problem.sram
        mine = slabs[regions[slabs[:, 0]] == region]
        found = allocate(mine, sizes, alignments, high, enough_bytes * budgeted, effort if budgeted else effort // 100)
        addresses += found.addresses
        region_sizes[region], bound = found.size_bytes, found.bound_bytes
    for region, members in ((INPUTS, problem.kernels.inputs), (OUTPUTS, problem.kernels.outputs)):
        region_sizes[region] = 0
        for buffer in dict.fromkeys(members):
            if buffer in places and places[buffer].region == region:
                addresses[numbers[buffer]] = region_sizes[region]
                region_sizes[region] += round_up(buffer.size_bytes, alignment)
    starts = addresses[owners].tolist()
    for buffer, start in zip(buffers, starts):
        region, layout, _, ring_rows, ring_start = places[buffer]
        places[buffer] = Place(region, layout, start, ring_rows, ring_start)
    rings = [numbers[buffer] for buffer in sequenced.rings]
    return Memory(places, starts[len(buffers) :], region_sizes, bound, _boxes(slabs, addresses, rings))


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
            late[output + 1] = touches[output + 1]
        else:
            owners[problem.numbers[step.output.buffer]] = owners[source]
    end = TICKS * len(pieces) + 1
    edges = [
        (number, tick, 1, 0, problem.sizes[number])
        for number, (first, last) in enumerate(problem.lives.values())
        if first < 0 or last == len(problem.order)
        for tick in [0] * (first < 0) + [end] * (last == len(problem.order))
    ]
    touches = np.concatenate([touches, late, np.array(edges, np.int64).reshape(-1, 5)])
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


def _boxes(slabs: Array, addresses: Array, rings: Sequence[int]) -> Array:
    """A few rectangles that cover each item's slabs."""
    if not len(slabs):
        return slabs
    items = slabs[:, 0]
    _, firsts, counts = np.unique(items, return_index=True, return_counts=True)
    bands = np.where(np.isin(items[firsts], rings), 1, _MOST_BANDS)
    band = (np.arange(len(items)) - firsts.repeat(counts)) * bands.repeat(counts) // counts.repeat(counts)
    starts = np.flatnonzero(np.diff(items * _MOST_BANDS + band, prepend=-1))
    base = addresses[items[starts]]
    return np.column_stack(
        [
            items[starts],
            np.maximum(slabs[starts, 1] - 1, 0) // TICKS,
            np.maximum.reduceat(slabs[:, 2], starts) // TICKS,
            base + np.minimum.reduceat(slabs[:, 3], starts),
            base + np.maximum.reduceat(slabs[:, 4], starts),
        ]
    )
