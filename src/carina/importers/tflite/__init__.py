"""TFLite's operators as Graphs that equal TFLite Micro bit for bit, or LiteRT's reference kernels where it has none."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from carina.errors import Refusal
from carina.formats.tflite import Model
from carina.graph.ir import Foreign, Graph, Op
from carina.importers.tflite import (  # noqa: F401  Each adds its rules to the table.
    activations,
    arithmetic,
    convolution,
    indexing,
    iterative,
    logic,
    lstm,
    movement,
    reduction,
    resize,
    softmax,
    space_to_batch,
    svdf,
)
from carina.importers.tflite.call import Leanness
from carina.importers.tflite.limits import FLOAT, HOW_TO_QUANTISE, IGNORED
from carina.importers.tflite.resources import plan_resources
from carina.importers.tflite.subgraph import SubgraphImporter, shared_variables


class Imported(NamedTuple):
    graphs: tuple[Graph, ...]  # One for each subgraph.
    notes: tuple[str, ...]  # Warnings for the user.
    callees: Mapping[tuple[int, int], tuple[int, ...]]  # By subgraph and position: what a Foreign operator runs.


def import_model(
    model: Model,
    on_cpu: Mapping[tuple[int, int], Refusal] = MappingProxyType({}),
    ignore_ops: frozenset[str] = frozenset(),
    lean: Leanness = Leanness.FASTEST,
) -> Imported:
    """Operators in `on_cpu`, by subgraph and position, and those of a kind in `ignore_ops` become Foreign."""
    refusals: list[dict[int, Refusal]] = [
        {
            position: IGNORED.refusal(f"{operator.kind} is ignored")
            for position, operator in enumerate(subgraph.operators)
            if operator.kind in ignore_ops
        }
        for subgraph in model.subgraphs
    ]
    for (index, position), refusal in on_cpu.items():
        refusals[index][position] = refusal
    graphs = [SubgraphImporter(model.subgraphs[0], 0, refusals[0], 0, plan_resources(model, refusals[0]), lean).run()]
    for index, subgraph in enumerate(model.subgraphs[1:], 1):
        # Only the first subgraph has storage that outlasts a call.
        refused = shared_variables(subgraph, True) | refusals[index]
        graphs.append(SubgraphImporter(subgraph, index, refused, lean=lean).run())
    foreign = [node for graph in graphs for node in graph.nodes if isinstance(node, Foreign)]
    callees = {
        node.origin[:2]: called
        for node in foreign
        if (called := model.subgraphs[node.origin.subgraph].operators[node.origin.position].callees)
    }
    return Imported(tuple(graphs), _notes(model, graphs, foreign), callees)


def _notes(model: Model, graphs: list[Graph], foreign: list[Foreign]) -> tuple[str, ...]:
    notes = []
    main = model.subgraphs[0]
    if dynamic := [main.tensors[number] for number in main.inputs if -1 in main.tensors[number].shape_signature]:
        shapes = ", ".join(f"{tensor.name!r} as {list(tensor.shape)}" for tensor in dynamic)
        only_batch = all(-1 not in tensor.shape_signature[1:] for tensor in dynamic)
        notes.append(f"the model has {'a dynamic batch size' if only_batch else 'dynamic sizes'}; compiling {shapes}")
    nothing_imported = not any(isinstance(node, Op) for graph in graphs for node in graph.nodes)
    if nothing_imported and any(node.refusal.limit is FLOAT for node in foreign):
        notes.append(f"this is a float model, and the NPU computes only with integers; {HOW_TO_QUANTISE}")
    return tuple(notes)
