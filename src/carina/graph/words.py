"""Fixed-point sequences written as expressions on int32 tensors. Each operator is one operation that every NPU has."""

from dataclasses import replace
from typing import TypeAlias

from carina.graph.build import GraphBuilder, constant
from carina.graph.evaluate import evaluate_op
from carina.graph.ir import Op, Origin, Value
from carina.graph.ops import BinaryKind, Fold, Unary, UnaryKind
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT32, Array, DType

Term: TypeAlias = "Word | int"


class Word:
    """An int32 tensor. Results saturate, right shifts round to nearest with ties up, and constants fold at once."""

    def __init__(self, builder: GraphBuilder, value: Value) -> None:
        self.builder, self.value = builder, value

    @staticmethod
    def widened(builder: GraphBuilder, value: Value, zero: int = 0) -> "Word":
        return Word(builder, value)._made(builder.rescale(value, INT32, zero=zero))

    @staticmethod
    def known(data: Array) -> "Word":
        """For working out a table: whatever follows from it is known too."""
        return Word(GraphBuilder(Origin(0, 0, "", "")), constant(data.astype(INT32)))

    @property
    def data(self) -> Array:
        assert self.value.data is not None
        return self.value.data

    def _made(self, value: Value) -> "Word":
        """Folds the last node if it can."""
        op = self.builder.nodes[-1]
        arrays = [operand.data for operand in op.inputs if operand.data is not None]
        if isinstance(op, Op) and len(arrays) == len(op.inputs):
            self.builder.nodes.pop()
            value = constant(evaluate_op(op, arrays))
        return Word(self.builder, value)

    def _apply(self, kind: BinaryKind, a: Term, b: Term, shift: int = 0) -> "Word":
        first, second = (term.value if isinstance(term, Word) else term for term in (a, b))
        stage = Stage.of(INT32, Scale(1, shift, Rounding.NATURAL))
        return self._made(self.builder.binary(kind, first, second, INT32, stage))

    def plus(self, other: Term, shift: int = 0) -> "Word":
        """The sum, shifted before it saturates."""
        return self._apply(BinaryKind.ADD, self, other, shift)

    def times(self, other: Term, shift: int = 0) -> "Word":
        """The whole product, shifted before it saturates."""
        return self._apply(BinaryKind.MUL, self, other, shift)

    def __add__(self, other: Term) -> "Word":
        return self.plus(other)

    def __mul__(self, other: Term) -> "Word":
        return self.times(other)

    def __sub__(self, other: Term) -> "Word":
        return self._apply(BinaryKind.SUB, self, other)

    def __rsub__(self, other: int) -> "Word":
        return self._apply(BinaryKind.SUB, other, self)

    def __lshift__(self, amount: "Word") -> "Word":
        """Must not overflow. To saturate, multiply by a power of two."""
        return self._apply(BinaryKind.SHIFT_LEFT, self, amount)

    def __rlshift__(self, other: int) -> "Word":
        return self._apply(BinaryKind.SHIFT_LEFT, other, self)

    def __rshift__(self, amount: Term) -> "Word":
        return self._apply(BinaryKind.SHIFT_RIGHT, self, amount)

    def at_least(self, other: Term) -> "Word":
        return self._apply(BinaryKind.MAX, self, other)

    def at_most(self, other: Term) -> "Word":
        return self._apply(BinaryKind.MIN, self, other)

    def sign(self) -> "Word":
        return self.at_least(-1).at_most(1)

    def floored(self, shift: int) -> "Word":
        """A right shift that rounds down."""
        return self.plus(-(1 << shift - 1), shift)

    def shifted_away(self, amount: Term) -> "Word":
        """A right shift that rounds ties away from zero."""
        nudge = (0 - amount).at_least(-1) if isinstance(amount, Word) else -min(amount, 1)
        return self + self.at_most(0).at_least(nudge) >> amount

    def _unary(self, kind: UnaryKind) -> "Word":
        return self._made(self.builder.add(Unary, self.value.shape, INT32, kind, self.value, 0, Stage.of(INT32)))

    def __abs__(self) -> "Word":
        return self._unary(UnaryKind.ABS)

    def leading_zeros(self) -> "Word":
        return self._unary(UnaryKind.CLZ)

    def total(self) -> "Word":
        """The sum along the last axis."""
        return self._made(self.builder.reduce(Fold.SUM, self.value, [-1], INT32))

    def within(self, low: int, high: int) -> "Word":
        """Promises the range of what was just computed, so that an NPU whose results wrap need not guard it."""
        nodes = self.builder.nodes
        if (
            self.value.data is not None
            or not nodes
            or not isinstance(op := nodes[-1], Op)
            or op.result is not self.value
        ):
            return self
        nodes[-1] = replace(op, result=(value := replace(self.value, bounds=(low, high))))
        return Word(self.builder, value)

    def reshaped(self, *shape: int) -> "Word":
        return Word(self.builder, self.builder.reshape(self.value, shape))

    def stored(self, dtype: DType, stage: Stage | None = None) -> Value:
        return self._made(self.builder.rescale(self.value, dtype, stage)).value


def inverse(half: Word, bits: int = 31) -> Word:
    """1 / half with two integer bits, for fractions of `bits` bits from 1/2 to 1, by gemmlowp's three Newton steps."""
    is_normal = half.value.bounds is not None and half.value.bounds[0] >= 1 << bits - 1
    estimate: Word = half.times(round(-8 / 17 * 2**bits), bits) + round(12 / 17 * 2**bits)
    for _ in range(3):
        error: Word = (1 << bits - 2) - half.times(estimate, bits)
        if is_normal:
            error = error.within(-(1 << bits - 6), 1 << bits - 6)  # The first guess is within 1/17.
        estimate += estimate.times(error, bits) * 4
    return estimate.within(0, 1 << bits - 1) if is_normal else estimate
