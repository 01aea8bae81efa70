"""The commands that have the same code and fields in every family. Each family's table adds its own."""

from typing import Final, NamedTuple

from carina.program.arithmetic import Upscale
from carina.program.commands import Layout
from carina.targets.fields import LONG, Field, Register, count, flag, number, register_table, signed

ADDRESS: Final = number("address", 40)
LENGTH: Final = number("bytes", 32)
STRIDE: Final = signed("bytes", 40)
REGION: Final = number("region", 3)
HALFWORD: Final = number("bits", 16)
SIGNED: Final = flag("signed", 0)
LAYOUT: Final = Field("layout", 6, 2, tuple(Layout))
GLOBAL_SCALE: Final = flag("global_scale", 8)
TABLE_REGION: Final = 3  # What Vela gives a transfer into table memory on every NPU: both cores of a U65.


class MapRegisters(NamedTuple):
    """Where one of the three feature maps lies."""

    region: Register
    zero_point: Register
    width0: Register
    height0: Register
    height1: Register
    bases: tuple[Register, ...]
    stride_x: Register
    stride_y: Register
    stride_c: Register

    @property
    def placement(self) -> tuple[Register, ...]:
        """All but the zero point."""
        sizes = self.width0, self.height0, self.height1
        return self.region, *sizes, *self.bases, self.stride_x, self.stride_y, self.stride_c


def _map_registers(name: str, short: int, long: int) -> MapRegisters:
    return MapRegisters(
        Register(f"{name}_REGION", short + 0xF, REGION),
        Register(f"{name}_ZERO_POINT", short + (0x8 if name == "OFM" else 0x9), HALFWORD),
        Register(f"{name}_WIDTH0", short + 0xA, count("columns")),
        Register(f"{name}_HEIGHT0", short + 0xB, count("rows")),
        Register(f"{name}_HEIGHT1", short + 0xC, count("rows")),
        tuple(Register(f"{name}_BASE{tile}", LONG | long + tile, ADDRESS) for tile in range(4)),
        Register(f"{name}_STRIDE_X", LONG | long + 4, STRIDE),
        Register(f"{name}_STRIDE_Y", LONG | long + 5, STRIDE),
        Register(f"{name}_STRIDE_C", LONG | long + 6, STRIDE),
    )


STOP: Final = Register("STOP", 0x000, number("mask", 16))
IRQ: Final = Register("IRQ", 0x001, number("mask", 16))
DEPTHWISE: Final = Register("DEPTHWISE", 0x003)
DMA_START: Final = Register("DMA_START", 0x010)
DMA_WAIT: Final = Register("DMA_WAIT", 0x011, number("outstanding", 2))
KERNEL_WAIT: Final = Register("KERNEL_WAIT", 0x012, number("outstanding", 2))
PMU_MASK: Final = Register("PMU_MASK", 0x013, flag("enable", 0))

IFM: Final = _map_registers("IFM", 0x100, 0x00)
IFM2: Final = _map_registers("IFM2", 0x180, 0x80)
OFM: Final = _map_registers("OFM", 0x110, 0x10)

# Wider than the hardware's fields, so that a stream that overflows them is read and then reported by the rules.
PAD_TOP: Final = Register("IFM_PAD_TOP", 0x100, number("rows", 16))
PAD_LEFT: Final = Register("IFM_PAD_LEFT", 0x101, number("columns", 16))
PAD_RIGHT: Final = Register("IFM_PAD_RIGHT", 0x102, number("columns", 16))
PAD_BOTTOM: Final = Register("IFM_PAD_BOTTOM", 0x103, number("rows", 16))
BLOCK_WIDTH: Final = Register("OFM_BLK_WIDTH", 0x115, count("columns"))
BLOCK_HEIGHT: Final = Register("OFM_BLK_HEIGHT", 0x116, count("rows"))
BLOCK_DEPTH: Final = Register("OFM_BLK_DEPTH", 0x117, count("channels"))

IFM_DEPTH: Final = Register("IFM_DEPTH", 0x104, count("channels"))
IFM_UPSCALE: Final = Register("IFM_UPSCALE", 0x107, Field("mode", 0, 2, tuple(Upscale)))
OFM_WIDTH: Final = Register("OFM_WIDTH", 0x111, count("columns"))
OFM_HEIGHT: Final = Register("OFM_HEIGHT", 0x112, count("rows"))
OFM_DEPTH: Final = Register("OFM_DEPTH", 0x113, count("channels"))
KERNEL_WIDTH: Final = Register("KERNEL_WIDTH", 0x120, count("extent"))
KERNEL_HEIGHT: Final = Register("KERNEL_HEIGHT", 0x121, count("extent"))
KERNEL_STRIDE: Final = Register(
    "KERNEL_STRIDE",
    0x122,
    Field("stride_x", 0, 2, range(1, 5), top_bit=6),
    Field("stride_y", 1, 2, range(1, 5), top_bit=9),
    flag("part_kernel", 2),
    Field("dilation_x", 3, 1, (1, 2)),
    Field("dilation_y", 4, 1, (1, 2)),
    Field("piece", 5, 1, (8, 4)),
)
ACTIVATION_MIN: Final = Register("ACTIVATION_MIN", 0x126, HALFWORD)
ACTIVATION_MAX: Final = Register("ACTIVATION_MAX", 0x127, HALFWORD)

WEIGHT_REGION: Final = Register("WEIGHT_REGION", 0x128, REGION)
SCALE_REGION: Final = Register("SCALE_REGION", 0x129, REGION)
WEIGHT_BASE: Final = Register("WEIGHT_BASE", LONG | 0x20, ADDRESS)
WEIGHT_LENGTH: Final = Register("WEIGHT_LENGTH", LONG | 0x21, LENGTH)
WEIGHT1_BASE: Final = Register("WEIGHT1_BASE", LONG | 0x90, ADDRESS)
WEIGHT1_LENGTH: Final = Register("WEIGHT1_LENGTH", LONG | 0x91, LENGTH)
SCALE_BASE: Final = Register("SCALE_BASE", LONG | 0x22, ADDRESS)
SCALE_LENGTH: Final = Register("SCALE_LENGTH", LONG | 0x23, number("bytes", 20))

DMA_SIZE0: Final = Register("DMA0_SIZE0", 0x132, number("rows", 16))
DMA_SIZE1: Final = Register("DMA0_SIZE1", 0x133, number("planes", 16))
DMA_SOURCE: Final = Register("DMA0_SRC", LONG | 0x30, ADDRESS)
DMA_TARGET: Final = Register("DMA0_DST", LONG | 0x31, ADDRESS)
DMA_LENGTH: Final = Register("DMA0_LEN", LONG | 0x32, number("bytes", 40))

TABLE: Final = register_table(globals().values())
