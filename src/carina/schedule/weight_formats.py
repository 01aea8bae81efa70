"""Chooses the format of each kernel's weights, where the NPU has more than one."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from carina.kernels.ir import Kernel
from carina.numerics.types import Array
from carina.program.commands import CONSTANTS, Job, Span, Transfer
from carina.targets.family import Target

_FLASH_WORTH = 0.4  # 1% more flash must buy this many percent of the model's time.


class FormatChooser:
    """For one form of a model."""

    def __init__(self, kernels: Sequence[Kernel], target: Target) -> None:
        self._target = target
        self._uses = Counter(id(kernel.weights) for kernel in kernels)
        self._chosen: dict[Hashable, Job] = {}
        sizes = {id(kernel.weights): kernel.weights.size for kernel in kernels if kernel.weights is not None}
        cycles = sum(_rough_cycles(kernel, target.npu.accelerator.macs) for kernel in kernels)
        self._cycles_per_byte = _FLASH_WORTH * cycles / max(1, sum(sizes.values()))

    def choose(self, job: Job, weights: Array) -> Job:
        """`job` is a whole kernel that reads standard weights from SRAM.

        The result has the format in its block, and the size of the weights in that format.
        """
        if (best := self._chosen.get(key := (id(weights), job.shape))) is None:
            npu, system = self._target
            best = job
            if others := list(npu.weight_formats(job, weights, system)):
                standard = job._replace(block=npu.best_block(job, system)[0])
                uses = self._uses[id(weights)]
                best = min(standard, *others, key=lambda each: self._charge(each, uses))
                best = job if best is standard else best
            self._chosen[key] = best
        return best

    def _charge(self, job: Job, uses: int) -> float:
        """The cycles, with the weights coming from the constants once beside the work, and the price of the flash."""
        npu, system = self._target
        cycles, copy = uses * npu.cost(job, system).cycles, job.weights[0]
        if system.constants.kind != system.cache.kind:
            cycles = max(cycles, npu.cost(Transfer(Span(CONSTANTS, 0, copy.size_bytes), copy), system).cycles)
        return cycles + copy.size_bytes * self._cycles_per_byte


def _rough_cycles(kernel: Kernel, macs: int) -> float:
    """The slowest of the output stage, the MAC array and the standard decoders."""
    rows, columns, _ = kernel.shape
    weights = 0 if kernel.weights is None else kernel.weights.size
    return max(64 * math.prod(kernel.shape), max(32, rows * columns) * weights) / macs
