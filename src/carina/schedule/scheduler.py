"""Picks the point of the SRAM/cycles front that the user asked for, and makes its Program."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from carina.compiler.options import Options
from carina.kernels.ir import HostCall, Kernels
from carina.numerics.types import round_up
from carina.program.commands import Stream
from carina.program.ir import Point, Program, Segment
from carina.schedule.constants import Encoder, Pool
from carina.schedule.draft import Draft, Drafter
from carina.schedule.emission import emit
from carina.schedule.front import dedicated_ladder, ladder, modest_choices
from carina.schedule.order import HostTraits
from carina.schedule.planner import UNLIMITED, Choice, Planner, Variant
from carina.simulator.timeline import play
from carina.targets.family import Target

_NEAR_FASTEST = 1.01  # What `Performance` may give up for less SRAM,
_NEAR_FASTEST_FOR_SIZE = 1.1  # and what `Size` may where no SRAM at all would do.
_SLACK_FOR_SAVING, _LARGE_SAVING = 0.01, 0.9  # Either may give up this much more for this share of the SRAM.
_NEAR_BUDGET = 1.05  # A draft that misses its budget by more is worth a second try.
_WORTH_SLOWING = 0.997  # `Size` takes a slower schedule only if it is this much smaller.
_QUICK_EFFORT, _FULL_EFFORT = 3_000_000, 10_000_000  # Of the allocator.


class Scheduled(NamedTuple):
    kernels: Kernels
    program: Program
    pool: Pool  # The constants that were given, and this program's.
    words: tuple[bytes, ...]  # For each segment.
    streams: tuple[Stream, ...]


class Scheduler:
    """`lean` gives other kernels for the same subgraph, which are slower but need less memory."""

    def __init__(
        self,
        kernels: Kernels,
        lean: Callable[[], Iterable[Kernels]],
        target: Target,
        options: Options,
        traits: Callable[[HostCall], HostTraits],
        pool: Pool,
    ) -> None:
        self._target, self._options = target, options
        self._planner = Planner(kernels, lean, target, options, traits)
        self._drafter = Drafter(Encoder(target.npu), pool, options.cpu_tensor_alignment)

    def usual(self) -> Scheduled:
        """The least SRAM that comes near the fastest schedule."""
        found = self._modest(self._planner.usual, UNLIMITED, UNLIMITED, _NEAR_FASTEST)
        assert found is not None
        return found

    def smallest(self) -> Scheduled:
        return self._finish(self._smallest)

    def within(self, budget_bytes: int) -> Scheduled | None:
        """The fastest schedule that fits a shared SRAM.

        The candidates come from a ladder that does not depend on the budget, so more SRAM is never slower.
        """
        return self._fastest(self._candidates(budget_bytes, 4), budget_bytes)

    def _fastest(self, candidates: Iterator[Draft], budget_bytes: int) -> Scheduled | None:
        best, fewest_cycles = None, float("inf")
        for found in candidates:
            if found.sram_bytes <= budget_bytes and found.least_cycles <= fewest_cycles:
                scheduled = self._finish(found)
                if (cycles := self._cycles(scheduled)) <= fewest_cycles:
                    best, fewest_cycles = scheduled, cycles
        return best

    def dedicated(self, limit_bytes: int) -> Scheduled:
        """For an SRAM of the NPU's own, beside an arena that takes whatever does not fit."""
        tolerance = _NEAR_FASTEST_FOR_SIZE if self._options.optimise == "Size" else _NEAR_FASTEST
        if self._options.sram_bytes is not None:
            fastest = self._fastest(self._dedicated_candidates(limit_bytes), limit_bytes)
            assert fastest is not None
            return fastest
        budget = limit_bytes & -16
        while (found := self._modest(self._planner.with_spills(budget), budget, limit_bytes, tolerance)) is None:
            budget = budget * 15 // 16 & -16
        return found

    def _modest(self, variant: Variant, budget_bytes: int, limit_bytes: int, tolerance: float) -> Scheduled | None:
        """The least SRAM that is near the fastest schedule for a budget, if it fits the limit."""
        built = []
        for choice in modest_choices(self._planner, variant, budget_bytes, tolerance):
            for attempt, found in enumerate(islice(self._drafts(choice, _QUICK_EFFORT), 3)):
                if found.sram_bytes <= limit_bytes:
                    built.append((found.sram_bytes, self._finish(found)))
                    if attempt or found.sram_bytes <= choice.plan.budget_bytes * _NEAR_BUDGET:
                        break
        if len(built) < 2:
            return built[0][1] if built else None
        cycles = [self._cycles(scheduled) for _, scheduled in built]
        near, farther = (
            min((built[index][0], spent, index) for index, spent in enumerate(cycles) if spent <= min(cycles) * most)
            for most in (tolerance, tolerance + _SLACK_FOR_SAVING)
        )
        return built[(farther if farther[0] <= _LARGE_SAVING * near[0] else near)[2]][1]

    def _cycles(self, scheduled: Scheduled) -> float:
        return sum(play(stream, self._target).cycles for stream in scheduled.streams)

    def _drafts(self, choice: Choice, effort: int) -> Iterator[Draft]:
        """Until one fits its budget: where a draft does not, the next plan leaves a margin."""
        variant, plan = choice
        margins = np.zeros(len(variant.problem.order), np.int64)
        for attempt in count():
            found = self._drafter.draft(variant.problem, plan, margins, effort)
            yield found
            if found.sram_bytes <= plan.budget_bytes or not plan.groups:
                return
            margins = margins + found.excess_bytes()
            if attempt or found.memory.bound_bytes <= found.needed_bytes:  # Less prefetching is tried first.
                if (again := variant.fastest(plan.budget_bytes, margins // 2 if attempt < 2 else margins)) is None:
                    return
                plan = again.plan

    def _candidates(self, budget_bytes: int, attempts: int) -> Iterator[Draft]:
        for choice in reversed(ladder(self._planner.all_variants, budget_bytes)):
            yield from islice(self._drafts(choice, _FULL_EFFORT // 8), attempts)
        yield self._smallest

    def _dedicated_candidates(self, budget_bytes: int) -> Iterator[Draft]:
        for choice in dedicated_ladder(self._planner, budget_bytes):
            yield from islice(self._drafts(choice, _QUICK_EFFORT), 3)

    def front(self) -> tuple[Point, ...]:
        """Builds that `within` would consider, by the timeline."""
        timed = (
            Point(max(found.sram_bytes, found.plan.budget_bytes), round(self._cycles(self._finish(found))))
            for found in self._candidates(UNLIMITED, 1)
        )
        points: list[Point] = []
        for point in sorted(timed):
            if not points or point.cycles < points[-1].cycles:
                points.append(point)
        return tuple(points)

    @cached_property
    def _smallest(self) -> Draft:
        """The search's sizes are estimates, so the allocator has the last word among a few near the least."""
        best: Draft | None = None
        for variant in sorted(self._planner.all_variants, key=lambda variant: variant.least_bytes):
            least = variant.least_bytes
            for budget in (least, round_up(least * 33 // 32, 16), round_up(least * 11 // 10, 16)):
                if best and best.sram_bytes * _WORTH_SLOWING <= budget:
                    break
                choice = variant.fastest(budget)
                for found in islice(self._drafts(choice, _FULL_EFFORT), 6) if choice else ():
                    if not best or found.sram_bytes < best.sram_bytes * _WORTH_SLOWING:
                        best = found
                    if found.sram_bytes * _WORTH_SLOWING <= budget:
                        break
        assert best is not None
        return best

    def _finish(self, found: Draft) -> Scheduled:
        program, pool = emit(found)
        segments = [step for step in program.steps if isinstance(step, Segment)]
        encoded = [self._target.npu.encode(segment.commands) for segment in segments]
        streams = (Stream(segment.commands, counts) for segment, (_, counts) in zip(segments, encoded))
        return Scheduled(found.problem.kernels, program, pool, tuple(words for words, _ in encoded), tuple(streams))
