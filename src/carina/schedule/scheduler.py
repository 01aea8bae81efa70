"""Picks the point of the SRAM/cycles front that the user asked for, and makes its Program."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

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
_LEAST_GAIN = 0.995  # A rung must be this much faster than the one below to be kept.
_ESTIMATE_ERROR = 1.06  # Rungs are built and timed until their estimates are this much worse than the best.
_QUICK_EFFORT, _FULL_EFFORT = 2_000_000, 40_000_000  # Of the allocator.


class Scheduled(NamedTuple):
    program: Program
    pool: Pool  # The constants that were given, and this program's.
    words: tuple[bytes, ...]  # For each segment.
    streams: tuple[Stream, ...]


class Scheduler:
    def __init__(
        self,
        kernels: Kernels,
        target: Target,
        options: Options,
        traits: Callable[[HostCall], HostTraits],
        pool: Pool,
    ) -> None:
        self._target, self._options, self._pool = target, options, pool
        self._planner = Planner(kernels, target, options, traits)
        self._encoder = Encoder(target.npu)

    def usual(self) -> Scheduled:
        """The least SRAM that comes near the fastest schedule."""
        choice = self._near_fastest(self._planner.usual, UNLIMITED, _NEAR_FASTEST)
        return self._finish(self._draft(choice, _QUICK_EFFORT))

    def smallest(self) -> Scheduled:
        return self._finish(self._smallest)

    def within(self, budget_bytes: int) -> Scheduled | None:
        """The fastest schedule that fits a shared SRAM.

        The candidates come from a ladder that does not depend on the budget, so more SRAM is never slower.
        """
        from carina.simulator.timeline import play

        best, best_cycles, best_estimate = None, float("inf"), float("inf")
        for choice in (*reversed(self._ladder(budget_bytes)), None):
            if choice and choice.plan.cycles > best_estimate * _ESTIMATE_ERROR:
                break
            found = self._draft(choice, _FULL_EFFORT // 8) if choice else self._smallest
            if found.sram_bytes <= budget_bytes:
                scheduled = self._finish(found)
                cycles = sum(play(stream, self._target).cycles for stream in scheduled.streams)
                if cycles <= best_cycles:
                    best, best_cycles, best_estimate = scheduled, cycles, found.plan.cycles
        return best

    def dedicated(self, limit_bytes: int) -> Scheduled:
        """For an SRAM of the NPU's own, beside an arena that takes whatever does not fit."""
        tolerance = _NEAR_FASTEST_FOR_SIZE if self._options.optimise == "Size" else _NEAR_FASTEST
        budget = limit_bytes = limit_bytes & -16
        while True:
            variant = self._planner.with_spills(budget)
            choice = self._near_fastest(variant, budget, tolerance if self._options.sram_bytes is None else 1)
            drafter, size = self._drafter(choice), choice.plan.budget_bytes
            found = drafter.draft(size, size, _QUICK_EFFORT)
            for share in (16, 15, 13):
                if found.sram_bytes > limit_bytes:
                    found = drafter.draft(size * share // 16, limit_bytes, _FULL_EFFORT // 16)
            if found.sram_bytes <= limit_bytes:
                return self._finish(found)
            budget = max(0, choice.plan.budget_bytes - max(found.sram_bytes - limit_bytes, limit_bytes // 32, 16))

    @cached_property
    def _front(self) -> tuple[Point, ...]:
        return tuple(Point(plan.budget_bytes, round(plan.cycles)) for _, plan in self._ladder(UNLIMITED))

    def _ladder(self, budget_bytes: int) -> list[Choice]:
        """The front up to a budget."""
        variants = self._planner.all_variants()
        fastest = fastest_of(variants, UNLIMITED)
        assert fastest is not None
        rungs: list[Choice] = []
        size = min(variant.search.least_bytes() for variant in variants)
        while size <= budget_bytes and not (rungs and rungs[-1].plan.cycles * _LEAST_GAIN <= fastest.plan.cycles):
            choice = fastest_of(variants, size)
            if choice and (not rungs or choice.plan.cycles < _LEAST_GAIN * rungs[-1].plan.cycles):
                rungs.append(choice)
            size = round_up(int(size * _RUNG) + 1, 16)
        return rungs

    @cached_property
    def _smallest(self) -> Draft:
        """The search's sizes are estimates, so the allocator has the last word among a few near the least."""
        best: Draft | None = None
        ranked = sorted(
            (variant.search.least_bytes(), n, variant) for n, variant in enumerate(self._planner.all_variants())
        )
        for least, _, variant in ranked:
            for growth, margin in ((0, 0), (0, least // 16), (0, least), (least // 32, least), (least // 10, least)):
                if best and best.sram_bytes * 0.998 <= least + growth:
                    break
                choice = variant.fastest(least + growth, margin)
                if choice and not (best and choice.plan.groups == best.plan.groups and choice.problem is best.problem):
                    found = self._tightest(self._drafter(choice))
                    if not best or found.sram_bytes < best.sram_bytes * 0.998:
                        best = found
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

    def _drafter(self, choice: Choice) -> Drafter:
        return Drafter(*choice, self._encoder, self._pool, self._options.cpu_tensor_alignment)

    def _draft(self, choice: Choice, effort: int) -> Draft:
        size = choice.plan.budget_bytes
        return self._drafter(choice).draft(size, size, effort)

    def _tightest(self, drafter: Drafter) -> Draft:
        """Prefetches only as far as that costs no memory."""
        bare = drafter.draft(0, 0, _FULL_EFFORT)
        for share in (16, 14, 11):
            found = drafter.draft(bare.sram_bytes * share // 16, bare.sram_bytes, _FULL_EFFORT // 4)
            if found.sram_bytes <= bare.sram_bytes:
                return found
        return bare

    def _finish(self, found: Draft) -> Scheduled:
        program, pool = emit(found)
        segments = [step for step in program.steps if isinstance(step, Segment)]
        encoded = [self._target.npu.encode(segment.commands) for segment in segments]
        streams = (Stream(segment.commands, counts) for segment, (_, counts) in zip(segments, encoded))
        if self._options.whole_front:
            program = replace(program, front=self._front)
        return Scheduled(program, pool, tuple(words for words, _ in encoded), tuple(streams))
