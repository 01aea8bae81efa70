"""The commands that are particular to the Ethos-U55 and U65."""

from typing import Final

from carina.numerics.scaling import Rounding
from carina.numerics.types import INT8, INT16, UINT8
from carina.program.arithmetic import Activation, Operation
from carina.targets import registers as common
from carina.targets.fields import LONG, Field, Register, choice, flag, number, register_table
from carina.targets.registers import ADDRESS, GLOBAL_SCALE, HALFWORD, LAYOUT, REGION, SIGNED

TABLE_SLOT_BYTES: Final = 256

_ROUNDING: Final = Field("rounding", 14, 2, (Rounding.DOUBLE, Rounding.TRUNCATE, Rounding.NATURAL))
_INPUT_BITS: Final = Field("bits", 2, 2, (8, 16, 32))
_BANK: Final = number("bank", 6)
_SCALE: Final = number("multiplier", 32), number("shift", 6, lsb=32)
_DMA_REGION: Final = REGION, flag("shram", 8), Field("dimensions", 9, 2, (1, 2, 3))
_ELEMENTWISE: Final = "MUL ADD SUB MIN MAX LEAKY_RELU ABS CLZ SHIFT_RIGHT SHIFT_LEFT"

CONV: Final = Register("CONV", 0x002)
POOL: Final = Register("POOL", 0x005, Field("mode", 0, 3, ("max", "average", "reduce_sum")))
ELEMENTWISE: Final = Register(
    "ELEMENTWISE", 0x006, Field("mode", 0, 6, [Operation[name] for name in _ELEMENTWISE.split()])
)

IFM_PRECISION: Final = Register(
    "IFM_PRECISION", 0x105, SIGNED, _INPUT_BITS, LAYOUT, Field("scaled", 8, 2, ("both", "a", "b")), _ROUNDING
)
IFM2_PRECISION: Final = Register("IFM2_PRECISION", 0x185, SIGNED, _INPUT_BITS, LAYOUT)
OFM_PRECISION: Final = Register(
    "OFM_PRECISION", 0x114, SIGNED, Field("bits", 1, 2, (8, 16, 32)), LAYOUT, GLOBAL_SCALE, _ROUNDING
)
IFM2_BROADCAST: Final = Register(
    "IFM2_BROADCAST",
    0x180,
    flag("rows", 0),
    flag("columns", 1),
    flag("channels", 2),
    flag("swap", 6),
    flag("scalar", 7),
)
IFM2_SCALAR: Final = Register("IFM2_SCALAR", 0x181, HALFWORD)

INPUT_END: Final = Register("IFM_IB_END", 0x10D, _BANK)
INPUT2_START: Final = Register("IFM2_IB_START", 0x18D, _BANK)
ACCUMULATOR_START: Final = Register("AB_START", 0x12D, _BANK)
ACC_FORMAT: Final = Register("ACC_FORMAT", 0x124, Field("bits", 0, 2, (32, 40, 16)))
BLOCKDEP: Final = Register("BLOCKDEP", 0x12F, number("blocks", 2))
ACTIVATION: Final = Register(
    "ACTIVATION",
    0x125,
    # A number is the slot of a table.
    choice(
        "function",
        0,
        5,
        {0: Activation.NONE, 3: Activation.TANH, 4: Activation.SIGMOID} | {16 + slot: slot for slot in range(8)},
    ),
    choice("clip", 12, 3, {0: "output", 2: "uint8", 3: "int8", 5: "int16"}),
)
CLIP_TYPES: Final = {"uint8": UINT8, "int8": INT8, "int16": INT16}

OFM_SCALE: Final = Register("OFM_SCALE", LONG | 0x24, *_SCALE)
OPA_SCALE: Final = Register("OPA_SCALE", LONG | 0x25, *_SCALE)
OPB_SCALE: Final = Register("OPB_SCALE", LONG | 0x26, *_SCALE)

DMA_SOURCE_REGION: Final = Register("DMA0_SRC_REGION", 0x130, *_DMA_REGION)
DMA_TARGET_REGION: Final = Register("DMA0_DST_REGION", 0x131, *_DMA_REGION)

PARALLEL_MODE: Final = Register("PARALLEL_MODE", 0x123, Field("cores", 0, 1, (1, 2)))
SCALE1_BASE: Final = Register("SCALE1_BASE", LONG | 0x92, ADDRESS)
SCALE1_LENGTH: Final = Register("SCALE1_LENGTH", LONG | 0x93, number("bytes", 20))
DMA_SKIP0: Final = Register("DMA0_SKIP0", LONG | 0x33, ADDRESS)
DMA_SKIP1: Final = Register("DMA0_SKIP1", LONG | 0x34, ADDRESS)

WEIGHT_STREAMS: Final = (common.WEIGHT_BASE, common.WEIGHT_LENGTH), (common.WEIGHT1_BASE, common.WEIGHT1_LENGTH)
SCALE_STREAMS: Final = (common.SCALE_BASE, common.SCALE_LENGTH), (SCALE1_BASE, SCALE1_LENGTH)

U65_TABLE: Final = register_table(common.TABLE.values(), globals().values())
_U65_ONLY: Final = PARALLEL_MODE, DMA_SKIP0, DMA_SKIP1, *WEIGHT_STREAMS[1], *SCALE_STREAMS[1]
U55_TABLE: Final = {code: register for code, register in U65_TABLE.items() if register not in _U65_ONLY}
