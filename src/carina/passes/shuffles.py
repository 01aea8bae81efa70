"""Channel shuffles and gathers, moved into the weights on either side of them.

First each convolution takes its input channels in the order of their sources, and then each source that is a
convolution puts the channels that go to one reader side by side. What is left is slices and concatenations.
"""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from carina.graph.build import GraphBuilder
from carina.graph.ir import Foreign, Graph, Op, Origin, Value
from carina.graph.ops import Conv, Take
from carina.numerics.types import INT64, Array, ceil_div
from carina.passes.channelwise import is_channelwise, is_dense, joins_channels, picked_channels, with_channels
from carina.passes.editor import exposed, readers_of, with_live_nodes
from carina.passes.movement import take_channels

_SOURCE_BITS: Final = 32
_CHANNEL_MASK: Final = (1 << _SOURCE_BITS) - 1
_SLICE_CHANNELS: Final = 32  # A convolution takes as long over fewer.


class _Mixture(NamedTuple):
    keys: Array  # For each channel: its source's number, then its channel there.
    shuffled: bool


def absorb_shuffles(graph: Graph) -> Graph:
    if not any(isinstance(node, Take) and picked_channels(node) is not None for node in graph.nodes):
        return graph
    return _group_by_reader(_Sorter(graph).run())


def _follows_one_input(node: Op | Foreign) -> bool:
    return (
        is_channelwise(node)
        and sum(value.data is None for value in node.inputs) == 1
        and (node.inputs[0].data is None and node.inputs[0].shape[-1] == node.results[0].shape[-1])
    )


class _Sorter:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.builder = graph, GraphBuilder(Origin(0, -1, "", ""))
        self.sources: list[Value] = []
        self.mixtures: dict[Value, _Mixture] = {}
        self.gathered: dict[bytes, Value] = {}
        self.ordered = exposed(graph)  # Values that some reader needs in their own order.
        for node in reversed(graph.nodes):
            passes_on = joins_channels(node) or picked_channels(node) is not None or _follows_one_input(node)
            if not is_dense(node) and (not passes_on or node.results[0] in self.ordered):
                self.ordered.update(node.inputs)

    def run(self) -> Graph:
        for node in self.graph.nodes:
            self.builder.origin = node.origin
            self.builder.nodes.append(node if isinstance(node, Foreign) or not node.result.size else self._visit(node))
        return with_live_nodes(self.graph, self.builder.nodes)

    def _visit(self, op: Op) -> Op:
        if joins_channels(op):
            parts = [self._mixture(part) for part in op.inputs]
            keys = np.concatenate([part.keys for part in parts])
            self.mixtures[op.result] = _Mixture(keys, any(part.shuffled for part in parts))
            return op
        if (channels := picked_channels(op)) is not None:
            keys, shuffled = self._mixture(op.inputs[0])
            self.mixtures[op.result] = _Mixture(keys[channels], shuffled or isinstance(op, Take))
            return op
        mixture = self.mixtures.get(op.inputs[0])
        if mixture is None or not mixture.shuffled:
            return op
        if isinstance(op, Conv) and op.groups == 1:
            order = np.argsort(mixture.keys, kind="stable")
            return replace(op, input=self._gather(mixture.keys[order]), weights=op.weights.take(order, 3))
        if _follows_one_input(op) and op.result not in self.ordered:
            order = np.argsort(mixture.keys, kind="stable")
            sorted_op = with_channels(op, order, (self._gather(mixture.keys[order]), *op.inputs[1:]))
            self.builder.nodes.append(sorted_op)
            self.mixtures[op.result] = _Mixture(self._mixture(sorted_op.result).keys[np.argsort(order)], True)
        return op

    def _mixture(self, value: Value) -> _Mixture:
        if value not in self.mixtures:
            keys = np.arange(value.shape[-1], dtype=INT64) + (len(self.sources) << _SOURCE_BITS)
            self.mixtures[value] = _Mixture(keys, False)
            self.sources.append(value)
        return self.mixtures[value]

    def _gather(self, keys: Array) -> Value:
        if (name := keys.tobytes()) not in self.gathered:
            groups = np.split(keys, np.flatnonzero(np.diff(keys >> _SOURCE_BITS)) + 1)
            parts = [
                take_channels(self.builder, self.sources[group[0] >> _SOURCE_BITS], group & _CHANNEL_MASK)
                for group in groups
            ]
            self.gathered[name] = self.builder.concat(parts, -1)
        return self.gathered[name]


def _group_by_reader(graph: Graph) -> Graph:
    readers, seen_outside = readers_of(graph), exposed(graph)
    orders: dict[Value, Array] = {}  # The order in which a Value's channels will be made.
    producers = {node.result: node for node in graph.nodes if isinstance(node, Op)}
    for value, op in producers.items():
        picks = [picked_channels(reader) for reader in readers[value] if not is_dense(reader)]
        if not any(isinstance(reader, Take) for reader in readers[value]) or any(pick is None for pick in picks):
            continue
        chain = [op]
        while _follows_one_input(op) and len(readers[x := op.inputs[0]]) == 1 and x in producers:
            chain.append(op := producers[x])
        if is_dense(op) and seen_outside.isdisjoint(link.result for link in chain):
            # The channels of the first reader come last, where the reader's own result can follow them.
            wanted = np.concatenate(
                [*(pick for pick in reversed(picks) if pick is not None), np.arange(value.shape[-1])]
            )
            order = np.array(list(dict.fromkeys(wanted.tolist())))
            orders.update((link.result, order) for link in chain)

    builder = GraphBuilder(Origin(0, -1, "", ""))
    moved: dict[Value, Value] = {}
    for node in graph.nodes:
        builder.origin = node.origin
        if isinstance(node, Foreign):
            builder.nodes.append(node)
            continue
        x, op = node.inputs[0], node
        # A slice that keeps every channel can be a link of a chain, and must then pass the new order on.
        if x in moved and op.result not in orders and (picked := picked_channels(op)) is not None:
            builder.define(op.result, take_channels(builder, moved[x], np.argsort(orders[x])[picked]))
            continue
        if isinstance(op, Conv) and op.groups == 1:
            if x in moved:
                op = replace(op, input=moved[x], weights=op.weights.take(orders[x], 3))
            elif isinstance(take := producers.get(x), Take) and take.input not in moved:
                op = _reading_past_gaps(op, take, builder)
        if op.result in orders:
            first = op.inputs[0]
            op = with_channels(op, orders[op.result], (moved.get(first, first), *op.inputs[1:]))
            moved[node.result] = op.result
        builder.nodes.append(op)
    return with_live_nodes(graph, builder.nodes)


def _reading_past_gaps(op: Conv, take: Take, builder: GraphBuilder) -> Conv:
    """Gives the channels that a take skips weights of 0, where that is cheaper than the take."""
    indices = take.indices
    first, span = int(indices.min()), int(np.ptp(indices)) + 1
    slower = ceil_div(span, _SLICE_CHANNELS) > 2 * ceil_div(len(indices), _SLICE_CHANNELS)
    if take.axis != 3 or slower or (np.diff(indices) <= 0).any():
        return op
    weights = np.zeros((*op.weights.shape[:3], span), op.weights.dtype)
    weights[..., indices - first] = op.weights
    return replace(op, input=builder.slice(take.input, 3, first, span), weights=weights)
