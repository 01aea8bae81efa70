"""UNIDIRECTIONAL_SEQUENCE_LSTM, unrolled over time."""

from carina.graph.ir import Value
from carina.importers.tflite.call import Call, imports
from carina.importers.tflite.limits import LSTM_FORM, LSTM_STEPS, MOST_LSTM_STEPS, SCALE_RATIO
from carina.importers.tflite.lstm.cell import CELL, HIDDEN, Cell
from carina.importers.tflite.lstm.plain import PlainCell
from carina.importers.tflite.lstm.variant import VariantCell, is_variant
from carina.numerics.types import INT8, INT16


@imports("UNIDIRECTIONAL_SEQUENCE_LSTM", types=(INT8, INT16), limits=(LSTM_FORM, LSTM_STEPS, SCALE_RATIO))
def lstm(call: Call) -> Value:
    """With a coupled gate, peepholes, projection or layer normalisation it follows LiteRT, and is far slower."""
    cell: Cell = VariantCell(call) if is_variant(call) else PlainCell(call)
    hidden, memory = (call.reshape(state.value, (1, 1, cell.batch, -1)) for state in (cell.hidden, cell.memory))
    axis, outputs = 1 if cell.time_major else 2, []
    if (steps := cell.x.shape[axis - 1]) > MOST_LSTM_STEPS:
        raise LSTM_STEPS.refusal(f"it has {steps:,} time steps")
    # The input products of all steps are one operation, unless there is no room to keep them.
    sequence = call.reshape(cell.x.value, (1, *cell.x.shape))
    sequence = sequence if call.scope.lean else cell.input_products(sequence, cell.gates)
    for time in range(sequence.shape[axis]):
        current = call.reshape(call.slice(sequence, axis, time, 1), (1, 1, cell.batch, -1))
        hidden, memory = cell.step(current, hidden, memory)
        outputs.append(hidden if cell.time_major else call.reshape(hidden, (1, cell.batch, 1, -1)))
    call.update(HIDDEN, hidden)
    call.update(CELL, memory)
    return call.concat(outputs, axis)
