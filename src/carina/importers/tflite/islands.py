"""Float operators between a DEQUANTIZE and a QUANTIZE, which together are a function of integer tensors."""

import math
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from carina.errors import Refusal
from carina.graph.ir import Value
from carina.graph.ops import Select
from carina.importers.tflite.activations import RELU_BOUNDS, gelu_of, sigmoid
from carina.importers.tflite.arithmetic import aligned
from carina.importers.tflite.call import BYTES, QUANTISED, RULES, Call, Operand
from carina.importers.tflite.multipliers import FUSED_BOUNDS, nearest_each
from carina.importers.tflite.products import as_product
from carina.importers.tflite.tables import F32, Function, every_value, in_single, reals_of, stored
from carina.numerics.types import BOOL, Array, value_range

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
    "ZEROS_LIKE": np.zeros_like,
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
ELEMENTWISE: Final = ("CAST", *_UNARY, *RELU_BOUNDS, "LEAKY_RELU", "GELU", *_BINARY)
_SELECTIONS: Final = ("SELECT", "SELECT_V2")
KINDS: Final = (*ELEMENTWISE, *_SELECTIONS, *_MOVEMENTS)


class Island(NamedTuple):
    """A float tensor, as its value for each value of one integer tensor, or of two."""

    source: Value
    reals: Array  # An axis for each source.
    second: Value | None = None  # If it is of bool, it selects between two functions of `source`.

    @property
    def size(self) -> int:
        return math.prod(np.broadcast_shapes(self.source.shape, (self.second or self.source).shape))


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
        if operator.kind not in ("DEQUANTIZE", "CAST") and self.known.keys().isdisjoint(operator.inputs):
            return False
        try:
            islands = self._results(call)
        except Refusal:
            return False
        if [island.size for island in islands] != [call.scope.value(n).size for n in operator.outputs]:
            return False
        self.known.update(zip(operator.outputs, islands))
        return True

    def _results(self, call: Call) -> list[Island]:
        kind, inputs = call.operator.kind, call.operator.inputs
        if kind == "DEQUANTIZE":
            return [Island(call.input().value, reals_of(call.quantised()))] if call.input().dtype in QUANTISED else []
        if kind == "CAST" and (x := call.input()).dtype in QUANTISED:
            return [Island(x.value, every_value(x.dtype).astype(F32))]
        islands = [self.known[number] for number in inputs if number in self.known]
        if not islands:
            return []
        source, reals, second = islands[0]
        if kind in _MOVEMENTS and not second and call.has(slot := RULES[kind].slot) and inputs[slot] in self.known:
            moved = RULES[kind].translate(_Moving(call, inputs[slot], source))
            return [Island(value, reals) for value in ([moved] if isinstance(moved, Value) else moved)]
        if kind in _SELECTIONS:
            return self._selected(call, source)
        arguments = [each for number in inputs if (each := self._reals(call, number)) is not None]
        if len(arguments) < len(inputs):
            return []
        if len(islands) == 2 and (islands[1].source is not source or islands[1].second is not second):
            if any(island.reals.shape != (256,) for island in islands):
                return []
            operands = [_Moving(call, inputs[slot], islands[slot].source).input(slot) for slot in range(2)]
            (source, second), arguments = aligned(call, *operands)[1], [reals[:, None], islands[1].reals]
        applied = _applied(call, arguments)
        return [] if applied is None else [Island(source, applied, second)]

    def _selected(self, call: Call, source: Value) -> list[Island]:
        """A choice between two functions of one tensor, element by element."""
        mask, sides = call.input(0), call.operator.inputs[:0:-1]
        if len(sides) != 2 or mask.dtype != BOOL or mask.shape != source.shape:
            return []
        if any(side.source is not source or side.second for number in sides if (side := self.known.get(number))):
            return []
        choices = [each for number in sides if (each := self._reals(call, number)) is not None]
        if len(choices) < 2 or call.output().shape != source.shape:
            return []
        return [Island(source, np.stack(np.broadcast_arrays(*choices), 1), call.reshape(mask.value, source.shape))]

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
        if island is None or len(call.operator.outputs) != 1 or island.size != call.output().value.size:
            return None
        y = call.quantised_output(*QUANTISED)
        steps = nearest_each(island.reals / F32(y.scale))
        table = stored(steps + y.zero, y.dtype)
        # C leaves these conversions undefined, and TFLite on x86 gives one extreme for them all. The Cortex-M
        # saturates an overflow, so a table can stand in only where that comes to the same.
        undefined, extreme = ~(np.abs(steps) < 2**31), value_range(y.dtype)[y.zero < 0]
        if (undefined & ~np.isnan(steps) & (table != extreme)).any():
            return None
        table[undefined] = extreme
        if island.second and island.second.dtype == BOOL:
            false, true = (call.lookup(island.source, column.copy()) for column in table.T)
            return call.reshape(call.add(Select, true.shape, y.dtype, island.second, true, false), y.shape)
        if island.second:
            product = as_product(call, island.source, island.second, table, y.zero) if y.dtype in BYTES else None
            return product and call.reshape(product, y.shape)
        x = call.reshape(island.source, y.shape or (1,))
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
