"""The LSTM that TFLite Micro has, in nine operations a step."""

from typing import Final

import numpy as np

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Squash
from carina.importers.tflite.call import Call, Operand
from carina.importers.tflite.convolution import dense
from carina.importers.tflite.lstm.cell import (
    BIASES,
    FORGET,
    INPUT,
    INPUT_WEIGHTS,
    OUTPUT,
    RECURRENT_WEIGHTS,
    UPDATE,
    Cell,
)
from carina.importers.tflite.multipliers import for_wide_sums, scale_of
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT16, INT32, INT64, Array

_GATE_POWER: Final = -12


class PlainCell(Cell):
    def __init__(self, call: Call) -> None:
        super().__init__(call, (INPUT, FORGET, OUTPUT, UPDATE))
        for gate in self.gates:
            call.require_type(call.input(BIASES + gate), INT64 if self.x.dtype == INT16 else INT32)
        self.weights, self.stage = self._gates_of(RECURRENT_WEIGHTS, self.hidden, self.units)
        self.no_bias = np.zeros(4 * self.units, INT64)
        self.saturate = Stage.of(INT16)
        self.keep = Stage.of(INT16, scale_of(2**-15))
        self.admit = Stage.of(INT16, scale_of(2**-30 / self.memory.scale))
        self.clip = Stage.of(INT16, clamp=self.clamp(call.option("cellClip") / self.memory.scale))
        self.emit = Stage.of(self.hidden.dtype, scale_of(2**-30 / self.hidden.scale), self.hidden.zero)

    def _gates_of(self, first: int, x: Operand, columns: int) -> tuple[Array, Stage]:
        weights, stage = self.stacked(first, columns, lambda _, w: x.scale * w.scale / 2**_GATE_POWER, INT16)
        return weights, for_wide_sums(stage) if x.dtype == INT16 else stage

    def input_products(self) -> Value:
        weights, stage = self._gates_of(INPUT_WEIGHTS, self.x, self.x.shape[2])
        return dense(self.call, self.x.value, self.x.zero, weights, self.biases(), stage, INT16)

    def step(self, products: Value, hidden: Value, memory: Value) -> tuple[Value, Value]:
        call = self.call
        recurrent = dense(call, hidden, self.hidden.zero, self.weights, self.no_bias, self.stage, INT16)
        sums = call.binary(BinaryKind.ADD, products, recurrent, INT16, self.saturate)
        gates = self._squashed(self.part(sums, INPUT, 3), _GATE_POWER, False)
        update = self._squashed(self.part(sums, UPDATE), _GATE_POWER, True)
        kept = call.binary(BinaryKind.MUL, self.part(gates, FORGET), memory, INT16, self.keep)
        admitted = call.binary(BinaryKind.MUL, self.part(gates, INPUT), update, INT16, self.admit)
        memory = call.binary(BinaryKind.ADD, kept, admitted, INT16, self.clip)
        shown = self._squashed(memory, self.power, True)
        return call.binary(BinaryKind.MUL, shown, self.part(gates, OUTPUT), hidden.dtype, self.emit), memory

    def _squashed(self, x: Value, power: int, tanh: bool) -> Value:
        left = power - _GATE_POWER
        return self.call.add(Squash, x.shape, INT16, x, Scale(3 << max(left, 0), max(-left, 0), Rounding.NATURAL), tanh)
