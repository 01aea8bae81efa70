"""A copy that may yet be avoided. It stays whole, on any number of axes, until the clean-ups have run."""

from typing import NamedTuple, TypeAlias

from carina.graph.ir import Origin
from carina.kernels.ir import Buffer, HostCall, Kernel, Strided
from carina.program.arithmetic import Arithmetic


class Copy(NamedTuple):
    """Takes each element of `source` to `target`, which has the same shape. Source strides may be 0 or negative."""

    source: Strided
    target: Strided
    origin: Origin
    arithmetic: Arithmetic | None = None  # What happens on the way, as in a 1x1 SUM_POOL. None: the bytes are kept.
    table: bytes | None = None


Step: TypeAlias = Kernel | Copy | HostCall


def buffers_read(step: Step) -> tuple[Buffer, ...]:
    if isinstance(step, Copy):
        return (step.source.buffer,)
    if isinstance(step, HostCall):
        return step.inputs
    return (step.input.buffer,) if step.input2 is None else (step.input.buffer, step.input2.buffer)


def buffers_written(step: Step) -> tuple[Buffer, ...]:
    if isinstance(step, Copy):
        return (step.target.buffer,)
    return step.outputs if isinstance(step, HostCall) else (step.output.buffer,)
