"""The words of an Ethos-U85 to jobs, transfers and waits, each with its true meaning."""

from bisect import bisect_left
from typing import Any, Final, NamedTuple

from carina.errors import InvalidStream
from carina.numerics.scaling import Scale
from carina.numerics.types import DType, value_range
from carina.numerics.window import POINT
from carina.program.arithmetic import (
    ELEMENTWISE,
    IN_ORDER,
    RESIZING,
    SUMS_CHANNELS,
    UNARY,
    WEIGHTED,
    Accumulators,
    Arithmetic,
    Move,
    Operation,
    Ratio,
    Resize,
)
from carina.program.commands import (
    ACCUMULATORS,
    TABLES,
    Block,
    Branch,
    Command,
    FeatureMap,
    Follower,
    Indices,
    Job,
    Layout,
    Pattern,
    Span,
    Stream,
    Transfer,
)
from carina.targets import reader
from carina.targets import registers as common
from carina.targets.fields import Register, from_halfword
from carina.targets.reader import Memo, Reader, element_type, input_size
from carina.targets.u85 import registers
from carina.targets.u85.config import ADDRESS_BITS, MICROBLOCKS
from carina.targets.u85.encoder import FRACTION_BITS
from carina.targets.u85.registers import IFM, IFM2, InputRegisters, ResizeRegisters
from carina.targets.u85.scales import ScaleFields
from carina.targets.u85.streams import DECODERS
from carina.targets.u85.tables import TABLE_MODES

_ARITHMETIC: Final = (
    IFM.precision,
    registers.OFM_PRECISION,
    registers.OFM_SCALE,
    registers.ACC_FORMAT,
    registers.ACTIVATION,
    common.ACTIVATION_MIN,
    common.ACTIVATION_MAX,
    common.IFM.zero_point,
    common.OFM.zero_point,
)
# Only some operations read these.
_OCCASIONAL: Final = tuple(
    register.code for register in (*IFM[2:], *IFM2[1:], common.IFM2.zero_point, registers.SCALAR)
)
_SIZES: Final = common.OFM_HEIGHT, common.OFM_WIDTH, common.OFM_DEPTH
_BLOCK: Final = common.BLOCK_HEIGHT, common.BLOCK_WIDTH, common.BLOCK_DEPTH
_STOP: Final = common.STOP.write(0xFFFF)[1]


class _Branches(Exception):
    """The stream is not one straight line."""


def decode(words: bytes, macs: int) -> Stream:
    try:
        return _Decoder(macs).read(words)
    except _Branches:
        return _decode_with_branches(words, macs)


def disassemble(words: bytes) -> list[str]:
    return reader.disassemble(words, registers.TABLE)


def _decode_with_branches(words: bytes, macs: int) -> Stream:
    """Each straight run is decoded as a stream of its own, so it must set every register that it reads."""
    split = list(reader.split_commands(words))
    if split[-1][1] != common.STOP.code:
        raise InvalidStream("the command stream does not end with a stop")
    jumps = {4 * end: registers.BRANCH.read(bits) for end, code, bits in split if code == registers.BRANCH.code}
    targets, last = {target for target, _ in jumps.values()}, len(words) - len(_STOP)
    if stray := targets - {0, *(4 * end for end, _, _ in split[:-1])}:
        raise InvalidStream(f"a branch goes to byte {min(stray):#x}, where no command starts")
    cuts = sorted({0, last, *jumps, *targets})
    commands: list[Command] = []
    counts, positions = [0], {0: 0}
    for start, end in zip(cuts, cuts[1:]):
        run = _Decoder(macs).read(words[start : end - 8 * (end in jumps)] + _STOP)
        commands += run.commands
        counts[-1:] = [counts[-1] + run.words[0], *run.words[1:]]
        counts[-1] += 2 * (end in jumps) - 1
        positions[end] = len(commands)
    ends = list(jumps)
    branches = [
        Branch(positions[end], positions[target], conditional, bisect_left(ends, target + 8))
        for end, (target, conditional) in jumps.items()
    ]
    return Stream(tuple(commands), (*counts[:-1], counts[-1] + 1), tuple(branches))


class _Side(NamedTuple):
    """How one of the two inputs is held."""

    registers: InputRegisters
    dtype: DType
    layout: Layout
    storage: str
    broadcast: tuple[bool, ...]
    zero: int


class _Meaning(NamedTuple):
    """All of an operation that does not depend on where its data is."""

    arithmetic: Arithmetic
    first: _Side
    second: _Side | None
    output_type: DType
    output_layout: Layout
    output_storage: str
    per_channel: bool
    table: Span | None
    move: Move | None


