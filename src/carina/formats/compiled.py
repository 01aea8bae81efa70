"""Compiled files: what the compiler hands over to make one, and what can be read back from anyone's."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Final, NamedTuple

import numpy as np

from carina.errors import InternalError, InvalidModel
from carina.formats.limits import MOST_TENSOR_BYTES, check_limit
from carina.formats.payload import STOP, Payload, read_payload, write_payload
from carina.formats.sniff import model_format
from carina.formats.tflite import (
    ETHOS_U,
    Metadata,
    Model,
    Operator,
    Quantisation,
    Subgraph,
    Tensor,
    plain_tensor,
    read_model,
)
from carina.formats.tflite_edit import drop_unused_subgraphs, drop_unused_tensors
from carina.formats.tflite_writer import ALIGNMENT, write_model
from carina.numerics.types import INT8, UINT8, Array, DType, Shape, round_up
from carina.targets.accelerators import Accelerator
from carina.targets.system import System
from carina.version import VERSION

OFFSETS_METADATA: Final = "OfflineMemoryAllocation"
UNPLANNED: Final = -1
REGION_INPUTS: Final = 4  # An NPU operator's first inputs: payload, constants, scratch and fast scratch.

_CUSTOM_OPTIONS: Final = b"\x01\x04\x01"  # The FlexBuffer integer 1.
# TFLite Micro's kernels for these ask for no temporary buffers, with or without CMSIS-NN.
_NEED_NO_TEMPORARIES: Final = frozenset(
    {"QUANTIZE", "DEQUANTIZE", "RESHAPE", "CAST", "CONCATENATION", "STRIDED_SLICE", "LOGISTIC", "ASSIGN_VARIABLE"}
)


class NpuOperator(NamedTuple):
    payload: bytes
    inputs: tuple[int, ...]  # Tensor numbers, with the variables that it touches.
    outputs: tuple[int, ...]


class NewTensor(NamedTuple):
    name: str
    shape: Shape
    dtype: DType
    fill: int | None = None  # Makes it a variable, each element of which starts at this.


class CompiledSubgraph(NamedTuple):
    operators: Sequence[int | NpuOperator]  # A number is the position of a source operator.
    offsets: Mapping[int, int]  # In the whole arena, by tensor number. The runtime places any other tensor.
    scratch_bytes: int
    fast_scratch_bytes: int = 0
    scratch_offset: int = 0  # A called subgraph's scratch lies inside its caller's.
    new_tensors: Sequence[NewTensor] = ()  # Numbered after the source's.
    folded: Mapping[int, Array] = {}  # Tensors that have become constants.


class NpuCall(NamedTuple):
    """An NPU operator of a compiled file."""

    payload: Payload
    constants: bytes
    scratch_offset: int
    scratch_bytes: int
    fast_scratch_bytes: int
    inputs: tuple[int, ...]  # Tensor numbers, without the four for the payload and the regions.
    outputs: tuple[int, ...]


class CompiledFile(NamedTuple):
    """With separate input and output regions, those tensors' offsets count from the start of their region."""

    model: Model
    offsets: tuple[tuple[int, ...], ...]  # By subgraph and tensor: its place in the arena, or UNPLANNED.
    calls: Mapping[tuple[int, int], NpuCall]  # By subgraph and position.
    is_raw: bool = False

    @property
    def accelerator(self) -> Accelerator | None:
        return next((call.payload.accelerator for call in self.calls.values()), None)

    @property
    def fast_scratch_bytes(self) -> int:
        return max((call.fast_scratch_bytes for call in self.calls.values()), default=0)

    @property
    def arena_bytes(self) -> int:
        """The top of the plan, without the fast scratch."""
        ends = [call.scratch_offset + call.scratch_bytes for call in self.calls.values()]
        for index, (subgraph, offsets) in enumerate(zip(self.model.subgraphs, self.offsets)):
            apart: set[int] = set()
            for position, operator in enumerate(subgraph.operators):
                if call := self.calls.get((index, position)):
                    apart.add(operator.inputs[3])
                    if call.payload.separate_io_regions:
                        apart.update(call.inputs, call.outputs)
            ends += [
                offset + tensor.size_bytes
                for number, (tensor, offset) in enumerate(zip(subgraph.tensors, offsets))
                if offset != UNPLANNED and number not in apart
            ]
        return max(ends, default=0)


def bare_model(inputs: Sequence[tuple[str, Shape, DType]], outputs: Sequence[tuple[str, Shape, DType] | int]) -> Model:
    """The source of a compiled file whose real source is not TFLite.

    Tensors are numbered in the order given. An output that is a number is that earlier tensor again.
    """
    tensors = [plain_tensor(*described) for described in inputs]
    numbers = []
    for output in outputs:
        numbers.append(output if isinstance(output, int) else len(tensors))
        if not isinstance(output, int):
            tensors.append(plain_tensor(*output))
    return Model((Subgraph("main", tuple(tensors), tuple(range(len(inputs))), tuple(numbers), ()),))


