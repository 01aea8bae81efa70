"""Vela's debug database: XML tables that lead from an offset in a command stream back to a source operator."""

import csv
from html import escape
from typing import Any

from carina.compiler.compilation import Compilation
from carina.kernels.ir import Kernel
from carina.program.ir import Segment
from carina.report.model import Report
from carina.report.summary import memories_by_kind
from carina.report.tables import csv_text
from carina.report.text import printable


def debug_database(report: Report, compilation: Compilation) -> str:
    """A source operator and its row of `perf` share an id. Each kernel is one row of `optimised`."""
    ids = {(operator.subgraph, operator.position): index for index, operator in enumerate(report.operators, 1)}
    kernels: dict[Kernel, int] = {}
    first_kernels: dict[int, Kernel] = {}
    streams: list[tuple[Any, ...]] = []
    queue: list[tuple[Any, ...]] = []
    for levels in compilation.subgraphs:
        segments = [step for step in levels.program.steps if isinstance(step, Segment)]
        for segment, stream in zip(segments, levels.streams):
            streams.append((len(streams) + 1,))
            words = 0
            for part, count in zip(segment.parts, stream.words):
                words += count
                if part is not None:
                    source = ids[part.kernel.origin[:2]]
                    first_kernels.setdefault(source, part.kernel)
                    kernel = kernels.setdefault(part.kernel, len(kernels) + 1)
                    queue.append((4 * (words - 1), len(streams), kernel, source))

    def taps(kernel: Kernel | None) -> tuple[int, int]:
        return (kernel.window.columns.taps, kernel.window.rows.taps) if kernel else (1, 1)

    def extents(shape: tuple[int, ...]) -> tuple[int, int, int]:
        rows, columns, channels = (1, 1, 1, *shape)[-3:]
        return columns, rows, channels

    memories = memories_by_kind(report)
    geometry = "operator kernel_w kernel_h ofm_w ofm_h ofm_d"
    costs = "staging_usage op_cycles npu_cycles mac_count " + " ".join(f"{kind}_ac" for kind in memories)
    operators = list(enumerate(report.operators, 1))
    tables: dict[str, tuple[str, list[tuple[Any, ...]]]] = {
        "source": (
            f"id {geometry} ext_key",
            [
                (id, each.kind, *taps(first_kernels.get(id)), *extents(each.shape), each.position)
                for id, each in operators
            ],
        ),
        "optimised": (
            f"id source_id {geometry}",
            [
                (id, ids[kernel.origin[:2]], kernel.operation.name, *taps(kernel), *extents(kernel.output.shape))
                for kernel, id in kernels.items()
            ],
        ),
        "cmdstream": ("id", streams),
        "queue": ("offset cmdstream_id optimised_id scheduled_id", queue),
        "group": ("id group_id", [(id, id) for id, _ in operators]),
        "perf": (
            f"id source_id optimised_id operator name {costs}",
            [
                (
                    *(id, id, kernels[first_kernels[id]] if id in first_kernels else 0, each.kind, each.name),
                    *(each.sram_bytes, each.cycles, each.busy_cycles, each.macs),
                    *(each.port_cycles[memory.port] for memory in memories.values()),
                )
                for id, each in operators
            ],
        ),
    }
    lines = ["<?xml version='1.0' encoding='UTF-8'?>", f'<debug source="{escape(printable(report.name))}">']
    for name, (columns, rows) in tables.items():
        text = csv_text([columns.split(), *rows], quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        lines += [f'<table name="{name}">', "<![CDATA[", text.replace("]]>", "]]]]><![CDATA[>") + "]]>", "</table>"]
    return "\n".join([*lines, "</debug>", ""])
