"""The summary and per-layer CSV files, with Vela's columns."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, Final

from carina.report.model import MemoryUse, Report
from carina.report.summary import MEMORY_LABELS, memories_by_kind
from carina.report.text import printable
from carina.targets.accelerators import accelerator_named

_PREFIXES: Final = {"Sram": "sram", "Dram": "dram", "OnChipFlash": "on_chip_flash", "OffChipFlash": "off_chip_flash"}
LAYER_COLUMNS: Final = (
    *("Original Operator", "NNG Operator", "Target", "Staging Usage", "Peak% (Staging)", "Op Cycles"),
    *("Network% (cycles)", "NPU", "SRAM AC", "DRAM AC", "OnFlash AC", "OffFlash AC", "MAC Count", "Network% (MAC)"),
    *("Util% (MAC)", "Name"),
)


def csv_text(rows: Iterable[Sequence[Any]], **dialect: Any) -> str:
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a cell that starts like a formula.
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def summary_csv(report: Report) -> str:
    accelerator = accelerator_named(report.accelerator)
    present = memories_by_kind(report)
    absent = MemoryUse("", 0, (), accelerator.port_bytes, *[0] * 8)
    memories = {prefix: present.get(kind, absent) for kind, prefix in _PREFIXES.items()}
    labels = {area: MEMORY_LABELS[kind] for kind, memory in present.items() for area in memory.holds}
    seconds = report.latency_seconds
    rate = 1 / seconds if seconds else float("nan")
    passes = sum(max(operator.jobs, 1) for operator in report.operators if operator.cycles)
    cache_bytes = report.arena_cache_size
    if cache_bytes is None:
        cache_bytes = 2**32 if accelerator.product == "u55" else 2**40
    row: dict[str, Any] = {
        "experiment": "default",
        "network": report.name,
        "accelerator_configuration": f"Ethos_{accelerator.product.upper()}_{accelerator.macs}",
        "system_config": report.system_config,
        "memory_mode": report.memory_mode,
        "core_clock": float(report.clock_hz),
        "arena_cache_size": cache_bytes / 1024,
        **{f"{name}_bandwidth": each.bytes_per_cycle * report.clock_hz / 2**30 for name, each in memories.items()},
        "weights_storage_area": labels["constants"],
        "feature_map_storage_area": labels["arena"],
        "inferences_per_second": rate,
        "batch_size": 1,
        "inference_time": seconds,
        "passes_before_fusing": passes,
        "passes_after_fusing": passes,
        **{f"{name}_memory_used": memory.used_bytes / 1024 for name, memory in memories.items()},
        "total_original_weights": report.original_weight_bytes,
        "total_npu_encoded_weights": report.encoded_weight_bytes,
    }
    for name, memory in memories.items():
        # What else is read from the memory that holds only constants is scales, tables and commands.
        other_reads = 0 if memory.holds == ("constants",) else memory.read_bytes - memory.weight_read_bytes
        row[f"{name}_feature_map_read_bytes"] = other_reads
        row[f"{name}_feature_map_write_bytes"] = memory.written_bytes - memory.weight_written_bytes
        row[f"{name}_weight_read_bytes"] = memory.weight_read_bytes
        row[f"{name}_weight_write_bytes"] = memory.weight_written_bytes
        row[f"{name}_total_bytes"] = memory.read_bytes + memory.written_bytes
    row |= {"nn_macs": report.macs, "nn_tops": 2 * report.macs * rate / 1e12, "cycles_npu": report.cycles}
    row |= {f"cycles_{name}_access": memory.busy_cycles for name, memory in memories.items()}
    row["cycles_total"] = report.total_cycles
    return csv_text([list(row), list(row.values())])


def layer_rows(report: Report) -> list[tuple[Any, ...]]:
    ports = {kind: memory.port for kind, memory in memories_by_kind(report).items()}

    def percent(part: float, whole: float) -> float:
        return 100 * part / whole if whole else 0.0

    return [
        (
            operator.kind,
            operator.kind if operator.on_npu else "Passthrough",
            "NPU" if operator.on_npu else "CPU",
            operator.sram_bytes,
            percent(operator.sram_bytes, report.sram_bytes),
            operator.cycles,
            percent(operator.cycles, report.total_cycles),
            operator.busy_cycles,
            *(operator.port_cycles[ports[kind]] if kind in ports else 0 for kind in _PREFIXES),
            operator.macs,
            percent(operator.macs, report.macs),
            100.0 * operator.utilisation,
            operator.name,
        )
        for operator in report.operators
    ]


def per_layer_csv(report: Report) -> str:
    return csv_text([LAYER_COLUMNS, *layer_rows(report)])
