"""What one command costs when it has the NPU to itself."""

from typing import Literal, NamedTuple, TypeAlias

Bound: TypeAlias = Literal["MACs", "weights", "output stage", "memory"]


class Cost(NamedTuple):
    compute: float  # Cycles for which the slowest engine is busy.
    ports: tuple[float, float]  # Cycles for which each memory port is held.
    read_latency: float  # Until the first input byte arrives.
    first_fetch: float  # From then until the first block can start.
    drain: float  # From the end of `compute` until the last byte is written.
    blocks: int
    block_jobs: int
    read_bytes: tuple[int, int]  # By port.
    written_bytes: tuple[int, int]
    mac_cycles: float = 0  # Of the MAC array, with the cycles in which it waits for the weight decoder.
    decoder_cycles: float = 0  # Those of `mac_cycles` that are in blocks whose pace the decoder sets.
    output_cycles: float = 0

    @property
    def cycles(self) -> float:
        """From start to the end of the work, when nothing hides the pipeline's fill."""
        return self.read_latency + max(self.first_fetch + self.compute, *self.ports)

    @property
    def bound(self) -> Bound:
        """What sets the pace. A pipeline that mostly waits out latencies counts as bound by memory."""
        engine = max(self.mac_cycles, self.output_cycles)
        if max(self.ports) > self.compute or 2 * engine < self.compute:
            return "memory"
        if self.output_cycles > self.mac_cycles:
            return "output stage"
        return "weights" if 2 * self.decoder_cycles > self.mac_cycles else "MACs"
