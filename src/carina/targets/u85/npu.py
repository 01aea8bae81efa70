"""The Ethos-U85 behind the family interface."""

from collections.abc import Iterator, Sequence

from carina.kernels.ir import ChannelScales
from carina.numerics.types import Array
from carina.program.arithmetic import INDEXING
from carina.program.commands import Block, Command, Job, Stream, Transfer
from carina.program.cost import Cost
from carina.program.indexing import as_issued
from carina.targets.accelerators import Accelerator
from carina.targets.family import Npu
from carina.targets.system import System
from carina.targets.u85 import blocks, decoder, encoder, formats, registers, rules, streams, timing
from carina.targets.u85.config import capabilities_of


class U85(Npu):
    max_blockdep = 7
    keeps_tables = True
    has_weight_formats = True

    def __init__(self, accelerator: Accelerator, chaining: bool = True, fast_decoder: bool = True) -> None:
        self.accelerator = accelerator
        self.macs = accelerator.macs
        self.capabilities = capabilities_of(self.macs)
        self.fast_decoder = fast_decoder
        if not chaining:
            self.capabilities = self.capabilities._replace(most_chain_members=1)

    def limited(self, chaining: bool, fast_decoder: bool) -> Npu:
        return U85(self.accelerator, chaining, fast_decoder)

    def encode(self, commands: Sequence[Command]) -> tuple[bytes, tuple[int, ...]]:
        return encoder.encode(commands, self.macs)

    def encode_branch(self, target_byte: int, conditional: bool) -> bytes:
        return registers.BRANCH.write(target_byte, conditional)[1]

    def decode(self, words: bytes) -> Stream:
        return decoder.decode(words, self.macs)

    def disassemble(self, words: bytes) -> list[str]:
        return decoder.disassemble(words)

    def violations(self, command: Job | Transfer) -> list[str]:
        return rules.violations(command, self.macs)

    def slice_channels(self, job: Job) -> int:
        return blocks.slice_channels(job, self.macs)

    def cost(self, command: Job | Transfer, system: System) -> Cost:
        return timing.cost(as_issued(command) if isinstance(command, Job) else command, self.macs, system)

    def best_block(self, job: Job, system: System, same_weights: bool = False) -> tuple[Block, Cost]:
        if job.operation in INDEXING:
            return job.block, self.cost(job, system)
        return timing.best_block(job, self.macs, system, same_weights)

    def weight_formats(self, job: Job, weights: Array, system: System) -> Iterator[Job]:
        others = formats.weight_formats(job, weights, self.macs, system)
        return (other for other in others if self.fast_decoder or not other.block.fast_weights)

    def weight_order(self, job: Job) -> tuple[int, ...]:
        return streams.weight_order(job, self.macs)

    def encode_weights(self, job: Job, weights: Array, effort: int) -> tuple[bytes, ...]:
        return streams.encode_weights(job, weights, self.macs, effort)

    def decode_weights(self, job: Job, weight_streams: Sequence[bytes]) -> Array:
        return streams.decode_weights(job, weight_streams, self.macs)

    def encode_scales(self, job: Job, scales: ChannelScales) -> tuple[bytes, ...]:
        return streams.encode_scales(job, scales)

    def decode_scales(self, job: Job, scale_streams: Sequence[bytes]) -> ChannelScales:
        return streams.decode_scales(job, scale_streams)
