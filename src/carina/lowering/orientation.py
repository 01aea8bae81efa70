"""Which axis of an image serves as its rows. Microblocks can be wider than high, so odd sizes are best as rows."""

from typing import Final

from carina.kernels.capabilities import Capabilities
from carina.kernels.ir import Buffer, Kernel, Kernels, Strided
from carina.lowering.builder import KernelBuilder, stored_type
from carina.lowering.strided import dense, permuted
from carina.numerics.types import DType, Shape, round_up
from carina.program.arithmetic import Operation

SWAP: Final = 0, 2, 1, 3
_LEAST_GAIN: Final = 1.05


def is_turned(x: Strided, source: Strided, capabilities: Capabilities) -> bool:
    """Whether the columns of `x` should be its rows, as they are in memory.

    A single column is better as a row too: that fills the microblocks, and a batch of rows is one image.
    """
    batch, rows, columns, _ = x.shape
    if rows > 1 and columns > 1:
        return abs(x.strides[2]) > abs(x.strides[1])
    return source.shape[2] == 1 < rows and (batch > 1 or capabilities.microblock[1] > 1)


def allocate_image(builder: KernelBuilder, source: Strided, shape: Shape, dtype: DType) -> Strided:
    """The result of sliding over `source`, with its rows and columns in the same order."""
    turned = is_turned(source, source, builder.capabilities)
    turned |= builder.turns_images and source.buffer in builder.estimator.in_arena and shape[0] == 1
    batch, rows, columns, channels = stored = tuple(shape[axis] for axis in SWAP) if turned else shape
    dtype = stored_type(dtype)
    image = dense(Buffer((batch * rows, columns, channels), dtype, builder.name), stored, dtype)
    return permuted(image, SWAP) if turned else image


def may_gain_by_turning(kernels: Kernels, capabilities: Capabilities) -> bool:
    high, wide, _ = capabilities.microblock
    if high == wide:
        return False
    now = turned = 0
    for step in kernels.steps:
        if isinstance(step, Kernel) and step.weights is not None:
            rows, columns, _ = step.output.shape
            work = step.weights.size * (8 if step.operation is Operation.DEPTHWISE else 1)
            area = round_up(rows, high) * round_up(columns, wide)
            now += work * area
            turned += work * (round_up(columns, high) * round_up(rows, wide) if rows > 1 < columns else area)
    return now > turned * _LEAST_GAIN
