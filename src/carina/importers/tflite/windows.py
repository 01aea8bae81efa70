"""TFLite's SAME and VALID padding as explicit windows."""

from typing import Final

from carina.importers.tflite.call import Call
from carina.numerics.types import Shape, ceil_div
from carina.numerics.window import Axis, Window

_SAME: Final = 0
_VALID: Final = 1


def strides_of(call: Call) -> tuple[int, int]:
    if not call.option("strideH"):
        raise call.invalid("has no options")
    return call.option("strideH"), call.option("strideW")


def axis_of(call: Call, size: int, taps: int, stride: int, dilation: int = 1) -> tuple[Axis, int]:
    """One axis of the window, and the number of outputs along it."""
    extent, padding = (taps - 1) * dilation + 1, call.option("padding")
    if padding not in (_SAME, _VALID):
        raise call.invalid(f"has the unknown padding {padding}")
    outputs = ceil_div(size if padding == _SAME else size - extent + 1, stride)
    if outputs < 1:
        raise call.invalid(f"has a window of {extent} on an unpadded axis of {size}")
    overhang = max(0, (outputs - 1) * stride + extent - size)
    return Axis(taps, stride, dilation, overhang // 2, overhang - overhang // 2), outputs


def window_of(call: Call, shape: Shape, taps: Shape) -> tuple[Window, Shape]:
    """The window over an NHWC input, and the height and width of the result."""
    row_stride, column_stride = strides_of(call)
    rows, height = axis_of(call, shape[1], taps[0], row_stride, call.option("dilationHFactor", 1))
    columns, width = axis_of(call, shape[2], taps[1], column_stride, call.option("dilationWFactor", 1))
    return Window(rows, columns), (height, width)
