"""Takes a plan as far as knowing its size: encodes its weights, times its transfers, and allocates."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from carina.numerics.types import Array
from carina.schedule.constants import Encoder, Pool
from carina.schedule.loads import Feeding, Load, feed, load_tables
from carina.schedule.memory import Liveness, Memory
from carina.schedule.outline import outline
from carina.schedule.plan import Plan
from carina.schedule.prefetch import Prefetched, Prefetcher
from carina.schedule.problem import Problem
from carina.schedule.stripes import Sequenced, sequence


class Draft(NamedTuple):
    problem: Problem
    plan: Plan
    sequenced: Sequenced
    feeding: Feeding
    table_sources: list[tuple[int, ...]]
    tables: list[Load]
    prefetched: Prefetched
    memory: Memory
    pool: Pool
    needed_bytes: int  # The most SRAM that would be live without prefetching.

    @property
    def sram_bytes(self) -> int:
        return self.memory.sizes[self.problem.sram]

    @property
    def least_cycles(self) -> float:
        """Well under what the timeline will give, as jobs run one after another. Prices are for typical stripes."""
        return 0.9 * sum(piece.price.work for piece in self.sequenced.pieces if piece.price)

    def excess_bytes(self) -> Array:
        """For each step, how far the allocation around its group passes the budget."""
        groups = self.plan.groups
        crowding = np.maximum.reduceat(self.memory.crowding, [times.start for times in self.sequenced.group_times])
        excess = np.maximum(crowding - self.plan.budget_bytes, 0)
        return np.repeat(excess, [group.last - group.first + 1 for group in groups])


class Drafter(NamedTuple):
    encoder: Encoder
    pool: Pool  # What other subgraphs have put among the constants.
    alignment: int

    def draft(self, problem: Problem, plan: Plan, margins: Array, effort: int) -> Draft:
        """Prefetching keeps `margins` short of the budget at each step. `effort` is the allocator's."""
        pool = self.pool.copy()
        rough = outline(problem, plan, effort // 2)
        sequenced = sequence(problem, plan, rough.upwards)
        feeding = feed(problem, plan, sequenced, self.encoder, pool)
        table_sources, tables = load_tables(problem, sequenced, pool)
        liveness = Liveness(problem, sequenced)
        needed = liveness.sram_bytes()
        for load in feeding.loads:
            needed[load.first : load.last + 1] += load.size_bytes

        room = plan.budget_bytes - margins[[piece.position for piece in sequenced.pieces]] - needed
        prefetcher = Prefetcher(problem.pricer.target, feeding.loads, tables, room)
        begin = 0
        for on_host, run in groupby((piece.price for piece in sequenced.pieces), lambda price: price is None):
            spare = [price.work + price.latency / 2 - price.flash if price else 0 for price in run]
            if not on_host:
                prefetcher.plan(begin, spare)
            begin += len(spare)
        memory = liveness.place(feeding.loads, prefetcher.result, rough, self.alignment, plan.budget_bytes, effort)
        needed_bytes = int(needed.max(initial=problem.edge_bytes))
        return Draft(
            problem, plan, sequenced, feeding, table_sources, tables, prefetcher.result, memory, pool, needed_bytes
        )
