"""Writes small TOSA files. It needs no tosa-tools, and checks nothing, so that tests can write invalid ones too."""

import math
from typing import NamedTuple

import flatbuffers
import numpy as np

from carina.formats.tosa_schema import ATTRIBUTES, OPERATORS, TYPES

_CODES = {"SINGLE_ROUND": 1, "INEXACT_ROUND": 2, "DOUBLE_ROUND": 3, "NEAREST_NEIGHBOR": 1, "BILINEAR": 2}
_CODES |= {name: code for code, name in enumerate(TYPES)}
_BITS = {"bool": 1, "int4": 4, "int8": 8, "int16": 16, "int32": 32, "int48": 48}
_WITH_NAN_MODE = {"ARGMAX", "CLAMP", "MAXIMUM", "MINIMUM", "MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN"}


class Tensor(NamedTuple):
    name: str
    shape: tuple
    type: str
    data: bytes = b""


class Tosa:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.tensors, self.operators, self.inputs, self.regions = [], [], [], []

    def tensor(self, shape, type, data=b""):
        self.tensors.append(Tensor(f"t{len(self.tensors)}", tuple(map(int, shape)), type, data))
        return self.tensors[-1]

    def input(self, shape, type="int8"):
        self.inputs.append(self.tensor(shape, type))
        return self.inputs[-1]

    def constant(self, values, type):
        values = np.asarray(values, "<i8")
        octets = values.reshape(-1, 1).view(np.uint8)[:, : 8 if type == "shape" else (_BITS[type] + 7) // 8].ravel()
        if type == "int4":
            octets = np.append(octets, np.zeros(len(octets) % 2, np.uint8)) & 15
            octets = octets[::2] | octets[1::2] << 4
        made = self.tensor(values.shape, type, octets.tobytes())
        self.operators.append(("CONST_SHAPE" if type == "shape" else "CONST", (), (made,), {}))
        return made

    def noise(self, shape, type="int8", most=127):
        return self.constant(self.random.integers(-most, most + 1, shape), type)

    def op(self, kind, inputs, shape=None, type=None, **attributes):
        """The result is like the first input unless that is said. A list among the inputs is a constant shape."""
        inputs = [self.constant(each, "shape") if isinstance(each, list) else each for each in inputs]
        made = self.tensor(inputs[0].shape if shape is None else shape, type or inputs[0].type)
        self.operators.append((kind, inputs, (made,), attributes))
        return made

    def binary(self, kind, a, b, type=None, shift=0, **attributes):
        shifts = [self.constant([shift], "int8")] if kind == "MUL" else []
        return self.op(kind, [a, b, *shifts], np.broadcast_shapes(a.shape, b.shape), type, **attributes)

    def rescale(self, x, type, gain=1.0, zeros=(0, 0), rounding="SINGLE_ROUND", unsigned=(False, False)):
        """A sequence of gains has one for each channel."""
        bits = 15 if x.type == "int48" else 31
        fractions, exponents = np.frexp(np.atleast_1d(gain))
        operands = [
            self.constant(np.floor(fractions * 2**bits), "int16" if bits == 15 else "int32"),
            self.constant(bits - exponents, "int8"),
            self.constant([zeros[0]], x.type),
            self.constant([zeros[1]], type),
        ]
        flags = {"scale32": bits == 31, "rounding_mode": rounding, "per_channel": np.ndim(gain) > 0}
        return self.op(
            "RESCALE", [x, *operands], type=type, **flags, input_unsigned=unsigned[0], output_unsigned=unsigned[1]
        )

    def reshape(self, x, shape):
        return self.op("RESHAPE", [x, list(shape)], shape)

    def transpose(self, x, perms):
        return self.op("TRANSPOSE", [x], [x.shape[axis] for axis in perms], perms=perms)

    def clamp(self, x, low, high):
        size = _BITS[x.type] // 8
        low, high = (bound.to_bytes(size, "little", signed=True) for bound in (low, high))
        return self.op("CLAMP", [x], min_val=low, max_val=high)

    def reduce(self, kind, x, axis):
        return self.op(f"REDUCE_{kind}", [x], [1 if n == axis else size for n, size in enumerate(x.shape)], axis=axis)

    def sums(self, x, weights, kind="CONV2D", stride=1, pad=0, bias=None):
        """A convolution, before its RESCALE."""
        wide, zero = ("int32", -3) if x.type == "int8" else ("int48", 0)
        depthwise = kind == "DEPTHWISE_CONV2D"
        taps = weights.shape[:2] if depthwise else weights.shape[1:3]
        channels = math.prod(weights.shape[2:]) if depthwise else weights.shape[0]
        if kind == "TRANSPOSE_CONV2D":
            sizes = [(size - 1) * stride + 2 * pad + tap for size, tap in zip(x.shape[1:], taps)]
            geometry = {"out_pad": [pad] * 4, "stride": [stride] * 2}
        else:
            sizes = [(size + 2 * pad - tap) // stride + 1 for size, tap in zip(x.shape[1:], taps)]
            geometry = {"pad": [pad] * 4, "stride": [stride] * 2, "dilation": [1, 1]}
        zeros = self.constant([zero], x.type), self.constant([0], weights.type)
        inputs = [x, weights, bias or self.noise([channels], wide, 2000), *zeros]
        return self.op(kind, inputs, [x.shape[0], *sizes, channels], wide, **geometry, acc_type=wide)

    def conv(self, x, weights, *arguments, **named):
        sums = self.sums(x, weights, *arguments, **named)
        gains = self.random.uniform(0.5, 1, sums.shape[3]) / 100 / math.sqrt(math.prod(weights.shape) / sums.shape[3])
        return self.rescale(sums, x.type, gains, (0, 5 if x.type == "int8" else 0))

    def region(self, operands, make):
        """`make` gets a new block and its inputs, and gives its outputs. Returns the region's name and those."""
        block = Tosa(self.random.integers(1 << 30))
        block.regions = self.regions
        outputs = make(block, *(block.input(each.shape, each.type) for each in operands))
        self.regions.append((f"region{len(self.regions)}", block, outputs))
        return self.regions[-1][0], outputs

    def call(self, kind, inputs, like, **attributes):
        made = [self.tensor(each.shape, each.type) for each in like]
        self.operators.append((kind, inputs, made, attributes))
        return made

    def cond_if(self, condition, operands, then, otherwise):
        (first, like), (second, _) = self.region(operands, then), self.region(operands, otherwise)
        return self.call("COND_IF", [condition, *operands], like, then_graph=first, else_graph=second)

    def while_loop(self, operands, test, body):
        (first, _), (second, _) = self.region(operands, test), self.region(operands, body)
        return self.call("WHILE_LOOP", operands, operands, cond_graph=first, body_graph=second)

    def sample(self, seed=0, most=None):
        """An array for each input."""
        random, arrays = np.random.default_rng(seed), []
        for _, shape, type, _ in self.inputs:
            bound = min(most or 1 << 62, (1 << _BITS[type] - 1) - 1)
            values = random.integers(0, 2, shape) if type == "bool" else random.integers(-bound - 1, bound + 1, shape)
            arrays.append(np.asarray(values).astype("int64" if type == "int48" else type))
        return arrays

    def build(self, *outputs, version=(1, 0, 0)):
        blocks = [("main", self, outputs), *self.regions]
        regions = [(name, [block._table(name, results)]) for name, block, results in blocks]
        builder = flatbuffers.Builder()
        builder.ForceDefaults(True)
        builder.Finish(_write(builder, ((*version, False), regions)), b"TOSA")
        return bytes(builder.Output())

    def _table(self, name, outputs):
        def names(tensors):
            return [tensor.name for tensor in tensors]

        def operator(kind, inputs, results, attributes):
            code = OPERATORS.index(kind)
            fields = [
                _CODES.get(value, value) if isinstance(value, str) else value
                for value in map(attributes.get, ATTRIBUTES.get(kind, ()))
            ]
            return code, np.uint8(code), (*fields, *[1] * (kind in _WITH_NAN_MODE)), names(inputs), names(results)

        tensors = [(t.name, list(t.shape), TYPES.index(t.type), t.data) for t in self.tensors if t.type != "shape"]
        shapes = [(t.name, t.shape[0], t.data) for t in self.tensors if t.type == "shape"]
        return name, [operator(*each) for each in self.operators], tensors, names(self.inputs), names(outputs), shapes


def _write(builder, value):
    """A tuple is a table, a list is a vector, and an int has 32 bits."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, bytes):
        builder.Prep(8, len(value))
        return builder.CreateByteVector(value)
    if isinstance(value, list):
        items = [item if isinstance(item, int) else _write(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item, source in zip(reversed(items), reversed(value)):
            (builder.PrependInt32 if isinstance(source, int) else builder.PrependUOffsetTRelative)(item)
        return builder.EndVector()
    offsets = {
        slot: _write(builder, field)
        for slot, field in enumerate(value)
        if isinstance(field, str | bytes | list | tuple)
    }
    builder.StartObject(len(value))
    for slot, field in enumerate(value):
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        elif field is not None:
            (builder.PrependUint8Slot if isinstance(field, bool | np.uint8) else builder.PrependInt32Slot)(
                slot, field, 0
            )
    return builder.EndObject()
