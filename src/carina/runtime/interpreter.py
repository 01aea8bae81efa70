"""carina.Interpreter: runs a source or compiled model on the host, as the device will."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from carina.formats.disk import ModelSource, model_bytes, naming
from carina.formats.tflite import Tensor, plain_tensor
from carina.graph.ir import Origin
from carina.numerics.types import Array
from carina.runtime.backend import Backend, Node, Placement
from carina.runtime.feeding import arranged, checked, input_names, unknown_name
from carina.runtime.float_lstm import CELL, HIDDEN, SEQUENCE_LSTM
from carina.runtime.loading import load
from carina.runtime.loops import LoopTamer
from carina.runtime.quantisation import real_values
from carina.runtime.samples import varied_samples
from carina.runtime.session import DEFAULT_BACKENDS, Session, Watcher


class OperatorTime(NamedTuple):
    operator: Origin
    backend: str
    seconds: float  # Over all its calls. That of a WHILE or an IF includes the operators that it runs.
    calls: int


class LstmResults(NamedTuple):
    hidden: Array
    cell: Array
    sequence: Array


class _Entry(NamedTuple):
    """A way into the model."""

    subgraph: int
    inputs: list[Tensor]
    names: dict[str, int]
    outputs: list[Tensor]


class Interpreter:
    """Each operator runs on the first of `backends` that takes it.

    Inputs are given by position, as one list, or as one mapping from their names. Threads that share an interpreter
    take turns. A copy or a pickle is independent, and starts from the same state.
    """

    def __init__(self, model: ModelSource, backends: Sequence[str | Backend] = DEFAULT_BACKENDS) -> None:
        self._data, self._backends = model_bytes(model), backends
        with naming(model):
            self._session = session = Session(load(self._data), backends)
        self._lock = threading.RLock()
        self._entries: dict[str | None, _Entry] = {None: self._entry(0)}
        self._entries |= {each.key: self._entry(each.subgraph, each.key) for each in session.model.signatures}
        places = [(i, n) for i, subgraph in enumerate(session.model.subgraphs) for n in range(len(subgraph.tensors))]
        names = [self._tensor(place).name for place in places]
        counts = Counter(names)
        self._names = {
            place: name if name and counts[name] == 1 else f"{name}#{place[0]}.{place[1]}"
            for place, name in zip(places, names)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._data, self._backends), self.state

    def __setstate__(self, state: Mapping[str, Array]) -> None:
        self.set_state(state)

    @property
    def inputs(self) -> list[Tensor]:
        """Each has a `name`, `shape`, `dtype` and `quantisation`."""
        return list(self._entries[None].inputs)

    @property
    def outputs(self) -> list[Tensor]:
        return list(self._entries[None].outputs)

    @property
    def input_names(self) -> dict[str, int]:
        """The position of the input that each name stands for: the tensors' names, and those in signatures."""
        return dict(self._entries[None].names)

    @property
    def output_names(self) -> list[str]:
        """As `trace` knows them. A tensor whose name is empty or shared has its subgraph and number added."""
        return [self._names[0, number] for number in self._session.model.subgraphs[0].outputs]

    @property
    def placements(self) -> list[Placement]:
        return list(self._session.placements)

    @property
    def is_stateful(self) -> bool:
        return bool(self._session.variables or self._session.control.names)

    def run(
        self, *inputs: Any, quantise: bool = False, dequantise: bool = False, signature: str | None = None
    ) -> list[Array]:
        """`quantise` takes real numbers for quantised inputs, and `dequantise` gives them for quantised outputs."""
        outputs = self._run(inputs, quantise, signature, None)
        tensors = self._entries[signature].outputs
        return [real_values(*pair) for pair in zip(outputs, tensors)] if dequantise else outputs

    def samples(self) -> Iterator[tuple[str, list[Array]]]:
        """Generated inputs, each with its kind. They stop only when none is found on which the model's loops end."""
        loops = LoopTamer(self._session)
        for kind, fed in varied_samples(self.inputs):
            with self._lock:
                found = loops.tamed(0, fed)
            if found is None:
                return
            yield kind, found

    def trace(
        self, *inputs: Any, tensors: Iterable[str] | None = None, quantise: bool = False, dequantise: bool = False
    ) -> dict[str, Array]:
        """Runs once, and gives the named tensors, or else every one that an operator writes, in that order.

        A tensor in a loop has its last value. Those inside an NPU operator are not in a compiled file.
        """
        places = {name: place for place, name in self._names.items()}
        asked = None if tensors is None else [tensors] if isinstance(tensors, str) else list(tensors)
        for name in asked or ():
            if name not in places:
                raise unknown_name("tensor", name, places)
        wanted, found = set(places if asked is None else asked), {}

        def keep(node: Node, results: Sequence[Array], seconds: float) -> None:
            for number, result in zip(node.operator.outputs, results):
                if (name := self._names[node.origin.subgraph, number]) in wanted:
                    found[name] = np.array(result)

        with self._lock:
            fed = self._fed(self._entries[None], inputs, quantise)
            self._run(fed, False, None, keep)
            at_hand = (
                dict(zip(((0, n) for n in self._session.model.subgraphs[0].inputs), fed)) | self._session.variables
            )
            for name in asked or ():
                if (
                    name not in found
                    and (held := at_hand.get(places[name], self._tensor(places[name]).data)) is not None
                ):
                    found[name] = np.array(held)
        return {name: real_values(x, self._tensor(places[name])) if dequantise else x for name, x in found.items()}

    def profile(self, *inputs: Any, quantise: bool = False) -> list[OperatorTime]:
        """Runs once, and gives each operator's time on this host. A first run includes some preparation."""
        times = {each.operator: OperatorTime(each.operator, each.backend, 0.0, 0) for each in self.placements}

        def add(node: Node, results: Sequence[Array], seconds: float) -> None:
            so_far = times[node.origin]
            times[node.origin] = so_far._replace(seconds=so_far.seconds + seconds, calls=so_far.calls + 1)

        self._run(inputs, quantise, None, add)
        return list(times.values())

    def run_lstms(self, *inputs: Any, quantise: bool = False, dequantise: bool = False) -> list[LstmResults]:
        """Runs once, and gives the final hidden state, final cell state and output sequence of each sequence LSTM."""
        names = self.lstm_tensors
        found = self.trace(
            *inputs, tensors=[n for each in names for n in each], quantise=quantise, dequantise=dequantise
        )
        return [LstmResults(*(found[name] for name in each)) for each in names if each[2] in found]

    @property
    def lstm_tensors(self) -> list[tuple[str, str, str]]:
        """For each sequence LSTM, the names of its hidden state, its cell state and its output."""
        return [
            (
                self._names[index, op.inputs[HIDDEN]],
                self._names[index, op.inputs[CELL]],
                self._names[index, op.outputs[0]],
            )
            for index, subgraph in enumerate(self._session.model.subgraphs)
            for op in subgraph.operators
            if op.kind == SEQUENCE_LSTM
        ]

    @property
    def state(self) -> dict[str, Array]:
        """A copy of every variable, by name."""
        with self._lock:
            return {name: array.copy() for name, (array, _) in self._variables().items()}

    def set_state(self, state: Mapping[str, Any], quantise: bool = False) -> None:
        """Sets the named variables, or none of them if any is wrong."""
        with self._lock:
            variables, control = self._variables(), self._session.control
            unassigned = {name: handle for handle, name in enumerate(self._resource_names()) if name not in variables}
            for name in state:
                if name not in variables and name not in unassigned:
                    raise unknown_name("variable", name, [*variables, *unassigned])
            values = {n: checked(x, variables[n][1], "variable", quantise) for n, x in state.items() if n in variables}
            for name, value in values.items():
                variables[name][0][...] = value
            control.variables |= {handle: np.array(state[name]) for name, handle in unassigned.items() if name in state}

    def reset(self) -> None:
        with self._lock:
            self._session.reset()

    def _run(self, inputs: Sequence[Any], quantise: bool, signature: str | None, watch: Watcher | None) -> list[Array]:
        if (entry := self._entries.get(signature)) is None:
            raise unknown_name("signature", str(signature), [key for key in self._entries if key is not None])
        fed = self._fed(entry, inputs, quantise)
        with self._lock:
            return self._session.run(entry.subgraph, fed, watch)

    @staticmethod
    def _fed(entry: _Entry, inputs: Sequence[Any], quantise: bool) -> list[Array]:
        given = arranged(inputs, entry.inputs, entry.names)
        return [checked(x, tensor, "input", quantise) for x, tensor in zip(given, entry.inputs)]

    def _entry(self, index: int, key: str | None = None) -> _Entry:
        subgraph = self._session.model.subgraphs[index]
        inputs, outputs = ([subgraph.tensors[n] for n in numbers] for numbers in (subgraph.inputs, subgraph.outputs))
        return _Entry(index, inputs, input_names(self._session.model, index, key), outputs)

    def _tensor(self, place: tuple[int, int]) -> Tensor:
        return self._session.model.subgraphs[place[0]].tensors[place[1]]

    def _resource_names(self) -> list[str]:
        return [f"{container}/{name}" if container else name for container, name in self._session.control.names]

    def _variables(self) -> dict[str, tuple[Array, Tensor]]:
        session, resources = self._session, self._resource_names()
        found = {
            self._names[place]: (array, self._tensor(place))
            for place, array in session.variables.items()
            if place not in session.aliases
        }
        for handle, array in session.control.variables.items():
            found[resources[handle]] = array, plain_tensor(resources[handle], array.shape, array.dtype)
        return found
