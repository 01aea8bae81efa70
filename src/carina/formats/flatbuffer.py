"""Reads FlatBuffers tables many times faster than generated code does, and never outside the file."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

import numpy as np

from carina.errors import InvalidModel
from carina.numerics.types import Array, DType

_UINT32: Final = struct.Struct("<I").unpack_from
_INT32: Final = struct.Struct("<i").unpack_from
_MOST_SLOTS: Final = 16
_ABSENT: Final = (0,) * _MOST_SLOTS


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns an offset that leads outside the file into the error that a user sees."""
    try:
        yield
    except struct.error:
        raise InvalidModel(
            f"the {what} is truncated or damaged: it refers to data beyond its end", help="copy or download it again"
        ) from None


class Table:
    """One table. Fields are asked for by slot, their number in the schema. Use it inside `reading`."""

    __slots__ = ("_fields", "_layouts", "data", "position")

    def __init__(self, data: bytes, position: int, layouts: dict[int, tuple[int, ...]]) -> None:
        self.data, self.position, self._layouts = data, position, layouts
        layout = position - _INT32(data, position)[0]
        fields = layouts.get(layout)
        if fields is None:
            if layout < 0:
                raise struct.error
            slots = max(struct.unpack_from("<H", data, layout)[0] // 2 - 2, 0)
            fields = layouts[layout] = struct.unpack_from(f"<{min(slots, _MOST_SLOTS)}H", data, layout + 4) + _ABSENT
        self._fields = fields

    @staticmethod
    def root(data: bytes) -> "Table":
        return Table(data, _UINT32(data, 0)[0], {})

    def has(self, slot: int) -> bool:
        return self._fields[slot] != 0

    def has_from(self, slot: int) -> bool:
        """Whether it has this field or any later one."""
        return any(self._fields[slot:])

    def scalar(self, slot: int, code: str, default: Any = 0) -> Any:
        """`code` is a `struct` format, such as "<i"."""
        field = self._fields[slot]
        return struct.unpack_from(code, self.data, self.position + field)[0] if field else default

    def table(self, slot: int) -> "Table | None":
        if not (field := self._fields[slot]):
            return None
        field += self.position
        return Table(self.data, field + _UINT32(self.data, field)[0], self._layouts)

    def span(self, slot: int, item_bytes: int = 1) -> tuple[int, int]:
        """Where a vector's items start, and how many there are. An absent vector is empty."""
        if not (field := self._fields[slot]):
            return 0, 0
        data = self.data
        field += self.position
        start = field + _UINT32(data, field)[0] + 4
        count = _UINT32(data, start - 4)[0]
        if start + count * item_bytes > len(data):
            raise struct.error
        return start, count

    def integers(self, slot: int) -> tuple[int, ...]:
        """A vector of int32."""
        start, count = self.span(slot, 4)
        return struct.unpack_from(f"<{count}i", self.data, start)

    def array(self, slot: int, dtype: DType) -> Array:
        start, count = self.span(slot, dtype.itemsize)
        return np.frombuffer(self.data, dtype, count, start)

    def blob(self, slot: int) -> memoryview:
        start, count = self.span(slot)
        return memoryview(self.data)[start : start + count]

    def text(self, slot: int) -> str:
        start, count = self.span(slot)
        return self.data[start : start + count].decode(errors="replace")

    def tables(self, slot: int) -> Iterator["Table"]:
        start, count = self.span(slot, 4)
        for index, offset in enumerate(struct.unpack_from(f"<{count}I", self.data, start)):
            yield Table(self.data, start + 4 * index + offset, self._layouts)

    def texts(self, slot: int) -> list[str]:
        start, count = self.span(slot, 4)
        found = []
        for index, offset in enumerate(struct.unpack_from(f"<{count}I", self.data, start)):
            first = start + 4 * index + offset + 4
            (text,) = struct.unpack_from(f"{_UINT32(self.data, first - 4)[0]}s", self.data, first)
            found.append(text.decode(errors="replace"))
        return found
