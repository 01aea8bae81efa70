"""The largest inputs that Carina takes. docs/limits.md lists them."""

from typing import Final

from carina.errors import TooLarge

MOST_FILE_BYTES: Final = 2**31 - 1
MOST_TENSOR_BYTES: Final = 2**31 - 1
MOST_OPERATORS: Final = 100_000
MOST_TENSORS: Final = 500_000
MOST_SUBGRAPHS: Final = 4096
MOST_NESTING: Final = 16  # Of TOSA's control flow.
MOST_DIMENSIONS: Final = 16
MOST_STREAM_BYTES: Final = 16 * 2**20  # The NPU's QSIZE register.
MOST_CONFIG_BYTES: Final = 2**20


def check_limit(subject: str, count: int, unit: str, most: int) -> None:
    if count > most:
        raise TooLarge(f"{subject} has {count:,} {unit}; the limit is {most:,}")
