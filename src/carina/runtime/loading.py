"""Any model file in the one form that the runtime takes: operators over numbered tensors."""

from itertools import groupby

import numpy as np

from carina.errors import Unsupported
from carina.formats.compiled import CompiledFile, compiled_file, read_compiled
from carina.formats.sniff import model_format
from carina.formats.tflite import Model, Operator, Subgraph, plain_tensor
from carina.graph.ir import Foreign, Graph, State, Value


def load(data: bytes) -> CompiledFile:
    if model_format(data) != "tosa":
        file = read_compiled(data)
        if file.calls or not file.model.has_open_sizes:
            return file
        from carina.importers.tflite.sizes import with_sizes_resolved

        return compiled_file(with_sizes_resolved(file.model))
    from carina.importers.tosa import import_tosa  # Only TOSA files need it.

    return compiled_file(model_of(import_tosa(data)))


def model_of(graph: Graph) -> Model:
    """Each source operator's nodes become an Operator whose options are their Graph."""
    groups = [tuple(nodes) for _, nodes in groupby(graph.nodes, lambda node: node.origin)]
    last_reader = {value: index for index, nodes in enumerate(groups) for node in nodes for value in node.inputs}
    last_reader |= dict.fromkeys((*graph.outputs, *(state.after for state in graph.states)), len(groups))
    numbers: dict[Value, int] = {}

    def numbered(values: tuple[Value, ...]) -> tuple[int, ...]:
        return tuple(numbers.setdefault(value, len(numbers)) for value in values)

    inputs, operators = numbered(graph.inputs), []
    # Variables are read into tensors first and written last, as their values may be needed after they change.
    stores = [Value(before.shape, before.dtype, before.name) for before, _, _ in graph.states]
    for store, (before, _, initial) in zip(stores, graph.states):
        read = Graph((), (store,), (), (State(store, store, initial),))
        operators.append(Operator("VARIABLE_READ", numbered((store,)), numbered((before,)), read))
    for index, nodes in enumerate(groups):
        if type(nodes[0]) is Foreign:
            raise Unsupported(f"no back end can run {nodes[0].origin}: {nodes[0].refusal}")
        made = dict.fromkeys(value for node in nodes for value in node.results)
        reads = tuple(dict.fromkeys(v for node in nodes for v in node.inputs if v not in made and v.data is None))
        results = tuple(value for value in made if last_reader.get(value, index) > index)
        operators.append(
            Operator(nodes[0].origin.kind, numbered(reads), numbered(results), Graph(reads, results, nodes))
        )
    for store, (_, after, initial) in zip(stores, graph.states):
        write = Graph((after,), (), (), (State(store, after, initial),))
        operators.append(Operator("VARIABLE_WRITE", numbered((after, store)), (), write))
    outputs = numbered(graph.outputs)
    tensors = [plain_tensor(value.name, value.shape, value.dtype, value.data) for value in numbers]
    for store, state in zip(stores, graph.states):
        first = np.full(store.shape, state.initial, store.dtype)
        tensors[numbers[store]] = tensors[numbers[store]]._replace(is_variable=True, data=first)
    return Model((Subgraph("main", tuple(tensors), inputs, outputs, tuple(operators)),))
