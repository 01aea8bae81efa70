"""What an Ethos-U85 command must keep to, and the features for which there is no evidence."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Final

from carina.numerics.scaling import Rounding, Scale
from carina.numerics.types import INT8, INT16, UINT16, DType, round_up, value_range
from carina.numerics.window import POINT, Window
from carina.program.arithmetic import (
    ELEMENTWISE,
    IN_ORDER,
    RESIZING,
    WEIGHTED,
    Accumulators,
    Activation,
    Arithmetic,
    Move,
    Operation,
    Upscale,
)
from carina.program.commands import ACCUMULATORS, TABLES, Job, Layout, Transfer
from carina.targets.rules import (
    Unproven,
    alignment_faults,
    is_outside,
    map_faults,
    table_faults,
    transfer_faults,
    window_faults,
)
from carina.targets.u85.blocks import block_violations
from carina.targets.u85.config import MOST_CHAIN_INPUTS, MOST_CHAIN_MEMBERS
from carina.targets.u85.scales import operand_fields, scale_fields
from carina.targets.u85.tables import table_mode_name
from carina.weights.records import RECORD_BYTES


def _operations(names: str) -> frozenset[Operation]:
    return frozenset(Operation[name] for name in names.split())


_EXTREMES: Final = _operations("MAX_POOL MIN_POOL")
_READ_32_BITS: Final = ELEMENTWISE | _EXTREMES | _operations("REDUCE_SUM LOAD")
_SCALED_ELEMENTWISE: Final = _operations("MUL ADD SUB MIN MAX ABS LEAKY_RELU")
_PER_CHANNEL: Final = WEIGHTED | _operations("SUM_POOL MAX_POOL LOAD")
_STARTS: Final = {
    Accumulators.RESET: frozenset(Operation),
    Accumulators.KEEP: WEIGHTED | _operations("MATMUL SUM_POOL MAX_POOL"),
    Accumulators.INPUT2: _operations("CONV"),
}
_ELEMENTWISE_AXES: Final = IN_ORDER, (0, 2, 1), (2, 0, 1)
_LARGEST_SIDE: Final = 65536
_MOST_ARGMAX_TAPS: Final = 32768
_MOST_NUMERATOR: Final = 2048


def violations(command: Job | Transfer, macs: int) -> list[str]:
    if isinstance(command, Transfer):
        return [*transfer_faults(command, always_aligned=False), *_pattern_faults(command)]
    job, source = command, command.input.dtype
    faults = [
        *_arithmetic_faults(job.operation, job.arithmetic, source, job.result_type, bool(job.scales)),
        *_window_faults(job.operation, job.window, source),
        *_map_faults(job),
        *alignment_faults(job),
        *block_violations(job, macs),
    ]
    if job.followers:
        faults += _chain_faults(job)
    if job.move:
        faults += _move_faults(job, job.move)
    if job.operation in RESIZING:
        faults += _resize_faults(job)
    if job.arithmetic.accumulators is not Accumulators.RESET or job.output.region == ACCUMULATORS:
        faults += _carry_faults(job)
    return faults


def _pattern_faults(transfer: Transfer) -> Iterator[str]:
    source, target, pattern = transfer
    if source.region == TABLES:
        yield Unproven("a transfer reads table memory")
    if pattern is None:
        return
    if (source.size_bytes, target.size_bytes) != (pattern.extent(target=False), pattern.extent(target=True)):
        yield "a transfer's spans are not the extents of its pattern"
    if max(pattern.planes, pattern.rows) > 0xFFFF:
        yield "a transfer has more than 65,535 rows or planes"
    if pattern.indices is None:
        yield Unproven("a 2D or 3D transfer has no indices")
    elif (pattern.indices.span.start | pattern.indices.plane_stride) % 4:
        yield "a transfer's indices are not aligned to 4 bytes"
    elif pattern.planes > 1 and (pattern.indices.scatter or (pattern.rows, pattern.indices.plane_stride) != (1, 8)):
        yield Unproven("a 3D transfer does more than gather by the low halves of 64-bit indices")


def _map_faults(job: Job) -> Iterator[str]:
    source, second, output = job.input, job.input2, job.output
    if max(*source.shape, *output.shape) > _LARGEST_SIDE:
        yield f"a feature map has a side over {_LARGEST_SIDE:,}"
    if job.upscale is not Upscale.NONE:
        yield Unproven("the input is upscaled")
    if any(each and each.tiles and each.tiles.columns0 < each.shape[1] for each in (source, second, output)):
        yield Unproven("a feature map wraps across its width")
    if second and second.tiles:
        yield Unproven("the second input is in several tiles")
    if min(output.row_stride, output.column_stride, output.brick_stride) < 0:
        yield Unproven("the output has a negative stride")
    if second and job.arithmetic.accumulators is not Accumulators.INPUT2 and second.dtype != source.dtype:
        yield Unproven(f"the inputs differ in type: {source.dtype} and {second.dtype}")
    if job.operation is Operation.REDUCE_SUM and job.shape[2] != 1:
        yield f"a channel sum has {job.shape[2]} output channels"
    if job.operation is Operation.REDUCE_SUM and source.layout is not Layout.NHWC and source.dtype.itemsize == 4:
        yield Unproven("a channel sum reads 32-bit bricks")
    if job.operation is Operation.MATMUL and (job.shape[0] > 1 or job.block.part_kernel):
        yield Unproven("a matrix product has several rows, or is part-kernel first")
    if (job.block.sparse or job.block.fast_weights) and job.operation is not Operation.CONV:
        yield "only a convolution can have sparse or fast weights"
    if job.scales and job.scales[0].size_bytes != RECORD_BYTES * round_up(
        job.shape[2], max(16, job.block.microblock[2])
    ):
        yield Unproven("the scale stream is not padded to a whole microblock")
    if (job.table is None) != (job.arithmetic.activation is Activation.NONE):
        yield "a table must be given exactly when there is an activation"


@lru_cache(1024)
def _window_faults(operation: Operation, window: Window, source: DType) -> tuple[str, ...]:
    faults = list(window_faults(window, 255))
    rows, columns = window.rows.extent, window.columns.extent
    if operation not in WEIGHTED and max(window.rows.dilation, window.columns.dilation) > 1:
        faults.append(Unproven("a pool is dilated"))
    if operation is Operation.AVERAGE_POOL and max(rows, columns) > 8:
        faults.append(f"an average of {rows}x{columns} is beyond 8x8")
    if operation in _EXTREMES and source.itemsize == 4 and min(rows, columns) > 1:
        faults.append(Unproven("a 32-bit maximum or minimum has a window in two dimensions"))
    if operation is Operation.ARGMAX and (rows > 1 or columns > _MOST_ARGMAX_TAPS or window.is_padded):
        faults.append(Unproven(f"an argmax is padded, or its window is not one row of at most {_MOST_ARGMAX_TAPS:,}"))
    if window != POINT and operation in ELEMENTWISE | RESIZING | _operations("REDUCE_SUM MATMUL LOAD"):
        faults.append(Unproven(f"{operation.name} has a window"))
    return tuple(faults)


def _chain_faults(job: Job) -> Iterator[str]:
    operands = [follower.input2 for follower in job.followers if follower.input2]
    if len(job.followers) >= MOST_CHAIN_MEMBERS:
        yield f"a chain has more than {MOST_CHAIN_MEMBERS} members"
    if 1 + (job.input2 is not None) + len(operands) > MOST_CHAIN_INPUTS:
        yield f"a chain reads more than {MOST_CHAIN_INPUTS} inputs from memory"
    if job.operation in RESIZING or job.operation is Operation.LOAD or job.output.region == ACCUMULATORS:
        yield f"this {job.operation.name} cannot start a chain"
    if job.move:
        yield Unproven("a chain's output is transposed or reversed")
    outputs = [follower.input_type for follower in job.followers[1:]] + [job.output.dtype]
    for (operation, source, arithmetic, operand, table), output in zip(job.followers, outputs):
        if operation not in ELEMENTWISE:
            yield f"{operation.name} cannot follow in a chain"
        yield from _arithmetic_faults(operation, arithmetic, source, output, False)
        yield from table_faults(table) if table else ()
        yield from map_faults("chained operand", operand) if operand else ()
        if operand and (operand.dtype != source or operand.tiles):
            yield Unproven("a chained operand differs in type or is in several tiles")


def _move_faults(job: Job, move: Move) -> Iterator[str]:
    elementwise = job.operation in ELEMENTWISE
    if move.axes != IN_ORDER and (
        move.reverse is not None or job.operation in RESIZING or job.output.dtype.itemsize > 4
    ):
        yield "a reversed, resized or 64-bit output cannot be transposed"
    if elementwise and (move.reverse is not None or move.axes not in _ELEMENTWISE_AXES):
        yield "an elementwise operation cannot move its output in this way"
    if move.reverse == 2 and job.output.layout is not Layout.NHWC:
        yield Unproven("channels are reversed into bricks")


def _resize_faults(job: Job) -> Iterator[str]:
    for numerator, denominator, offset in job.resize or ():
        if not (0 < numerator <= _MOST_NUMERATOR and 0 < denominator < 16 * numerator) or abs(offset + 0.5) > numerator:
            yield f"a resize by {numerator}/{denominator} from {offset} is out of range"
    if job.resize is None or job.arithmetic.multiplier != 1 or job.scales:
        yield "a resize needs its ratios, and can only shift its result"
    if job.arithmetic.input_zero:
        yield Unproven("the input of a resize has a zero point")


def _carry_faults(job: Job) -> Iterator[str]:
    start, wide = job.arithmetic.accumulators, job.arithmetic.wide_accumulators
    held = job.output.region == ACCUMULATORS
    if job.operation not in _STARTS[start] or (
        held and job.operation not in _STARTS[Accumulators.KEEP] | {Operation.LOAD}
    ):
        yield Unproven(f"{job.operation.name} carries accumulators in this way")
    if (held or start is Accumulators.KEEP) and any(size > side for size, side in zip(job.shape, job.block[:3])):
        yield Unproven("accumulators are carried for more than one block")
    if start is Accumulators.INPUT2 and (not job.input2 or job.input2.dtype.itemsize != (8 if wide else 4)):
        yield "accumulators must be loaded from a second input of their own width"


@lru_cache(4096)
def _arithmetic_faults(
    operation: Operation, arithmetic: Arithmetic, source: DType, output: DType, per_channel: bool
) -> tuple[str, ...]:
    return (
        *_type_faults(operation, arithmetic, source, output),
        *_scale_faults(operation, arithmetic, source, per_channel),
        *_operand_faults(operation, arithmetic, source),
        *_activation_faults(arithmetic, output),
    )


def _type_faults(operation: Operation, arithmetic: Arithmetic, source: DType, output: DType) -> Iterator[str]:
    wide = arithmetic.wide_accumulators
    if operation is Operation.LOAD:
        if source.itemsize != (8 if wide else 4):
            yield "accumulators must be loaded from an input of their own width"
    elif source.itemsize > (4 if operation in _READ_32_BITS else 2):
        yield f"{operation.name} cannot read {source}"
    if source == UINT16 and operation not in ELEMENTWISE:
        yield f"{operation.name} cannot read {source}"
    if operation in (Operation.CLZ, Operation.DIVIDE) and source.itemsize != 4:
        yield Unproven(f"{operation.name} reads {source}")
    if operation is Operation.REDUCE_SUM and wide:
        yield "a channel sum needs 32-bit accumulators"
    if operation is Operation.REDUCE_SUM and arithmetic.input_zero:
        yield Unproven("the input of a channel sum has a zero point")
    if operation is Operation.ARGMAX and (output.itemsize < 4 or arithmetic.rounding is not Rounding.FLOOR):
        yield Unproven("an argmax has a narrow output, or does not round down")
    for zero in (arithmetic.input_zero, arithmetic.input2_zero):
        if zero and (is_outside(zero, source) if source.itemsize == 1 else (source, zero) != (UINT16, 32768)):
            yield f"{source} input cannot have the zero point {zero}"
    if arithmetic.scalar is not None and is_outside(arithmetic.scalar, source):
        yield Unproven(f"the scalar {arithmetic.scalar} is outside {source}")


def _scale_faults(operation: Operation, arithmetic: Arithmetic, source: DType, per_channel: bool) -> Iterator[str]:
    scale = Scale(arithmetic.multiplier, arithmetic.shift, arithmetic.rounding)
    leaky = operation is Operation.LEAKY_RELU
    if (fields := operand_fields(scale) if leaky else scale_fields(scale)) is None:
        yield f"the multiplier {scale.multiplier} and shift {scale.shift} do not fit their register"
    elif fields.lift and not leaky:
        yield Unproven("the output scale moves its second rounding")
    elif arithmetic.wide_accumulators and operation not in ELEMENTWISE and fields.multiplier >> 15:
        yield Unproven("48-bit accumulators have a multiplier of more than 15 bits")
    if scale.rounding is Rounding.TRUNCATE:
        yield Unproven("rounding is toward zero")
    if per_channel and operation not in _PER_CHANNEL:
        yield Unproven(f"{operation.name} has per-channel scales")
    unscaled = operation in _operations("AVERAGE_POOL ARGMAX") | (ELEMENTWISE - _SCALED_ELEMENTWISE)
    if unscaled and scale.whole_factor != 1:
        yield Unproven(f"{operation.name} has an output scale")
    if operation is Operation.MUL and source.itemsize == 4 and scale.multiplier != 1:
        yield "a 32-bit product ignores the multiplier"


def _operand_faults(operation: Operation, arithmetic: Arithmetic, source: DType) -> Iterator[str]:
    for scale in (arithmetic.a_scale, arithmetic.b_scale):
        if scale.whole_factor == 1:
            continue
        if operation not in ELEMENTWISE or operand_fields(scale) is None:
            yield f"{operation.name} cannot scale an operand in this way"
        elif operation in (Operation.MUL, Operation.DIVIDE) or source.itemsize == 4:
            yield Unproven(f"{operation.name} scales {source} operands")
        elif (255 if source.itemsize == 1 else 32768) * scale.multiplier << scale.lift >> scale.shift > 1 << 31:
            yield Unproven("a scaled operand may be wider than 32 bits")


def _activation_faults(arithmetic: Arithmetic, output: DType) -> Iterator[str]:
    clip_type, activation = arithmetic.index_type or output, arithmetic.activation
    whole_range = arithmetic.wrap or (arithmetic.low, arithmetic.high) == value_range(clip_type)
    zero = arithmetic.output_zero
    if not whole_range and (clip_type.itemsize > 2 or activation in (Activation.TANH, Activation.SIGMOID)):
        yield Unproven("a 32-bit result, a tanh or a sigmoid is clamped")
    elif arithmetic.low > arithmetic.high:
        yield f"the clamp {arithmetic.low}..{arithmetic.high} is empty"
    elif is_outside(arithmetic.low, clip_type) or is_outside(arithmetic.high, clip_type):
        yield Unproven(f"the clamp is wider than {clip_type}")
    if not (-128 <= zero <= 127 if clip_type.kind == "i" else 0 <= zero <= 255 or zero == 32768):
        yield f"{clip_type} output cannot have the zero point {zero}"
    if activation is Activation.NONE:
        if clip_type != output:
            yield f"{output} output cannot be clipped as {clip_type}"
    elif table_mode_name(activation, clip_type, output) is None:
        yield f"there is no {activation.name} from {clip_type} to {output}"
    elif (clip_type, output.itemsize) == (INT8, INT16.itemsize):
        yield Unproven("a table leads from 8 bits to 16")
