"""Takes a plan as far as knowing its size: encodes its weights, times its transfers, and allocates."""

from itertools import groupby
from typing import NamedTuple

from carina.schedule.constants import Encoder, Pool
from carina.schedule.loads import Feeding, Load, feed, load_tables
from carina.schedule.memory import Liveness, Memory
from carina.schedule.plan import Plan
from carina.schedule.prefetch import Prefetched, Prefetcher
from carina.schedule.problem import Problem
from carina.schedule.stripes import Sequenced, sequence


class Draft(NamedTuple):
    problem: Problem
    plan: Plan
    sequenced: Sequenced
    feeding: Feeding
    table_sources: list[int | None]
    tables: list[Load]
    prefetched: Prefetched
    memory: Memory
    pool: Pool
    needed_bytes: int  # The most SRAM that would be live without prefetching.

    @property
    def sram_bytes(self) -> int:
        return self.memory.sizes[self.problem.sram]


class Drafter:
    """Does once for a plan what does not depend on how much is prefetched."""

    def __init__(self, problem: Problem, plan: Plan, encoder: Encoder, pool: Pool, alignment: int) -> None:
        self._problem, self._plan, self._pool, self._alignment = problem, plan, pool.copy(), alignment
        self._sequenced = sequence(problem, plan)
        self._feeding = feed(problem, plan, self._sequenced, encoder, self._pool)
        self._table_sources, self._tables = load_tables(problem, self._sequenced, self._pool)
        self._liveness = Liveness(problem, self._sequenced)
        self._live = self._liveness.sram_bytes()
        needed = self._live.copy()
        for load in self._feeding.loads:
            needed[load.first : load.last + 1] += load.size_bytes
        self.needed_bytes = int(needed.max(initial=problem.edge_bytes))

    def draft(self, prefetch_bytes: int, enough_bytes: int, effort: int) -> Draft:
        """Prefetches while at most `prefetch_bytes` are live. The allocator stops at `enough_bytes` or `effort`."""
        problem, pieces, loads = self._problem, self._sequenced.pieces, self._feeding.loads
        prefetcher = Prefetcher(problem.pricer.target, loads, self._tables, prefetch_bytes - self._live)
        begin = 0
        for on_host, run in groupby((piece.price for piece in pieces), lambda price: price is None):
            spare = [price.work + price.latency / 4 - price.flash if price else 0 for price in run]
            if not on_host:
                prefetcher.plan(begin, spare)
            begin += len(spare)
        memory = self._liveness.place(loads, prefetcher.result, self._alignment, enough_bytes, effort)
        return Draft(
            problem,
            self._plan,
            self._sequenced,
            self._feeding,
            self._table_sources,
            self._tables,
            prefetcher.result,
            memory,
            self._pool,
            self.needed_bytes,
        )
