"""What Carina needs of TOSA's flatbuffer schema. Later 1.x versions only append to these lists."""

from collections.abc import Callable
from typing import Final, TypeAlias

from carina.formats.flatbuffer import Table

_Reader: TypeAlias = Callable[[Table, int], object]

TYPES: Final = str.split(
    "unknown bool int4 int8 int16 int32 int48 fp32 fp16 bf16 shape fp8e4m3 fp8e5m2 fp6e2m3 fp6e3m2 fp4e2m1 fp8ue8m0"
    " int64 mxint8"
)

OPERATORS: Final = str.split(
    """
    UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D CLAMP ERF
    SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT
    LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR
    LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX
    REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST
    RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
    MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE
    SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE DIV_FLOOR_SHAPE
    ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED
    ROW_GATHER_BLOCK_SCALED ROW_GATHER MATMUL_T ARGMIN
    """
)


def _integer(table: Table, slot: int) -> object:
    return table.scalar(slot, "<i")


def _flag(table: Table, slot: int) -> object:
    return table.scalar(slot, "<?", False)


def _one_of(*names: str) -> _Reader:
    return lambda table, slot: names[code] if (code := table.scalar(slot, "<I")) < len(names) else names[0]


_AXIS: Final[dict[str, _Reader]] = {"axis": _integer}
_POOL: Final[dict[str, _Reader]] = {"kernel": Table.integers, "stride": Table.integers, "pad": Table.integers}
_ACCUMULATOR: Final[dict[str, _Reader]] = {"local_bound": _flag, "acc_type": _one_of(*TYPES)}
_CONV: Final[dict[str, _Reader]] = {
    "pad": Table.integers,
    "stride": Table.integers,
    "dilation": Table.integers,
    **_ACCUMULATOR,
}

# Each operator's attributes, in the order of their slots.
ATTRIBUTES: Final[dict[str, dict[str, _Reader]]] = {
    **dict.fromkeys(("ARGMAX", "CONCAT", "REVERSE"), _AXIS),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM"), _AXIS),
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D"), _CONV),
    "ARITHMETIC_RIGHT_SHIFT": {"round": _flag},
    "AVG_POOL2D": {**_POOL, "acc_type": _one_of(*TYPES)},
    "CAST": {"input_unsigned": _flag},
    "CLAMP": {"min_val": Table.blob, "max_val": Table.blob},
    "COND_IF": {"then_graph": Table.text, "else_graph": Table.text},
    "CUSTOM": {"operator_name": Table.text},
    "MAX_POOL2D": _POOL,
    "RESCALE": {
        "scale32": _flag,
        "rounding_mode": _one_of("unknown", "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
        "per_channel": _flag,
        "input_unsigned": _flag,
        "output_unsigned": _flag,
    },
    "RESIZE": {"mode": _one_of("unknown", "NEAREST_NEIGHBOR", "BILINEAR")},
    "TRANSPOSE": {"perms": Table.integers},
    "TRANSPOSE_CONV2D": {"out_pad": Table.integers, "stride": Table.integers, **_ACCUMULATOR},
    "WHILE_LOOP": {"cond_graph": Table.text, "body_graph": Table.text},
}

# Writers may leave out an attribute table whose every field has its default.
OPTIONAL_ATTRIBUTES: Final = frozenset({"CAST", "CUSTOM"})
