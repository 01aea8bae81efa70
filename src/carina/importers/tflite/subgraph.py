"""Imports one subgraph: each operator becomes nodes, a constant, or a Foreign."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from carina.errors import Limit, Refusal
from carina.formats.tflite import Operator, Subgraph
from carina.graph.evaluate import evaluate_op
from carina.graph.ir import Foreign, Graph, Op, Origin, State, Value
from carina.importers.tflite import limits
from carina.importers.tflite.call import RULES, Call, Leanness, Scope, describe, reset_value
from carina.importers.tflite.custom import result_shapes
from carina.importers.tflite.islands import Islands
from carina.importers.tflite.resources import KINDS as RESOURCE_KINDS
from carina.importers.tflite.resources import Resources
from carina.importers.tflite.size_arithmetic import worked_out
from carina.numerics.types import Array

_READS_ONLY_SHAPE: Final = ("SHAPE", "RANK", "ZEROS_LIKE")
_FLOAT_LIMITS: Final = (limits.FLOAT, limits.FLOAT_EDGE, limits.LEFT_FLOAT)
_MANY_RESULTS: Final = ("SPLIT", "SPLIT_V", "UNPACK")
_MOST_FOLDED_GROWTH: Final = 1 << 16  # Elements. Beyond it, repeating a constant on the NPU costs less than storing it.


def shared_variables(subgraph: Subgraph, all_of_them: bool) -> dict[int, Refusal]:
    """The users of each variable tensor that is not private to one operator. It stays the CPU's own."""
    users: dict[int, list[int]] = {n: [] for n, tensor in enumerate(subgraph.tensors) if tensor.is_variable}
    if not users:
        return {}
    visible = {*subgraph.inputs, *subgraph.outputs}
    for position, operator in enumerate(subgraph.operators):
        visible.update(operator.outputs)
        for number in users.keys() & operator.inputs:
            users[number] += [position] * operator.inputs.count(number)
    return {
        position: limits.STATE.refusal(f"{describe(subgraph.tensors[number])} is not private to it")
        for number, positions in users.items()
        if all_of_them or number in visible or len(positions) > 1
        for position in positions
    }


