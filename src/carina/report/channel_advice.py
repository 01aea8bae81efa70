"""Finds a layer whose channel count is just past what the NPU takes at once, by costing it with other counts."""

from collections.abc import Iterator
from typing import Final

from carina.compiler.compilation import Compilation
from carina.graph.ops import Conv
from carina.kernels.ir import Kernel
from carina.numerics.types import round_up
from carina.program.arithmetic import WEIGHTED, Operation
from carina.program.commands import FeatureMap, Job, Layout, Span
from carina.program.ir import Segment
from carina.report.model import Report
from carina.report.text import shortened

_GRANULES: Final = (8, 16, 32)
_MOST_DROPPED: Final = 0.25  # Of the channels.
_LEAST_SAVED: Final = 0.02  # Of the NPU's time, beyond what the dropped channels would save anywhere.
_SAME_COST: Final = 1.03


def channel_advice(report: Report, compilation: Compilation) -> str | None:
    costly = {
        (each.subgraph, each.position): each.busy_cycles / report.cycles
        for each in report.operators
        if each.macs and each.busy_cycles > 2 * _LEAST_SAVED * report.cycles
    }
    npu, system = compilation.target
    best, advice = _LEAST_SAVED, None
    for kernel, job, side in _layers(compilation, costly):
        origin, count = kernel.origin, (job.input if side == "input" else job.output).shape[2]
        for granule in _GRANULES:
            fewer, more = count // granule * granule, round_up(count, granule)
            if not (1 - _MOST_DROPPED) * count <= fewer < count:
                continue
            low, now, high = (npu.best_block(_resized(job, side, n), system)[1].cycles for n in (fewer, count, more))
            share = costly[origin.subgraph, origin.position]
            if high <= _SAME_COST * now and (beyond := share * (fewer / count - low / now)) > best:
                best = beyond
                advice = (
                    f"the {count} {side} channels of operator {origin.position}, {origin.kind} "
                    f"'{shortened(origin.name, 32)}', cost as much as {more}; "
                    f"{fewer} would save about {share * (1 - low / now):.0%} of the NPU's time"
                )
    return advice


def _layers(compilation: Compilation, wanted: dict[tuple[int, int], float]) -> Iterator[tuple[Kernel, Job, str]]:
    """A job of each wanted convolution, for each side on which the job has the channels that the source has."""
    for levels in compilation.subgraphs:
        sources = {
            node.origin: node for node in levels.imported.nodes if node.origin[:2] in wanted and isinstance(node, Conv)
        }
        for segment in (step for step in levels.program.steps if sources and isinstance(step, Segment)):
            for job, part in zip(segment.commands, segment.parts):
                if not (part and isinstance(job, Job) and job.operation in WEIGHTED and job.move is None):
                    continue
                if node := sources.pop(part.kernel.origin, None):
                    job = _resized(job, "output", part.kernel.output.shape[2])  # It may have been split.
                    if job.operation is Operation.CONV and job.input.shape[2] == node.input.shape[-1]:
                        yield part.kernel, job, "input"
                    if job.output.shape[2] == node.result.shape[-1]:
                        yield part.kernel, job, "output"


def _resized(job: Job, side: str, channels: int) -> Job:
    before = (job.input if side == "input" else job.output).shape[2]

    def scaled(spans: tuple[Span, ...]) -> tuple[Span, ...]:
        return tuple(span._replace(size_bytes=span.size_bytes * channels // before) for span in spans)

    job = job._replace(weights=scaled(job.weights))
    if side == "input" or job.operation is Operation.DEPTHWISE:
        job = job._replace(input=_with_channels(job.input, channels))
    if side == "output":
        job = job._replace(output=_with_channels(job.output, channels), scales=scaled(job.scales))
    return job


def _with_channels(source: FeatureMap, channels: int) -> FeatureMap:
    rows, columns, before = source.shape
    added_bytes = (channels - before) * source.dtype.itemsize if source.layout == Layout.NHWC else 0
    return source._replace(shape=(rows, columns, channels), column_stride=source.column_stride + added_bytes)
