"""Operations that treat each channel, or position of the last axis, by itself. They work on any choice of channels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from carina.graph import ops
from carina.graph.build import constant
from carina.graph.ir import Foreign, Op, Value
from carina.numerics.scaling import Stage
from carina.numerics.types import Array


def is_dense(node: Op | Foreign) -> bool:
    """Whether weights alone say what it does with each input channel, and what each output channel is."""
    return isinstance(node, ops.Conv) and node.groups == 1


def is_channelwise(node: Op | Foreign) -> bool:
    if isinstance(node, Foreign) or not node.result.shape or not node.result.size:
        return False
    last, channels = len(node.result.shape) - 1, node.result.shape[-1]
    if isinstance(node, ops.Binary | ops.Prelu | ops.Select):
        return True
    if node.inputs[0].shape[-1:] != (channels,):
        return False
    match node:
        case ops.Conv():
            return node.groups == channels > 1
        case ops.Pool() | ops.Lookup() | ops.Rescale() | ops.Unary() | ops.Squash() | ops.Interpolate():
            return True
        case ops.Reshape() | ops.Pad():
            return True
        case ops.Reduce():
            return last not in node.axes
        case ops.Take() | ops.Concat():
            return node.axis != last
        case ops.Transpose():
            return node.axes[-1] == last
        case ops.Slice():
            return not node.starts[-1]
    return False


def followed_inputs(op: Op) -> list[Value]:
    """The run-time inputs of a channelwise operation whose channels line up with its result's."""
    return [value for value in op.inputs if value.data is None and value.shape[-1] == op.result.shape[-1]]


def with_channels(op: Op, channels: Array, inputs: Sequence[Value]) -> Op:
    """A channelwise or dense operation that gives only these channels. Its constant operands follow suit."""
    changes: dict[str, Any] = {"result": Value((*op.result.shape[:-1], len(channels)), op.result.dtype, op.result.name)}
    for name in ("stage", "positive", "negative"):
        if isinstance(stage := getattr(op, name, None), Stage) and len(stage.shifts) > 1:
            changes[name] = replace(stage, multipliers=stage.multipliers[channels], shifts=stage.shifts[channels])
    if isinstance(op, ops.Conv):
        changes |= {"weights": op.weights[channels], "bias": op.bias[channels]}
        if op.groups == 1:
            return replace(op, input=inputs[0], **changes)
        changes["groups"] = len(channels)
    count = op.result.shape[-1]
    operands = [
        constant(value.data.take(channels, -1), value.name)
        if value.data is not None and value.shape[-1] == count
        else value
        for value in inputs
    ]
    return replace(op.with_inputs(*operands), **changes)


def picked_channels(op: Op | Foreign) -> Array | None:
    """For a slice or a take along the last axis alone, the input channel behind each of the result's."""
    if isinstance(op, ops.Take) and op.axis == len(op.result.shape) - 1:
        return op.indices
    if (
        isinstance(op, ops.Slice)
        and op.starts
        and op.input.shape[:-1] == op.result.shape[:-1]
        and not any(op.starts[:-1])
    ):
        return op.starts[-1] + op.steps[-1] * np.arange(op.result.shape[-1])
    return None


def joins_channels(op: Op | Foreign) -> bool:
    return isinstance(op, ops.Concat) and op.axis == len(op.result.shape) - 1
