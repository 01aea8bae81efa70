"""The commands that are particular to the Ethos-U85."""

from typing import Final, NamedTuple

from carina.numerics.scaling import Rounding
from carina.program.arithmetic import Accumulators, Operation
from carina.targets import registers as common
from carina.targets.fields import LONG, Field, Register, choice, count, flag, number, register_table, signed
from carina.targets.registers import ADDRESS, GLOBAL_SCALE, LAYOUT, LENGTH, REGION, SIGNED, STRIDE, MapRegisters

_WIDTHS: Final = (8, 16, 32, 64)
_STORAGE: Final = Field("storage", 14, 2, ("memory", "bands", "chained", "none"))
_SCALE: Final = number("multiplier", 31), number("shift", 6, lsb=32), number("lift", 5, lsb=38)
_ROUNDINGS: Final = (Rounding.DOUBLE, Rounding.NATURAL, None, Rounding.AWAY, Rounding.TRUNCATE, Rounding.FLOOR)
_ELEMENTWISE: Final = {
    0: "MUL ADD SUB MIN MAX LEAKY_RELU ABS CLZ SHIFT_RIGHT SHIFT_LEFT SHIFT_RIGHT_LOGICAL DIVIDE",
    16: "EQUAL NOT_EQUAL GREATER_EQUAL GREATER",
    33: "AND OR XOR NOT",
    42: "AND_NOT",
}
_ELEMENTWISE_MODES: Final = {
    mode: Operation[name] for first, names in _ELEMENTWISE.items() for mode, name in enumerate(names.split(), first)
}
POOL_MODES: Final = tuple(
    Operation[name] for name in ("MAX_POOL", "AVERAGE_POOL", "REDUCE_SUM", "SUM_POOL", "LOAD", "MIN_POOL", "ARGMAX")
)

CONV: Final = Register("CONV", 0x002, Field("mode", 0, 1, (Operation.CONV, Operation.MATMUL)))
POOL: Final = Register("POOL", 0x005, Field("mode", 0, 3, POOL_MODES))
ELEMENTWISE: Final = Register("ELEMENTWISE", 0x006, choice("mode", 0, 6, _ELEMENTWISE_MODES))
RESIZE: Final = Register(
    "RESIZE", 0x007, Field("mode", 0, 2, (Operation.RESIZE_BILINEAR, None, Operation.RESIZE_NEAREST))
)
BRANCH: Final = Register("BRANCH", LONG | 0x100, number("target", 32), flag("conditional", 32))


class InputRegisters(NamedTuple):
    map: MapRegisters
    precision: Register
    broadcast: Register
    scale: Register


def _input_registers(name: str, map: MapRegisters, precision: int, broadcast: int, scale: int) -> InputRegisters:
    axes = flag("rows", 0), flag("columns", 1), flag("channels", 2)
    return InputRegisters(
        map,
        Register(f"{name}_PRECISION", precision, SIGNED, Field("bits", 2, 2, _WIDTHS), LAYOUT, _STORAGE),
        Register(f"{name}_BROADCAST", broadcast, *axes, flag("scalar", 3)),
        Register(f"{name}_SCALE", LONG | scale, *_SCALE, Field("rounding", 45, 1, _ROUNDINGS[:2])),
    )


IFM: Final = _input_registers("IFM", common.IFM, 0x105, 0x108, 0x25)
IFM2: Final = _input_registers("IFM2", common.IFM2, 0x185, 0x180, 0x26)
SCALAR: Final = Register("OP_SCALAR", LONG | 0x27, number("bits", 32))

