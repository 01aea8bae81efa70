"""What a user could change for the better. Every figure comes from a real compile."""

from collections.abc import Sequence
from typing import Final

from carina.compiler.compilation import Compilation
from carina.formats.sizes import format_size
from carina.formats.tflite import Model
from carina.formats.tflite_edit import with_integer_io
from carina.report.channel_advice import channel_advice
from carina.report.model import Report

_WORTH_SAYING: Final = 0.05


def advise(report: Report, compilation: Compilation, others: Sequence[Report]) -> tuple[str, ...]:
    sram = [_trade(report, other) for other in others]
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


def _trade(report: Report, other: Report) -> str | None:
    extra_bytes, slower = other.sram_bytes - report.sram_bytes, other.total_cycles / max(report.total_cycles, 1) - 1
    if extra_bytes > 0 and -slower >= _WORTH_SAYING:
        return (
            f"{format_size(extra_bytes)} more SRAM saves {-slower:.0%} of the time (--optimise Performance, no --sram)"
        )
    if -extra_bytes >= 2 * _WORTH_SAYING * report.sram_bytes > 0 and other.optimise == "Size":
        return f"--optimise Size needs {format_size(other.sram_bytes)} of SRAM, and {max(slower, 0):.0%} more time"
    return None
