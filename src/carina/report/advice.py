"""What a user could change for the better. Every figure comes from this compile."""

from typing import Final

from carina.compiler.compilation import Compilation
from carina.formats.sizes import format_size
from carina.formats.tflite import Model
from carina.formats.tflite_edit import with_integer_io
from carina.report.channel_advice import channel_advice
from carina.report.model import Report

_WORTH_SAYING: Final = 0.05


def advise(report: Report, compilation: Compilation) -> tuple[str, ...]:
    sram = _more_sram(report), _less_sram(report)
    return tuple(filter(None, (_integer_io(report, compilation.source), *sram, channel_advice(report, compilation))))


def _integer_io(report: Report, source: Model) -> str | None:
    if all(tensor.dtype != "float32" for tensor in report.inputs + report.outputs):
        return None
    before, after = source.subgraphs[0], with_integer_io(source).subgraphs[0]
    if not (dropped := len(before.operators) - len(after.operators)):
        return None
    old, new = (sum(each.tensors[n].size_bytes for n in each.inputs + each.outputs) for each in (before, after))
    return (
        f"--integer-io takes {dropped} float conversion{'s' * (dropped > 1)} off the CPU, "
        f"and shrinks the inputs and outputs from {format_size(old)} to {format_size(new)}"
    )


def _own_cycles(report: Report) -> int | None:
    """The search's estimate for this build, since only its own estimates can be compared."""
    return min((point.cycles for point in report.front if point.sram_bytes <= report.sram_bytes), default=None)


def _more_sram(report: Report) -> str | None:
    if not (cycles := _own_cycles(report)):
        return None
    fastest = min(point.cycles for point in report.front)
    point = min(point for point in report.front if point.cycles <= 1.01 * fastest)
    if (saved := 1 - point.cycles / cycles) < _WORTH_SAYING:
        return None
    more = format_size(point.sram_bytes - report.sram_bytes)
    return f"{more} more SRAM saves about {saved:.0%} of the NPU's time (--sram {point.sram_bytes})"


def _less_sram(report: Report) -> str | None:
    if not (cycles := _own_cycles(report)) or report.sram_budget_bytes is not None:
        return None
    point = min(report.front)
    if point.sram_bytes > (1 - 2 * _WORTH_SAYING) * report.sram_bytes:
        return None
    slower = max(0, point.cycles / cycles - 1)
    return f"--optimise Size needs about {format_size(point.sram_bytes)} of SRAM, and {slower:.0%} more NPU time"
