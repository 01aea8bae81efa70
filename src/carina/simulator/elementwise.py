"""What the elementwise operations compute."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final, TypeAlias

import numpy as np

from carina.numerics.elementwise import Combination, Function, Operand
from carina.numerics.fixed_point import apply_stage, finish, leading_zeros, shift_left, shift_right
from carina.numerics.scaling import UNIT, Stage
from carina.numerics.stage_loops import Finisher
from carina.numerics.types import INT32, INT64, Array, DType
from carina.program.arithmetic import UNARY, Arithmetic, Operation
from carina.simulator.output_stage import OutputStage

Elementwise: TypeAlias = Callable[[Array, Array | None], Array]  # From the inputs to the stage's result.


def _comparison(compare: Function) -> Function:
    return lambda a, b: -compare(a, b).view(np.int8)


def _divide(a: Array, b: Array) -> Array:
    """Toward zero. What the hardware makes of a divisor of 0 is not known."""
    return np.asarray(np.abs(a) // np.maximum(np.abs(b), 1) * np.sign(a) * np.sign(b))


_UNARY: Final[dict[Operation, Callable[[Array], Array]]] = {
    Operation.ABS: np.abs,
    Operation.CLZ: leading_zeros,
    Operation.NOT: np.invert,
}
_BINARY: Final[dict[Operation, Function]] = {
    Operation.MUL: np.multiply,
    Operation.ADD: np.add,
    Operation.SUB: np.subtract,
    Operation.MIN: np.minimum,
    Operation.MAX: np.maximum,
    Operation.SHIFT_LEFT: shift_left,
    Operation.DIVIDE: _divide,
    Operation.EQUAL: _comparison(np.equal),
    Operation.NOT_EQUAL: _comparison(np.not_equal),
    Operation.GREATER_EQUAL: _comparison(np.greater_equal),
    Operation.GREATER: _comparison(np.greater),
    Operation.AND: np.bitwise_and,
    Operation.OR: np.bitwise_or,
    Operation.XOR: np.bitwise_xor,
    Operation.AND_NOT: lambda a, b: a & ~b,
}


def prepare_elementwise(operation: Operation, arithmetic: Arithmetic, dtype: DType, output: OutputStage) -> Elementwise:
    if operation is Operation.LEAKY_RELU:
        return _leaky_relu(arithmetic, dtype, output)
    if operation in UNARY:
        read = Operand(dtype, arithmetic.input_zero, arithmetic.a_scale).reader(INT64)
        finisher, function = Finisher(output.stage, output.bias), _UNARY[operation]
        return lambda x, _: finish(finisher, function(read(x)), output.dtype)

    scalar = None if arithmetic.scalar is None else np.full((1, 1, 1), arithmetic.scalar, INT32)
    operands = [(dtype, arithmetic.input_zero), (dtype, arithmetic.input2_zero)]
    if scalar is not None:
        fitted = scalar.astype(dtype)
        scalar = fitted if fitted.item() == arithmetic.scalar else scalar
        operands[1] = scalar.dtype, arithmetic.input2_zero
    a, b = reversed(operands) if arithmetic.swap else operands
    combine = Combination(
        _function(operation, arithmetic, dtype),
        Operand(*a, arithmetic.a_scale),
        Operand(*b, arithmetic.b_scale),
        output.stage,
        output.dtype,
    )

    def run(x: Array, second: Array | None) -> Array:
        other = scalar if second is None else second
        assert other is not None
        return combine(other, x) if arithmetic.swap else combine(x, other)

    return run


def _function(operation: Operation, arithmetic: Arithmetic, dtype: DType) -> Function:
    if operation is Operation.SHIFT_RIGHT:
        return lambda a, b: shift_right(a, b, arithmetic.rounding)
    if operation is Operation.SHIFT_RIGHT_LOGICAL:
        return lambda a, b: (a & ((1 << 8 * dtype.itemsize) - 1)) >> np.clip(b, 0, 63)
    return _BINARY[operation]


def _leaky_relu(arithmetic: Arithmetic, dtype: DType, output: OutputStage) -> Elementwise:
    zero, unit = arithmetic.input_zero, Stage.of(INT64, UNIT)
    read_positive = Operand(dtype, zero, arithmetic.a_scale).reader(INT64)
    unscaled = replace(output.stage, multipliers=unit.multipliers, shifts=unit.shifts)
    return lambda x, _: np.where(
        x.astype(INT64) >= zero,
        apply_stage(read_positive(x), unscaled, output.dtype),
        apply_stage(x, output.stage, output.dtype, zero),
    )
