"""Byte counts as people write them. K and KB mean 1,024, as they do in Arm's memory modes."""

import re
from typing import Final

from carina.errors import InvalidConfig

_SIZE: Final = r"(\d{1,15}(?:\.\d{1,15})?) ?(?:([kmg])i?)?b?"
_UNITS: Final = {None: 1, "k": 2**10, "m": 2**20, "g": 2**30}


def parse_size(size: int | str) -> int:
    text = str(size).strip().lower()
    if re.fullmatch("0x[0-9a-f]{1,15}", text):
        return int(text, 16)
    match = re.fullmatch(_SIZE, text, re.ASCII)
    if match is None or ("." in text and not match[2]):
        raise InvalidConfig(f"{size!r} is not a size", help="write bytes, or a number and a unit: 256K, 1.5MiB")
    return int(float(match[1]) * _UNITS[match[2]])


def format_size(size_bytes: int) -> str:
    if size_bytes < 2**10:
        return f"{size_bytes} B"
    return f"{size_bytes / 2**10:,.1f} KiB" if size_bytes < 10 * 2**20 else f"{size_bytes / 2**20:,.1f} MiB"
