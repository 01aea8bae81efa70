"""Jobs, transfers and waits to the words of an Ethos-U55 or U65."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from carina.errors import InternalError
from carina.numerics.scaling import Rounding
from carina.numerics.types import DType
from carina.program.arithmetic import ELEMENTWISE, UNARY, WEIGHTED, Activation, Arithmetic, Operation
from carina.program.commands import TABLES, Block, Command, Job, Layout, Transfer, Wait
from carina.targets import registers as common
from carina.targets.emitter import CACHED_PIECES, Emitter, MapEmitter, Writes, size_writes, window_writes, write
from carina.targets.fields import Write, to_halfword
from carina.targets.u55 import registers
from carina.targets.u55.config import Config
from carina.targets.u55.operands import operand_scaling

UNSCALED_ELEMENTWISE: Final = frozenset(
    {Operation.MIN, Operation.MAX, Operation.CLZ, Operation.SHIFT_RIGHT, Operation.SHIFT_LEFT}
)
_POOL_MODES: Final = {
    Operation.MAX_POOL: "max",
    Operation.SUM_POOL: "average",
    Operation.AVERAGE_POOL: "average",
    Operation.REDUCE_SUM: "reduce_sum",
}


def encode(commands: Sequence[Command], config: Config) -> tuple[bytes, tuple[int, ...]]:
    encoder = _Encoder([command for command in commands if isinstance(command, Job)], config)
    for command in commands:
        if isinstance(command, Job):
            encoder.job(command)
        elif isinstance(command, Transfer):
            encoder.transfer(command)
        elif isinstance(command, Wait):
            encoder.emitter.wait(command)
    return encoder.emitter.finish()


class _Encoder:
    def __init__(self, jobs: Sequence[Job], config: Config) -> None:
        self.emitter = emitter = Emitter()
        self._config = config
        self._input = MapEmitter(emitter, common.IFM, [job.input for job in jobs])
        self._input2 = MapEmitter(emitter, common.IFM2, [job.input2 for job in jobs if job.input2])
        self._output = MapEmitter(emitter, common.OFM, [job.output for job in jobs])
        if config.is_u65:
            emitter.set([registers.PARALLEL_MODE.write(config.cores)])

    def transfer(self, transfer: Transfer) -> None:
        source, target = transfer.source, transfer.target
        region, start, internal = target.region, target.start, target.region == TABLES
        if internal:
            region, start = common.TABLE_REGION, self._config.table_address + start
        self.emitter.set(
            (
                write(registers.DMA_SOURCE_REGION, source.region, False, 1),
                write(common.DMA_SOURCE, source.start),
                write(registers.DMA_TARGET_REGION, region, internal, 1),
                write(common.DMA_TARGET, start),
                write(common.DMA_LENGTH, source.size_bytes),
            )
        )
        self.emitter.start(write(common.DMA_START))

    def job(self, job: Job) -> None:
        emitter, source, second, output, block = self.emitter, job.input, job.input2, job.output, job.block
        operation, arithmetic = job.operation, job.arithmetic
        if operation is Operation.AVERAGE_POOL or operation is Operation.SUM_POOL:
            arithmetic = _pooling_arithmetic(job)
        start, writes, unused = _arithmetic_writes(
            operation,
            arithmetic,
            source.dtype,
            source.layout,
            output.dtype,
            output.layout,
            second.layout if second else Layout.NHWC,
            bool(job.scales),
            job.table.start if job.table else 0,
        )
        self._input.set(source)
        self._output.set(output)
        emitter.set(writes)
        if unused:
            emitter.set_once(unused)
        emitter.set(_block_writes(output.shape, block, source.shape[2], second is not None))
        if start[0] != registers.ELEMENTWISE.code:
            emitter.set(window_writes(job.window, block.part_kernel))
        elif second:
            self._input2.set(second)
            broadcast = [size == 1 < whole for size, whole in zip(second.shape, output.shape)]
            emitter.set([write(registers.IFM2_BROADCAST, *broadcast, arithmetic.swap, False)])
        if job.weights:
            emitter.set_streams(common.WEIGHT_REGION, registers.WEIGHT_STREAMS[: self._config.cores], job.weights)
        if job.scales:
            emitter.set_streams(common.SCALE_REGION, registers.SCALE_STREAMS[: self._config.cores], job.scales)
        emitter.set((write(common.IFM_UPSCALE, job.upscale), write(registers.BLOCKDEP, job.blockdep)))
        emitter.start(start)


def _pooling_arithmetic(job: Job) -> Arithmetic:
    """The hardware divides exactly when there is padding, so a stripe of an average that has none must scale."""
    if job.operation is Operation.SUM_POOL:
        if job.window.is_padded:
            raise InternalError("this NPU cannot sum a padded window without dividing")
        return job.arithmetic
    if job.window.is_padded:
        return job.arithmetic
    # Slightly more than 1 / taps, which sends ties away from zero.
    taps = job.window.rows.taps * job.window.columns.taps
    bits = (taps - 1).bit_length()
    multiplier = ((1 << (31 + bits)) + (1 << bits)) // taps
    return job.arithmetic._replace(multiplier=multiplier, shift=31 + bits, rounding=Rounding.NATURAL)


@lru_cache(CACHED_PIECES)
def _block_writes(output: tuple[int, int, int], block: Block, input_channels: int, two_inputs: bool) -> Writes:
    return (
        *size_writes(output, block[:3]),
        common.IFM_DEPTH.write(input_channels),
        registers.INPUT_END.write(block.input_end),
        registers.ACCUMULATOR_START.write(block.accumulator_start),
        *([registers.INPUT2_START.write(block.input2_start)] if two_inputs else []),
    )


@lru_cache(CACHED_PIECES)
def _arithmetic_writes(
    operation: Operation,
    arithmetic: Arithmetic,
    input_type: DType,
    input_layout: Layout,
    output_type: DType,
    output_layout: Layout,
    input2_layout: Layout,
    per_channel: bool,
    table_start: int,
) -> tuple[Write, Writes, Writes]:
    """The operation's command, the registers that it needs, and those that need only have been set."""
    input_signed, input_bits = input_type.kind == "i", 8 * input_type.itemsize
    global_scale = not per_channel and operation not in UNSCALED_ELEMENTWISE
    output_precision = output_type.kind == "i", 8 * output_type.itemsize, output_layout
    writes = [
        common.IFM.zero_point.write(to_halfword(arithmetic.input_zero, input_signed)),
        registers.OFM_PRECISION.write(*output_precision, global_scale, arithmetic.rounding),
        registers.ACC_FORMAT.write(40 if arithmetic.wide_accumulators else 32),
    ]
    unused: list[Write] = []
    if not per_channel:
        writes.append(registers.OFM_SCALE.write(arithmetic.multiplier, arithmetic.shift))
    _add_activation(arithmetic, output_type, table_start, writes, unused)

    scaled, operand_rounding = "both", Rounding.DOUBLE
    if operation in (Operation.ADD, Operation.SUB):
        if (scaling := operand_scaling(arithmetic.a_scale, arithmetic.b_scale, input_type)) is None:
            raise InternalError(f"this NPU cannot scale operands by {arithmetic.a_scale} and {arithmetic.b_scale}")
        scaled, operand_rounding = scaling.scaled, scaling.rounding
        writes.append(registers.OPA_SCALE.write(scaling.multiplier, scaling.shift))
        (writes if scaled == "both" else unused).append(registers.OPB_SCALE.write(scaling.b_multiplier, 0))
    writes.append(registers.IFM_PRECISION.write(input_signed, input_bits, input_layout, scaled, operand_rounding))

    if operation in ELEMENTWISE and operation not in UNARY:
        writes.append(registers.IFM2_PRECISION.write(input_signed, input_bits, input2_layout))
        writes.append(common.IFM2.zero_point.write(to_halfword(arithmetic.input2_zero, input_signed)))
        if arithmetic.scalar is not None:
            writes.append(registers.IFM2_BROADCAST.write(False, False, False, arithmetic.swap, True))
            writes.append(registers.IFM2_SCALAR.write(to_halfword(arithmetic.scalar, input_signed)))
    return _start(operation), tuple(writes), tuple(unused)


