"""Walks a command stream and keeps its registers. Each family's decoder turns them into commands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, Final, Generic, TypeVar

import numpy as np

from carina.errors import InvalidStream
from carina.numerics.types import DType, round_up
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Upscale
from carina.program.commands import BRICK_CHANNELS, Command, FeatureMap, Layout, Span, Stream, Tiles, Wait
from carina.targets import registers as common
from carina.targets.fields import LONG, Register
from carina.targets.registers import MapRegisters

_T = TypeVar("_T")
_FIRST_REGISTER: Final = 0x100  # Short commands below this start work, as does a branch.
_BRANCH: Final = LONG | 0x100


def split_commands(words: bytes) -> Iterator[tuple[int, int, int]]:
    """For each command: the words up to its end, its code and its bits."""
    if len(words) % 4:
        raise InvalidStream(f"the command stream has {len(words)} bytes, which is not a whole number of words")
    numbered = enumerate(np.frombuffer(words, "<u4").tolist(), 1)
    for end, word in numbered:
        if word & LONG:
            end, data = next(numbered, (0, 0))
            if not end:
                raise InvalidStream("the command stream ends in the middle of a command")
            yield end, word & 0xFFFF, (word >> 16) << 32 | data
        else:
            yield end, word & 0xFFFF, word >> 16


def disassemble(words: bytes, table: Mapping[int, Register]) -> list[str]:
    """A line for each command, after its byte offset."""
    lines, start = [], 0
    for end, code, bits in split_commands(words):
        text = table[code].describe(bits) if code in table else f"unknown command {code:#06x} {bits:#x}"
        lines.append(f"{4 * start:#08x}  {text}")
        start = end
    return lines


@lru_cache(1 << 14)
def _fields(register: Register, bits: int) -> tuple[Any, ...]:
    return register.read(bits)


class Reader:
    """The registers as they stand. A family's decoder derives from it and gives the meaning of `command`."""

    def __init__(self, table: Mapping[int, Register], address_bits: int) -> None:
        self._table, self._address_bits = table, address_bits
        self.held: dict[int, int] = {}
        self._maps: dict[Register, Memo[FeatureMap]] = {
            registers.region: Memo(self, registers.placement) for registers in (common.IFM, common.IFM2, common.OFM)
        }
        kernel = [common.KERNEL_STRIDE, common.KERNEL_HEIGHT, common.KERNEL_WIDTH]
        pads = [common.PAD_TOP, common.PAD_BOTTOM, common.PAD_LEFT, common.PAD_RIGHT]
        self._windows: Memo[tuple[Window, bool]] = Memo(self, kernel + pads)

    def command(self, operation: Register, parameters: tuple[Any, ...]) -> Command | None:
        """What an operation starts; None if it is only the first part of a command."""
        raise NotImplementedError

    def read(self, words: bytes) -> Stream:
        commands: list[Command] = []
        counts: list[int] = []
        held, table, counted = self.held, self._table, 0
        for end, code, bits in split_commands(words):
            if code >= _FIRST_REGISTER and code != _BRANCH and code in table:
                held[code] = bits
                continue
            try:
                if code == common.STOP.code:
                    if 4 * end != len(words):
                        raise InvalidStream("commands follow the stop")
                    return Stream(tuple(commands), (*counts, end - counted))
                command = self._operation(code, bits)
            except InvalidStream as error:
                raise InvalidStream(f"at byte {4 * end - 4:#x} of the command stream, {error}") from None
            if command is not None:
                commands.append(command)
                counts.append(end - counted)
                counted = end
        raise InvalidStream("the command stream does not end with a stop")

    def _operation(self, code: int, bits: int) -> Command | None:
        if (operation := self._table.get(code)) is None:
            raise InvalidStream(f"{code:#06x} is not a command of this NPU")
        parameters = _fields(operation, bits)
        if operation is common.DMA_WAIT or operation is common.KERNEL_WAIT:
            return Wait(operation is common.DMA_WAIT, *parameters)
        if operation is common.IRQ:
            raise InvalidStream("an interrupt in mid-stream has no known effect on the work around it")
        return None if operation is common.PMU_MASK else self.command(operation, parameters)

    def fields(self, register: Register) -> tuple[Any, ...]:
        if (bits := self.held.get(register.code)) is None:
            raise InvalidStream(f"an operation reads {register.name}, which nothing has set")
        return _fields(register, bits)

    def value(self, register: Register) -> Any:
        return self.fields(register)[0]

    def stride(self, register: Register) -> int:
        half = 1 << (self._address_bits - 1)
        return int((self.value(register) + half) % (2 * half) - half)

    def window(self) -> tuple[Window, bool]:
        """The window, and whether the weights are in part-kernel-first order."""
        return self._windows.get(self._window)

    def _window(self) -> tuple[Window, bool]:
        stride_x, stride_y, part_kernel, dilation_x, dilation_y, piece = self.fields(common.KERNEL_STRIDE)
        if piece != 8:
            raise InvalidStream("the weight order of 4x4 kernel pieces is not known")
        rows = self._axis(common.KERNEL_HEIGHT, stride_y, dilation_y, common.PAD_TOP, common.PAD_BOTTOM)
        columns = self._axis(common.KERNEL_WIDTH, stride_x, dilation_x, common.PAD_LEFT, common.PAD_RIGHT)
        return Window(rows, columns), part_kernel

    def _axis(self, extent: Register, stride: int, dilation: int, before: Register, after: Register) -> Axis:
        gaps, rest = divmod(self.value(extent) - 1, dilation)
        if rest:
            raise InvalidStream(f"{extent.name} is even, which a dilated kernel cannot be")
        return Axis(gaps + 1, stride, dilation, self.value(before), self.value(after))

    def feature_map(
        self, registers: MapRegisters, shape: tuple[int, int, int], dtype: DType, layout: Layout
    ) -> FeatureMap:
        """Registers that do not matter to a map of this shape leave no trace in the result."""
        return self._maps[registers.region].get(self._feature_map, registers, shape, dtype, layout)

    def _feature_map(
        self, registers: MapRegisters, shape: tuple[int, int, int], dtype: DType, layout: Layout
    ) -> FeatureMap:
        rows, columns, channels = shape
        value = self.value
        rows0, columns0 = value(registers.height0), value(registers.width0)
        tiles = None
        if columns0 < columns:
            tiles = Tiles(rows0, value(registers.height1), columns0, *map(value, registers.bases[1:]))
        elif rows0 < rows:
            tiles = Tiles(rows0, rows0, columns, 0, value(registers.bases[2]), 0)
        if layout is Layout.NHWC:
            column_stride, brick_stride = self.stride(registers.stride_x), 0
        else:
            column_stride, brick_stride = BRICK_CHANNELS * dtype.itemsize, self.stride(registers.stride_c)
            channels = round_up(channels, BRICK_CHANNELS)
        row_stride = self.stride(registers.stride_y) if rows > 1 else columns * channels * dtype.itemsize
        region, address = value(registers.region), value(registers.bases[0])
        return FeatureMap(region, address, shape, dtype, layout, row_stride, column_stride, brick_stride, tiles)

    def streams(self, region: Register, decoders: Sequence[tuple[Register, Register]]) -> tuple[Span, ...]:
        """The weights or scales of each decoder, without the idle decoders at the end."""
        value = self.value
        while len(decoders) > 1 and not value(decoders[-1][1]):
            decoders = decoders[:-1]
        return tuple([Span(value(region), value(base), value(length)) for base, length in decoders])


class Memo(Generic[_T]):
    """Remembers what was decoded from a group of registers, all of which must have been set."""

    def __init__(self, reader: Reader, registers: Sequence[Register]) -> None:
        self._reader, self._registers = reader, registers
        self._key = itemgetter(*(register.code for register in registers))
        self._known: dict[tuple[Any, ...], _T] = {}

    def get(self, decode: Callable[..., _T], *arguments: Any) -> _T:
        try:
            key = (self._key(self._reader.held), *arguments)
        except KeyError:
            for register in self._registers:
                self._reader.fields(register)
            raise
        if (found := self._known.get(key)) is None:
            found = self._known[key] = decode(*arguments)
        return found


def element_type(is_signed: bool, bits: int) -> DType:
    return np.dtype(f"{'i' if is_signed else 'u'}{bits // 8}")


def input_size(window: Window, upscale: Upscale, rows: int, columns: int) -> tuple[int, int]:
    """No register holds the input's height and width: they follow from the output's."""
    rows, columns = window.rows.reach(rows), window.columns.reach(columns)
    if rows < 1 or columns < 1:
        raise InvalidStream("the padding leaves an operation no input")
    return (rows, columns) if upscale is Upscale.NONE else ((rows + 1) // 2, (columns + 1) // 2)
