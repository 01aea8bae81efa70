# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Gives addresses to items of which different bytes are live at different times. It knows nothing of networks.

An item is a list of slabs: rows of (item, begin, end, low, high), half-open in time and in bytes from its address.
Two items constrain each other only by how far one must start above the other, so an output can follow its
shrinking input through the same memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cython
import numpy as np

from carina.numerics.types import Array
from carina.schedule.stacking import Stack

ITEM = cython.declare(cython.int, 0)
BEGIN = cython.declare(cython.int, 1)
END = cython.declare(cython.int, 2)
LOW = cython.declare(cython.int, 3)
HIGH = cython.declare(cython.int, 4)
NEVER = cython.declare(cython.longlong, 1 << 60)
_MOST_PAIRS, _MOST_PAIRS_EACH = 1 << 21, 128  # Past both, the table of distances would grow with the square.


class Allocation(NamedTuple):
    addresses: Array
    heights: Array  # For each item, the size that the items above and below it force.
    size_bytes: int
    bound_bytes: int  # The most that is live at once.


@cython.locals(rows="long long[:, ::1]", slabs="long long[:, ::1]", later="long long[:, ::1]")
def live_slabs(touches: Array) -> Array:
    """From rows of (item, time, writes, low, high): a byte is live from the first write to the last touch."""
    ordered = touches[np.lexsort((touches[:, 1], touches[:, 0]))]
    rows = ordered
    count: cython.Py_ssize_t = len(ordered)
    later = np.ascontiguousarray(ordered[:, 3:])  # The hull of what each touch and all that follow reach.
    table = np.empty((2 * count, 5), np.int64)
    slabs = table
    index: cython.Py_ssize_t
    for index in range(count - 2, -1, -1):
        if rows[index, 0] == rows[index + 1, 0]:
            later[index, 0] = min(later[index, 0], later[index + 1, 0])
            later[index, 1] = max(later[index, 1], later[index + 1, 1])
    found: cython.Py_ssize_t = 0
    now: cython.Py_ssize_t = 0
    low: cython.longlong = NEVER
    high: cython.longlong = 0
    for index in range(count):
        item: cython.longlong = rows[index, 0]
        time: cython.longlong = rows[index, 1]
        # A read counts as well: a view's hull may span bytes that nothing writes.
        low, high = min(low, rows[index, LOW]), max(high, rows[index, HIGH])
        more: cython.bint = index + 1 < count and rows[index + 1, 0] == item
        if more and rows[index + 1, 1] == time:
            continue
        found = _append(slabs, found, item, time, time + 1, max(low, later[now, 0]), min(high, later[now, 1]))
        now = index + 1
        if not more:
            low, high = NEVER, 0
        elif rows[now, 1] > time + 1 and max(low, later[now, 0]) < min(high, later[now, 1]):
            found = _append(
                slabs, found, item, time + 1, rows[now, 1], max(low, later[now, 0]), min(high, later[now, 1])
            )
    return table[:found]


@cython.cfunc
@cython.exceptval(check=False)
@cython.locals(slabs="long long[:, ::1]")
def _append(
    slabs: Array,
    count: cython.Py_ssize_t,
    item: cython.longlong,
    begin: cython.longlong,
    end: cython.longlong,
    low: cython.longlong,
    high: cython.longlong,
) -> cython.Py_ssize_t:
    slab: cython.p_longlong = cython.address(slabs[max(0, count - 1), 0])
    if count and slab[ITEM] == item and slab[END] == begin and slab[LOW] == low and slab[HIGH] == high:
        slab[END] = end
        return count
    slab = cython.address(slabs[count, 0])
    slab[ITEM], slab[BEGIN], slab[END], slab[LOW], slab[HIGH] = item, begin, end, low, high
    return count + 1


def live_bytes(slabs: Array, times: int) -> Array:
    change = np.zeros(times + 1, np.int64)
    sizes = slabs[:, HIGH] - slabs[:, LOW]
    np.add.at(change, slabs[:, BEGIN], sizes)
    np.subtract.at(change, slabs[:, END], sizes)
    return change.cumsum()[:times]


