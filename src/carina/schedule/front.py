"""Points of the SRAM/cycles front, by the search's estimates."""

from collections.abc import Iterator, Sequence
from itertools import product

from carina.numerics.types import round_up
from carina.schedule.planner import UNLIMITED, Choice, Planner, Variant

_RUNG = 2 ** (1 / 16)  # From one budget of the ladder to the next.
_LEAST_GAIN = 0.005  # A rung must be this much faster than the one below, and in a large graph more.
_LARGE_STEPS = 200
_PLAINLY_SLOWER = 1.25  # Well past the error of an estimate.
_PRECISION = 64  # A budget is found to one part in this many.
_ESTIMATE_ERROR = 1.02
_MOST_FLASH_GROWTH = 1.06  # Stripes that save SRAM take commands.
_WORTH_TIMING = (0.89, 0.8)  # A rival that may be too slow is built only if it is this much smaller.
_SMALL_STEPS, _SMALL_PAYLOAD_BYTES = 80, 400_000
_MOST_STEPS_FOR_RIVALS = 500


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

    def least_within(self, cycles: float, flash_bytes: float) -> Choice | None:
        """The plan for the least budget that takes at most these cycles and this flash."""
        best = self.at(self._most_bytes)
        if best is None or best.plan.cycles > cycles or best.plan.flash_bytes > flash_bytes:
            return None
        floor = self._variant.problem.edge_bytes
        low, high = floor - 16, self._most_bytes
        # Large budgets are cheap to try, as they need no cascades, so the first steps down are short.
        trial = min(self._variant.whole_bytes, high * 3 // 4)
        while high - low > max(16, high // _PRECISION):
            trial = max(trial, low + 16) & -16
            if (found := self.at(trial)) and found.plan.cycles <= cycles and found.plan.flash_bytes <= flash_bytes:
                best, high = found, trial
            else:
                low = trial
            trial = max(int((max(low, 1) * high) ** 0.5), high * 3 // 4 * (low < floor))
        return best


def modest_choices(planner: Planner, variant: Variant, budget_bytes: int, tolerance: float) -> list[Choice]:
    """The smallest plan whose estimate is within `tolerance` of the fastest, and rivals for the timeline to judge."""
    front, steps = Front(variant, budget_bytes), len(variant.problem.order)
    fastest = front.at(budget_bytes)
    assert fastest is not None
    acceptable, flash = fastest.plan.cycles * tolerance, fastest.plan.flash_bytes * _MOST_FLASH_GROWTH
    near = front.least_within(acceptable, flash) or fastest
    choices: list[Choice | None] = [near]
    if steps <= _MOST_STEPS_FOR_RIVALS:
        rival, others = None, planner.compact(variant.problem.kernels) if variant is planner.usual else []
        # The estimates do not always fall as the budget grows, so there are two places to start from.
        for other, share in product(dict.fromkeys((variant, *others)), _WORTH_TIMING):
            most_bytes = int((rival or near).plan.budget_bytes * share)
            rival = Front(other, most_bytes).least_within(acceptable * _ESTIMATE_ERROR, flash) or rival
        choices.append(rival)
    # The estimates are coarse for a short program, which is also quick to build and time.
    if steps <= _SMALL_STEPS and variant.search.payload_bytes <= _SMALL_PAYLOAD_BYTES:
        choices += (
            front.least_within(most, flash) for most in (acceptable * _ESTIMATE_ERROR**2, fastest.plan.cycles * 1.001)
        )
        choices += map(front.at, (near.plan.budget_bytes * 9 // 8, variant.whole_bytes))
        if variant is planner.usual and variant.problem.kernels.states and planner.lean:
            choices.append(planner.lean.fastest(min(budget_bytes, planner.lean.whole_bytes)))
    return list({(choice.variant, choice.plan.budget_bytes): choice for choice in choices if choice}.values())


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


def dedicated_ladder(planner: Planner, most_bytes: int) -> Iterator[Choice]:
    """As `ladder`, where feature maps can leave the SRAM. Largest first, down to rungs that are plainly slower."""
    ample = planner.usual.whole_bytes + planner.usual.search.payload_bytes
    sizes = [0]
    while sizes[-1] < ample:
        sizes.append(min(round_up(int(sizes[-1] * _RUNG**2) + 64, 16), round_up(ample, 16)))
    fewest_cycles, gaining = float("inf"), True
    for size in reversed(sizes):
        # The rung without any SRAM is the one that always fits.
        if size <= most_bytes and (gaining or not size) and (choice := planner.with_spills(size).fastest(size)):
            yield choice
            fewest_cycles = min(fewest_cycles, choice.plan.cycles)
            gaining = choice.plan.cycles < _PLAINLY_SLOWER * fewest_cycles
