"""UNIDIRECTIONAL_SEQUENCE_LSTM, unrolled over time."""

from carina.graph.ir import Value
from carina.importers.tflite.call import Call, Leanness, imports
from carina.importers.tflite.limits import LSTM_FORM, LSTM_STEPS, MOST_LSTM_STEPS, SCALE_RATIO
from carina.importers.tflite.lstm.cell import CELL, HIDDEN, Cell
from carina.importers.tflite.lstm.plain import PlainCell
from carina.importers.tflite.lstm.variant import VariantCell, is_variant
from carina.numerics.types import INT8, INT16


@imports("UNIDIRECTIONAL_SEQUENCE_LSTM", types=(INT8, INT16), limits=(LSTM_FORM, LSTM_STEPS, SCALE_RATIO))
def lstm(call: Call) -> Value:
    """With a coupled gate, peepholes, projection or layer normalisation it follows LiteRT, and is far slower."""
    cell: Cell = VariantCell(call) if is_variant(call) else PlainCell(call)
    if (steps := cell.x.shape[not cell.time_major]) > MOST_LSTM_STEPS:
        raise LSTM_STEPS.refusal(f"it has {steps:,} time steps")
    x, batch_axis = call.reshape(cell.x.value, (1, *cell.x.shape)), 2 if cell.time_major else 1
    states = [call.reshape(state.value, (1, 1, cell.batch, -1)) for state in (cell.hidden, cell.memory)]
    # The rows of a batch are independent, so one at a time needs least memory.
    separable = isinstance(cell, PlainCell) and steps * cell.batch <= MOST_LSTM_STEPS
    rows = 1 if separable and call.scope.lean == Leanness.ROW_BY_ROW else cell.batch
    runs = [
        _unrolled(cell, call.slice(x, batch_axis, first, rows), *(call.slice(each, 2, first, rows) for each in states))
        for first in range(0, cell.batch, rows)
    ]
    outputs, hidden, memory = zip(*runs)
    call.update(HIDDEN, call.concat(hidden, 2))
    call.update(CELL, call.concat(memory, 2))
    return call.concat(outputs, batch_axis)


def _unrolled(cell: Cell, x: Value, hidden: Value, memory: Value) -> tuple[Value, Value, Value]:
    """The output of every step, and the last states."""
    call, axis, rows, outputs = cell.call, 1 if cell.time_major else 2, hidden.shape[2], []
    # The input products of all steps are one operation, unless there is no room to keep them.
    sequence = x if call.scope.lean else cell.input_products(x, cell.gates)
    for time in range(sequence.shape[axis]):
        current = call.reshape(call.slice(sequence, axis, time, 1), (1, 1, rows, -1))
        hidden, memory = cell.step(current, hidden, memory)
        outputs.append(hidden if cell.time_major else call.reshape(hidden, (1, rows, 1, -1)))
    return call.concat(outputs, axis), hidden, memory
