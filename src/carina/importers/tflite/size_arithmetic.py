"""Operators with no form on an NPU that converters apply to shapes. They are worked out if their inputs are known."""

from collections.abc import Callable
from typing import Final

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.importers.tflite.arithmetic import aligned
from carina.importers.tflite.call import Call
from carina.importers.tflite.movement import expect_shape
from carina.numerics.types import INT32, INT64, Array


def steps_of(call: Call) -> range:
    """The values of a RANGE."""
    call.require_type(call.input(), INT32, INT64)
    start, stop, step = (call.integers(slot, 1)[0] for slot in range(3))
    if not step or abs(stop - start) >= 1 << 62:
        raise call.invalid(f"counts from {start} to {stop} in steps of {step}")
    return range(start, stop, step)


def _range(call: Call) -> Array:
    steps = steps_of(call)
    expect_shape(call, [len(steps)])
    return np.arange(steps.start, steps.stop, steps.step)


def _product(call: Call) -> Array:
    x = call.data(0)
    return np.asarray(x.prod(tuple({call.axis(axis, x.ndim) for axis in call.integers(1)})) if x.ndim else x)


def _floored(call: Call) -> Array:
    a, b = (call.data(slot) for slot in range(2))
    expect_shape(call, aligned(call, call.input(0), call.input(1))[0])
    if not b.all():
        raise call.invalid("divides by zero")
    return np.asarray(a // b if call.operator.kind == "FLOOR_DIV" else a % b)


KINDS: Final[dict[str, Callable[[Call], Array]]] = {
    "FLOOR_DIV": _floored,
    "FLOOR_MOD": _floored,
    "RANGE": _range,
    "REDUCE_PROD": _product,
}


def worked_out(call: Call) -> Value | None:
    operator, scope = call.operator, call.scope
    if operator.kind not in KINDS or operator.is_custom or len(operator.outputs) != 1:
        return None
    inputs, y = [scope.value(number) for number in operator.inputs if number >= 0], call.output().value
    if any(x.data is None or not x.size for x in inputs) or not y.size:
        return None
    if any(value.dtype not in (INT32, INT64) for value in (*inputs, y)):
        return None
    return constant(np.atleast_1d(KINDS[operator.kind](call)).astype(y.dtype))
