"""The NPU back end: the simulator, on an arena laid out as the compiled file plans it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from carina.errors import InvalidModel
from carina.formats.compiled import REGION_INPUTS, UNPLANNED, CompiledFile, NpuCall
from carina.formats.limits import MOST_TENSOR_BYTES, check_limit
from carina.formats.tflite import ETHOS_U, Tensor
from carina.graph.control import Flow
from carina.numerics.types import UINT8, Array
from carina.program.commands import CONSTANTS, FAST_SCRATCH, INPUTS, OUTPUTS, SCRATCH, Span
from carina.runtime.backend import Declined, Node, Runnable


class Arena:
    """The memory of one running model. Planned tensors share it, so a faulty plan goes wrong as on the device."""

    def __init__(self, file: CompiledFile) -> None:
        self.file = file
        size_bytes = file.arena_bytes if file.calls else 0
        check_limit("the arena", size_bytes + file.fast_scratch_bytes, "bytes", 2 * MOST_TENSOR_BYTES)
        self.memory = np.zeros(size_bytes, UINT8)
        self.fast = np.zeros(file.fast_scratch_bytes, UINT8)
        shared = bool(file.calls) and not any(call.payload.separate_io_regions for call in file.calls.values())
        self.homes: list[dict[int, Array]] = []  # By subgraph and tensor.
        # On the U85, Vela keeps a resource variable in the arena, as an operand that no operator writes.
        self.residents: list[set[int]] = []
        for subgraph, offsets in zip(file.model.subgraphs, file.offsets):
            regions = {n for op in subgraph.operators if op.kind == ETHOS_U for n in op.inputs[:REGION_INPUTS]}
            self.homes.append(
                {
                    number: _view(self.memory, offset, tensor)
                    for number, (tensor, offset) in enumerate(zip(subgraph.tensors, offsets))
                    if shared and offset != UNPLANNED and number not in regions and not tensor.is_constant
                }
            )
            read = {n for op in subgraph.operators if op.kind == ETHOS_U for n in op.inputs[REGION_INPUTS:]}
            read -= {*subgraph.inputs, *(number for op in subgraph.operators for number in op.outputs)}
            self.residents.append({n for n in read & self.homes[-1].keys() if not subgraph.tensors[n].is_variable})


class Segment:
    """One NPU operator, decoded once."""

    def __init__(self, node: Node, call: NpuCall, arena: Arena, flow: Flow) -> None:
        # Imported here, as a source model has no use for them.
        from carina.simulator.execute import Executable
        from carina.targets.family import npu_for

        self.origin, self.npu = node.origin, npu_for(call.payload.accelerator)
        self.stream = self.npu.decode(call.payload.words)
        self.observe: Callable[[int, Array], None] | None = None
        self._flow = flow
        self._executable = Executable(self.stream, self.npu, call.constants)
        offsets, homes = arena.file.offsets[node.origin.subgraph], arena.homes[node.origin.subgraph]
        separate = call.payload.separate_io_regions

        def span(number: int, region: int) -> Span:
            tensor = node.tensors[number]
            if separate and not tensor.is_variable:
                return Span(region, offsets[number], tensor.size_bytes)
            if offsets[number] < call.scratch_offset:
                raise InvalidModel(f"{node.origin}: tensor {tensor.name!r} lies before the scratch")
            return Span(SCRATCH, offsets[number] - call.scratch_offset, tensor.size_bytes)

        fed = {p: n for p, n in enumerate(call.inputs, REGION_INPUTS) if offsets[n] != UNPLANNED}
        self.given = [span(number, INPUTS) for number in fed.values()]
        self.taken = [span(number, OUTPUTS) for number in call.outputs]
        memories = {SCRATCH: arena.memory[call.scratch_offset :]}
        for region in (INPUTS, OUTPUTS) if separate else ():
            ends = [start + size for place, start, size in self.given + self.taken if place == region]
            memories[region] = np.zeros(max(ends, default=0), UINT8)
        for region, start, size in self.given + self.taken:
            if start + size > len(memories[region]):
                raise InvalidModel(f"{node.origin}: a tensor at byte {start:,} lies outside the scratch")
        self.regions = memories | {
            CONSTANTS: np.frombuffer(call.constants, UINT8),
            SCRATCH: memories[SCRATCH][: call.scratch_bytes],
            FAST_SCRATCH: arena.fast[: call.fast_scratch_bytes],
        }

        def home(number: int, place: Span) -> Array:
            found = homes.get(number)
            return _view(memories[place.region], place.start, node.tensors[number]) if found is None else found

        self._inputs = [(position, home(number, place)) for (position, number), place in zip(fed.items(), self.given)]
        self._variables = [entry for entry in self._inputs if node.tensors[fed[entry[0]]].is_variable]
        self._outputs = [home(number, place) for number, place in zip(call.outputs, self.taken)]

    def __call__(self, inputs: list[Any]) -> list[Array]:
        for position, home in self._inputs:
            if inputs[position] is not home and inputs[position] is not None:
                home[...] = inputs[position]
        self._executable.run(self.regions, self.observe, self._counted)
        for position, home in self._variables:
            if inputs[position] is not home:
                inputs[position][...] = home
        return self._outputs

    def _counted(self, flag: bool) -> bool:
        """The simulator itself stops a stream that never ends."""
        self._flow.count(self.origin, 0)
        return flag


class NpuBackend:
    name = "npu"

    def __init__(self, arena: Arena, flow: Flow | None = None) -> None:
        self._arena, self._flow = arena, flow or Flow()
        self.segments: list[Segment] = []

    def prepare(self, node: Node) -> Runnable | Declined:
        if (call := self._arena.file.calls.get(node.origin[:2])) is None:
            return Declined("it was not compiled for the NPU")
        self.segments.append(segment := Segment(node, call, self._arena, self._flow))
        return segment


def _view(memory: Array, offset: int, tensor: Tensor) -> Array:
    return memory[offset : offset + tensor.size_bytes].view(tensor.dtype).reshape(tensor.shape)
