"""Removes channels that are constant whatever the input, or that nothing reads.

A constant channel goes into the bias of the convolutions that read it. Under a padded window that is exact only if
the constant is the zero point, so other constants stay there.
"""

from collections import Counter
from dataclasses import replace
from typing import Final

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Foreign, Graph, Op, Origin, Value
from carina.graph.ops import Conv, Reshape
from carina.numerics.types import BOOL, INT64, Array
from carina.passes.channelwise import followed_inputs, is_channelwise, joins_channels, picked_channels, with_channels
from carina.passes.editor import exposed
from carina.passes.movement import take_channels
from carina.passes.ranges import Ranges

_MOST_SWEEPS: Final = 8
_FEWEST_FOR_TAKE: Final = 48
_Link = tuple[Value, Array | slice, slice]  # An input, and which of its channels give which of the result's.
_ALL: Final = slice(None)


def prune_channels(graph: Graph) -> Graph:
    if not any(isinstance(node, Conv) for node in graph.nodes):
        return graph
    # Weights that several steps of a recurrent layer share are left alone, so that they stay shared.
    counts = Counter(id(node.weights) for node in graph.nodes if isinstance(node, Conv))
    shared = {node.result for node in graph.nodes if isinstance(node, Conv) and counts[id(node.weights)] > 1}
    ranges = Ranges(node for node in graph.nodes if isinstance(node, Op) and node.result not in shared)
    nodes = [_without_idle_weights(node, ranges) if isinstance(node, Conv) else node for node in graph.nodes]
    graph = replace(graph, nodes=tuple(nodes))
    dense = [op for op in nodes if isinstance(op, Conv) and op.groups == 1 and op.result not in shared]
    read = {op.result: np.asarray(op.weights.any(axis=(0, 1, 2))) for op in dense}
    if all(mask.all() for mask in read.values()) and not _picks_leave_channels(graph):
        return graph
    kept = _kept_channels(graph, read)
    return graph if kept is None else _rebuilt(graph, {value: mask for value, mask in kept.items() if not mask.all()})


def _picks_leave_channels(graph: Graph) -> bool:
    """Whether the slices and takes of some Value leave out a channel, and nothing else reads it."""
    picked, whole = dict[Value, Array](), exposed(graph)
    for node in graph.nodes:
        if (channels := picked_channels(node)) is None:
            whole.update(node.inputs)
        else:
            x = node.inputs[0]
            picked.setdefault(x, np.zeros(x.shape[-1], BOOL))[channels] = True
    return any(x not in whole and not mask.all() for x, mask in picked.items())


def _without_idle_weights(op: Conv, ranges: Ranges) -> Conv:
    """Zeroes the weights that meet a constant input channel or make a constant output channel."""
    if op.result not in ranges.sums:
        return op
    weights, bias = op.weights, op.bias
    if op.groups == 1 and (fixed := ranges.constants(op.input)).any():
        offsets = ranges[op.input][0] - op.input_zero
        if op.window.is_padded:
            fixed &= offsets == 0
        bias = bias + weights[..., fixed].sum(axis=(1, 2), dtype=INT64) @ offsets[fixed]
        weights = weights * ~fixed
    if (settled := ranges.constants(op.result)).any():
        weights = weights * ~settled[:, None, None, None]
        bias = np.where(settled, np.clip(0, *ranges.sums[op.result]), bias)
    return op if weights is op.weights else replace(op, weights=weights, bias=bias)


def _links(op: Op) -> list[_Link] | None:
    """None if the operation needs and gives all its channels."""
    if not op.result.size or not all(x.size and x.shape for x in (op.result, *op.inputs)):
        return None
    if is_channelwise(op):
        return [(x, _ALL, _ALL) for x in followed_inputs(op)]
    x, channels = op.inputs[0], op.result.shape[-1]
    if any(value.data is not None for value in op.inputs):
        return None
    if joins_channels(op):
        stops = np.cumsum([part.shape[-1] for part in op.inputs]).tolist()
        return [(part, _ALL, slice(stop - part.shape[-1], stop)) for part, stop in zip(op.inputs, stops)]
    if (picked := picked_channels(op)) is not None:
        return [(x, picked, _ALL)]
    if isinstance(op, Reshape) and channels % x.shape[-1] == 0:
        return [(x, np.arange(channels) % x.shape[-1], _ALL)]
    return None


