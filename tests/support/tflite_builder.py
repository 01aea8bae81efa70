"""Writes small .tflite models for tests.

    net = Net(seed=1)
    x = net.input((1, 8, 8, 3))
    y = net.conv(x, 16, kernel=3, stride=2, activation="RELU")
    data = net.build(net.softmax(net.dense(net.reshape(y, (1, -1)), 10)))

`Net.op` writes any operator; the other methods also work out shapes, random weights, and output scales with which
values neither saturate nor collapse. Every method takes `dtype`, `scale` and `zero` for its result.
"""

import math
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

OPTION_TABLES = {
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "L2_POOL_2D": "Pool2D",
    "L2_NORMALIZATION": "L2Norm",
    "MAXIMUM": "MaximumMinimum",
    "MINIMUM": "MaximumMinimum",
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"], "Reducer"),
}
OPTION_NUMBERS = {name.lower(): (name, number) for name, number in vars(schema.BuiltinOptions).items()}
ENUMS = {
    "padding": schema.Padding,
    "fusedActivationFunction": schema.ActivationFunctionType,
    "mode": schema.MirrorPadMode,
    "outputType": schema.TensorType,
}
COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
QUANTISED = ("int8", "uint8", "int16")


class Tensor(NamedTuple):
    index: int
    shape: tuple
    dtype: str
    scale: float | None
    zero: int

    @property
    def reach(self):
        """The real magnitude of half the type's range."""
        return (self.scale or 1.0) * half_range(self.dtype)


def half_range(dtype):
    return 32768 if dtype == "int16" else 128


