"""What a rule sees of one source operator, and the table of rules."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, Final, NamedTuple

from carina.errors import InvalidModel, Limit, Refusal
from carina.formats.tflite import Operator, Subgraph, Tensor
from carina.graph.build import GraphBuilder
from carina.graph.ir import Op, Origin, State, Value
from carina.importers.tflite.limits import CONSTANT, ELEMENT_TYPE, ONE_SCALE
from carina.numerics.types import BOOL, INT8, INT16, INT32, INT64, UINT8, Array, DType, Shape, value_range

BYTES: Final = (INT8, UINT8)
QUANTISED: Final = (INT8, UINT8, INT16)
NUMBERS: Final = (*QUANTISED, INT32)
ANY_TYPE: Final = (*NUMBERS, INT64, BOOL)


class Operand(NamedTuple):
    value: Value  # A scalar has the shape [1] here.
    tensor: Tensor
    scale: float  # 0 if it has no quantisation.
    zero: int

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype


class Leanness(IntEnum):
    """Which form an operator takes, if it has several."""

    FASTEST = 0
    LEAN = 1
    ROW_BY_ROW = 2  # A recurrent layer also takes its batch a row at a time, which is several times slower.


class Scope:
    """What is known of one subgraph so far."""

    def __init__(self, subgraph: Subgraph, lean: Leanness) -> None:
        self.subgraph, self.lean = subgraph, lean
        self.values: dict[int, Value] = {}
        self.producers: dict[int, Call] = {}  # Of the tensors that rules have defined.
        self.weights: dict[tuple[int, str], Array] = {}  # So that operators that share a tensor share an array.

    def value(self, number: int) -> Value:
        if (value := self.values.get(number)) is None:
            tensor = self.subgraph.tensors[number]
            data = None if tensor.is_variable else tensor.data
            value = self.values[number] = Value(tensor.shape, tensor.dtype, tensor.name, data, number)
        return value


class Call(GraphBuilder):
    """One source operator, and the nodes built for it. A refusal discards them."""

    def __init__(self, scope: Scope, operator: Operator, origin: Origin) -> None:
        super().__init__(origin)
        self.scope, self.operator = scope, operator
        self.states: list[State] = []  # Its variables, or what stands in for them.

    def invalid(self, problem: str) -> InvalidModel:
        where = f" in subgraph {self.origin.subgraph}" if self.origin.subgraph else ""
        return InvalidModel(f"{self.origin}{where}, {problem}")

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.operator.options, name, default)

    def has(self, slot: int) -> bool:
        return slot < len(self.operator.inputs) and self.operator.inputs[slot] >= 0

    def input(self, slot: int = 0, rank: int | None = None) -> Operand:
        if not self.has(slot):
            raise self.invalid(f"lacks input {slot}")
        operand = self.operand(self.operator.inputs[slot])
        if rank is not None and len(operand.shape) != rank:
            raise self.invalid(f"needs {rank} dimensions in {describe(operand.tensor)}")
        return operand if operand.shape else operand._replace(value=self.reshape(operand.value, (1,)))

    def state(self, slot: int, size: int) -> Operand:
        """A variable that the operator reads, and then writes with `update`."""
        state = self.quantised(slot)
        if not state.tensor.is_variable or state.value.size != size:
            raise self.invalid(f"needs a variable of {size:,} elements in {describe(state.tensor)}")
        return state

    def update(self, slot: int, value: Value) -> None:
        state = self.operand(self.operator.inputs[slot])
        self.states.append(State(state.value, self.reshape(value, state.shape), reset_value(state.tensor)))

    def output(self, slot: int = 0) -> Operand:
        return self.operand(self.operator.outputs[slot])

    def operand(self, number: int) -> Operand:
        tensor, value = self.scope.subgraph.tensors[number], self.scope.value(number)
        if (quantisation := tensor.quantisation) is None:
            return Operand(value, tensor, 0.0, 0)
        return Operand(value, tensor, quantisation.scales.item(0), quantisation.zero_points.item(0))

    def quantised(self, slot: int = 0, rank: int | None = None) -> Operand:
        return with_one_scale(self.input(slot, rank))

    def quantised_output(self, *types: DType) -> Operand:
        y = self.output()
        self.require_type(y, *types)
        if not y.scale:
            raise ONE_SCALE.refusal(f"{describe(y.tensor)} has no scale")
        return with_one_scale(y)

    def require_type(self, operand: Operand, *types: DType) -> None:
        if operand.dtype not in types:
            wanted = " or ".join(dtype.name for dtype in types)
            raise ELEMENT_TYPE.refusal(f"{describe(operand.tensor)} would have to be {wanted}")

    def data(self, slot: int, rank: int | None = None) -> Array:
        """The values of an input that has to be a constant."""
        operand = self.input(slot, rank)
        if operand.value.data is None:
            raise CONSTANT.refusal(f"{describe(operand.tensor)} is computed at run time")
        return operand.value.data.reshape(operand.shape)

    def integers(self, slot: int, count: int | None = None) -> list[int]:
        values: list[int] = self.data(slot).astype(INT64).ravel().tolist()
        if count is not None and len(values) != count:
            raise self.invalid(f"needs {count} numbers in {describe(self.input(slot).tensor)}")
        return values

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.invalid(f"names axis {axis} of a tensor with {rank} dimensions")
        return axis % rank

    def producer(self, slot: int, *kinds: str) -> "Call | None":
        """The imported operator that makes an input, if it is of one of these kinds."""
        call = self.scope.producers.get(self.operator.inputs[slot])
        return call if call and call.operator.kind in kinds else None

    def last(self) -> Op | None:
        return self.nodes[-1] if self.nodes and isinstance(self.nodes[-1], Op) else None


def describe(tensor: Tensor) -> str:
    return f"{tensor.name!r} ({tensor.type.lower()} {list(tensor.shape)})"


def reset_value(tensor: Tensor) -> int:
    """What TFLite Micro fills a variable with."""
    zero: int = tensor.quantisation.zero_points.item(0) if tensor.quantisation and tensor.dtype == INT8 else 0
    return max(-128, min(127, zero))


def with_one_scale(operand: Operand) -> Operand:
    quantisation = operand.tensor.quantisation
    low, high = value_range(operand.dtype)
    if quantisation is None or len(quantisation.scales) > 1:
        count = len(quantisation.scales) if quantisation else "no"
        raise ONE_SCALE.refusal(f"{describe(operand.tensor)} has {count} scales")
    if not low <= operand.zero <= high:
        raise ONE_SCALE.refusal(f"{describe(operand.tensor)} has the zero point {operand.zero}")
    return operand


Translate = Callable[[Call], Value | Sequence[Value]]


class Rule(NamedTuple):
    """`translate` returns a Value for each output; axes of size 1 may differ from the output's.

    Its docstring is the operator's note in the manual.
    """

    translate: Translate
    types: tuple[DType, ...]  # Of the input in `slot`.
    slot: int
    limits: tuple[Limit, ...]  # Those that are particular to it.

    def refusal(self, call: Call) -> Refusal | None:
        if not call.has(self.slot):
            raise call.invalid(f"lacks input {self.slot}")
        tensor = call.scope.subgraph.tensors[call.operator.inputs[self.slot]]
        if tensor.dtype in self.types:
            return None
        return ELEMENT_TYPE.refusal(f"it reads {describe(tensor)}")


RULES: Final[dict[str, Rule]] = {}


def imports(
    *kinds: str, types: tuple[DType, ...], slot: int = 0, limits: tuple[Limit, ...] = ()
) -> Callable[[Translate], Translate]:
    def register(translate: Translate) -> Translate:
        RULES.update(dict.fromkeys(kinds, Rule(translate, types, slot, limits)))
        return translate

    return register
