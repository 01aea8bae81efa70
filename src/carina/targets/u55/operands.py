"""How ADD and SUB scale their operands: both by 16-bit factors, or one freely and the other by a fixed shift."""

from typing import NamedTuple

from carina.numerics.scaling import Rounding, Scale
from carina.numerics.types import DType


class OperandScaling(NamedTuple):
    """The contents of the registers."""

    scaled: str  # "both", "a" or "b"
    multiplier: int
    shift: int = 0
    rounding: Rounding = Rounding.DOUBLE
    b_multiplier: int = 0  # Only if both are scaled.

    def scales(self, dtype: DType) -> tuple[Scale, Scale]:
        """What the registers do to operands A and B."""
        if self.scaled == "both":
            a, b = self.multiplier & 0xFFFF, self.b_multiplier & 0xFFFF
            return Scale(a, 0, Rounding.NATURAL), Scale(b, 0, Rounding.NATURAL)
        lift = operand_lift(dtype)
        free = Scale(self.multiplier, self.shift + lift, self.rounding, lift)
        fixed = Scale(1, 0, Rounding.NATURAL, lift - 1)
        return (free, fixed) if self.scaled == "a" else (fixed, free)


def operand_lift(dtype: DType) -> int:
    return 20 if dtype.itemsize == 1 else 15


def operand_scaling(a: Scale, b: Scale, dtype: DType) -> OperandScaling | None:
    """Registers that compute exactly these scales, however they are written; None if there are none."""
    a_factor, b_factor = a.whole_factor, b.whole_factor
    both = None
    if a_factor is not None and b_factor is not None and 0 <= a_factor <= 0xFFFF and 0 <= b_factor <= 0xFFFF:
        both = OperandScaling("both", a_factor, b_multiplier=b_factor)
    if dtype.itemsize == 4 or (both and a_factor == b_factor):
        return both
    lift = operand_lift(dtype)
    for name, free, fixed_factor in (("a", a, b_factor), ("b", b, a_factor)):
        if fixed_factor == 1 << (lift - 1) and (found := _free_scaling(name, free, lift)):
            return found
    return both


def _free_scaling(name: str, scale: Scale, lift: int) -> OperandScaling | None:
    multiplier, shift, rounding = scale.multiplier, scale.shift - scale.lift, scale.rounding
    if shift < 0:
        multiplier, shift = multiplier << -shift, 0
    if scale.lift != lift and rounding is Rounding.DOUBLE:
        # Where the second rounding falls depends on the lift.
        if scale.shift > 31 and scale.whole_factor is None:
            return None
        rounding = Rounding.NATURAL
    if scale.whole_factor is not None or (rounding is Rounding.NATURAL and shift + lift <= 31):
        rounding = Rounding.DOUBLE
    if rounding in (Rounding.AWAY, Rounding.FLOOR) or not 0 <= multiplier < 1 << 32 or shift > 63:
        return None
    return OperandScaling(name, multiplier, shift, rounding)
