"""What has to be copied before which jobs: weights and constant operands to SRAM, and tables to table memory."""

from collections.abc import Hashable
from typing import NamedTuple

from carina.kernels.ir import HostCall, Kernel
from carina.numerics.types import round_up
from carina.program.commands import TABLE_MEMORY_BYTES
from carina.schedule.constants import ALIGNMENT, Encoder, Pool, Request, Streams
from carina.schedule.plan import Plan
from carina.schedule.problem import Problem
from carina.schedule.stripes import Sequenced

_SLOT_BYTES = 256


class Load(NamedTuple):
    source: int  # Among the constants.
    size_bytes: int
    first: int  # The first and the last piece that reads it.
    last: int
    early: bool = False  # The plan counts on its arriving while the piece before runs.
    earliest: int = 0  # These two are a table's: the piece from which its slot is free, and the slot.
    address: int = 0


class Feeding(NamedTuple):
    streams: list[Streams | None]  # For each piece; and so is `sources`, which indexes `loads`.
    sources: list[int | None]
    loads: list[Load]  # In the order in which they are needed.


def feed(problem: Problem, plan: Plan, sequenced: Sequenced, encoder: Encoder, pool: Pool) -> Feeding:
    """Encodes every slice, and finds the loads of the pieces that read their constants from SRAM."""
    pricer = problem.pricer
    keys: dict[tuple[int, int], Hashable] = {}
    requests: dict[Hashable, Request] = {}
    for position, start, stop, channels, price, buffered in sequenced.pieces:
        kernel = problem.order[position]
        if isinstance(kernel, Kernel) and kernel.scales and price and (position, channels.start) not in keys:
            job = pricer.trial(kernel, problem.places, stop - start, len(channels), buffered)
            job = job._replace(block=price.block)
            key = pricer.payload(kernel).key, channels, pricer.target.npu.weight_order(job)
            keys[position, channels.start] = key
            requests.setdefault(key, Request(kernel, channels, job))
    encoder.encode(requests)

    result = Feeding([], [], [])
    held: dict[Hashable, int] = {}
    for group, times in zip(plan.groups, sequenced.group_times):
        for time in times:
            piece = sequenced.pieces[time]
            step = problem.order[piece.position]
            found = keys.get((piece.position, piece.channels.start))
            streams = None if found is None else encoder.streams[found]
            result.streams.append(streams)
            if isinstance(step, HostCall):
                held.clear()
            if isinstance(step, HostCall) or not piece.buffered:
                result.sources.append(None)
                continue
            operand = pricer.payload(step).operand
            data = streams.joined if streams else operand.data if operand else None
            assert data is not None
            copy = (time if group.slice_channels else -1 if piece.position in plan.pinned else times.start), data
            index = held.setdefault(copy, len(result.loads))
            if index == len(result.loads):
                early = bool(group.slice_channels) and group.overlapped and time > times.start
                # Neighbours in time are neighbours among the constants, so one transfer can fetch several.
                result.loads.append(Load(pool.add(data), round_up(len(data), ALIGNMENT), time, time, early))
            else:
                result.loads[index] = result.loads[index]._replace(last=time)
            result.sources.append(index)
    return result


def load_tables(problem: Problem, sequenced: Sequenced, pool: Pool) -> tuple[list[int | None], list[Load]]:
    """For each piece the load that holds its table."""
    keeps_tables = problem.pricer.target.npu.keeps_tables
    steps = [problem.order[piece.position] for piece in sequenced.pieces]
    tables = [step.table if isinstance(step, Kernel) else None for step in steps]
    next_uses: dict[int, int] = {}
    upcoming: dict[bytes, int] = {}
    for time in reversed(range(len(tables))):
        if table := tables[time]:
            next_uses[time] = upcoming.get(table, len(tables))
            upcoming[table] = time

    sources: list[int | None] = [None] * len(tables)
    loads: list[Load] = []
    slots: list[int | None] = [None] * (TABLE_MEMORY_BYTES // _SLOT_BYTES)
    resident: dict[int, int] = {}
    wiped = 0
    for time, table in enumerate(tables):
        if table is None:
            if not keeps_tables or isinstance(steps[time], HostCall):
                slots, resident, wiped = [None] * len(slots), {}, time + 1
            continue
        source = pool.add(table)
        if source in resident:
            loads[resident[source]] = loads[resident[source]]._replace(last=time)
        else:
            width = len(table) // _SLOT_BYTES
            choices = []
            for slot in range(0, len(slots), width):
                tenants = [loads[index] for index in slots[slot : slot + width] if index is not None]
                wanted = [next_uses[tenant.last] for tenant in tenants if tenant.source in resident]
                # Give up what is needed again latest, and of equals what has been idle longest.
                free_from = max((tenant.last + 1 for tenant in tenants), default=wiped)
                choices.append((-min(wanted, default=len(tables)), free_from, slot))
            _, free_from, slot = min(choices)
            for index in slots[slot : slot + width]:
                if index is not None and resident.get(loads[index].source) == index:
                    del resident[loads[index].source]
            slots[slot : slot + width] = [len(loads)] * width
            resident[source] = len(loads)
            loads.append(Load(source, len(table), time, time, False, free_from, slot * _SLOT_BYTES))
        sources[time] = resident[source]
    return sources, loads