def middle(dtype):
    return 128 if dtype == "uint8" else 0


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def window_outputs(sizes, kernel, stride, dilation, padding):
    return tuple(
        -(-(size if padding == "SAME" else size - (taps - 1) * spacing) // step)
        for size, taps, step, spacing in zip(sizes, kernel, stride, dilation)
    )


class Net:
    """One subgraph. `subgraph()` starts another in the same model."""

    def __init__(self, seed=0, parent=None):
        self.random = parent.random if parent else np.random.default_rng(seed)
        self.model = parent.model if parent else schema.ModelT()
        if not parent:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.operatorCodes, self.model.subgraphs = [], []
        self.dyadic = False  # Every scale is a power of two, so that results often fall on ties.
        self.lopsided = False  # Some zero points are at an end of their type.
        self.pruned = False  # Weights have zeros, empty channels, and channels that the bias swamps.
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.number = len(self.model.subgraphs)
        self.graph.name = f"subgraph{self.number}"
        self.model.subgraphs.append(self.graph)

    def subgraph(self):
        return Net(parent=self)

    def tensor(self, shape, dtype="int8", scale=None, zero=0, data=None, axis=0, variable=False, name=None):
        """`scale` may be an array, along `axis`."""
        entry, index = schema.TensorT(), len(self.graph.tensors)
        entry.shape, entry.name, entry.isVariable = [int(size) for size in shape], name or f"t{index}", variable
        entry.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            scales = np.atleast_1d(np.float32(np.exp2(np.log2(scale).round()) if self.dyadic else scale))
            entry.quantization = schema.QuantizationParametersT()
            entry.quantization.scale, entry.quantization.zeroPoint = scales.tolist(), [int(zero)] * len(scales)
            entry.quantization.quantizedDimension, scale = axis, float(scales[0])
        if data is not None:
            entry.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)
        self.graph.tensors.append(entry)
        return Tensor(index, tuple(entry.shape), dtype, scale, int(zero))

    def input(self, shape, dtype="int8", scale=None, zero=None, name=None):
        if scale is None and dtype in QUANTISED:
            scale = self.random.uniform(2, 6) / half_range(dtype)
        x = self.tensor(shape, dtype, scale, self.some_zero(dtype) if zero is None else zero, name=name)
        self.graph.inputs.append(x.index)
        return x

    def constant(self, data, dtype=None, scale=None, zero=0, axis=0):
        """Plain lists and integers become int32."""
        data = np.asarray(data, dtype or getattr(data, "dtype", "int32"))
        return self.tensor(data.shape, data.dtype.name, scale, zero, data, axis)

    def random_constant(self, shape, like):
        limits = np.iinfo(like.dtype)
        data = self.random.integers(max(limits.min, -32768), min(limits.max, 32767), shape, endpoint=True)
        return self.constant(data, like.dtype, like.scale, like.zero)

    def some_zero(self, dtype):
        if self.lopsided and dtype in ("int8", "uint8") and self.random.random() < 0.5:
            return middle(dtype) + (127 if self.random.random() < 0.1 else -128)
        return middle(dtype) + int(self.random.integers(-20, 21)) if dtype in ("int8", "uint8") else 0

    def emit(self, kind, inputs, outputs, intermediates=(), custom=None, **options):
        """An input is a Tensor, None for an absent one, or the data of a constant. Options have the schema's names."""
        operator, code = schema.OperatorT(), getattr(schema.BuiltinOperator, kind)
        known = [(entry.builtinCode, entry.customCode) for entry in self.model.operatorCodes]
        if (code, custom) not in known:
            entry = schema.OperatorCodeT()
            entry.builtinCode, entry.deprecatedBuiltinCode, entry.customCode = code, min(code, 127), custom
            self.model.operatorCodes.append(entry)
            known.append((code, custom))
        operator.opcodeIndex = known.index((code, custom))
        operator.inputs = [
            -1 if x is None else (x if isinstance(x, Tensor) else self.constant(x)).index for x in inputs
        ]
        operator.outputs = [y.index for y in outputs]
        operator.intermediates = [x.index for x in intermediates] or None
        table = OPTION_NUMBERS.get(f"{OPTION_TABLES.get(kind, kind).replace('_', '')}options".lower())
        if table:
            operator.builtinOptionsType, operator.builtinOptions = table[1], getattr(schema, f"{table[0]}T")()
        for name, value in options.items():
            getattr(operator.builtinOptions, name)  # A misspelt option must not pass unseen.
            named = name in ENUMS and isinstance(value, str)
            setattr(operator.builtinOptions, name, getattr(ENUMS[name], value) if named else value)
        self.graph.operators.append(operator)
        return outputs

    def like(self, x, shape=None, dtype=None, scale=None, zero=None):
        """A new tensor that has whatever is not given from `x`."""
        dtype = dtype or x.dtype
        if dtype == x.dtype:
            scale, zero = scale or x.scale, x.zero if zero is None else zero
        return self.tensor(x.shape if shape is None else shape, dtype, scale, zero or 0)

    def op(self, kind, inputs, shape=None, dtype=None, scale=None, zero=None, **options):
        """An operator whose one result is like its first Tensor input, except as given."""
        first = next(x for x in inputs if isinstance(x, Tensor))
        return self.emit(kind, inputs, [self.like(first, shape, dtype, scale, zero)], **options)[0]

    def scaled(self, kind, inputs, shape, reach, dtype=None, scale=None, zero=None, **options):
        """An operator whose real results lie mostly within `reach` of zero."""
        first = next(x for x in inputs if isinstance(x, Tensor))
        dtype = dtype or first.dtype
        if dtype in QUANTISED:
            scale = scale or reach * self.random.uniform(0.8, 1.25) / half_range(dtype)
            zero = self.some_zero(dtype) if zero is None else zero
        return self.op(kind, inputs, shape, dtype, scale, zero, **options)

    def weights(self, x, shape, axis=0, per_channel=True, bias=True):
        """Random weights that keep the magnitude of `x`, and a bias: True, False or the name of its type."""
        channels = shape[axis]
        fan_in = math.prod(shape) // channels
        data = self.random.normal(0, 48, shape).round().clip(-127, 127)
        if self.pruned:
            for kept in (shape, np.where(np.arange(len(shape)) == axis, shape, 1), shape[-1:]):
                data *= self.random.random(kept) < 0.7
        legacy = x.dtype == "uint8"
        scales = self.random.uniform(0.6, 1.4, channels if per_channel and not legacy else 1) / (48 * fan_in**0.5)
        if legacy:
            weights = self.constant(data + 128, "uint8", scales, self.some_zero("uint8") // 4 + 96)
        else:
            weights = self.constant(data, "int8", scales, axis=axis)
        if not bias:
            return weights, None
        bias_type = bias if isinstance(bias, str) else "int64" if x.dtype == "int16" else "int32"
        values = self.random.normal(0, 6 * half_range(x.dtype) * fan_in**0.5, channels).round()
        if self.pruned:
            values *= self.random.choice([1, 1, 1, 0, 300 if x.dtype != "int16" else 8], channels)
        return weights, self.constant(values, bias_type, np.float32(scales) * np.float32(x.scale))

    def _convolve(self, kind, x, filters, channels, stride, dilation, padding, activation, **rest):
        (stride_h, stride_w), (dilation_h, dilation_w) = pair(stride), pair(dilation)
        sizes = window_outputs(x.shape[1:3], filters[0].shape[1:3], pair(stride), pair(dilation), padding)
        options = {"strideH": stride_h, "strideW": stride_w, "padding": padding, "fusedActivationFunction": activation}
        options |= {"dilationHFactor": dilation_h, "dilationWFactor": dilation_w}
        inputs = [x, *filter(None, filters)]
        return self.scaled(kind, inputs, (x.shape[0], *sizes, channels), 1.3 * x.reach, **options, **rest)

    def conv(
        self, x, channels, kernel=3, stride=1, dilation=1, padding="SAME", activation="NONE", groups=1, **rest
    ):  # fmt: skip
        """`filters` gives the weights and the bias; otherwise `per_channel` and `bias` go to `weights`."""
        filters = self._filters(x, (channels, *pair(kernel), x.shape[3] // groups), 0, rest)
        return self._convolve("CONV_2D", x, filters, channels, stride, dilation, padding, activation, **rest)

    def depthwise(self, x, kernel=3, stride=1, dilation=1, padding="SAME", activation="NONE", multiplier=1, **rest):
        channels = x.shape[3] * multiplier
        filters = self._filters(x, (1, *pair(kernel), channels), 3, rest)
        rest["depthMultiplier"] = multiplier
        return self._convolve("DEPTHWISE_CONV_2D", x, filters, channels, stride, dilation, padding, activation, **rest)

    def _filters(self, x, shape, axis, options):
        chosen = {name: options.pop(name) for name in ("per_channel", "bias") if name in options}
        return options.pop("filters", None) or self.weights(x, shape, axis, **chosen)

    def transpose_conv(self, x, channels, kernel=3, stride=2, padding="SAME", activation="NONE", **rest):
        weights, bias = self._filters(x, (channels, *pair(kernel), x.shape[3]), 0, rest)
        sizes = [
            size * step if padding == "SAME" else (size - 1) * step + taps
            for size, taps, step in zip(x.shape[1:3], pair(kernel), pair(stride))
        ]
        shape = (x.shape[0], *sizes, channels)
        rest |= dict(zip(("strideH", "strideW"), pair(stride)), padding=padding, fusedActivationFunction=activation)
        inputs = [shape, weights, x, *([bias] if bias else [])]
        return self.scaled("TRANSPOSE_CONV", inputs, shape, x.reach, **{"dtype": x.dtype, **rest})

    def dense(self, x, units, activation="NONE", **rest):
        rest.setdefault("per_channel", False)
        filters = self._filters(x, (units, x.shape[-1]), 0, rest)
        rest |= {"fusedActivationFunction": activation, "keepNumDims": len(x.shape) != 2}
        return self.scaled("FULLY_CONNECTED", [x, *filters], (*x.shape[:-1], units), 1.3 * x.reach, **rest)

    def matmul(self, a, b, adjX=False, adjY=False, **rest):
        rows, depth = a.shape[:-3:-1] if adjX else a.shape[-2:]
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, b.shape[-2 if adjY else -1])
        reach = a.reach * b.reach * depth**0.5 / 2
        return self.scaled("BATCH_MATMUL", [a, b], shape, reach, adjX=adjX, adjY=adjY, **rest)

    def pool(self, kind, x, kernel=2, stride=None, padding="VALID", activation="NONE", **rest):
        kernel, stride = pair(kernel), pair(stride or kernel)
        shape = (x.shape[0], *window_outputs(x.shape[1:3], kernel, stride, (1, 1), padding), x.shape[3])
        rest |= dict(zip(("filterHeight", "filterWidth", "strideH", "strideW"), kernel + stride))
        return self.op(kind, [x], shape, padding=padding, fusedActivationFunction=activation, **rest)

    def binary(self, kind, a, b, activation=None, **rest):
        shape = np.broadcast_shapes(a.shape, b.shape)
        if activation:
            rest["fusedActivationFunction"] = activation
        if kind in COMPARISONS:
            return self.op(kind, [a, b], shape, "bool")
        reach = {
            "ADD": a.reach + b.reach,
            "SUB": a.reach + b.reach,
            "MUL": a.reach * b.reach / 1.5,
            "SQUARED_DIFFERENCE": a.reach**2 + b.reach**2,
            "DIV": 4 * a.reach / b.reach,
            "PRELU": a.reach * max(1, b.reach / 2),
        }.get(kind)
        if reach is None:
            return self.op(kind, [a, b], shape, **rest)
        return self.scaled(kind, [a, b], shape, reach, **rest)

    def unary(self, kind, x, **rest):
        """Any elementwise operator of one tensor, with the output scale that TFLite prescribes where it does."""
        wide = x.dtype == "int16"
        lowest = 0 if wide else middle(x.dtype) - 128
        fixed = {
            "LOGISTIC": (1 / 32768 if wide else 1 / 256, lowest),
            "SOFTMAX": (1 / 32768 if wide else 1 / 256, lowest),
            "TANH": (1 / half_range(x.dtype), middle(x.dtype)),
            "L2_NORMALIZATION": (1 / 128, middle(x.dtype)),
            "LOG_SOFTMAX": (16 / 256, lowest + 255),
        }
        if kind in fixed and x.dtype in QUANTISED:
            return self.op(kind, [x], **{"scale": fixed[kind][0], "zero": fixed[kind][1], **rest})
        reach = {"EXP": math.exp(min(x.reach, 3)), "SQRT": x.reach**0.5, "SQUARE": x.reach**2, "LOG": 4, "RSQRT": 4}
        return self.scaled(kind, [x], x.shape, reach.get(kind, x.reach), **rest)

    def softmax(self, x, beta=1.0, **rest):
        return self.unary("SOFTMAX", x, beta=beta, **rest)

    def quantize(self, x, dtype=None, **rest):
        return self.scaled("QUANTIZE", [x], x.shape, x.reach if x.scale else 4, dtype or x.dtype, **rest)

    def dequantize(self, x):
        return self.op("DEQUANTIZE", [x], dtype="float32")

    def reduce(self, kind, x, axes, keep=False, **rest):
        shape = np.empty(x.shape, bool).any(tuple(axes), keepdims=keep).shape
        if kind not in ("MEAN", "SUM"):
            return self.op(kind, [x, axes], shape, keepDims=keep, **rest)
        count = math.prod(x.shape) // math.prod(shape)
        reach = x.reach * (count**0.7 if kind == "SUM" else count**-0.2)
        return self.scaled(kind, [x, axes], shape, reach, keepDims=keep, **rest)

    def arg_max(self, x, axis=-1, dtype="int32", kind="ARG_MAX"):
        shape = np.empty(x.shape, bool).any(axis).shape
        return self.op(kind, [x, axis], shape, dtype, outputType=dtype.upper())

    def reshape(self, x, shape):
        return self.op("RESHAPE", [x, shape], np.empty(x.shape, bool).reshape(shape).shape)

    def transpose(self, x, axes):
        return self.op("TRANSPOSE", [x, axes], [x.shape[axis] for axis in axes])

    def concat(self, parts, axis=-1, **rest):
        shape = np.concatenate([np.empty(part.shape, bool) for part in parts], axis).shape
        return self.op("CONCATENATION", parts, shape, axis=axis, **rest)

    def pack(self, parts, axis=0):
        shape = np.stack([np.empty(part.shape, bool) for part in parts], axis).shape
        return self.op("PACK", parts, shape, axis=axis, valuesCount=len(parts))

    def unpack(self, x, axis=0):
        outputs = [self.like(x, np.delete(x.shape, axis)) for _ in range(x.shape[axis])]
        return self.emit("UNPACK", [x], outputs, axis=axis, num=len(outputs))

    def split(self, x, sizes, axis=-1):
        """`sizes` is a count of equal parts, or the size of each."""
        equal = isinstance(sizes, int)
        parts = np.split(np.empty(x.shape, bool), sizes if equal else np.cumsum(sizes)[:-1], axis)
        outputs = [self.like(x, part.shape) for part in parts]
        kind, inputs = ("SPLIT", [axis, x]) if equal else ("SPLIT_V", [x, sizes, axis])
        return self.emit(kind, inputs, outputs, numSplits=len(outputs))

    def slice(self, x, begin, size):
        shape = [whole - start if count < 0 else count for whole, start, count in zip(x.shape, begin, size)]
        return self.op("SLICE", [x, begin, size], shape)

    def index(self, x, *key):
        """STRIDED_SLICE, from one NumPy slice or integer for each axis."""
        spans = [part if isinstance(part, slice) else slice(part, part + 1) for part in key]
        fields = [[part.start or 0 for part in spans], [part.stop or 0 for part in spans]]
        masks = {
            "beginMask": sum((part.start is None) << axis for axis, part in enumerate(spans)),
            "endMask": sum((part.stop is None) << axis for axis, part in enumerate(spans)),
            "shrinkAxisMask": sum(isinstance(part, int) << axis for axis, part in enumerate(key)),
        }
        inputs = [x, *fields, [part.step or 1 for part in spans]]
        return self.op("STRIDED_SLICE", inputs, np.empty(x.shape, bool)[key].shape, **masks)

    def pad(self, x, amounts, value=None, mode=None):
        """PAD; PADV2 with a `value`; MIRROR_PAD with a `mode` of REFLECT or SYMMETRIC."""
        shape = np.add(x.shape, np.sum(amounts, 1))
        if mode:
            return self.op("MIRROR_PAD", [x, amounts], shape, mode=mode)
        if value is None:
            return self.op("PAD", [x, amounts], shape)
        return self.op("PADV2", [x, amounts, self.constant([value], x.dtype, x.scale, x.zero)], shape)

    def gather(self, x, indices, axis=0):
        chosen = indices.shape if isinstance(indices, Tensor) else np.shape(indices)
        axis %= len(x.shape)
        return self.op("GATHER", [x, indices], (*x.shape[:axis], *chosen, *x.shape[axis + 1 :]), axis=axis)

    def resize(self, kind, x, size, alignCorners=False, halfPixelCenters=False):
        shape = (x.shape[0], *size, x.shape[3])
        return self.op(kind, [x, size], shape, alignCorners=alignCorners, halfPixelCenters=halfPixelCenters)

    def lstm(
        self, x, units, time_major=False, clip=0.0, cell_scale=2**-11, coupled=False, peephole=False,
        projection=0, layer_norm=False,
    ):  # fmt: skip
        """UNIDIRECTIONAL_SEQUENCE_LSTM. `projection` is the size of the projected output."""
        batch, outputs = x.shape[time_major], projection or units
        hidden_scale, hidden_zero = self.random.uniform(0.7, 1) / half_range(x.dtype), self.some_zero(x.dtype)
        hidden = self.tensor((batch, outputs), x.dtype, hidden_scale, hidden_zero, variable=True)
        cell = self.tensor((batch, units), "int16", cell_scale, variable=True)

        def gates(make, present=True):
            return [make() if present and not (coupled and gate == 0) else None for gate in range(4)]

        def vector(dtype, spread, scale):
            return self.constant(self.random.normal(0, spread, units).round().clip(-32767, 32767), dtype, scale)

        pairs = gates(lambda: self.weights(x, (units, x.shape[2]), per_channel=False))
        forward, biases = ([entry and entry[part] for entry in pairs] for part in (0, 1))
        recurrent = gates(lambda: self.weights(hidden, (units, outputs), per_channel=False, bias=False)[0])
        peepholes = gates(lambda: vector("int16", 8000, 2**-15), peephole)[:3]
        norms = gates(lambda: vector("int16", 8000, 2**-13), layer_norm)
        if layer_norm:
            biases = gates(lambda: vector("int32", 20000, 2**-23))
        between = [self.tensor((0,), "int16", 2**-12 * self.random.uniform(1, 2)) for _ in range(4)]
        between.append(self.tensor((0,), "int8", *((1 / 140, 3) if projection else (hidden_scale, hidden_zero))))
        projected = self.weights(between[4], (outputs, units), per_channel=False) if projection else (None, None)
        inputs = [x, *forward, *recurrent, *peepholes, *biases, *projected, hidden, cell, *norms]
        y = self.like(hidden, (*x.shape[:2], outputs))
        options = {"timeMajor": time_major, "cellClip": clip, "fusedActivationFunction": "TANH"}
        return self.emit("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [y], between, **options)[0]

    def svdf(self, x, units, memory, rank=1, state_type="int16", bias=True):
        filters, wide = units * rank, half_range(state_type)
        features, _ = self.weights(x, (filters, x.shape[1]), per_channel=False, bias=False)
        shape, zero = (x.shape[0], filters * memory), self.some_zero(state_type)
        state = self.tensor(shape, state_type, 2 * x.reach / wide, zero, variable=True)
        taps = self.random.normal(0, wide / 4, (filters, memory)).round().clip(1 - wide, wide - 1)
        times = self.constant(taps, state_type, 4 / (wide * (memory * rank) ** 0.5))
        offsets = self.random.normal(0, wide**2 / 50, units).round()
        biases = self.constant(offsets, "int32", np.float32(state.scale) * np.float32(times.scale)) if bias else None
        inputs = [x, features, times, biases, state]
        return self.scaled("SVDF", inputs, (x.shape[0], units), x.reach, rank=rank, fusedActivationFunction="RELU")

    def variable(self, name):
        """The handle of a resource variable."""
        return self.emit("VAR_HANDLE", [], [self.tensor((), "resource")], container="", sharedName=name)[0]

    def finish(self, *outputs):
        """Sets this subgraph's outputs, and returns its number."""
        self.graph.outputs = [y.index for y in outputs]
        return self.number

    def build(self, *outputs):
        """The model's bytes."""
        self.finish(*outputs)
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
