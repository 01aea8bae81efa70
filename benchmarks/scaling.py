"""How a verified compile's time and memory grow with the size of a model.

    python benchmarks/scaling.py [FAMILY ...]

Run it from the checkout. Each compile is a process of its own; the exponent is between the last two sizes.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.tflite_builder import Net  # noqa: E402


def chain(operators: int) -> bytes:
    net = Net()
    x = net.input((1, 16, 16, 16))
    for index in range(operators):
        x = net.depthwise(x, 3, scale=0.05) if index % 2 else net.conv(x, 16, 1, scale=0.05)
    return bytes(net.build(x))


def fan(operators: int) -> bytes:
    net = Net()
    x = net.input((1, 8, 8, 16))
    branches = [net.depthwise(x, 3, scale=0.05, zero=0) for _ in range(operators // 2)]
    total = branches[0]
    for branch in branches[1:]:
        total = net.binary("ADD", total, branch, scale=0.1)
    return bytes(net.build(total))


def outputs(operators: int) -> bytes:
    net = Net()
    x = net.input((1, 4, 4, 16))
    return bytes(net.build(*(net.depthwise(x, 3) for _ in range(operators))))


def residual(operators: int) -> bytes:
    net = Net()
    x = net.input((1, 16, 16, 16))
    for _ in range(operators // 4):
        inner = net.conv(net.depthwise(net.conv(x, 48, 1, scale=0.05), 3, scale=0.05), 16, 1, scale=0.05)
        x = net.binary("ADD", x, inner, scale=0.07)
    return bytes(net.build(x))


def lstm(steps: int) -> bytes:
    net = Net()
    return bytes(net.build(net.lstm(net.input((1, steps, 32)), 32)))


def weights(kilobytes: int) -> bytes:
    net = Net()
    width = math.isqrt(kilobytes * 1000 // 4)
    x = net.input((1, width))
    for _ in range(4):
        x = net.dense(x, width)
    return bytes(net.build(x))


def image(side: int) -> bytes:
    net = Net()
    x = net.conv(net.input((1, side, side, 3)), 16, 3, 2, activation="RELU")
    x = net.conv(net.depthwise(x, 3), 16, 1)
    return bytes(net.build(net.conv(net.pool("MAX_POOL_2D", x, 2), 8, 3, 2)))


# The builder, its sizes, and the power of the size that the work has.
FAMILIES: dict[str, tuple[Callable[[int], bytes], tuple[int, ...], int]] = {
    **{build.__name__: (build, (100, 1000, 10_000), 1) for build in (chain, fan, outputs, residual)},
    "lstm": (lstm, (10, 100, 1000), 1),
    "weights": (weights, (500, 5000, 50_000), 1),
    "image": (image, (256, 1024, 4096), 2),
}


def measure(data: bytes, flags: list[str]) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MiB."""
    with tempfile.TemporaryDirectory() as folder:
        (model := Path(folder, "model.tflite")).write_bytes(data)
        command = [Path(sys.executable).with_name("carina"), model, "--output-dir", folder, *flags]
        start = time.perf_counter()
        # A process that is forked starts with its parent's peak, so a small one in between does the forking.
        script = "import os, sys; print(*os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[1:2], end=' ')"
        script += (
            "; import resource as r; u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_utime + u.ru_stime, u.ru_maxrss)"
        )
        output = subprocess.check_output([sys.executable, "-c", script, *map(os.fspath, command)], text=True)
        status, cpu, kibibytes = output.splitlines()[-1].split()
        if int(status):
            raise SystemExit("the compile failed")
        return time.perf_counter() - start, float(cpu), int(kibibytes) / 1024


def main() -> None:
    names = [name for name in sys.argv[1:] if name in FAMILIES] or list(FAMILIES)
    flags = [flag for flag in sys.argv[1:] if flag not in FAMILIES]
    print(f"{'':10}{'size':>8}{'seconds':>9}{'CPU':>7}{'MiB':>7}   exponents of CPU time and memory")
    for name in names:
        build, sizes, power = FAMILIES[name]
        results = []
        for size in sizes:
            results.append(measure(build(size), flags))
            seconds, cpu, mebibytes = results[-1]
            print(f"{name:10}{size:8}{seconds:9.2f}{cpu:7.2f}{mebibytes:7.0f}", end="\n" * (size != sizes[-1]))
        growth = power * math.log(sizes[-1] / sizes[-2])
        print(*(f"{math.log(last / before) / growth:7.2f}" for before, last in zip(results[-2][1:], results[-1][1:])))


if __name__ == "__main__":
    main()
