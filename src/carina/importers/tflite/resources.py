"""Resource variables. Those that can live in the arena become states, and their operators disappear."""

from collections.abc import Container, Mapping, Sequence
from typing import Final, NamedTuple

from carina.errors import Refusal
from carina.formats.tflite import Model, Operator, Subgraph, Tensor
from carina.importers.tflite.call import NUMBERS, describe, reset_value
from carina.importers.tflite.limits import FLOAT, INITIAL_VALUE, STATE
from carina.numerics.types import INT8

Name = tuple[bytes, bytes]

KINDS: Final = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")


class Variable(NamedTuple):
    handle: int  # The result of its first VAR_HANDLE.
    like: Tensor
    initial: int


class Resources(NamedTuple):
    """For the first subgraph. An operator of KINDS with no refusal is absorbed."""

    variables: Mapping[int, Variable]  # By each tensor that is a handle to it.
    refusals: Mapping[int, Refusal]  # By position.


def _handles(subgraph: Subgraph) -> dict[int, Name]:
    return {
        operator.outputs[0]: (
            getattr(operator.options, "container", b"") or b"",
            getattr(operator.options, "sharedName", b"") or b"",
        )
        for operator in subgraph.operators
        if operator.kind == "VAR_HANDLE" and len(operator.outputs) == 1 and not operator.is_custom
    }


def _content(operator: Operator, handles: Container[int]) -> int | None:
    """The tensor that an operator reads from a variable or assigns to one."""
    form = operator.kind, len(operator.inputs), len(operator.outputs)
    if form not in (("READ_VARIABLE", 1, 1), ("ASSIGN_VARIABLE", 2, 0)) or operator.inputs[0] not in handles:
        return None
    number = (operator.inputs + operator.outputs)[1]
    return None if number < 0 or number in handles else number


def _initial_values(subgraph: Subgraph) -> dict[Name, Tensor] | None:
    """The constant that each variable starts with, if assigning those is all that the subgraph does."""
    handles, values = _handles(subgraph), {}
    for operator in subgraph.operators:
        if (number := _content(operator, handles)) is not None and subgraph.tensors[number].data is not None:
            values[handles[operator.inputs[0]]] = subgraph.tensors[number]
        elif operator.kind != "VAR_HANDLE":
            return None
    return values


def plan_resources(model: Model, on_cpu: Mapping[int, Refusal]) -> Resources:
    main = model.subgraphs[0]
    handles = _handles(main)
    setups: dict[int, dict[Name, Tensor]] = {}  # The CALL_ONCEs ahead of all else that uses variables, by position.
    for position, operator in enumerate(main.operators):
        if operator.kind == "CALL_ONCE" and len(operator.callees) == 1 and not operator.outputs:
            if (values := _initial_values(model.subgraphs[operator.callees[0]])) is not None:
                setups[position] = values
        elif operator.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            break
    starts = {name: tensor for values in setups.values() for name, tensor in values.items()}
    contents: dict[Name, list[Tensor]] = {name: [] for name in handles.values()}
    refused: dict[Name, Refusal] = {}
    escapes = STATE.refusal("the variable is also used on the CPU")
    skipped = {0, *(main.operators[position].callees[0] for position in setups)}
    for index, subgraph in enumerate(model.subgraphs):
        if index not in skipped:
            refused.update(dict.fromkeys(_handles(subgraph).values(), escapes))
    refused.update((handles[number], escapes) for number in main.outputs if number in handles)
    for position, operator in enumerate(main.operators):
        names = [handles[number] for number in operator.inputs + operator.outputs if number in handles]
        content = _content(operator, handles)
        if position in on_cpu or (content is None and operator.kind != "VAR_HANDLE"):
            refused.update(dict.fromkeys(names, escapes))
        elif content is not None:
            contents[names[0]].append(main.tensors[content])
    variables: dict[Name, Variable] = {}
    for number, name in handles.items():
        if name not in refused and name not in variables and contents[name]:
            try:
                variables[name] = Variable(number, contents[name][0], _initial(contents[name], starts.get(name)))
            except Refusal as refusal:
                refused[name] = refusal.with_traceback(None)
    refusals = {}
    for position, operator in enumerate(main.operators):
        if operator.kind in KINDS:
            names = [
                *setups.get(position, ()),
                *(handles[n] for n in operator.inputs + operator.outputs if n in handles),
            ]
            understood = position in setups or (names and operator.kind != "CALL_ONCE")
            reasons = [refused[name] for name in names if name in refused]
            if reasons or not understood:
                refusals[position] = reasons[0] if reasons else escapes
    return Resources({number: variables[name] for number, name in handles.items() if name in variables}, refusals)


def _initial(contents: Sequence[Tensor], start: Tensor | None) -> int:
    first = contents[0]
    if first.dtype.kind == "f":
        raise FLOAT.refusal(f"the variable holds {describe(first)}")
    for other in (*contents, start or first):
        if (other.dtype, other.size_bytes) != (first.dtype, first.size_bytes) or other.sparsity:
            raise STATE.refusal(f"the variable holds both {describe(first)} and {describe(other)}")
    if first.dtype not in NUMBERS or not first.size_bytes:
        raise STATE.refusal(f"the variable holds {describe(first)}")
    if start is None or start.data is None:
        return reset_value(first)
    initial = int(start.data.flat[0])
    if (start.data != initial).any() or (initial and first.dtype != INT8):
        raise INITIAL_VALUE.refusal(f"the variable starts as {describe(start)}")
    return initial
