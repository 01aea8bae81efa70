"""Points of the SRAM/cycles front, by the search's estimates."""

from collections.abc import Sequence

from carina.numerics.types import round_up
from carina.schedule.planner import UNLIMITED, Choice, Variant

_RUNG = 2 ** (1 / 16)  # From one budget of the ladder to the next.
_LEAST_GAIN = 0.005  # A rung must be this much faster than the one below, and in a large graph more.
_LARGE_STEPS = 200
_PRECISION = 64  # A budget is found to one part in this many.


class Front:
    """Of one variant up to a budget, searched only where it is asked about."""

    def __init__(self, variant: Variant, most_bytes: int) -> None:
        self._variant = variant
        self._most_bytes = min(most_bytes, variant.whole_bytes + variant.search.payload_bytes) & -16
        self._points: dict[int, Choice | None] = {}

    def at(self, budget_bytes: int) -> Choice | None:
        budget_bytes = min(budget_bytes & -16, self._most_bytes)
        if budget_bytes not in self._points:
            self._points[budget_bytes] = self._variant.fastest(budget_bytes)
        return self._points[budget_bytes]

    def least_within(self, tolerance: float) -> Choice:
        """The plan for the least budget that takes at most `tolerance` times the cycles of the fastest."""
        best = self.at(self._most_bytes)
        assert best is not None
        acceptable, floor = best.plan.cycles * tolerance, self._variant.problem.edge_bytes
        low, high = floor - 16, self._most_bytes
        # Large budgets are cheap to try, as they need no cascades, so the first steps down are short.
        trial = min(self._variant.whole_bytes, high * 3 // 4)
        while high - low > max(16, high // _PRECISION):
            trial = max(trial, low + 16) & -16
            if (found := self.at(trial)) and found.plan.cycles <= acceptable:
                best, high = found, trial
            else:
                low = trial
            trial = max(int((max(low, 1) * high) ** 0.5), high * 3 // 4 * (low < floor))
        return best


def ladder(variants: Sequence[Variant], most_bytes: int) -> list[Choice]:
    """The best of all variants at budgets that grow by a fixed ratio, as far as each gains on the one before."""

    def best_at(budget_bytes: int) -> Choice | None:
        found = (variant.fastest(budget_bytes) for variant in variants)
        return min(filter(None, found), key=lambda choice: choice.plan.cycles, default=None)

    fastest = best_at(UNLIMITED)
    assert fastest is not None
    worthwhile = 1 / (1 + _LEAST_GAIN * max(1, len(fastest.variant.problem.order) / _LARGE_STEPS))
    rungs: list[Choice] = []
    size = min(variant.least_bytes for variant in variants)
    while size <= most_bytes and not (rungs and rungs[-1].plan.cycles * worthwhile <= fastest.plan.cycles):
        choice = best_at(size)
        if choice and (not rungs or choice.plan.cycles < worthwhile * rungs[-1].plan.cycles):
            rungs.append(choice)
        size = round_up(int(size * _RUNG) + 1, 16)
    return rungs
