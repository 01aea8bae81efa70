"""The LSTMs that only LiteRT has: with a coupled input gate, peepholes, projection or layer normalisation."""

from typing import Final

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.graph.ops import BinaryKind
from carina.graph.words import Word
from carina.importers.tflite.call import Call, Operand, describe, with_one_scale
from carina.importers.tflite.convolution import bias_of, dense
from carina.importers.tflite.limits import LSTM_FORM
from carina.importers.tflite.lstm.cell import (
    BIASES,
    FORGET,
    INPUT,
    INPUT_WEIGHTS,
    NORMS,
    OUTPUT,
    PEEPHOLES,
    PROJECTION,
    RECURRENT_WEIGHTS,
    UPDATE,
    Cell,
    Gates,
)
from carina.importers.tflite.lstm.normalisation import MOST_UNITS, standardised
from carina.importers.tflite.multipliers import scale_of, single
from carina.importers.tflite.sequences import squashed
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT32, Array

_PEEPHOLE_SLOTS: Final = {INPUT: PEEPHOLES, FORGET: PEEPHOLES + 1, OUTPUT: PEEPHOLES + 2}
_GATE_INTEGER_BITS: Final = 3


def is_variant(call: Call) -> bool:
    return not call.has(INPUT_WEIGHTS) or any(map(call.has, (PEEPHOLES + 1, PROJECTION, NORMS + FORGET)))


