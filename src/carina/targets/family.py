"""All that shared code may know about an NPU. Each family implements it once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from carina.kernels.capabilities import Capabilities
from carina.kernels.ir import ChannelScales
from carina.numerics.types import Array
from carina.program.commands import CONSTANTS, FAST_SCRATCH, Block, Command, Job, Span, Stream, Transfer
from carina.program.cost import Cost
from carina.targets.accelerators import Accelerator
from carina.targets.system import System


class Npu(ABC):
    accelerator: Accelerator
    capabilities: Capabilities
    max_blockdep: int
    keeps_tables: bool  # Whether table memory survives a job that uses no table.
    has_weight_formats = False

    @abstractmethod
    def encode(self, commands: Sequence[Command]) -> tuple[bytes, tuple[int, ...]]:
        """The command stream with its stop, and the word counts that `Stream.words` describes."""

    def encode_branch(self, target_byte: int, conditional: bool) -> bytes:
        """A jump within a stream, if `capabilities.branches`. It is as long for any target."""
        raise NotImplementedError

    @abstractmethod
    def decode(self, words: bytes) -> Stream: ...

    @abstractmethod
    def disassemble(self, words: bytes) -> list[str]: ...

    @abstractmethod
    def violations(self, command: Job | Transfer) -> list[str]:
        """The hardware's rules that one command breaks, and the unproven features that it uses."""

    @abstractmethod
    def slice_channels(self, job: Job) -> int:
        """Input channels that one block job of a convolution or channel sum takes in."""

    @abstractmethod
    def cost(self, command: Job | Transfer, system: System) -> Cost: ...

    @abstractmethod
    def best_block(self, job: Job, system: System, same_weights: bool = False) -> tuple[Block, Cost]:
        """The fastest legal block. With `same_weights`, the fastest that keeps the weight order of `job.block`."""

    def limited(self, chaining: bool, fast_decoder: bool) -> "Npu":
        """This NPU with the features that are False left unused, if it has them."""
        return self

    def weight_formats(self, job: Job, weights: Array, system: System) -> Iterator[Job]:
        """The job in each other format that may be faster, with its best block and the size of its weights.

        `best_block` keeps the format of the block that it is given.
        """
        return iter(())

    @abstractmethod
    def weight_order(self, job: Job) -> tuple[int, ...]:
        """A key that is equal for two jobs exactly when the same weights give the same streams."""

    @abstractmethod
    def encode_weights(self, job: Job, weights: Array, effort: int) -> tuple[bytes, ...]:
        """A stream for each decoder that has work, from OHWI weights. Effort 0 skips the search for smaller ones."""

    @abstractmethod
    def decode_weights(self, job: Job, weight_streams: Sequence[bytes]) -> Array: ...

    @abstractmethod
    def encode_scales(self, job: Job, scales: ChannelScales) -> tuple[bytes, ...]: ...

    @abstractmethod
    def decode_scales(self, job: Job, scale_streams: Sequence[bytes]) -> ChannelScales: ...


class Target(NamedTuple):
    npu: Npu
    system: System

    @property
    def transfer_pace(self) -> float:
        """Bytes a cycle by DMA from the constants. One channel may be too slow to fill a port of long latency."""
        size_bytes = 1 << 16
        cost = self.npu.cost(Transfer(Span(CONSTANTS, 0, size_bytes), Span(FAST_SCRATCH, 0, size_bytes)), self.system)
        return size_bytes / max(cost.compute, cost.ports[self.system.constants.port])


def npu_for(accelerator: Accelerator) -> Npu:
    # Imported here, as each family builds on this module.
    if accelerator.product == "u85":
        from carina.targets.u85.npu import U85

        return U85(accelerator)
    from carina.targets.u55.npu import U55

    return U55(accelerator)
