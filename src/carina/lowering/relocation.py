"""The map from one whole buffer to a strided place in another, and what it makes of the buffer's views."""

import math
from typing import NamedTuple

from carina.kernels.ir import Buffer, Strided, View
from carina.lowering.strided import Run, as_strided, as_view, coalesce, has_adjacent_channels, runs_forward
from carina.lowering.tiling import turned_forward


class Relocation(NamedTuple):
    """A byte offset in the old buffer is a number with one digit for each run; each digit has a new stride."""

    target: Buffer
    offset: int
    digits: list[Run]  # The radix, the old stride and the new one. The last counts the bytes of an element.

    @staticmethod
    def between(source: Strided, target: Strided) -> "Relocation | None":
        """None unless `source` holds each element of its buffer once."""
        item = source.dtype.itemsize
        if math.prod(source.shape) * item != source.buffer.size_bytes:
            return None
        target, source = turned_forward((target, source))
        runs = sorted(zip(source.shape, source.strides, target.strides), key=lambda run: -run[1])
        digits = coalesce([*runs, (item, 1, 1)])
        expected = 1
        for size, stride, _ in reversed(digits):
            if stride != expected:
                return None
            expected *= size
        return Relocation(target.buffer, target.offset, digits)

    @property
    def run_bytes(self) -> int:
        """How many bytes stay together."""
        return self.digits[-1][0] if self.digits and self.digits[-1][2] == 1 else 1

    def strided(self, x: Strided) -> Strided | None:
        """None if a step along one of its axes would carry from one digit into the next."""
        digits = self.digits
        if len(digits) <= 1 and (not digits or digits[0][2] == 1):
            return Strided(self.target, x.shape, x.dtype, x.offset + self.offset, x.strides)
        start = [x.offset // old % radix for radix, old, _ in digits]
        low, high = start.copy(), start.copy()
        high[-1] += x.dtype.itemsize - 1
        if x.dtype.itemsize > 1 and digits[-1][2] != 1:
            return None
        strides = []
        for size, stride in zip(x.shape, x.strides):
            moved = 0
            if size > 1:
                sign, ends = (1, high) if stride > 0 else (-1, low)
                for index, (radix, old, new) in enumerate(digits):
                    step = sign * (abs(stride) // old % radix)
                    ends[index] += (size - 1) * step
                    moved += step * new
            strides.append(moved)
        if min(low) < 0 or any(end >= digit[0] for end, digit in zip(high, digits)):
            return None
        offset = self.offset + sum(value * digit[2] for value, digit in zip(start, digits))
        return Strided(self.target, x.shape, x.dtype, offset, tuple(strides))

    def view(self, view: View, may_reverse: bool) -> View | None:
        x = self.strided(as_strided(view))
        return as_view(x) if x and has_adjacent_channels(x) and (may_reverse or runs_forward(x)) else None

    def splitting(self, x: Strided, other: Strided) -> tuple[Strided, Strided] | None:
        """For one side of a Copy, which may take more axes: `x` moved, and `other` in the same new shape."""
        runs: list[Run] = []
        for size, stride, partner in zip(x.shape, x.strides, other.strides):
            inner: list[Run] = []
            for _, old, _ in reversed(self.digits):
                steps, rest = divmod(old, abs(stride) or old)
                if not rest and 1 < steps < size and size % steps == 0:
                    inner.insert(0, (steps, stride, partner))
                    size, stride, partner = size // steps, stride * steps, partner * steps
            runs += [(size, stride, partner), *inner]
        shape, strides, partners = tuple(zip(*runs)) or ((), (), ())
        moved = self.strided(x._replace(shape=shape, strides=strides))
        return moved and (moved, other._replace(shape=shape, strides=partners))
