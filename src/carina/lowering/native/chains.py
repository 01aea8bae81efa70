"""Joins elementwise kernels to the kernel before them, so that the tensor between them never reaches memory."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Final

from carina.kernels.capabilities import Capabilities
from carina.kernels.ir import Buffer, HostCall, Kernel, Link, View
from carina.lowering.builder import KernelBuilder
from carina.lowering.strided import as_strided, broadcast, make_view, reshaped
from carina.numerics.window import POINT
from carina.program.arithmetic import ELEMENTWISE, RESIZING, Operation
from carina.program.commands import TABLE_MEMORY_BYTES

_NO_CHAIN: Final = RESIZING | {Operation.LOAD, Operation.ARGMAX, Operation.MATMUL, Operation.GATHER, Operation.SCATTER}
_COPIES: Final = Operation.SUM_POOL, Operation.MAX_POOL
_KERNEL_BYTES: Final = 70  # Of commands.
_MEMBER_BYTES: Final = 200  # A member of a chain takes this many more, as it must set most registers again.
_FLASH_WORTH: Final = 0.7  # A hundredth of the flash, in hundredths of the cycles.
_CLEAR_GAIN: Final = 200  # Cycles that are worth those bytes in any model.


def chained(
    steps: Sequence[Kernel | HostCall], pinned: Collection[Buffer], builder: KernelBuilder
) -> tuple[Kernel | HostCall, ...]:
    """A chain runs where its last member did. Only a state can have changed since its first would have."""
    kernels = [step for step in steps if isinstance(step, Kernel)]
    reads = Counter(view.buffer for kernel in kernels for view in kernel.inputs)
    writes = Counter(kernel.output.buffer for kernel in kernels)
    least_gain = min(_MEMBER_BYTES * _FLASH_WORTH * _cycles_per_byte(kernels, builder), _CLEAR_GAIN)
    cycles = builder.estimator.cycles
    found: dict[int, Kernel | HostCall] = {}
    written_at: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        for view in step.inputs if isinstance(step, Kernel) and _can_follow(step) else ():
            assert isinstance(step, Kernel) and isinstance(view, View)
            buffer = view.buffer
            if reads[buffer] != 1 or writes[buffer] != 1 or buffer in pinned:
                continue
            head = found[position := written_at[buffer]]
            assert isinstance(head, Kernel)
            sources = [each.buffer for each in head.inputs]
            if step.output.buffer in sources or any(written_at.get(each, -1) > position for each in sources):
                continue
            chain = _joined(head, step, view, builder.capabilities)
            if chain and cycles(chain) + least_gain <= cycles(head) + cycles(step):
                del found[position]
                step = chain
                break
        found[index] = step
        if isinstance(step, Kernel):
            written_at[step.output.buffer] = index
    return tuple(found.values())


def _cycles_per_byte(kernels: Sequence[Kernel], builder: KernelBuilder) -> float:
    """The model's cycles over its flash, roughly."""
    weights = {id(kernel.weights): kernel.weights.size for kernel in kernels if kernel.weights is not None}
    size_bytes = sum(weights.values()) + _KERNEL_BYTES * len(kernels)
    return sum(map(builder.estimator.cycles, kernels)) / max(1, size_bytes)


def _can_follow(kernel: Kernel) -> bool:
    is_copy = kernel.operation in _COPIES and kernel.window == POINT and kernel.scales is None
    return (is_copy or kernel.operation in ELEMENTWISE) and kernel.move is None


def _joined(head: Kernel, kernel: Kernel, link: View, capabilities: Capabilities) -> Kernel | None:
    shape = head.output.shape
    other = kernel.input2 if link is kernel.input else kernel.input
    if (
        head.operation in _NO_CHAIN
        or head.move
        or len(head.followers) + 2 > capabilities.most_chain_members
        or len(head.inputs) + (other is not None) > capabilities.most_chain_inputs
        or sum(map(len, {*head.tables, *kernel.tables})) > TABLE_MEMORY_BYTES
        or link.dtype != head.output.dtype
        or link.shape != kernel.output.shape
        or _in_shape(link, link.shape, shape) != head.output
    ):
        return None
    output, operand = (view and _in_shape(view, link.shape, shape) for view in (kernel.output, other))
    if output is None or (other and not operand):
        return None
    operation, arithmetic = kernel.operation, kernel.arithmetic
    if operation in _COPIES:
        operation, arithmetic = Operation.ADD, arithmetic._replace(scalar=0)
    elif link is not kernel.input:
        zeros = {"input_zero": arithmetic.input2_zero, "input2_zero": arithmetic.input_zero}
        arithmetic = arithmetic._replace(swap=not arithmetic.swap, **zeros)  # type: ignore[arg-type]
    follower = Link(operation, link.dtype, arithmetic, kernel.origin, operand, kernel.table)
    return replace(head, output=output, followers=(*head.followers, follower))


def _in_shape(view: View, old: tuple[int, int, int], new: tuple[int, int, int]) -> View | None:
    """The view of a kernel of the old shape, for one of the new shape that takes the same elements in order."""
    if old == new:
        return view
    if old[0] * old[1] * old[2] != new[0] * new[1] * new[2] or not (
        x := reshaped(broadcast(as_strided(view), old), new)
    ):
        return None
    rows, columns, channels = (size if stride else 1 for size, stride in zip(new, x.strides))
    if channels > 1 and x.strides[2] != x.dtype.itemsize:
        return None
    return make_view(x, rows, columns, channels, *x.strides[:2])
