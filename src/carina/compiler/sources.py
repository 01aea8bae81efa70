"""From a source file to Kernels. An operator is supported exactly when it lowers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from carina.compiler.options import Options
from carina.errors import InternalError, Refusal, Unsupported
from carina.formats.compiled import bare_model
from carina.formats.tflite import Model
from carina.graph.ir import ControlFlow, Foreign, Graph, Origin, Value
from carina.graph.ops import Reshape
from carina.kernels.ir import HostCall, Kernels
from carina.lowering import Refused, lower
from carina.numerics.types import DType, Shape
from carina.passes import optimise
from carina.targets.family import Target


class Lowered(NamedTuple):
    imported: Graph
    rewritten: Graph
    kernels: Kernels


class Source(NamedTuple):
    model: Model
    subgraphs: tuple[Lowered, ...]
    callees: Mapping[tuple[int, int], tuple[int, ...]]
    notes: tuple[str, ...]
    lean: Callable[[int], Iterable[Lowered]]  # A subgraph in ever smaller and slower forms, each made on demand.


def lower_tflite(model: Model, target: Target, options: Options) -> Source:
    """Tries everything on the NPU, and imports again without what was refused."""
    from carina.importers.tflite import import_model
    from carina.importers.tflite.call import Leanness

    if model.has_open_sizes:
        from carina.importers.tflite.sizes import with_sizes_resolved

        model = with_sizes_resolved(model)
    on_cpu: dict[tuple[int, int], Refusal] = {}
    while True:
        imported = import_model(model, on_cpu, options.ignore_ops)
        attempts = [_attempt(_with_outputs_written(graph, options), target, False) for graph in imported.graphs]
        refused = {
            origin[:2]: refusal
            for attempt in attempts
            if isinstance(attempt, Refused)
            for origin, refusal in attempt.operators.items()
        }
        if not refused:
            break
        if refused.keys() <= on_cpu.keys():
            raise InternalError(f"an operator on the CPU was refused by the NPU: {next(iter(refused.values()))}")
        on_cpu |= refused
    lowered = tuple(attempt for attempt in attempts if isinstance(attempt, Lowered))
    lean_graphs = cache(lambda leanness: import_model(model, on_cpu, options.ignore_ops, leanness).graphs)

    @cache
    def leaner(index: int, leanness: Leanness, than: Kernels) -> list[Lowered]:
        return _lean(_with_outputs_written(lean_graphs(leanness)[index], options), target, than)

    def lean(index: int) -> Iterator[Lowered]:
        usual = lowered[index]
        yield from (first := leaner(index, Leanness.LEAN, usual.kernels))
        if usual.imported.states:
            yield from leaner(index, Leanness.ROW_BY_ROW, (usual, *first)[-1].kernels)

    return Source(_with_outputs_apart(model, lowered[0].imported), lowered, imported.callees, imported.notes, lean)


def lower_tosa(data: bytes, target: Target, options: Options) -> Source:
    from carina.importers.tosa import import_tosa

    graph = _with_outputs_written(import_tosa(data), options)
    numbers = {value: number for number, value in enumerate(graph.inputs)}
    outputs: list[tuple[str, Shape, DType] | int] = []
    for value in graph.outputs:
        outputs.append(numbers.get(value, (value.name, value.shape, value.dtype)))
        numbers.setdefault(value, len(numbers))
    model = bare_model([(value.name, value.shape, value.dtype) for value in graph.inputs], outputs)
    graphs, lowered, refused = [graph], [], dict[Origin, Refusal]()
    for each in graphs:  # It grows, so that callees come after their callers.
        for node in each.nodes:
            if isinstance(node, ControlFlow):
                graphs += node.callees
                refused |= {} if target.npu.capabilities.branches else {node.origin: node.refusal}
        if isinstance(attempt := _attempt(each, target, False), Refused):
            refused |= attempt.operators
        else:
            lowered.append(attempt)
    if refused:
        (origin, refusal), *others = refused.items()
        raise Unsupported(
            f"{origin} cannot run on an {target.npu.accelerator.name}, and a TOSA graph cannot fall back on the CPU",
            str(refusal),
            *([f"{len(others)} more operators are refused too"] if others else []),
            help=refusal.limit.remedy,
        )
    return Source(model, tuple(lowered), {}, (), cache(lambda i: _lean(graphs[i], target, lowered[i].kernels)))


def _attempt(graph: Graph, target: Target, lean: bool) -> Lowered | Refused:
    rewritten = optimise(graph)
    kernels = lower(rewritten, target, lean)
    return kernels if isinstance(kernels, Refused) else Lowered(graph, rewritten, kernels)


def _lean(graph: Graph, target: Target, known: Kernels) -> list[Lowered]:
    """The graph's lean form, unless it is the known one."""
    attempt = _attempt(graph, target, True)
    return [] if isinstance(attempt, Refused) or _outline(attempt.kernels) == _outline(known) else [attempt]


def _outline(kernels: Kernels) -> list[object]:
    return [
        step.node.origin if isinstance(step, HostCall) else [view[1:] for view in (*step.inputs, step.output)]
        for step in kernels.steps
    ]


def _with_outputs_written(graph: Graph, options: Options) -> Graph:
    """Where a runtime finds outputs by offset alone, the NPU must write even a constant one, or an input."""
    by_offset = options.output_format == "raw" or options.separate_io_regions
    if not by_offset or any(type(node) is Foreign for node in graph.nodes):
        return graph
    copies = {
        value: Value(value.shape, value.dtype, value.name)
        for value in graph.outputs
        if value.data is not None or (options.separate_io_regions and value in graph.inputs)
    }
    nodes = (Reshape(copy, Origin(0, -1, "OUTPUT", value.name), value) for value, copy in copies.items())
    outputs = tuple(copies.get(value, value) for value in graph.outputs)
    return replace(graph, outputs=outputs, nodes=(*graph.nodes, *nodes))


def _with_outputs_apart(model: Model, graph: Graph) -> Model:
    """Gives each output that `_with_outputs_written` copied a tensor of its own."""
    main = model.subgraphs[0]
    tensors, numbers = list(main.tensors), dict[Value, int]()
    for value, number in zip(graph.outputs, main.outputs):
        if value.tensor is None and value not in numbers:
            numbers[value] = len(tensors)
            tensors.append(tensors[number]._replace(data=None, stored=None))
    if not numbers:
        return model
    outputs = tuple(numbers.get(value, number) for value, number in zip(graph.outputs, main.outputs))
    return model._replace(subgraphs=(main._replace(tensors=tuple(tensors), outputs=outputs), *model.subgraphs[1:]))
