"""Schedules a Graph and all that it calls, callees first.

A callee is scheduled with its inputs and outputs in regions of their own, so that it can work on its caller's tensors
where they lie. The rest of its memory is a buffer of the caller's, which is live only during the call.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Final, NamedTuple

from carina.compiler.budget import choose_schedule, over_budget
from carina.compiler.compilation import Levels
from carina.compiler.linking import payloads_of
from carina.compiler.options import Options
from carina.compiler.sources import Lowered, Source
from carina.graph.ir import ControlFlow, Graph
from carina.kernels.ir import Buffer, HostCall, Kernels
from carina.numerics.types import UINT8
from carina.schedule.constants import Pool
from carina.schedule.order import HostTraits
from carina.schedule.scheduler import Scheduled, Scheduler
from carina.targets.family import Target

WORKSPACE_ALIGNMENT: Final = 32  # Of weights in the fast format. A buffer has only 16.


class Callees(NamedTuple):
    main: Graph
    levels: Mapping[Graph, Levels]  # The last output of each HostCall is its workspace.
    pool: Pool

    @property
    def arena_bytes(self) -> int:
        return self.levels[self.main].program.arena_bytes


def schedule_callees(source: Source, target: Target, options: Options) -> Callees:
    """The counterpart of `choose_schedule`."""

    def build(choose: Callable[[Graph, Scheduler], Scheduled]) -> Callees:
        return _build(source, target, options, choose)

    promise, aim = options.sram_bytes, target.system.arena_cache_size
    if target.system.dedicated_sram:  # Nothing stays in it across a call, so each callee has all of it.
        return build(lambda _, scheduler: choose_schedule(scheduler, target.system, options, 0))
    limit = aim if promise is None else promise
    if promise is None and options.optimise == "Performance":
        usual = build(lambda _, scheduler: scheduler.usual())
        if limit is None or usual.arena_bytes <= limit:
            return usual
    least = build(lambda _, scheduler: scheduler.smallest())
    if promise is not None and least.arena_bytes > promise:
        raise over_budget(least.levels[least.main].program, 0, promise)
    if limit is None or least.arena_bytes > limit or (promise is None and options.optimise == "Size"):
        return least

    def with_spare(callee_bytes: int) -> Callees:
        def choose(graph: Graph, scheduler: Scheduler) -> Scheduled:
            budget = limit if graph is least.main else least.levels[graph].program.arena_bytes + callee_bytes
            return scheduler.within(budget) or scheduler.smallest()

        return build(choose)

    # Every callee can have all that is to spare, as a caller grows only by what its largest callee does.
    builds = map(with_spare, (limit - least.arena_bytes, 0))
    return next((found for found in builds if found.arena_bytes <= limit), least)


def _build(
    source: Source, target: Target, options: Options, choose: Callable[[Graph, Scheduler], Scheduled]
) -> Callees:
    levels: dict[Graph, Levels] = {}
    pool = Pool()

    def schedule(index: int) -> tuple[Levels, Pool]:
        own = options._replace(separate_io_regions=True, cop_format="COP2") if index else options
        usual = _adapted(source.subgraphs[index], index > 0, levels)
        leans = cache(lambda: [_adapted(form, index > 0, levels) for form in source.lean(index)])

        def lean_kernels() -> list[Kernels]:
            return [form.kernels for form in leans()]

        # With no traits, calls keep the source's order, which the check relies on.
        scheduler = Scheduler(usual.kernels, lean_kernels, target, own, lambda _: HostTraits(), pool)
        found = choose(source.subgraphs[index].imported, scheduler)
        payloads = payloads_of(found.words, target, own, found.program.fast_scratch_bytes)
        lowered = usual if found.kernels is usual.kernels else next(f for f in leans() if f.kernels is found.kernels)
        return Levels(*lowered, found.program, found.streams, payloads), found.pool

    for index in reversed(range(len(source.subgraphs))):
        levels[source.subgraphs[index].imported], pool = schedule(index)
    return Callees(source.subgraphs[0].imported, levels, pool)


def _adapted(lowered: Lowered, is_callee: bool, levels: Mapping[Graph, Levels]) -> Lowered:
    """Gives each call its workspace. A loop's states become outputs too, so that they lie in the loop's results."""
    imported, rewritten, kernels = lowered
    steps = tuple(_with_workspace(step, levels) if isinstance(step, HostCall) else step for step in kernels.steps)
    kernels = replace(kernels, steps=steps)
    if is_callee:
        imported = replace(imported, outputs=(*imported.outputs, *(state.after for state in imported.states)))
        kernels = replace(kernels, outputs=(*kernels.outputs, *(state.buffer for state in kernels.states)))
    return Lowered(imported, rewritten, kernels)


def _with_workspace(call: HostCall, levels: Mapping[Graph, Levels]) -> HostCall:
    """It is never empty, as the job that tests the condition writes there."""
    assert isinstance(call.node, ControlFlow)
    size_bytes = max(levels[callee].program.arena_bytes for callee in call.node.callees) + WORKSPACE_ALIGNMENT - 16
    return replace(call, outputs=(*call.outputs, Buffer((1, 1, size_bytes), UINT8, f"inside {call.node.origin.name}")))
