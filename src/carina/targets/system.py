"""The memories around an NPU, as one system config and one memory mode describe them."""

from typing import NamedTuple

from carina.program.commands import CONSTANTS, FAST_SCRATCH


class Memory(NamedTuple):
    kind: str  # Sram, Dram, OnChipFlash or OffChipFlash
    port: int  # 0 or 1. Memories on one port share its bandwidth.
    bytes_per_cycle: float  # Reads and writes together.
    beat_bytes: int
    read_latency: int
    write_latency: int
    least_read_bytes: float  # A shorter run holds the port for as long as this many bytes do.
    least_write_bytes: float


class System(NamedTuple):
    name: str
    memory_mode: str
    clock_hz: float
    constants: Memory  # When everything is in one SRAM, the constants come through the other port.
    arena: Memory
    cache: Memory
    arena_cache_size: int | None
    warnings: tuple[str, ...] = ()  # About the configuration that it was read from.

    @property
    def dedicated_sram(self) -> bool:
        """Whether there is a fast scratch region apart from the arena."""
        return self.cache != self.arena

    def memory(self, region: int) -> Memory:
        return self.constants if region == CONSTANTS else self.cache if region == FAST_SCRATCH else self.arena
