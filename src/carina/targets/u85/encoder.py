"""Jobs, transfers and waits to the words of an Ethos-U85."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final, NamedTuple, TypeAlias

from carina.errors import InternalError
from carina.numerics.scaling import Rounding, Scale
from carina.numerics.types import INT8, DType, value_range
from carina.program.arithmetic import (
    ELEMENTWISE,
    RESIZING,
    UNARY,
    WEIGHTED,
    Accumulators,
    Activation,
    Arithmetic,
    Move,
    Operation,
    Resize,
)
from carina.program.commands import (
    ACCUMULATORS,
    TABLES,
    Block,
    Command,
    FeatureMap,
    Job,
    Layout,
    Pattern,
    Span,
    Transfer,
    Wait,
)
from carina.targets import registers as common
from carina.targets.emitter import CACHED_PIECES, Emitter, MapEmitter, Writes, size_writes, window_writes, write
from carina.targets.fields import Write, to_halfword
from carina.targets.u85 import registers
from carina.targets.u85.registers import IFM, IFM2, InputRegisters
from carina.targets.u85.scales import ScaleFields, operand_fields, scale_fields
from carina.targets.u85.streams import DECODERS
from carina.targets.u85.tables import TABLE_MODES, table_mode_name

FRACTION_BITS: Final = 16  # A resize and an argmax hold their result this far up in the accumulator.

_Place: TypeAlias = FeatureMap | int | None  # Memory, a chaining buffer, or nowhere.
_Format: TypeAlias = tuple[DType, Layout, str]  # With the storage.


class _Member(NamedTuple):
    """One operation as the hardware sees it, in which no operands are swapped."""

    operation: Operation
    arithmetic: Arithmetic
    input_type: DType
    output_type: DType
    first: _Place
    second: _Place
    output: _Place
    table: Span | None


def encode(commands: Sequence[Command], macs: int) -> tuple[bytes, tuple[int, ...]]:
    commands = [_with_reverse(command) if isinstance(command, Job) else command for command in commands]
    chains = [list(_members(command)) for command in commands if isinstance(command, Job)]
    encoder, next_chain = _Encoder([member for chain in chains for member in chain], macs), iter(chains).__next__
    for command in commands:
        if isinstance(command, Job):
            encoder.job(command, next_chain())
        elif isinstance(command, Transfer):
            encoder.transfer(command)
        elif isinstance(command, Wait):
            encoder.emitter.wait(command)
    return encoder.emitter.finish()


def _with_reverse(job: Job) -> Job:
    """The U85 has no negative strides, but it can reverse one axis of its output."""
    output = job.output
    if output.row_stride >= 0 and output.column_stride >= 0:
        return job
    strides = output.row_stride, output.column_stride
    axes = [axis for axis in (0, 1) if strides[axis] < 0 and output.shape[axis] > 1]
    if axes and (len(axes) > 1 or job.move or output.tiles):
        raise InternalError("this NPU cannot write an output with these negative strides")
    address = output.address + sum((output.shape[axis] - 1) * strides[axis] for axis in axes)
    output = output._replace(address=address, row_stride=abs(strides[0]), column_stride=abs(strides[1]))
    return job._replace(output=output, move=Move(reverse=axes[0]) if axes else job.move)


def _members(job: Job) -> Iterator[_Member]:
    stages = [(job.operation, job.input.dtype, job.arithmetic, job.input2, job.table), *job.followers]
    for number, (operation, input_type, arithmetic, operand, table) in enumerate(stages):
        first: _Place = number - 1 if number else job.input
        second: _Place = operand
        if operation is Operation.LOAD:
            # The IFM is not read. Like Vela, declare it as bytes that lie inside the real input.
            first, second = _as_bytes(job.input), job.input
        elif arithmetic.swap:
            first, second = second, first
        if number + 1 < len(stages):
            yield _Member(operation, arithmetic, input_type, stages[number + 1][1], first, second, number, table)
        else:
            output = None if job.output.region == ACCUMULATORS else job.output
            yield _Member(operation, arithmetic, input_type, job.output.dtype, first, second, output, table)


def _as_bytes(source: FeatureMap) -> FeatureMap:
    return source._replace(dtype=INT8, column_stride=16 if source.layout is Layout.NHCWB16 else source.column_stride)


class _Encoder:
    def __init__(self, members: Sequence[_Member], macs: int) -> None:
        self.emitter = emitter = Emitter()
        self._weight_streams = registers.WEIGHT_STREAMS[: DECODERS[macs]]
        self._inputs = [
            MapEmitter(emitter, common.IFM, [each.first for each in members if isinstance(each.first, FeatureMap)]),
            MapEmitter(emitter, common.IFM2, [each.second for each in members if isinstance(each.second, FeatureMap)]),
        ]
        outputs = [each.output for each in members if isinstance(each.output, FeatureMap)]
        self._output = MapEmitter(emitter, common.OFM, outputs)

    def transfer(self, transfer: Transfer) -> None:
        source, target, pattern = transfer
        dimensions, scatter, gather = 1, False, False
        if pattern:
            dimensions = 3 if pattern.planes > 1 else 2 if pattern.rows > 1 else 1
            if pattern.indices:
                scatter, gather = pattern.indices.scatter, not pattern.indices.scatter
                dimensions = max(dimensions, 1 + scatter)  # Vela's streams have no scatter in one dimension.
            self.emitter.set(_pattern_writes(pattern, dimensions))
        internal = target.region == TABLES
        region = common.TABLE_REGION if internal else target.region
        self.emitter.set(
            (
                write(registers.DMA_SOURCE_REGION, source.region, False, dimensions, gather),
                write(common.DMA_SOURCE, source.start),
                write(registers.DMA_TARGET_REGION, region, internal, 1, scatter),
                write(common.DMA_TARGET, target.start),
                write(common.DMA_LENGTH, pattern.run_bytes if pattern else source.size_bytes),
            )
        )
        self.emitter.start(write(common.DMA_START))

    def job(self, job: Job, members: Sequence[_Member]) -> None:
        emitter, block, shape = self.emitter, job.block, job.shape
        read = members[0].first if isinstance(members[0].first, FeatureMap) else job.input
        emitter.set(size_writes(shape, block[:3]))
        emitter.set(
            (
                write(registers.BLOCKDEP, job.blockdep),
                write(common.IFM_DEPTH, read.shape[2]),
                write(common.IFM_UPSCALE, job.upscale),
            )
        )
        if job.resize:
            emitter.set(_resize_writes(job.resize, job.input.shape, block))
        elif job.operation not in ELEMENTWISE:
            emitter.set(window_writes(job.window, block.part_kernel))
        if job.weights or job.operation is Operation.MATMUL:
            emitter.set([write(registers.WEIGHT_FORMAT, block.fast_weights, block.sparse)])
        if job.weights:
            emitter.set_streams(common.WEIGHT_REGION, self._weight_streams, job.weights)
        if job.scales:
            emitter.set_streams(common.SCALE_REGION, registers.SCALE_STREAMS, job.scales)
        if job.followers:
            self._forget_chained()
        for member in members:
            start = self._member(member, job, bool(job.scales) and member is members[0])
            emitter.start(start, ends_command=member is members[-1])
            if job.followers:
                self._forget_chained()

    def _forget_chained(self) -> None:
        """Every member of a chain, and the first operation after it, must set these again."""
        self.emitter.forget((registers.OFM_PRECISION, IFM.precision, IFM2.precision))
        for side in self._inputs:
            side.forget()

    def _member(self, member: _Member, job: Job, per_channel: bool) -> Write:
        operation, arithmetic, input_type, output_type, first, second, output, table = member
        emitter = self.emitter
        sides = (first, self._inputs[0], common.IFM), (second, self._inputs[1], common.IFM2)
        for place, side, place_registers in (*sides, (output, self._output, common.OFM)):
            if isinstance(place, FeatureMap):
                side.set(place, tight=job.resize is not None and place is first)  # As in all of Vela's resizes.
            elif place is not None:
                emitter.set([write(place_registers.region, place)])
        formats = _format(first, input_type), _format(second, input_type), _format(output, output_type)
        start, writes, unused = _arithmetic_writes(
            operation, arithmetic, formats, per_channel, table.start if table else 0, job.move
        )
        emitter.set(writes)
        emitter.set_once(unused)
        accumulators = Accumulators.INPUT2 if operation is Operation.LOAD else arithmetic.accumulators
        bits = 48 if job.arithmetic.wide_accumulators else 32
        emitter.set([write(registers.ACC_FORMAT, bits, accumulators, output is None, job.block.microblock[:2])])
        if start[0] == registers.ELEMENTWISE.code:
            has_scalar = arithmetic.scalar is not None
            emitter.set([_broadcast(IFM, first, job, has_scalar), _broadcast(IFM2, second, job, has_scalar)])
        return start


def _format(place: _Place, dtype: DType) -> _Format:
    if isinstance(place, FeatureMap):
        return place.dtype, place.layout, "memory"
    return (dtype, Layout.NHWC, "none") if place is None else (dtype, Layout.NHCWB16, "chained")


def _broadcast(side: InputRegisters, place: _Place, job: Job, has_scalar: bool) -> Write:
    if isinstance(place, FeatureMap):
        return write(side.broadcast, *[size == 1 < whole for size, whole in zip(place.shape, job.shape)], False)
    return write(side.broadcast, False, False, False, place is None and has_scalar)


def _pattern_writes(pattern: Pattern, dimensions: int) -> Iterator[Write]:
    indices = pattern.indices
    if dimensions > 1 or indices:
        yield write(common.DMA_SIZE0, pattern.rows)
    if dimensions > 2:
        yield write(common.DMA_SIZE1, pattern.planes)
    sides = (
        (registers.DMA_SOURCE_STRIDES, pattern.source_strides),
        (registers.DMA_TARGET_STRIDES, pattern.target_strides),
    )
    for is_target, (stride_registers, strides) in enumerate(sides):
        if dimensions > 2:
            yield write(stride_registers[0], strides[0])
        if dimensions > 1 or (indices and indices.scatter == is_target):
            yield write(stride_registers[1], strides[1])
    if indices:
        yield write(registers.DMA_INDEX_REGION, indices.span.region)
        yield write(registers.DMA_INDEX, indices.span.start)
        yield write(registers.DMA_INDEX_MAX, indices.greatest)
        if dimensions > 2:
            yield write(registers.DMA_INDEX_SKIP, indices.plane_stride - 4 * pattern.rows)


@lru_cache(CACHED_PIECES)
def _resize_writes(resize: Resize, source: tuple[int, int, int], block: Block) -> Writes:
    writes = [pad.write(0) for pad in (common.PAD_TOP, common.PAD_LEFT, common.PAD_BOTTOM, common.PAD_RIGHT)]
    for axis, (numerator, denominator, offset), size, block_size in zip(
        registers.RESIZE_AXES, resize, source, block[:2]
    ):
        steps = *divmod(denominator, numerator), *divmod((block_size - 1) * denominator, numerator)
        writes += axis.numerator.write(numerator), axis.offset.write(offset)
        writes += axis.steps.write(*steps), axis.size.write(size)
    return (*writes, common.IFM2.zero_point.write(0))


@lru_cache(CACHED_PIECES)
def _arithmetic_writes(
    operation: Operation,
    arithmetic: Arithmetic,
    formats: tuple[_Format, _Format, _Format],
    per_channel: bool,
    table_start: int,
    move: Move | None,
) -> tuple[Write, Writes, Writes]:
    """The operation's command, the registers that it needs, and those that need only have been set."""
    dtype, layout, storage = formats[2]
    axes, reverse = move or Move()
    precision = dtype.kind == "i", 8 * dtype.itemsize, layout, not per_channel
    writes = [
        registers.OFM_PRECISION.write(*precision, "none" if reverse is None else reverse, axes, storage),
        *_input_writes(operation, arithmetic, formats[0], formats[1]),
        *_scale_writes(operation, arithmetic),
    ]
    unused = [common.KERNEL_STRIDE.write(1, 1, False, 1, 1, 8)] if operation in RESIZING else []
    _add_activation(arithmetic, dtype, table_start, writes, unused)
    return _start(operation), tuple(writes), tuple(unused)


