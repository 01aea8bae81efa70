"""Edits that turn one Model into another."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from carina.formats.tflite import Model, Operator, Signature, Subgraph, subgraph_fields


def drop_unused_subgraphs(model: Model) -> tuple[Model, list[int]]:
    """Also gives the old numbers of the subgraphs that are left."""
    pending = [0, *(signature.subgraph for signature in model.signatures)]
    reached: set[int] = set()
    while pending:
        if (index := pending.pop()) not in reached:
            reached.add(index)
            pending += [callee for operator in model.subgraphs[index].operators for callee in operator.callees]
    kept = sorted(reached)
    if len(kept) == len(model.subgraphs):
        return model, kept
    new = np.zeros(len(model.subgraphs), np.int32)
    new[kept] = range(len(kept))

    def redirected(operator: Operator) -> Operator:
        options = copy.copy(operator.options)
        for field in subgraph_fields(options):
            setattr(options, field, new[getattr(options, field)].tolist())
        return operator._replace(options=options)

    subgraphs = [model.subgraphs[index] for index in kept]
    return model._replace(
        subgraphs=tuple(each._replace(operators=tuple(map(redirected, each.operators))) for each in subgraphs),
        signatures=tuple(each._replace(subgraph=int(new[each.subgraph])) for each in model.signatures),
    ), kept


def drop_unused_tensors(model: Model) -> tuple[Model, list[list[int]]]:
    """Also gives, for each subgraph, the old numbers of the tensors that are left."""
    used = [{*subgraph.inputs, *subgraph.outputs} for subgraph in model.subgraphs]
    for signature in model.signatures:
        used[signature.subgraph].update(number for _, number in signature.inputs + signature.outputs)
    for numbers, subgraph in zip(used, model.subgraphs):
        for operator in subgraph.operators:
            numbers.update(operator.inputs, operator.outputs, operator.intermediates)
    kept = [sorted(numbers - {-1}) for numbers in used]
    new = [{old: number for number, old in enumerate(numbers)} for numbers in kept]
    subgraphs = tuple(
        _renumbered(subgraph, numbers)._replace(tensors=tuple(subgraph.tensors[old] for old in numbers))
        for subgraph, numbers in zip(model.subgraphs, new)
    )
    signatures = tuple(_resigned(signature, new[signature.subgraph]) for signature in model.signatures)
    return model._replace(subgraphs=subgraphs, signatures=signatures), kept


def _renumbered(subgraph: Subgraph, new: Mapping[int, int]) -> Subgraph:
    def mapped(numbers: Sequence[int]) -> tuple[int, ...]:
        return tuple(new.get(number, number) for number in numbers)

    operators = tuple(
        each._replace(
            inputs=mapped(each.inputs), outputs=mapped(each.outputs), intermediates=mapped(each.intermediates)
        )
        for each in subgraph.operators
    )
    return subgraph._replace(inputs=mapped(subgraph.inputs), outputs=mapped(subgraph.outputs), operators=operators)


def _resigned(signature: Signature, new: Mapping[int, int]) -> Signature:
    inputs, outputs = (
        tuple((name, new.get(number, number)) for name, number in entries)
        for entries in (signature.inputs, signature.outputs)
    )
    return signature._replace(inputs=inputs, outputs=outputs)


def with_integer_io(model: Model) -> Model:
    """Drops the QUANTIZE after each float input and the DEQUANTIZE before each float output.

    Inputs and outputs keep their names and places. One that is also used as floats stays as it is.
    """
    main = model.subgraphs[0]
    tensors = list(main.tensors)
    readers: dict[int, list[Operator]] = {}
    for operator in main.operators:
        for number in operator.inputs:
            readers.setdefault(number, []).append(operator)

    def is_edge(operator: Operator, real: int, integer: int) -> bool:
        converts = not operator.is_custom and len(operator.inputs) == len(operator.outputs) == 1
        quantised = tensors[integer].dtype.kind in "iu" and tensors[integer].quantisation is not None
        return converts and quantised and tensors[real].type == "FLOAT32" and not tensors[integer].is_constant

    new: dict[int, int] = {}
    operators = []
    for operator in main.operators:
        source, result = (operator.inputs or (-1,))[0], (operator.outputs or (-1,))[0]
        sole_reader = source in main.inputs and source not in main.outputs and len(readers[source]) == 1
        only_output = result in main.outputs and result not in readers
        if operator.kind == "QUANTIZE" and sole_reader and is_edge(operator, source, result):
            new[source] = result
        elif operator.kind == "DEQUANTIZE" and only_output and is_edge(operator, result, source):
            new[result] = source
        else:
            operators.append(operator)
    for real, integer in reversed(new.items()):
        tensors[integer] = tensors[integer]._replace(name=tensors[real].name)
    main = _renumbered(main._replace(tensors=tuple(tensors), operators=tuple(operators)), new)
    signatures = tuple(each if each.subgraph else _resigned(each, new) for each in model.signatures)
    return model._replace(subgraphs=(main, *model.subgraphs[1:]), signatures=signatures)
