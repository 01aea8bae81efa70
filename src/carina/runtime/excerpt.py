"""One operator of a model, as a model of its own."""

from collections.abc import Sequence

from carina.formats.tflite import Model, Operator, Subgraph, Tensor


def excerpt(tensors: Sequence[Tensor], operator: Operator) -> tuple[Model, list[int]]:
    """The model, and the old number of each of its tensors. Constants and variables are not among its inputs."""
    used = [n for n in dict.fromkeys((*operator.inputs, *operator.outputs, *operator.intermediates)) if n >= 0]
    places = {-1: -1} | {number: place for place, number in enumerate(used)}
    inputs, outputs, intermediates = (
        tuple(places[number] for number in numbers)
        for numbers in (operator.inputs, operator.outputs, operator.intermediates)
    )
    kept = tuple(tensors[number] for number in used)
    fed = tuple(p for p in dict.fromkeys(inputs) if p >= 0 and not (kept[p].is_constant or kept[p].is_variable))
    moved = operator._replace(inputs=inputs, outputs=outputs, intermediates=intermediates)
    return Model((Subgraph("", kept, fed, outputs, (moved,)),)), used
