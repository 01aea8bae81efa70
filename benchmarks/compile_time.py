"""Whole-process compile times of Carina and Vela, taken in turns in one run.

    make benchmark
    python benchmarks/compile_time.py [MODEL_OR_FOLDER ...]

Use an environment with installed wheels of both. The default is ../shared/models/real, or the example without it,
and two generated models: 25 MB of weights, and 1,000 operators. Each figure is the best of three.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import scaling

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
COMMANDS = {"Vela": [BIN / "vela"], "--no-verify": [BIN / "carina", "--no-verify"], "verified": [BIN / "carina"]}
ROUNDS = 3


def best_seconds(model: Path, folder: str) -> dict[str, float] | None:
    """None if either compiler fails."""
    best = dict.fromkeys(COMMANDS, float("inf"))
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    for _ in range(ROUNDS):
        for name, command in COMMANDS.items():
            flags = [model, "--accelerator-config", "ethos-u55-128", "--output-dir", folder]
            start = time.perf_counter()
            if subprocess.run([*command, *flags], capture_output=True, env=environment).returncode:
                print(f"{model.stem:34} fails with {name}")
                return None
            best[name] = min(best[name], time.perf_counter() - start)
    print(f"{model.stem:34}", *(f"{seconds:12.3f}" for seconds in best.values()), flush=True)
    return best


def summarise(rows: list[dict[str, float]]) -> None:
    against_vela = geometric_mean(row["--no-verify"] / row["Vela"] for row in rows)
    checking = geometric_mean(row["verified"] / row["--no-verify"] for row in rows)
    print(f"  --no-verify takes {against_vela:.2f} of Vela's time, and verifying multiplies it by {checking:.2f}\n")


def main() -> None:
    corpus = ROOT.parent / "shared" / "models" / "real"
    given = [Path(path) for path in sys.argv[1:]] or [corpus if corpus.is_dir() else ROOT / "examples"]
    models = [file for path in given for file in (sorted(path.glob("*.tflite")) if path.is_dir() else [path])]
    print(f"{'seconds':34}", *(f"{name:>12}" for name in COMMANDS))
    with tempfile.TemporaryDirectory() as folder:
        summarise([row for model in models if (row := best_seconds(model, folder))])
        if sys.argv[1:]:
            return
        for name, data in (("25_megabytes", scaling.weights(25_000)), ("1000_operators", scaling.residual(1000))):
            (model := Path(folder, f"{name}.tflite")).write_bytes(data)
            if row := best_seconds(model, folder):
                summarise([row])


if __name__ == "__main__":
    main()
