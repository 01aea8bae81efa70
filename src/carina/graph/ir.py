"""Values, the base of all operations, and the Graph that holds them."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

from carina.errors import Refusal
from carina.numerics.types import Array, DType, Shape


class Origin(NamedTuple):
    """The source operator that a node came from."""

    subgraph: int
    position: int
    kind: str  # As the source format spells it, such as CONV_2D.
    name: str  # Of its first output.

    def __str__(self) -> str:
        return f"operator {self.position}, {self.kind} {self.name!r}"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value:
    """One tensor. A Value means the same numbers in every Graph that holds it.

    So a rewrite defines the same Value anew where the numbers are kept, and makes a new one where they are not.
    That lets a compile compare any Value that survives with the Graph as it was imported.
    """

    shape: Shape
    dtype: DType  # Float only where a Foreign operation is all that touches it.
    name: str = ""
    data: Array | None = None  # A constant has data of this shape and type, and no operation defines it.
    tensor: int | None = None  # Its number in the source subgraph.
    bounds: tuple[int, int] | None = None  # A promise that no element, even before saturating, lies outside these.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.name or '?'}: {self.dtype}{list(self.shape)}"


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """An operation with one result. Its fields are its whole meaning."""

    operands: ClassVar[tuple[str, ...]] = ("input",)  # The fields that hold a Value or a tuple of them.

    result: Value
    origin: Origin

    @property
    def inputs(self) -> tuple[Value, ...]:
        held = [getattr(self, name) for name in self.operands]
        return held[0] if type(held[0]) is tuple else tuple(held)

    @property
    def results(self) -> tuple[Value, ...]:
        return (self.result,)

    def with_inputs(self, *inputs: Value) -> Self:
        packed = type(getattr(self, self.operands[0])) is tuple
        return replace(self, **dict(zip(self.operands, (inputs,) if packed else inputs)))  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True, eq=False)
class Foreign:
    """A source operator that stays on the CPU. Foreign operations keep their order, as they may have side effects.

    Every input and result has a `tensor`. Constants that the source file already holds are not listed.
    """

    inputs: tuple[Value, ...]
    results: tuple[Value, ...]
    origin: Origin
    refusal: Refusal


@dataclass(frozen=True, slots=True, eq=False)
class ControlFlow(Foreign):
    """Runs other Graphs, as its first input decides. Only an NPU that can branch compiles it; `refusal` is for others.

    Of two callees it runs the first if that bool is true, and else the second, on the remaining inputs.
    One callee is the body of a loop, whose one output is the next condition. The remaining inputs are then the body's
    inputs and the first values of its states, and the results are the last condition and their last values.
    """

    callees: tuple["Graph", ...]

    @property
    def is_loop(self) -> bool:
        return len(self.callees) == 1

    @property
    def always_enters(self) -> bool:
        condition = self.inputs[0].data
        return self.is_loop and condition is not None and bool(condition.any())


class State(NamedTuple):
    """A tensor that persists: `after` of one invocation is `before` of the next."""

    before: Value  # Defined on entry, like an input.
    after: Value
    initial: int  # Every element, at the start and after a reset.


@dataclass(frozen=True, slots=True, eq=False)
class Graph:
    """Nodes are in an order in which they can run. Inputs and outputs line up with the source's."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]  # May repeat, and may hold inputs and constants.
    nodes: tuple[Op | Foreign, ...]
    states: tuple[State, ...] = ()
