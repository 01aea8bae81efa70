"""What a back end is: something that is offered each operator, and makes it runnable or declines it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from carina.formats.tflite import Operator, Subgraph, Tensor
from carina.graph.ir import Origin
from carina.numerics.types import Array

# Takes an array for each input, constants included, or None for one that is left out. It gives an array for each
# output, and updates variable inputs in place. It must not write to any other input.
Runnable: TypeAlias = Callable[[list[Any]], Sequence[Array]]


class Constants(list[Array]):
    """A Runnable whose results are known already, so that later operators may treat them as constants."""

    def __call__(self, inputs: list[Any]) -> Sequence[Array]:
        return self


class Declined(NamedTuple):
    reason: str


class Node(NamedTuple):
    """An operator, as a back end sees it."""

    origin: Origin
    operator: Operator
    tensors: Sequence[Tensor]  # All those of its subgraph.

    @property
    def kind(self) -> str:
        return self.operator.kind

    @property
    def inputs(self) -> list[Tensor | None]:
        return [self.tensors[number] if number >= 0 else None for number in self.operator.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.tensors[number] for number in self.operator.outputs]


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def prepare(self, node: Node) -> Runnable | Declined: ...


class Placement(NamedTuple):
    """Where an operator runs, and why each back end before that one declined it."""

    operator: Origin
    backend: str
    declined: tuple[tuple[str, str], ...] = ()


def node_at(index: int, subgraph: Subgraph, position: int, tensors: Sequence[Tensor]) -> Node:
    operator = subgraph.operators[position]
    name = tensors[operator.outputs[0]].name if operator.outputs else ""
    return Node(Origin(index, position, operator.kind, name), operator, tensors)
