"""Rough cycles of a kernel, for choosing between forms before anything is scheduled."""

from collections.abc import Hashable
from typing import Final

import numpy as np

from carina.kernels.ir import Kernel, View
from carina.program.commands import BRICK_CHANNELS, CONSTANTS, SCRATCH, Block, FeatureMap, Job, Layout, Span
from carina.schedule.jobs import SCALE_RECORD_BYTES
from carina.schedule.views import Place, feature_map, suits_bricks
from carina.targets.family import Npu
from carina.targets.system import Memory, System

KERNEL_CYCLES: Final = 60  # Fetching its commands, and the part of its start that no neighbour hides.
_FETCH_CYCLES_PER_BYTE: Final = 0.5  # Weights must come from flash once, mostly behind other work.


class Estimator:
    """Takes every map to be in an ordinary SRAM, so that a model lowers alike for all memory modes."""

    def __init__(self, npu: Npu) -> None:
        self._npu = npu
        beat = npu.accelerator.port_bytes
        sram = Memory("Sram", 0, beat, beat, 32, 32, 32, 32)
        self._system = System("", "", 1, sram._replace(port=1), sram, sram, None)
        self._known: dict[Hashable, float] = {}

    def cycles(self, kernel: Kernel, repeats: int = 1) -> float:
        """For the kernel and others like it that share its weights."""
        weights: tuple[Span, ...] = ()
        scales: tuple[Span, ...] = ()
        if kernel.weights is not None:
            weights = (Span(CONSTANTS, 0, 16 + int(np.count_nonzero(kernel.weights)) + kernel.weights.size // 8),)
            scales = (Span(CONSTANTS, 0, SCALE_RECORD_BYTES * len(kernel.weights)),)
        second = None if kernel.input2 is None else _map(kernel.input2, False)
        maps = _map(kernel.input, False), _map(kernel.output, True)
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
        )
        if job not in self._known:
            self._known[job] = self._npu.best_block(job, self._system)[1].cycles + KERNEL_CYCLES
        return self._known[job] * repeats + _FETCH_CYCLES_PER_BYTE * sum(span.size_bytes for span in weights + scales)


def _map(view: View, written: bool) -> FeatureMap:
    bricks = view.buffer.shape[2] >= BRICK_CHANNELS and suits_bricks(view, written)
    return feature_map(view, Place(SCRATCH, Layout(bricks)))._replace(address=0)
