"""What an Ethos-U55 or U65 command must keep to, and the features for which there is no evidence."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Final

from carina.numerics.scaling import Rounding
from carina.numerics.types import INT8, INT16, INT32, DType, value_range
from carina.numerics.window import POINT, Window
from carina.program.arithmetic import (
    ELEMENTWISE,
    WEIGHTED,
    Accumulators,
    Activation,
    Arithmetic,
    Operation,
    Upscale,
)
from carina.program.commands import Job, Layout, Transfer
from carina.targets.rules import Unproven, alignment_faults, is_outside, transfer_faults, window_faults
from carina.targets.u55.config import Config
from carina.targets.u55.encoder import UNSCALED_ELEMENTWISE
from carina.targets.u55.operands import operand_scaling
from carina.targets.u55.shram import block_violations

_OPERATIONS: Final = frozenset(operation for operation in Operation if operation.value <= Operation.SHIFT_LEFT.value)
_WIDE_ONLY: Final = frozenset({Operation.CLZ, Operation.SHIFT_RIGHT, Operation.SHIFT_LEFT})
_UNSCALED: Final = UNSCALED_ELEMENTWISE | {Operation.MAX_POOL, Operation.AVERAGE_POOL}
_LARGEST_SIDE: Final = 65536


def violations(command: Job | Transfer, config: Config) -> list[str]:
    if isinstance(command, Transfer):
        return transfer_faults(command, not config.is_u65) + (["a transfer has strides"] if command.pattern else [])
    job = command
    if job.operation not in _OPERATIONS or job.followers or job.move:
        return ["the job needs a U85"]
    return [
        *_arithmetic_faults(job.operation, job.arithmetic, job.input.dtype, job.output.dtype, bool(job.scales)),
        *_window_faults(job.operation, job.window, job.upscale),
        *_map_faults(job, config),
        *alignment_faults(job),
        *block_violations(job, config),
    ]


def _map_faults(job: Job, config: Config) -> Iterator[str]:
    source, second, output = job.input, job.input2, job.output
    if max(*source.shape, *output.shape) > _LARGEST_SIDE:
        yield f"a feature map has a side over {_LARGEST_SIDE:,}"
    if second and second.dtype != source.dtype:
        yield f"the inputs differ in type: {source.dtype} and {second.dtype}"
    if second and second.tiles:
        yield Unproven("the second input is in several tiles")
    if output.tiles and output.tiles.columns0 < output.shape[1]:
        yield Unproven("the output wraps across its width")
    if (tiles := source.tiles) and tiles.columns0 < source.shape[1] and tiles.rows0 != tiles.rows1:
        yield Unproven("the input's tiles differ in height")
    if job.operation is Operation.REDUCE_SUM:
        if output.shape[2] != 1:
            yield f"a channel sum has {output.shape[2]} output channels"
        if source.layout is not Layout.NHWC and (source.dtype.itemsize == 4 or config.cores > 1):
            yield "this channel sum needs its input in NHWC"
    if (job.table is None) == (job.arithmetic.activation is Activation.TABLE):
        yield "a table must be given exactly when the activation is one"


@lru_cache(1024)
def _window_faults(operation: Operation, window: Window, upscale: Upscale) -> tuple[str, ...]:
    faults = [*window_faults(window, 128), *_upscale_faults(operation, window, upscale)]
    rows, columns = window.rows.extent, window.columns.extent
    most_rows, most_area = (64, 4096) if operation in WEIGHTED else (256, 65536)
    if rows > most_rows or rows * columns > most_area:
        faults.append(Unproven(f"a window of {rows}x{columns} is over {most_rows} high or {most_area:,} in area"))
    if operation not in WEIGHTED and max(window.rows.dilation, window.columns.dilation) > 1:
        faults.append(Unproven("a pool is dilated"))
    if operation is Operation.AVERAGE_POOL and window.is_padded and max(rows, columns) > 8:
        faults.append(f"a padded average of {rows}x{columns} is beyond 8x8")
    if operation is Operation.SUM_POOL and window.is_padded:
        faults.append("a padded pool always divides, so it cannot be a sum")
    if window != POINT and (operation in ELEMENTWISE or operation is Operation.REDUCE_SUM):
        faults.append(Unproven(f"{operation.name} has a window"))
    return tuple(faults)


def _upscale_faults(operation: Operation, window: Window, upscale: Upscale) -> Iterator[str]:
    if upscale is Upscale.NONE:
        return
    if any(axis.stride > 1 or axis.dilation > 1 for axis in window):
        yield Unproven("upscaling meets a stride or a dilation")
    if upscale is Upscale.ZEROS and operation is not Operation.CONV:
        yield Unproven(f"zeros are inserted ahead of {operation.name}")
    if upscale is Upscale.NEAREST and operation not in (Operation.SUM_POOL, Operation.AVERAGE_POOL):
        yield Unproven(f"nearest upscaling feeds {operation.name}")
    if upscale is Upscale.NEAREST and (window.rows.before or window.columns.before):
        yield Unproven("nearest upscaling lies behind top or left padding")


@lru_cache(4096)
def _arithmetic_faults(
    operation: Operation, arithmetic: Arithmetic, source: DType, output: DType, per_channel: bool
) -> tuple[str, ...]:
    return (
        *_type_faults(operation, arithmetic, source, output),
        *_scale_faults(operation, arithmetic, source, output, per_channel),
        *_activation_faults(arithmetic, output),
    )


def _type_faults(operation: Operation, arithmetic: Arithmetic, source: DType, output: DType) -> Iterator[str]:
    wide_input = source.itemsize == 4
    if source.itemsize > 4 or output.itemsize > 4 or arithmetic.wrap or arithmetic.accumulators != Accumulators.RESET:
        yield "the job needs a U85"
    if any(dtype.kind == "u" and dtype.itemsize > 1 for dtype in (source, output)):
        yield Unproven("a 16- or 32-bit map is unsigned")
    if wide_input and operation not in ELEMENTWISE and operation is not Operation.REDUCE_SUM:
        yield f"{operation.name} cannot read 32-bit input"
    if not wide_input and operation in _WIDE_ONLY:
        yield f"{operation.name} needs 32-bit input"
    if operation in (Operation.CLZ, Operation.SHIFT_LEFT) and output.itemsize != 4:
        yield f"{operation.name} needs 32-bit output"
    if operation is Operation.MAX_POOL and source != (arithmetic.index_type or output):
        yield Unproven("a max pool changes the type")
    if arithmetic.wide_accumulators and operation not in ELEMENTWISE:
        if wide_input:
            yield "32-bit input needs 32-bit accumulators"
        elif source.itemsize == 1:
            yield Unproven("8-bit input has 40-bit accumulators")
    if wide_input and (arithmetic.input_zero or arithmetic.input2_zero):
        yield "32-bit input has a zero point"
    if operation is Operation.REDUCE_SUM and arithmetic.input_zero:
        yield Unproven("the input of a channel sum has a zero point")
    if source.itemsize == 2 and arithmetic.input_zero and operation in WEIGHTED:
        yield Unproven("the 16-bit input of a convolution has a zero point")
    if is_outside(arithmetic.input_zero, source) or is_outside(arithmetic.input2_zero, source):
        yield Unproven(f"an input's zero point is outside {source}")
    if arithmetic.scalar is not None and (wide_input or is_outside(arithmetic.scalar, source)):
        yield Unproven(f"{source} input has the scalar operand {arithmetic.scalar}")


def _scale_faults(
    operation: Operation, arithmetic: Arithmetic, source: DType, output: DType, per_channel: bool
) -> Iterator[str]:
    multiplier, shift = arithmetic.multiplier, arithmetic.shift
    if arithmetic.rounding is Rounding.TRUNCATE:
        yield Unproven("rounding is TRUNCATE")
    elif arithmetic.rounding not in (Rounding.DOUBLE, Rounding.NATURAL):
        yield f"there is no rounding {arithmetic.rounding.name}"
    if not 0 <= multiplier < 1 << 32 or not 0 <= shift <= 63:
        yield f"the multiplier {multiplier} and shift {shift} do not fit their register"
    if operation in WEIGHTED and not per_channel:
        yield Unproven("a convolution uses the global scale")
    if per_channel and operation not in WEIGHTED and operation is not Operation.SUM_POOL:
        yield Unproven(f"{operation.name} has per-channel scales")
    if operation in _UNSCALED and multiplier != 1 << shift:
        yield f"{operation.name} ignores its scale"
    if operation not in ELEMENTWISE:
        return
    if source.itemsize == 4 and multiplier != 1:
        yield "32-bit input ignores the multiplier"
    if source.itemsize < 4 and (arithmetic.index_type or output).itemsize == 4 and multiplier != 1:
        yield Unproven("an elementwise multiplier leads from narrow input to 32-bit output")
    factors = arithmetic.a_scale.whole_factor, arithmetic.b_scale.whole_factor
    if factors == (1, 1):
        return
    scaling = operand_scaling(arithmetic.a_scale, arithmetic.b_scale, source)
    if scaling is None or operation not in (Operation.ADD, Operation.SUB):
        yield f"{operation.name} cannot scale its operands in this way"
    elif source.itemsize == 4:
        yield Unproven("32-bit operands are scaled")
    elif scaling.scaled == "both" and factors[0] != factors[1]:
        yield Unproven("the operands have two different 16-bit scales")
    elif scaling.rounding is Rounding.TRUNCATE:
        yield Unproven("an operand's rounding is TRUNCATE")
    elif _greatest_sum(arithmetic, source) > 1 << 31:
        yield Unproven("a scaled operand or sum may be wider than 32 bits")


def _greatest_sum(arithmetic: Arithmetic, source: DType) -> int:
    least, greatest = value_range(source)
    first = max(arithmetic.input_zero - least, greatest - arithmetic.input_zero)
    ends = (least, greatest) if arithmetic.scalar is None else (arithmetic.scalar,)
    second = max(abs(end - arithmetic.input2_zero) for end in ends)
    operands = zip((second, first) if arithmetic.swap else (first, second), (arithmetic.a_scale, arithmetic.b_scale))
    return sum((value << scale.lift) * scale.multiplier >> scale.shift for value, scale in operands)


def _activation_faults(arithmetic: Arithmetic, output: DType) -> Iterator[str]:
    clip_type = arithmetic.index_type or output
    whole_range = (arithmetic.low, arithmetic.high) == value_range(clip_type) or clip_type.kind == "b"
    if arithmetic.low > arithmetic.high:
        yield f"the clamp {arithmetic.low}..{arithmetic.high} is empty"
    if clip_type.itemsize == 4 and (arithmetic.output_zero or not whole_range):
        yield "32-bit output ignores the zero point and the clamp"
    if is_outside(arithmetic.output_zero, clip_type):
        yield Unproven(f"the output's zero point is outside {clip_type}")
    is_table = arithmetic.activation is Activation.TABLE
    if is_table and not whole_range:
        yield Unproven("a clamp stands in front of a table")
    if clip_type != output and not (is_table and (clip_type, output) == (INT8, INT32)):
        yield Unproven(f"{output} output is clipped as {clip_type}")
    if arithmetic.activation in (Activation.TANH, Activation.SIGMOID) and (output != INT16 or arithmetic.output_zero):
        yield Unproven("the built-in tanh or sigmoid is not int16 with zero point 0")