class _Decoder(Reader):
    def __init__(self, macs: int) -> None:
        super().__init__(registers.TABLE, ADDRESS_BITS)
        self._macs = macs
        self._meanings: Memo[_Meaning] = Memo(self, _ARITHMETIC)
        self._sizes: Memo[tuple[tuple[int, int, int], Block]] = Memo(self, (*_SIZES, *_BLOCK, registers.ACC_FORMAT))
        self._chain: Job | None = None  # The members so far.

    def read(self, words: bytes) -> Stream:
        stream = super().read(words)
        if self._chain:
            raise InvalidStream("the command stream ends inside a chain")
        return stream

    def command(self, operation: Register, parameters: tuple[Any, ...]) -> Job | Transfer | None:
        if operation is registers.BRANCH:
            raise _Branches
        if self._chain and operation is not registers.ELEMENTWISE:
            raise InvalidStream(f"{operation.name} comes inside a chain")
        if operation is common.DMA_START:
            return self._transfer()
        kind = Operation.DEPTHWISE if operation is common.DEPTHWISE else parameters[0]
        meaning = self._meanings.get(self._meaning, kind, tuple(map(self.held.get, _OCCASIONAL)))
        job = self._follow(self._chain, kind, meaning) if self._chain else self._job(kind, meaning)
        self._chain = job if meaning.output_storage == "chained" else None
        if self._chain and self.value(common.OFM.region) != len(job.followers):
            raise InvalidStream("what a chain does with its buffers out of order is not known")
        return None if self._chain else job

    def _transfer(self) -> Transfer:
        source_region, from_tables, dimensions, gather = self.fields(registers.DMA_SOURCE_REGION)
        target_region, to_tables, _, scatter = self.fields(registers.DMA_TARGET_REGION)
        if gather and scatter:
            raise InvalidStream("both sides of a transfer are indexed")
        source_bytes = target_bytes = self.value(common.DMA_LENGTH)
        pattern = None
        if dimensions > 1 or gather or scatter:
            pattern = self._pattern(dimensions, gather, scatter)
            source_bytes, target_bytes = pattern.extent(target=False), pattern.extent(target=True)
        source = Span(TABLES if from_tables else source_region, self.value(common.DMA_SOURCE), source_bytes)
        target = Span(TABLES if to_tables else target_region, self.value(common.DMA_TARGET), target_bytes)
        return Transfer(source, target, pattern)

    def _pattern(self, dimensions: int, gather: bool, scatter: bool) -> Pattern:
        planes = self.value(common.DMA_SIZE1) if dimensions > 2 else 1
        rows = self.value(common.DMA_SIZE0) if dimensions > 1 else 1
        source, target = (
            (self.value(plane) if planes > 1 else 0, self.value(row) if rows > 1 or indexed else 0)
            for (plane, row), indexed in (
                (registers.DMA_SOURCE_STRIDES, gather),
                (registers.DMA_TARGET_STRIDES, scatter),
            )
        )
        if min(*source, *target) < 0 or not planes or not rows:
            raise InvalidStream("what a transfer does with a negative stride or a count of 0 is not known")
        indices = None
        if gather or scatter:
            plane_stride = 4 * rows + (self.value(registers.DMA_INDEX_SKIP) if planes > 1 else 0)
            region, start = self.value(registers.DMA_INDEX_REGION), self.value(registers.DMA_INDEX)
            span = Span(region, start, (planes - 1) * plane_stride + 4 * rows)
            indices = Indices(span, plane_stride, self.value(registers.DMA_INDEX_MAX), scatter)
        return Pattern(planes, rows, self.value(common.DMA_LENGTH), source, target, indices)

    def _job(self, operation: Operation, meaning: _Meaning) -> Job:
        windowed = operation not in ELEMENTWISE and operation not in RESIZING
        window, part_kernel = self.window() if windowed else (POINT, False)
        weight_format = self.fields(registers.WEIGHT_FORMAT) if operation in WEIGHTED else (False, False)
        shape, block = self._sizes.get(self._shape_and_block, part_kernel, *weight_format)
        upscale, resize = self.value(common.IFM_UPSCALE), None
        channels = self.value(common.IFM_DEPTH) if operation in SUMS_CHANNELS else shape[2]
        if operation in RESIZING:
            (down, rows), (across, columns) = map(self._resize_axis, registers.RESIZE_AXES, shape, block[:2])
            resize = Resize(down, across)
        else:
            rows, columns = input_size(window, upscale, shape[0], shape[1])
        second_shape = (1, shape[2], channels) if operation is Operation.MATMUL else shape
        weights: tuple[Span, ...] = ()
        if operation in WEIGHTED:
            decoders = 1 if block.fast_weights else DECODERS[self._macs]
            weights = self.streams(common.WEIGHT_REGION, registers.WEIGHT_STREAMS[:decoders])
        return Job(
            operation,
            self._input(meaning.first, (rows, columns, channels)),
            self._output(meaning, shape),
            meaning.arithmetic,
            block,
            meaning.second and self._input(meaning.second, second_shape),
            window,
            upscale,
            weights,
            self.streams(common.SCALE_REGION, registers.SCALE_STREAMS) if meaning.per_channel else (),
            meaning.table,
            self.value(registers.BLOCKDEP),
            (),
            meaning.move,
            resize,
        )

    def _follow(self, chain: Job, operation: Operation, meaning: _Meaning) -> Job:
        first, second = meaning.first, meaning.second
        if first.storage != "chained" or self.value(first.registers.map.region) != len(chain.followers):
            raise InvalidStream("a member of a chain does not read the member before it")
        if first.dtype != chain.output.dtype or any(first.broadcast) or chain.move:
            raise InvalidStream("a chained result changes its type or its shape on the way")
        shape, block = self._sizes.get(self._shape_and_block, False, False, False)
        if (shape, block[:3], block.microblock) != (chain.shape, chain.block[:3], chain.block.microblock):
            raise InvalidStream("the members of a chain differ in size or block")
        if self.value(registers.BLOCKDEP) != chain.blockdep:
            raise InvalidStream("what a change of BLOCKDEP does inside a chain is not known")
        operand = second and self._input(second, shape)
        arithmetic = meaning.arithmetic._replace(wide_accumulators=False)
        followers = (*chain.followers, Follower(operation, first.dtype, arithmetic, operand, meaning.table))
        return chain._replace(output=self._output(meaning, shape), followers=followers, move=meaning.move)

    def _shape_and_block(self, part_kernel: bool, fast: bool, sparse: bool) -> tuple[tuple[int, int, int], Block]:
        rows, columns, channels = map(self.value, _SIZES)
        sides = self.fields(registers.ACC_FORMAT)[3]
        if (microblock := next((each for each in MICROBLOCKS[self._macs] if each[:2] == sides), None)) is None:
            raise InvalidStream(f"this NPU has no microblock of {sides[0]}x{sides[1]}")
        block = Block(*map(self.value, _BLOCK))
        block = block._replace(part_kernel=part_kernel, microblock=microblock, sparse=sparse, fast_weights=fast)
        return (rows, columns, channels), block

    def _resize_axis(self, axis: ResizeRegisters, outputs: int, block_size: int) -> tuple[Ratio, int]:
        """The ratio, and how many input positions it reaches."""
        numerator, offset = self.value(axis.numerator), self.value(axis.offset)
        step, step_rest, *block_step = self.fields(axis.steps)
        denominator = step * numerator + step_rest
        if step_rest >= numerator or tuple(block_step) != divmod((block_size - 1) * denominator, numerator):
            raise InvalidStream(f"the steps in {axis.steps.name} do not agree with the ratio and the block")
        reach = ((outputs - 1) * denominator + offset + numerator - 1) // numerator + 1
        return Ratio(numerator, denominator, offset), max(1, min(reach, self.value(axis.size)))

    def _input(self, side: _Side, shape: tuple[int, int, int]) -> FeatureMap:
        if side.storage != "memory":
            raise InvalidStream(f"an input that must be in memory has the storage {side.storage!r}")
        if any(side.broadcast):
            rows, columns, channels = (1 if one else size for one, size in zip(side.broadcast, shape))
            shape = rows, columns, channels
        return self.feature_map(side.registers.map, shape, side.dtype, side.layout)

    def _output(self, meaning: _Meaning, shape: tuple[int, int, int]) -> FeatureMap:
        if meaning.move:
            rows, columns, channels = (shape[axis] for axis in meaning.move.axes)
            shape = rows, columns, channels
        if meaning.output_storage == "memory":
            return self.feature_map(common.OFM, shape, meaning.output_type, meaning.output_layout)
        return FeatureMap(ACCUMULATORS, 0, shape, meaning.output_type, Layout.NHWC, 0, 0, 0)

    def _meaning(self, operation: Operation, _occasional: object) -> _Meaning:
        is_signed, bits, layout, global_scale, reverse, axes, storage = self.fields(registers.OFM_PRECISION)
        accumulator_bits, start, no_output, _ = self.fields(registers.ACC_FORMAT)
        output_type, elementwise = element_type(is_signed, bits), operation in ELEMENTWISE
        if storage == "bands":
            raise InvalidStream("no stream shows what 3x1 tiles do")
        if (no_output and not elementwise) != (storage == "none") or (elementwise and not global_scale):
            raise InvalidStream("ACC_FORMAT, OFM_PRECISION and the operation disagree on the output")
        if reverse != "none" and axes != IN_ORDER:
            raise InvalidStream("an output is both transposed and reversed")
        if operation is Operation.LOAD and start is not Accumulators.INPUT2:
            raise InvalidStream("what pooling NONE does without loading its accumulators is not known")
        arithmetic, table = self._activation(output_type)
        second = None
        if elementwise:
            arithmetic, first, second = self._with_operands(arithmetic, operation)
        elif operation is Operation.LOAD:
            first = self._side(IFM2)
        else:
            first, arithmetic = self._side(IFM), arithmetic._replace(accumulators=start)
            if operation is Operation.MATMUL or start is Accumulators.INPUT2:
                second = self._side(IFM2)
                arithmetic = arithmetic._replace(input2_zero=second.zero)
        scale = self._output_scale(operation, first.dtype, global_scale)
        arithmetic = arithmetic._replace(
            input_zero=first.zero,
            multiplier=scale.multiplier << scale.lift,
            shift=scale.shift,
            rounding=scale.rounding,
            wide_accumulators=accumulator_bits == 48,
        )
        move = Move(axes) if axes != IN_ORDER else None if reverse == "none" else Move(reverse=reverse)
        per_channel = not global_scale and storage != "none"
        return _Meaning(arithmetic, first, second, output_type, layout, storage, per_channel, table, move)

    def _side(self, side: InputRegisters, broadcast: tuple[bool, ...] = ()) -> _Side:
        is_signed, bits, layout, storage = self.fields(side.precision)
        zero = from_halfword(self.value(side.map.zero_point), is_signed)
        return _Side(side, element_type(is_signed, bits), layout, storage, broadcast, zero)

    def _scale(self, register: Register) -> Scale:
        return ScaleFields(*self.fields(register)).scale

    def _output_scale(self, operation: Operation, input_type: DType, is_global: bool) -> Scale:
        scale = self._scale(registers.OFM_SCALE)
        if not is_global:
            return Scale(1, 0, scale.rounding)
        if operation is Operation.MUL and input_type.itemsize == 4:
            return scale._replace(multiplier=1)
        if operation is Operation.LEAKY_RELU:
            if scale.whole_factor != 1:
                raise InvalidStream("what an output scale does to LEAKY_RELU is not known")
            return self._scale(IFM2.scale)
        if operation in RESIZING or operation is Operation.ARGMAX:
            if scale.multiplier != 1 or scale.shift < FRACTION_BITS or scale.lift:
                raise InvalidStream(f"what {operation.name} does with a multiplier or a shift below 16 is not known")
            return scale._replace(shift=scale.shift - FRACTION_BITS)
        return scale

    def _activation(self, output_type: DType) -> tuple[Arithmetic, Span | None]:
        function, number, no_clip = self.fields(registers.ACTIVATION)
        mode = TABLE_MODES.get(function)
        clip_type = mode.index_type if mode else output_type
        limits = common.ACTIVATION_MIN, common.ACTIVATION_MAX, common.OFM.zero_point
        low, high, zero = (from_halfword(self.value(register), clip_type.kind == "i") for register in limits)
        arithmetic = Arithmetic(*(value_range(clip_type) if no_clip else (low, high)), output_zero=zero, wrap=no_clip)
        if mode is None:
            return arithmetic, None
        if mode.output_bytes != output_type.itemsize:
            raise InvalidStream(f"the table mode {function} cannot give {output_type}")
        index_type = None if clip_type == output_type else clip_type
        table = Span(TABLES, number * mode.size_bytes, mode.size_bytes)
        return arithmetic._replace(activation=mode.activation, index_type=index_type), table

    def _with_operands(self, arithmetic: Arithmetic, operation: Operation) -> tuple[Arithmetic, _Side, _Side | None]:
        """The first input is the chained one, or else the one that is more nearly a whole map."""
        a = self._side(IFM, self.fields(IFM.broadcast))
        arithmetic = arithmetic._replace(a_scale=self._scale(IFM.scale))
        if operation in UNARY:
            return arithmetic, a, None
        b = self._side(IFM2, self.fields(IFM2.broadcast))
        swap = _wholeness(b) > _wholeness(a)
        first, second = (b, a) if swap else (a, b)
        arithmetic = arithmetic._replace(b_scale=self._scale(IFM2.scale), swap=swap, input2_zero=second.zero)
        if not second.broadcast[3]:
            return arithmetic, first, second
        scalar = self.value(registers.SCALAR)
        if second.dtype.kind == "i":
            scalar = (scalar ^ 1 << 31) - (1 << 31)
        return arithmetic._replace(scalar=scalar), first, None


def _wholeness(side: _Side) -> tuple[bool, bool, bool]:
    return side.storage == "chained", not side.broadcast[3], not any(side.broadcast)
