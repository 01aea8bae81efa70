"""Keeps text from a model or a file name as text, wherever it is shown."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Control characters, which a terminal would act on, become their escapes."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shortened(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_time(seconds: float) -> str:
    return f"{seconds * 1e3:,.{3 if seconds < 1e-3 else 2}f} ms"


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def aligned(rows: Sequence[Sequence[str]], sides: str, indent: str = "") -> list[str]:
    """Rows as columns. `sides` has < or > for each."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        (indent + "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths))).rstrip()
        for row in rows
    ]
