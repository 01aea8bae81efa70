"""A model shared out among back ends, with the memory and state of its runs."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from carina.errors import InvalidConfig, InvalidInput, Unsupported
from carina.formats.compiled import CompiledFile
from carina.formats.tflite import ETHOS_U, Tensor
from carina.graph.control import Flow
from carina.graph.ir import Origin
from carina.numerics.types import Array
from carina.runtime import control
from carina.runtime.backend import Backend, Constants, Declined, Node, Placement, Runnable, node_at
from carina.runtime.cpu import CpuBackend
from carina.runtime.litert import LiteRtBackend
from carina.runtime.npu import Arena, NpuBackend
from carina.runtime.quantisation import initial_state

DEFAULT_BACKENDS = ("npu", "cpu", "litert")

# Called after each operator with its results, which are valid only until it returns, and the seconds it took.
Watcher: TypeAlias = Callable[[Node, Sequence[Array], float], None]


class Step(NamedTuple):
    node: Node
    run: Runnable
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    dying: list[int]  # The tensors that nothing reads after it.


class Snapshot(NamedTuple):
    variables: dict[tuple[int, int], Array]
    resources: dict[int, Array]


def resolve_backends(backends: Sequence[str | Backend], npu: NpuBackend, flow: Flow | None = None) -> list[Backend]:
    built_in: dict[str, Backend] = {backend.name: backend for backend in (npu, CpuBackend(flow), LiteRtBackend())}
    chosen = [backends] if isinstance(backends, str) else list(backends)
    for backend in chosen or [""]:
        if not (
            backend in built_in
            if isinstance(backend, str)
            else hasattr(backend, "prepare") and hasattr(backend, "name")
        ):
            raise InvalidConfig(
                f"there is no back end {backend!r}",
                help=f"choose from {', '.join(built_in)}, or pass an object with `name` and `prepare`",
            )
    return [built_in[backend] if isinstance(backend, str) else backend for backend in chosen]


def offer(node: Node, backends: Sequence[Backend], tensors: list[Tensor]) -> tuple[Runnable | None, Placement]:
    """Asks each back end in turn. Results that turn out to be constant become so in `tensors`."""
    declined: list[tuple[str, str]] = []
    for backend in backends:
        prepared = backend.prepare(node)
        if isinstance(prepared, Declined):
            declined.append((backend.name, prepared.reason))
            continue
        if not callable(prepared):
            raise InvalidConfig(f"back end {backend.name!r} must return a function or Declined for {node.origin}")
        if isinstance(prepared, Constants):
            for number, data in zip(node.operator.outputs, prepared):
                tensors[number] = tensors[number]._replace(data=data, stored=None)
        return prepared, Placement(node.origin, backend.name, tuple(declined))
    return None, Placement(node.origin, "", tuple(declined))


class Session:
    """Not for several threads at once."""

    def __init__(self, file: CompiledFile, backends: Sequence[str | Backend] = DEFAULT_BACKENDS) -> None:
        self.model, self.arena = file.model, Arena(file)
        self.flow = Flow()  # Counts the turns of loops on every back end.
        self.npu = NpuBackend(self.arena, self.flow)
        self.control = control.Control(self.model, self._call, self.flow)
        self._watch: Watcher | None = None
        self.placements: list[Placement] = []
        self.variables: dict[tuple[int, int], Array] = {}  # By subgraph and tensor.
        self.aliases: set[tuple[int, int]] = set()  # Vela lists a variable again as an output for each write to it.
        self._steps: list[list[Step]] = []
        self._slots: list[list[Any]] = []  # What each tensor holds on entry. The extra last one is for -1.
        self._rigid: list[set[int]] = []  # The tensors whose readers were prepared for one shape.
        resolved = resolve_backends(backends, self.npu, self.flow)
        for index in range(len(self.model.subgraphs)):
            self._prepare(index, resolved)
        self.reset()

    def _prepare(self, index: int, backends: Sequence[Backend]) -> None:
        subgraph, homes = self.model.subgraphs[index], self.arena.homes[index]
        tensors = list(subgraph.tensors)
        steps, rigid = [], set[int]()
        for position, operator in enumerate(subgraph.operators):
            node = node_at(index, subgraph, position, tensors)
            if operator.kind in control.KINDS:
                run, placement = self.control.prepare(node), Placement(node.origin, CpuBackend.name)
            else:
                offered, placement = offer(node, backends, tensors)
                if offered is None:
                    reasons = (f"{name}: {reason}" for name, reason in placement.declined)
                    raise Unsupported(f"no back end can run {node.origin}", *reasons)
                run = offered
                rigid.update(() if placement.backend == LiteRtBackend.name else operator.inputs)
            if operator.kind == ETHOS_U:
                self.aliases.update(
                    (index, n) for n in {*operator.outputs} - {*operator.inputs} if tensors[n].is_variable
                )
            self.placements.append(placement)
            steps.append(Step(node, run, operator.inputs, operator.outputs, []))
        slots = [tensor.data for tensor in subgraph.tensors] + [None]
        for number, tensor in enumerate(tensors):
            if tensor.is_variable or number in self.arena.residents[index]:
                slots[number] = self.variables[index, number] = homes.setdefault(number, initial_state(tensor))
        last_steps = {number: step for step in steps for number in (*step.inputs, *step.outputs)}
        for number in last_steps.keys() - subgraph.outputs:
            last_steps[number].dying.append(number)
        self._steps.append(steps)
        self._slots.append(slots)
        self._rigid.append(rigid)

    def reset(self) -> None:
        for (index, number), variable in self.variables.items():
            if (index, number) not in self.aliases:
                variable[...] = initial_state(self.model.subgraphs[index].tensors[number])
        self.control.reset()

    def snapshot(self) -> Snapshot:
        return Snapshot({place: x.copy() for place, x in self.variables.items()}, dict(self.control.variables))

    def restore(self, snapshot: Snapshot) -> None:
        for place, x in snapshot.variables.items():
            self.variables[place][...] = x
        self.control.variables = dict(snapshot.resources)

    def run(self, index: int, inputs: Sequence[Array], watch: Watcher | None = None) -> list[Array]:
        self._watch = watch
        try:
            return self._call(index, inputs)
        finally:
            self._watch = None

    def can_run(self, index: int, inputs: Sequence[Array]) -> bool:
        """Leaves the state as it was."""
        snapshot = self.snapshot()
        try:
            self.run(index, inputs)
        except InvalidInput:
            return False
        finally:
            self.restore(snapshot)
        return True

    def _call(self, index: int, inputs: Sequence[Array]) -> list[Array]:
        """Runs a subgraph. The results are the caller's own."""
        subgraph, slots, watch = self.model.subgraphs[index], self._slots[index].copy(), self._watch
        self._store(index, slots, subgraph.inputs, inputs, None)
        for node, run, reads, writes, dying in self._steps[index]:
            start = time.perf_counter() if watch else 0
            results = run([slots[number] for number in reads])
            self._store(index, slots, writes, results, node.origin)
            if watch:
                watch(node, [slots[number] for number in writes], time.perf_counter() - start)
            for number in dying:
                slots[number] = None
        return [np.array(slots[number], order="C") for number in subgraph.outputs]

    def _store(
        self, index: int, slots: list[Any], numbers: tuple[int, ...], arrays: Sequence[Array], source: Origin | None
    ) -> None:
        tensors, homes = self.model.subgraphs[index].tensors, self.arena.homes[index]
        if len(arrays) != len(numbers):
            raise InvalidConfig(f"{source} gave {len(arrays)} results, not {len(numbers)}")
        for number, array in zip(numbers, arrays):
            tensor = tensors[number]
            if array.shape != tensor.shape or array.dtype != tensor.dtype:
                array = self._fitted(array, tensor, number in self._rigid[index], source)
            if homes and (home := homes.get(number)) is not None and home is not array and home.shape == array.shape:
                home[...] = array
                array = home
            slots[number] = array

    @staticmethod
    def _fitted(array: Array, tensor: Tensor, rigid: bool, source: Origin | None) -> Array:
        if array.dtype == tensor.dtype:
            is_open = not tensor.shape or -1 in tensor.shape_signature
            if array.size == math.prod(tensor.shape) and (rigid or not is_open):
                return array.reshape(tensor.shape)
            if not rigid and (is_open or source is None or source.kind in control.KINDS):
                return array
        raise Unsupported(
            f"{source or 'a call'} gives {array.dtype}{list(array.shape)} for tensor {tensor.name!r}, "
            f"which the model declares as {tensor.dtype}{list(tensor.shape)}"
        )