def _kept_channels(graph: Graph, read: dict[Value, Array]) -> dict[Value, Array] | None:
    """Needs flow back from the outputs. Channels that an operation ties together stay or go together."""
    steps = [(op, None if op.result in read else _links(op)) for op in graph.nodes if isinstance(op, Op)]
    kept = {op.result: np.zeros(op.result.shape[-1], BOOL) for op, links in steps if links or op.result in read}
    whole = exposed(graph)
    for op, links in steps:
        if op.result not in read:
            whole.update(set(op.inputs).difference(x for x, _, _ in links or ()))
    for value in whole & kept.keys():
        kept[value][:] = True
    for _ in range(_MOST_SWEEPS):
        for op, links in reversed(steps):
            if (mask := kept.get(op.result)) is None:
                continue
            if not mask.any():
                mask[0] = True
            if isinstance(op, Conv) and links is None and op.input in kept:
                kept[op.input] |= read[op.result] if mask.all() else op.weights[mask].any(axis=(0, 1, 2))
            for x, own, theirs in links or ():
                if x in kept and isinstance(own, slice):
                    kept[x] |= mask[theirs]
                elif x in kept:
                    kept[x][np.asarray(own)[mask]] = True
        settled = True
        for op, links in steps:
            for x, own, theirs in links or ():
                mask, source = kept[op.result][theirs], kept[x][own] if x in kept else np.True_
                if (source > mask).any() and not _worth_a_take(op, mask):
                    mask |= source
                    settled = False
        if settled:
            return kept
    return None


def _worth_a_take(op: Op, needed: Array) -> bool:
    """Whether a depthwise convolution should pick its few channels out of an input that others need more of."""
    return isinstance(op, Conv) and len(needed) >= _FEWEST_FOR_TAKE and 3 * needed.sum() <= len(needed)


def _rebuilt(graph: Graph, kept: dict[Value, Array]) -> Graph:
    builder, thin = GraphBuilder(Origin(0, -1, "", "")), dict[Value, Value]()
    for node in graph.nodes:
        if isinstance(node, Foreign) or (node.result not in kept and thin.keys().isdisjoint(node.inputs)):
            builder.nodes.append(node)
            continue
        builder.origin, op, result = node.origin, node, node.result
        inputs, x = [thin.get(value, value) for value in op.inputs], op.inputs[0]
        channels = np.flatnonzero(kept[result]) if result in kept else np.arange(result.shape[-1])
        if isinstance(op, Conv) and op.groups == 1:
            op = with_channels(op, channels, inputs)
            assert isinstance(op, Conv)
            builder.nodes.append(op := replace(op, weights=op.weights.compress(kept[x], 3)) if x in kept else op)
            value = op.result
        elif is_channelwise(op):
            if isinstance(op, Conv):
                inputs = [take_channels(builder, inputs[0], _places(kept.get(x), channels))]
            builder.nodes.append(op := with_channels(op, channels, inputs))
            value = op.result
        elif joins_channels(op):
            value = builder.concat(inputs, -1)
        elif (picked := picked_channels(op)) is not None:
            value = take_channels(builder, inputs[0], _places(kept.get(x), picked[channels]))
        else:
            value = builder.reshape(inputs[0], (*result.shape[:-1], len(channels)))
        if result in kept:
            thin[result] = value
        else:
            builder.define(result, value)
    return replace(graph, nodes=tuple(builder.nodes))


def _places(kept: Array | None, channels: Array) -> Array:
    """Where these channels are among those that are kept."""
    return channels if kept is None else np.asarray(np.cumsum(kept)[channels] - 1)
