"""The geometry of a sliding window."""

from typing import Final, NamedTuple


class Axis(NamedTuple):
    """Output position o and tap t look at input position o * stride + t * dilation - before."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # Padding. It adds nothing to a sum or a count, and never wins a maximum.
    after: int = 0  # Exactly the overhang of the last window, or 0 if it has none.

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def reach(self, outputs: int) -> int:
        """Input positions, padding left out, that lie under `outputs` windows."""
        return (outputs - 1) * self.stride + self.extent - self.before - self.after

    def fitted(self, inputs: int, outputs: int) -> "Axis":
        """This axis with `after` set to suit the given sizes."""
        return self._replace(after=max(0, (outputs - 1) * self.stride + self.extent - self.before - inputs))


class Window(NamedTuple):
    rows: Axis = Axis()
    columns: Axis = Axis()

    @property
    def is_padded(self) -> bool:
        return bool(self.rows.before or self.rows.after or self.columns.before or self.columns.after)


POINT: Final = Window()
