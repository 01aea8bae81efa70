"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Conv, Fold, MatMul, Pad, Pool, TransposeConv
from carina.importers.tosa.node import Node, imports
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, INT64, Array
from carina.numerics.window import Axis, Window

_SIGNATURES: Final = (
    "int8 int8 int32 int8 int8 int32",
    "int8 int4 int32 int8 int4 int32",
    "int16 int8 int48 int16 int8 int48",
)


def _axes(node: Node, taps: Sequence[int]) -> list[Axis]:
    """The window along each spatial axis. It checks the output's sizes there."""
    count, attributes = len(taps), node.attributes
    pads, strides, dilations = attributes["pad"], attributes["stride"], attributes.get("dilation", (1,) * count)
    node.require(
        (len(pads), len(strides), len(dilations)) == (2 * count, count, count), "an attribute's length is wrong"
    )
    node.require(min(pads) >= 0, f"its padding {list(pads)} must not be negative")
    node.require(min(*taps, *strides, *dilations) > 0, "its kernel, strides and dilations must be at least 1")
    axes = [Axis(*fields) for fields in zip(taps, strides, dilations, pads[::2], pads[1::2])]
    source = node.inputs[0].shape
    sizes = []
    for axis, size in zip(axes, source[1:]):
        steps, rest = divmod(size + axis.before + axis.after - axis.extent, axis.stride)
        node.require(not rest, f"the padded size less the kernel must be a multiple of the stride, {axis.stride}")
        sizes.append(steps + 1)
    node.require_shape((source[0], *sizes, *node.shape[-1:]))
    return axes


def _operands(node: Node, rank: int, depthwise: bool = False) -> tuple[Value, int]:
    """The input and its zero point, once the types and channels are known to agree."""
    node.require_ranks(rank, rank, 1)
    source, weights, bias = (tensor.shape for tensor in node.inputs[:3])
    inputs, outputs = (weights[2], weights[2] * weights[3]) if depthwise else (weights[-1], weights[0])
    node.require(node.attributes["acc_type"] == node.output.type, "its accumulator must have the output's type")
    node.require(source[-1] == inputs, f"its weights take {inputs} input channels")
    node.require(node.shape[-1:] == (outputs,), f"its weights give {outputs} output channels")
    node.require(bias[0] in (1, outputs), f"it must have 1 or {outputs} biases")
    return node.input(), node.zero_point(3, "input")


def _weights(node: Node) -> Array:
    weights: Array = node.constant(1, "weight").astype(INT16) - np.int16(node.zero_point(4, "weight"))
    return weights


def _bias(node: Node) -> Array:
    """Zeros, if `_with_bias` is to add it."""
    bias = np.zeros(node.shape[-1], INT64)
    if node.is_constant(2) or node.dtype != INT32:
        bias += node.constant(2, "bias")
    return node.shared(bias)


def _with_bias(node: Node, sums: Value, in_sums: bool = True) -> Value:
    sums = node.reshape(sums, node.shape)
    return sums if in_sums and node.is_constant(2) else node.binary(BinaryKind.ADD, sums, node.input(2), node.dtype)


def _under_taps(node: Node, x: Value, zero: int, along: int, axis: Axis) -> list[Value]:
    """For each tap, the input positions that it meets."""
    before = tuple(axis.before * (number == along) for number in range(len(x.shape)))
    if axis.before or axis.after:
        shape = (*x.shape[:along], axis.before + x.shape[along] + axis.after, *x.shape[along + 1 :])
        x = node.add(Pad, shape, x.dtype, x, before, zero)
    return [node.slice(x, along, tap * axis.dilation, node.shape[along], axis.stride) for tap in range(axis.taps)]


@imports("CONV2D DEPTHWISE_CONV2D", *_SIGNATURES)
def convolve(node: Node) -> Value:
    depthwise = node.kind == "DEPTHWISE_CONV2D"
    x, zero = _operands(node, 4, depthwise)
    taps = node.inputs[1].shape[:2] if depthwise else node.inputs[1].shape[1:3]
    window = Window(*_axes(node, taps))
    if x.dtype == INT8 and not node.is_constant(1):
        return _with_bias(node, _convolve_variable(node, x, zero, window, depthwise), in_sums=False)
    weights = _weights(node)
    if depthwise:
        weights = weights.reshape(*taps, -1, 1).transpose(2, 0, 1, 3)
    weights = node.shared(weights)
    groups = x.shape[3] if depthwise else 1
    stage = Stage.of(node.dtype)
    return _with_bias(
        node, node.add(Conv, node.shape, node.dtype, x, zero, weights, _bias(node), window, groups, stage)
    )


