"""Pools, and sums along the last axes."""

import math
from dataclasses import replace

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Conv, Fold, Pool, Reduce
from carina.kernels.ir import Strided
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.orientation import allocate_image
from carina.lowering.sliding import MOST_STRIDE_SHARES, Filter, Sweep, apply_to_vectors, slide
from carina.lowering.stages import check_type, holds, magnitude, scaling, through_int32, widened
from carina.lowering.strided import memory_order, reshaped, sliced
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT16, INT64
from carina.numerics.window import POINT, Window
from carina.program.arithmetic import Operation

_OPERATIONS = {
    Fold.MAX: Operation.MAX_POOL,
    Fold.MIN: Operation.MIN_POOL,
    Fold.SUM: Operation.SUM_POOL,
    Fold.AVERAGE: Operation.AVERAGE_POOL,
}
_MOST_AVERAGED = 1 << 30  # While the sum stays below this, the multiplier that stands for the division is exact.
_FEW_WINDOWS = 16  # A kernel for each of so few windows costs less than a second pass,
_LARGE_WINDOW_BYTES = 512  # and so does one for each window of this size.
_PASS_TAPS = 8  # Reading and writing an element take about as long as this many taps,
_KERNEL_TAPS = 8192  # and starting a kernel as this many.


def lower_pool(op: Pool, builder: KernelBuilder) -> Strided | Value | None:
    x, zero, fold, window, dtype, graph = op.input, op.input_zero, op.fold, op.window, op.result.dtype, builder.graph
    check_type(x.dtype)
    if (fold is Fold.MIN and not builder.capabilities.native) or x.dtype.itemsize > 2 or not holds(x.dtype, zero):
        return None
    (height, *_), (width, *_) = window
    is_padded = window.is_padded
    largest = magnitude(x.dtype, zero) * height * width
    if fold is Fold.SUM and (is_padded or op.stage.uniform is None):
        depth = x.shape[3]
        ones, bias = np.ones((depth, height, width, 1), INT16), np.zeros(depth, INT64)
        return graph.add(Conv, op.result.shape, dtype, x, zero, ones, bias, window, depth, op.stage)
    if max(window.rows.dilation, window.columns.dilation) > 1 or (fold is Fold.SUM and largest > 1 << 31):
        return None
    if fold is Fold.AVERAGE and (
        largest > _MOST_AVERAGED or (is_padded and max(height, width) > builder.capabilities.most_padded_average)
    ):
        return None
    if not builder.lean and (apart := _axis_by_axis(op, builder)) is not None:
        return apart
    arithmetic = scaling(op.stage, dtype, largest, zero, builder.capabilities.multiplier_bits)
    if fold is Fold.SUM:
        if arithmetic is None:
            return through_int32(op, graph, largest)
    elif (
        arithmetic is None
        or (arithmetic.multiplier, arithmetic.shift) != (1, 0)
        or (fold is not Fold.AVERAGE and stored_type(dtype) != stored_type(x.dtype))
    ):
        folded = Value(op.result.shape, x.dtype)
        graph.nodes.append(replace(op, result=folded, stage=Stage.of(x.dtype, zero=zero)))
        return graph.rescale(folded, dtype, op.stage, zero)
    source = builder.image(x)
    target = allocate_image(builder, source, op.result.shape, dtype)
    most, channels = builder.capabilities.most_side, range(x.shape[3])
    for start in channels[::most]:
        part = channels[start : start + most]
        sweep = Sweep(Filter(_OPERATIONS[fold], arithmetic), sliced(source, 3, part), sliced(target, 3, part), window)
        slide(builder, sweep)
    return target