class VariantCell(Cell):
    """LiteRT works out every ratio in float32."""

    def __init__(self, call: Call) -> None:
        super().__init__(call, (INPUT, FORGET, OUTPUT, UPDATE)[not call.has(INPUT_WEIGHTS) :])
        self.normalises, between = call.has(NORMS + FORGET), call.operator.intermediates
        if self.x.dtype != INT8 or len(between) != 5 or not -13 <= self.power <= -9:
            found = f"{self.x.dtype} with {len(between)} intermediates and a cell scale of {self.memory.scale:g}"
            raise LSTM_FORM.refusal(f"it is {found}")
        if self.normalises and self.units > MOST_UNITS:
            raise LSTM_FORM.refusal(f"it normalises {self.units:,} units")
        self.unprojected = with_one_scale(call.operand(between[4]))
        if call.has(PROJECTION):  # LiteRT then negates the zero point, which shows where the values saturate.
            self.unprojected = self.unprojected._replace(zero=-self.unprojected.zero)
        self.gate_scales = [call.operand(number).scale if self.normalises else 2**-12 for number in between[:4]]
        if not (self.unprojected.scale and all(self.gate_scales[gate] for gate in self.gates)):
            raise LSTM_FORM.refusal("one of its intermediates has no scale")
        self.projection = self.matrix(PROJECTION, self.outputs, self.units) if call.has(PROJECTION) else None

    def ratio(self, a: float, b: float, gate: int) -> float:
        return single(single(a * b) / self.gate_scales[gate])

    def input_products(self, x: Value, gates: Gates) -> Value:
        return self.call.rescale(self.products(x, self.x, INPUT_WEIGHTS, gates, INT16, not self.normalises), INT32)

    def step(self, current: Value, hidden: Value, memory: Value) -> tuple[Value, Value]:
        call = self.call
        products = self.input_products(current, self.gates) if call.scope.lean else current
        recurrent = self.products(hidden, self.hidden, RECURRENT_WEIGHTS, self.gates, INT32)
        sums = call.binary(BinaryKind.ADD, products, recurrent, INT16)
        # With peepholes, the output gate has to wait for the new cell state.
        waits = call.has(_PEEPHOLE_SLOTS[OUTPUT])
        early = [gate for gate in self.gates if gate != OUTPUT or not waits]
        ready = self._prepared(sums, early, memory)
        gates = squashed(call, call.slice(ready, 3, 0, (len(early) - 1) * self.units), _GATE_INTEGER_BITS, False)
        update = squashed(
            call, call.slice(ready, 3, (len(early) - 1) * self.units, self.units), _GATE_INTEGER_BITS, True
        )
        forget = self.part(gates, FORGET)
        admit = self.part(gates, INPUT) if INPUT in self.gates else call.binary(BinaryKind.SUB, 32767, forget, INT16)
        kept, admitted = (
            call.binary(BinaryKind.MUL, a, b, INT16, Stage.of(INT16, Scale(1, shift, Rounding.AWAY)))
            for a, b, shift in ((forget, memory, 15), (admit, update, 30 + self.power))
        )
        steps = single(call.option("cellClip") / self.memory.scale)
        clip = Stage.of(INT16, clamp=self.clamp(steps) if steps >= 1 else None)
        memory = call.binary(BinaryKind.ADD, kept, admitted, INT16, clip)
        if waits:
            show = squashed(call, self._prepared(sums, [OUTPUT], memory), _GATE_INTEGER_BITS, False)
        else:
            show = self.part(gates, OUTPUT)
        emit = Stage.of(INT8, scale_of(single(2**-30 / self.unprojected.scale)), self.unprojected.zero)
        hidden = call.binary(BinaryKind.MUL, show, squashed(call, memory, 15 + self.power, True), INT8, emit)
        return hidden if self.projection is None else self._projected(hidden, self.projection), memory

    def _prepared(self, sums: Value, gates: list[int], memory: Value) -> Value:
        """The inputs of some gates' activations, side by side."""
        joined = self.call.concat([self._with_peephole(self.part(sums, gate), gate, memory) for gate in gates], 3)
        return self._normalised(joined, gates) if self.normalises else joined

    def _vector(self, slot: int) -> Operand:
        vector = self.call.quantised(slot)
        self.call.require_type(vector, INT16)
        if self.call.data(slot).shape != (self.units,):
            raise self.call.invalid(f"needs {self.units} elements in {describe(vector.tensor)}")
        return vector

    def _with_peephole(self, x: Value, gate: int, memory: Value) -> Value:
        if gate == UPDATE or not self.call.has(_PEEPHOLE_SLOTS[OUTPUT]):
            return x
        weights = self._vector(_PEEPHOLE_SLOTS[gate])
        stage = Stage.of(INT32, scale_of(self.ratio(weights.scale, 2.0**self.power, gate)))
        gains = self.call.data(_PEEPHOLE_SLOTS[gate])
        if self.outputs < self.units:
            # LiteRT takes the rows to be as long as the projected ones, and so never reaches the last elements.
            rows = self.batch if self.time_major else 1
            gains = np.pad(np.tile(gains[: self.outputs], rows), (0, rows * (self.units - self.outputs))).reshape(
                rows, -1
            )
        products = self.call.binary(BinaryKind.MUL, memory, constant(gains), INT32, stage)
        return self.call.binary(BinaryKind.ADD, products, x, INT16)

    def _normalised(self, x: Value, gates: list[int]) -> Value:
        call, vectors = self.call, [self._vector(NORMS + gate) for gate in gates]
        gains, offsets, guards = (
            Word(call, constant(np.array(rows).astype(INT32).reshape(1, 1, len(gates), -1)))
            for rows in (
                [call.data(NORMS + gate) for gate in gates],
                [bias_of(call, BIASES + gate, self.units) for gate in gates],
                [max(1, min(int(single(10000 * vector.scale)), 1 << 30)) for vector in vectors],
            )
        )
        rows = call.reshape(x, (1, self.batch, len(gates), self.units))
        scaled = (standardised(call, rows, guards) * gains + offsets).shifted_away(10).reshaped(*x.shape)
        stages = [Stage.of(INT16, scale_of(vector.scale * 2**12)) for vector in vectors]
        parts = [call.slice(scaled.value, 3, index * self.units, self.units) for index in range(len(gates))]
        return call.concat([call.rescale(part, INT16, stage) for part, stage in zip(parts, stages)], 3)

    def _projected(self, x: Value, weights: Array) -> Value:
        call = self.call
        ratio = single(single(call.input(PROJECTION).scale * self.unprojected.scale) / self.hidden.scale)
        steps = single(call.option("projClip") / call.quantised_output(INT8).scale)
        clip = int(min(steps, 127)) if steps >= 1 else 0
        stage = Stage.of(INT8, scale_of(ratio), self.hidden.zero, (-clip, clip) if clip else None)
        return dense(call, x, self.unprojected.zero, weights, bias_of(call, PROJECTION + 1, self.outputs), stage, INT8)
