"""Picks the point of the SRAM/cycles front that the user asked for, and makes its Program."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, count, islice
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
from carina.schedule.order import HostTraits
from carina.schedule.planner import UNLIMITED, Choice, Planner, Variant, fastest_of
from carina.targets.family import Target

_NEAR_FASTEST = 1.01  # What `Performance` may give up for less SRAM,
_NEAR_FASTEST_FOR_SIZE = 1.1  # and what `Size` may where no SRAM at all would do.
_RUNG = 2 ** (1 / 16)  # From one budget of the ladder to the next.
_LEAST_GAIN = 0.005  # A rung must be this much faster than the one below, and in a large graph more.
_LARGE_STEPS = 200
_WORTH_SLOWING = 0.997  # `Size` takes a slower schedule only if it is this much smaller.
_QUICK_EFFORT, _FULL_EFFORT = 1_000_000, 10_000_000  # Of the allocator.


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
        lean: Callable[[], Kernels | None],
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
        choice = self._near_fastest(self._planner.usual, UNLIMITED, _NEAR_FASTEST)
        return self._finish(next(self._drafts(choice, _QUICK_EFFORT)))

    def smallest(self) -> Scheduled:
        return self._finish(self._smallest)

    def within(self, budget_bytes: int) -> Scheduled | None:
        """The fastest schedule that fits a shared SRAM.

        The candidates come from a ladder that does not depend on the budget, so more SRAM is never slower.
        """
        from carina.simulator.timeline import play

        rungs = (islice(self._drafts(choice, _FULL_EFFORT // 8), 4) for choice in reversed(self._ladder(budget_bytes)))
        best, fewest_cycles = None, float("inf")
        for found in chain(chain.from_iterable(rungs), [self._smallest]):
            if found.sram_bytes <= budget_bytes and found.least_cycles <= fewest_cycles:
                scheduled = self._finish(found)
                if (cycles := sum(play(stream, self._target).cycles for stream in scheduled.streams)) <= fewest_cycles:
                    best, fewest_cycles = scheduled, cycles
        return best

    def dedicated(self, limit_bytes: int) -> Scheduled:
        """For an SRAM of the NPU's own, beside an arena that takes whatever does not fit."""
        tolerance = _NEAR_FASTEST_FOR_SIZE if self._options.optimise == "Size" else _NEAR_FASTEST
        budget = limit_bytes & -16
        while True:
            variant = self._planner.with_spills(budget)
            choice = self._near_fastest(variant, budget, tolerance if self._options.sram_bytes is None else 1)
            for found in islice(self._drafts(choice, _QUICK_EFFORT), 3):
                if found.sram_bytes <= limit_bytes:
                    return self._finish(found)
            budget = max(0, choice.plan.budget_bytes - max(found.sram_bytes - limit_bytes, limit_bytes // 32, 16))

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

    @cached_property
    def _front(self) -> tuple[Point, ...]:
        return tuple(Point(plan.budget_bytes, round(plan.cycles)) for _, plan in self._ladder(UNLIMITED))

    def _ladder(self, budget_bytes: int) -> list[Choice]:
        """The front up to a budget."""
        variants = self._planner.all_variants
        fastest = fastest_of(variants, UNLIMITED)
        assert fastest is not None
        rungs: list[Choice] = []
        worthwhile = 1 / (1 + _LEAST_GAIN * max(1, len(fastest.variant.problem.order) / _LARGE_STEPS))
        size = min(variant.least_bytes for variant in variants)
        while size <= budget_bytes and not (rungs and rungs[-1].plan.cycles * worthwhile <= fastest.plan.cycles):
            choice = fastest_of(variants, size)
            if choice and (not rungs or choice.plan.cycles < worthwhile * rungs[-1].plan.cycles):
                rungs.append(choice)
            size = round_up(int(size * _RUNG) + 1, 16)
        return rungs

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

    def _near_fastest(self, variant: Variant, most_bytes: int, tolerance: float) -> Choice:
        """The plan for the least budget that is within `tolerance` of the fastest one, to a few percent."""
        problem = variant.problem
        whole = int(problem.whole_bytes.max(initial=problem.edge_bytes))
        most_bytes = min(most_bytes, max(whole, problem.edge_bytes) + variant.search.payload_bytes)
        best = variant.fastest(most_bytes)
        assert best is not None
        acceptable = best.plan.cycles * tolerance
        # Large budgets are cheap to try, as they need no cascades, so the first steps down are short.
        low, high, trial = problem.edge_bytes - 16, most_bytes, min(whole, most_bytes * 3 // 4) & -16
        while high - low > max(16, high // 32):
            trial = max(trial, low + 16)
            if (found := variant.fastest(trial)) and found.plan.cycles <= acceptable:
                best, high = found, trial
            else:
                low = trial
            trial = max(int((max(low, 1) * high) ** 0.5), high * 3 // 4 * (low < problem.edge_bytes)) & -16
        return best

    def _finish(self, found: Draft) -> Scheduled:
        program, pool = emit(found)
        segments = [step for step in program.steps if isinstance(step, Segment)]
        encoded = [self._target.npu.encode(segment.commands) for segment in segments]
        streams = (Stream(segment.commands, counts) for segment, (_, counts) in zip(segments, encoded))
        if self._options.whole_front:
            program = replace(program, front=self._front)
        return Scheduled(found.problem.kernels, program, pool, tuple(words for words, _ in encoded), tuple(streams))
