"""The LSTM that TFLite Micro has, in nine operations a step."""

from collections.abc import Callable
from typing import Final

from carina.graph.ir import Value
from carina.graph.ops import BinaryKind, Squash
from carina.importers.tflite.call import Call
from carina.importers.tflite.lstm.cell import (
    BIASES,
    FORGET,
    INPUT,
    INPUT_WEIGHTS,
    OUTPUT,
    RECURRENT_WEIGHTS,
    UPDATE,
    Cell,
    Gates,
)
from carina.importers.tflite.multipliers import scale_of
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT16, INT32, INT64

_GATE_POWER: Final = -12


class PlainCell(Cell):
    def __init__(self, call: Call) -> None:
        super().__init__(call, (INPUT, FORGET, OUTPUT, UPDATE))
        for gate in self.gates:
            call.require_type(call.input(BIASES + gate), INT64 if self.x.dtype == INT16 else INT32)
        # Gate by gate takes twice the operations, so the sums must be a good part of all that is live.
        sums_bytes = 2 * 4 * self.memory.tensor.size_bytes
        self.one_by_one = (
            call.scope.lean and 4 * sums_bytes > self.x.tensor.size_bytes + call.output().tensor.size_bytes
        )
        self.saturate = Stage.of(INT16)
        self.keep = Stage.of(INT16, scale_of(2**-15))
        self.admit = Stage.of(INT16, scale_of(2**-30 / self.memory.scale))
        self.clip = Stage.of(INT16, clamp=self.clamp(call.option("cellClip") / self.memory.scale))
        self.emit = Stage.of(self.hidden.dtype, scale_of(2**-30 / self.hidden.scale), self.hidden.zero)

    def ratio(self, a: float, b: float, gate: int) -> float:
        return a * b * 2.0**-_GATE_POWER

    def input_products(self, x: Value, gates: Gates) -> Value:
        return self.products(x, self.x, INPUT_WEIGHTS, gates, INT16, biased=True)

    def _sums(self, current: Value, hidden: Value, gates: Gates) -> Value:
        products = self.input_products(current, gates) if self.call.scope.lean else current
        recurrent = self.products(hidden, self.hidden, RECURRENT_WEIGHTS, gates, INT16)
        return self.call.binary(BinaryKind.ADD, products, recurrent, INT16, self.saturate)

    def _activations(self, current: Value, hidden: Value) -> Callable[[int], Value]:
        if self.one_by_one:
            return lambda gate: self._squashed(self._sums(current, hidden, (gate,)), _GATE_POWER, gate == UPDATE)
        sums = self._sums(current, hidden, self.gates)
        sigmoids = self._squashed(self.part(sums, INPUT, 3), _GATE_POWER, False)
        update = self._squashed(self.part(sums, UPDATE), _GATE_POWER, True)
        return lambda gate: update if gate == UPDATE else self.part(sigmoids, gate)

    def step(self, current: Value, hidden: Value, memory: Value) -> tuple[Value, Value]:
        call, activation = self.call, self._activations(current, hidden)
        admitted = call.binary(BinaryKind.MUL, activation(INPUT), activation(UPDATE), INT16, self.admit)
        kept = call.binary(BinaryKind.MUL, activation(FORGET), memory, INT16, self.keep)
        memory = call.binary(BinaryKind.ADD, kept, admitted, INT16, self.clip)
        show, shown = activation(OUTPUT), self._squashed(memory, self.power, True)
        return call.binary(BinaryKind.MUL, shown, show, hidden.dtype, self.emit), memory

    def _squashed(self, x: Value, power: int, tanh: bool) -> Value:
        left = power - _GATE_POWER
        return self.call.add(Squash, x.shape, INT16, x, Scale(3 << max(left, 0), max(-left, 0), Rounding.NATURAL), tanh)