class SubgraphImporter:
    """`first_position` numbers the operators of an excerpt. Without `resources`, their operators stay on the CPU."""

    def __init__(
        self,
        subgraph: Subgraph,
        index: int,
        on_cpu: Mapping[int, Refusal],
        first_position: int = 0,
        resources: Resources | None = None,
        lean: Leanness = Leanness.FASTEST,
    ) -> None:
        self.subgraph, self.index, self.first_position, self.resources = subgraph, index, first_position, resources
        self.on_cpu = {**shared_variables(subgraph, False), **(resources.refusals if resources else {}), **on_cpu}
        self.scope, self.islands = Scope(subgraph, lean), Islands()
        self.nodes: list[Op | Foreign] = []
        self.optional: set[Foreign] = set()  # Float operators that go if only tables read their results.
        self.dequantised: set[int] = set()  # Tensors that the CPU makes from quantised activations.
        self.states: list[State] = []
        self.variables: dict[int, State] = {}  # Resource variables, each by its first handle.
        self.last_users: dict[int, int] = {}  # For each variable on the CPU, the last node that may write it.

    def run(self) -> Graph:
        scope, tensors = self.scope, self.subgraph.tensors
        inputs = tuple(scope.value(number) for number in self.subgraph.inputs)
        with np.errstate(all="ignore"):  # Tables cover inputs at which a function overflows or has no value.
            for position, operator in enumerate(self.subgraph.operators):
                name = tensors[operator.outputs[0]].name if operator.outputs else ""
                call = Call(scope, operator, Origin(self.index, self.first_position + position, operator.kind, name))
                if refusal := self.on_cpu.get(position):
                    self.leave(call, refusal)
                else:
                    self.translate(call)
        for number in dict.fromkeys(self.subgraph.outputs):
            if tensors[number].is_variable and number not in self.subgraph.inputs:
                self.expose(number)
        outputs, states = (
            tuple(scope.value(number) for number in self.subgraph.outputs),
            (*self.states, *self.variables.values()),
        )
        return Graph(inputs, outputs, self.needed([*outputs, *(state.after for state in states)]), states)

    def translate(self, call: Call) -> None:
        kind = call.operator.kind
        try:
            if kind in RESOURCE_KINDS and not call.operator.is_custom:
                self.access(call)
            elif kind == "QUANTIZE" and (closed := self.islands.close(call)):
                self.define(call, [closed])
            elif known := worked_out(call):
                self.define(call, [known])
            elif refusal := self.screen(call):
                is_island = refusal.limit in _FLOAT_LIMITS and self.islands.extend(call)
                foreign = self.leave(call, refusal)
                if is_island:
                    self.optional.add(foreign)
                    self.nodes += call.nodes
            else:
                results = RULES[kind].translate(call)
                self.define(call, [results] if isinstance(results, Value) else results)
        except Refusal as late:
            self.leave(call, late.with_traceback(None))

    def access(self, call: Call) -> None:
        """An operator on a resource variable. The plan has left only those that need no CPU."""
        if self.resources is None:
            raise limits.STATE.refusal(f"it is in subgraph {self.index}")
        if call.operator.kind in ("VAR_HANDLE", "CALL_ONCE"):
            return
        handle, like, initial = self.resources.variables[call.operator.inputs[0]]
        if handle not in self.variables:
            before = Value(like.shape, like.dtype, self.subgraph.tensors[handle].name or like.name)
            self.variables[handle] = State(before, before, initial)
        state = self.variables[handle]
        if call.operator.kind == "READ_VARIABLE":
            self.define(call, [call.reshape(state.after, call.output().shape)])
        else:
            after = Value(like.shape, like.dtype)
            call.define(after, call.input(1).value)
            self.variables[handle] = state._replace(after=after)
            self.nodes += call.nodes

    def screen(self, call: Call) -> Refusal | None:
        """What keeps any kind of operator on the CPU."""
        operator, tensors = call.operator, self.subgraph.tensors
        if operator.is_custom:
            return limits.CUSTOM.refusal("it is a custom operator")
        rule = RULES.get(operator.kind)
        if rule is None and operator.callees:
            return limits.CONTROL_FLOW.refusal("it runs other subgraphs")
        reads = () if operator.kind in _READS_ONLY_SHAPE else operator.inputs
        for number in reads + operator.outputs:
            tensor = tensors[number]
            if number < 0:
                continue
            if tensor.dtype.kind not in "iub" or tensor.type == "RESOURCE":
                limit = self.float_limit(operator, number) if tensor.dtype.kind == "f" else limits.ELEMENT_TYPE
                return limit.refusal(f"it has {describe(tensor)}")
            if tensor.sparsity:
                return limits.SPARSE.refusal(f"{describe(tensor)} is sparse")
            if 0 in tensor.shape and (number in operator.outputs or _needs_elements(operator, number)):
                return limits.EMPTY.refusal(f"{describe(tensor)} is empty")
        if rule is None:
            return limits.NO_RULE.refusal(f"{operator.kind} has no exact form")
        if len(operator.outputs) != 1 and not (operator.outputs and operator.kind in _MANY_RESULTS):
            raise call.invalid(f"has {len(operator.outputs)} results")
        return rule.refusal(call) if reads or not operator.inputs else None

    def float_limit(self, operator: Operator, number: int) -> Limit:
        """To quantise the model is no advice for one that already is."""
        if operator.kind in ("QUANTIZE", "DEQUANTIZE"):
            return limits.FLOAT_EDGE
        if operator.kind == "CAST" and number in self.subgraph.inputs:
            return limits.FLOAT_INPUT
        return limits.FLOAT if self.dequantised.isdisjoint(operator.inputs) else limits.LEFT_FLOAT

    def define(self, call: Call, values: Sequence[Value]) -> None:
        """Binds the operator's results to what its rule built."""
        results = [self.scope.value(number) for number in call.operator.outputs]
        for slot, (result, value) in enumerate(zip(results, values)):
            call.require_type(call.output(slot), value.dtype)
            if result.shape != value.shape and _without_ones(result) != _without_ones(value):
                raise call.invalid(f"makes the shape {list(value.shape)} for {describe(call.output(slot).tensor)}")
        for number in call.operator.inputs:
            if number >= 0 and self.subgraph.tensors[number].is_variable and not call.states:
                raise limits.STATE.refusal(f"it reads the variable {describe(self.subgraph.tensors[number])}")
        if (folded := self.folded(call, values)) is not None:
            for number, result, data in zip(call.operator.outputs, results, folded):
                self.scope.values[number] = replace(result, data=data.reshape(result.shape))
            return
        for number, result, value in zip(call.operator.outputs, results, values):
            last = call.last()
            if last and last.result is value and value.shape == result.shape and len(results) == 1 and not call.states:
                call.nodes[-1] = replace(last, result=result)
            else:
                call.define(result, value)
            self.scope.producers[number] = call
        self.states += call.states
        self.nodes += call.nodes

    def folded(self, call: Call, values: Sequence[Value]) -> list[Array] | None:
        """The results, if they depend only on constants."""
        known: dict[Value, Array] = {}
        for node in call.nodes:
            inputs = [known.get(value, value.data) for value in node.inputs]
            arrays = [data for data in inputs if data is not None]
            if len(arrays) < len(inputs) or not isinstance(node, Op):
                return None
            if node.result.size > sum(data.size for data in arrays) + _MOST_FOLDED_GROWTH:
                return None
            known[node.result] = evaluate_op(node, arrays)
        results = [data for value in values if (data := known.get(value, value.data)) is not None]
        return results if len(results) == len(values) else None

    def leave(self, call: Call, refusal: Refusal) -> Foreign:
        """Variables that only the CPU uses are its own, like the file's constants."""
        tensors, operator = self.subgraph.tensors, call.operator
        for number, shape in zip(operator.outputs, result_shapes(call)):
            if (declared := self.scope.value(number)).size < math.prod(shape):
                self.scope.values[number] = replace(declared, shape=shape)
        hidden = {n for n in operator.inputs + operator.outputs if n < 0 or tensors[n].is_constant}
        variables = [n for n in operator.inputs + operator.outputs if n >= 0 and tensors[n].is_variable]
        self.last_users.update(dict.fromkeys(variables, len(self.nodes)))
        inputs = (n for n in operator.inputs if n not in hidden and (n not in variables or n in self.subgraph.inputs))
        results = (n for n in operator.outputs if n not in hidden and n not in variables)
        foreign = Foreign(
            tuple(map(self.scope.value, inputs)), tuple(map(self.scope.value, results)), call.origin, refusal
        )
        dequantises = operator.kind == "DEQUANTIZE" and any(x.dtype.kind in "iu" for x in foreign.inputs)
        if dequantises or not self.dequantised.isdisjoint(operator.inputs):
            self.dequantised.update(operator.outputs)
        self.nodes.append(foreign)
        return foreign

    def expose(self, number: int) -> None:
        """Defines a variable tensor that is also an output."""
        value = self.scope.value(number)
        if number not in self.last_users:
            self.states.append(State(value, value, reset_value(self.subgraph.tensors[number])))
            return
        last = self.nodes[self.last_users[number]]
        assert isinstance(last, Foreign)
        self.nodes[self.last_users[number]] = replace(last, results=(*last.results, value))

    def needed(self, results: Sequence[Value]) -> tuple[Op | Foreign, ...]:
        """Drops what nothing reads, unless it may have side effects."""
        live, kept = set(results), []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.results) or (isinstance(node, Foreign) and node not in self.optional):
                live.update(node.inputs)
                kept.append(node)
        return tuple(reversed(kept))


def _needs_elements(operator: Operator, number: int) -> bool:
    """An empty list of axes or sizes is meaningful, and so is an empty part of a concatenation."""
    lists = ("RESHAPE", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL", "BROADCAST_TO")
    return operator.kind != "CONCATENATION" and (operator.kind not in lists or number == operator.inputs[0])


def _without_ones(value: Value) -> list[int]:
    return [size for size in value.shape if size != 1]
