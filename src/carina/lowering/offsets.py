"""Adding a constant for each channel, as a batch normalisation does. A convolution is three times as quick."""

from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import Binary, BinaryKind, Conv
from carina.lowering.builder import KernelBuilder
from carina.numerics.fitting import fit_offsets
from carina.numerics.fixed_point import apply_scale, apply_stage
from carina.numerics.types import INT8, INT16, INT64, value_range
from carina.numerics.window import POINT

_LEAST_PIXELS: Final = 128  # With fewer, it gains less than its weights cost.
_LEAST_CHANNELS: Final = 8


def as_depthwise(op: Binary, builder: KernelBuilder) -> Value | None:
    """For a sum with operand scales. The convolution cannot work in place, so a lean build keeps the sum."""
    operands = (op.a, op.a_zero, op.a_scale), (op.b, op.b_zero, op.b_scale)
    (x, zero, scale), (offsets, offset_zero, offset_scale) = operands if op.a.data is None else operands[::-1]
    channels = (x.shape or (1,))[-1]
    if op.kind is not BinaryKind.ADD or builder.lean or x.data is not None or offsets.data is None:
        return None
    if not x.dtype == op.result.dtype == INT8 or op.stage.uniform is None or x.shape != op.result.shape:
        return None
    if not _LEAST_CHANNELS <= channels == offsets.size == offsets.shape[-1] or x.size < _LEAST_PIXELS * channels:
        return None
    held = builder.held(x)
    if held.strides[-1] != 1 or held.shape[-1] % channels:
        return None
    inputs = np.arange(256) + value_range(INT8)[0] - zero
    terms, added = (
        apply_scale(inputs, scale),
        apply_scale(offsets.data.ravel().astype(INT64) - offset_zero, offset_scale),
    )
    if terms[-1] <= terms[0]:
        return None
    wanted = apply_stage(terms[:, None] + added, op.stage, INT64)
    if (mix := fit_offsets(inputs, added * 255 / (terms[-1] - terms[0]), wanted, op.stage)) is None:
        return None
    image = x if len(x.shape) == 4 else builder.graph.reshape(x, (1, 1, -1, channels))
    weights = mix.weights.astype(INT16).reshape(channels, 1, 1, 1)
    return builder.graph.add(Conv, image.shape, INT8, image, zero, weights, mix.bias, POINT, channels, mix.stage)
