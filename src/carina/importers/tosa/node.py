"""One TOSA operator being imported, and the table of rules."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from carina.errors import InvalidModel, Unsupported
from carina.formats.tosa import DTYPES, Operator, Tensor
from carina.graph.build import GraphBuilder, constant
from carina.graph.ir import Origin, Value
from carina.graph.ops import Unary, UnaryKind
from carina.numerics.scaling import Stage
from carina.numerics.types import Array, DType, Shape

Arrays: TypeAlias = dict[tuple[Shape, DType, bytes], Array]


class Node(GraphBuilder):
    """TOSA's integers have no sign. A tensor's Value has the one it was made with, and `input` converts it."""

    def __init__(self, operator: Operator, origin: Origin, values: dict[str, Value], arrays: Arrays) -> None:
        super().__init__(origin)
        self.kind, self.inputs, self.attributes = operator.kind, operator.inputs, operator.attributes
        self.output = operator.outputs[0]
        self.shape = self.output.shape
        self._operator, self._values, self._arrays = operator, values, arrays

    def nested(self) -> "Node":
        """For the nodes of a Graph that the operator calls."""
        return Node(self._operator, self.origin, {}, self._arrays)

    @property
    def dtype(self) -> DType:
        return DTYPES[self.output.type]

    def input(self, slot: int = 0, unsigned: bool = False) -> Value:
        tensor = self.inputs[slot]
        return self.wrap(self._values[tensor.name], dtype_of(tensor, unsigned))

    def is_constant(self, slot: int) -> bool:
        return self._values[self.inputs[slot].name].data is not None

    def constant(self, slot: int, role: str, shape: Shape | None = None) -> Array:
        tensor = self.inputs[slot]
        self.require(shape in (None, tensor.shape), f"its {role} must have the shape {list(shape or ())}")
        if (data := self._values[tensor.name].data) is None:
            raise self.unsupported(
                f"its {role} {tensor.name!r} is not constant", f"make the {role} a constant when exporting the model"
            )
        return data.view(dtype_of(tensor))

    def shared(self, array: Array) -> Array:
        """One array for equal contents, which is how later levels know that unrolled steps have the same weights."""
        data = array.tobytes()
        key = array.shape, array.dtype, data
        return self._arrays.setdefault(key, np.frombuffer(data, array.dtype).reshape(array.shape))

    def sizes(self, slot: int, role: str, count: int) -> list[int]:
        sizes: list[int] = self.constant(slot, role, (count,)).tolist()
        return sizes

    def zero_point(self, slot: int, role: str) -> int:
        zero = int(self.constant(slot, f"{role} zero point", (1,))[0])
        self.require(not zero or self.inputs[slot].type == "int8", f"only int8 may have a {role} zero point")
        return zero

    def axis(self) -> int:
        axis: int = self.attributes["axis"]
        self.require(0 <= axis < len(self.inputs[0].shape), f"there is no axis {axis}")
        return axis

    def wrap(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if x.data is not None:
            return constant(x.data.astype(dtype), x.name)
        return self.add(Unary, x.shape, dtype, UnaryKind.WRAP, x, 0, Stage.of(dtype))

    def bounded(self, x: Value, count: int, role: str) -> Value:
        """TOSA leaves values outside 0..count-1 unpredictable. Clamped, they keep to what the NPU is known to do."""
        if x.data is None:
            return self.rescale(x, x.dtype, Stage.of(x.dtype, clamp=(0, count - 1)))
        self.require(0 <= x.data.min() <= x.data.max() < count, f"its {role} must lie in 0..{count - 1}")
        return x

    def require(self, holds: object, rule: str) -> None:
        if not holds:
            given = ", ".join(f"{tensor.type}{list(tensor.shape)}" for tensor in self.inputs[:8])
            raise InvalidModel(
                f"{self.origin} is not valid TOSA: {rule}",
                f"it takes {given or 'nothing'} and gives {self.output.type}{list(self.shape)}",
                help="correct the tool that wrote the graph",
            )

    def require_ranks(self, *ranks: int) -> None:
        for number, (tensor, rank) in enumerate(zip(self.inputs, ranks)):
            self.require(len(tensor.shape) == rank, f"input {number} must have rank {rank}")

    def require_shape(self, shape: Sequence[int]) -> None:
        if tuple(shape) != self.shape:
            self.require(False, f"its output must have the shape {list(shape)}")

    def unsupported(self, found: str, remedy: str) -> Unsupported:
        return Unsupported(f"{self.origin} cannot be compiled: {found}", help=remedy)


Importer: TypeAlias = Callable[[Node], Value]


class Rule(NamedTuple):
    importer: Importer
    signatures: frozenset[tuple[str, ...]]  # The types of the inputs, then of the output.


RULES: Final[dict[str, Rule]] = {}


def imports(kinds: str, *signatures: str, types: str = "-") -> Callable[[Importer], Importer]:
    """A signature reads like "T int8 T", where T stands for each of `types` in turn."""

    def register(importer: Importer) -> Importer:
        listed = frozenset(tuple(text.replace("T", each).split()) for text in signatures for each in types.split())
        RULES.update(dict.fromkeys(kinds.split(), Rule(importer, listed)))
        return importer

    return register


def dtype_of(tensor: Tensor, unsigned: bool = False) -> DType:
    dtype = DTYPES.get(tensor.type, np.dtype(np.int64))
    return np.dtype(f"u{dtype.itemsize}") if unsigned and dtype.kind == "i" else dtype


NUMBERS: Final = "int8 int16 int32"
ANY: Final = f"bool {NUMBERS}"
