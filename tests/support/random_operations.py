"""Random chains of the Graph operations that lowering takes directly, in forms that no importer need produce."""

import math
import random
from dataclasses import replace

import numpy as np

from carina.graph.build import constant
from carina.graph.ir import State, Value
from carina.graph.ops import Binary, BinaryKind, Fold, Pad, Squash, TransposeConv, Unary, UnaryKind
from carina.numerics.scaling import UNIT, Rounding, Scale, Stage
from carina.numerics.types import BOOL, INT8, INT16, INT32, INT64, UINT8
from carina.numerics.window import Axis, Window
from tests.support.lowered import Sketch

NARROW = INT8, INT8, UINT8, INT16
_SIZES = 1, 1, 2, 2, 3, 4, 5, 6, 8, 9, 12, 16, 17, 24, 32
_MOST_ELEMENTS = 30_000


class RandomGraph(Sketch):
    def __init__(self, seed):
        super().__init__(seed)
        self.dice = random.Random(seed)
        self.pick, self.values = self.dice.choice, []

    def chance(self, share):
        return self.dice.random() < share

    def shape(self, rank):
        while math.prod(shape := [self.pick(_SIZES) for _ in range(rank)]) > _MOST_ELEMENTS // 4:
            pass
        return (1, *shape[1:]) if rank == 4 and self.chance(0.7) else tuple(shape)

    def axis_of(self, x):
        return self.dice.randrange(len(x.shape))

    def zero(self, dtype):
        return (
            int(self.data((), dtype))
            if dtype.itemsize == 1 and dtype != BOOL or self.chance(0.1) and dtype == INT16
            else 0
        )

    def like(self, shape, dtype, bounds=None):
        """An earlier value, a constant or a new input."""
        earlier = [value for value in self.values if (value.shape, value.dtype) == (shape, dtype)]
        if earlier and not bounds and self.chance(0.7):
            return self.pick(earlier)
        if self.chance(0.4):
            return constant(self.data(shape, dtype, bounds))
        x = self.input(shape, INT8 if bounds else dtype)
        return self.rescale(self.rescale(x, INT8, Stage.of(INT8, clamp=bounds)), dtype) if bounds else x

    def any_stage(self, dtype, gain, channels=1):
        rounding = self.pick([Rounding.DOUBLE, Rounding.DOUBLE, Rounding.NATURAL, Rounding.AWAY])
        stage = self.stage(dtype, gain, channels if self.chance(0.2) else 1, rounding)
        if self.chance(0.3):
            shift = np.array([max(0, round(-math.log2(gain)))])
            stage = replace(stage, multipliers=np.ones(1, INT64), shifts=shift, rounding=self.pick(list(Rounding)))
        if self.chance(0.3):
            low, high = sorted(self.data(2, dtype if dtype.itemsize <= 2 else INT16).tolist())
            stage = replace(stage, low=low, high=high, zero=self.pick([stage.zero, low]))
        return stage

    def window_axis(self, size, dilates=True, far=0.15):
        taps, stride = self.pick([1, 1, 2, 3, 3, 4, 5, 7]), self.pick([4, 5, 8] if self.chance(far) else [1, 1, 2, 3])
        axis = Axis(taps, stride, self.pick([2, 3, 4, 6]) if dilates and self.chance(0.25) else 1)
        most = axis.extent + 1 if dilates and self.chance(0.1) else axis.extent - 1
        before = self.pick([0, most // 2, self.dice.randint(0, most)])
        return axis._replace(before=before, after=max(axis.extent - size - before, self.pick([0, most // 2])))

    def image(self, x):
        return self.reshape(x, (1, 1, 1, *x.shape)[-4:] if len(x.shape) <= 4 else (1, -1, *x.shape[-2:]))

    def some_conv(self, x):
        x = self.image(x)
        depth = x.shape[3]
        groups = self.pick([1, 1, depth, self.pick([n for n in range(1, depth + 1) if depth % n == 0])])
        channels = groups * self.pick([1, 1, 1, 2, 3] if groups > 1 else _SIZES)
        window = Window() if self.chance(0.25) else Window(*[self.window_axis(size) for size in x.shape[1:3]])
        return self.conv(x, channels, window, groups, self.pick([x.dtype, x.dtype, INT8, INT16, INT32]))

    def some_transpose_conv(self, x):
        x = self.image(x)
        taps, strides = ([self.pick([1, 2, 2, 3, 4]) for _ in range(2)] for _ in range(2))
        crop = [self.dice.randint(-1, n - 1) for n in taps]
        sizes = [
            max(1, (n - 1) * s + k - c + self.pick([-1, 0, 0, 1]))
            for n, s, k, c in zip(x.shape[1:], strides, taps, crop)
        ]
        channels = self.pick([1, 2, 3, 8, 16])
        zero, weights, bias, stage = self.filter(x, (channels, *taps, x.shape[3]), x.dtype)
        shape = x.shape[0], *sizes, channels
        return self.add(TransposeConv, shape, x.dtype, x, zero, weights, bias, tuple(strides), tuple(crop), stage)

    def some_pool(self, x):
        x, fold = self.image(x), self.pick([Fold.MAX, Fold.SUM, Fold.AVERAGE])
        window = Window(*[self.window_axis(size, False, 0.3) for size in x.shape[1:3]])
        if fold is not Fold.SUM and self.chance(0.7):
            return self.pool(x, fold, window)
        dtype = self.pick([*NARROW, INT32])
        return self.pool(
            x, fold, window, dtype, self.any_stage(dtype, self.gain(x.dtype, dtype) / 4), self.zero(x.dtype)
        )

    def gain(self, source, result):
        return 2.0 ** (8 * (min(result.itemsize, 3) - source.itemsize))

    def some_sum(self, x):
        x = self.tame(x)
        axes = range(self.axis_of(x), len(x.shape))
        dtype = self.pick([*NARROW, INT32])
        return self.reduce(
            Fold.SUM, x, axes, dtype, self.any_stage(dtype, 2.0 ** -self.pick([2, 6, 10])), self.zero(x.dtype)
        )

    def tame(self, x):
        """Small enough that products and sums stay within 32 bits."""
        return self.rescale(x, INT32, Stage.of(INT32, clamp=(-30000, 30000))) if x.dtype == INT32 else x

    def some_binary(self, x):
        kind = self.pick([BinaryKind.ADD, BinaryKind.SUB, BinaryKind.MUL, BinaryKind.MIN, BinaryKind.MAX])
        share = self.pick([0, 0, 0.5, 1])
        shape = tuple(1 if self.chance(share) else size if size > 1 else self.pick([1, 1, 1, 3]) for size in x.shape)
        a, b = self.tame(x), self.tame(self.like(shape, x.dtype if self.chance(0.8) else self.pick([*NARROW, INT32])))
        if self.chance(0.5):
            a, b = b, a
        scales, gain = (UNIT, UNIT), 2.0**-8 if kind is BinaryKind.MUL else 1
        if kind in (BinaryKind.ADD, BinaryKind.SUB) and a.dtype == b.dtype != INT32 and self.chance(0.7):
            lift = 20 if a.dtype.itemsize == 1 else 14 + self.chance(0.8)
            half = Scale(1 << 30, 31, Rounding.DOUBLE, lift)
            free = Scale(self.dice.randrange(1 << 30, 1 << 31), self.pick([32, 33, 35]), Rounding.DOUBLE, lift)
            scales, gain = self.pick([(half, half), (half, free), (free, half), (free, free)]), 2.0**-lift
        dtype = self.pick([a.dtype, a.dtype, *NARROW, INT32])
        stage = (
            Stage.of(dtype)
            if gain == 1 and self.chance(0.5)
            else self.any_stage(dtype, gain, max(a.shape[-1], b.shape[-1]))
        )
        zeros = [self.zero(value.dtype) if value.dtype.itemsize == 1 else 0 for value in (a, b)]
        return self.add(Binary, np.broadcast_shapes(a.shape, b.shape), dtype, kind, a, b, stage, *zeros, *scales)

    def some_shift(self, x):
        kind, dtype = self.pick([BinaryKind.SHIFT_LEFT, BinaryKind.SHIFT_RIGHT]), self.pick([INT32, INT32, INT8])
        shape = tuple(self.pick([1, size]) for size in x.shape)
        if kind is BinaryKind.SHIFT_LEFT:
            return self.binary(kind, self.tame(x), self.like(shape, INT32, (0, 15)), dtype)
        stage = Stage.of(dtype, UNIT._replace(rounding=self.pick(list(Rounding))))
        return self.binary(kind, x, self.like(shape, INT32, (0, self.pick([3, 31]))), dtype, stage)

    def some_unary(self, x):
        kind, dtype = self.pick(list(UnaryKind)), self.pick([*NARROW, INT32])
        if kind is UnaryKind.ABS:
            return self.add(Unary, x.shape, dtype, kind, self.tame(x), self.zero(x.dtype), self.any_stage(dtype, 0.5))
        return self.add(Unary, x.shape, dtype, kind, x, 0, Stage.of(dtype))

    def some_rescale(self, x):
        dtype = self.pick([x.dtype, x.dtype, *NARROW, INT32])
        if self.chance(0.4):
            dtype = self.pick([dtype, dtype, dtype, INT64])
            clamp = sorted(self.data(2, dtype if dtype.itemsize <= 2 else INT16).tolist())
            return self.rescale(
                x, dtype, Stage.of(dtype, zero=self.zero(dtype), clamp=self.pick([None, clamp])), self.zero(x.dtype)
            )
        return self.rescale(x, dtype, self.any_stage(dtype, self.gain(x.dtype, dtype), x.shape[-1]), self.zero(x.dtype))

    def some_lookup(self, x):
        if x.dtype.itemsize == 1:
            return self.lookup(x, self.data(256, self.pick([x.dtype, *NARROW, INT32, BOOL])))
        if self.chance(0.5):
            scale = Scale(self.pick([1, 3, 24000]), self.pick([0, 13]), Rounding.NATURAL)
            return self.add(
                Squash, x.shape, INT16, x, scale._replace(shift=13) if scale.multiplier > 3 else scale, self.chance(0.5)
            )
        knots = self.data(513, INT64, (-16000, 16000))
        table = knots[:-1, None] + ((np.diff(knots)[:, None] * np.arange(128) + 64) >> 7)
        return self.lookup(x, table.ravel().astype(INT16))

    def some_reshape(self, x):
        sizes, left = [], x.size
        for _ in range(self.dice.randint(0, 5)):
            sizes.append(self.pick([n for n in range(1, min(left, 40) + 1) if left % n == 0]))
            left //= sizes[-1]
        return self.reshape(x, self.pick([(*sizes, left), (left, *sizes)]))

    def some_transpose(self, x):
        return self.transpose(x, self.dice.sample(range(len(x.shape)), len(x.shape)))

    def some_slice(self, x):
        axis = self.axis_of(x)
        positions = range(x.shape[axis])[:: self.pick([1, 1, 1, 2, 3, -1, -2])]
        start = self.pick([0, self.dice.randrange(len(positions))])
        positions = positions[start : self.pick([None, self.dice.randint(start + 1, len(positions))])]
        return self.slice(x, axis, positions.start, len(positions), positions.step)

    def some_take(self, x):
        axis = self.axis_of(x)
        every, times = np.arange(x.shape[axis]), self.pick([2, 2, 3, 4, 7])
        if len(x.shape) >= 3 and self.chance(0.25):
            return self.take(
                self.take(x, -3, np.arange(x.shape[-3]).repeat(times)), -2, np.arange(x.shape[-2]).repeat(times)
            )
        patterns = every.repeat(times), np.tile(every, times), np.pad(every, (1, 2), "symmetric")
        return self.take(x, axis, self.pick([*patterns, self.random.choice(every, self.pick(_SIZES))]))

    def some_concat(self, x):
        axis = self.axis_of(x)
        sizes = [self.pick([x.shape[axis], self.pick(_SIZES)]) for _ in range(self.pick([1, 1, 2]))]
        parts = [x, *[self.like((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype) for size in sizes]]
        if x.shape[axis] > 1 and self.chance(0.3):
            cut = self.dice.randrange(1, x.shape[axis])
            parts[:1] = self.slice(x, axis, 0, cut), self.slice(x, axis, cut, x.shape[axis] - cut)
        return self.concat(self.pick([parts, parts[::-1]]), axis)

    def some_pad(self, x):
        sides = [[self.pick([0, 0, 0, 1, 2, 8]) for _ in range(2)] if self.chance(0.6) else (0, 0) for _ in x.shape]
        shape = tuple(size + sum(side) for size, side in zip(x.shape, sides))
        return self.add(Pad, shape, x.dtype, x, tuple(side[0] for side in sides), int(self.data((), x.dtype)))

    def step(self, x):
        makers = [
            self.some_reshape,
            self.some_transpose,
            self.some_slice,
            self.some_take,
            self.some_concat,
            self.some_pad,
        ]
        if x.dtype not in (INT64, BOOL):
            makers += [
                self.some_binary,
                self.some_binary,
                self.some_rescale,
                self.some_unary,
                self.some_sum,
                self.some_shift,
            ]
        if x.dtype in NARROW:
            makers += [self.some_conv] * 3 + [
                self.some_pool,
                self.some_transpose_conv,
                self.some_lookup,
                self.some_lookup,
            ]
        return self.pick(makers)(x)


def random_graph(seed):
    net = RandomGraph(seed)
    shape, dtype = net.shape(net.pick([1, 2, 3, 4, 4, 4, 4, 5, 6])), net.pick([*NARROW, *NARROW, INT32, INT64, BOOL])
    before = Value(shape, dtype, "state", tensor=1000) if net.chance(0.15) else None
    net.values.append(before or net.input(shape, dtype))
    for _ in range(net.pick([1, 2, 3, 4, 6])):
        mark = len(net.nodes)
        result = net.step(net.values[-1] if net.chance(0.8) else net.pick(net.values))
        if result.size > _MOST_ELEMENTS:
            del net.nodes[mark:]
            continue
        named = Value(result.shape, result.dtype, tensor=100 + len(net.values))
        net.define(named, result)
        net.values.append(named)
    outputs = [net.values[-1], *[value for value in net.values if net.chance(0.1)]]
    states = [State(before, net.like(shape, dtype), 0)] if before else []
    return net.graph(*outputs, states=states)
