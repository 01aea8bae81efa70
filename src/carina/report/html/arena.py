"""The map of one memory: address against time, and what fills it at its fullest."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from carina.numerics.types import Array
from carina.report.html.axes import PLOT_WIDTH, Tick, byte_ticks
from carina.report.html.timeline import steps_of
from carina.report.model import Activity, Allocation, OperatorReport, Report

HEIGHT: Final = 280
_MOST_NAMED: Final = 1500  # Smaller boxes are drawn too, but share one path and have no tooltip.
_PEAK_CANDIDATES: Final = 32


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    allocation: Allocation


class Holding(NamedTuple):
    name: str
    purpose: str
    size_bytes: int


class Peak(NamedTuple):
    x: float
    operator: OperatorReport
    size_bytes: int
    holdings: list[Holding]  # Largest first. They add up to more than `size_bytes` where one overwrites another.


class ArenaChart(NamedTuple):
    memory: str  # arena or cache
    size_bytes: int
    boxes: list[Box]
    crumbs: dict[str, str]  # A path for each purpose.
    purposes: list[str]
    ticks: list[Tick]
    peak: Peak


def _covered_bytes(allocations: Sequence[Allocation]) -> int:
    covered = reach = 0
    for start, end in sorted((each.address, each.address + each.size_bytes) for each in allocations):
        covered += max(0, end - max(start, reach))
        reach = max(reach, end)
    return covered


def _peak(report: Report, steps: Sequence[Activity], allocations: Sequence[Allocation], spans: Array) -> Peak:
    """Prefetched weights only borrow memory that is free anyway, so they do not count."""
    sizes = np.array([0 if each.purpose == "prefetch" else each.size_bytes for each in allocations])
    middles = np.array([(step.start + step.end) / 2 for step in steps])
    firsts, lasts, count = middles.searchsorted(spans[:, 0]), middles.searchsorted(spans[:, 1]), len(steps) + 1
    totals = np.cumsum(np.bincount(firsts, sizes, count) - np.bincount(lasts, sizes, count))[:-1]
    live = {
        step: [allocations[i] for i in np.flatnonzero((firsts <= step) & (step < lasts) & (sizes > 0)).tolist()]
        for step in np.argsort(-totals, kind="stable")[:_PEAK_CANDIDATES].tolist()
    }
    fullest = max(live, key=lambda step: _covered_bytes(live[step]))
    pieces: dict[tuple[str, str], list[Allocation]] = {}
    for allocation in live[fullest]:
        pieces.setdefault((allocation.name, allocation.purpose), []).append(allocation)
    return Peak(
        round(middles[fullest] * PLOT_WIDTH / max(1, report.total_cycles), 1),
        report.operators[steps[fullest].operator],
        _covered_bytes(live[fullest]),
        sorted((Holding(*key, _covered_bytes(group)) for key, group in pieces.items()), key=lambda each: -each[2]),
    )


def arena_chart(report: Report, memory: str) -> ArenaChart | None:
    allocations = [each for each in report.allocations if each.memory == memory and each.size_bytes]
    if not allocations:
        return None
    numbers = np.array([(each.address, each.size_bytes, each.start, each.end) for each in allocations], np.int64)
    addresses, sizes, spans = numbers[:, 0], numbers[:, 1], numbers[:, 2:]
    size_bytes = report.fast_scratch_bytes if memory == "cache" else report.arena_bytes
    scale = HEIGHT / max(size_bytes, int((addresses + sizes).max()))
    steps = steps_of(report)
    ends = np.array([0, *(step.end for step in steps)])
    waits_from = ends[ends.searchsorted(spans[:, 0], "right") - 1]  # Memory is held while its first step waits.
    lefts, rights = np.stack([waits_from, spans[:, 1]]) * PLOT_WIDTH / max(1, report.total_cycles)
    widths, heights = np.maximum(rights - lefts, 1), np.maximum(sizes * scale, 1)
    shapes = np.column_stack([lefts, HEIGHT - addresses * scale - heights, widths, heights])

    order = np.argsort(-widths * heights, kind="stable")
    named, rest = order[:_MOST_NAMED], order[_MOST_NAMED:]
    boxes = [Box(x, y, w, h, allocations[i]) for i, (x, y, w, h) in zip(named, shapes[named].round(1).tolist())]
    crumbs: dict[str, dict[str, None]] = {}
    for i, (x, y, w, h) in zip(rest.tolist(), np.rint(shapes[rest]).astype(np.int64).tolist()):
        crumbs.setdefault(allocations[i].purpose, {})[f"M{x} {y}h{w}v{h}h-{w}z"] = None
    return ArenaChart(
        memory,
        size_bytes,
        boxes,
        {purpose: "".join(outlines) for purpose, outlines in crumbs.items()},
        list(dict.fromkeys(each.purpose for each in allocations)),
        byte_ticks(HEIGHT / scale, lambda address: HEIGHT - address * scale),
        _peak(report, steps, allocations, spans),
    )
