"""The scale stream: ten bytes of bias, multiplier and shift for each output channel."""

from typing import NamedTuple

import numpy as np

from carina.errors import InternalError, InvalidStream
from carina.kernels.ir import ChannelScales

RECORD_BYTES = 10


class RecordLayout(NamedTuple):
    """The three fields follow each other, little-endian. The shift has six bits, and whatever is left is 0."""

    bias_bytes: int
    multiplier_bytes: int
    multiplier_bits: int


def pack_records(scales: ChannelScales, layout: RecordLayout, size_bytes: int) -> bytes:
    """The records, then zeros up to `size_bytes`."""
    fields = np.array(scales, "<i8")
    sign = 1 << (8 * layout.bias_bytes - 1)
    if ((fields[0] + sign) >> 8 * layout.bias_bytes | fields[1] >> layout.multiplier_bits | fields[2] >> 6).any():
        raise InternalError("a bias, multiplier or shift does not fit its scale record")
    octets = fields.view(np.uint8).reshape(3, -1, 8)
    shift_at = layout.bias_bytes + layout.multiplier_bytes
    records = np.zeros((fields.shape[1], RECORD_BYTES), np.uint8)
    records[:, : layout.bias_bytes] = octets[0, :, : layout.bias_bytes]
    records[:, layout.bias_bytes : shift_at] = octets[1, :, : layout.multiplier_bytes]
    records[:, shift_at] = octets[2, :, 0]
    return records.tobytes().ljust(size_bytes, b"\0")


def unpack_records(stream: bytes, layout: RecordLayout, channels: int) -> ChannelScales:
    if len(stream) < RECORD_BYTES * channels:
        raise InvalidStream(f"a scale stream of {len(stream):,} bytes is too short for {channels:,} channels")
    records = np.frombuffer(stream, np.uint8, RECORD_BYTES * channels).reshape(channels, RECORD_BYTES)
    shift_at = layout.bias_bytes + layout.multiplier_bytes
    octets = np.zeros((3, channels, 8), np.uint8)
    octets[0, :, 8 - layout.bias_bytes :] = records[:, : layout.bias_bytes]
    octets[1, :, : layout.multiplier_bytes] = records[:, layout.bias_bytes : shift_at]
    octets[2, :, : RECORD_BYTES - shift_at] = records[:, shift_at:]
    bias, multipliers, shifts = octets.view("<i8")[..., 0]
    if (multipliers >> layout.multiplier_bits | shifts >> 6).any():
        raise InvalidStream("a scale record has a reserved bit set")
    return ChannelScales(bias >> 8 * (8 - layout.bias_bytes), multipliers, shifts)
