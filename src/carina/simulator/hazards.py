"""Finds what a stream gets wrong that comparing its outputs cannot show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final, Literal, NamedTuple, TypeAlias

from carina.numerics.window import POINT
from carina.program.arithmetic import ELEMENTWISE, POOLING, Accumulators, Operation, Upscale
from carina.program.commands import (
    ACCUMULATORS,
    BRICK_CHANNELS,
    CONSTANTS,
    TABLE_MEMORY_BYTES,
    TABLES,
    FeatureMap,
    Job,
    Layout,
    Span,
    Stream,
    Transfer,
    Wait,
)
from carina.program.footprint import Accesses, Lattice, map_footprint
from carina.program.sync import InFlight
from carina.simulator.coverage import Coverage
from carina.simulator.memory import region_name
from carina.targets.family import Npu
from carina.targets.rules import Unproven

Kind: TypeAlias = Literal["rule", "unproven", "wait", "blockdep", "bounds", "constants", "overlap", "unwritten"]
_Found: TypeAlias = Iterator[tuple[Kind, str]]

_BY_ELEMENT: Final = ELEMENTWISE | POOLING | {Operation.REDUCE_SUM}  # Given a 1x1 window and maps of one shape.


class Hazard(NamedTuple):
    command: int  # Its index in the stream's commands.
    kind: Kind
    message: str

    @property
    def is_fault(self) -> bool:
        """False for a feature that merely lacks evidence. Carina never emits one, but another compiler may."""
        return self.kind != "unproven"

    def __str__(self) -> str:
        return f"command {self.command}: {self.message}{'' if self.is_fault else ' (unproven)'}"


def find_hazards(stream: Stream, npu: Npu, region_bytes: Mapping[int, int], written: Sequence[Span]) -> list[Hazard]:
    """`region_bytes` has the size of each region, the constants too. `written` is what else holds values at first."""
    checker = _Checker(npu, region_bytes, written, follows_writes=not stream.branches)
    branches = {branch.position for branch in stream.branches}
    tests = {branch.position for branch in stream.branches if branch.conditional}
    hazards = []
    for index, command in enumerate((*stream.commands, None)):
        if index in branches:
            hazards += [Hazard(index, kind, message) for kind, message in checker.branch(index in tests)]
        if isinstance(command, Wait):
            checker.wait(command)
        elif command is not None:
            hazards += [Hazard(index, kind, message) for kind, message in checker.check(command)]
    return hazards


class _Checker:
    def __init__(
        self, npu: Npu, region_bytes: Mapping[int, int], written: Sequence[Span], follows_writes: bool
    ) -> None:
        self._npu, self._sizes = npu, {**region_bytes, TABLES: TABLE_MEMORY_BYTES}
        self._in_flight = InFlight(npu)
        self._before: Job | None = None
        self._unfinished: Accesses | None = None  # Of the job before, unless a wait has seen it out.
        self._busy = [False, False]  # With jobs and with transfers, since the last wait for all of them.
        self._coverage = {
            region: Coverage(size) for region, size in self._sizes.items() if follows_writes and region != CONSTANTS
        }
        for region, start, size_bytes in written:
            size_bytes = min(size_bytes, self._sizes.get(region, 0) - start)
            if region in self._coverage and start >= 0 and size_bytes > 0:
                self._coverage[region].mark(Lattice(region, start, size_bytes, 1, 0, 1, 0), True)

    def wait(self, wait: Wait) -> None:
        self._in_flight.wait(wait.transfers, wait.outstanding)
        self._busy[wait.transfers] &= wait.outstanding > 0
        if not wait.transfers and not wait.outstanding:
            self._unfinished = None

    def branch(self, conditional: bool) -> _Found:
        """The job that runs before the next one is no longer the one that stands before it."""
        for busy, name in zip(self._busy, ("KERNEL_WAIT", "DMA_WAIT")):
            if busy:
                yield "wait", f"the branch before it needs {name} 0"
        if conditional and (self._before is None or self._before.output.shape != (1, 1, 1)):
            yield "unproven", "the branch before it does not follow a job with a result of one element"
        self._before = self._unfinished = None

    def check(self, command: Job | Transfer) -> _Found:
        for violation in self._npu.violations(command):
            yield "unproven" if isinstance(violation, Unproven) else "rule", str(violation)
        accesses = Accesses(command, self._npu)
        self._busy[isinstance(command, Transfer)] = True
        for wait in self._in_flight.start(accesses, isinstance(command, Transfer)):
            name, work = ("DMA_WAIT", "transfer") if wait.transfers else ("KERNEL_WAIT", "job")
            yield "wait", f"it shares bytes with a {work} that may be unfinished, so it needs {name} {wait.outstanding}"
        outside = list(self._bounds(accesses))
        yield from outside
        if isinstance(command, Job):
            yield from self._order(command, accesses)
            yield from _overlaps(command, accesses)
            if not outside:
                yield from self._follow_job(command, accesses)
        elif accesses.reads.overlaps(accesses.writes) and command.source != command.target:
            yield "overlap", "a transfer's source and target overlap"
        elif not outside:
            self._follow_transfer(command, accesses)

    def _bounds(self, accesses: Accesses) -> _Found:
        for verb, footprint in (("reads", accesses.reads), ("writes", accesses.writes)):
            for region, start, size_bytes in footprint.bounds():
                if region == CONSTANTS and footprint is accesses.writes:
                    yield "constants", "it writes to the constants"
                elif start < 0 or start + size_bytes > self._sizes.get(region, 0):
                    where = f"{region_name(region)}, which has {self._sizes.get(region, 0):,}"
                    yield "bounds", f"it {verb} bytes {start:,} to {start + size_bytes:,} of {where}"

    def _order(self, job: Job, accesses: Accesses) -> _Found:
        before, unfinished = self._before, self._unfinished
        self._before, self._unfinished = job, accesses
        if job.arithmetic.accumulators is Accumulators.KEEP and (before is None or not _continues(job, before)):
            yield "rule", "it keeps accumulators, but the job before leaves none of this size, format and block"
        if unfinished is not None and job.blockdep:
            safe = accesses.safe_blockdep(unfinished, job.blockdep)
            if safe < job.blockdep:
                yield "blockdep", f"BLOCKDEP is {job.blockdep}, but above {safe} it races with the job before"

    def _follow_job(self, job: Job, accesses: Accesses) -> _Found:
        coverage = self._coverage
        if not coverage:
            return
        for lattice in accesses.reads.lattices():
            if lattice.region in coverage and (gap := coverage[lattice.region].first_gap(lattice)) >= 0:
                yield "unwritten", f"it reads byte {gap:,} of {region_name(lattice.region)}, which holds no value"
                break
        output = job.output
        spare_lanes = output.layout is Layout.NHCWB16 and output.shape[2] % BRICK_CHANNELS
        for lattice in accesses.writes.lattices():
            if lattice.region in coverage:
                coverage[lattice.region].mark(lattice, not spare_lanes and lattice.region != TABLES)
        if spare_lanes and output.region in coverage:
            for lattice in map_footprint(output).lattices():
                coverage[output.region].mark(lattice, True)

    def _follow_transfer(self, transfer: Transfer, accesses: Accesses) -> None:
        """Copying a byte that holds no value is harmless, but its copy holds none either."""
        source, target = self._coverage.get(transfer.source.region), self._coverage.get(transfer.target.region)
        if target and source and transfer.pattern is None and transfer.source.size_bytes == transfer.target.size_bytes:
            target.copy(transfer.target.start, source, transfer.source.start, transfer.source.size_bytes)
        elif target:
            for lattice in accesses.writes.lattices():
                target.mark(lattice, True)


def _continues(job: Job, before: Job) -> bool:
    return (
        before.output.region == ACCUMULATORS
        and before.shape == job.shape
        and before.arithmetic.wide_accumulators == job.arithmetic.wide_accumulators
        and (before.block[:2], before.block.microblock) == (job.block[:2], job.block.microblock)
    )


def _overlaps(job: Job, accesses: Accesses) -> _Found:
    output = job.output
    if output.region == ACCUMULATORS:
        return
    if _overlaps_itself(output):
        yield "overlap", "several elements of its output share a byte"
    if not accesses.writes.overlaps(accesses.reads):
        return
    if accesses.streams.overlaps(accesses.writes):
        yield "overlap", "its output overlaps its weights or scales"
    by_element = job.operation in _BY_ELEMENT and job.window == POINT and job.upscale is Upscale.NONE
    operands = [(job.input, by_element), (job.input2, job.operation is not Operation.MATMUL)]
    for source, in_step in operands + [(follower.input2, True) for follower in job.followers]:
        if source is None or (in_step and not job.move and _same_elements(source, output)):
            continue
        if map_footprint(source).overlaps(accesses.writes):
            yield "overlap", "its output overlaps its input, other than element for element"
            return


def _placement(source: FeatureMap) -> tuple[object, ...]:
    """Equal for two maps of one shape exactly when each element has the same bytes in both."""
    rows, columns, channels = source.shape
    size, bricks = source.dtype.itemsize, source.layout is Layout.NHCWB16
    return (
        (source.region, source.address, source.tiles, size),
        rows > 1 and source.row_stride,
        columns > 1 and (BRICK_CHANNELS * size if bricks else source.column_stride),
        channels > BRICK_CHANNELS and (source.brick_stride if bricks else BRICK_CHANNELS * size),
    )


def _same_elements(a: FeatureMap, b: FeatureMap) -> bool:
    return a.shape == b.shape and _placement(a) == _placement(b)


def _overlaps_itself(output: FeatureMap) -> bool:
    """Whether two rows, columns or bricks share a byte."""
    rows, columns, channels = output.shape
    size = output.dtype.itemsize
    if output.layout is Layout.NHWC:
        extent, axes = channels * size, [(abs(output.column_stride), columns)]
    else:
        extent, axes = columns * BRICK_CHANNELS * size, [(abs(output.brick_stride), -(-channels // BRICK_CHANNELS))]
    if tiles := output.tiles:
        upper = output._replace(shape=(min(rows, tiles.rows0), columns, channels), tiles=None)
        if tiles.columns0 >= columns and tiles.rows0 < rows:
            lower = upper._replace(address=tiles.address2, shape=(rows - tiles.rows0, columns, channels))
            shared = map_footprint(upper, True).overlaps(map_footprint(lower, True))
            return shared or _overlaps_itself(upper) or _overlaps_itself(lower)
    for stride, count in sorted([*axes, (abs(output.row_stride), rows)]):
        if count > 1 and stride < extent:
            return True
        extent += (count - 1) * stride
    return False
