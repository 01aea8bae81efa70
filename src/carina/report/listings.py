"""The --verbose listings: one level of a compile each."""

from collections.abc import Iterator

from carina.compiler.compilation import Compilation, Levels
from carina.formats.compiled import CompiledFile, read_compiled
from carina.graph.printer import format_graph
from carina.kernels.ir import HostCall, Kernel
from carina.program.commands import Command, FeatureMap, Job, Span, Transfer
from carina.program.ir import Part
from carina.report.model import Report
from carina.report.text import aligned, counted, format_shape, printable
from carina.targets.family import npu_for

_REGIONS = {-1: "tables", 0: "constants", 1: "scratch", 2: "fast", 3: "inputs", 4: "outputs"}


def list_config(compilation: Compilation, report: Report) -> Iterator[str]:
    yield f"System config {printable(report.system_config)}: core_clock = {report.clock_hz:g} Hz"
    yield f"Memory mode {printable(report.memory_mode)}: arena_cache_size = {report.arena_cache_size}"
    rows = [("port", "memory", "holds", "bytes/cycle", "read latency", "write latency")]
    rows += [
        (
            *(f"Axi{each.port}", each.kind, ", ".join(each.holds)),
            *(f"{each.bytes_per_cycle:g}", str(each.read_latency), str(each.write_latency)),
        )
        for each in report.memories
    ]
    yield from aligned(rows, "<<<>>>", "  ")


def list_operators(compilation: Compilation, report: Report) -> Iterator[str]:
    yield "Source operators"
    rows = [
        (f"{each.subgraph}:{each.position}", printable(each.kind), format_shape(each.shape), printable(each.name))
        for each in report.operators
    ]
    yield from aligned(rows, "><<<", "  ")


def list_graph(compilation: Compilation, report: Report) -> Iterator[str]:
    for index, levels in enumerate(compilation.subgraphs):
        for stage, graph in (("as imported", levels.imported), ("after rewriting", levels.rewritten)):
            yield f"Subgraph {index} {stage}"
            yield format_graph(graph)


def list_quantization(compilation: Compilation, report: Report) -> Iterator[str]:
    yield "Quantisation"
    rows = [("tensor", "type", "scale", "zero point", "name")]
    for index, subgraph in enumerate(compilation.source.subgraphs):
        for number, tensor in enumerate(subgraph.tensors):
            if found := tensor.quantisation:
                scale, zero = (
                    " to ".join(f"{end:.7g}" for end in sorted({min(each), max(each)})) for each in found[:2]
                )
                rows.append((f"{index}:{number}", tensor.type, scale, zero, printable(tensor.name)))
    yield from aligned(rows, "><<><", "  ")


def _commands(levels: Levels) -> Iterator[HostCall | tuple[Command, Part | None]]:
    for step in levels.program.steps:
        yield from (step,) if isinstance(step, HostCall) else zip(step.commands, step.parts)


def list_schedule(compilation: Compilation, report: Report) -> Iterator[str]:
    for index, levels in enumerate(compilation.subgraphs):
        yield f"Schedule of subgraph {index}"
        kernels: dict[Kernel, list[tuple[int, Job]]] = {}
        jobs = (item for item in _commands(levels) if not isinstance(item, HostCall))
        for number, (job, part) in enumerate((job, part) for job, part in jobs if isinstance(job, Job)):
            if part is not None:
                kernels.setdefault(part.kernel, []).append((number, job))
        rows = [("jobs", "operation", "output", "cut into", "stripe", "block", "layout", "weights", "source")]
        for kernel, numbered in kernels.items():
            first, job = numbered[0]
            rows.append(
                (
                    *(f"{first}-{numbered[-1][0]}", kernel.operation.name, format_shape(kernel.output.shape)),
                    *(counted(len(numbered), "job"), format_shape(job.output.shape), format_shape(job.block[:3])),
                    *(job.output.layout.name, _REGIONS[job.weights[0].region] if job.weights else ""),
                    printable(str(kernel.origin)),
                )
            )
        yield from aligned(rows, "><<><<<<<", "  ")


def list_allocation(compilation: Compilation, report: Report) -> Iterator[str]:
    yield "Allocation"
    rows = [("memory", "address", "bytes", "from cycle", "to cycle", "purpose", "name")]
    rows += [
        (
            *(each.memory, f"{each.address:#x}", f"{each.size_bytes:,}", f"{each.start:,}", f"{each.end:,}"),
            *(each.purpose, printable(each.name)),
        )
        for each in sorted(report.allocations, key=lambda each: (each.start, each.address))
    ]
    yield from aligned(rows, "<>>>><<", "  ")


def _place(item: Span | FeatureMap) -> str:
    if isinstance(item, Span):
        return f"{_REGIONS[item.region]}+{item.start:#x} ({item.size_bytes:,} B)"
    return f"{_REGIONS[item.region]}+{item.address:#x} {item.dtype}[{format_shape(item.shape)}]"


def list_commands(compilation: Compilation, report: Report) -> Iterator[str]:
    for index, levels in enumerate(compilation.subgraphs):
        yield f"Commands of subgraph {index}"
        branches = [branch for stream in levels.streams for branch in stream.branches]  # Only a lone stream has any.
        targets, pending = {branch.target for branch in branches}, branches[::-1]
        for position, item in enumerate([*_commands(levels), None]):
            while pending and pending[-1].position == position:
                branch = pending.pop()
                yield f"  BRANCH to command {branch.target}{' if the last result is not 0' * branch.conditional}"
            if position in targets:
                yield f"Command {position}:"
            if item is None:
                break
            if isinstance(item, HostCall):
                yield printable(f"  CPU {item.node.origin}")
                continue
            command, part = item
            if isinstance(command, Job):
                inputs = ", ".join(_place(each) for each in (command.input, command.input2, *command.weights) if each)
                text = f"{command.operation.name} {inputs} -> {_place(command.output)} blockdep={command.blockdep}"
            elif isinstance(command, Transfer):
                text = f"DMA {_place(command.source)} -> {_place(command.target)}"
            else:
                text = f"WAIT until {command.outstanding} {'transfers' if command.transfers else 'jobs'} are left"
            yield f"  {text}" + (f"  // operator {part.kernel.origin.position}" if part else "")


def disassembly(file: CompiledFile) -> Iterator[str]:
    for (subgraph, position), call in file.calls.items():
        accelerator, words = call.payload[:2]
        yield f"NPU operator {position} of subgraph {subgraph}: {len(words):,} bytes for {accelerator.name}"
        yield from npu_for(accelerator).disassemble(words)


def list_registers(compilation: Compilation, report: Report) -> Iterator[str]:
    return disassembly(read_compiled(compilation.data))


def list_performance(compilation: Compilation, report: Report) -> Iterator[str]:
    rows = [("", "operator", "on", "SRAM", "cycles", "share", "MACs", "MAC use", "bound by", "name")]
    rows += [
        (
            *(str(each.position), printable(each.kind), "NPU" if each.on_npu else "CPU", f"{each.sram_bytes:,}"),
            *(f"{each.cycles:,}", f"{each.cycles / max(report.total_cycles, 1):.1%}", f"{each.macs:,}"),
            *(f"{each.utilisation:.0%}" if each.macs else "", each.bound, printable(each.name)),
        )
        for each in report.operators
    ]
    yield from aligned(rows, "><<>>>>><<")
