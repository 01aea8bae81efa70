"""What is known about a compiled model, as typed values. Every other form of report is made from these."""

from typing import Any, Final, Literal, NamedTuple

REPORT_VERSION: Final = 1  # Of the JSON. A field that is added gets a default, so that older reports still open.


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str  # As NumPy spells it.
    size_bytes: int
    scales: tuple[float, ...]  # Real value = scale * (stored - zero point). Empty if it is not quantised.
    zero_points: tuple[int, ...]


class MemoryUse(NamedTuple):
    """One memory of the system. Traffic is for one inference."""

    kind: str  # Sram, Dram, OnChipFlash or OffChipFlash
    port: int
    holds: tuple[str, ...]  # Any of constants, arena and cache.
    bytes_per_cycle: float
    read_latency: int
    write_latency: int
    used_bytes: int  # Command streams are left out, as in Vela's reports.
    busy_cycles: int
    read_bytes: int
    written_bytes: int
    weight_read_bytes: int  # These two are parts of the two above.
    weight_written_bytes: int


class OperatorReport(NamedTuple):
    """A source operator. In a file that was not compiled just now, each NPU segment counts as one."""

    subgraph: int
    position: int
    kind: str
    name: str
    shape: tuple[int, ...]  # Of its output.
    on_npu: bool
    cycles: int  # With the waits for its data; 0 if it was merged into another. Rough on the CPU.
    macs: int
    utilisation: float = 0  # The share of the NPU's MACs that do its work during its cycles.
    bound: str = ""  # What sets its pace: MACs, weights, output stage or memory.
    jobs: int = 0  # NPU operations.
    busy_cycles: int = 0  # In which the NPU's engines work.
    port_cycles: tuple[int, ...] = (0, 0)
    sram_bytes: int = 0  # The most that is live while it runs.
    weight_bytes: int = 0  # Encoded.
    reason: str = ""  # These two say why it is on the CPU, and what would move it.
    remedy: str = ""


class Activity(NamedTuple):
    """One bar of the timeline, in cycles from the start of the inference."""

    engine: Literal["npu", "dma", "cpu"]
    start: int
    end: int
    operator: int  # An index into Report.operators.
    operation: str  # Such as CONV, "weights" for a transfer, or a CPU operator's kind.
    bound: str = ""


class Allocation(NamedTuple):
    """One rectangle of the memory map."""

    name: str
    purpose: str  # input, output, state, feature map, ring, weights, prefetch or subgraph
    memory: Literal["arena", "cache"]
    address: int
    size_bytes: int
    start: int  # Cycles.
    end: int


class FrontPoint(NamedTuple):
    """A schedule that the search found, with its own estimate of the cycles."""

    sram_bytes: int
    cycles: int


class Report(NamedTuple):
    name: str
    producer: str  # What wrote the compiled file.
    accelerator: str
    system_config: str
    memory_mode: str
    clock_hz: float
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    cycles: int  # On the NPU, estimated.
    cpu_cycles: int  # Rough, and at the NPU's clock.
    sram_bytes: int  # The fast scratch with dedicated SRAM, and otherwise the arena.
    arena_bytes: int  # The planned tensors. TFLite Micro's own records come on top.
    fast_scratch_bytes: int
    flash_bytes: int  # The whole .tflite file, or a raw file's payload and constants.
    constant_bytes: int  # The NPU's and the CPU operators'.
    command_bytes: int
    macs: int
    segments: int
    memories: tuple[MemoryUse, ...]
    operators: tuple[OperatorReport, ...]
    timeline: tuple[Activity, ...]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    branches: int = 0  # In the NPU's streams. With any, `cycles` counts each side and each loop's body once.
    # The rest is known only for a model that was compiled just now.
    optimise: str | None = None
    sram_budget_bytes: int | None = None
    arena_cache_size: int | None = None
    prefetch_bytes: int = 0  # The part of `sram_bytes` that only optional prefetch buffers need.
    bound_bytes: int = 0  # The most SRAM that is live at once.
    original_weight_bytes: int = 0
    encoded_weight_bytes: int = 0
    verified_tensors: int | None = None  # None if the compile was not checked.
    allocations: tuple[Allocation, ...] = ()
    front: tuple[FrontPoint, ...] = ()
    advice: tuple[str, ...] = ()

    @property
    def total_cycles(self) -> int:
        return self.cycles + self.cpu_cycles

    @property
    def latency_seconds(self) -> float:
        return self.total_cycles / self.clock_hz

    @property
    def cpu_operators(self) -> tuple[OperatorReport, ...]:
        return tuple(operator for operator in self.operators if not operator.on_npu)

    def to_json(self) -> str:
        from carina.report.json_format import to_json  # Most compiles need no JSON.

        derived: dict[str, Any] = {"total_cycles": self.total_cycles, "latency_seconds": self.latency_seconds}
        return to_json(self, "carina-report", REPORT_VERSION, derived)

    @staticmethod
    def from_json(text: str | bytes) -> "Report":
        from carina.report.json_format import from_json

        return from_json(Report, text, "carina-report", REPORT_VERSION)

    def summary(self) -> str:
        from carina.report.summary import format_summary  # It builds on this module.

        return format_summary(self)

    def __repr__(self) -> str:
        figures = f"{self.total_cycles:,} cycles, {self.sram_bytes:,} bytes of SRAM, {self.flash_bytes:,} of flash"
        return f"<Report of {self.name!r} on {self.accelerator}: {figures}>"
