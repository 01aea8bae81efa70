"""Times Carina's two back ends beside TFLite Micro and LiteRT, on one core and in one run.

python benchmarks/runtime.py ../shared/models/real
python benchmarks/runtime.py --dataset ../shared/models/real/kws_dscnn_int8.tflite
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import carina
from carina.runtime.samples import sample
from tests.support import oracle

LEAST_MACS = 1_000_000
OURS = ("cpu", "npu")
PEERS = ("TFLite Micro", "LiteRT reference", "XNNPACK")


def best_milliseconds(runners, inputs, seconds):
    """The least CPU time of each. They take turns, so that a busy spell slows them all."""
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(3):
        for name, run in runners.items():
            spent = 0
            while spent < seconds / 3:
                start = time.process_time()
                run(inputs)
                spent += (taken := time.process_time() - start)
                best[name] = min(best[name], 1000 * taken)
    return best


def time_models(arguments):
    print(f"| Model | M MACs | {' | '.join(OURS + PEERS)} | delegate |\n|---{'|--:' * 7}|")
    rows = []
    for path in sorted(arguments.models.glob("*.tflite")):
        if arguments.only not in path.name:
            continue
        data = path.read_bytes()
        compiled = carina.compile(data, arguments.accelerator, verify=False)
        if compiled.report.macs < LEAST_MACS:
            continue
        source = carina.Interpreter(data)
        inputs = sample(source.inputs)
        default = partial(oracle.LiteRT, resolver=oracle.litert.OpResolverType.AUTO, num_threads=1)
        runners = {
            "cpu": source.run,
            "npu": carina.Interpreter(compiled).run,
            "LiteRT reference": oracle.LiteRT(data).run,
            "XNNPACK": default(data).run,
            "delegate": default(data, experimental_delegates=[carina.delegate()]).run,
        }
        if oracle.micro_survives(data, inputs):
            runners["TFLite Micro"] = oracle.Micro(data).run
        rows.append(row := best_milliseconds(runners, inputs, arguments.seconds))
        cells = (f"{row[name]:.3g}" if name in row else "cannot" for name in (*OURS, *PEERS, "delegate"))
        print(f"| {path.stem} | {compiled.report.macs / 1e6:.1f} | {' | '.join(cells)} |", flush=True)
    print("\nTimes are in ms. Geomean speed, as a multiple of each peer's:")
    for peer in PEERS:
        ratios = [[row[peer] / row[name] for row in rows if peer in row] for name in OURS]
        summary = ", ".join(f"{name} {statistics.geometric_mean(each):.3g}" for name, each in zip(OURS, ratios))
        print(f"  {peer} ({len(ratios[0])} models): {summary}")


def time_dataset(model):
    """Whole processes of `carina run`, on ever more samples."""
    tensor = carina.Interpreter(model).inputs[0]
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 10_000, 100_000):
            with open(path := Path(folder, "inputs.bin"), "wb") as file:
                for seed in range(count // 100):
                    file.write(np.random.default_rng(seed).bytes(100 * tensor.size_bytes))
            # Linux counts the memory of the process that starts a command, so a small one does.
            meter = (
                "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
                "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
            )
            command = [Path(sys.executable).with_name("carina"), "run", model, path, "--output-dir", folder]
            start = time.perf_counter()
            peak_kib = int(subprocess.check_output([sys.executable, "-c", meter, *command]))
            print(f"{count:>7,} samples: {time.perf_counter() - start:5.2f} s, largest process {peak_kib >> 10} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, help="a folder of .tflite files, or one file with --dataset")
    parser.add_argument("--dataset", action="store_true", help="measure the time and memory of `carina run`")
    parser.add_argument("--accelerator", default="ethos-u55-128")
    parser.add_argument("--only", default="", help="only the models whose names hold this")
    parser.add_argument("--seconds", type=float, default=0.15, help="spent on each model and runtime, at least")
    arguments = parser.parse_args()
    time_dataset(arguments.models) if arguments.dataset else time_models(arguments)


if __name__ == "__main__":
    main()
