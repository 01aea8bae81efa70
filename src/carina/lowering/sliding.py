"""Slides a convolution or a pool over a batch of images, in as few kernels as the NPU's windows allow."""

from functools import partial
from itertools import product
from typing import Final, NamedTuple

import numpy as np

from carina.kernels.ir import ChannelScales, Kernel, Strided
from carina.lowering import limits
from carina.lowering.builder import KernelBuilder
from carina.lowering.copies import estimated_cycles
from carina.lowering.orientation import SWAP, is_turned
from carina.lowering.padding import padded
from carina.lowering.strided import as_view, coalesce, from_runs, permuted, refined, reshaped, sliced
from carina.lowering.tiling import check_kernel_count, tile_vectors
from carina.lowering.windows import Share, shares
from carina.numerics.types import Array, Shape, value_range
from carina.numerics.window import POINT, Axis, Window
from carina.program.arithmetic import WEIGHTED, Arithmetic, Operation

MOST_STRIDE_SHARES: Final = 256  # Beyond this, a kernel for each is not even worth an estimate.


class Filter(NamedTuple):
    """What happens in each window."""

    operation: Operation
    arithmetic: Arithmetic
    weights: Array | None = None
    scales: ChannelScales | None = None

    def channels(self, outputs: range, builder: KernelBuilder) -> "Filter":
        """With the scales of some output channels."""
        return self._replace(scales=builder.derived(_some_scales, self.scales, outputs))

    def repeated(self, pixels: int, builder: KernelBuilder) -> "Filter":
        """With the scales of several neighbouring pixels."""
        return self if pixels == 1 else self._replace(scales=builder.derived(_repeated_scales, self.scales, pixels))


def _some_scales(scales: ChannelScales, outputs: range) -> ChannelScales:
    return ChannelScales(*[field[outputs.start : outputs.stop] for field in scales])


def _repeated_scales(scales: ChannelScales, pixels: int) -> ChannelScales:
    return ChannelScales(*[np.tile(field, pixels) for field in scales])


class Sweep(NamedTuple):
    """A filter and where it slides. The source and the target are [batch, rows, columns, channels]."""

    what: Filter
    source: Strided
    target: Strided
    window: Window


def apply_to_vectors(builder: KernelBuilder, what: Filter, source: Strided, target: Strided) -> None:
    """A window of one position, on any number of axes."""
    operation, arithmetic, weights, scales = what
    for nest in tile_vectors(target, source, builder.capabilities):
        for output, view in nest.unrolled():
            builder.steps.append(
                Kernel(operation, view, output, arithmetic, builder.origin, weights=weights, scales=scales)
            )


def swapped(builder: KernelBuilder, sweep: Sweep) -> Sweep:
    """The same work, with rows and columns exchanged."""
    what, source, target, window = sweep
    if what.weights is not None:
        what = what._replace(weights=builder.derived(_transposed, what.weights))
    return Sweep(what, permuted(source, SWAP), permuted(target, SWAP), Window(window.columns, window.rows))


def slide(builder: KernelBuilder, sweep: Sweep) -> None:
    capabilities = builder.capabilities
    if is_turned(sweep.target, sweep.source, capabilities):
        sweep = swapped(builder, sweep)
    what, source, target, window = sweep = _stacked(sweep)
    _, height, width, _ = source.shape
    rows = shares(window.rows, height, target.shape[1], capabilities, skips=True)
    columns = shares(window.columns, width, target.shape[2], capabilities)
    if rows is None or columns is None:
        slide(builder, _padding_written(builder, sweep))
        return
    forms = [partial(_slide_shares, builder, sweep, rows, columns)]
    counts_padding = what.operation is Operation.AVERAGE_POOL and window.is_padded
    kernels = len(rows) * len(columns) * source.shape[0]
    if max(window.rows.stride, window.columns.stride) > capabilities.most_stride and kernels > 1 and not counts_padding:
        if kernels > MOST_STRIDE_SHARES:
            forms.clear()
        if not (forms and builder.lean):
            forms.append(partial(_slide_gathered, builder, sweep))
        if min(window.rows.taps, window.columns.taps) == 1 and (target.shape[0] == 1 or 1 in target.shape[1:3]):
            forms.insert(0, partial(_slide_along_lines, builder, sweep))
    key = what.operation, window, source.shape, source.strides, source.dtype, target.shape, target.strides, len(forms)
    builder.cheapest(key, forms, partial(estimated_cycles, builder, hopeful=False))


