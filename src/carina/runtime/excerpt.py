"""One operator of a model, as a model of its own that another runtime can load."""

from carina.formats.tflite import Model, Operator, Subgraph
from carina.formats.tflite_writer import write_model


def excerpt(subgraph: Subgraph, operator: Operator) -> tuple[bytes, tuple[int, ...]]:
    """The file, and the tensors of `subgraph` that are its inputs. Constants and variables stay inside it."""
    used = dict.fromkeys(n for n in (*operator.inputs, *operator.outputs, *operator.intermediates) if n >= 0)
    places = {-1: -1} | {number: place for place, number in enumerate(used)}
    tensors = subgraph.tensors
    fed = tuple(
        number
        for number in dict.fromkeys(operator.inputs)
        if number >= 0 and not tensors[number].is_constant and not tensors[number].is_variable
    )
    inputs, outputs, intermediates, entries = (
        tuple(places[number] for number in numbers)
        for numbers in (operator.inputs, operator.outputs, operator.intermediates, fed)
    )
    moved = operator._replace(inputs=inputs, outputs=outputs, intermediates=intermediates)
    alone = Subgraph("", tuple(tensors[number] for number in used), entries, outputs, (moved,))
    return write_model(Model((alone,))), fed
