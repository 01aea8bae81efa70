"""Checks what users give as inputs, and says what was expected."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from carina.errors import InvalidInput
from carina.formats.tflite import Model, Tensor
from carina.numerics.types import Array, DType, Shape
from carina.runtime.quantisation import is_quantised, quantise
from carina.spelling import suggestion


def described(dtype: DType, shape: Shape) -> str:
    return f"{dtype.name}{list(shape)}"


def expectation(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{tensor.name!r} as {described(tensor.dtype, tensor.shape)}" for tensor in tensors) or "nothing"


def unknown_name(what: str, name: str, known: Iterable[str]) -> InvalidInput:
    names = list(known)
    return InvalidInput(f"the model has no {what} {name!r}", help=suggestion(str(name), names) if names else None)


def input_names(model: Model, index: int, key: str | None = None) -> dict[str, int]:
    """The position of each input of a subgraph, by its tensor's name and by its name in one signature, or in any."""
    subgraph = model.subgraphs[index]
    aliases = {
        name: subgraph.inputs.index(number)
        for signature in model.signatures
        if signature.subgraph == index and key in (None, signature.key)
        for name, number in signature.inputs
        if number in subgraph.inputs
    }
    return aliases | {subgraph.tensors[number].name: position for position, number in enumerate(subgraph.inputs)}


def arranged(given: Sequence[Any], tensors: Sequence[Tensor], names: Mapping[str, int]) -> Sequence[Any]:
    """One value for each input, from arguments that are the values, one list of arrays, or one mapping."""
    if len(given) == 1 and not isinstance(only := given[0], np.ndarray):
        if isinstance(only, Mapping):
            for name in only:
                if name not in names:
                    raise unknown_name("input", name, names)
            placed = {names[name]: value for name, value in only.items()}
            if len(placed) < len(only):
                raise InvalidInput("one input is given under two names")
            if missing := [tensor for position, tensor in enumerate(tensors) if position not in placed]:
                raise InvalidInput(f"the model also needs {expectation(missing)}")
            given = [placed[position] for position in range(len(tensors))]
        elif isinstance(only, list | tuple) and (len(tensors) != 1 or all(isinstance(x, np.ndarray) for x in only)):
            given = only
    if len(given) != len(tensors):
        raise InvalidInput(
            f"{len(given)} inputs were given, but the model takes {len(tensors)}: {expectation(tensors)}"
        )
    return given


def checked(value: Any, tensor: Tensor, role: str, quantising: bool = False) -> Array:
    """An array keeps its type or is refused. Plain Python numbers take the tensor's, if that loses no integer."""
    if type(value) is np.ndarray and value.dtype == tensor.dtype and value.shape == tensor.shape:
        return value
    wanted = f"{role} {tensor.name!r} must be {described(tensor.dtype, tensor.shape)}"
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise InvalidInput(f"{wanted}, and a {type(value).__name__} like this is not an array") from None
    if array.shape == tensor.shape and array.dtype.kind in "biuf":
        if array.dtype.kind == "f" and quantising and is_quantised(tensor):
            return quantise(array, tensor)
        plain = isinstance(value, list | tuple | int | float)
        if array.dtype.name == tensor.dtype.name or (plain and tensor.dtype.kind == "f"):
            return array.astype(tensor.dtype)
        if plain and array.dtype.kind != "f" and np.array_equal(converted := array.astype(tensor.dtype), array):
            return converted
    real = array.dtype.kind == "f" and is_quantised(tensor) and not quantising
    raise InvalidInput(
        f"{wanted}, not {described(array.dtype, array.shape)}",
        help="to give real numbers, use quantise=True or --quantise" if real else None,
    )
