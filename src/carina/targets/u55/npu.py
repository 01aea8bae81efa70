"""The Ethos-U55 and U65 behind the family interface."""

from collections.abc import Sequence

from carina.kernels.ir import ChannelScales
from carina.numerics.types import Array
from carina.program.commands import Block, Command, Job, Stream, Transfer
from carina.program.cost import Cost
from carina.targets.accelerators import Accelerator
from carina.targets.family import Npu
from carina.targets.system import System
from carina.targets.u55 import decoder, encoder, rules, streams, timing
from carina.targets.u55.capabilities import capabilities_of
from carina.targets.u55.config import CONFIGS


class U55(Npu):
    max_blockdep = 3

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self.config = CONFIGS[accelerator.name]
        self.keeps_tables = self.config.keeps_tables
        self.capabilities = capabilities_of(self.config)

    def encode(self, commands: Sequence[Command]) -> tuple[bytes, tuple[int, ...]]:
        return encoder.encode(commands, self.config)

    def decode(self, words: bytes) -> Stream:
        return decoder.decode(words, self.config)

    def disassemble(self, words: bytes) -> list[str]:
        return decoder.disassemble(words, self.config)

    def violations(self, command: Job | Transfer) -> list[str]:
        return rules.violations(command, self.config)

    def slice_channels(self, job: Job) -> int:
        return 16 if job.block.part_kernel else 32 // job.input.dtype.itemsize

    def cost(self, command: Job | Transfer, system: System) -> Cost:
        return timing.cost(command, self.config, system)

    def best_block(self, job: Job, system: System, same_weights: bool = False) -> tuple[Block, Cost]:
        return timing.best_block(job, self.config, system, same_weights)

    def weight_order(self, job: Job) -> tuple[int, ...]:
        return streams.weight_order(job, self.config)

    def encode_weights(self, job: Job, weights: Array, effort: int) -> tuple[bytes, ...]:
        return streams.encode_weights(job, weights, self.config, effort)

    def decode_weights(self, job: Job, weight_streams: Sequence[bytes]) -> Array:
        return streams.decode_weights(job, weight_streams, self.config)

    def encode_scales(self, job: Job, scales: ChannelScales) -> tuple[bytes, ...]:
        return streams.encode_scales(scales, self.config)

    def decode_scales(self, job: Job, scale_streams: Sequence[bytes]) -> ChannelScales:
        return streams.decode_scales(job, scale_streams, self.config)