def _slide_shares(builder: KernelBuilder, sweep: Sweep, rows: list[Share], columns: list[Share]) -> None:
    what, source, target, _ = sweep
    check_kernel_count(len(rows) * len(columns) * source.shape[0])
    for row, column in product(rows, columns):
        part = sliced(sliced(source, 1, row.inputs), 2, column.inputs)
        result = sliced(sliced(target, 1, row.outputs), 2, column.outputs)
        _emit(builder, Sweep(_trimmed(builder, what, row, column), part, result, Window(row.axis, column.axis)))


def _stacked(sweep: Sweep) -> Sweep:
    """Makes the batch one taller image, where no window reaches from one image into the next."""
    _, source, target, (rows, _) = sweep
    batch, height, *rest = source.shape
    if (
        batch > 1
        and not (rows.before or rows.after)
        and height == target.shape[1] * rows.stride
        and rows.extent <= rows.stride
    ):
        images = reshaped(source, (1, batch * height, *rest))
        results = reshaped(target, (1, batch * target.shape[1], *target.shape[2:]))
        if images and results:
            return sweep._replace(source=images, target=results)
    return sweep


def _trimmed(builder: KernelBuilder, what: Filter, row: Share, column: Share) -> Filter:
    weights = what.weights
    if weights is None or (len(row.taps), len(column.taps)) == weights.shape[1:3]:
        return what
    return what._replace(weights=builder.derived(_some_taps, weights, row.taps, column.taps))


def _some_taps(weights: Array, rows: range, columns: range) -> Array:
    return weights[:, rows.start : rows.stop, columns.start : columns.stop].copy()


def _transposed(weights: Array) -> Array:
    return weights.transpose(SWAP).copy()


def _emit(builder: KernelBuilder, sweep: Sweep) -> None:
    what, source, target, window = sweep
    capabilities = builder.capabilities
    most_rows, most_area = capabilities.most_pool_rows, capabilities.most_pool_area
    if what.operation in WEIGHTED:
        most_rows, most_area = capabilities.most_convolution_rows, capabilities.most_convolution_area
    height, width = window.rows.extent, window.columns.extent
    if min(height, width) > most_rows or height * width > most_area:
        raise limits.WINDOW.refusal(f"its window is {height} by {width}")
    if height > most_rows:
        what, source, target, window = swapped(builder, sweep)
    if window == POINT:
        apply_to_vectors(builder, what, source, target)
        return
    operation, arithmetic, weights, scales = what
    for image in range(source.shape[0]):
        view, output = (as_view(sliced(x, 0, range(image, image + 1))) for x in (source, target))
        kernel = Kernel(
            operation, view, output, arithmetic, builder.origin, None, window, weights=weights, scales=scales
        )
        builder.steps.append(kernel)


def _padding_written(builder: KernelBuilder, sweep: Sweep) -> Sweep:
    """A copy of the input that holds its padding, so that the window needs none."""
    what, source, target, window = sweep
    if what.operation is Operation.AVERAGE_POOL and window.is_padded:
        raise limits.WINDOW.refusal("some of its windows hold nothing but padding")
    never_wins = dict(zip((Operation.MAX_POOL, Operation.MIN_POOL), value_range(source.dtype)))
    value = never_wins.get(what.operation, what.arithmetic.input_zero)
    source, window = with_padding(builder, source, target.shape, window, value)
    return Sweep(what, source, target, window)


