"""Turns a plan into a Program: encodes, allocates, prefetches, and writes the commands out."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

import numpy as np

from carina.kernels.ir import Buffer, HostCall, Kernel
from carina.numerics.types import round_up
from carina.program.commands import CONSTANTS, FAST_SCRATCH, SCRATCH, TABLES, Command, Job, Layout, Span, Transfer, Wait
from carina.program.ir import Part, Placement, Program, Segment
from carina.program.sync import synchronise
from carina.schedule.constants import Encoder, Pool
from carina.schedule.jobs import make_job
from carina.schedule.loads import Feeding, feed, load_tables
from carina.schedule.memory import Memory, place_all
from carina.schedule.plan import Plan
from carina.schedule.prefetch import Copy, Holes, Prefetcher
from carina.schedule.problem import Problem
from carina.schedule.stripes import Sequenced, sequence
from carina.schedule.views import ROWS, Place, cut, stripe_axis


class Draft(NamedTuple):
    """A plan whose size is known."""

    problem: Problem
    plan: Plan
    sequenced: Sequenced
    feeding: Feeding
    memory: Memory

    @property
    def sram_bytes(self) -> int:
        return self.memory.sizes[self.problem.sram]


def draft(problem: Problem, plan: Plan, encoder: Encoder, alignment: int, enough_bytes: int, effort: int) -> Draft:
    sequenced = sequence(problem, plan)
    feeding = feed(problem, plan, sequenced, encoder)
    return Draft(
        problem, plan, sequenced, feeding, place_all(problem, sequenced, feeding.loads, alignment, enough_bytes, effort)
    )


def emit(draft: Draft, sram_bytes: int, pool: Pool) -> Program:
    """Prefetches into whatever `sram_bytes` leaves free. Adds the constants to `pool`."""
    return _Emitter(draft, sram_bytes, pool).program()


class _Emitter:
    def __init__(self, draft: Draft, sram_bytes: int, pool: Pool) -> None:
        self.problem, _, self.sequenced, self.feeding, self.memory = draft
        self.pool, self.sram = pool, draft.problem.sram
        self.loads = [load._replace(address=at) for load, at in zip(self.feeding.loads, self.memory.load_addresses)]
        self.table_sources, self.tables = load_tables(self.problem, self.sequenced)
        boxes = self.memory.boxes
        in_sram = np.array([self.memory.places[buffer].region == self.sram for buffer in self.problem.buffers] + [True])
        boxes = boxes[in_sram[np.minimum(boxes[:, 0], len(in_sram) - 1)]]
        cycles = [piece.price.work + piece.price.latency / 2 if piece.price else 0 for piece in self.sequenced.pieces]
        holes = Holes(boxes[:, 1:], len(self.loads), sram_bytes)
        self.prefetcher = Prefetcher(self.problem.pricer.target, cycles, self.loads, self.tables, holes)
        self.job_counts = [1] * len(cycles)

    def program(self) -> Program:
        problem, pieces = self.problem, self.sequenced.pieces
        # Neighbours in time are neighbours among the constants, so that one transfer can fetch several.
        sources = [self.pool.add(load.data) for load in self.loads]
        table_sources = [self.pool.add(table.data) for table in self.tables]
        steps: list[Segment | HostCall] = []
        for on_host, run in groupby(range(len(pieces)), lambda time: pieces[time].price is None):
            times = list(run)
            if on_host:
                steps += [step for time in times if isinstance(step := problem.order[pieces[time].position], HostCall)]
                continue
            issued = len(self.prefetcher.copies)
            self.prefetcher.play(range(times[0], times[-1] + 1), self.sram, sources, table_sources)
            steps.append(self._segment(times, self.prefetcher.copies[issued:]))

        sizes = dict(self.memory.sizes)
        placements = self._placements()
        used = [box.address + box.size_bytes for box in placements if box.region == self.sram]
        needed = sizes[self.sram]
        sizes[self.sram] = round_up(max(used, default=0), 16)
        return Program(
            tuple(steps),
            {buffer: place.address for buffer, place in self.memory.places.items() if buffer in problem.free.seen},
            sizes[SCRATCH],
            sizes.get(FAST_SCRATCH, 0),
            max(0, sizes[self.sram] - needed),
            self.memory.bound_bytes,
            placements,
            (),
        )

    def _segment(self, times: Sequence[int], copies: Sequence[Copy]) -> Segment:
        problem, pieces = self.problem, self.sequenced.pieces
        commands: list[Command] = []
        parts: list[Part] = []
        waiting = list(reversed(copies))
        for time in times:
            while waiting and waiting[-1].gap == time:
                _, needed, source, region, address, size = waiting.pop()
                commands.append(Transfer(Span(CONSTANTS, source, size), Span(region, address, size)))
                parts.append(self._part(needed, pieces[needed].start, pieces[needed].stop))
            before = len(commands)
            for job, part in self._jobs(time, pieces[time].start, pieces[time].stop):
                commands.append(job)
                parts.append(part)
            self.job_counts[time] = len(commands) - before
        commands = synchronise(commands, problem.pricer.target.npu)
        remaining = iter(parts)

        positions = [pieces[time].position for time in times]
        first, last = min(positions), max(positions)
        kernels = [step for step in problem.order[first : last + 1] if isinstance(step, Kernel)]
        written = dict.fromkeys(kernel.output.buffer for kernel in kernels)
        touched = dict.fromkeys(view.buffer for kernel in kernels for view in kernel.inputs) | written
        states = tuple(state.buffer for state in problem.kernels.states if state.buffer in touched)
        plain = [buffer for buffer in touched if buffer.data is None and buffer not in states]
        return Segment(
            tuple(commands),
            tuple(None if isinstance(command, Wait) else next(remaining) for command in commands),
            tuple(buffer for buffer in plain if problem.lives[buffer][0] < first),
            tuple(buffer for buffer in plain if buffer in written and problem.lives[buffer][1] > last),
            states,
        )

    def _part(self, time: int, start: int, stop: int) -> Part:
        piece = self.sequenced.pieces[time]
        kernel = self.problem.order[piece.position]
        assert isinstance(kernel, Kernel)
        if stripe_axis(kernel) == ROWS:
            return Part(kernel, range(start, stop), range(kernel.output.shape[1]), piece.channels)
        return Part(kernel, range(1), range(start, stop), piece.channels)

    def _jobs(self, time: int, start: int, stop: int) -> Iterator[tuple[Job, Part]]:
        piece, part = self.sequenced.pieces[time], self._part(time, start, stop)
        kernel, source, streams = part.kernel, self.feeding.sources[time], self.feeding.streams[time]
        assert piece.price is not None
        block = piece.price.block
        if stop - start != piece.stop - piece.start:
            like = block if kernel.weights is not None else None
            block = self.problem.price(piece.position, stop - start, len(piece.channels), piece.buffered, like).block
        address = None if source is None else self.prefetcher.addresses[source]
        places = [self._place(view.buffer, kernel, address) for view in (*kernel.inputs, kernel.output)]
        spans: list[Span] = []
        for data in (*streams.scales, *streams.weights) if streams else ():
            if address is None:
                spans.append(Span(CONSTANTS, self.pool.add(data), len(data)))
            else:
                spans.append(Span(self.sram, address, len(data)))
                address += len(data)
        scales = len(streams.scales) if streams else 0
        index = self.table_sources[time]
        table = None if index is None else Span(TABLES, self.tables[index].address, self.tables[index].size_bytes)
        share = cut(kernel, start, stop, piece.channels)
        job = make_job(kernel, share, places, block, tuple(spans[scales:]), tuple(spans[:scales]), table)
        if job.input2 and job.input2.tiles:  # Nothing shows that a second input can wrap.
            middle = start + job.input2.tiles.rows0
            yield from self._jobs(time, start, middle)
            yield from self._jobs(time, middle, stop)
        else:
            yield job, part

    def _place(self, buffer: Buffer, kernel: Kernel, staged_at: int | None) -> Place:
        if buffer.data is None:
            return self.memory.places[buffer]
        if staged_at is not None and buffer is self.problem.pricer.payload(kernel).operand:
            return Place(self.sram, Layout.NHWC, staged_at)
        return Place(CONSTANTS, Layout.NHWC, self.pool.add(buffer.data))

    def _placements(self) -> tuple[Placement, ...]:
        problem, places = self.problem, self.memory.places
        clock = [0, *accumulate(self.job_counts)]
        clock.append(clock[-1])
        purposes: dict[Buffer, Literal["input", "output", "state"]] = dict.fromkeys(problem.kernels.outputs, "output")
        purposes.update((buffer, "input") for buffer in problem.kernels.inputs)
        purposes.update((state.buffer, "state") for state in problem.kernels.states)
        found = []
        for item, begin, end, low, high in self.memory.boxes.tolist():
            if item < len(problem.buffers):
                buffer = problem.buffers[item]
                purpose = purposes.get(buffer) or ("ring" if places[buffer].ring_rows else "feature map")
                last = max(clock[end], clock[begin] + 1)
                found.append(
                    Placement(buffer.name, purpose, places[buffer].region, low, high - low, clock[begin], last)
                )
        for load, address, gap in zip(self.loads, self.prefetcher.addresses, self.prefetcher.gaps):
            name = self._part(load.first, 0, 0).kernel.origin.name
            where = self.sram, address, load.size_bytes
            if gap < load.first:
                found.append(Placement(name, "prefetch", *where, clock[gap], clock[load.first]))
            found.append(Placement(name, "weights", *where, clock[load.first], clock[load.last + 1]))
        return tuple(found)
