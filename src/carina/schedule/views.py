"""Cuts kernels into stripes and slices, and turns views into feature maps once their buffers have a place."""

from typing import NamedTuple

from carina.kernels.ir import Buffer, Kernel, View
from carina.numerics.types import round_up
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import SUMS_CHANNELS, Upscale
from carina.program.commands import BRICK_CHANNELS, FeatureMap, Layout, Tiles

ROWS, COLUMNS = 0, 1


class Place(NamedTuple):
    """Where and how one buffer is stored."""

    region: int
    layout: Layout
    address: int = 0
    ring_rows: int = 0  # 0: the whole buffer is there.
    ring_start: int = 0  # A row that lies at `address`.


def stored_row_bytes(buffer: Buffer, layout: Layout) -> int:
    _, columns, channels = buffer.shape
    return columns * (round_up(channels, BRICK_CHANNELS) if layout else channels) * buffer.dtype.itemsize


def stripe_axis(kernel: Kernel) -> int:
    """A kernel of one row is striped along its columns."""
    return ROWS if kernel.output.shape[0] > 1 else COLUMNS


def keeps_to_rows(view: View) -> bool:
    """Whether each row of the view lies inside one row of the buffer, so that the buffer can be a ring."""
    rows, columns, channels = view.shape
    row_bytes = view.buffer.row_bytes
    start, across = view.offset % row_bytes, (columns - 1) * view.column_stride
    inside = start + min(across, 0) >= 0 and start + max(across, 0) + channels * view.dtype.itemsize <= row_bytes
    return inside and (rows == 1 or (view.row_stride > 0 and view.row_stride % row_bytes == 0))


def suits_bricks(view: View, written: bool) -> bool:
    buffer, (_, columns, channels) = view.buffer, view.shape
    item, depth = buffer.dtype.itemsize, buffer.shape[2]
    if view.dtype.itemsize != item or not keeps_to_rows(view) or (columns > 1 and view.column_stride != depth * item):
        return False
    first = view.offset // item % depth
    end = first + channels
    # Writing a part of a brick destroys the rest of it.
    return first % BRICK_CHANNELS == 0 and end <= depth and (not written or end == depth or end % BRICK_CHANNELS == 0)


def feature_map(view: View, place: Place) -> FeatureMap:
    buffer, shape, dtype, offset, row_stride, column_stride = view
    region, layout, address, ring_rows, ring_start = place
    rows, columns, channels = shape
    item = dtype.itemsize
    if columns == 1:
        column_stride = channels * item
    if not layout and not ring_rows:
        if rows == 1 and row_stride <= 0:
            row_stride = columns * abs(column_stride)
        return FeatureMap(region, address + offset, shape, dtype, layout, row_stride, column_stride, 0)

    _, width, depth = buffer.shape
    row_bytes = buffer.row_bytes
    row, inner = divmod(offset, row_bytes)
    step = row_stride // row_bytes if rows > 1 else 1
    brick_stride = 0
    if layout:
        column, channel = divmod(inner // item, depth)
        column_stride = BRICK_CHANNELS * item
        brick_stride = width * column_stride
        inner = channel // BRICK_CHANNELS * brick_stride + column * column_stride
        row_bytes = -(-depth // BRICK_CHANNELS) * brick_stride
    tiles = None
    if ring_rows:
        row = (row - ring_start) % ring_rows
        fitting = -((row - ring_rows) // step)
        if fitting < rows:
            wrapped = address + (row + fitting * step - ring_rows) * row_bytes + inner
            tiles = Tiles(fitting, fitting, columns, 0, wrapped, 0)
    start = address + row * row_bytes + inner
    return FeatureMap(region, start, shape, dtype, layout, step * row_bytes, column_stride, brick_stride, tiles)


class Cut(NamedTuple):
    """The views and the window of one share of a kernel."""

    inputs: tuple[View, ...]
    output: View
    window: Window


def cut(kernel: Kernel, start: int, stop: int, channels: range) -> Cut:
    """The share that makes the given channels of positions start..stop along the kernel's stripe axis."""
    output, window, inputs = kernel.output, kernel.window, kernel.inputs
    axis = stripe_axis(kernel)
    if stop - start < output.shape[axis]:
        taps, stride, dilation, before, _ = whole = window[axis]
        low = start * stride - before
        high = (stop - 1) * stride + whole.extent - before
        reach = whole.reach(output.shape[axis])
        part = Axis(taps, stride, dilation, max(0, -low), max(0, high - reach))
        window = Window(part, window.columns) if axis == ROWS else Window(window.rows, part)
        low, high = max(0, low), min(high, reach)
        if kernel.upscale is not Upscale.NONE:
            low, high = low // 2, (high + 1) // 2
        first, *others = inputs
        inputs = (
            _along(first, axis, low, high) if first.shape[axis] > 1 else first,
            *(_along(view, axis, start, stop) if view.shape[axis] > 1 else view for view in others),
        )
        output = _along(output, axis, start, stop)
    if len(channels) < output.shape[2]:
        first, *others = inputs
        inputs = (
            first if kernel.operation in SUMS_CHANNELS else _channels(first, channels),
            *(_channels(view, channels) if view.shape[2] > 1 else view for view in others),
        )
        output = _channels(output, channels)
    return Cut(inputs, output, window)


def _along(view: View, axis: int, start: int, stop: int) -> View:
    buffer, (rows, columns, channels), dtype, offset, row_stride, column_stride = view
    if axis == ROWS:
        shape, offset = (stop - start, columns, channels), offset + start * row_stride
    else:
        shape, offset = (rows, stop - start, channels), offset + start * column_stride
    return View(buffer, shape, dtype, offset, row_stride, column_stride)


def _channels(view: View, channels: range) -> View:
    buffer, (rows, columns, _), dtype, offset, row_stride, column_stride = view
    offset += channels.start * dtype.itemsize
    return View(buffer, (rows, columns, len(channels)), dtype, offset, row_stride, column_stride)
