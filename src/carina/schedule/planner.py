"""Plans for one subgraph at any budget, over the choices that the search itself takes as given."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from carina.compiler.options import Options
from carina.kernels.ir import Buffer, HostCall, Kernels
from carina.numerics.types import Array, round_up
from carina.program.commands import INPUTS, OUTPUTS, SCRATCH
from carina.schedule.jobs import Pricer, sram_region
from carina.schedule.layouts import refine_layouts
from carina.schedule.order import HostTraits, Step, candidate_orders, lifetimes
from carina.schedule.pins import pin, shared_constants
from carina.schedule.plan import Plan
from carina.schedule.problem import Problem
from carina.schedule.search import Search
from carina.schedule.spills import spill_order
from carina.schedule.storage import choose_places, freedom
from carina.targets.family import Target

UNLIMITED = 1 << 50
_WORTH_SPILLING = 1.02  # How much slower than with unlimited SRAM a plan must be.
_GOOD_ENOUGH = 1.15  # Within this, the first spill that does not help ends the search.


class Choice(NamedTuple):
    variant: "Variant"
    plan: Plan


class Variant:
    """One order, with one layout and one memory for each buffer."""

    def __init__(self, problem: Problem, buffering: bool, cascading: bool) -> None:
        self.problem = problem
        self.search = Search(problem, buffering, cascading)
        self.whole_bytes = int(problem.whole_bytes.max(initial=problem.edge_bytes))  # It needs no stripes in this.
        self._shared = shared_constants(problem) if buffering else []

    @cached_property
    def least_bytes(self) -> int:
        least = self.search.least_bytes()
        # That figure may count on a group which `fastest` passes over as needless.
        while self.search.fastest(least) is None:
            least = round_up(least * 33 // 32 + 1, 16)
        return least

    def fastest(self, budget_bytes: int, margins: Array | None = None) -> Choice | None:
        plans = [self.search.fastest(budget_bytes, margins)]
        if self._shared:
            pins, reserved = pin(
                self._shared, budget_bytes - self.problem.whole_bytes - (0 if margins is None else margins)
            )
            if pins.any():
                plans.append(self.search.fastest(budget_bytes, margins, pins, reserved))
        best = min(filter(None, plans), key=lambda plan: plan.cycles, default=None)
        return best and Choice(self, best)


class Planner:
    def __init__(
        self,
        kernels: Kernels,
        lean: Callable[[], Iterable[Kernels]],
        target: Target,
        options: Options,
        traits: Callable[[HostCall], HostTraits],
    ) -> None:
        self._lean, self._options, self._traits = lean, options, traits
        self._pricer = Pricer(target)
        constants, sram = target.system.constants, target.system.cache
        slower = constants.bytes_per_cycle < sram.bytes_per_cycle or constants.read_latency > sram.read_latency
        self._buffering = options.buffering and slower
        self._variants: dict[tuple[object, ...], Variant] = {}
        self._orders = cache(lambda form: candidate_orders(form, traits))
        self.usual = self._variant(kernels, self._orders(kernels)[0], False)

    def _variant(
        self, kernels: Kernels, order: Sequence[Step], compact: bool, spilled: Sequence[Buffer] = ()
    ) -> Variant:
        options, free = self._options, freedom(kernels, order)
        regions = dict.fromkeys(spilled, SCRATCH)
        if options.separate_io_regions:
            regions |= dict.fromkeys(kernels.inputs, INPUTS) | dict.fromkeys(kernels.outputs, OUTPUTS)
        sram = sram_region(self._pricer.target.system)
        places = choose_places(lifetimes(kernels, order), free, sram, compact, regions)
        self._pricer.admit(order)
        if not compact:
            refine_layouts(places, order, free, self._pricer)
        key = kernels, order, *places.values()
        if key not in self._variants:
            problem = Problem(kernels, order, free, places, self._pricer, self._traits, options.input_reuse)
            self._variants[key] = Variant(problem, self._buffering, options.cascading)
        return self._variants[key]

    @cached_property
    def lean(self) -> Variant | None:
        kernels = next(iter(self._lean()), None)
        return self._variant(kernels, self._orders(kernels)[0], False) if kernels else None

    def compact(self, kernels: Kernels) -> list[Variant]:
        """Every order, with the layouts for size."""
        return [self._variant(kernels, order, True) for order in self._orders(kernels)]

    @cached_property
    def all_variants(self) -> list[Variant]:
        """Every form and order, with the layouts for speed and with those for size."""
        found = (
            self._variant(kernels, order, compact)
            for kernels in (self.usual.problem.kernels, *self._lean())
            for order in self._orders(kernels)
            for compact in (False, True)
        )
        return list(dict.fromkeys(found))

    def with_spills(self, budget_bytes: int) -> Variant:
        """For a dedicated SRAM: the fastest choice of feature maps to leave in the arena. One always fits."""
        unlimited = self.usual.fastest(UNLIMITED)
        assert unlimited is not None
        chosen, cycles = self.usual, float("inf")

        def improves(variant: Variant) -> bool | None:
            """None if it does not fit."""
            nonlocal chosen, cycles
            if (found := variant.fastest(budget_bytes)) is None:
                return None
            if found.plan.cycles >= cycles:
                return False
            chosen, cycles = variant, found.plan.cycles
            return True

        improves(self.usual)
        if cycles <= _WORTH_SPILLING * unlimited.plan.cycles:
            return chosen
        kernels, order = self.usual.problem.kernels, self.usual.problem.order
        improves(self._variant(kernels, order, True))
        spills = spill_order(self.usual.problem, budget_bytes)
        for count in dict.fromkeys(-(-len(spills) * share // 8) for share in (1, 2, 4, 8)):
            fares = improves(self._variant(kernels, order, False, spills[:count]))
            if fares is False and cycles <= _GOOD_ENOUGH * unlimited.plan.cycles:
                break
        return chosen
