"""Cuts kernels into stripes and slices, and turns views into feature maps once their buffers have a place."""

from typing import NamedTuple

from carina.kernels.ir import Buffer, Kernel, View
from carina.numerics.types import round_up
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import SUMS_CHANNELS, Operation, Ratio, Resize, Upscale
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
    return ROWS if kernel.shape[0] > 1 else COLUMNS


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
    resize: Resize | None


class Reach(NamedTuple):
    """Output positions start..stop need a view's from (start * stride - before) / divisor through
    ((stop - 1) * stride + extent - 1 - before) / divisor, as far as it has them."""

    stride: int = 1
    extent: int = 1
    before: int = 0
    divisor: int = 1


ONE_FOR_ONE = Reach()


def reaches(kernel: Kernel, axis: int) -> list[Reach]:
    """For each input."""
    first, others = ONE_FOR_ONE, ONE_FOR_ONE
    if kernel.resize:
        numerator, denominator, offset = kernel.resize[axis]
        first = Reach(denominator, numerator + 1, -offset, numerator)
    elif kernel.operation is Operation.MATMUL:
        others = Reach(0, 1 << 17)
    else:
        window = kernel.window[axis]
        first = Reach(window.stride, window.extent, window.before, 1 if kernel.upscale is Upscale.NONE else 2)
    return [first, *[others] * (len(kernel.inputs) - 1)]


def cut(kernel: Kernel, start: int, stop: int, channels: range) -> Cut:
    """The share that makes the given channels of positions start..stop along the kernel's stripe axis."""
    output, window, inputs, resize = kernel.output, kernel.window, kernel.inputs, kernel.resize
    axis, shape = stripe_axis(kernel), kernel.shape
    if stop - start < shape[axis]:
        parts: list[View] = []
        for view, (stride, extent, before, divisor) in zip(inputs, reaches(kernel, axis)):
            last = view.shape[axis] - 1
            low = min(max(0, start * stride - before) // divisor, last)
            high = min(max(0, (stop - 1) * stride + extent - 1 - before) // divisor, last)
            if resize and not parts:
                ratio = Ratio(divisor, stride, start * stride - before - low * divisor)
                resize = Resize(ratio, resize.columns) if axis == ROWS else Resize(resize.rows, ratio)
            parts.append(_along(view, axis, low, high + 1))
        inputs, output = tuple(parts), _along(output, axis, start, stop)
        taps, stride, dilation, before, after = window[axis]
        if before or after:
            part = Axis(
                taps, stride, dilation, max(0, before - start * stride), max(0, after - (shape[axis] - stop) * stride)
            )
            window = Window(part, window.columns) if axis == ROWS else Window(window.rows, part)
    if len(channels) < shape[2]:
        first, *others = inputs
        inputs = (
            first if kernel.operation in SUMS_CHANNELS else _channels(first, channels),
            *(_channels(view, channels) if view.shape[2] > 1 else view for view in others),
        )
        output = _channels(output, channels)
    return Cut(inputs, output, window, resize)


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
