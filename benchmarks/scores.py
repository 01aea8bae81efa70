"""The tables of docs/performance.md: the scoreboard's figures, with each model's floor and the default build's SRAM.

    python benchmarks/scores.py [FOLDER [VELA_SCORES]]

Needs ../shared and Vela. Every build goes through the command, checks itself, and is scored by the referee.
For a folder other than models/real, first record Vela's side with `scoreboard.py record`.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path.insert(0, str(SHARED / "tools"))

import scoreboard  # noqa: E402

import carina  # noqa: E402

COMPILER = str(Path(sys.executable).with_name("carina"))
FIGURES = [f"{target}.{measure}" for target, measures in scoreboard.MEASURES.items() for measure in measures]
Builds = list[dict[str, int]]


def floor_cycles(model: Path, target: str) -> tuple[int, str]:
    """The multiplies at the peak rate, or the compiled bytes at their memory's bandwidth, whichever is longer."""
    accelerator, system, mode = scoreboard.TARGETS[target]
    compiled = carina.compile(model, accelerator, system_config=system, memory_mode=mode, verify=False)
    report, (npu, memories) = compiled.report, compiled.compilation.target
    fetching = (report.constant_bytes + report.command_bytes) / memories.constants.bytes_per_cycle
    return max((report.macs // npu.accelerator.macs, "m"), (round(fetching), "w"))


def measure(model: Path, vela: dict[str, Builds]) -> tuple[dict[str, float], list[str]]:
    """The model's ratios, and the cells of its row in the table of absolute figures."""
    ratios = {}
    for target, builds in vela.items():
        for name, ratio in scoreboard.ratios(COMPILER, model, target, scoreboard.MEASURES[target], builds).items():
            if isinstance(ratio, str):
                print(f"{model.stem} {target}.{name}: {ratio}", file=sys.stderr)
            else:
                ratios[f"{target}.{name}"] = ratio
    builds = vela["A"]
    usual, least = (scoreboard.build(COMPILER, model, "A", flags) for flags in ("", "--optimise Size"))
    ratios["A.default"] = builds[0]["sram_bytes"] / usual["sram_bytes"]
    floor, cause = floor_cycles(model, "A")
    cycles = min(build["total_cycles"] for build in builds), usual["total_cycles"]
    sizes = builds[0]["sram_bytes"], usual["sram_bytes"], min(b["sram_bytes"] for b in builds), least["sram_bytes"]
    return ratios, [*(f"{count:,}" for count in cycles), f"{floor:,} {cause}", *(f"{size:,}" for size in sizes)]


def table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(cells), "|")
    print()


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else SHARED / "models" / "real"
    scores = scoreboard.read_scores(Path(sys.argv[2]) if sys.argv[2:] else SHARED / "tools" / "vela-scores.tsv")
    models = [model for model in sorted(folder.glob("*.tflite")) if (model.stem, "A") in scores]
    vela = [
        {target: scores[m.stem, target] for target in scoreboard.TARGETS if (m.stem, target) in scores} for m in models
    ]
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(measure, models, vela))

    figures = [name for name in (*FIGURES, "A.default") if any(name in ratios for ratios, _ in results)]
    summary = [["Geomean"], ["Like for like"], ["Worst"]]
    for name in figures:
        found = [(ratios[name], builds[name[0]][0]) for (ratios, _), builds in zip(results, vela) if name in ratios]
        every = [ratio for ratio, _ in found]
        alike = [ratio for ratio, build in found if not build["cpu_operators"]]
        for row, figure in zip(summary, (geometric_mean(every), geometric_mean(alike), min(every))):
            row.append(f"{figure:.2f}")
    rows = [
        [model.stem, *(f"{ratios[name]:.2f}" if name in ratios else "-" for name in figures)]
        for model, (ratios, _) in zip(models, results)
    ]
    table(["", *figures], summary)
    table(["Model", *figures], rows)
    header = ["Model", "Vela's cycles", "Ours", "Floor", "Vela's default SRAM", "Ours", "Vela's least SRAM", "Ours"]
    table(header, [[model.stem, *cells] for model, (_, cells) in zip(models, results)])


if __name__ == "__main__":
    main()
