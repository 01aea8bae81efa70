"""The six configurations of the Ethos-U55 and U65."""

from typing import Final, NamedTuple


class Config(NamedTuple):
    macs_per_core: int
    cores: int
    microblock: tuple[int, int, int]
    banks: int  # Of 1 KiB of SHRAM, in each core.
    input_granule: int  # Banks, for 8- and 16-bit input; twice this for 32-bit.
    accumulator_granule: int
    wide_accumulator_granule: int
    address_bits: int

    @property
    def keeps_tables(self) -> bool:
        return self.banks > 16

    @property
    def is_u65(self) -> bool:
        return self.address_bits > 32

    @property
    def table_address(self) -> int:
        """Where table memory, the last two banks, starts in SHRAM."""
        return (self.banks - 2) * 1024


CONFIGS: Final = {
    "ethos-u55-32": Config(32, 1, (1, 1, 4), 16, 2, 4, 4, 32),
    "ethos-u55-64": Config(64, 1, (1, 1, 8), 16, 2, 4, 8, 32),
    "ethos-u55-128": Config(128, 1, (1, 2, 8), 24, 4, 8, 12, 32),
    "ethos-u55-256": Config(256, 1, (2, 2, 8), 48, 8, 16, 20, 32),
    "ethos-u65-256": Config(256, 1, (2, 2, 8), 48, 8, 16, 20, 40),
    "ethos-u65-512": Config(256, 2, (2, 2, 8), 48, 8, 16, 20, 40),
}
