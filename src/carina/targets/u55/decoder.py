"""The words of an Ethos-U55 or U65 to jobs, transfers and waits, each with its true meaning."""

from typing import Any, Final, NamedTuple

from carina.errors import InvalidStream
from carina.numerics.scaling import Scale
from carina.numerics.types import DType, value_range
from carina.numerics.window import POINT
from carina.program.arithmetic import ELEMENTWISE, SUMS_CHANNELS, UNARY, WEIGHTED, Activation, Arithmetic, Operation
from carina.program.commands import TABLES, Block, FeatureMap, Job, Layout, Span, Stream, Transfer
from carina.targets import reader
from carina.targets import registers as common
from carina.targets.fields import Register, from_halfword
from carina.targets.reader import Memo, Reader, element_type, input_size
from carina.targets.u55 import registers
from carina.targets.u55.config import Config
from carina.targets.u55.encoder import UNSCALED_ELEMENTWISE
from carina.targets.u55.operands import OperandScaling

_UNSCALED: Final = UNSCALED_ELEMENTWISE | {Operation.MAX_POOL, Operation.AVERAGE_POOL}
_POOL_MODES: Final = {"max": Operation.MAX_POOL, "average": Operation.SUM_POOL, "reduce_sum": Operation.REDUCE_SUM}
_ARITHMETIC: Final = (
    registers.IFM_PRECISION,
    registers.OFM_PRECISION,
    registers.ACC_FORMAT,
    registers.ACTIVATION,
    common.ACTIVATION_MIN,
    common.ACTIVATION_MAX,
    common.IFM.zero_point,
    common.OFM.zero_point,
)
_OPERANDS: Final = registers.IFM2_BROADCAST, registers.IFM2_PRECISION, common.IFM2.zero_point
_SIZES: Final = common.OFM_HEIGHT, common.OFM_WIDTH, common.OFM_DEPTH, common.IFM_DEPTH
_BLOCK: Final = common.BLOCK_HEIGHT, common.BLOCK_WIDTH, common.BLOCK_DEPTH
_BANKS: Final = registers.INPUT_END, registers.ACCUMULATOR_START
# Only some operations read these.
_OCCASIONAL: Final = tuple(
    register.code
    for register in (*_OPERANDS, registers.IFM2_SCALAR, registers.OPA_SCALE, registers.OPB_SCALE, registers.OFM_SCALE)
)


def decode(words: bytes, config: Config) -> Stream:
    return _Decoder(config).read(words)


def disassemble(words: bytes, config: Config) -> list[str]:
    return reader.disassemble(words, _table(config))


def _table(config: Config) -> dict[int, Register]:
    return registers.U65_TABLE if config.is_u65 else registers.U55_TABLE


class _Meaning(NamedTuple):
    """All of a job that does not depend on where its data is."""

    arithmetic: Arithmetic
    input_format: tuple[DType, Layout]
    output_format: tuple[DType, Layout]
    has_input2: bool
    has_weights: bool
    per_channel: bool
    table: Span | None


