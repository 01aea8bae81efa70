"""The driver payload: a header that names the NPU, then the command stream. COP1 and COP2 are its two formats."""

import struct
from typing import Final, Literal, NamedTuple

from carina.errors import InvalidStream
from carina.formats.limits import MOST_STREAM_BYTES, check_limit
from carina.targets.accelerators import Accelerator, accelerator_of

STOP: Final = b"\x00\x00\xff\xff"

_CONFIG, _STREAM, _NO_OP = 1, 2, 5  # COP1 actions.
_RELEASE: Final = 0x0010_0000  # Drivers ignore it; this is what they have always been given.
_STREAM_ENTRY: Final = 1
_SHARED_ADDRESSING, _SEPARATE_ADDRESSING = 1, 2


class Payload(NamedTuple):
    accelerator: Accelerator
    words: bytes  # The command stream, with its stop.
    cop_format: Literal["COP1", "COP2"] = "COP1"
    separate_io_regions: bool = False  # These two are stored in COP2 only.
    fast_scratch_bytes: int = 0


def write_payload(payload: Payload) -> bytes:
    size = len(payload.words)
    check_limit("a command stream", size, "bytes", MOST_STREAM_BYTES)
    identity = (payload.accelerator.config_word, payload.accelerator.id_word)
    if payload.cop_format == "COP1":
        count = size // 4
        stream = _STREAM | count >> 16 << 8 | (count & 0xFFFF) << 16
        # The no-ops bring the commands to a multiple of 16 bytes.
        return struct.pack("<4s7I", b"COP1", _CONFIG | _RELEASE, *identity, *[_NO_OP] * 3, stream) + payload.words
    addressing = _SEPARATE_ADDRESSING if payload.separate_io_regions else _SHARED_ADDRESSING
    header = struct.pack("<4sHHQIII", b"COP2", 1, 0, 48 + size, _STREAM_ENTRY, 40 + size, 36)
    metadata = struct.pack("<4sHHIIIIQi", b"VEUM", 1, 0, 20, *identity, addressing, payload.fast_scratch_bytes, -1)
    return header + metadata + payload.words


def read_payload(data: bytes) -> Payload:
    if data[:4] not in (b"COP1", b"COP2"):
        raise InvalidStream(f"the driver payload starts with {data[:4]!r}, not with COP1 or COP2")
    if len(data) % 4:
        raise InvalidStream(f"the driver payload has {len(data):,} bytes, which is not a whole number of words")
    try:
        payload = _read_cop1(data) if data[:4] == b"COP1" else _read_cop2(data)
    except struct.error:
        raise InvalidStream("the driver payload is truncated: one of its records runs past its end") from None
    check_limit("a command stream", len(payload.words), "bytes", MOST_STREAM_BYTES)
    return payload


def _cut(data: bytes, start: int, size: int) -> bytes:
    if start + size > len(data):
        raise struct.error
    return data[start : start + size]


def _accelerator(config_word: int, id_word: int) -> Accelerator:
    accelerator = accelerator_of(config_word)
    if id_word >> 20 != accelerator.id_word >> 20 or (config_word ^ accelerator.config_word) & 0xF0:
        raise InvalidStream(
            f"the driver of an {accelerator.name} would refuse the payload, which is for another architecture version",
            f"config word {config_word:#010x}, id word {id_word:#010x}",
        )
    return accelerator


def _read_cop1(data: bytes) -> Payload:
    accelerator, streams, position = None, [], 4
    while position < len(data):
        action, high, low = struct.unpack_from("<BBH", data, position)
        position += 4
        if action == _CONFIG:
            accelerator = _accelerator(*struct.unpack_from("<II", data, position))
            position += 8
        elif action == _STREAM:
            streams.append(_cut(data, position, 4 * (high << 16 | low)))
            position += len(streams[-1])
        elif action != _NO_OP:
            raise InvalidStream(f"the driver payload has the unknown action {action} at byte {position - 4}")
    if accelerator is None:
        raise InvalidStream("the driver payload does not name its accelerator")
    if len(streams) != 1:
        raise InvalidStream(f"the driver payload holds {len(streams)} command streams, not one")
    return Payload(accelerator, streams[0])


def _read_cop2(data: bytes) -> Payload:
    major, _, size = struct.unpack_from("<HHQ", data, 4)
    if major != 1:
        raise InvalidStream(f"the driver payload is version {major} of COP2; only version 1 is known")
    entries, streams, position = _cut(data, 16, size), [], 0
    while position < len(entries):
        kind, size = struct.unpack_from("<II", entries, position)
        entry = _cut(entries, position + 8, size)
        position += 8 + size + -size % 4
        if kind == _STREAM_ENTRY:
            streams.append(entry)
    if len(streams) != 1:
        raise InvalidStream(f"the driver payload holds {len(streams)} command streams, not one")
    (size,) = struct.unpack_from("<I", streams[0])
    magic, major, _, _, config, identity, addressing, cache = struct.unpack_from(
        "<4sHHIIIIQ", _cut(streams[0], 4, size)
    )
    words = streams[0][4 + size :]
    if (magic, major) != (b"VEUM", 1) or addressing not in (_SHARED_ADDRESSING, _SEPARATE_ADDRESSING) or len(words) % 4:
        raise InvalidStream("the driver payload's COP2 metadata is damaged or of an unknown version")
    return Payload(_accelerator(config, identity), words, "COP2", addressing == _SEPARATE_ADDRESSING, cache)
