"""Checks the invariants of Kernels. It marks every byte, so it is for tests and for tracking down a fault."""

from collections.abc import Callable, Iterator

import numpy as np

from carina.errors import InternalError
from carina.kernels.ir import Buffer, HostCall, Kernel, Kernels, View
from carina.numerics.types import Array, ceil_div
from carina.program.arithmetic import INDEXING, SUMS_CHANNELS, WEIGHTED, Operation, Upscale


def verify_kernels(kernels: Kernels) -> None:
    states = {state.buffer for state in kernels.states}
    written = {buffer: np.ones(buffer.size_bytes, np.uint8) for buffer in (*kernels.inputs, *states)}

    def marks(buffer: Buffer) -> Array:
        if buffer not in written:
            written[buffer] = np.full(buffer.size_bytes, buffer.data is not None, np.uint8)
        return written[buffer]

    for index, step in enumerate(kernels.steps):
        if isinstance(step, HostCall):
            origin = step.node.origin
            faults = ["it reads bytes that nothing has written" for buffer in step.inputs if not marks(buffer).all()]
            faults += [
                "a buffer of its is no tensor" for buffer in step.inputs + step.outputs if buffer not in kernels.tensors
            ]
            for buffer in step.outputs:
                marks(buffer)[:] = 1
        else:
            origin = step.origin
            faults = list(_shape_faults(step)) or list(_access_faults(step, marks, step.output.buffer in states))
        if faults:
            raise InternalError(f"step {index}, from {origin}, is invalid", *faults)
    for buffer in kernels.outputs:
        if not marks(buffer).all():
            raise InternalError(f"the output {buffer.name!r} is not written whole")
    for buffer, value in kernels.tensors.items():
        if buffer.dtype != value.dtype or buffer.size_bytes != value.size * value.dtype.itemsize:
            raise InternalError(f"the buffer of {value} does not match it")


def _shape_faults(kernel: Kernel) -> Iterator[str]:
    source, second, output, weights = kernel.input, kernel.input2, kernel.output, kernel.weights
    doubling = 1 if kernel.upscale is Upscale.NONE else 2
    shape, indexes = kernel.shape, kernel.operation in INDEXING
    reach = tuple(ceil_div(axis.reach(size), doubling) for axis, size in zip(kernel.window, shape))
    depth = source.shape[2] if kernel.operation in SUMS_CHANNELS else shape[2]
    if source.shape[2] != depth or (source.shape[:2] != reach and not kernel.resize and not indexes):
        yield f"its input is {source.shape}, but its window reaches {(*reach, depth)}"
    if second and kernel.operation is Operation.MATMUL:
        if second.shape != (1, shape[2], depth):
            yield f"its second input is {second.shape}, not {(1, shape[2], depth)}"
    elif not indexes:
        for view in kernel.inputs[1:]:
            if any(size not in (1, wanted) for size, wanted in zip(view.shape, shape)):
                yield f"its second input, {view.shape}, does not broadcast to {shape}"
    if kernel.operation in WEIGHTED:
        taps = kernel.window.rows.taps, kernel.window.columns.taps
        wanted = shape[2], *taps, depth if kernel.operation is Operation.CONV else 1
        if weights is None or weights.shape != wanted:
            yield f"it needs weights of shape {wanted}"
        if kernel.scales is None or any(len(field) != shape[2] for field in kernel.scales):
            yield "it needs a bias and a scale for each channel"
    for view in kernel.inputs:
        if min(view.row_stride, view.column_stride) <= 0:
            yield "an input does not run forward"
    for view in (*kernel.inputs, output):
        spans = (view.shape[0] - 1) * view.row_stride, (view.shape[1] - 1) * view.column_stride
        start = view.offset + sum(min(span, 0) for span in spans)
        end = view.offset + sum(max(span, 0) for span in spans) + view.shape[2] * view.dtype.itemsize
        if start < 0 or end > view.buffer.size_bytes:
            yield f"a view reaches bytes {start} to {end} of a buffer of {view.buffer.size_bytes}"


def _access_faults(kernel: Kernel, marks: Callable[[Buffer], Array], is_state: bool) -> Iterator[str]:
    if not all(_bytes(view, marks(view.buffer)).all() for view in kernel.inputs):
        yield "it reads bytes that nothing has written"
    whole = marks(kernel.output.buffer)
    own = _bytes(kernel.output, whole)
    if own.any() and not is_state and kernel.operation is not Operation.SCATTER:
        yield "it writes bytes that are written already"
    own[...] = 2
    if np.count_nonzero(whole == 2) != own.size:
        yield "it writes a byte twice"
    if any((_bytes(view, whole) == 2).any() for view in kernel.inputs if view.buffer is kernel.output.buffer):
        yield "its output overlaps its input"
    own[...] = 1


def _bytes(view: View, marks: Array) -> Array:
    shape = (*view.shape[:2], view.shape[2] * view.dtype.itemsize)
    return np.ndarray(shape, np.uint8, marks.data, view.offset, (view.row_stride, view.column_stride, 1))
