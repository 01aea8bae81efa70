"""Bilinear resizing by two, where it is a 2x2 average of the input doubled."""

import numpy as np

from carina.graph.ops import Interpolate, Taps
from carina.kernels.ir import Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.stages import storing
from carina.lowering.strided import as_view, sliced
from carina.numerics.scaling import Rounding
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Operation, Upscale


def lower_interpolate(op: Interpolate, builder: KernelBuilder) -> Strided | None:
    x, shape, scale = op.input, op.result.shape, op.stage.uniform
    if builder.capabilities.native or x.dtype.char not in "bBh" or max(shape) >= builder.capabilities.most_side:
        return None
    rows, columns = _halfway_gain(op.rows, x.shape[1]), _halfway_gain(op.columns, x.shape[2])
    if not (rows and columns and scale) or rows * columns * scale.multiplier != 1 << scale.shift:
        return None
    arithmetic = storing(op.stage, op.result.dtype)
    ties_go_away = scale.rounding is Rounding.AWAY or (scale.rounding is Rounding.NATURAL and x.dtype.kind == "u")
    if arithmetic is None or not ties_go_away:
        return None
    source = builder.image(x)
    target = builder.allocate(shape, op.result.dtype, source)
    window = Window(*[Axis(2).fitted(2 * inputs, outputs) for inputs, outputs in zip(x.shape[1:3], shape[1:3])])
    for image in range(shape[0]):
        view, output = (as_view(sliced(each, 0, range(image, image + 1))) for each in (source, target))
        kernel = Kernel(Operation.AVERAGE_POOL, view, output, arithmetic, builder.origin, None, window, Upscale.NEAREST)
        builder.steps.append(kernel)
    return target


def _halfway_gain(taps: Taps, inputs: int) -> int:
    """What the weights sum to, if even outputs are inputs and odd ones lie halfway between them; else 0."""
    low, high, low_weight, high_weight = (column.astype(np.int64) for column in taps)
    gain, halves = int(low_weight[0] + high_weight[0]), np.arange(len(low)).clip(max=2 * inputs - 2)
    neighbours = (high == low) | ((high == low + 1) & (low_weight >= 0) & (high_weight >= 0))
    regular = (
        neighbours & (low_weight + high_weight == gain) & (2 * (low * low_weight + high * high_weight) == halves * gain)
    )
    return gain if len(low) in (2 * inputs - 1, 2 * inputs) and regular.all() else 0
