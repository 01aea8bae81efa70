"""A scale as the three scale registers hold it."""

from typing import Final, NamedTuple

from carina.numerics.scaling import Rounding, Scale

MULTIPLIER_BITS: Final = 31


class ScaleFields(NamedTuple):
    multiplier: int
    shift: int
    lift: int  # It only moves the second rounding of DOUBLE: the multiplier and shift already include it.
    rounding: Rounding

    @property
    def scale(self) -> Scale:
        lift = self.lift if self.rounding is Rounding.DOUBLE and self.shift else 0
        return Scale(self.multiplier, self.shift + lift, self.rounding, lift)


def scale_fields(scale: Scale) -> ScaleFields | None:
    """Fields that compute exactly this scale, however it is written; None if there are none."""
    multiplier, shift, lift = scale.multiplier, scale.shift - scale.lift, scale.lift
    if shift < 0:
        multiplier, shift = multiplier << -shift, 0
    excess = max(0, multiplier.bit_length() - MULTIPLIER_BITS)
    if multiplier < 0 or excess > shift or multiplier % (1 << excess):
        return None
    multiplier, shift, lift = multiplier >> excess, shift - excess, lift + excess
    if scale.rounding is not Rounding.DOUBLE or scale.shift <= 31 or not shift:
        lift = 0
    return ScaleFields(multiplier, shift, lift, scale.rounding) if shift <= 63 and lift <= 30 else None


def operand_fields(scale: Scale) -> ScaleFields | None:
    """An operand's register has only the first two roundings."""
    if scale.whole_factor is not None:
        scale = scale._replace(rounding=Rounding.DOUBLE)
    return scale_fields(scale) if scale.rounding in (Rounding.DOUBLE, Rounding.NATURAL) else None