def allocate(
    slabs: Array,
    sizes: Array,
    alignments: Array,
    enough_bytes: int,
    effort: int,
    hints: Array | None = None,
    overlaps: Sequence[tuple[int, int, int]] = (),
) -> Allocation:
    """Slabs are sorted by item and time, and items without any get no address.

    `hints` are rough addresses to start from. `overlaps` are (a, b, bytes) for items that may share that many bytes
    at either end. The search stops at `enough_bytes`, at the bound, or after `effort` steps, so it is reproducible.
    """
    addresses, heights = np.zeros((2, len(sizes)), np.int64)
    if not len(slabs):
        return Allocation(addresses, heights, 0, 0)
    items, starts = np.unique(slabs[:, ITEM], return_index=True)
    bound = (int(max(live_bytes(slabs, slabs[:, END].max()).max(), sizes[items].max())) + 15) & -16
    begins, ends = slabs[starts, BEGIN], np.maximum.reduceat(slabs[:, END], starts)
    by_begin = np.argsort(begins, kind="stable").astype(np.int64)
    later = np.searchsorted(begins[by_begin], ends[by_begin]) - np.arange(len(items))
    if later.sum() > max(_MOST_PAIRS, _MOST_PAIRS_EACH * len(items)):
        # Items that outlast the birth of so many others get bytes of their own, above the rest.
        apart = items[by_begin[later > _MOST_PAIRS_EACH]]
        alignment = max(16, int(alignments[apart].max()))
        spans = (sizes[apart] + alignment - 1) & -alignment
        total, others = int(spans.sum()), slabs[~np.isin(slabs[:, ITEM], apart)]
        rest = allocate(others, sizes, alignments, enough_bytes - total, effort, None, overlaps)
        base = (rest.size_bytes + alignment - 1) & -alignment
        rest.addresses[apart], rest.heights[apart] = base + spans.cumsum() - spans, base
        return Allocation(rest.addresses, rest.heights + total, base + total, bound)
    sizes = sizes[items]
    pairs = _distances(slabs, np.append(starts, len(slabs)), by_begin, int(later.sum()))
    if overlaps:
        shared = {(min(a, b), max(a, b)): size for a, b, size in overlaps}
        keys = np.sort(items[pairs[:, :2]]).tolist()
        pairs[:, 2:] -= np.array([shared.get((a, b), 0) for a, b in keys], np.int64).reshape(-1, 1)
    stack = Stack(pairs, sizes, alignments[items])
    goal = max(0 if overlaps else bound, enough_bytes)
    low = np.zeros(len(items), np.int64)
    tries = [(-sizes, low), (sizes * (begins - ends), low)]
    if hints is not None:
        tries += [(hints[items], low), (-sizes, (2 * hints[items] + sizes > goal).astype(np.int64))]
    for turns, sides in tries:
        if stack.top > goal:
            stack.greedy(np.lexsort((begins, turns)).astype(np.int64), sides, goal)
    if stack.top > goal:
        stack.improve(goal, effort)
    addresses[items], heights[items] = stack.addresses, stack.heights()
    return Allocation(addresses, heights, (stack.top + 15) & -16, bound)


@cython.locals(slabs="long long[:, ::1]", starts="long long[::1]", order="long long[::1]", pairs="long long[:, ::1]")
def _distances(slabs: Array, starts: Array, order: Array, most_rows: int) -> Array:
    """A row of (a, b, how far a must start above b, or else b above a) for items that are ever live together."""
    table = np.empty((most_rows, 4), np.int64)
    pairs = table
    count: cython.Py_ssize_t = 0
    turn: cython.Py_ssize_t
    other: cython.Py_ssize_t
    for turn in range(order.shape[0]):
        a: cython.longlong = order[turn]
        first: cython.longlong = starts[a]
        for other in range(turn + 1, order.shape[0]):
            b: cython.longlong = order[other]
            while first < starts[a + 1] and slabs[first, END] <= slabs[starts[b], BEGIN]:
                first += 1
            if first == starts[a + 1]:
                break
            i: cython.longlong = first
            j: cython.longlong = starts[b]
            above: cython.longlong = -NEVER
            below: cython.longlong = -NEVER
            while i < starts[a + 1] and j < starts[b + 1]:
                if slabs[i, BEGIN] < slabs[j, END] and slabs[j, BEGIN] < slabs[i, END]:
                    above = max(above, slabs[j, HIGH] - slabs[i, LOW])
                    below = max(below, slabs[i, HIGH] - slabs[j, LOW])
                if slabs[i, END] < slabs[j, END]:
                    i += 1
                else:
                    j += 1
            if above > -NEVER:
                pairs[count, 0], pairs[count, 1], pairs[count, 2], pairs[count, 3] = a, b, above, below
                count += 1
    return table[:count]
