"""Scales, ticks and paths that the charts share. Coordinates are in the units of each picture's view box."""

import math
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from carina.numerics.types import Array

PLOT_WIDTH: Final = 1000
_MOST_TICKS: Final = 7


class Tick(NamedTuple):
    at: float
    label: str


def round_steps(top: float) -> list[float]:
    """0 and the multiples, up to `top`, of a step of 1, 2 or 5 times a power of ten."""
    if top <= 0:
        return [0]
    power = 10.0 ** math.floor(math.log10(top / _MOST_TICKS))
    step = next(factor * power for factor in (1, 2, 5, 10) if top / (factor * power) <= _MOST_TICKS)
    return [index * step for index in range(int(top / step) + 1)]


def time_ticks(cycles: float, clock_hz: float, place: Callable[[float], float]) -> list[Tick]:
    unit, per_second = ("ms", 1e3) if cycles / clock_hz >= 2e-3 else ("µs", 1e6)
    scale = per_second / clock_hz
    return [Tick(round(place(value / scale), 1), f"{value:,g} {unit}") for value in round_steps(cycles * scale)]


def byte_ticks(size_bytes: float, place: Callable[[float], float]) -> list[Tick]:
    unit, scale = ("MiB", 1 << 20) if size_bytes >= 4 << 20 else ("KiB", 1 << 10) if size_bytes >= 4096 else ("B", 1)
    return [Tick(round(place(value * scale), 1), f"{value:,g} {unit}") for value in round_steps(size_bytes / scale)]


def area_path(heights: Array, base: int) -> str:
    """The outline of columns one unit wide that stand on the line y = `base`."""
    tops = base - np.rint(heights).astype(np.int64)
    changes = np.flatnonzero(np.diff(tops, prepend=base))
    outline = "".join(f"H{x}V{y}" for x, y in zip(changes.tolist(), tops[changes].tolist()))
    return f"M0 {base}{outline}H{len(tops)}V{base}Z" if outline else ""
