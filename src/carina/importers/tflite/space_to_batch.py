"""SPACE_TO_BATCH_ND and its inverse, which converters put around a convolution in place of a dilation."""

import math
from dataclasses import replace

from carina.graph.ir import Value
from carina.graph.ops import Conv
from carina.importers.tflite.call import ANY_TYPE, Call, describe, imports
from carina.importers.tflite.movement import amounts_of, padded, padding_value, rearranged, select_ranges
from carina.numerics.types import Shape
from carina.numerics.window import Axis, Window


def _blocks(call: Call) -> tuple[Value, list[int], list[tuple[int, int]]]:
    """The input as NHWC, then the block and the margins along its height and width."""
    x = call.input()
    if len(x.shape) not in (3, 4):
        raise call.invalid(f"needs 3 or 4 dimensions in {describe(x.tensor)}")
    blocks, margins = call.integers(1, len(x.shape) - 2), amounts_of(call, 2, len(x.shape) - 2)
    if min(blocks) < 1:
        raise call.invalid(f"has the block shape {blocks}")
    if len(x.shape) == 4:
        return x.value, blocks, margins
    return call.reshape(x.value, (*x.shape[:2], 1, x.shape[2])), [*blocks, 1], [*margins, (0, 0)]


def _padded(call: Call, source: Call, x: Value, margins: list[tuple[int, int]]) -> Value:
    return padded(call, x, [(0, 0), *margins, (0, 0)], padding_value(source))


@imports("SPACE_TO_BATCH_ND", types=ANY_TYPE)
def space_to_batch(call: Call) -> Value:
    """Pads with the zero point, as LiteRT does: TFLite Micro pads with whatever its arena held."""
    x, (rows, columns), margins = _blocks(call)
    x = _padded(call, call, x, margins)
    batch, height, width, depth = x.shape
    split = (batch, height // rows, rows, width // columns, columns, depth)
    return rearranged(call, x, split, (2, 4, 0, 1, 3, 5), (batch * rows * columns, split[1], split[3], depth))


@imports("BATCH_TO_SPACE_ND", types=ANY_TYPE)
def batch_to_space(call: Call) -> Value:
    """With a SPACE_TO_BATCH_ND and a convolution before it, it is one dilated convolution."""
    x, blocks, crops = _blocks(call)
    batch, (height, width, depth) = x.shape[0] // math.prod(blocks), x.shape[1:]
    shape = (batch, height * blocks[0], width * blocks[1], depth)
    whole = rearranged(call, x, (*blocks, batch, height, width, depth), (2, 3, 0, 4, 1, 5), shape)
    spans = [range(before, size - after) for size, (before, after) in zip(shape, [(0, 0), *crops, (0, 0)])]
    result = select_ranges(call, whole, spans)
    return _dilated(call, blocks, crops, result) or result


def _dilated(call: Call, blocks: list[int], crops: list[tuple[int, int]], result: Value) -> Value | None:
    """One convolution in place of all three operators. The other two are dropped if nothing else reads them."""
    middle = _behind_reshape(call, "CONV_2D", "DEPTHWISE_CONV_2D")
    first, conv = (_behind_reshape(middle, "SPACE_TO_BATCH_ND"), middle.last()) if middle else (None, None)
    if middle is None or first is None or not isinstance(conv, Conv) or first.integers(1) != call.integers(1):
        return None
    if any(axis != Axis(axis.taps) for axis in conv.window):
        return None
    x, margins = first.input().value, amounts_of(first, 2, len(first.integers(1)))
    shape, before, after = result.shape, first.output().shape, call.input().shape
    if len(x.shape) == 3:  # A signal, which Keras convolves as an image of one row.
        x, shape, before, after = call.reshape(x, _row(x.shape)), _row(shape), _row(before), _row(after)
        blocks, margins, crops = blocks[::-1], [(0, 0), *margins], crops[::-1]
    if (middle.input().shape, middle.output().shape) != (before, after):
        return None
    margins = [(margin[0] - crop[0], margin[1] - crop[1]) for margin, crop in zip(margins, crops)]
    if min(*margins[0], *margins[1]) < 0:
        return None
    # The passes fold this padding into the window.
    x, fused = _padded(call, first, x, margins), Value(shape, result.dtype)
    window = Window(*(Axis(axis.taps, 1, block) for axis, block in zip(conv.window, blocks)))
    call.nodes.append(replace(conv, result=fused, origin=call.origin, input=x, window=window))
    return fused


def _behind_reshape(call: Call, *kinds: str) -> Call | None:
    return (call.producer(0, "RESHAPE", "EXPAND_DIMS", "SQUEEZE") or call).producer(0, *kinds)


def _row(signal: Shape) -> Shape:
    return (signal[0], 1, signal[1], signal[-1])
