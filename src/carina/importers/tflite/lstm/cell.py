"""What every form of LSTM shares: its tensors, and the products of all its gates at once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.importers.tflite.call import Call, Operand, describe
from carina.importers.tflite.convolution import bias_of
from carina.importers.tflite.limits import LSTM_FORM
from carina.importers.tflite.multipliers import scales_of
from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import INT8, INT16, Array, DType, value_range

INPUT, FORGET, UPDATE, OUTPUT = range(4)  # The gates, in the order of the operator's inputs.
# Where each group of the operator's inputs starts.
INPUT_WEIGHTS: Final = 1
RECURRENT_WEIGHTS: Final = 5
PEEPHOLES: Final = 9
BIASES: Final = 12
PROJECTION: Final = 16
HIDDEN: Final = 18
CELL: Final = 19
NORMS: Final = 20
_TANH: Final = 4


class Cell(ABC):
    """Tensors of one step are [1, 1, batch, channels]. `gates` lie side by side along the channels, sigmoids first."""

    def __init__(self, call: Call, gates: Sequence[int]) -> None:
        self.call, self.gates = call, gates
        self.x, self.time_major = call.quantised(0, 3), bool(call.option("timeMajor"))
        self.batch = self.x.shape[self.time_major]
        self.units, self.outputs = call.input(RECURRENT_WEIGHTS + OUTPUT, 2).shape
        self.hidden = call.state(HIDDEN, self.batch * self.outputs)
        self.memory = call.state(CELL, self.batch * self.units)
        call.require_type(self.hidden, self.x.dtype)
        call.require_type(self.memory, INT16)
        if self.outputs != self.units and not call.has(PROJECTION):
            raise call.invalid(f"has {self.units} units and {self.outputs} outputs, but no projection")
        if not 2**-30 <= self.memory.scale <= 1 or not self.hidden.scale:
            raise LSTM_FORM.refusal(f"its states have the scales {self.hidden.scale:g} and {self.memory.scale:g}")
        if call.option("fusedActivationFunction") != _TANH or call.option("diagonalRecurrentTensors"):
            raise LSTM_FORM.refusal("it has another activation, or diagonal recurrent weights")
        self.power = round(math.log2(self.memory.scale))

    @abstractmethod
    def input_products(self) -> Value:
        """For all steps, as an image with the input's first two axes."""

    @abstractmethod
    def step(self, products: Value, hidden: Value, memory: Value) -> tuple[Value, Value]:
        """The next hidden state and cell state."""

    def matrix(self, slot: int, rows: int, columns: int) -> Array:
        weights = self.call.quantised(slot)
        self.call.require_type(weights, INT8)
        if weights.shape != (rows, columns):
            raise self.call.invalid(f"needs the shape [{rows}, {columns}] in {describe(weights.tensor)}")
        return self.call.data(slot).astype(INT16).reshape(rows, 1, 1, columns)

    def stacked(
        self, first: int, columns: int, ratio: Callable[[int, Operand], float], dtype: DType
    ) -> tuple[Array, Stage]:
        """One matrix for all gates, and a stage with each gate's `ratio`, given the gate and its weights."""
        weights = np.concatenate([self.matrix(first + gate, self.units, columns) for gate in self.gates])
        ratios = np.array([ratio(gate, self.call.input(first + gate)) for gate in self.gates])
        multipliers, shifts = (np.repeat(column, self.units) for column in scales_of(ratios))
        return weights, Stage(multipliers, shifts, Rounding.DOUBLE, 0, *value_range(dtype))

    def biases(self) -> Array:
        return np.concatenate([bias_of(self.call, BIASES + gate, self.units) for gate in self.gates])

    def part(self, x: Value, gate: int, count: int = 1) -> Value:
        """The channels of `count` neighbouring gates."""
        return self.call.slice(x, 3, self.gates.index(gate) * self.units, count * self.units)

    def clamp(self, steps: float) -> tuple[int, int] | None:
        """From the cell's clip, in steps of the cell state."""
        return (-int(min(steps, 32767)), int(min(steps, 32767))) if self.call.option("cellClip") > 0 else None
