"""Compiles a model for many NPUs and SRAM budgets in parallel, and prints one table. Writes no files."""

import argparse
import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from carina.cli import flags
from carina.cli.console import progress, say, warn
from carina.comparison import FASTEST, Comparison, compare
from carina.formats.sizes import format_size
from carina.report.summary import MEMORY_LABELS
from carina.report.text import aligned, format_time, printable
from carina.targets.accelerators import ACCELERATORS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .tflite or .tosa file")
    add("--accelerator-config", action="append", metavar="NPUS", help="names joined by commas (default: all eleven)")
    add("--sram", action="append", metavar="BUDGETS", help="sizes, 'least' or 'fastest', joined by commas")
    flags.add_system_flags(parser)
    add("--integer-io", action="store_true", help="drop the float conversions at the model's inputs and outputs")
    add("--verify", action="store_true", help="check every build in the simulator")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="compiles at once (default: one for each core)")
    add("--json", action="store_true", help="print the table as JSON")


def run(arguments: argparse.Namespace) -> int:
    if arguments.jobs < 1:
        raise argparse.ArgumentError(None, "--jobs must be at least 1")
    accelerators = _listed(arguments.accelerator_config) or list(ACCELERATORS)
    budgets = _listed(arguments.sram) or [FASTEST]
    with _processes(min(arguments.jobs, len(accelerators) * len(budgets))) as executor, progress() as show:
        comparison = compare(
            arguments.model,
            accelerators,
            sram=budgets,
            **flags.system_keywords(arguments),
            **flags.keywords(arguments, ("integer_io", "verify")),
            executor=executor,
            progress=show,
        )
    if arguments.json:
        say(comparison.to_json())
    else:
        warn(comparison.warnings)
        say(_table(comparison))
    return 0 if any(build.error is None for build in comparison.builds) else 1


def _listed(values: list[str] | None) -> list[str]:
    return [word.strip() for value in values or () for word in value.split(",") if word.strip()]


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    """Ctrl-C reaches only this process, which then stops the others."""
    others = set(multiprocessing.active_children())
    most = 61  # Windows allows no more.
    with ProcessPoolExecutor(min(count, most), None, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as executor:
        try:
            yield executor
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _table(comparison: Comparison) -> str:
    rows = [("NPU", "system", "budget", "latency", "NPU cycles", "SRAM", "DRAM arena", "flash", "on CPU")]
    systems: dict[str, str] = {}
    notes = []
    for build in comparison.builds:
        system = (
            f"{build.system_config}, {build.memory_mode}: {build.clock_hz / 1e6:g} MHz, "
            f"constants in {MEMORY_LABELS[build.constants_in]}, arena in {MEMORY_LABELS[build.arena_in]}"
        )
        letter = systems.setdefault(system, chr(ord("A") + len(systems)))
        budget = format_size(int(build.budget)) if build.budget.isdigit() else build.budget
        if build.error is None:
            figures = (
                *(format_time(build.latency_seconds), f"{build.cycles:,}", format_size(build.sram_bytes)),
                format_size(build.arena_bytes) if build.arena_in == "Dram" else "-",
                *(format_size(build.flash_bytes), str(build.cpu_operators)),
            )
        else:
            figures = ("fails", "-", "-", "-", "-", "-")
            notes.append(printable(f"{build.accelerator}, {budget}: {build.error.splitlines()[0]}"))
        rows.append((build.accelerator, letter, budget, *figures))
    lines = [printable(f"{comparison.name}, estimated"), "", *aligned(rows, "<<>>>>>>>"), ""]
    return "\n".join([*lines, *(printable(f"{letter}: {system}") for system, letter in systems.items()), *notes])
