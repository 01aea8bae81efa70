"""From a source file to Kernels. An operator is supported exactly when it lowers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from carina.compiler.options import Options
from carina.errors import InternalError, Refusal, Unsupported
from carina.formats.compiled import bare_model
from carina.formats.tflite import Model
from carina.graph.ir import Foreign, Graph, Origin, Value
from carina.graph.ops import Reshape
from carina.kernels.ir import Kernels
from carina.lowering import Refused, lower
from carina.numerics.types import DType, Shape
from carina.passes import optimise
from carina.targets.family import Npu


class Lowered(NamedTuple):
    imported: Graph
    rewritten: Graph
    kernels: Kernels


class Source(NamedTuple):
    model: Model
    subgraphs: tuple[Lowered, ...]
    callees: Mapping[tuple[int, int], tuple[int, ...]]
    notes: tuple[str, ...]


def lower_tflite(model: Model, npu: Npu, options: Options) -> Source:
    """Tries everything on the NPU, and imports again without what was refused."""
    from carina.importers.tflite import import_model

    on_cpu: dict[tuple[int, int], Refusal] = {}
    while True:
        imported = import_model(model, on_cpu, options.ignore_ops)
        attempts = [_attempt(graph, npu, options) for graph in imported.graphs]
        refused = {
            origin[:2]: refusal
            for attempt in attempts
            if isinstance(attempt, Refused)
            for origin, refusal in attempt.operators.items()
        }
        if not refused:
            lowered = tuple(attempt for attempt in attempts if isinstance(attempt, Lowered))
            return Source(model, lowered, imported.callees, imported.notes)
        if refused.keys() <= on_cpu.keys():
            raise InternalError(f"an operator on the CPU was refused by the NPU: {next(iter(refused.values()))}")
        on_cpu |= refused


def lower_tosa(data: bytes, npu: Npu, options: Options) -> Source:
    from carina.importers.tosa import import_tosa

    graph = import_tosa(data)
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    outputs: list[tuple[str, Shape, DType] | int] = []
    for value in graph.outputs:
        outputs.append(numbers.get(value, (value.name, value.shape, value.dtype)))
        numbers.setdefault(value, len(numbers))
    model = bare_model([(value.name, value.shape, value.dtype) for value in graph.inputs], outputs)
    attempt = _attempt(graph, npu, options)
    if isinstance(attempt, Refused):
        (origin, refusal), *others = attempt.operators.items()
        raise Unsupported(
            f"{origin} cannot run on an {npu.accelerator.name}, and a TOSA graph cannot fall back on the CPU",
            str(refusal),
            *([f"{len(others)} more operators are refused too"] if others else []),
            help=refusal.limit.remedy,
        )
    return Source(model, (attempt,), {}, ())


def _attempt(graph: Graph, npu: Npu, options: Options) -> Lowered | Refused:
    if options.output_format == "raw" or options.separate_io_regions:
        graph = _with_outputs_written(graph, options)
    rewritten = optimise(graph, npu)
    kernels = lower(rewritten, npu)
    return kernels if isinstance(kernels, Refused) else Lowered(graph, rewritten, kernels)


def _with_outputs_written(graph: Graph, options: Options) -> Graph:
    """Where a runtime finds outputs by offset alone, the NPU must write even a constant one, or an input."""
    if any(isinstance(node, Foreign) for node in graph.nodes):
        return graph
    copies = {
        value: Value(value.shape, value.dtype, value.name)
        for value in graph.outputs
        if value.data is not None or (options.separate_io_regions and value in graph.inputs)
    }
    nodes = (Reshape(copy, Origin(0, -1, "OUTPUT", value.name), value) for value, copy in copies.items())
    outputs = tuple(copies.get(value, value) for value in graph.outputs)
    return replace(graph, outputs=outputs, nodes=(*graph.nodes, *nodes))
