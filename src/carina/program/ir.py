"""One subgraph, scheduled and addressed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from carina.graph.ir import Origin
from carina.kernels.ir import Buffer, HostCall, Kernel
from carina.program.commands import Command, Job


class Part(NamedTuple):
    """The share of a kernel that a job computes, or that a transfer fetches for."""

    kernel: Kernel
    rows: range
    columns: range
    channels: range


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """A run of NPU work between host calls: one command stream."""

    commands: tuple[Command, ...]  # Waits included.
    parts: tuple[Part | None, ...]  # For each command; None for a wait.
    inputs: tuple[Buffer, ...]  # Read here and written before, outside the segment.
    outputs: tuple[Buffer, ...]  # Written here and read after.
    states: tuple[Buffer, ...]


class Placement(NamedTuple):
    """A piece of memory over time. A tensor that grows or is consumed by rows has several."""

    name: str
    purpose: Literal["input", "output", "state", "feature map", "ring", "weights", "prefetch", "subgraph"]
    region: int
    address: int
    size_bytes: int
    first: int  # Jobs and host calls, counted together through the subgraph; half-open.
    last: int


class Point(NamedTuple):
    """One point of the SRAM/cycles front, with the NPU's cycles by the timeline."""

    sram_bytes: int
    cycles: int


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    steps: tuple[Segment | HostCall, ...]
    addresses: Mapping[Buffer, int]  # Of every buffer that is seen outside one segment.
    arena_bytes: int
    fast_scratch_bytes: int
    prefetch_bytes: int  # SRAM that only optional prefetch buffers need.
    bound_bytes: int  # The most SRAM that is live at once; no allocator can do better on this schedule.
    placements: tuple[Placement, ...]
    front: tuple[Point, ...]

    def origin_at(self, time: int) -> Origin | None:
        """The source operator at work at a time as placements count it."""
        origins: list[Origin] = []
        for step in self.steps:
            if isinstance(step, HostCall):
                origins.append(step.node.origin)
            else:
                jobs = zip(step.commands, step.parts)
                origins += [part.kernel.origin for command, part in jobs if part and isinstance(command, Job)]
        return origins[time] if time < len(origins) else None