def with_system_recorded(model: Model, system: System) -> Model:
    """Names the compiler and the system in the description, so that an inspection can assume the right memories."""
    return model._replace(description=f"Carina {VERSION} for {system.name}, {system.memory_mode}")


def recorded_system(model: Model) -> tuple[str, str]:
    """The names of the system config and the memory mode, or empty ones."""
    match = re.fullmatch(r"Carina \S+ for (\S+), (\S+)", model.description)
    return (match[1], match[2]) if match else ("", "")


def write_compiled(source: Model, subgraphs: Sequence[CompiledSubgraph], constants: bytes) -> bytes:
    """`subgraphs` lines up with the source's. Those that no signature names and nothing calls are dropped."""
    return write_model(compiled_model(source, [_with_scratch_kept(source, subgraphs), *subgraphs[1:]], constants))


def compiled_model(source: Model, subgraphs: Sequence[CompiledSubgraph], constants: bytes) -> Model:
    # A driver that was given no fast memory uses the tensor, so it must overlap nothing.
    fast_offset = round_up(max(plan.scratch_offset + plan.scratch_bytes for plan in subgraphs), ALIGNMENT)
    fast_bytes = max(plan.fast_scratch_bytes for plan in subgraphs)
    check_limit("the arena", fast_offset + fast_bytes, "bytes", MOST_TENSOR_BYTES)
    built = [_build(*pair, constants, fast_offset) for pair in zip(source.subgraphs, subgraphs, strict=True)]
    model, kept = drop_unused_subgraphs(source._replace(subgraphs=tuple(subgraph for subgraph, _ in built)))
    model, numbers = drop_unused_tensors(model)
    offsets = [built[index][1].get(number, UNPLANNED) for index, used in zip(kept, numbers) for number in used]
    plan = Metadata(OFFSETS_METADATA, np.array([0, len(kept), len(offsets), *offsets], "<i4").tobytes())
    metadata = (*(entry for entry in model.metadata if entry.name != OFFSETS_METADATA), plan)
    return model._replace(metadata=metadata)


def _with_scratch_kept(source: Model, subgraphs: Sequence[CompiledSubgraph]) -> CompiledSubgraph:
    """After the last NPU operator, TFLite Micro puts temporary buffers wherever it knows of no live tensor.

    That may be on state, or on the room for a result whose shape the file leaves out. An NPU operator that does
    nothing, put last, keeps the whole scratch alive.
    """
    main, tensors = subgraphs[0], source.subgraphs[0].tensors
    positions = takewhile(lambda step: isinstance(step, int), reversed(main.operators))
    trailing = [source.subgraphs[0].operators[step] for step in positions if isinstance(step, int)]
    payloads = [step.payload for plan in subgraphs for step in plan.operators if not isinstance(step, int)]
    if not payloads or all(operator.kind in _NEED_NO_TEMPORARIES for operator in trailing):
        return main
    shapeless = any(not tensors[number].shape for each in trailing if each.is_custom for number in each.outputs)
    if not shapeless and not any(map(_has_planned_state, source.subgraphs, subgraphs)):
        return main
    idle = write_payload(read_payload(payloads[0])._replace(words=STOP))
    return main._replace(operators=[*main.operators, NpuOperator(idle, (), ())])


def _has_planned_state(source: Subgraph, plan: CompiledSubgraph) -> bool:
    variables = [tensor.is_variable for tensor in source.tensors] + [new.fill is not None for new in plan.new_tensors]
    return any(variables[number] for number in plan.offsets)


def _build(
    source: Subgraph, plan: CompiledSubgraph, constants: bytes, fast_offset: int
) -> tuple[Subgraph, dict[int, int]]:
    tensors = [*source.tensors, *map(_new_tensor, plan.new_tensors)]
    for number, data in plan.folded.items():
        tensors[number] = tensors[number]._replace(data=data, stored=None, is_variable=False)
    # Only the scratch tensor protects a planned variable, so without one the runtime must place it.
    has_scratch = not all(isinstance(step, int) for step in plan.operators)
    offsets = {
        number: offset
        for number, offset in plan.offsets.items()
        if not tensors[number].is_constant and (has_scratch or not tensors[number].is_variable)
    }

    def region(name: str, size_bytes: int, data: bytes = b"", offset: int = UNPLANNED) -> int:
        offsets[len(tensors)] = offset
        tensors.append(plain_tensor(name, (size_bytes,), UINT8)._replace(stored=memoryview(data) or None))
        return len(tensors) - 1

    regions = (
        region("read_only", len(constants), constants),
        region("scratch", plan.scratch_bytes, offset=plan.scratch_offset),
        region("scratch_fast", plan.fast_scratch_bytes, offset=fast_offset if plan.fast_scratch_bytes else 0),
    )
    operators = []
    for step in plan.operators:
        if isinstance(step, int):
            operators.append(source.operators[step])
        else:
            inputs = (region("ethos_u_command_stream", len(step.payload), step.payload), *regions, *step.inputs)
            operators.append(
                Operator(ETHOS_U, inputs, tuple(step.outputs), is_custom=True, custom_options=_CUSTOM_OPTIONS)
            )
    return source._replace(tensors=tuple(tensors), operators=tuple(operators)), offsets


