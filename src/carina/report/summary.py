"""The one-screen summary. Its last lines keep the wording that build scripts match in Vela's output."""

from collections.abc import Sequence
from typing import Final

from carina.formats.sizes import format_size
from carina.report.model import MemoryUse, OperatorReport, Report, TensorInfo
from carina.report.text import aligned, counted, format_shape, format_time, printable, shortened

MEMORY_LABELS: Final = {
    "Sram": "SRAM",
    "Dram": "DRAM",
    "OnChipFlash": "On-chip Flash",
    "OffChipFlash": "Off-chip Flash",
}

_COSTLIEST: Final = 5
_MOST_CPU_GROUPS: Final = 4


def memories_by_kind(report: Report) -> dict[str, MemoryUse]:
    """As Vela files them: when everything is in one SRAM, the constants count as on-chip flash."""
    return {
        "OnChipFlash" if memory.kind == "Sram" and memory.holds == ("constants",) else memory.kind: memory
        for memory in report.memories
    }


def format_summary(report: Report, tensors: bool = False, every_cpu_operator: bool = False) -> str:
    settings = ", ".join(filter(None, (report.system_config, report.memory_mode, report.optimise)))
    rows = [("Latency", _latency(report)), ("SRAM", _sram(report)), ("Flash", _flash(report))]
    if report.optimise:
        rows.append(("Checked", _checked(report)))
    lines = [printable(f"{report.name} on {report.accelerator} ({settings})"), *aligned(rows, "<<", "  ")]
    if tensors:
        lines += ["", *format_tensors(report.inputs, report.outputs)]
    lines += _costliest(report)
    lines += _on_cpu(report.cpu_operators, every_cpu_operator)
    if report.advice:
        lines += ["", *(f"Hint: {advice}" for advice in report.advice)]
    return "\n".join(lines)


