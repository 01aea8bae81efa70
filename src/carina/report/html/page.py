"""Fills in the page's template."""

from typing import Any, Final

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from carina.formats.sizes import format_size
from carina.report.html import arena, front
from carina.report.html.axes import PLOT_WIDTH
from carina.report.html.timeline import timeline_chart
from carina.report.model import OperatorReport, Report
from carina.report.summary import MEMORY_LABELS
from carina.report.text import counted, format_shape, format_time, printable
from carina.version import VERSION

_SHOWN_ROWS: Final = 200  # Browsers lay out long tables slowly, so the rest wait for a click.
_LETTER_WIDTH: Final = 6.6


def _as_text(value: Any) -> Any:
    """Escaping keeps markup out; this also keeps out control characters and lone surrogates."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _fitted(text: str, width: float) -> str:
    """The end of a name, which says the most, in as many letters as fit."""
    letters = int((width - 6) / _LETTER_WIDTH)
    return text if len(text) <= letters else "…" + text[1 - letters :].lstrip(".") if letters > 5 else ""


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def _cpu_groups(report: Report) -> list[list[OperatorReport]]:
    groups: dict[tuple[str, str, str], list[OperatorReport]] = {}
    for operator in report.cpu_operators:
        groups.setdefault((operator.kind, operator.reason, operator.remedy), []).append(operator)
    return sorted(groups.values(), key=lambda group: -sum(operator.cycles for operator in group))


def render_html(report: Report) -> str:
    """A page that needs no other file and no network."""
    environment = Environment(
        loader=PackageLoader("carina.report.html", "."),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": format_size,
        "time": lambda cycles: format_time(cycles / report.clock_hz),
        "grouped": "{:,}".format,
        "percent": _percent,
        "shape": format_shape,
        "counted": counted,
        "fitted": _fitted,
        "style": lambda name: name.lower().replace(" ", "-"),
        "place": lambda each: f"{each.subgraph}.{each.position}" if each.subgraph else str(each.position),
    }
    return environment.get_template("page.jinja").render(
        report=report,
        version=VERSION,
        total=max(1, report.total_cycles),
        timeline=timeline_chart(report),
        arenas=[chart for memory in ("cache", "arena") if (chart := arena.arena_chart(report, memory))],
        front=front.front_chart(report),
        ranked=sorted(enumerate(report.operators), key=lambda pair: -pair[1].cycles),
        cpu_groups=_cpu_groups(report),
        memory_labels=MEMORY_LABELS,
        homes={area: MEMORY_LABELS[memory.kind] for memory in report.memories for area in memory.holds},
        width=PLOT_WIDTH,
        arena_height=arena.HEIGHT,
        front_height=front.HEIGHT,
        shown_rows=_SHOWN_ROWS,
    )
