"""Writes a draft out as a Program."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from carina.kernels.ir import Buffer, HostCall, Kernel
from carina.program.commands import CONSTANTS, FAST_SCRATCH, SCRATCH, TABLES, Command, Job, Layout, Span, Transfer, Wait
from carina.program.indexing import as_issued
from carina.program.ir import Part, Program, Segment
from carina.program.sync import synchronise
from carina.schedule.constants import Pool, Streams
from carina.schedule.draft import Draft
from carina.schedule.jobs import make_job
from carina.schedule.placements import placements
from carina.schedule.views import ROWS, Place, cut, stripe_axis


def emit(draft: Draft) -> tuple[Program, Pool]:
    emitter = _Emitter(draft)
    return emitter.program(), emitter.pool


class _Emitter:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.pool, self.sram = draft, draft.pool.copy(), draft.problem.sram
        self.problem, self.sequenced, self.feeding = draft.problem, draft.sequenced, draft.feeding
        self.memory, self.table_sources, self.tables = draft.memory, draft.table_sources, draft.tables
        self.waiting = draft.prefetched.copies[::-1]
        self.job_counts = [1] * len(draft.sequenced.pieces)

    def program(self) -> Program:
        problem, pieces, memory = self.problem, self.sequenced.pieces, self.memory
        steps: list[Segment | HostCall] = []
        for on_host, run in groupby(range(len(pieces)), lambda time: pieces[time].price is None):
            if on_host:
                steps += [step for time in run if isinstance(step := problem.order[pieces[time].position], HostCall)]
            else:
                steps.append(self._segment(list(run)))
        return Program(
            tuple(steps),
            {buffer: place.address for buffer, place in memory.places.items() if buffer in problem.free.seen},
            memory.sizes[SCRATCH],
            memory.sizes.get(FAST_SCRATCH, 0),
            max(0, memory.bound_bytes - self.draft.needed_bytes) & -16,
            memory.bound_bytes,
            placements(self.draft, self.job_counts),
            (),
        )

    def _transfers(self, time: int) -> Iterator[tuple[Transfer, Part]]:
        while self.waiting and self.waiting[-1].gap == time:
            _, _, index, offset, size, is_table = self.waiting.pop()
            load = self.tables[index] if is_table else self.feeding.loads[index]
            region, address = (TABLES, load.address) if is_table else (self.sram, self.memory.load_addresses[index])
            transfer = Transfer(Span(CONSTANTS, load.source + offset, size), Span(region, address + offset, size))
            piece = self.sequenced.pieces[load.first]
            yield transfer, self._part(load.first, piece.start, piece.stop)

    def _segment(self, times: Sequence[int]) -> Segment:
        problem, pieces = self.problem, self.sequenced.pieces
        commands: list[Command] = []
        parts: list[Part] = []
        for time in times:
            for transfer, part in self._transfers(time):
                commands.append(transfer)
                parts.append(part)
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
            return Part(kernel, range(start, stop), range(kernel.shape[1]), piece.channels)
        return Part(kernel, range(1), range(start, stop), piece.channels)

    def _jobs(self, time: int, start: int, stop: int) -> Iterator[tuple[Job | Transfer, Part]]:
        piece, part = self.sequenced.pieces[time], self._part(time, start, stop)
        kernel, sources, streams = part.kernel, self.feeding.sources[time], self.feeding.streams[time]
        assert piece.price is not None
        block = piece.price.block
        if stop - start != piece.stop - piece.start:
            like = block if kernel.weights is not None else None
            block = self.problem.price(piece.position, stop - start, len(piece.channels), piece.buffered, like).block
        staged = [self.memory.load_addresses[index] for index in sources]
        places = [self._place(view.buffer, kernel, staged) for view in (*kernel.inputs, kernel.output)]
        weights, scales = self._spans(streams, staged) if streams else ((), ())
        loads = (self.tables[index] for index in self.table_sources[time])
        tables = (Span(TABLES, load.address, load.size_bytes) for load in loads)
        share = cut(kernel, start, stop, piece.channels)
        job = make_job(kernel, share, places, block, weights, scales, tables)
        seconds = (job.input2, *(follower.input2 for follower in job.followers))
        if wraps := [each.tiles.rows0 for each in seconds if each and each.tiles]:
            middle = start + min(wraps)  # Nothing shows that a second input can wrap.
            yield from self._jobs(time, start, middle)
            yield from self._jobs(time, middle, stop)
        else:
            yield as_issued(job), part

    def _spans(self, streams: Streams, staged: Sequence[int]) -> tuple[tuple[Span, ...], tuple[Span, ...]]:
        """Of the weights and of the scales."""
        parts, count = (*streams.scales, *streams.weights), len(streams.scales)
        sizes = [len(part) for part in parts]
        if not staged:
            starts = [self.pool.add((part,), streams.alignment) for part in parts]
        else:
            starts = list(accumulate(sizes[:count], initial=staged[0]))
            starts[count:] = accumulate(sizes[count:], initial=staged[1] if len(staged) > 1 else starts[count])
        spans = tuple(Span(self.sram if staged else CONSTANTS, start, size) for start, size in zip(starts, sizes))
        return spans[count:], spans[:count]

    def _place(self, buffer: Buffer, kernel: Kernel, staged: Sequence[int]) -> Place:
        if buffer.data is None:
            return self.memory.places[buffer]
        if staged and buffer is self.problem.pricer.payload(kernel).operand:
            return Place(self.sram, Layout.NHWC, staged[0])
        return Place(CONSTANTS, Layout.NHWC, self.pool.add((buffer.data,)))
