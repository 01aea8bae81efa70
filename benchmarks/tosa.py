"""TOSA beside Vela. Needs tosa-tools in `.venv/tosa`; `models` also needs `../shared`.

python -m benchmarks.tosa models [u55 u65 u85]       cycles, SRAM and flash of ExecuTorch's graphs, by the referee
python -m benchmarks.tosa operators [u55 u65 u85]    the outcome of each of Arm's generated operator cases
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from ethosu.vela import vela

from carina.errors import CarinaError, Unsupported
from tests.support.shared import SHARED, model_paths
from tests.support.tosa_checks import OPERATORS, TARGETS, compiled, simulated
from tests.support.tosa_reference import Case, assert_same, generated_cases


class Score(NamedTuple):
    cycles: int
    sram: int
    flash: int


def by_vela(data: bytes, product: str, *flags: str) -> bytes | None:
    """In a child process, as Vela may end it."""
    accelerator, system, mode = TARGETS[product]
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "graph.tosa"), Path(folder, "graph_vela.tflite")
        source.write_bytes(data)
        options = (
            f"--accelerator-config {accelerator} --config Arm/vela.ini --system-config {system} --memory-mode {mode}"
        )
        if not (child := os.fork()):
            try:
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                vela.main([str(source), "--output-dir", folder, *options.split(), *flags])
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        return result.read_bytes() if result.exists() else None


def models(product: str) -> None:
    sys.path.append(str(SHARED / "tools"))
    from referee import score

    def scored(file: bytes | None) -> Score:
        with tempfile.NamedTemporaryFile(suffix=".tflite") as saved:
            Path(saved.name).write_bytes(file or b"")
            report = score(saved.name, *TARGETS[product][1:])
        return Score(report["total_cycles"], report["sram_bytes"], report["flash_bytes"])

    headings = "cycles", "SRAM, Size", "SRAM, default", "cycles in Vela's SRAM", "flash"
    print(f"{product + ': Vela, Carina, ratio':28}", *(f"{heading:>24}" for heading in headings))
    ratios = []
    for path in model_paths("tosa", "*.tosa"):
        data = path.read_bytes()
        theirs, their_least = (scored(by_vela(data, product, "--optimise", aim)) for aim in ("Performance", "Size"))
        ours, our_least = (scored(compiled(data, product, optimise=aim).data) for aim in ("Performance", "Size"))
        tight = scored(compiled(data, product, sram_bytes=theirs.sram).data)
        pairs = [
            (min(theirs.cycles, their_least.cycles), ours.cycles),
            (min(theirs.sram, their_least.sram), our_least.sram),
            (theirs.sram, ours.sram),
            (theirs.cycles, tight.cycles),
            (theirs.flash, ours.flash),
        ]
        ratios.append([max(a, 1) / max(b, 1) for a, b in pairs])
        print(f"{path.stem:28}", *(f"{a:>9,}{b:>9,}{ratio:>6.2f}" for (a, b), ratio in zip(pairs, ratios[-1])))
    print(f"{'geomean':28}", *(f"{geometric_mean(column):>24.2f}" for column in zip(*ratios)))


def outcome(file: bytes | None, case: Case) -> str:
    if file is None:
        return "refused"
    try:
        assert_same(simulated(file, case.inputs), case.expected())
    except (AssertionError, ValueError, CarinaError):
        return "wrong"
    return "exact"


def operators(product: str) -> None:
    totals: Counter[tuple[str, str]] = Counter()
    for operator in OPERATORS:
        counts: Counter[tuple[str, str]] = Counter()
        for case in generated_cases(operator):
            try:
                ours = outcome(compiled(case.data, product).data, case)
            except Unsupported:
                ours = "refused"
            except CarinaError:
                ours = "failed"
            theirs = outcome(by_vela(case.data, product), case)
            counts.update([("Carina", ours), ("Vela", theirs)])
            if ours != "exact" and (theirs == "exact" or ours != "refused"):
                print(f"  {case.name}: Carina {ours}, Vela {theirs}")
        print(
            product, operator, *(f"{who} {what} {count};" for (who, what), count in sorted(counts.items())), flush=True
        )
        totals += counts
    print(product, "in all:", *(f"{who} {what} {count:,};" for (who, what), count in sorted(totals.items())))


if __name__ == "__main__":
    for name in sys.argv[2:] or TARGETS:
        {"models": models, "operators": operators}[sys.argv[1]](name)
