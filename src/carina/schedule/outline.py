"""A rough allocation of a plan, a group at a time, which settles the direction that each group runs in.

An output can follow its input through the same memory only on the side where the stripes start. Here it may lie on
either side, and a group whose output lands above its input then runs from its last row to its first.
"""

from typing import NamedTuple

import numpy as np

from carina.kernels.ir import Buffer
from carina.schedule.allocation import allocate
from carina.schedule.plan import Plan
from carina.schedule.problem import Problem


class Outline(NamedTuple):
    upwards: list[bool]  # For each group; and so are the next two.
    rings: list[int]  # Where its inner buffers go,
    constants: list[int]  # and its constants.
    addresses: dict[Buffer, int]  # Of the buffers that pass from one group to another.


def outline(problem: Problem, plan: Plan, effort: int) -> Outline:
    groups, count = plan.groups, len(problem.buffers)
    if not any(group.rate for group in groups):
        return Outline([False] * len(groups), [0] * len(groups), [0] * len(groups), {})
    # Time counts groups from 1. Items are the buffers, then each group's rings, then each group's constants.
    times = np.repeat(np.arange(len(groups) + 2), [1, *(group.last - group.first + 1 for group in groups), 1])
    begins, ends = times[np.array(list(problem.lives.values()), np.int64).T + 1].tolist()
    sizes = [size * (begin < end) for size, begin, end in zip(problem.budgeted_sizes, begins, ends)]
    dying: dict[int, int] = {}
    born: dict[int, int] = {}
    for item in sorted(range(count), key=sizes.__getitem__):
        dying[ends[item]] = born[begins[item]] = item

    owners = list(range(count))
    overlaps, sliding = [], {}
    for time, group in enumerate(groups, 1):
        if group.reused_bytes and time in dying and time in born:
            sliding[time] = owners[dying[time]], born[time]
            overlaps.append((*sliding[time], group.reused_bytes))
        elif not group.rate and (replaced := problem.replaced[group.first]) is not None and time in born:
            source, target = owners[problem.numbers[replaced]], born[time]
            if sizes[source] == sizes[target]:
                owners[target], ends[source], sizes[target] = source, ends[target], 0
            else:
                overlaps.append((source, target, min(sizes[source], sizes[target])))

    spare = [0, *(group.spare_bytes for group in groups)]
    steps = range(1, len(groups) + 1)
    sizes += [group.ring_bytes for group in groups] + [group.held_bytes for group in groups]
    begins += [*steps, *(time - (groups[time - 1].held_bytes <= spare[time - 1]) for time in steps)]
    ends += [*steps, *steps]
    slabs = np.array([range(len(sizes)), begins, np.add(ends, 1), [0] * len(sizes), sizes], np.int64).T
    found = allocate(
        np.ascontiguousarray(slabs[slabs[:, 4] > 0]),
        slabs[:, 4].copy(),
        np.full(len(sizes), 16, np.int64),
        plan.budget_bytes,
        effort,
        overlaps=overlaps,
    )
    at = found.addresses.tolist()
    upwards = [False] * len(groups)
    for time, (source, target) in sliding.items():
        upwards[time - 1] = at[target] + sizes[target] > at[source] + sizes[source] or at[target] > at[source]
    addresses = {buffer: at[owner] for buffer, owner in zip(problem.buffers, owners) if sizes[owner]}
    return Outline(upwards, at[count : count + len(groups)], at[count + len(groups) :], addresses)