def _new_tensor(new: NewTensor) -> Tensor:
    if not new.fill:
        return plain_tensor(new.name, new.shape, new.dtype)._replace(is_variable=new.fill is not None)
    # TFLite Micro fills an int8 variable with its zero point, and any other with 0.
    pattern = np.array([new.fill], new.dtype).view(INT8)
    if (pattern != pattern[0]).any():
        raise InternalError(f"{new.dtype} variable {new.name!r} cannot start at {new.fill}")
    shape = new.shape if len(pattern) == 1 else (*new.shape, len(pattern))
    quantisation = Quantisation(np.ones(1, np.float32), pattern[:1].astype(np.int64))
    return plain_tensor(new.name, shape, INT8)._replace(is_variable=True, quantisation=quantisation)


def read_compiled(data: bytes) -> CompiledFile:
    """Reads a .tflite or a raw .npz, which comes back as a model of one operator. A source file has no calls."""
    if model_format(data) == "npz":
        from carina.formats.raw import read_raw  # It builds on this module.

        return read_raw(data)
    return compiled_file(read_model(data))


def compiled_file(model: Model) -> CompiledFile:
    offsets = _read_offsets(model)
    constants: dict[int, bytes] = {}  # Operators share them, so each is copied once.
    calls = {
        (index, position): _read_call(subgraph, position, offsets[index], constants)
        for index, subgraph in enumerate(model.subgraphs)
        for position, operator in enumerate(subgraph.operators)
        if operator.kind == ETHOS_U
    }
    if len(names := sorted({call.payload.accelerator.name for call in calls.values()})) > 1:
        raise InvalidModel(f"the model has operators for different accelerators: {' and '.join(names)}")
    return CompiledFile(model, offsets, calls)


def _read_offsets(model: Model) -> tuple[tuple[int, ...], ...]:
    counts = [len(subgraph.tensors) for subgraph in model.subgraphs]
    plans = [entry.data for entry in model.metadata if entry.name == OFFSETS_METADATA]
    if not plans:
        if model.is_compiled:
            raise InvalidModel(f"the compiled model has no {OFFSETS_METADATA}, so the NPU cannot find its tensors")
        return tuple((UNPLANNED,) * count for count in counts)
    words = np.frombuffer(plans[-1], "<i4", len(plans[-1]) // 4).tolist()
    if len(words) < 3 + sum(counts) or words[2] != sum(counts) or min(words[3:], default=0) < UNPLANNED:
        raise InvalidModel(f"{OFFSETS_METADATA} does not give an offset for each of the {sum(counts)} tensors")
    offsets = iter(words[3:])
    # Vela gives some constants an offset, which runtimes ignore.
    return tuple(
        tuple(UNPLANNED if tensor.stored and tensor.is_constant else at for tensor, at in zip(each.tensors, offsets))
        for each in model.subgraphs
    )


def _read_call(subgraph: Subgraph, position: int, offsets: Sequence[int], constants: dict[int, bytes]) -> NpuCall:
    operator = subgraph.operators[position]
    if len(operator.inputs) < REGION_INPUTS or min(operator.inputs) < 0:
        raise InvalidModel(f"NPU operator {position} lacks its command stream, constants or scratch")
    stream, read_only, scratch, fast = (subgraph.tensors[number] for number in operator.inputs[:REGION_INPUTS])
    payload = read_payload(bytes(stream.stored or b"")[: stream.size_bytes])
    if id(read_only) not in constants:
        constants[id(read_only)] = bytes((read_only.stored or b"")[: read_only.size_bytes])
    call = NpuCall(
        payload,
        constants[id(read_only)],
        max(offsets[operator.inputs[2]], 0),
        scratch.size_bytes,
        0 if operator.inputs[3] == operator.inputs[2] else fast.size_bytes,  # Vela's way to say that there is none.
        operator.inputs[REGION_INPUTS:],
        operator.outputs,
    )
    for number in call.outputs:
        tensor = subgraph.tensors[number]
        if offsets[number] == UNPLANNED and not tensor.is_constant:
            raise InvalidModel(f"tensor {tensor.name!r} of NPU operator {position} has no place in the arena")
    return call
