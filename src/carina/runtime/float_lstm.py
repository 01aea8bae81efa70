"""UNIDIRECTIONAL_SEQUENCE_LSTM in float32, which the integer Graph cannot hold."""

from collections.abc import Callable
from typing import Any, Final

import numpy as np

from carina.errors import InvalidModel
from carina.numerics.types import Array
from carina.runtime.backend import Declined, Node, Runnable

SEQUENCE_LSTM: Final = "UNIDIRECTIONAL_SEQUENCE_LSTM"
HIDDEN: Final = 18
CELL: Final = 19
# Each group of inputs is in the order input, forget, cell and output gate. The cell gate has no peephole.
_WEIGHTS, _RECURRENT, _PEEPHOLES, _BIASES, _PROJECTION, _PROJECTION_BIAS, _NORMS, _INPUTS = 1, 5, 9, 12, 16, 17, 20, 24

_ACTIVATIONS: Final[dict[int, Callable[[Array], Array]]] = {
    0: lambda x: x,
    1: lambda x: np.maximum(x, 0),
    2: lambda x: np.clip(x, -1, 1),
    3: lambda x: np.clip(x, 0, 6),
    4: np.tanh,
}


def prepare_float_lstm(node: Node) -> Runnable | Declined:
    if any(tensor and tensor.type != "FLOAT32" for tensor in (*node.inputs, *node.outputs)):
        return Declined("it mixes float32 with other types")
    options = node.operator.options
    if options is None or options.diagonalRecurrentTensors or options.fusedActivationFunction not in _ACTIVATIONS:
        return Declined("it has diagonal recurrent weights, or an unknown activation")
    if (fault := _fault(node)) is not None:
        raise InvalidModel(f"{node.origin}: {fault}")
    return lambda inputs: [_run(inputs + [None] * (_INPUTS - len(inputs)), options)]


def _fault(node: Node) -> str | None:
    if len(node.inputs) not in (_NORMS, _INPUTS) or len(node.outputs) != 1:
        return f"it has {len(node.inputs)} inputs and {len(node.outputs)} outputs, but needs 20 or 24, and 1"
    options = node.operator.options
    shapes = [tensor and tensor.shape for tensor in node.inputs] + [None] * (_INPUTS - len(node.inputs))
    x, recurrent = shapes[0], shapes[_RECURRENT + 3]
    if not x or len(x) != 3 or not recurrent or len(recurrent) != 2:
        return "it needs an input of rank 3 and recurrent weights of rank 2"
    (cells, outputs), batch = recurrent, x[1 if options.timeMajor else 0]
    own_input_gate, projects = shapes[_WEIGHTS] is not None, shapes[_PROJECTION] is not None

    def gates(shape: tuple[int, ...], count: int = 4, present: bool = True) -> list[tuple[int, ...] | None]:
        return [shape if present and (gate or own_input_gate) else None for gate in range(count)]

    wanted = [x, *gates((cells, x[2])), *gates(recurrent), *gates((cells,), 3, shapes[_PEEPHOLES + 1] is not None)]
    wanted += [*gates((cells,)), (outputs, cells) if projects else None]
    wanted += [(outputs,) if projects and shapes[_PROJECTION_BIAS] else None, (batch, outputs), (batch, cells)]
    wanted += gates((cells,), present=shapes[_NORMS + 1] is not None)
    for position, (found, shape) in enumerate(zip(shapes, wanted)):
        if position in (HIDDEN, CELL) and found and shape and np.prod(found) == np.prod(shape):
            continue
        if found != shape:
            return f"input {position} should be {list(shape) if shape else 'left out'}, not {found and list(found)}"
    if not all(tensor and tensor.is_variable for tensor in node.inputs[HIDDEN : CELL + 1]):
        return "its states must be variable tensors"
    if node.outputs[0].shape != (*x[:2], outputs) or (not projects and cells != outputs):
        return f"its output should be {[*x[:2], outputs if projects else cells]}"
    return None if min(options.cellClip, options.projClip) >= 0 else "its clips must not be negative"


def _run(inputs: list[Any], options: Any) -> Array:
    x = inputs[0] if options.timeMajor else inputs[0].swapaxes(0, 1)
    hidden, cell = (inputs[position].reshape(x.shape[1], -1) for position in (HIDDEN, CELL))
    activate = _ACTIVATIONS[options.fusedActivationFunction]
    driven = [None if weights is None else x @ weights.T for weights in inputs[_WEIGHTS:_RECURRENT]]

    def gate(number: int, step: int, peephole: Array | None) -> Array:
        total: Array = driven[number][step] + hidden @ inputs[_RECURRENT + number].T  # type: ignore[index]
        if peephole is not None:
            total += cell * peephole
        if (gain := inputs[_NORMS + number]) is not None:
            total = (total - total.mean(1, keepdims=True)) / np.sqrt(total.var(1, keepdims=True) + 1e-8) * gain
        total += inputs[_BIASES + number]
        return activate(total) if number == 2 else np.asarray(0.5 + 0.5 * np.tanh(0.5 * total))

    sequence = np.empty((*x.shape[:2], hidden.shape[1]), np.float32)
    for step in range(len(x)):
        forget = gate(1, step, inputs[_PEEPHOLES + 1])
        admit = 1 - forget if driven[0] is None else gate(0, step, inputs[_PEEPHOLES])
        cell = _clipped(forget * cell + admit * gate(2, step, None), options.cellClip)
        hidden = gate(3, step, inputs[_PEEPHOLES + 2]) * activate(cell)
        if (projection := inputs[_PROJECTION]) is not None:
            bias = inputs[_PROJECTION_BIAS]
            hidden = _clipped(hidden @ projection.T + (0 if bias is None else bias), options.projClip)
        sequence[step] = hidden
    for position, final in ((HIDDEN, hidden), (CELL, cell)):
        inputs[position][...] = final.reshape(inputs[position].shape)
    return sequence if options.timeMajor else sequence.swapaxes(0, 1)


def _clipped(values: Array, limit: float) -> Array:
    return np.clip(values, -limit, limit) if limit > 0 else values
