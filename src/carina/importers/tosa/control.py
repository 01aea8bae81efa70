"""COND_IF and WHILE_LOOP. A region is imported anew at each use, so constant operands are constants inside it."""

from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

from carina.errors import Limit
from carina.formats.tosa import Operator, Tensor, TosaGraph
from carina.graph.build import GraphBuilder
from carina.graph.ir import ControlFlow, Graph, State, Value
from carina.importers.tosa.node import Node, dtype_of
from carina.numerics.types import BOOL

KINDS: Final = ("COND_IF", "WHILE_LOOP")
BRANCHES: Final = Limit(
    "branches", "only an Ethos-U85 can branch or loop", "unroll or remove the control flow when exporting the model"
)

Inliner: TypeAlias = Callable[[TosaGraph, Sequence[Value], GraphBuilder], list[Value]]


def import_control_flow(node: Node, operator: Operator, declared: Sequence[Value], inline: Inliner) -> list[Value]:
    """Gives each output: its Value in `declared`, or an older one. `inline` adds a region's nodes to a builder."""
    operands = [node.input(slot) for slot in range(len(node.inputs))]
    rule = _conditional if operator.kind == "COND_IF" else _loop
    return rule(node, operator, operands, declared, inline)


def _conditional(
    node: Node, operator: Operator, operands: list[Value], declared: Sequence[Value], inline: Inliner
) -> list[Value]:
    node.require(_is_condition(node.inputs[:1]), "its condition must be one bool")
    for role, region in zip(("then", "else"), operator.callees):
        node.require(_alike(region.inputs, node.inputs[1:]), f"its {role} graph must take its other inputs")
        node.require(_alike(region.outputs, operator.outputs), f"its {role} graph must give its outputs")
    condition, *operands = operands
    if condition.data is not None:
        return inline(operator.callees[not condition.data.any()], operands, node)
    _require_in_memory(node, operator.outputs)
    callees = []
    for region in operator.callees:
        inner, parameters = node.nested(), [x if x.data is not None else _like(x) for x in operands]
        results = _signed(inner, inline(region, parameters, inner), operator.outputs)
        outputs = _written(inner, results)
        callees.append(Graph(_unknown(parameters), outputs, tuple(inner.nodes)))
    _call(node, (condition, *_unknown(operands)), declared, callees)
    return list(declared)


def _loop(
    node: Node, operator: Operator, operands: list[Value], declared: Sequence[Value], inline: Inliner
) -> list[Value]:
    """The test comes once before the loop and again at the end of its body, so that a turn takes one branch."""
    test, body = operator.callees
    node.require(_alike(operator.outputs, node.inputs), "its outputs must be like its inputs")
    node.require(_alike(test.inputs, node.inputs), "its condition graph must take its inputs")
    node.require(_is_condition(test.outputs), "its condition graph must give one bool")
    node.require(_alike(body.inputs, node.inputs), "its body graph must take its inputs")
    node.require(_alike(body.outputs, node.inputs), "its body graph must give its outputs")
    (entry,) = inline(test, operands, node)
    if entry.data is not None and not entry.data.any():
        return operands

    carried = _changing_slots(body)
    _require_in_memory(node, [node.inputs[slot] for slot in carried])
    inner = node.nested()
    parameters = [_like(x) if x.data is None or slot in carried else x for slot, x in enumerate(operands)]
    results = _signed(inner, inline(body, parameters, inner), node.inputs)
    afters = [results[slot] if slot in carried else x for slot, x in enumerate(parameters)]
    again = _written(inner, inline(test, afters, inner))
    fixed = [slot for slot, x in enumerate(operands) if x.data is None and slot not in carried]
    states = tuple(State(parameters[slot], afters[slot], 0) for slot in carried)
    callee = Graph(tuple(parameters[slot] for slot in fixed), again, tuple(inner.nodes), states)
    inputs = (entry, *(operands[slot] for slot in (*fixed, *carried)))
    _call(node, inputs, (Value(entry.shape, BOOL, entry.name), *(declared[slot] for slot in carried)), [callee])
    return [declared[slot] if slot in carried else x for slot, x in enumerate(operands)]


def _call(node: Node, inputs: tuple[Value, ...], results: Sequence[Value], callees: Sequence[Graph]) -> None:
    refusal = BRANCHES.refusal("what it runs depends on a tensor's value")
    node.nodes.append(ControlFlow(inputs, tuple(results), node.origin, refusal, tuple(callees)))


def _changing_slots(body: TosaGraph) -> dict[int, None]:
    """The operands that the body does not just pass on."""
    sources: dict[str, str] = {}
    for operator in body.operators:
        if operator.kind == "IDENTITY" and len(operator.inputs) == len(operator.outputs) == 1:
            name = operator.inputs[0].name
            sources[operator.outputs[0].name] = sources.get(name, name)
    pairs = enumerate(zip(body.inputs, body.outputs))
    return {slot: None for slot, (taken, given) in pairs if sources.get(given.name, given.name) != taken.name}


def _written(builder: GraphBuilder, values: Sequence[Value]) -> tuple[Value, ...]:
    """The caller has memory for each output, so a callee must write even a constant, an input or a repeat."""
    unclaimed = {value for node in builder.nodes for value in node.results}
    outputs = []
    for value in values:
        outputs.append(value if value in unclaimed else _like(value))
        if value not in unclaimed:
            builder.define(outputs[-1], value)
        unclaimed.discard(value)
    return tuple(outputs)


def _signed(node: Node, values: Sequence[Value], tensors: Sequence[Tensor]) -> list[Value]:
    return [node.wrap(value, dtype_of(tensor)) for value, tensor in zip(values, tensors)]


def _like(value: Value) -> Value:
    return Value(value.shape, value.dtype, value.name)


def _unknown(values: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(value for value in values if value.data is None)


def _alike(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    return [(each.shape, each.type) for each in these] == [(each.shape, each.type) for each in those]


def _is_condition(tensors: Sequence[Tensor]) -> bool:
    return len(tensors) == 1 and tensors[0].type == "bool" and set(tensors[0].shape) <= {1}


def _require_in_memory(node: Node, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.type == "shape":
            raise node.unsupported(f"{tensor} is only known at run time", "make it a constant outside the control flow")
        node.require(all(tensor.shape), "a size is 0")