def _convolve_variable(node: Node, x: Value, zero: int, window: Window, depthwise: bool) -> Value:
    """Weights that arrive at run time make it a matrix product, with a batch for each depthwise channel."""
    patches = x
    for along, axis in ((2, window.columns), (1, window.rows)):
        patches = node.concat(_under_taps(node, patches, zero, along, axis), 3)
    positions, weights = math.prod(node.shape[:3]), node.input(1)
    if depthwise:
        a = node.transpose(node.reshape(patches, (positions, -1, x.shape[3])), (2, 0, 1))
        b = node.transpose(node.reshape(weights, (-1, *weights.shape[2:])), (1, 0, 2))
    else:
        a = node.reshape(patches, (1, positions, -1))
        b = node.transpose(node.reshape(weights, (1, node.shape[3], -1)), (0, 2, 1))
    zeros = zero, node.zero_point(4, "weight")
    return node.transpose(node.add(MatMul, (*a.shape[:2], b.shape[2]), INT32, a, b, *zeros, Stage.of(INT32)), (1, 0, 2))


@imports("CONV3D", *_SIGNATURES)
def convolve_volume(node: Node) -> Value:
    """The planes under the kernel lie side by side as channels, and each output plane is an image of the batch."""
    x, zero = _operands(node, 5)
    depth, rows, columns = _axes(node, node.inputs[1].shape[1:4])
    weights = _weights(node).transpose(0, 2, 3, 1, 4).reshape(node.shape[4], rows.taps, columns.taps, -1)
    planes = node.concat(_under_taps(node, x, zero, 1, depth), 4)
    images = node.reshape(planes, (-1, *planes.shape[2:]))
    fields = node.shared(weights), _bias(node), Window(rows, columns), 1, Stage.of(node.dtype)
    return _with_bias(node, node.add(Conv, (images.shape[0], *node.shape[2:]), node.dtype, images, zero, *fields))


@imports("TRANSPOSE_CONV2D", *_SIGNATURES)
def convolve_transposed(node: Node) -> Value:
    x, zero = _operands(node, 4)
    pads, strides, taps = node.attributes["out_pad"], node.attributes["stride"], node.inputs[1].shape[1:3]
    node.require((len(pads), len(strides)) == (4, 2), "an attribute's length is wrong")
    node.require(min(strides) > 0, "its strides must be at least 1")
    node.require(all(pad > -taps[side // 2] for side, pad in enumerate(pads)), "it must crop less than its kernel")
    sizes = [(x.shape[1 + n] - 1) * strides[n] + pads[2 * n] + pads[2 * n + 1] + taps[n] for n in range(2)]
    node.require_shape((x.shape[0], *sizes, node.shape[-1]))
    fields = node.shared(_weights(node)), _bias(node), strides, (-pads[0], -pads[2]), Stage.of(node.dtype)
    return _with_bias(node, node.add(TransposeConv, node.shape, node.dtype, x, zero, *fields))


def _pool_window(node: Node) -> Window:
    node.require_ranks(4)
    node.require(len(node.attributes["kernel"]) == 2, "an attribute's length is wrong")
    window = Window(*_axes(node, node.attributes["kernel"]))
    node.require(all(max(axis.before, axis.after) < axis.taps for axis in window), "it must pad less than its kernel")
    node.require(node.shape[3] == node.inputs[0].shape[3], "it must keep the channels")
    return window


@imports("MAX_POOL2D", "T T", types="int8 int16")
def max_pool(node: Node) -> Value:
    return node.add(Pool, node.shape, node.dtype, node.input(), 0, Fold.MAX, _pool_window(node), Stage.of(node.dtype))


@imports("AVG_POOL2D", "T T T T", types="int8 int16")
def average_pool(node: Node) -> Value:
    x, window = node.input(), _pool_window(node)
    node.require(node.attributes["acc_type"] == "int32", "its accumulator must be int32")
    zero, output_zero = node.zero_point(1, "input"), node.zero_point(2, "output")
    count = math.prod(min(axis.taps, size) for axis, size in zip(window, x.shape[1:]))
    # TOSA multiplies by a reciprocal up to 2**-30 too large. That only breaks ties while it stays under 1 / 2n.
    if count << 8 * x.dtype.itemsize < 1 << 29:
        stage = Stage.of(x.dtype, zero=output_zero)
        return node.add(Pool, node.shape, x.dtype, x, zero, Fold.AVERAGE, window, stage)
    if window.is_padded:
        raise node.unsupported(
            f"it averages {count:,} values, with padding", "average in two steps, or without padding"
        )
    bits = (count - 1).bit_length()
    reciprocal = Scale((((1 << 30) + 1) << bits) // count, 30 + bits, Rounding.NATURAL)
    return node.add(Pool, node.shape, x.dtype, x, zero, Fold.SUM, window, Stage.of(x.dtype, reciprocal, output_zero))