def _input_writes(operation: Operation, arithmetic: Arithmetic, first: _Format, second: _Format) -> Iterator[Write]:
    zeros = arithmetic.input_zero, arithmetic.input2_zero
    if operation is Operation.LOAD:
        zeros = 0, arithmetic.input_zero
    sides = [(IFM, first)]
    if second[2] != "none" or arithmetic.scalar is not None:
        sides.append((IFM2, second))
    for (side, (dtype, layout, storage)), zero in zip(sides, reversed(zeros) if arithmetic.swap else zeros):
        yield side.precision.write(dtype.kind == "i", 8 * dtype.itemsize, layout, storage)
        yield side.map.zero_point.write(to_halfword(zero, dtype.kind == "i"))
    if arithmetic.scalar is not None:
        yield registers.SCALAR.write(arithmetic.scalar & 0xFFFFFFFF)


def _scale_writes(operation: Operation, arithmetic: Arithmetic) -> Iterator[Write]:
    scale = Scale(arithmetic.multiplier, arithmetic.shift, arithmetic.rounding)
    if operation in RESIZING or operation is Operation.ARGMAX:
        scale = scale._replace(shift=scale.shift + FRACTION_BITS)
    if operation in ELEMENTWISE:
        yield IFM.scale.write(*_required(operand_fields(arithmetic.a_scale), arithmetic.a_scale))
    if operation is Operation.LEAKY_RELU:
        yield IFM2.scale.write(*_required(operand_fields(scale), scale))
        scale = Scale(1, 0, Rounding.DOUBLE)
    elif operation in ELEMENTWISE and operation not in UNARY:
        yield IFM2.scale.write(*_required(operand_fields(arithmetic.b_scale), arithmetic.b_scale))
    yield registers.OFM_SCALE.write(*_required(scale_fields(scale), scale))


