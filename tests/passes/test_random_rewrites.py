"""Random graphs that are dense in the patterns that the passes look for."""

from dataclasses import replace

import numpy as np
import pytest

from carina.graph import ops
from carina.graph.build import constant
from carina.graph.ops import BinaryKind, Fold
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, UINT8
from carina.numerics.window import Axis, Window
from tests.support.lowered import Sketch, refused_limits
from tests.support.random_operations import random_graph
from tests.support.rewritten import assert_optimises_exactly


class Tangle(Sketch):
    """Every step takes and gives int8 of rank 4."""

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def window(self, x, dilated=False):
        if self.pick([0, 1]):
            return Window()
        axes = []
        for size in x.shape[1:3]:
            taps = self.pick([1, 2, 3])
            padding = self.pick([0, taps // 2]) if size >= taps else taps - 1
            dilation = self.pick([1, 2, 3]) if dilated else 1
            axes.append(Axis(taps, self.pick([1, 1, 2]), dilation, padding + (taps - 1) * (dilation - 1), padding))
        return Window(*axes)

    def grow_conv(self, x):
        depthwise = self.pick([0, 0, 1])
        channels = x.shape[3] if depthwise else self.pick([1, 2, 4, 6, 8])
        y = self.conv(x, channels, self.window(x, True), channels if depthwise else 1)
        op = self.nodes[-1]
        op.bias[self.random.random(channels) < 0.25] = self.pick([-(10**7), 10**7])
        op.weights[..., self.random.random(op.weights.shape[3]) < 0.15] = 0
        stage = replace(op.stage, low=self.pick([-128, op.stage.zero]))
        self.nodes[-1] = replace(op, stage=stage, input_zero=self.pick([-128, op.input_zero]))
        return y

    grow_conv_too = grow_conv_again = grow_conv

    def grow_pool(self, x):
        return self.pool(x, self.pick([Fold.MAX, Fold.AVERAGE]), self.window(x))

    def grow_mean(self, x):
        return self.reduce(Fold.SUM, x, self.pick([[1, 2], [1], [3]]), INT8, self.stage(INT8, 0.1), 5)

    def grow_pad(self, x):
        before, after = self.random.integers(0, 2, (2, 4)) * [0, 1, 1, self.pick([0, 0, 2])]
        shape = tuple((x.shape + before + after).tolist())
        return self.add(ops.Pad, shape, INT8, x, tuple(before.tolist()), self.pick([-128, 3]))

    def grow_padded_signal(self, x):
        length = x.size // x.shape[3]
        padded = self.add(ops.Pad, (1, length + 2, x.shape[3]), INT8, self.reshape(x, (1, length, -1)), (0, 2, 0), 3)
        return self.reshape(padded, self.pick([(1, 1, length + 2, -1), (1, length + 2, 1, -1)]))

    def grow_widening_sum(self, x):
        channels = x.shape[3] + 16
        padded = self.add(ops.Pad, (*x.shape[:3], channels), INT8, x, (0, 0, 0, self.pick([0, 5])), 7)
        return self.binary(BinaryKind.SUB, self.conv(x, channels), padded, INT8, self.stage(INT8, 0.7))

    def grow_offset(self, x):
        unsigned = self.rescale(x, UINT8, Stage.of(UINT8, zero=self.pick([128, 100])))
        return self.conv(unsigned, 4, self.window(x), dtype=INT8)

    def grow_lookup(self, x):
        return self.lookup(
            x, self.pick([self.data(256), np.sort(self.data(256)), np.arange(-128, 128).clip(-20, 90).astype(INT8)])
        )

    def grow_rescale(self, x):
        clamp = Stage.of(INT8, zero=self.pick([0, 9]), clamp=self.pick([(-128, 127), (-5, 100), (120, 127)]))
        if self.pick([0, 0, 1]):
            return self.rescale(
                self.rescale(x, INT16, Stage.of(INT16, Scale(77, 0, Rounding.NATURAL))), INT8, self.stage(INT8, 0.01)
            )
        return self.rescale(
            x, INT8, self.pick([clamp, self.stage(INT8, 1), self.stage(INT8, 1, x.shape[3])]), self.pick([0, 9])
        )

    def grow_binary(self, x):
        peers = [y for y in self.values if all(m in (1, n) for m, n in zip(y.shape, x.shape))]
        other = self.pick([self.pick(peers), self.pick(peers), 17, constant(self.data((1, 1, 1, x.shape[3])))])
        kind = BinaryKind[self.pick(["ADD", "SUB", "MUL", "MIN", "MAX"])]
        stage = None if kind.name in ("MIN", "MAX") else self.stage(INT8, 0.01 if kind.name == "MUL" else 0.7)
        return self.binary(kind, *self.pick([(x, other), (other, x)]), INT8, stage, (self.pick([0, -128]), 0))

    def grow_prelu(self, x):
        alpha = constant(self.data((1, 1, 1, self.pick([1, x.shape[3]]))))
        positive = self.stage(INT8, 1.5)
        return self.add(
            ops.Prelu, x.shape, INT8, x, alpha, 4, 0, positive, replace(self.stage(INT8, 0.01), zero=positive.zero)
        )

    def grow_concat(self, x):
        axis = self.pick([3, 3, 3, 1, 2])
        peers = [y for y in self.values if np.array_equal(np.delete(y.shape, axis), np.delete(x.shape, axis))]
        return self.concat([x, *(self.pick(peers) for _ in range(self.pick([1, 2])))], axis)

    def grow_slice(self, x):
        axis, step = self.pick([3, 3, 1, 2]), self.pick([1, 1, 1, 2, -1])
        start = int(self.random.integers(x.shape[axis]))
        most = len(range(start, x.shape[axis] if step > 0 else -1, step))
        return self.slice(x, axis, start, int(self.random.integers(most)) + 1, step)

    def grow_take(self, x):
        axis = self.pick([3, 3, 3, 1])
        size = x.shape[axis]
        order = self.random.permutation(size)
        return self.take(
            x, axis, self.pick([order, order[: size // 2 + 1], self.random.integers(0, size, 4), order.repeat(2)])
        )

    def grow_chain_to_a_take(self, x):
        """What one pass leaves in such a chain, the next must see through."""
        x = self.conv(x, 8)
        for _ in range(self.pick([1, 2, 3])):
            x = self.pick([self.grow_slice, self.grow_conv, self.grow_pool, self.grow_prelu, self.grow_pad])(x)
        return self.grow_take(x)

    def grow_shuffle(self, x):
        if x.shape[3] % 2:
            return x
        planes = self.reshape(self.transpose(x, (0, 3, 1, 2)), (-1, 2, x.shape[1] * x.shape[2]))
        halves = self.transpose(planes, (1, 0, 2))
        chosen = self.pick([halves, self.take(halves, 0, np.array([1])), self.slice(halves, 0, 0, 1)])
        return self.transpose(self.reshape(chosen, (1, -1, *x.shape[1:3])), (0, 2, 3, 1))

    def grow_in_planes(self, x):
        planes, other = (self.transpose(each, (0, 3, 1, 2)) for each in (x, self.pick([x, self.grow_lookup(x)])))
        self.values.append(other)
        step = self.pick([self.grow_binary, self.grow_concat, self.grow_pad, self.grow_prelu, self.grow_rescale])
        return self.transpose(step(planes), (0, 2, 3, 1))

    def grow_transpose(self, x):
        return self.transpose(x, [0, *self.random.permutation([1, 2, 3]).tolist()])

    def grow_reshape(self, x):
        _, rows, columns, channels = x.shape
        return self.reshape(
            x, self.pick([(1, 1, 1, -1), (1, columns, rows, -1), (1, rows, channels, -1), (1, -1, 1, channels)])
        )

    def grown(self):
        self.values = [self.input((1, self.pick([1, 6, 12]), self.pick([4, 7]), self.pick([3, 4, 8])))]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        steps = [self.pick(steps) for _ in range(6)] + [self.grow_conv, self.grow_slice]
        for _ in range(self.pick([4, 8, 16])):
            x = self.pick([self.values[-1]] * 2 * len(self.values) + self.values)
            self.values.append(self.pick(steps)(x) if x.size < 5000 else x)
        return self.graph(self.values[-1], *(self.pick(self.values) for _ in range(self.pick([0, 0, 1]))))


def check(seed):
    for graph in Tangle(seed).grown(), random_graph(seed):
        found = assert_optimises_exactly(graph)
        if seed % 4 == 0 and refused_limits(found):
            assert refused_limits(graph)


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_random_graphs_keep_their_values(first):
    for seed in range(first, first + 100):
        check(seed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("first", range(1000, 21000, 1000))
def test_many_random_graphs_keep_their_values(first):
    for seed in range(first, first + 1000):
        check(seed)