def format_tensors(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> list[str]:
    rows = [
        (f"{role} {index}", shortened(tensor.name, 48), tensor.dtype, format_shape(tensor.shape), _quantisation(tensor))
        for role, tensors in (("Input", inputs), ("Output", outputs))
        for index, tensor in enumerate(tensors)
    ]
    return aligned(rows, "<<<<<", "  ")


def _quantisation(tensor: TensorInfo) -> str:
    if len(tensor.scales) == 1:
        return f"scale {tensor.scales[0]:.9g}, zero point {tensor.zero_points[0]}"
    return f"{len(tensor.scales)} scales" if tensor.scales else ""


def _latency(report: Report) -> str:
    on_cpu = f", and roughly {report.cpu_cycles:,} on the CPU" if report.cpu_cycles else ""
    once = ", counting each branch and each loop's body once" if report.branches else ""
    return f"{format_time(report.latency_seconds)}, estimated: {report.cycles:,} NPU cycles{on_cpu}{once}"


def _sram(report: Report) -> str:
    arena = next(memory for memory in report.memories if "arena" in memory.holds)
    text = f"{format_size(report.sram_bytes)} of {'arena' if 'cache' in arena.holds else 'fast scratch'}"
    if report.prefetch_bytes:
        text += f", or {format_size(report.sram_bytes - report.prefetch_bytes)} without its optional prefetch buffers"
    if "cache" not in arena.holds:
        text += f"; {format_size(report.arena_bytes)} of arena in {MEMORY_LABELS[arena.kind]}"
    return text


def _flash(report: Report) -> str:
    kind = next(memory.kind for memory in report.memories if "constants" in memory.holds)
    parts = f"{format_size(report.constant_bytes)} of constants and {format_size(report.command_bytes)} of commands"
    place = "" if "Flash" in kind else f", read from {MEMORY_LABELS[kind]}"
    return f"{format_size(report.flash_bytes)}, with {parts}{place}"


def _checked(report: Report) -> str:
    if report.verified_tensors is None:
        return "no (--no-verify)"
    if not report.segments:
        return "nothing to check: no operator is on the NPU"
    return f"verified in the simulator: bit-exact on {counted(report.verified_tensors, 'tensor')}, and no hazards"


def _costliest(report: Report) -> list[str]:
    costly = sorted((each for each in report.operators if each.cycles), key=lambda each: -each.cycles)[:_COSTLIEST]
    if len(costly) < 2:
        return []
    rows = [("Costliest operators", "", "cycles", "share", "MAC use", "bound by")]
    rows += [
        (
            f"  {each.position:>4} {shortened(each.kind, 30)}",
            shortened(each.name, 32),
            f"{each.cycles:,}",
            f"{each.cycles / report.total_cycles:.0%}",
            f"{each.utilisation:.0%}" if each.on_npu and each.macs else "",
            each.bound if each.on_npu else "CPU",
        )
        for each in costly
    ]
    return ["", *aligned(rows, "<<>>><")]


def _on_cpu(operators: Sequence[OperatorReport], every: bool) -> list[str]:
    groups: dict[tuple[str, str], list[OperatorReport]] = {}
    for operator in operators:
        groups.setdefault((operator.kind, operator.remedy), []).append(operator)
    ranked = sorted(groups.values(), key=lambda group: -sum(operator.cycles for operator in group))
    shown = ranked if every or not any(operator.reason for operator in operators) else ranked[:_MOST_CPU_GROUPS]
    lines = ["", "On the CPU"] if ranked else []
    for first, *others in shown:
        more = f" and {len(others)} more" if others else ""
        lines.append(printable(f"  {first.kind} at {first.position}{more}{': ' if first.reason else ''}{first.reason}"))
        if first.remedy:
            lines.append(printable(f"    help: {first.remedy}"))
    if hidden := sum(map(len, ranked[len(shown) :])):
        lines.append(f"  and {counted(hidden, 'other operator')}; --show-cpu-operations lists them")
    return lines


def format_vela_lines(report: Report, operators: bool = False, weights: bool = False, cycles: bool = False) -> str:
    def line(label: str, figure: str, unit: str) -> str:
        return f"{label:<40} {figure:>12} {unit}"

    memories = memories_by_kind(report)
    lines = [line("Accelerator clock", f"{report.clock_hz / 1e6:.0f}", "MHz")]
    for kind, label in MEMORY_LABELS.items():
        if kind in memories and memories[kind].used_bytes:
            lines.append(line(f"Total {label} used", f"{memories[kind].used_bytes / 1024:.2f}", "KiB"))
    for place, on_npu in (("CPU", False), ("NPU", True)):
        placed = [each for each in report.operators if each.on_npu == on_npu]
        lines.append(f"{place} operators = {len(placed)} ({len(placed) / max(len(report.operators), 1):.1%})")
        if operators:
            lines += [
                printable(f"   {place}: {each.kind} = {each.name} (outputs {list(each.shape)})") for each in placed
            ]
    if weights:
        lines.append(line("Original Weights Size", f"{report.original_weight_bytes / 1024:.2f}", "KiB"))
        lines.append(line("NPU Encoded Weights Size", f"{report.encoded_weight_bytes / 1024:.2f}", "KiB"))
    lines.append(line("Neural network macs", str(report.macs), "MACs/batch"))
    if cycles:
        lines.append(line("NPU cycles", str(report.cycles), "cycles/batch"))
        for kind, label in MEMORY_LABELS.items():
            busy = memories[kind].busy_cycles if kind in memories else 0
            lines.append(line(f"{label} Access cycles", str(busy), "cycles/batch"))
        lines.append(line("Total cycles", str(report.total_cycles), "cycles/batch"))
        seconds = report.latency_seconds
        rate = f"{1 / seconds if seconds else 0:7.2f} inferences/s"
        lines.append(f"Batch Inference time {1e3 * seconds:20.2f} ms, {rate} (batch size 1)")
    return "\n".join(lines)
