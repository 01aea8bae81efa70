"""A rough cost for an operator on a Cortex-M55. Its purpose is that work off the NPU never looks free."""

import math
from typing import Final

from carina.formats.tflite import Operator, Subgraph

CPU_ASSUMPTION: Final = (
    "CPU time is rough: 1,000 cycles an operator, 1 a MAC and 4 an element read or written, at the NPU's clock."
)


def cpu_macs(operator: Operator, subgraph: Subgraph) -> int:
    inputs = [subgraph.tensors[number] for number in operator.inputs if number >= 0]
    if len(inputs) < 2 or not operator.outputs or not (inputs[0].shape and inputs[1].shape):
        return 0
    outputs = math.prod(subgraph.tensors[operator.outputs[0]].shape)
    weights = inputs[1].shape
    constants = sum(math.prod(tensor.shape) for tensor in inputs if tensor.is_constant)
    match operator.kind:
        case "CONV_2D" | "FULLY_CONNECTED" | "TRANSPOSE_CONV":
            return outputs * math.prod(weights[1:])
        case "DEPTHWISE_CONV_2D" | "CONV_3D":
            return outputs * math.prod(weights[:-1])
        case "BATCH_MATMUL":
            return outputs * inputs[0].shape[-1]
        case "SVDF":
            return constants
    return math.prod(inputs[0].shape[:-1]) * constants if "LSTM" in operator.kind else 0


def cpu_cycles(operator: Operator, subgraph: Subgraph) -> int:
    touched = [subgraph.tensors[number] for number in operator.inputs + operator.outputs if number >= 0]
    elements = sum(math.prod(tensor.shape) for tensor in touched if not tensor.is_constant)
    return 1000 + cpu_macs(operator, subgraph) + 4 * elements