OFM_PRECISION: Final = Register(
    "OFM_PRECISION",
    0x114,
    SIGNED,
    Field("bits", 1, 2, _WIDTHS),
    LAYOUT,
    GLOBAL_SCALE,
    Field("reverse", 9, 2, ("none", 0, 1, 2)),
    choice("axes", 11, 3, {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}),
    _STORAGE,
)
OFM_SCALE: Final = Register("OFM_SCALE", LONG | 0x24, *_SCALE, Field("rounding", 45, 3, _ROUNDINGS))
ACC_FORMAT: Final = Register(
    "ACC_FORMAT",
    0x124,
    Field("bits", 0, 2, (32, 48)),
    Field("start", 4, 2, tuple(Accumulators)),
    flag("no_output", 6),
    Field("microblock", 8, 3, ((1, 1), (1, 2), (1, 4), (2, 2), (2, 4), (4, 4))),
)
_FUNCTIONS: Final = {0: "none", 1: "u8_u8", 4: "s8_s8", 5: "s8_s16", 7: "s8_s32", 8: "s16_s16", 9: "s16_s32"}
ACTIVATION: Final = Register(
    "ACTIVATION",
    0x125,
    choice("function", 0, 5, _FUNCTIONS | {10: "tanh", 11: "sigmoid"}),
    number("table", 3, lsb=5),
    flag("no_clip", 12),
)
BLOCKDEP: Final = Register("BLOCKDEP", 0x12F, number("blocks", 3))

WEIGHT_FORMAT: Final = Register("WEIGHT_FORMAT", 0x12E, flag("fast", 0), flag("sparse", 4))
WEIGHT_STREAMS: Final = (
    (common.WEIGHT_BASE, common.WEIGHT_LENGTH),
    (common.WEIGHT1_BASE, common.WEIGHT1_LENGTH),
    (Register("WEIGHT2_BASE", LONG | 0x92, ADDRESS), Register("WEIGHT2_LENGTH", LONG | 0x93, LENGTH)),
    (Register("WEIGHT3_BASE", LONG | 0x94, ADDRESS), Register("WEIGHT3_LENGTH", LONG | 0x95, LENGTH)),
)
SCALE_STREAMS: Final = ((common.SCALE_BASE, common.SCALE_LENGTH),)


class ResizeRegisters(NamedTuple):
    """One axis. A step is the denominator, and a block's the distance from its first position to its last."""

    numerator: Register
    offset: Register
    steps: Register
    size: Register


def _resize_registers(axis: str, index: int, size: Register) -> ResizeRegisters:
    step = number("step", 4, lsb=32), number("step_rest", 11)
    block_step = number("block_step", 11, lsb=36), number("block_step_rest", 11, lsb=16)
    return ResizeRegisters(
        Register(f"RESIZE_{axis}_SCALE_N", 0x12A + index, count("numerator", 11)),
        Register(f"RESIZE_{axis}_OFFSET", 0x12C + index, signed("offset", 12)),
        Register(f"RESIZE_{axis}", LONG | 0x96 + index, *step, *block_step),
        size,
    )


RESIZE_AXES: Final = _resize_registers("Y", 1, common.KERNEL_HEIGHT), _resize_registers("X", 0, common.KERNEL_WIDTH)

_DMA_REGION: Final = REGION, flag("tables", 8), Field("dimensions", 9, 2, (1, 2, 3)), flag("indexed", 11)
DMA_SOURCE_REGION: Final = Register("DMA0_SRC_REGION", 0x130, *_DMA_REGION)
DMA_TARGET_REGION: Final = Register("DMA0_DST_REGION", 0x131, *_DMA_REGION)
DMA_INDEX_REGION: Final = Register("DMA0_IDX_REGION", 0x134, REGION)
# The stride of planes, and then that of rows.
DMA_SOURCE_STRIDES: Final = tuple(Register(f"DMA0_SRC_STRIDE{n}", LONG | 0x33 + n, STRIDE) for n in (1, 0))
DMA_TARGET_STRIDES: Final = tuple(Register(f"DMA0_DST_STRIDE{n}", LONG | 0x35 + n, STRIDE) for n in (1, 0))
DMA_INDEX: Final = Register("DMA0_IDX", LONG | 0x37, ADDRESS)
DMA_INDEX_MAX: Final = Register("DMA0_IDX_MAX", LONG | 0x38, number("index", 31))
DMA_INDEX_SKIP: Final = Register("DMA0_IDX_SKIP1", LONG | 0x39, number("bytes", 40))

TABLE: Final = register_table(common.TABLE.values(), globals().values())
