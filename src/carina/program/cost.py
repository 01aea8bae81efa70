"""What one command costs when it has the NPU to itself."""

from typing import NamedTuple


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

    @property
    def cycles(self) -> float:
        """From start to the end of the work, when nothing hides the pipeline's fill."""
        return self.read_latency + max(self.first_fetch + self.compute, *self.ports)
