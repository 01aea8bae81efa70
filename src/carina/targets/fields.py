"""The vocabulary of a register table: one description gives the encoding, the decoding and the listing."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, Final, NamedTuple, TypeAlias

from carina.errors import InternalError, InvalidStream

LONG: Final = 0x4000  # In a command's code: a data word follows.

Write: TypeAlias = tuple[int, bytes]  # A command's code, and all its words.


class Field(NamedTuple):
    """Bits that hold an index into `values`, in which None marks a reserved encoding.

    Bits count within the parameter of a short command. A long one has its data word below its parameter.
    """

    name: str
    lsb: int
    width: int
    values: Sequence[Any]
    signed: bool = False  # Two's complement: the top bit of the index is inverted.
    top_bit: int | None = None  # Where the most significant bit lies, if apart from the others.

    def encode(self, value: Any) -> int:
        try:
            # A range would search all its elements for a NumPy integer.
            index = self.values.index(int(value) if type(self.values) is range else value)
        except ValueError:
            raise InternalError(f"the register field {self.name} cannot hold {value!r}") from None
        top = self.width - 1
        if self.signed:
            index ^= 1 << top
        if self.top_bit is None:
            return index << self.lsb
        return (index & ~(1 << top)) << self.lsb | (index >> top) << self.top_bit

    def decode(self, bits: int) -> Any:
        top = self.width - 1
        if self.top_bit is None:
            index = (bits >> self.lsb) & ((2 << top) - 1)
        else:
            index = (bits >> self.lsb) & ((1 << top) - 1) | ((bits >> self.top_bit) & 1) << top
        if self.signed:
            index ^= 1 << top
        if index >= len(self.values) or (value := self.values[index]) is None:
            raise InvalidStream(f"{self.name} has the reserved encoding {index}")
        return value

    @property
    def mask(self) -> int:
        if self.top_bit is None:
            return ((1 << self.width) - 1) << self.lsb
        return ((1 << (self.width - 1)) - 1) << self.lsb | 1 << self.top_bit


def number(name: str, width: int, lsb: int = 0, first: int = 0) -> Field:
    return Field(name, lsb, width, range(first, first + (1 << width)))


def count(name: str, width: int = 16) -> Field:
    """A size, which the hardware holds minus one."""
    return number(name, width, first=1)


def signed(name: str, width: int) -> Field:
    return Field(name, 0, width, range(-(1 << (width - 1)), 1 << (width - 1)), signed=True)


def flag(name: str, bit: int) -> Field:
    return Field(name, bit, 1, (False, True))


def choice(name: str, lsb: int, width: int, values: dict[int, Any]) -> Field:
    return Field(name, lsb, width, [values.get(index) for index in range(max(values) + 1)])


class Register:
    """A command of the stream. Most set a register; the few that start work are described alike."""

    __slots__ = ("code", "fields", "mask", "name")

    def __init__(self, name: str, code: int, *fields: Field) -> None:
        self.name, self.code, self.fields = name, code, fields
        self.mask = sum(field.mask for field in fields)

    def write(self, *values: Any) -> Write:
        bits = 0
        for field, value in zip(self.fields, values, strict=True):
            bits |= field.encode(value)
        code = self.code
        if code & LONG:
            return code, (code | (bits >> 32) << 16 | (bits & 0xFFFFFFFF) << 32).to_bytes(8, "little")
        return code, (code | bits << 16).to_bytes(4, "little")

    def read(self, bits: int) -> tuple[Any, ...]:
        if bits & ~self.mask:
            raise InvalidStream(f"{self.name} has the reserved bits {bits & ~self.mask:#x} set")
        try:
            return tuple([field.decode(bits) for field in self.fields])
        except InvalidStream as error:
            raise InvalidStream(f"{self.name}: {error}") from None

    def describe(self, bits: int) -> str:
        """One line of a listing. It never fails, so that a damaged stream can be looked at."""
        try:
            values = self.read(bits)
        except InvalidStream:
            return f"{self.name} {bits:#x} (reserved encoding)"
        return " ".join([self.name, *(f"{field.name}={_text(value)}" for field, value in zip(self.fields, values))])


def _text(value: object) -> str:
    if isinstance(value, Enum):
        return value.name.lower()
    return str(int(value) if isinstance(value, bool) else value)


def register_table(*namespaces: Iterable[object]) -> dict[int, Register]:
    """The registers among a module's values, also those grouped in tuples, by code."""
    table: dict[int, Register] = {}
    pending = [item for namespace in namespaces for item in namespace]
    while pending:
        item = pending.pop()
        if isinstance(item, Register):
            table[item.code] = item
        elif isinstance(item, tuple) and not isinstance(item, Field):
            pending.extend(item)
    return table


def to_halfword(value: int, is_signed: bool) -> int:
    """The bits of a 16-bit field that is signed if its feature map is."""
    if not 0 <= value + (0x8000 if is_signed else 0) <= 0xFFFF:
        raise InternalError(f"{value} does not fit {'a signed' if is_signed else 'an unsigned'} 16-bit register")
    return value & 0xFFFF


def from_halfword(bits: int, is_signed: bool) -> int:
    return (bits ^ 0x8000) - 0x8000 if is_signed else bits
