"""Ties a Program's buffers to the tensors of the file that holds it."""

from collections.abc import Iterable

from carina.compiler.compilation import Levels
from carina.compiler.options import Options
from carina.formats.compiled import CompiledSubgraph, NewTensor, NpuOperator
from carina.formats.payload import Payload, write_payload
from carina.formats.tflite import Subgraph
from carina.kernels.ir import Buffer, HostCall
from carina.numerics.types import Array
from carina.targets.family import Target


def payloads_of(streams: Iterable[bytes], target: Target, options: Options, fast_bytes: int) -> tuple[bytes, ...]:
    settings = options.cop_format, options.separate_io_regions, fast_bytes
    return tuple(write_payload(Payload(target.npu.accelerator, words, *settings)) for words in streams)


def link(source: Subgraph, levels: Levels, base: int) -> CompiledSubgraph:
    """The subgraph's share of the arena starts at `base`."""
    kernels, program = levels.kernels, levels.program
    new_tensors: list[NewTensor] = []
    offsets: dict[int, int] = {}
    folded: dict[int, Array] = {}

    def declare(buffer: Buffer, tensor: NewTensor) -> int:
        new_tensors.append(tensor)
        offsets[len(source.tensors) + len(new_tensors) - 1] = base + program.addresses[buffer]
        return len(source.tensors) + len(new_tensors) - 1

    seen = {buffer: value.tensor for buffer, value in kernels.tensors.items() if value.tensor is not None}
    seen.update(zip(kernels.inputs, source.inputs))
    seen.update(zip(kernels.outputs, source.outputs))
    for buffer, number in seen.items():
        if buffer.data is None and buffer in program.addresses:
            offsets[number] = base + program.addresses[buffer]
    calls = [step for step in program.steps if isinstance(step, HostCall)]
    constants = [(value.tensor, value) for call in calls for value in call.node.inputs]
    for tensor, value in (*constants, *zip(source.outputs, levels.rewritten.outputs)):
        if tensor is not None and value.data is not None and not source.tensors[tensor].is_constant:
            folded[tensor] = value.data

    current = dict(seen)
    for buffer, value, initial in kernels.states:
        if value.tensor is not None and source.tensors[value.tensor].is_variable:
            current[buffer] = value.tensor
            offsets[value.tensor] = base + program.addresses[buffer]
        else:
            current[buffer] = declare(buffer, NewTensor(value.name, value.shape, value.dtype, initial))

    last_writers = {buffer: step for step in program.steps if not isinstance(step, HostCall) for buffer in step.outputs}
    operators: list[int | NpuOperator] = []
    remaining = iter(levels.payloads)
    for step in program.steps:
        if isinstance(step, HostCall):
            operators.append(step.node.origin.position)
            continue
        inputs = tuple(current[buffer] for buffer in (*step.inputs, *step.states))
        for buffer in step.outputs:
            # A buffer that several segments fill is a tensor of its own after each, at one address.
            if buffer in seen and last_writers[buffer] is step:
                current[buffer] = seen[buffer]
            else:
                current[buffer] = declare(buffer, NewTensor(buffer.name, (1, *buffer.shape), buffer.dtype))
        operators.append(NpuOperator(next(remaining), inputs, tuple(current[buffer] for buffer in step.outputs)))
    return CompiledSubgraph(
        operators, offsets, program.arena_bytes, program.fast_scratch_bytes, base, new_tensors, folded
    )