def _add_activation(
    arithmetic: Arithmetic, output_type: DType, table_start: int, writes: list[Write], unused: list[Write]
) -> None:
    clip_type = output_type if arithmetic.index_type is None else arithmetic.index_type
    function: Activation | int = arithmetic.activation
    if function is Activation.TABLE:
        function = table_start // registers.TABLE_SLOT_BYTES
    writes.append(registers.ACTIVATION.write(function, "output" if clip_type == output_type else clip_type.name))
    is_signed = clip_type.kind == "i"
    writes.append(common.OFM.zero_point.write(to_halfword(arithmetic.output_zero, is_signed)))
    if clip_type.itemsize == 4:
        unused += common.ACTIVATION_MIN.write(0x8000), common.ACTIVATION_MAX.write(0x7FFF)
    else:
        writes.append(common.ACTIVATION_MIN.write(to_halfword(arithmetic.low, is_signed)))
        writes.append(common.ACTIVATION_MAX.write(to_halfword(arithmetic.high, is_signed)))


def _start(operation: Operation) -> Write:
    if operation in WEIGHTED:
        return (registers.CONV if operation is Operation.CONV else common.DEPTHWISE).write()
    if operation in _POOL_MODES:
        return registers.POOL.write(_POOL_MODES[operation])
    return registers.ELEMENTWISE.write(operation)
