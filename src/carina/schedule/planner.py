"""Plans for one subgraph at any budget, over the choices that the search itself takes as given."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from carina.compiler.options import Options
from carina.kernels.ir import Buffer, HostCall, Kernels
from carina.program.commands import INPUTS, OUTPUTS, SCRATCH
from carina.schedule.jobs import Pricer, sram_region
from carina.schedule.order import HostTraits, candidate_orders, lifetimes
from carina.schedule.pins import pin, shared_constants
from carina.schedule.plan import Plan
from carina.schedule.problem import Problem
from carina.schedule.search import Search
from carina.schedule.spills import spill_order
from carina.schedule.storage import choose_places, freedom
from carina.targets.family import Target

UNLIMITED = 1 << 50
_WORTH_SPILLING = 1.02  # How much slower than with unlimited SRAM a plan must be.


class Choice(NamedTuple):
    problem: Problem
    plan: Plan


class Variant:
    """One order, with one layout and one memory for each buffer."""

    def __init__(self, problem: Problem, buffering: bool, cascading: bool) -> None:
        self.problem = problem
        self.search = Search(problem, buffering, cascading)
        self._shared = shared_constants(problem) if buffering else []

    def fastest(self, budget_bytes: int, margin_bytes: int = 0) -> Choice | None:
        plans = [self.search.fastest(budget_bytes, margin_bytes)]
        if self._shared:
            pins, reserved = pin(self._shared, budget_bytes - margin_bytes - self.problem.whole_bytes)
            if pins.any():
                plans.append(self.search.fastest(budget_bytes, margin_bytes, pins, reserved))
        best = min(filter(None, plans), key=lambda plan: plan.cycles, default=None)
        return best and Choice(self.problem, best)


def fastest_of(variants: Sequence[Variant], budget_bytes: int) -> Choice | None:
    found = (variant.fastest(budget_bytes) for variant in variants)
    return min(filter(None, found), key=lambda choice: choice.plan.cycles, default=None)


class Planner:
    def __init__(
        self, kernels: Kernels, target: Target, options: Options, traits: Callable[[HostCall], HostTraits]
    ) -> None:
        self._kernels, self._options, self._traits = kernels, options, traits
        self._pricer = Pricer(target)
        constants, cache = target.system.constants, target.system.cache
        slower = constants.bytes_per_cycle < cache.bytes_per_cycle or constants.read_latency > cache.read_latency
        self._buffering = options.buffering and slower
        self._orders = candidate_orders(kernels, traits)
        self._regions: dict[Buffer, int] = {}
        if options.separate_io_regions:
            self._regions = dict.fromkeys(kernels.inputs, INPUTS) | dict.fromkeys(kernels.outputs, OUTPUTS)
        self._variants: dict[tuple[object, ...], Variant] = {}
        self.usual = self.variant(0, False)

    def variant(self, order: int, compact: bool, spilled: Sequence[Buffer] = ()) -> Variant:
        steps = self._orders[order]
        free = freedom(self._kernels, steps)
        regions = dict.fromkeys(spilled, SCRATCH) | self._regions
        sram = sram_region(self._pricer.target.system)
        places = choose_places(lifetimes(self._kernels, steps), free, sram, compact, regions)
        key = order, *places.values()
        if key not in self._variants:
            options = self._options
            problem = Problem(self._kernels, steps, free, places, self._pricer, self._traits, options.input_reuse)
            self._variants[key] = Variant(problem, self._buffering, options.cascading)
        return self._variants[key]

    def all_variants(self) -> list[Variant]:
        """Every order, with the layouts for speed and with those for size."""
        orders = range(len(self._orders))
        return list(dict.fromkeys(self.variant(order, compact) for compact in (False, True) for order in orders))

    def with_spills(self, budget_bytes: int) -> Variant:
        """For a dedicated SRAM: the fastest choice of feature maps to leave in the arena. One always fits."""
        best, unlimited = self.usual.fastest(budget_bytes), self.usual.fastest(UNLIMITED)
        assert unlimited is not None
        if best and best.plan.cycles <= _WORTH_SPILLING * unlimited.plan.cycles:
            return self.usual
        order = spill_order(self.usual.problem, budget_bytes)
        chosen, cycles = self.usual, best.plan.cycles if best else float("inf")
        for count in dict.fromkeys(-(-len(order) * share // 8) for share in (1, 2, 4, 8)):
            variant = self.variant(0, False, order[:count])
            if found := variant.fastest(budget_bytes):
                if found.plan.cycles >= cycles:
                    break
                chosen, cycles = variant, found.plan.cycles
        return chosen
