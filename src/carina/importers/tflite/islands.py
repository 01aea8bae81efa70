"""Float operators between a DEQUANTIZE and a QUANTIZE, which together are a function of one integer tensor."""

from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from carina.errors import Refusal
from carina.graph.ir import Value
from carina.importers.tflite.activations import RELU_BOUNDS, gelu_of, sigmoid
from carina.importers.tflite.call import QUANTISED, RULES, Call, Operand
from carina.importers.tflite.multipliers import FUSED_BOUNDS, nearest_each
from carina.importers.tflite.tables import F32, Function, every_value, in_single, reals_of, stored
from carina.numerics.types import Array

_UNARY: Final[dict[str, Function]] = {
    "ABS": np.abs,
    "NEG": np.negative,
    "SQUARE": np.square,
    "SQRT": np.sqrt,
    "RSQRT": lambda x: F32(1) / np.sqrt(x),
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
    "SIGN": np.sign,
    "EXP": in_single("exp"),
    "LOG": in_single("log"),
    "SIN": in_single("sin"),
    "COS": in_single("cos"),
    "TANH": in_single("tanh"),
    "ELU": lambda x: np.where(x < 0, in_single("expm1")(x), x),
    "LOGISTIC": lambda x: np.where(x < -9, in_single("exp")(x), np.where(x > F32(16.619047), F32(1), sigmoid(x))),
    "HARD_SWISH": lambda x: x * np.clip(x + F32(3), 0, 6) / F32(6),
}
_BINARY: Final[dict[str, Callable[[Array, Array], Array]]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b),
    "POW": lambda a, b: np.power(a.astype(np.float64), b).astype(F32),
    "FLOOR_DIV": lambda a, b: np.floor(a.astype(np.float64) / b).astype(F32),
    "PRELU": lambda a, b: np.where(a >= 0, a, a * b),
}
# These move the elements of one tensor, and add none.
_MOVEMENTS: Final = (
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "REVERSE_V2", "MIRROR_PAD", "TILE"),
    *("BROADCAST_TO", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "GATHER", "GATHER_ND", "BATCH_TO_SPACE_ND"),
    *("RESIZE_NEAREST_NEIGHBOR", "SPLIT", "SPLIT_V", "UNPACK"),
)
KINDS: Final = (*_UNARY, *RELU_BOUNDS, "LEAKY_RELU", "GELU", *_BINARY, *_MOVEMENTS)


class Island(NamedTuple):
    """A float tensor, as its value for each value of an integer one."""

    source: Value
    reals: Array


class _Moving(Call):
    """Gives a rule the integers behind the float tensor that it moves."""

    def __init__(self, call: Call, number: int, source: Value) -> None:
        super().__init__(call.scope, call.operator, call.origin)
        self.nodes, self.number, self.source = call.nodes, number, source

    def operand(self, number: int) -> Operand:
        operand = super().operand(number)
        if number != self.number:
            return operand
        tensor = operand.tensor._replace(dtype=self.source.dtype)
        return operand._replace(value=self.reshape(self.source, tensor.shape), tensor=tensor)


class Islands:
    def __init__(self) -> None:
        self.known: dict[int, Island] = {}

    def extend(self, call: Call) -> bool:
        """Notes the results of a float operator, if they are islands."""
        operator, tensors = call.operator, call.scope.subgraph.tensors
        if not operator.inputs or not operator.outputs or any(tensors[n].dtype != F32 for n in operator.outputs):
            return False
        if operator.kind != "DEQUANTIZE" and self.known.keys().isdisjoint(operator.inputs):
            return False
        try:
            islands = self._results(call)
        except Refusal:
            return False
        if [island.source.size for island in islands] != [call.scope.value(n).size for n in operator.outputs]:
            return False
        self.known.update(zip(operator.outputs, islands))
        return True

    def _results(self, call: Call) -> list[Island]:
        kind, inputs = call.operator.kind, call.operator.inputs
        if kind == "DEQUANTIZE":
            return [Island(call.input().value, reals_of(call.quantised()))] if call.input().dtype in QUANTISED else []
        if kind in _MOVEMENTS and call.has(slot := RULES[kind].slot) and (island := self.known.get(inputs[slot])):
            moved = RULES[kind].translate(_Moving(call, inputs[slot], island.source))
            return [Island(value, island.reals) for value in ([moved] if isinstance(moved, Value) else moved)]
        sources = [self.known[number].source for number in inputs if number in self.known]
        arguments = [reals for number in inputs if (reals := self._reals(call, number)) is not None]
        if len(arguments) < len(inputs) or any(source is not sources[0] for source in sources):
            return []
        reals = _applied(call, arguments)
        return [] if reals is None else [Island(sources[0], reals)]

    def _reals(self, call: Call, number: int) -> Array | None:
        """An island, or a constant of one value."""
        if number in self.known:
            return self.known[number].reals
        data = call.scope.value(number).data if number >= 0 else None
        if data is None or data.dtype != F32 or not data.size or (data != data.flat[0]).any():
            return None
        return data.ravel()[:1]

    def close(self, call: Call) -> Value | None:
        """A QUANTIZE of an island."""
        island = self.known.get(call.operator.inputs[0]) if call.has(0) else None
        if island is None or len(call.operator.outputs) != 1 or island.source.size != call.output().value.size:
            return None
        y = call.quantised_output(*QUANTISED)
        steps = nearest_each(island.reals / F32(y.scale))
        table, x = stored(steps + y.zero, y.dtype), call.reshape(island.source, y.shape or (1,))
        return x if x.dtype == y.dtype and np.array_equal(table, every_value(x.dtype)) else call.lookup(x, table)


def _applied(call: Call, arguments: list[Array]) -> Array | None:
    kind, x = call.operator.kind, arguments[0]
    if len(arguments) == 2 and kind in _BINARY:
        bounds = FUSED_BOUNDS.get(call.option("fusedActivationFunction"))
        return None if bounds is None else _clamped(_BINARY[kind](*arguments), *bounds)
    if len(arguments) > 1:
        return None
    if kind in RELU_BOUNDS:
        return _clamped(x, *RELU_BOUNDS[kind])
    if kind == "LEAKY_RELU":
        return np.where(x > 0, x, x * F32(call.option("alpha")))
    if kind == "GELU":
        return gelu_of(x, call.option("approximate"))
    return _UNARY[kind](x) if kind in _UNARY else None


def _clamped(x: Array, low: float | None, high: float | None) -> Array:
    return np.clip(x, F32(-np.inf if low is None else low), F32(np.inf if high is None else high))
