"""Bilinear resizing, and the repeating of elements, by the NPU's resize."""

from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Interpolate, Taps
from carina.kernels.ir import Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.stages import magnitude, storing, storing_accumulators, through_int32
from carina.lowering.steps import Copy
from carina.lowering.strided import Run, as_view, make_view, sliced
from carina.lowering.tiling import Nest, check_kernel_count
from carina.lowering.transposing import Form
from carina.numerics.scaling import Rounding
from carina.numerics.types import INT16, INT64, UINT8, value_range
from carina.program.arithmetic import Arithmetic, Operation, Ratio, Resize

_MOST_NUMERATOR: Final = 2048
_MOST_STEP: Final = 16  # Input positions from one output to the next.


def lower_interpolate(op: Interpolate, builder: KernelBuilder) -> Strided | Value | None:
    x, dtype, scale = op.input, op.result.dtype, op.stage.uniform
    rows, columns = (_ratio(taps, size) for taps, size in zip((op.rows, op.columns), x.shape[1:]))
    if (
        not (rows and columns)
        or x.dtype.char not in "bBh"
        or max(*x.shape[1:], *op.result.shape[1:]) > builder.capabilities.most_side
    ):
        return None
    largest = magnitude(x.dtype) * rows[0].numerator * columns[0].numerator
    stored = storing(op.stage, dtype) or (storing_accumulators(op.stage, dtype, largest) if x.dtype == INT16 else None)
    # Ties go away from zero, which is also upward if nothing is negative.
    roundings = (Rounding.AWAY, Rounding.NATURAL) if x.dtype == UINT8 else (Rounding.AWAY,)
    if stored is None or scale is None or scale.multiplier != 1 or (scale.shift and scale.rounding not in roundings):
        return None if largest >> 31 or op.stage.is_unscaled and dtype == INT64 else through_int32(op, builder.graph)
    arithmetic = stored._replace(shift=scale.shift, rounding=Rounding.AWAY, wide_accumulators=x.dtype == INT16)
    source = sliced(sliced(builder.image(x), 1, rows[1]), 2, columns[1])
    target = builder.allocate(op.result.shape, dtype)
    check_kernel_count(x.shape[0])
    for image in range(x.shape[0]):
        view, output = (as_view(sliced(each, 0, range(image, image + 1))) for each in (source, target))
        resize = Resize(rows[0], columns[0])
        builder.steps.append(Kernel(Operation.RESIZE_BILINEAR, view, output, arithmetic, builder.origin, resize=resize))
    return target


def _ratio(taps: Taps, inputs: int) -> tuple[Ratio, range] | None:
    """The ratio that gives these taps, if there is one, and the input positions that it counts from."""
    low, high, low_weight, high_weight = (np.asarray(part, INT64) for part in taps)
    numerator = int(low_weight[0] + high_weight[0])
    regular = (low_weight + high_weight == numerator).all() and (np.abs(high - low) <= 1).all()
    if not regular or min(low_weight.min(), high_weight.min()) < 0 or not 0 < numerator <= _MOST_NUMERATOR:
        return None
    places, outputs, end = low * low_weight + high * high_weight, np.arange(len(low)), (inputs - 1) * numerator
    first = int(np.argmax(places > 0))
    for step in sorted({1, *np.diff(places).tolist()}, reverse=True):
        offset = int(places[first]) - first * step
        if not 0 < step < _MOST_STEP * numerator or offset < -numerator:
            continue
        if np.array_equal(np.clip(outputs * step + offset, 0, end), places):
            skipped = max(0, offset // numerator)
            reach = -(-int(places[-1]) // numerator) + 1
            return Ratio(numerator, step, offset - skipped * numerator), range(skipped, reach)
    return None


def repetition(copy: Copy, builder: KernelBuilder) -> Form | None:
    """A plain Copy that repeats each row, each column or both a whole number of times."""
    source, target = copy.source, copy.target
    runs: list[Run] = list(zip(source.shape, target.strides, source.strides))
    channels = runs.pop()[0] if runs[-1][1:] == (target.dtype.itemsize, source.dtype.itemsize) else 1
    axes: list[Run] = []
    while runs and len(axes) < 2:
        repeats, step, _ = runs.pop() if not runs[-1][2] else (1, runs[-1][1], 0)
        size, _, stride = runs.pop() if runs and runs[-1][1] == repeats * step and runs[-1][2] else (1, 0, 0)
        axes.append((size, repeats, step, stride))
    (width, across, column_step, column_stride), (height, down, row_step, row_stride) = (*axes, (1, 1, 0, 0))[:2]
    too_large = max(height * down, width * across, channels) > builder.capabilities.most_side
    if (
        too_large
        or 2 * max(down, across) > _MOST_NUMERATOR
        or min(row_step, column_step) < 0
        or any(not run[2] for run in runs)
    ):
        return None
    output = make_view(target, height * down, width * across, channels, row_step, column_step)
    view = make_view(source, height, width, channels, row_stride, column_stride)
    # The centre of each output position, which then rounds to the nearest input.
    resize = Resize(*[Ratio(2 * repeats, 2, 1 - repeats) for repeats in (down, across)])
    arithmetic = Arithmetic(*value_range(target.dtype), rounding=Rounding.AWAY, wide_accumulators=target.dtype == INT16)
    return Form(
        Kernel(Operation.RESIZE_NEAREST, view, output, arithmetic, copy.origin, resize=resize),
        Nest((output, view), runs),
    )
