"""Cuts one axis of a sliding window into shares whose strides, dilation, padding and length the NPU has."""

import math
from typing import NamedTuple

from carina.kernels.capabilities import Capabilities
from carina.numerics.types import ceil_div
from carina.numerics.window import Axis


class Share(NamedTuple):
    outputs: range
    inputs: range
    taps: range  # Those that meet the input at all.
    axis: Axis


def shares(
    axis: Axis, inputs: int, outputs: int, capabilities: Capabilities, skips: bool = False
) -> list[Share] | None:
    """None if the padding must be written out first.

    With `skips`, a window of one tap strides by stepping its view.
    """
    taps, stride, dilation, before, _ = axis
    stride, step = stride if outputs > 1 else 1, 1
    if taps == 1:
        step = dilation = stride if skips or stride > capabilities.most_stride else 1
    elif dilation > capabilities.most_dilation:
        # Every step-th input is a sequence of its own, with a dilation that the NPU has.
        step = dilation // 2 if dilation % 2 == 0 and stride % dilation else dilation
    phases = step // math.gcd(stride, step)
    found = []
    for phase in range(min(phases, outputs)):
        first, residue = divmod(phase * stride - before, step)
        own = Axis(taps, stride * phases // step, dilation // step)
        sources, targets = range(residue, inputs, step), range(phase, outputs, phases)
        most = 1 if own.stride > capabilities.most_stride else (capabilities.most_side - own.extent) // own.stride + 1
        for start in range(0, len(targets), max(1, most)):
            share = _share(own, first + start * own.stride, sources, targets[start : start + max(1, most)])
            if share is None or max(share.axis.before, share.axis.after) > capabilities.most_padding:
                return None
            found.append(share)
    return found


def _share(axis: Axis, first: int, inputs: range, outputs: range) -> Share | None:
    """For windows whose first tap starts at `first`. None if one of them meets no input."""
    stride, dilation = axis.stride if len(outputs) > 1 else 1, axis.dilation
    last = first + (len(outputs) - 1) * stride
    taps = range(max(0, ceil_div(-last, dilation)), min(axis.taps, (len(inputs) - 1 - first) // dilation + 1))
    if not taps:
        return None
    dilation, first, last = (
        dilation if len(taps) > 1 else 1,
        first + taps.start * dilation,
        last + taps.start * dilation,
    )
    extent = (len(taps) - 1) * dilation + 1
    if first + extent <= 0 or last >= len(inputs) or len(inputs) < dilation:
        return None
    fitted = Axis(len(taps), stride, dilation, max(0, -first), max(0, last + extent - len(inputs)))
    return Share(outputs, inputs[max(0, first) : last + extent], taps, fitted)
