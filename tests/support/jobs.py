"""Feature maps, jobs and memory systems for tests of costs and ordering."""

import numpy as np

from carina.numerics.scaling import Rounding, Scale
from carina.numerics.types import INT8, INT16, INT32, round_up, value_range
from carina.numerics.window import POINT, Axis, Window
from carina.program.arithmetic import ELEMENTWISE, WEIGHTED, Activation, Arithmetic, Operation, Upscale
from carina.program.commands import CONSTANTS, SCRATCH, TABLES, Block, FeatureMap, Job, Layout, Span
from carina.targets.system import Memory, System

_SRAM = Memory("Sram", 0, 8, 8, 32, 32, 32, 32)
_FLASH = Memory("OffChipFlash", 1, 1, 8, 64, 64, 32, 128)
_DRAM = Memory("Dram", 1, 3.75, 16, 500, 250, 29.3, 29.3)
FLASH_SYSTEM = System("flash", "shared", 5e8, _FLASH, _SRAM, _SRAM, None)
DRAM_SYSTEM = System("dram", "dedicated", 1e9, _DRAM, _DRAM, Memory("Sram", 0, 16, 16, 32, 32, 32, 32), None)


def dense(shape, address=0, dtype=INT8, bricks=False, region=SCRATCH):
    _, columns, channels = shape
    size = dtype.itemsize
    if bricks:
        strides = columns * round_up(channels, 16) * size, 16 * size, 16 * size * columns
    else:
        strides = columns * channels * size, channels * size, 0
    return FeatureMap(region, address, shape, dtype, Layout(bricks), *strides)


def job_of(operation, source, output, block=Block(2, 2, 16), **fields):  # noqa: B008
    arithmetic = fields.pop("arithmetic", Arithmetic(*value_range(output.dtype)))
    return Job(operation, source, output, arithmetic, block, **fields)


def addresses(source, box=None, written=False):
    """The bytes behind a box of a map, element by element from the hardware's address formula."""
    rows, columns, channels = box or [range(n) for n in source.shape]
    if written and source.layout == Layout.NHCWB16:
        channels = range(channels.start, round_up(channels.stop, 16))
    rows0, rows1, columns0, *bases = source.tiles or (1 << 20, 1 << 20, 1 << 20, 0, 0, 0)
    y, x, c = np.meshgrid(*(np.array(axis, int) for axis in (rows, columns, channels)), indexing="ij")
    right = x >= columns0
    height = np.where(right, rows1, rows0)
    lower = y >= height
    x, y, size = x - right * columns0, y - lower * height, source.dtype.itemsize
    start = np.array([source.address, *bases])[right + 2 * lower] + y * source.row_stride
    if source.layout == Layout.NHWC:
        start += x * source.column_stride + c * size
    else:
        start += c // 16 * source.brick_stride + (16 * x + c % 16) * size
    return set((start.reshape(-1, 1) + np.arange(size)).ravel().tolist())


def _random_axis(rng, outputs, dilates, upscaled):
    taps = rng.choice([1, 1, 3, 3, 2, 5, 7, 10])
    axis = Axis(taps, 1 if upscaled else rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2]) if dilates else 1)
    pad = rng.choice([0, (axis.extent - 1) // 2])
    axis = axis._replace(before=pad, after=rng.choice([0, pad]))
    return axis, -(-axis.reach(outputs) // (2 if upscaled else 1))


def random_job(rng, sides=(1, 2, 5, 7, 12, 14, 25, 28, 56, 96), depths=(1, 3, 8, 16, 24, 40, 64, 96, 144, 320)):
    """A job of any kind, with maps that do not overlap and a block still to be chosen."""
    operation = Operation[
        rng.choice(["CONV"] * 4 + ["DEPTHWISE"] * 2 + ["MAX_POOL", "REDUCE_SUM", "ADD", "MUL", "ABS"])
    ]
    shape = rng.choice(sides), rng.choice(sides), rng.choice(depths)
    dtype = rng.choice([INT8, INT8, INT8, INT16, INT32 if operation in ELEMENTWISE else INT8])
    source_shape, window, fields = shape, POINT, {}
    arithmetic = Arithmetic(*value_range(dtype))
    if operation is Operation.REDUCE_SUM:
        shape = (*shape[:2], 1)
    elif operation in (Operation.ADD, Operation.MUL):
        fields["input2"] = dense(tuple(rng.choice([1, n, n]) for n in shape), 1 << 28, dtype, rng.random() < 0.5)
        if operation is Operation.ADD and dtype == INT8:
            scales = Scale(1 << 30, 32, Rounding.DOUBLE, 20), Scale(1, 0, Rounding.NATURAL, 19)
            arithmetic = arithmetic._replace(a_scale=scales[0], b_scale=scales[1])
    elif operation not in ELEMENTWISE:
        upscaled = operation is Operation.CONV and rng.random() < 0.1
        dilates = operation in WEIGHTED and not upscaled
        (down, rows), (across, columns) = (_random_axis(rng, n, dilates, upscaled) for n in shape[:2])
        window, fields["upscale"] = Window(down, across), Upscale.ZEROS if upscaled else Upscale.NONE
        source_shape = rows, columns, rng.choice(depths) if operation is Operation.CONV else shape[2]
    if operation in WEIGHTED:
        count = (
            window.rows.taps * window.columns.taps * shape[2] * (source_shape[2] if operation is Operation.CONV else 1)
        )
        region = rng.choice([CONSTANTS, SCRATCH])
        fields["weights"] = (Span(region, 1 << 29, round_up(count, 16)),)
        fields["scales"] = (Span(region, 1 << 30, round_up(10 * shape[2], 16)),)
        arithmetic = arithmetic._replace(wide_accumulators=dtype == INT16)
    if dtype == INT8 and rng.random() < 0.2:
        arithmetic, fields["table"] = arithmetic._replace(activation=Activation.TABLE), Span(TABLES, 0, 256)
    source = dense(source_shape, 0, dtype, operation is not Operation.REDUCE_SUM and rng.random() < 0.6)
    output = dense(shape, 1 << 27, dtype, rng.random() < 0.6)
    return job_of(operation, source, output, arithmetic=arithmetic, window=window, **fields)