def _required(fields: ScaleFields | None, scale: Scale) -> ScaleFields:
    if fields is None:
        raise InternalError(f"this NPU cannot apply {scale}")
    return fields


def _add_activation(
    arithmetic: Arithmetic, output_type: DType, table_start: int, writes: list[Write], unused: list[Write]
) -> None:
    clip_type = arithmetic.index_type or output_type
    function, number = "none", 0
    if arithmetic.activation is not Activation.NONE:
        if (name := table_mode_name(arithmetic.activation, clip_type, output_type)) is None:
            raise InternalError(f"this NPU has no {arithmetic.activation.name} from {clip_type} to {output_type}")
        function, number = name, table_start // TABLE_MODES[name].size_bytes
    # The bounds have 16 bits, so a wider result wraps: it saturates as the U55's does only while it fits.
    no_clip = arithmetic.wrap or (clip_type.itemsize > 2 and arithmetic[:2] == value_range(clip_type))
    is_signed = clip_type.kind == "i"
    writes.append(registers.ACTIVATION.write(function, number, no_clip))
    writes.append(common.OFM.zero_point.write(to_halfword(arithmetic.output_zero, is_signed)))
    if no_clip:
        unused += common.ACTIVATION_MIN.write(0x8000), common.ACTIVATION_MAX.write(0x7FFF)
    else:
        writes.append(common.ACTIVATION_MIN.write(to_halfword(arithmetic.low, is_signed)))
        writes.append(common.ACTIVATION_MAX.write(to_halfword(arithmetic.high, is_signed)))


def _start(operation: Operation) -> Write:
    if operation is Operation.DEPTHWISE:
        return common.DEPTHWISE.write()
    if operation in WEIGHTED or operation is Operation.MATMUL:
        return registers.CONV.write(operation)
    if operation in registers.POOL_MODES:
        return registers.POOL.write(operation)
    return (registers.RESIZE if operation in RESIZING else registers.ELEMENTWISE).write(operation)
