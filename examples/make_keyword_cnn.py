"""Writes keyword_cnn.tflite: a small keyword-spotting network over 49 frames of 10 cepstral coefficients.

Its weights are seeded random numbers. It shows how such a network compiles; its answers mean nothing.
"""

import math
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from carina.formats.tflite import Model, Operator, Quantisation, Subgraph, Tensor
from carina.formats.tflite_writer import write_model

RELU = schema.ActivationFunctionType.RELU
WEIGHT_SPREAD = 24
ACTIVATION_SCALE = 8 / 255


class Network:
    """A chain of layers. Each method returns the number of the tensor that it makes."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.random = np.random.default_rng(0)
        self.tensors: list[Tensor] = []
        self.operators: list[Operator] = []
        self.tensor("features", shape, "int8", 1 / 64, 0)

    def tensor(self, name: str, shape: tuple[int, ...], dtype: str, scale, zero: int, data=None, axis: int = 0) -> int:
        scales = np.atleast_1d(scale).astype(np.float32)
        quantisation = Quantisation(scales, np.full(len(scales), zero), axis)
        data = None if data is None else data.round().astype(dtype)
        self.tensors.append(Tensor(name, shape, dtype.upper(), np.dtype(dtype), data, quantisation))
        return len(self.tensors) - 1

    def layer(self, kind, name, inputs, shape, options, scale=ACTIVATION_SCALE, zero=-128) -> int:
        result = self.tensor(name, shape, "int8", scale, zero)
        self.operators.append(Operator(kind, tuple(inputs), (result,), options))
        return result

    def filters(self, name: str, x: int, shape: tuple[int, ...], axis: int, per_channel: bool = True) -> list[int]:
        """`x` with weights that keep its magnitude through a ReLU, and a bias."""
        channels, scales = shape[axis], self.random.uniform(0.8, 1.2, shape[axis] if per_channel else 1)
        scales *= math.sqrt(2 * channels / math.prod(shape)) / WEIGHT_SPREAD
        values = self.random.normal(0, WEIGHT_SPREAD, shape).clip(-127, 127)
        weights = self.tensor(f"{name}/weights", shape, "int8", scales, 0, values, axis)
        bias_scales = scales.astype(np.float32) * self.tensors[x].quantisation.scales[0]
        offsets = self.random.normal(0, 0.1, channels) / bias_scales
        return [x, weights, self.tensor(f"{name}/bias", (channels,), "int32", bias_scales, 0, offsets)]

    def convolution(self, name: str, x: int, channels: int, kernel=(1, 1), stride=(1, 1)) -> int:
        _, height, width, depth = self.tensors[x].shape
        options = schema.Conv2DOptionsT(strideH=stride[0], strideW=stride[1], fusedActivationFunction=RELU)
        shape = (1, math.ceil(height / stride[0]), math.ceil(width / stride[1]), channels)
        return self.layer("CONV_2D", name, self.filters(name, x, (channels, *kernel, depth), 0), shape, options)

    def depthwise(self, name: str, x: int) -> int:
        shape = self.tensors[x].shape
        options = schema.DepthwiseConv2DOptionsT(strideH=1, strideW=1, depthMultiplier=1, fusedActivationFunction=RELU)
        return self.layer("DEPTHWISE_CONV_2D", name, self.filters(name, x, (1, 3, 3, shape[3]), 3), shape, options)


def keyword_cnn() -> bytes:
    net = Network((1, 49, 10, 1))
    x = net.convolution("stem", 0, 32, (10, 4), (2, 2))
    for block in ("block1", "block2", "block3"):
        wide = net.depthwise(f"{block}/depthwise", net.convolution(f"{block}/expand", x, 96))
        branch = net.convolution(f"{block}/project", wide, 32)
        scale = 1.5 * net.tensors[x].quantisation.scales[0]
        x = net.layer("ADD", f"{block}/add", [x, branch], net.tensors[x].shape, schema.AddOptionsT(), scale)
    whole = schema.Pool2DOptionsT(padding=schema.Padding.VALID, strideH=1, strideW=1, filterHeight=25, filterWidth=5)
    x = net.layer("AVERAGE_POOL_2D", "pool", [x], (1, 1, 1, 32), whole, scale)
    inputs = net.filters("logits", x, (12, 32), 0, per_channel=False)
    x = net.layer("FULLY_CONNECTED", "logits", inputs, (1, 12), schema.FullyConnectedOptionsT(), 1 / 8, 0)
    x = net.layer("SOFTMAX", "keywords", [x], (1, 12), schema.SoftmaxOptionsT(beta=1.0), 1 / 256)
    subgraph = Subgraph("main", tuple(net.tensors), (0,), (x,), tuple(net.operators))
    return write_model(Model((subgraph,), description="Carina's example network"))


if __name__ == "__main__":
    Path(__file__).with_name("keyword_cnn.tflite").write_bytes(keyword_cnn())
