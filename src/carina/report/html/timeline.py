"""The timeline picture. It is drawn by columns of equal time, so its size does not grow with the number of jobs."""

from collections.abc import Sequence
from itertools import groupby
from typing import Final, NamedTuple, get_args

import numpy as np

from carina.numerics.types import Array
from carina.program.cost import Bound
from carina.report.html.axes import PLOT_WIDTH, Tick, area_path, time_ticks
from carina.report.model import Activity, Report

BOUNDS: Final[tuple[Bound, ...]] = get_args(Bound)
_OPERATOR_HEIGHT: Final = 22
_GAP: Final = 8
_NARROW: Final = 24  # Columns. Neighbours that are too narrow for a label form groups that are wide enough for one.
_GROUP: Final = 56


class Layer(NamedTuple):
    style: str
    path: str


class Lane(NamedTuple):
    name: str
    top: int
    height: int
    share: float  # Of all the time.
    layers: list[Layer]  # From the back.


class Stretch(NamedTuple):
    """Columns in which one source operator runs, or several take turns."""

    x: int
    width: int
    operators: list[int]  # Indexes into Report.operators, rising.


class TimelineChart(NamedTuple):
    stretches: list[Stretch]
    lanes: list[Lane]
    height: int
    ticks: list[Tick]
    shares: dict[str, float]  # Of all the time, by bound.


def steps_of(report: Report) -> list[Activity]:
    """NPU jobs and CPU operators, which never overlap."""
    return [activity for activity in report.timeline if activity.engine != "dma"]


def _spread(spans: Sequence[tuple[int, int]], edges: Array, levels: Array | float = 1) -> Array:
    """For each column, the mean of a level that holds during each span and is 0 between them."""
    if not spans:
        return np.zeros(len(edges) - 1)
    times = np.array(spans, np.float64)
    amounts = (times[:, 1] - times[:, 0]) * levels
    totals = np.cumsum(amounts)
    reached = np.interp(edges, times.ravel(), np.column_stack([totals - amounts, totals]).ravel())
    means: Array = np.diff(reached) / edges[1]
    return means


def _stretches(steps: Sequence[Activity], edges: Array) -> list[Stretch]:
    # The wait before a step is that step's, as in the table.
    ends = np.array([step.end for step in steps])
    owners = np.minimum(ends.searchsorted((edges[:-1] + edges[1:]) / 2), len(steps) - 1).tolist()
    runs = [(operator, len(list(columns))) for operator, columns in groupby(steps[owner].operator for owner in owners)]
    # The stripes of a cascade take turns, so its operators stay together up to the last turn of any of them.
    last_turns = {operator: number for number, (operator, _) in enumerate(runs)}
    stretches, members, x, width, until = [], set[int](), 0, 0, 0
    for number, (operator, columns) in enumerate(runs):
        members.add(operator)
        width, until = width + columns, max(until, last_turns[operator])
        next_is_narrow = number + 1 < len(runs) and runs[number + 1][1] < _NARROW
        if number >= until and not (width < _GROUP and columns < _NARROW and next_is_narrow):
            stretches.append(Stretch(x, width, sorted(members)))
            members, x, width = set(), x + width, 0
    return stretches


def timeline_chart(report: Report) -> TimelineChart | None:
    if not (steps := steps_of(report)):
        return None
    cycles = max(1, report.total_cycles)
    edges = np.linspace(0, cycles, PLOT_WIDTH + 1)
    spans: dict[str, list[tuple[int, int]]] = {name: [] for name in (*BOUNDS, "cpu", "dma")}
    for activity in report.timeline:
        spans[activity.bound or activity.engine].append((activity.start, activity.end))
    busy = {name: _spread(found, edges) for name, found in spans.items()}
    ends = [step.end for step in steps]
    utilisations = np.array([report.operators[step.operator].utilisation for step in steps])

    contents = [("CPU", 18, {"cpu": busy["cpu"]})] if spans["cpu"] else []
    contents += [
        ("NPU", 64, {bound: busy[bound] for bound in BOUNDS}),
        ("DMA", 26, {"dma": busy["dma"]}),
        ("MAC use", 44, {"use": _spread(list(zip([0, *ends], ends)), edges, utilisations)}),
    ]
    lanes, top = [], _OPERATOR_HEIGHT + _GAP
    for name, height, parts in contents:
        stacked = np.minimum(np.cumsum(list(parts.values()), axis=0), 1)
        layers = [Layer(style, area_path(level * height, top + height)) for style, level in zip(parts, stacked)]
        lanes.append(Lane(name, top, height, float(stacked[-1].mean()), layers[::-1]))
        top += height + _GAP
    return TimelineChart(
        _stretches(steps, edges),
        lanes,
        top - _GAP,
        time_ticks(cycles, report.clock_hz, lambda time: time * PLOT_WIDTH / cycles),
        {bound: float(busy[bound].mean()) for bound in BOUNDS},
    )
