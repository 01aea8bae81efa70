"""What each way of asking for memory means: --optimise, --sram and --arena-cache-size."""

from carina.compiler.options import Options
from carina.errors import OverBudget
from carina.program.commands import SCRATCH
from carina.program.ir import Program
from carina.schedule.planner import UNLIMITED
from carina.schedule.scheduler import Scheduled, Scheduler
from carina.targets.system import System

_NAMED_AT_PEAK = 4


def choose_schedule(scheduler: Scheduler, system: System, options: Options, taken_bytes: int) -> Scheduled:
    """For the main subgraph. `taken_bytes` of the arena belong to the others."""
    target, promise = system.arena_cache_size, options.sram_bytes
    if system.dedicated_sram:
        return scheduler.dedicated(min(size for size in (target, promise, UNLIMITED) if size is not None))
    if promise is not None:
        if found := scheduler.within(promise - taken_bytes):
            return found
        raise over_budget(scheduler.smallest().program, taken_bytes, promise)
    if options.optimise == "Size":
        return scheduler.smallest()
    usual = scheduler.usual()
    if target is None or usual.program.arena_bytes + taken_bytes <= target:
        return usual
    return scheduler.within(target - taken_bytes) or scheduler.smallest()


def over_budget(smallest: Program, taken_bytes: int, budget_bytes: int) -> OverBudget:
    needed = smallest.arena_bytes + taken_bytes
    boxes = [box for box in smallest.placements if box.region == SCRATCH and box.purpose != "prefetch"]
    live = peak = moment = 0
    for time, change in sorted(e for box in boxes for e in ((box.first, box.size_bytes), (box.last, -box.size_bytes))):
        live += change
        if live > peak:
            peak, moment = live, time
    held = sorted((box for box in boxes if box.first <= moment < box.last), key=lambda box: -box.size_bytes)
    parts = [f"{box.size_bytes:,} bytes for {box.purpose} {box.name!r}" for box in held[:_NAMED_AT_PEAK]]
    if rest := sum(box.size_bytes for box in held[_NAMED_AT_PEAK:]) + taken_bytes:
        parts.append(f"{rest:,} bytes for the rest")
    origin = smallest.origin_at(moment)
    return OverBudget(
        f"the smallest schedule found needs {needed:,} bytes of SRAM; the budget is {budget_bytes:,}",
        f"peak: {origin or 'the inputs and outputs'}",
        *(f"      {part}" for part in parts),
        help=f"raise the budget to {needed}, or use a memory mode that keeps feature maps in DRAM",
    )