def with_padding(
    builder: KernelBuilder, source: Strided, shape: Shape, window: Window, value: int
) -> tuple[Strided, Window]:
    """Exactly what the windows of a result of this shape reach, with `value` as padding, and the window over it."""
    sizes, before = list(source.shape), [0] * 4
    for index, axis in enumerate(window, 1):
        sizes[index] = (shape[index] - 1) * axis.stride + axis.extent
        wanted = range(source.shape[index])[max(0, -axis.before) : max(0, sizes[index] - axis.before)]
        source, before[index] = sliced(source, index, wanted), min(max(0, axis.before), sizes[index])
    if tuple(sizes) != source.shape:
        source = padded(builder, source, tuple(before), tuple(sizes), value)
    return source, Window(*[Axis(*axis[:3]) for axis in window])


def _windows(source: Strided, shape: Shape, window: Window) -> Strided:
    """[batch, rows, columns, row taps, column taps, channels], for a result of this shape and no padding."""
    (height, row_stride, row_dilation, *_), (width, column_stride, column_dilation, *_) = window
    image, row, column, item = source.strides
    strides = image, row * row_stride, column * column_stride, row * row_dilation, column * column_dilation, item
    return source._replace(shape=(*shape[:3], height, width, source.shape[3]), strides=strides)


def _slide_along_lines(builder: KernelBuilder, sweep: Sweep) -> None:
    """A window along one axis leaves the other free: its taps become rows, and a view takes any stride as columns."""
    what, source, target, window = _padding_written(builder, sweep)
    windows, taps = _windows(source, target.shape, window), window.rows.taps * window.columns.taps
    runs = coalesce(zip(target.shape[:3], target.strides, windows.strides))
    images, columns = sorted([(1, 0, 0), (1, 0, 0), *runs])[-2:]
    tap_stride = windows.strides[3 if window.rows.taps > 1 else 4]
    source = from_runs(source, [images[::2], (taps, tap_stride), columns[::2], (source.shape[3], source.strides[3])])
    target = from_runs(target, [images[:2], (1, 0), columns[:2], (target.shape[3], target.strides[3])])
    slide(builder, Sweep(_as_column(builder, what, taps), source, target, Window(rows=Axis(taps))))


def _as_column(builder: KernelBuilder, what: Filter, taps: int) -> Filter:
    if what.weights is None:
        return what
    return what._replace(weights=builder.derived(np.reshape, what.weights, (len(what.weights), taps, 1, -1)))


def _slide_gathered(builder: KernelBuilder, sweep: Sweep) -> None:
    """For strides beyond the NPU's: copies each window to a place of its own."""
    what, source, target, window = _padding_written(builder, sweep)
    windows = _windows(source, target.shape, window)
    batch, rows, columns, height, width, channels = windows.shape
    taps, weights = height * width, what.weights
    if weights is not None and what.operation is Operation.CONV and taps * channels <= builder.capabilities.most_side:
        gathered = builder.allocate((batch, rows, columns, taps * channels), source.dtype)
        builder.copy(windows, refined(gathered, windows.shape))
        flat = builder.derived(np.reshape, weights, (len(weights), 1, 1, -1))
        apply_to_vectors(builder, what._replace(weights=flat), gathered, target)
        return
    # The taps become rows, and the results one row.
    count = batch * rows * columns
    gathered = builder.allocate((1, taps, count, channels), source.dtype)
    builder.copy(
        windows, permuted(refined(gathered, (height, width, batch, rows, columns, channels)), (2, 3, 4, 0, 1, 5))
    )
    results = builder.allocate((1, 1, count, target.shape[3]), target.dtype)
    slide(builder, Sweep(_as_column(builder, what, taps), gathered, results, Window(rows=Axis(taps))))
    builder.copy(refined(results, target.shape), target)
