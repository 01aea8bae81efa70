"""What each buffer may be, and what it becomes: its layout, its memory, and whether it can be a ring."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from carina.kernels.ir import Buffer, HostCall, Kernel, Kernels, View
from carina.numerics.window import POINT
from carina.program.arithmetic import ELEMENTWISE, INDEXING, POOLING, Operation, Upscale
from carina.program.commands import BRICK_CHANNELS, SCRATCH, Layout
from carina.schedule.order import Step
from carina.schedule.views import Place, keeps_to_rows, stored_row_bytes, suits_bricks


class Freedom(NamedTuple):
    seen: frozenset[Buffer]  # Outside one segment, so dense and in the arena.
    no_bricks: frozenset[Buffer]
    no_ring: frozenset[Buffer]


def freedom(kernels: Kernels, order: Sequence[Step]) -> Freedom:
    seen = {*kernels.inputs, *kernels.outputs, *(state.buffer for state in kernels.states)}
    no_bricks: set[Buffer] = set()
    no_ring: set[Buffer] = set()
    segments: dict[Buffer, int] = {}
    segment = 0
    for step in order:
        if isinstance(step, HostCall):
            seen.update(step.inputs, step.outputs)
            segment += 1
            continue
        for view in (*step.inputs, step.output):
            buffer = view.buffer
            if segments.setdefault(buffer, segment) != segment:
                seen.add(buffer)
            if view.offset or view.shape != buffer.shape or view != View.whole(buffer):
                if not keeps_to_rows(view):
                    no_ring.add(buffer)
                if not suits_bricks(view, view is step.output):
                    no_bricks.add(buffer)
        if step.operation is Operation.REDUCE_SUM:
            no_bricks.add(step.input.buffer)
        if step.operation in INDEXING:
            no_bricks.update(view.buffer for view in (*step.inputs, step.output))
        if step.move and step.move.reverse == 2:
            no_bricks.add(step.output.buffer)
    return Freedom(frozenset(seen), frozenset(no_bricks | seen), frozenset(no_ring | seen))


def choose_places(
    buffers: Iterable[Buffer], free: Freedom, sram: int, compact: bool, regions: Mapping[Buffer, int]
) -> dict[Buffer, Place]:
    """Bricks where they make for longer bursts. `compact` gives them up where they cost memory.

    A buffer lies in the region `sram` unless it is seen from outside or `regions` names another.
    """
    places = {}
    for buffer in buffers:
        rows, columns, channels = buffer.shape
        bricks = channels > BRICK_CHANNELS and columns > 1 and buffer not in free.no_bricks
        # A single row can be consumed column by column only if its columns lie one after another.
        if compact and (channels % BRICK_CHANNELS or rows == 1):
            bricks = False
        region = regions.get(buffer, SCRATCH if buffer in free.seen else sram)
        places[buffer] = Place(region, Layout.NHCWB16 if bricks else Layout.NHWC)
    return places


def stored_bytes(buffer: Buffer, place: Place) -> int:
    return (place.ring_rows or buffer.shape[0]) * stored_row_bytes(buffer, place.layout)


def replaceable_input(
    kernel: Kernel, position: int, lives: Mapping[Buffer, Sequence[int]], places: Mapping[Buffer, Place]
) -> Buffer | None:
    """An input that dies here and whose every element the kernel can replace by the output's."""
    output = kernel.output
    one_for_one = kernel.operation in ELEMENTWISE or (
        kernel.operation in POOLING and kernel.window == POINT and kernel.upscale is Upscale.NONE
    )
    if not one_for_one or kernel.move or lives[output.buffer][0] != position or not _is_dense(output):
        return None
    for view in kernel.inputs:
        buffer = view.buffer
        if (
            buffer.data is None
            and lives[buffer][1] == position
            and places[buffer] == places[output.buffer]
            and (view.shape, view.dtype.itemsize) == (output.shape, output.dtype.itemsize)
            and (buffer.shape == output.buffer.shape or not places[buffer].layout)
            and _is_dense(view)
            and all(other == view for other in kernel.inputs if other.buffer is buffer)
        ):
            return buffer
    return None


def _is_dense(view: View) -> bool:
    """Whether the view is all of its buffer, in order."""
    rows, columns, channels = view.shape
    pixel = channels * view.dtype.itemsize
    return (
        rows * columns * pixel == view.buffer.size_bytes
        and (columns == 1 or view.column_stride == pixel)
        and (rows == 1 or view.row_stride == columns * pixel)
    )
