"""Rough cycles of a kernel, for choosing between forms before anything is scheduled."""

from collections.abc import Hashable, Iterable
from typing import Final

import numpy as np

from carina.kernels.ir import Buffer, Kernel, View
from carina.program.commands import BRICK_CHANNELS, CONSTANTS, SCRATCH, Block, FeatureMap, Follower, Job, Layout, Span
from carina.program.cost import Cost
from carina.schedule.jobs import SCALE_RECORD_BYTES, sram_region
from carina.schedule.views import Place, feature_map, suits_bricks
from carina.targets.family import Target

KERNEL_CYCLES: Final = 60  # Fetching its commands, and the part of its start that no neighbour hides.
_FETCH_SHOWN: Final = 0.5  # Of the time to fetch weights from a slower memory; other work hides the rest.


class Estimator:
    """Takes weights and feature maps to be in SRAM, apart from those that must be in the arena."""

    def __init__(self, target: Target) -> None:
        self._npu, self._system = target
        system = target.system
        self._sram = sram_region(system)
        self._pace = target.transfer_pace
        self._slow = system.constants.kind != system.cache.kind
        self._known: dict[Job, Cost] = {}
        self.in_arena: set[Buffer] = set()

    def is_far(self, buffer: Buffer) -> bool:
        """Whether it must lie in a slower memory than other maps can."""
        return self._sram != SCRATCH and buffer in self.in_arena

    def cycles(self, kernel: Kernel, repeats: int = 1) -> float:
        """For the kernel and others like it that share its weights."""
        weights: tuple[Span, ...] = ()
        scales: tuple[Span, ...] = ()
        if kernel.weights is not None:
            region = self._sram if self._slow else CONSTANTS
            weights = (Span(region, 0, 16 + int(np.count_nonzero(kernel.weights)) + kernel.weights.size // 8),)
            scales = (Span(region, 0, SCALE_RECORD_BYTES * len(kernel.weights)),)
        second = None if kernel.input2 is None else self._map(kernel.input2, False)
        maps = self._map(kernel.input, False), self._map(kernel.output, True)
        job = Job(
            kernel.operation,
            *maps,
            kernel.arithmetic,
            Block(1, 1, 1),
            second,
            kernel.window,
            kernel.upscale,
            weights,
            scales,
            followers=tuple(
                Follower(*link[:3], link.input2 and self._map(link.input2, False)) for link in kernel.followers
            ),
            move=kernel.move,
            resize=kernel.resize,
        )
        if job not in self._known:
            self._known[job] = self._npu.best_block(job, self._system)[1]
        cost, fetched = self._known[job], sum(span.size_bytes for span in weights + scales) / self._pace
        # Equal kernels do not wait for each other, and differ in few registers.
        again = max(cost.compute, *cost.ports) + KERNEL_CYCLES
        return cost.cycles + KERNEL_CYCLES + (repeats - 1) * again + _FETCH_SHOWN * fetched

    def total_cycles(self, steps: Iterable[object]) -> float:
        alike: dict[Hashable, list[Kernel]] = {}
        for step in steps:
            if isinstance(step, Kernel):
                views = [(view.buffer, view.shape) for view in (step.output, step.input)]
                alike.setdefault((id(step.weights), step.operation, step.window, *views), []).append(step)
        return sum(self.cycles(kernels[0], len(kernels)) for kernels in alike.values())

    def _map(self, view: View, written: bool) -> FeatureMap:
        pinned = view.buffer in self.in_arena
        bricks = not pinned and view.buffer.shape[2] >= BRICK_CHANNELS and suits_bricks(view, written)
        return feature_map(view, Place(SCRATCH if pinned else self._sram, Layout(bricks)))._replace(address=0)
