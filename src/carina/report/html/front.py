"""The picture of latency against SRAM: the search's front, and this build."""

from typing import Final, NamedTuple

from carina.report.html.axes import PLOT_WIDTH, Tick, byte_ticks, time_ticks
from carina.report.model import FrontPoint, Report

HEIGHT: Final = 220
_MARGIN: Final = 1.12


class Mark(NamedTuple):
    x: float
    y: float
    point: FrontPoint


class FrontChart(NamedTuple):
    path: str
    marks: list[Mark]
    build: Mark
    sram_ticks: list[Tick]
    time_ticks: list[Tick]


def front_chart(report: Report) -> FrontChart | None:
    """Both axes start at 0, so that distances are honest."""
    front, build, clock_hz = report.front, FrontPoint(report.sram_bytes, report.cycles), report.clock_hz
    if not front or not report.cycles:
        return None
    most_bytes, most_cycles = (_MARGIN * max(1, *values) for values in zip(build, *front))

    def across(sram_bytes: float) -> float:
        return round(sram_bytes * PLOT_WIDTH / most_bytes, 1)

    def down(cycles: float) -> float:
        return round(HEIGHT - cycles * HEIGHT / most_cycles, 1)

    build_mark, *marks = (
        Mark(across(point.sram_bytes), down(point.cycles), point) for point in (build, *sorted(front))
    )
    path = f"M{marks[0].x} {marks[0].y}" + "".join(f"H{mark.x}V{mark.y}" for mark in marks[1:]) + f"H{PLOT_WIDTH}"
    return FrontChart(path, marks, build_mark, byte_ticks(most_bytes, across), time_ticks(most_cycles, clock_hz, down))
