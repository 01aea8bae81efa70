"""Picks the quickest of the equivalent forms of a convolution. Cheap tests keep most layers from any trial."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, TypeAlias

import numpy as np

from carina.kernels.ir import Strided
from carina.lowering import folding
from carina.lowering.builder import KernelBuilder
from carina.lowering.copies import estimated_cycles, is_avoidable
from carina.lowering.folding import Fold
from carina.lowering.orientation import is_turned
from carina.lowering.sliding import Filter, Sweep, slide, swapped
from carina.lowering.strided import reshaped
from carina.lowering.vectors import apply_weights
from carina.numerics.types import INT16, Array, ceil_div
from carina.numerics.window import POINT
from carina.program.arithmetic import Operation

Form: TypeAlias = Callable[[KernelBuilder, Sweep], None]

_LANES: Final = 8
_SLICE_BYTES: Final = 32  # Of each input pixel, that the array takes in one step.
_THIN: Final = 12  # Input channels up to which several pixels may make one.
_LEAST_WORK: Final = 256  # Outputs times taps. Below this a kernel's fixed costs outweigh any gain.
_LONG_ROW: Final = 64
_MOST_FOLDED_DEPTH: Final = 4096


def convolve_vectors(builder: KernelBuilder, what: Filter, source: Strided, target: Strided) -> None:
    count, row = math.prod(target.shape[:-1]), source.buffer.shape[1]
    if count > 1 and _are_few(target.shape[-1]):
        width = row if row > 1 and count % row == 0 else count
        image, result = (reshaped(x, (1, count // width, width, x.shape[-1])) for x in (source, target))
        if image and result:
            convolve(builder, Sweep(what, image, result, POINT))
            return
    apply_weights(builder, what, source, target)


def convolve(builder: KernelBuilder, sweep: Sweep) -> None:
    if is_turned(sweep.source, sweep.source, builder.capabilities):
        sweep = swapped(builder, sweep)
    what, source, target, window = sweep
    if not (forms := list(_forms(builder, sweep))):
        slide(builder, sweep)
        return
    geometry = [(x.shape, x.dtype, x.strides) for x in (source, target)]
    key = what.operation, window, is_avoidable(builder, source), *geometry
    ways = [partial(form, builder, sweep) for form in (slide, *forms)]
    builder.cheapest(key, ways, partial(estimated_cycles, builder))


def _are_few(channels: int) -> bool:
    return channels < 2 * _LANES and channels % _LANES != 0


def _forms(builder: KernelBuilder, sweep: Sweep) -> Iterator[Form]:
    what, source, target, (rows, columns) = sweep
    depth, (_, height, outputs, channels) = source.shape[3], target.shape
    if math.prod(target.shape) * rows.taps * columns.taps < _LEAST_WORK or columns.before < 0:
        return
    is_row = source.shape[1] == height == rows.taps == 1
    lengths = source.shape[2], outputs, columns.before
    if (
        is_row
        and columns.stride == 1
        and columns.dilation > builder.capabilities.most_dilation
        and not any(length % columns.dilation for length in lengths)
    ):
        yield folding.slide_as_columns
    adjacent = source.strides[2] == depth * source.dtype.itemsize
    if what.operation is Operation.DEPTHWISE:
        if adjacent and depth <= _LANES // 2:
            yield from (partial(_as_dense, form) for form in _folds(builder, sweep))
        is_long = is_row and source.shape[0] == 1 and outputs >= _LONG_ROW and outputs % 2 == 0
        if is_long and builder.capabilities.microblock[0] > 1 and not builder.lean:
            yield folding.slide_in_two_rows
    elif adjacent:
        if folding.holds_whole_rows(builder, sweep):
            yield folding.slide_flattened
        if _are_few(channels) or (columns.taps > 1 and depth * source.dtype.itemsize % _SLICE_BYTES):
            yield from _folds(builder, sweep)


def _folds(builder: KernelBuilder, sweep: Sweep) -> Iterator[Form]:
    _, source, _, (rows, columns) = sweep
    _, _, width, depth = source.shape
    most_stride, copies = builder.capabilities.most_stride, not builder.lean
    for group in _groups(sweep):
        advance = group * columns.stride
        for stride in range(1, most_stride + 1):
            step, rest = divmod(advance, stride)
            if not rest and step * group > 1 and width % step == 0 and (stride == 1 or step * depth <= 2 * _LANES):
                yield partial(folding.slide_folded, fold=Fold(group, step, step))
        fold = Fold(group, advance, advance - columns.stride + columns.extent)
        if fold.span == advance or fold.span * depth > _MOST_FOLDED_DEPTH or columns.dilation > 2:
            continue
        if not (columns.before or columns.after):
            yield partial(folding.slide_folded, fold=fold)
            continue
        if group == 1 and depth <= _THIN:  # The kernels at the sides need weights of their own.
            yield partial(folding.slide_inside, fold=fold)
        if copies:
            yield partial(folding.slide_padded, fold=fold)
    if copies and rows.taps > 1 and columns.taps * depth <= 2 * _LANES:
        yield folding.slide_unrolled
    if columns.taps > 1 and columns.stride == columns.dilation == 1:
        for parts in range(2, most_stride + 1):
            if depth % (parts * _LANES) == 0:
                yield partial(folding.slide_split, parts=parts)


def _groups(sweep: Sweep) -> list[int]:
    """How many pixels of the result might become one."""
    _, source, target, window = sweep
    _, _, outputs, channels = target.shape
    wide_and_thin = source.shape[3] <= 4 and channels <= 2 * _LANES and window.columns.taps > 4
    if not (_are_few(channels) or wide_and_thin) or target.strides[2] != channels * target.dtype.itemsize:
        return [1]
    fitting = [count for count in range(2, 2 * _LANES + 1) if outputs % count == 0 and count * channels <= 64]
    return [1, *sorted(fitting, key=lambda count: (ceil_div(count * channels, _LANES) / count, count))[:3]]


def _as_dense(form: Form, builder: KernelBuilder, sweep: Sweep) -> None:
    """A depthwise convolution as an ordinary one, which can be folded."""
    weights = builder.derived(_diagonal, sweep.what.weights)
    form(builder, sweep._replace(what=sweep.what._replace(operation=Operation.CONV, weights=weights)))


def _diagonal(weights: Array) -> Array:
    return np.where(np.eye(len(weights), dtype=bool)[:, None, None], weights, 0).astype(INT16)
