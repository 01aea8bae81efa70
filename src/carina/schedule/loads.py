"""What has to be copied before which jobs: weights and constant operands to SRAM, and tables to table memory."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from carina.kernels.ir import HostCall, Kernel
from carina.numerics.types import round_up
from carina.program.commands import TABLE_MEMORY_BYTES
from carina.schedule.constants import ALIGNMENT, Encoder, Pool, Request, Streams
from carina.schedule.jobs import Payload
from carina.schedule.plan import Plan
from carina.schedule.problem import Problem
from carina.schedule.stripes import Sequenced

_SLOT_BYTES = 256
_Table: TypeAlias = tuple[int, int]  # Its place among the constants, and its size.


class Load(NamedTuple):
    source: int  # Among the constants.
    size_bytes: int
    first: int  # The first and the last piece that reads it.
    last: int
    early: bool = False  # The plan counts on its arriving while the piece before runs.
    earliest: int = 0  # These two are a table's: the piece from which its slot is free, and the slot.
    address: int = 0
    alignment: int = ALIGNMENT


class Feeding(NamedTuple):
    streams: list[Streams | None]  # For each piece.
    sources: list[tuple[int, ...]]  # For each piece, the loads that hold its scales and weights, or its operand.
    loads: list[Load]  # In the order in which they are needed.


def feed(problem: Problem, plan: Plan, sequenced: Sequenced, encoder: Encoder, pool: Pool) -> Feeding:
    """Encodes every slice, and finds the loads of the pieces that read their constants from SRAM."""
    pricer, pieces = problem.pricer, sequenced.pieces
    requests: dict[tuple[int, range], Request] = {}
    for position, start, stop, channels, price, buffered in pieces:
        kernel = problem.order[position]
        if isinstance(kernel, Kernel) and kernel.scales and price and (position, channels) not in requests:
            job = pricer.trial(kernel, problem.places, stop - start, len(channels), buffered)
            requests[position, channels] = Request(kernel, channels, job._replace(block=price.block))
    encoded = dict(zip(requests, encoder.encode(list(requests.values()))))

    result = Feeding([encoded.get((piece.position, piece.channels)) for piece in pieces], [()] * len(pieces), [])
    held: dict[Hashable, int] = {}
    for group, times in zip(plan.groups, sequenced.group_times):
        for time in times:
            position, streams = pieces[time].position, result.streams[time]
            if isinstance(step := problem.order[position], HostCall):
                held.clear()
            elif pieces[time].buffered:
                # A copy serves one piece, one group, or all the kernels that it is pinned for.
                scope = time if group.slice_channels else times.start
                copies = _copies(pricer.payload(step), streams, scope, -1 if position in plan.pinned else scope)
                early = bool(group.slice_channels) and group.overlapped and time > times.start
                alignment = streams.alignment if streams else ALIGNMENT
                for copy in copies:
                    if (index := held.setdefault(copy, len(result.loads))) < len(result.loads):
                        result.loads[index] = result.loads[index]._replace(last=time)
                    else:
                        # Neighbours in time are neighbours among the constants, so one transfer can fetch several.
                        source, size = pool.add(copy[1], alignment), round_up(sum(map(len, copy[1])), ALIGNMENT)
                        result.loads.append(Load(source, size, time, time, early, alignment=alignment))
                result.sources[time] = tuple(held[copy] for copy in copies)
    return result


def _copies(
    payload: Payload, streams: Streams | None, scope: int, shared_scope: int
) -> list[tuple[int, tuple[bytes, ...]]]:
    if streams is None:
        assert payload.operand and payload.operand.data
        return [(shared_scope, (payload.operand.data,))]
    if payload.apart:
        return [(scope, streams.scales), (shared_scope, streams.weights)]
    return [(shared_scope, (*streams.scales, *streams.weights))]


def load_tables(problem: Problem, sequenced: Sequenced, pool: Pool) -> tuple[list[tuple[int, ...]], list[Load]]:
    """For each piece, the loads that hold its tables."""
    keeps_tables = problem.pricer.target.npu.keeps_tables
    by_step = [
        tuple((pool.add((table,)), len(table)) for table in step.tables) if isinstance(step, Kernel) else None
        for step in problem.order
    ]
    wanted = [by_step[piece.position] for piece in sequenced.pieces]
    slots = _Slots(wanted)
    sources: list[tuple[int, ...]] = []
    for time, tables in enumerate(wanted):
        if tables is None or not (tables or keeps_tables):
            slots.wipe(time + 1)
        sources.append(slots.hold(tables, time) if tables else ())
    return sources, slots.loads


class _Slots:
    """The table memory. It gives up what is needed again latest, and of equals what has been idle longest."""

    def __init__(self, wanted: Sequence[tuple[_Table, ...] | None]) -> None:
        self.loads: list[Load] = []
        self._never = len(wanted)
        self._next_uses: dict[tuple[_Table, int], int] = {}
        upcoming: dict[_Table, int] = {}
        for time in reversed(range(len(wanted))):
            for table in dict.fromkeys(wanted[time] or ()):
                self._next_uses[table, time] = upcoming.get(table, self._never)
                upcoming[table] = time
        self.wipe(0)

    def wipe(self, free_from: int) -> None:
        self._free_from = free_from
        self._tenants: list[int | None] = [None] * (TABLE_MEMORY_BYTES // _SLOT_BYTES)
        self._resident: dict[_Table, int] = {}

    def hold(self, tables: Sequence[_Table], time: int) -> tuple[int, ...]:
        if len(tables) > 1 and len({size for _, size in tables}) > 1:
            # A small table in the wrong place could leave a large one of the same job no room.
            self._resident.clear()
        for table in tables:
            if (index := self._resident.get(table)) is not None:
                self.loads[index] = self.loads[index]._replace(last=time)
        for table in sorted(tables, key=lambda table: -table[1]):
            if table not in self._resident:
                self._load(table, time)
        return tuple(self._resident[table] for table in tables)

    def _load(self, table: _Table, time: int) -> None:
        width = table[1] // _SLOT_BYTES
        choices = []
        for slot in range(0, len(self._tenants), width):
            tenants = [self.loads[index] for index in self._tenants[slot : slot + width] if index is not None]
            free_from = max((tenant.last + 1 for tenant in tenants), default=self._free_from)
            if free_from <= time:
                uses = (self._next_uses[each[:2], each.last] for each in tenants if each[:2] in self._resident)
                choices.append((-min(uses, default=self._never), free_from, slot))
        _, free_from, slot = min(choices)
        for index in self._tenants[slot : slot + width]:
            if index is not None and self._resident.get(self.loads[index][:2]) == index:
                del self._resident[self.loads[index][:2]]
        self._tenants[slot : slot + width] = [len(self.loads)] * width
        self._resident[table] = len(self.loads)
        self.loads.append(Load(*table, time, time, False, free_from, slot * _SLOT_BYTES))
