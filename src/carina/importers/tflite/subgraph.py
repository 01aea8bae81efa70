"""Imports one subgraph: each operator becomes nodes, a constant, or a Foreign."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final

from carina.errors import Refusal
from carina.formats.tflite import Operator, Subgraph
from carina.graph.evaluate import evaluate_op
from carina.graph.ir import Foreign, Graph, Op, Origin, State, Value
from carina.importers.tflite import limits
from carina.importers.tflite.call import RULES, Call, Scope, describe
from carina.numerics.types import Array

_READS_ONLY_SHAPE: Final = ("SHAPE", "RANK", "ZEROS_LIKE")
_MANY_RESULTS: Final = ("SPLIT", "SPLIT_V", "UNPACK")
_MOST_FOLDED_GROWTH: Final = 1 << 16  # Elements. Beyond it, repeating a constant on the NPU costs less than storing it.


class SubgraphImporter:
    def __init__(self, subgraph: Subgraph, index: int, on_cpu: Mapping[int, Refusal]) -> None:
        self.subgraph, self.index, self.on_cpu = subgraph, index, on_cpu
        self.scope = Scope(subgraph)
        self.nodes: list[Op | Foreign] = []

    def run(self) -> Graph:
        scope = self.scope
        inputs = tuple(scope.value(number) for number in self.subgraph.inputs)
        for position, operator in enumerate(self.subgraph.operators):
            name = self.subgraph.tensors[operator.outputs[0]].name if operator.outputs else ""
            call = Call(scope, operator, Origin(self.index, position, operator.kind, name))
            refusal = self.on_cpu.get(position) or self.translate(call)
            if refusal:
                self.nodes.append(self.foreign(operator, call.origin, refusal))
        outputs = tuple(scope.value(number) for number in self.subgraph.outputs)
        return Graph(inputs, outputs, _needed(self.nodes, outputs, ()))

    def translate(self, call: Call) -> Refusal | None:
        if refusal := self.screen(call):
            return refusal
        try:
            results = RULES[call.operator.kind].translate(call)
            self.define(call, [results] if isinstance(results, Value) else results)
        except Refusal as late:
            return late.with_traceback(None)
        return None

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
            if number < 0 or tensor.type == "RESOURCE":
                continue
            if tensor.dtype.kind not in "iub":
                limit = limits.FLOAT_EDGE if operator.kind in ("QUANTIZE", "DEQUANTIZE") else limits.FLOAT
                return (limit if tensor.dtype.kind == "f" else limits.ELEMENT_TYPE).refusal(
                    f"it has {describe(tensor)}"
                )
            if tensor.sparsity:
                return limits.SPARSE.refusal(f"{describe(tensor)} is sparse")
            if 0 in tensor.shape and (number in operator.outputs or _needs_elements(operator, number)):
                return limits.EMPTY.refusal(f"{describe(tensor)} is empty")
        if rule is None:
            return limits.NO_RULE.refusal(f"{operator.kind} has no exact form")
        if len(operator.outputs) != 1 and not (operator.outputs and operator.kind in _MANY_RESULTS):
            raise call.invalid(f"has {len(operator.outputs)} results")
        return rule.refusal(call) if reads or not operator.inputs else None

    def define(self, call: Call, values: Sequence[Value]) -> None:
        """Binds the operator's results to what its rule built."""
        results = [self.scope.value(number) for number in call.operator.outputs]
        for slot, (result, value) in enumerate(zip(results, values)):
            call.require_type(call.output(slot), value.dtype)
            if result.shape != value.shape and _without_ones(result) != _without_ones(value):
                raise call.invalid(f"makes the shape {list(value.shape)} for {describe(call.output(slot).tensor)}")
        if (folded := self.folded(call, values)) is not None:
            for number, result, data in zip(call.operator.outputs, results, folded):
                self.scope.values[number] = replace(result, data=data.reshape(result.shape))
            return
        for number, result, value in zip(call.operator.outputs, results, values):
            last = call.last()
            if last and last.result is value and value.shape == result.shape and len(results) == 1 and not call.updates:
                call.nodes[-1] = replace(last, result=result)
            else:
                call.define(result, value)
            self.scope.producers[number] = call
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

    def foreign(self, operator: Operator, origin: Origin, refusal: Refusal) -> Foreign:
        """Variables that only the CPU uses are its own, like the file's constants."""
        tensors, scope = self.subgraph.tensors, self.scope
        inputs, results = (
            tuple(
                scope.value(number)
                for number in numbers
                if number >= 0 and not tensors[number].is_constant and not tensors[number].is_variable
            )
            for numbers in (operator.inputs, operator.outputs)
        )
        return Foreign(inputs, results, origin, refusal)


def _needs_elements(operator: Operator, number: int) -> bool:
    """An empty list of axes or sizes is meaningful, and so is an empty part of a concatenation."""
    lists = ("RESHAPE", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL", "BROADCAST_TO")
    return operator.kind != "CONCATENATION" and (operator.kind not in lists or number == operator.inputs[0])


def _without_ones(value: Value) -> list[int]:
    return [size for size in value.shape if size != 1]


def _needed(
    nodes: Sequence[Op | Foreign], outputs: Sequence[Value], states: Sequence[State]
) -> tuple[Op | Foreign, ...]:
    """Drops the operations that nothing reads."""
    live = {*outputs, *(state.after for state in states)}
    kept = []
    for node in reversed(nodes):
        if isinstance(node, Foreign) or node.result in live:
            live.update(node.inputs)
            kept.append(node)
    return tuple(reversed(kept))