class _Decoder(Reader):
    def __init__(self, config: Config) -> None:
        super().__init__(_table(config), config.address_bits)
        self._config = config
        self._meanings: Memo[_Meaning] = Memo(self, _ARITHMETIC)
        self._sizes: Memo[tuple[tuple[int, int, int], int, Block]] = Memo(self, _SIZES + _BLOCK + _BANKS)

    def command(self, operation: Register, parameters: tuple[Any, ...]) -> Job | Transfer:
        if operation is common.DMA_START:
            return self._transfer()
        if operation is registers.ELEMENTWISE:
            return self._job(parameters[0], elementwise=True)
        if operation is registers.POOL:
            return self._job(_POOL_MODES[parameters[0]], elementwise=False)
        return self._job(Operation.CONV if operation is registers.CONV else Operation.DEPTHWISE, elementwise=False)

    def _transfer(self) -> Transfer:
        source_region, from_shram, source_dimensions = self.fields(registers.DMA_SOURCE_REGION)
        region, to_shram, dimensions = self.fields(registers.DMA_TARGET_REGION)
        if from_shram:
            raise InvalidStream("a transfer reads SHRAM, which the NPU cannot do")
        if source_dimensions > 1 or dimensions > 1:
            raise InvalidStream("the strides of a 2D or 3D transfer have no known meaning on this NPU")
        start, size_bytes = self.value(common.DMA_TARGET), self.value(common.DMA_LENGTH)
        if to_shram:
            every_core = (1 << self._config.cores) - 1
            if region & every_core != every_core:
                raise InvalidStream("a table is not sent to every core")
            region, start = TABLES, start - self._config.table_address
        return Transfer(Span(source_region, self.value(common.DMA_SOURCE), size_bytes), Span(region, start, size_bytes))

    def _job(self, operation: Operation, elementwise: bool) -> Job:
        window, part_kernel = (POINT, False) if elementwise else self.window()
        if operation is Operation.SUM_POOL and window.is_padded:
            operation = Operation.AVERAGE_POOL
        occasional = tuple(map(self.held.get, _OCCASIONAL))
        meaning = self._meanings.get(self._meaning, operation, occasional if elementwise else occasional[-1])
        shape, input_channels, block = self._sizes.get(self._shape_and_block, part_kernel)
        upscale = self.value(common.IFM_UPSCALE)
        if input_channels != shape[2] and operation not in SUMS_CHANNELS:
            input_channels = shape[2]
        input_shape = (*input_size(window, upscale, shape[0], shape[1]), input_channels)
        second = None
        if meaning.has_input2:
            second = self._input2(shape)
            block = block._replace(input2_start=self.value(registers.INPUT2_START))
        return Job(
            operation,
            self.feature_map(common.IFM, input_shape, *meaning.input_format),
            self.feature_map(common.OFM, shape, *meaning.output_format),
            meaning.arithmetic,
            block,
            second,
            window,
            upscale,
            self._core_streams(common.WEIGHT_REGION, registers.WEIGHT_STREAMS) if meaning.has_weights else (),
            self._core_streams(common.SCALE_REGION, registers.SCALE_STREAMS) if meaning.per_channel else (),
            meaning.table,
            self.value(registers.BLOCKDEP),
        )

    def _core_streams(self, region: Register, decoders: tuple[tuple[Register, Register], ...]) -> tuple[Span, ...]:
        cores = self._config.cores
        if (cores > 1 or registers.PARALLEL_MODE.code in self.held) and self.value(registers.PARALLEL_MODE) != cores:
            raise InvalidStream(f"PARALLEL_MODE does not match the NPU's core count of {cores}")
        return self.streams(region, decoders[:cores])

    def _shape_and_block(self, part_kernel: bool) -> tuple[tuple[int, int, int], int, Block]:
        rows, columns, channels, input_channels = map(self.value, _SIZES)
        block_rows, block_columns, block_channels = map(self.value, _BLOCK)
        input_end, accumulator_start = map(self.value, _BANKS)
        block = Block(
            block_rows,
            block_columns,
            block_channels,
            part_kernel,
            self._config.microblock,
            input_end,
            0,
            accumulator_start,
        )
        return (rows, columns, channels), input_channels, block

    def _input2(self, shape: tuple[int, int, int]) -> FeatureMap:
        rows, columns, channels = (
            1 if one else size for one, size in zip(self.fields(registers.IFM2_BROADCAST), shape)
        )
        is_signed, bits, layout = self.fields(registers.IFM2_PRECISION)
        return self.feature_map(common.IFM2, (rows, columns, channels), element_type(is_signed, bits), layout)

    def _meaning(self, operation: Operation, _occasional: object) -> _Meaning:
        input_signed, input_bits, input_layout, _, _ = self.fields(registers.IFM_PRECISION)
        output_signed, output_bits, output_layout, global_scale, rounding = self.fields(registers.OFM_PRECISION)
        input_type, output_type = element_type(input_signed, input_bits), element_type(output_signed, output_bits)
        accumulator_bits = self.value(registers.ACC_FORMAT)
        if accumulator_bits == 16:
            raise InvalidStream("what 16-bit accumulators compute is not known")
        arithmetic, table = self._activation(output_type)
        arithmetic = arithmetic._replace(
            input_zero=from_halfword(self.value(common.IFM.zero_point), input_signed),
            rounding=rounding,
            wide_accumulators=accumulator_bits == 40,
        )
        elementwise, scaled = operation in ELEMENTWISE, operation not in _UNSCALED
        if scaled and global_scale:
            multiplier, shift = self.fields(registers.OFM_SCALE)
            ignored = elementwise and input_bits == 32
            arithmetic = arithmetic._replace(multiplier=1 if ignored else multiplier, shift=shift)
        elif scaled and elementwise:
            raise InvalidStream("an elementwise operation asks for per-channel scales, which it cannot have")
        binary = elementwise and operation not in UNARY
        if binary:
            arithmetic = self._with_operands(arithmetic, operation, input_type)
        return _Meaning(
            arithmetic,
            (input_type, input_layout),
            (output_type, output_layout),
            has_input2=binary and arithmetic.scalar is None,
            has_weights=operation in WEIGHTED,
            per_channel=scaled and not global_scale,
            table=table,
        )

    def _activation(self, output_type: DType) -> tuple[Arithmetic, Span | None]:
        function, clip = self.fields(registers.ACTIVATION)
        clip_type = registers.CLIP_TYPES.get(clip, output_type)
        (low, high), zero = value_range(clip_type), 0
        if clip_type.itemsize < 4:
            limits = common.ACTIVATION_MIN, common.ACTIVATION_MAX, common.OFM.zero_point
            least, most, zero = (from_halfword(self.value(register), clip_type.kind == "i") for register in limits)
            low, high = max(low, least), min(high, most)
        table = None
        if not isinstance(function, Activation):
            if clip_type.itemsize == 4:
                raise InvalidStream("a table is indexed by a 32-bit value")
            size_bytes = 256 * output_type.itemsize if clip_type.itemsize == 1 else 2048
            table = Span(TABLES, function * registers.TABLE_SLOT_BYTES, size_bytes)
            function = Activation.TABLE
        index_type = None if clip_type == output_type else clip_type
        return Arithmetic(low, high, output_zero=zero, activation=function, index_type=index_type), table

    def _with_operands(self, arithmetic: Arithmetic, operation: Operation, dtype: DType) -> Arithmetic:
        *_, swap, is_scalar = self.fields(registers.IFM2_BROADCAST)
        is_signed = self.value(registers.IFM2_PRECISION)
        a_scale, b_scale = arithmetic.a_scale, arithmetic.b_scale
        if operation in (Operation.ADD, Operation.SUB):
            a_scale, b_scale = self._operand_scales(dtype)
        return arithmetic._replace(
            input2_zero=from_halfword(self.value(common.IFM2.zero_point), is_signed),
            scalar=from_halfword(self.value(registers.IFM2_SCALAR), is_signed) if is_scalar else None,
            swap=swap,
            a_scale=a_scale,
            b_scale=b_scale,
        )

    def _operand_scales(self, dtype: DType) -> tuple[Scale, Scale]:
        *_, scaled, rounding = self.fields(registers.IFM_PRECISION)
        multiplier, shift = self.fields(registers.OPA_SCALE)
        return OperandScaling(scaled, multiplier, shift, rounding, self.value(registers.OPB_SCALE)).scales(dtype)
