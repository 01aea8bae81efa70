"""What the five sizes of the Ethos-U85 can do. Their buffers are in `blocks`, and their decoders in `streams`."""

from typing import Final

from carina.kernels.capabilities import Capabilities
from carina.numerics.scaling import Scale
from carina.numerics.types import DType
from carina.program.arithmetic import INDEXING, RESIZING, Operation
from carina.targets.u85.scales import MULTIPLIER_BITS, operand_fields
from carina.targets.u85.tables import squash_table

ADDRESS_BITS: Final = 40
MOST_CHAIN_MEMBERS: Final = 4
MOST_CHAIN_INPUTS: Final = 3  # Those that come from memory.
_NO_TABLE: Final = frozenset(Operation[name] for name in ("ARGMAX", "LOAD", "MATMUL", "MIN_POOL", "AVERAGE_POOL"))

# By the MACs of the configuration. An operation chooses one, and the register names only its rows and columns.
MICROBLOCKS: Final = {
    128: ((1, 2, 8), (1, 1, 16)),
    256: ((2, 2, 8), (1, 4, 8), (1, 2, 16)),
    512: ((2, 2, 16), (1, 4, 16)),
    1024: ((2, 2, 32), (1, 4, 32), (2, 4, 16)),
    2048: ((2, 2, 64), (1, 4, 64), (4, 4, 16)),
}


def scales_operands(a: Scale, b: Scale, dtype: DType) -> bool:
    if dtype.itemsize == 4:
        return a.whole_factor == b.whole_factor == 1
    fits = all(scale.multiplier << scale.lift <= 1 << (scale.shift + 31 - 8 * dtype.itemsize) for scale in (a, b))
    return fits and operand_fields(a) is not None and operand_fields(b) is not None


def capabilities_of(macs: int) -> Capabilities:
    return Capabilities(
        microblock=MICROBLOCKS[macs][0],
        most_side=65536,
        most_stride=3,
        most_dilation=2,
        most_padding=127,
        most_convolution_rows=64,
        most_convolution_area=4096,
        most_pool_rows=256,
        most_pool_area=65536,
        most_padded_average=8,
        most_weight=255,
        most_weight_sum=127 << 16,
        bias_bits=32,
        wide_accumulator_bits=48,
        table_operations=frozenset(Operation) - RESIZING - INDEXING - _NO_TABLE,
        scales_operands=scales_operands,
        multiplier_bits=MULTIPLIER_BITS,
        wide_multiplier_bits=15,
        wide_bias_bits=48,
        native=True,
        branches=True,
        most_chain_members=MOST_CHAIN_MEMBERS,
        most_chain_inputs=MOST_CHAIN_INPUTS,
        squash_table=squash_table,
    )
