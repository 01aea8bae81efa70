"""The Ethos-U85's fast weight format: a header, then 2, 4 or 8 bits for each value."""

from typing import Final

import numpy as np

from carina.errors import InternalError, InvalidStream
from carina.numerics.types import Array, ceil_div, round_up

ALIGNMENT: Final = 32

_HEADER_BYTES: Final = 32
_MODE_OF_BITS: Final = {4: 0, 8: 1, 2: 2}
_ADJUST_BYTE: Final = 13
_TABLE_BYTE: Final = 14


def item_bits(weights: Array, raw: bool = False) -> int | None:
    """The narrowest item that holds these values and padding zeros; None if they span more than a byte."""
    values = _distinct(weights)
    if not raw and len(values) <= 16:
        return 2 if len(values) <= 4 else 4
    return 8 if values[-1] - values[0] <= 255 else None


def stream_bytes(length: int, bits: int) -> int:
    return _HEADER_BYTES + round_up(ceil_div(length * bits, 8), ALIGNMENT)


def encode_fast(sequence: Array, raw: bool = False) -> bytes:
    bits, values = item_bits(sequence, raw), _distinct(sequence)
    if bits is None:
        raise InternalError("weights that span more than 256 values were given the fast format")
    header = bytearray(_HEADER_BYTES)
    header[0] = _MODE_OF_BITS[bits]
    if bits == 8:
        adjust = max(-128 - values[0], 0) + min(127 - values[-1], 0)
        header[_ADJUST_BYTE] = adjust & 255
        body = (sequence + adjust).astype(np.int8)
    else:
        table = sum((2 * abs(value) + (value < 0)) << 9 * entry for entry, value in enumerate(values))
        header[_TABLE_BYTE:] = table.to_bytes(_HEADER_BYTES - _TABLE_BYTE, "little")
        items = np.zeros(round_up(len(sequence), 8 // bits), np.uint8)
        items[: len(sequence)] = np.searchsorted(values, sequence)
        body = (items.reshape(-1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)).sum(axis=1, dtype=np.uint8)
    return (bytes(header) + body.tobytes()).ljust(stream_bytes(len(sequence), bits), b"\0")


def decode_fast(stream: bytes, length: int) -> Array:
    mode = int.from_bytes(stream[:_ADJUST_BYTE], "little")
    bits = next((bits for bits, known in _MODE_OF_BITS.items() if known == mode), None)
    if bits is None:
        raise InvalidStream("a fast weight stream has a reserved mode")
    if len(stream) != (expected := stream_bytes(length, bits)):
        raise InvalidStream(f"a fast weight stream has {len(stream):,} bytes, but its operation takes {expected:,}")
    adjust = int.from_bytes(stream[_ADJUST_BYTE:_TABLE_BYTE], signed=True)
    if bits == 8:
        return np.frombuffer(stream, np.int8, length, _HEADER_BYTES).astype(np.int16) - adjust
    if adjust:
        raise InvalidStream("a fast weight stream has both a table and an adjustment")
    table = int.from_bytes(stream[_TABLE_BYTE:_HEADER_BYTES], "little")
    codes = np.array([table >> 9 * entry & 511 for entry in range(16)], np.int16)
    body = np.frombuffer(stream, np.uint8, offset=_HEADER_BYTES)
    items = body[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    sequence: Array = np.where(codes & 1, -(codes >> 1), codes >> 1)[items.ravel()[:length]]
    return sequence


def _distinct(weights: Array) -> list[int]:
    counts = np.bincount(weights.ravel() + 255, minlength=511)
    counts[255] = 1
    values: list[int] = (np.flatnonzero(counts) - 255).tolist()
    return values