def _axis_by_axis(op: Pool, builder: KernelBuilder) -> Value | None:
    """Two pools along one axis each, where that saves taps, or copies for strides that the NPU lacks."""
    x, zero, fold, stage, (rows, columns) = op.input, op.input_zero, op.fold, op.stage, op.window
    far = min(rows.stride, columns.stride) > builder.capabilities.most_stride
    windows, window_bytes = math.prod(op.result.shape[:3]), rows.taps * columns.taps * x.shape[3] * x.dtype.itemsize
    far &= min(*op.result.shape[1:3], rows.taps, columns.taps) > 1
    far &= windows > (MOST_STRIDE_SHARES if window_bytes >= _LARGE_WINDOW_BYTES else _FEW_WINDOWS)
    if fold is Fold.MAX and (far or _is_quicker_apart(op)):
        dtype, zeros = x.dtype, (0, zero)
    elif (
        far
        and fold in (Fold.SUM, Fold.AVERAGE)
        and not op.window.is_padded
        and magnitude(x.dtype, zero) * rows.taps < 1 << 15
    ):
        dtype, zeros, count = INT16, (zero, 0), rows.taps * columns.taps
        if fold is Fold.AVERAGE:
            if not stage.is_unscaled:
                return None
            shift = 29 + count.bit_length()  # The multiplier is a little too great, so ties go away from zero.
            scale = Scale((1 << shift) // count + 1, shift, Rounding.NATURAL)
            fold, stage = Fold.SUM, Stage.of(op.result.dtype, scale, stage.zero, (stage.low, stage.high))
    else:
        return None
    graph, shape = builder.graph, (*op.result.shape[:2], *x.shape[2:])
    down = graph.add(Pool, shape, dtype, x, zeros[0], fold, Window(rows=rows), Stage.of(dtype))
    return graph.add(Pool, op.result.shape, op.result.dtype, down, zeros[1], fold, Window(columns=columns), stage)


def _is_quicker_apart(op: Pool) -> bool:
    """Whether a maximum along each axis in turn saves more than its second pass through memory costs."""
    (height, *_), (width, *_) = op.window
    columns, outputs = op.input.shape[2], op.result.shape[2]
    saved_taps = outputs * (height * width - max(width, _PASS_TAPS)) - columns * max(height, _PASS_TAPS)
    return saved_taps * (op.result.size // outputs) > _KERNEL_TAPS


def lower_reduce(op: Reduce, builder: KernelBuilder) -> Strided | Value | None:
    x, zero, dtype, graph = op.input, op.input_zero, op.result.dtype, builder.graph
    if (place := reshaped(builder.held(x), x.shape)) and op.stage.uniform is not None:
        order = memory_order(place)
        if order != sorted(order):
            axes = [order.index(axis) for axis in op.axes]
            folded = graph.reduce(op.fold, graph.transpose(x, order), axes, dtype, op.stage, zero)
            return graph.transpose(folded, np.argsort(order).tolist())
    first = min((axis for axis in op.axes if x.shape[axis] > 1), default=0)
    count = math.prod(x.shape[first:])
    if op.fold is not Fold.SUM or count * op.result.size != x.size or not 1 < count <= builder.capabilities.most_side:
        return None
    check_type(x.dtype)
    if not holds(x.dtype, zero):
        return graph.reduce(Fold.SUM, widened(graph, x, zero), op.axes, dtype, op.stage)
    if zero:  # Vela goes out of its way never to give a channel sum a zero point, so the hardware may ignore one.
        image = graph.reshape(x, (1, -1, x.shape[first - 1] if first else 1, count))
        ones, bias = np.ones((1, 1, 1, count), INT16), np.zeros(1, INT64)
        return graph.add(Conv, (*image.shape[:3], 1), dtype, image, zero, ones, bias, POINT, 1, op.stage)
    # A sum of 32-bit values is taken not to overflow.
    largest = (1 << 31) - 1 if x.dtype.itemsize == 4 else magnitude(x.dtype, zero) * count
    if largest > 1 << 31:
        return None
    if (arithmetic := scaling(op.stage, dtype, largest, zero, builder.capabilities.multiplier_bits)) is None:
        return through_int32(op, graph, largest)
    source = builder.image(x, (*x.shape[:first], count))
    target = builder.allocate((*x.shape[:first], 1), dtype, source)
    apply_to_vectors(builder, Filter(Operation.REDUCE_SUM, arithmetic), source, target)
    return target
