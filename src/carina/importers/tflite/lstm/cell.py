"""What every form of LSTM shares: its tensors, and the products of all its gates at once."""

import math
from abc import ABC, abstractmethod
from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.importers.tflite.call import Call, Operand, describe
from carina.importers.tflite.convolution import bias_of, dense
from carina.importers.tflite.limits import LSTM_FORM
from carina.importers.tflite.multipliers import for_wide_sums, scales_of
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

Gates = tuple[int, ...]


class Cell(ABC):
    """Tensors of one step are [1, 1, batch, channels]. `gates` lie side by side along the channels, sigmoids first."""

    def __init__(self, call: Call, gates: Gates) -> None:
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
        self._filters: dict[tuple[int, Gates], tuple[Array, Array, Stage]] = {}

    @abstractmethod
    def ratio(self, a: float, b: float, gate: int) -> float:
        """What brings a product of two scales to that of a gate's sum."""

    @abstractmethod
    def input_products(self, x: Value, gates: Gates) -> Value: ...

    @abstractmethod
    def step(self, current: Value, hidden: Value, memory: Value) -> tuple[Value, Value]:
        """The next hidden state and cell state. `current` is the step's input products or, if lean, its input."""

    def matrix(self, slot: int, rows: int, columns: int) -> Array:
        weights = self.call.quantised(slot)
        self.call.require_type(weights, INT8)
        if weights.shape != (rows, columns):
            raise self.call.invalid(f"needs the shape [{rows}, {columns}] in {describe(weights.tensor)}")
        return self.call.data(slot).astype(INT16).reshape(rows, 1, 1, columns)

    def products(self, x: Value, like: Operand, first: int, gates: Gates, dtype: DType, biased: bool = False) -> Value:
        """One convolution for several gates, whose weights start at input `first`. Every step shares its arrays."""
        if (first, gates) not in self._filters:
            weights = np.concatenate([self.matrix(first + gate, self.units, x.shape[3]) for gate in gates])
            ratios = np.array([self.ratio(like.scale, self.call.input(first + gate).scale, gate) for gate in gates])
            multipliers, shifts = (np.repeat(column, self.units) for column in scales_of(ratios))
            stage = Stage(multipliers, shifts, Rounding.DOUBLE, 0, *value_range(dtype))
            bias = np.concatenate([bias_of(self.call, BIASES + gate, self.units) * biased for gate in gates])
            self._filters[first, gates] = weights, bias, for_wide_sums(stage) if x.dtype == INT16 else stage
        return dense(self.call, x, like.zero, *self._filters[first, gates], dtype)

    def part(self, x: Value, gate: int, count: int = 1) -> Value:
        """The channels of `count` neighbouring gates."""
        return self.call.slice(x, 3, self.gates.index(gate) * self.units, count * self.units)

    def clamp(self, steps: float) -> tuple[int, int] | None:
        """From the cell's clip, in steps of the cell state."""
        return (-int(min(steps, 32767)), int(min(steps, 32767))) if self.call.option("cellClip") > 0 else None
