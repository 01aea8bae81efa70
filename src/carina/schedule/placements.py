"""The map of memory over time that reports draw, and that names the peak when a budget is too small."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import numpy as np

from carina.kernels.ir import Buffer, Kernel
from carina.numerics.types import Array
from carina.program.ir import Placement
from carina.schedule.draft import Draft
from carina.schedule.memory import TICKS

_MOST_BANDS = 12


def placements(draft: Draft, job_counts: Sequence[int]) -> tuple[Placement, ...]:
    """`job_counts` gives the jobs that each piece became."""
    problem, memory = draft.problem, draft.memory
    clock = [0, *accumulate(job_counts)]
    clock.append(clock[-1])
    purposes: dict[Buffer, Literal["input", "output", "state"]] = dict.fromkeys(problem.kernels.outputs, "output")
    purposes.update((buffer, "input") for buffer in problem.kernels.inputs)
    purposes.update((state.buffer, "state") for state in problem.kernels.states)
    rings = [problem.numbers[buffer] for buffer in draft.sequenced.rings]
    found = []
    for item, begin, end, low, high in _boxes(memory.slabs[memory.slabs[:, 0] < len(problem.buffers)], rings).tolist():
        buffer = problem.buffers[item]
        place = memory.places[buffer]
        purpose = purposes.get(buffer) or ("ring" if place.ring_rows else "feature map")
        last = max(clock[end], clock[begin] + 1)
        found.append(Placement(buffer.name, purpose, place.region, low, high - low, clock[begin], last))

    for index, low, high, since in draft.prefetched.holds:
        load = draft.feeding.loads[index]
        kernel = problem.order[draft.sequenced.pieces[load.first].position]
        assert isinstance(kernel, Kernel)
        name, address, used = kernel.origin.name, memory.load_addresses[index], clock[load.first]
        if since < load.first:
            found.append(Placement(name, "prefetch", problem.sram, address + low, high - low, clock[since], used))
        if not low:
            found.append(Placement(name, "weights", problem.sram, address, load.size_bytes, used, clock[load.last + 1]))
    return tuple(found)


def _boxes(slabs: Array, rings: Sequence[int]) -> Array:
    """A few rows of (item, first piece, end piece, low, high) that cover each item's slabs."""
    if not len(slabs):
        return slabs
    items = slabs[:, 0]
    _, firsts, counts = np.unique(items, return_index=True, return_counts=True)
    bands = np.where(np.isin(items[firsts], rings), 1, _MOST_BANDS)
    band = (np.arange(len(items)) - firsts.repeat(counts)) * bands.repeat(counts) // counts.repeat(counts)
    starts = np.flatnonzero(np.diff(items * _MOST_BANDS + band, prepend=-1))
    return np.column_stack(
        [
            items[starts],
            np.maximum(slabs[starts, 1] - 1, 0) // TICKS,
            np.maximum.reduceat(slabs[:, 2], starts) // TICKS,
            np.minimum.reduceat(slabs[:, 3], starts),
            np.maximum.reduceat(slabs[:, 4], starts),
        ]
    )
