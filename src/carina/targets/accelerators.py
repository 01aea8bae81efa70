"""The eleven NPUs, by name and by the configuration word in a driver payload."""

from typing import Final, NamedTuple

from carina.errors import InvalidConfig, InvalidStream


class Accelerator(NamedTuple):
    product: str  # u55, u65 or u85
    macs: int
    config_word: int
    id_word: int
    port_bytes: int
    transfers_in_flight: int

    @property
    def name(self) -> str:
        return f"ethos-{self.product}-{self.macs}"


_ALL: Final = (
    Accelerator("u55", 32, 0x00001005, 0x10066001, 8, 1),
    Accelerator("u55", 64, 0x00001006, 0x10066001, 8, 1),
    Accelerator("u55", 128, 0x00001807, 0x10066001, 8, 1),
    Accelerator("u55", 256, 0x00003008, 0x10066001, 8, 1),
    Accelerator("u65", 256, 0x10003008, 0x10066001, 16, 2),
    Accelerator("u65", 512, 0x10006009, 0x10066001, 16, 2),
    Accelerator("u85", 128, 0x20000117, 0x20007000, 16, 4),
    Accelerator("u85", 256, 0x20000118, 0x20007000, 16, 4),
    Accelerator("u85", 512, 0x20001119, 0x20007000, 16, 4),
    Accelerator("u85", 1024, 0x2000251A, 0x20007000, 16, 4),
    Accelerator("u85", 2048, 0x2000261B, 0x20007000, 16, 4),
)
ACCELERATORS: Final = {accelerator.name: accelerator for accelerator in _ALL}
DEFAULT_ACCELERATOR: Final = "ethos-u55-256"

_PRODUCT_AND_MACS: Final = 0xF000000F


def accelerator_named(name: str) -> Accelerator:
    if (found := ACCELERATORS.get(str(name).lower())) is None:
        raise InvalidConfig(f"there is no accelerator {name!r}", help=f"choose one of {', '.join(ACCELERATORS)}")
    return found


def accelerator_of(config_word: int) -> Accelerator:
    for accelerator in _ALL:
        if not (accelerator.config_word ^ config_word) & _PRODUCT_AND_MACS:
            return accelerator
    raise InvalidStream(f"the driver payload names an unknown accelerator (config word {config_word:#010x})")
