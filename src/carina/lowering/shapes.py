"""Gives each buffer the shape in which its kernels see it, so that it can be stored in bricks and freed by rows."""

from collections import defaultdict
from dataclasses import replace

from carina.kernels.ir import Buffer, HostCall, Kernel, Kernels, View
from carina.schedule.views import keeps_to_rows, suits_bricks


def with_best_shapes(kernels: Kernels) -> Kernels:
    views: defaultdict[Buffer, list[tuple[View, bool]]] = defaultdict(list)
    for step in kernels.steps:
        if isinstance(step, Kernel):
            views[step.output.buffer].append((step.output, True))
            for view in step.inputs:
                views[view.buffer].append((view, False))
    changed = {}
    for buffer, uses in views.items():
        if not all(view.shape == buffer.shape for view, _ in uses) and (best := _best(buffer, uses)) is not buffer:
            changed[buffer] = best
    return _with_buffers(kernels, changed) if changed else kernels


def _best(buffer: Buffer, uses: list[tuple[View, bool]]) -> Buffer:
    item, size = buffer.dtype.itemsize, buffer.size_bytes
    shapes = {buffer.shape: None}
    for view, _ in uses[:4] + uses[-2:]:
        rows, columns, _ = view.shape
        row = abs(view.row_stride) if rows > 1 else size
        pixel = abs(view.column_stride) if columns > 1 else row
        if size % row == 0 and row % pixel == 0 and pixel % item == 0:
            shapes[size // row, row // pixel, pixel // item] = None
    if len(shapes) == 1:
        return buffer

    def merit(candidate: Buffer) -> tuple[bool, bool, int]:
        moved = [(view._replace(buffer=candidate), written) for view, written in uses]
        by_rows = candidate.shape[0] > 1 and all(keeps_to_rows(view) for view, _ in moved)
        bricks = [suits_bricks(view, written) for view, written in moved]
        return by_rows, all(bricks), sum(bricks)

    return max([buffer, *[replace(buffer, shape=shape) for shape in shapes if shape != buffer.shape]], key=merit)


def _with_buffers(kernels: Kernels, changed: dict[Buffer, Buffer]) -> Kernels:
    def new(buffer: Buffer) -> Buffer:
        return changed.get(buffer, buffer)

    def moved(view: View) -> View:
        return view._replace(buffer=changed[view.buffer]) if view.buffer in changed else view

    def updated(step: Kernel | HostCall) -> Kernel | HostCall:
        if isinstance(step, HostCall):
            return HostCall(step.node, tuple(map(new, step.inputs)), tuple(map(new, step.outputs)))
        if not any(view.buffer in changed for view in (step.output, *step.inputs)):
            return step
        followers = tuple(link._replace(input2=link.input2 and moved(link.input2)) for link in step.followers)
        second = step.input2 and moved(step.input2)
        return replace(step, input=moved(step.input), output=moved(step.output), input2=second, followers=followers)

    return Kernels(
        tuple(map(updated, kernels.steps)),
        tuple(map(new, kernels.inputs)),
        tuple(map(new, kernels.outputs)),
        tuple(state._replace(buffer=new(state.buffer)) for state in kernels.states),
        {new(buffer): value for buffer, value in kernels.tensors.items()},
        {value: place._replace(buffer=new(place.buffer)) for value, place in kernels.probes.items()},
    )
