"""TOSA's integer profile as a Graph that equals the reference model. Nothing can stay on a CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Final

from carina.errors import InvalidModel, Unsupported
from carina.formats.tosa import DTYPES, Operator, Tensor, TosaGraph, read_tosa
from carina.graph.build import GraphBuilder, constant
from carina.graph.evaluate import Evaluator
from carina.graph.ir import Graph, Op, Origin, Value
from carina.importers.tosa import elementwise, movement, quantisation, reduction, windows  # noqa: F401  Their rules.
from carina.importers.tosa.control import KINDS as CONTROL_FLOW
from carina.importers.tosa.control import import_control_flow
from carina.importers.tosa.node import RULES, Arrays, Node, dtype_of

_QUANTISE: Final = "quantise the whole model; Carina takes TOSA's integer profile (TOSA-1.0+INT)"
_PASS_STATE: Final = "pass the state as an input and an output instead"
_REMEDIES: Final = {
    "CUSTOM": "run the operator on the CPU, outside this graph",
    **dict.fromkeys(("VARIABLE", "VARIABLE_READ", "VARIABLE_WRITE"), _PASS_STATE),
}
_SMALL_CONSTANT: Final = 4096


def import_tosa(data: bytes) -> Graph:
    """Inputs are tensors 0, 1, ..., and outputs follow in order. One that is an earlier tensor keeps its number."""
    source = read_tosa(data)
    if not source.outputs:
        raise InvalidModel("the TOSA graph has no outputs")
    _check_supported(source)
    numbers: dict[str, int] = {}
    for tensor in (*source.inputs, *source.outputs):
        _check_boundary(tensor)
        numbers.setdefault(tensor.name, len(numbers))
    signed = _read_as_signed(source)
    inputs = tuple(
        Value(tensor.shape, dtype_of(tensor, not signed.get(tensor.name, True)), tensor.name, tensor=number)
        for number, tensor in enumerate(source.inputs)
    )
    builder = GraphBuilder(Origin(0, -1, "", ""))
    outputs = _inline({}, numbers, source, inputs, builder)
    return Graph(inputs, tuple(outputs), tuple(builder.nodes))


def _inline(
    arrays: Arrays, numbers: Mapping[str, int], source: TosaGraph, inputs: Sequence[Value], builder: GraphBuilder
) -> list[Value]:
    """Adds a block's nodes to `builder`, and gives its outputs."""
    values = {tensor.name: value for tensor, value in zip(source.inputs, inputs, strict=True)}
    for operator in source.operators:
        output = operator.outputs[0]
        if operator.kind in ("CONST", "CONST_SHAPE"):
            if output.data is None:
                raise InvalidModel(f"the constant {output} has no data")
            values[output.name] = Value(
                output.shape, dtype_of(output), output.name, output.data, numbers.get(output.name)
            )
            continue
        node = Node(operator, _origin(source, operator), values, arrays)
        if operator.kind in CONTROL_FLOW:
            declared = [Value(t.shape, dtype_of(t), t.name, tensor=numbers.get(t.name)) for t in operator.outputs]
            found = import_control_flow(node, operator, declared, partial(_inline, arrays, {}))
            for result, value in zip(declared, found, strict=True):
                values[result.name] = _named(node, result, value)
        else:
            values[output.name] = _import(node, numbers.get(output.name))
        builder.nodes += node.nodes
    return [values[tensor.name] for tensor in source.outputs]


def _named(node: Node, result: Value, value: Value) -> Value:
    """An output of the whole graph must be a Value of its own."""
    if value is result or result.tensor is None:
        return value
    result = replace(result, dtype=value.dtype, data=value.data)
    if value.data is None:
        node.define(result, value)
    return result


def _import(node: Node, number: int | None) -> Value:
    importer, signatures = RULES[node.kind]
    types = tuple(tensor.type for tensor in (*node.inputs, node.output))
    if node.kind == "CONCAT" and len(types) > 1:
        types = (*dict.fromkeys(types[:-1]), types[-1])
    if types not in signatures:
        counts = {len(signature) for signature in signatures}
        node.require(len(types) in counts, f"it must have {min(counts) - 1} input(s)")
        node.require(False, "the integer profile and its int4 and int16 extensions have no such combination of types")
    node.require(
        all(tensor.type == "shape" or all(tensor.shape) for tensor in (*node.inputs, node.output)), "a size is 0"
    )
    value = importer(node)
    node.require_shape(value.shape)

    # Weights are often a transposed or reshaped constant, and must be known here. A widened one fuses better as it is.
    widens = node.kind == "RESCALE" and node.output.type == "int32" and node.inputs[0].type in ("int8", "int16")
    if node.nodes and not widens and all(map(node.is_constant, range(len(node.inputs)))):
        stored = sum(operand.size for op in node.nodes for operand in op.inputs if operand.data is not None)
        if value.size <= max(stored, _SMALL_CONSTANT):
            value = constant(Evaluator(Graph((), (value,), tuple(node.nodes))).run({})[value].copy())
            node.nodes.clear()
    result = Value(value.shape, value.dtype, node.output.name, value.data, number)
    if node.nodes and isinstance(last := node.nodes[-1], Op) and last.result is value:
        node.nodes[-1] = replace(last, result=result)
    elif value.data is None:
        node.define(result, value)
    return result


def _origin(block: TosaGraph, operator: Operator) -> Origin:
    return Origin(block.number, operator.position, operator.kind, operator.outputs[0].name if operator.outputs else "")


def _check_supported(block: TosaGraph) -> None:
    for operator in block.operators:
        _check_operator(operator, _origin(block, operator))
        for callee in operator.callees:
            _check_supported(callee)


def _check_operator(operator: Operator, origin: Origin) -> None:
    found, remedy = "", _REMEDIES.get(operator.kind)
    if remedy:
        found = f"the NPU cannot run {operator.attributes.get('operator_name') or operator.kind}"
    for tensor in (*operator.inputs, *operator.outputs):
        if not found and tensor.is_variable:
            found, remedy = f"{tensor} is a variable", _PASS_STATE
        elif not found and tensor.type not in DTYPES and tensor.type != "shape":
            found, remedy = f"the NPU cannot compute with {tensor}", _QUANTISE
    if not found and operator.kind not in RULES and operator.kind not in ("CONST", "CONST_SHAPE", *CONTROL_FLOW):
        found, remedy = "it is not in the integer profile of TOSA 1.0", "export the model for TOSA-1.0+INT"
    if found:
        raise Unsupported(f"{origin} cannot be compiled: {found}", help=remedy)
    if operator.kind in CONTROL_FLOW and operator.outputs:
        return
    if len(operator.outputs) != 1 or (operator.kind not in RULES and operator.inputs):
        raise InvalidModel(f"{origin} is not valid TOSA: it has the wrong number of inputs or outputs")


def _check_boundary(tensor: Tensor) -> None:
    if tensor.type not in DTYPES or tensor.is_variable:
        remedy = "make it a constant" if tensor.type == "shape" else _QUANTISE
        raise Unsupported(f"{tensor} cannot be an input or output of the NPU", help=remedy)
    if not all(tensor.shape):
        raise InvalidModel(f"the tensor {tensor} has a size of 0")


def _read_as_signed(source: TosaGraph) -> dict[str, bool]:
    """An input that is only ever read as unsigned is shown to the user as unsigned."""
    signed: dict[str, bool] = {}
    for operator in source.operators:
        for slot, tensor in enumerate(operator.inputs):
            signed[tensor.name] = signed.get(tensor.name) or slot > 0 or not operator.attributes.get("input_unsigned")
    return signed
