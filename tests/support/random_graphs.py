"""Random valid models: odd sizes, 1-wide axes, shared weights, repeated outputs, and CPU operators anywhere.

Every choice comes from one `random.Random`, so Hypothesis can shrink a model and a seed can name one.
"""

import math
from random import Random

import numpy as np

from tests.support.random_layers import LAYERS, Unfit
from tests.support.tflite_builder import QUANTISED, Net, Tensor

MOST_INPUTS = 4
# Long chains of these on large images give the scheduler its cascades, rings and prefetches.
IMAGE_LAYERS = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "AVERAGE_POOL_2D", "MAX_POOL_2D", "ADD", "CONCATENATION"),
    *("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR", "TANH", "RESIDUAL_BLOCK", "RESIDUAL_BLOCK", "SHUFFLE_BLOCK"),
)


class Grower:
    def __init__(self, random):
        self.random, self.net = random, Net(random.randint(0, 2**32))
        self.tensors, self.setup, self.most_elements = [], None, 40_000
        self.net.dyadic, self.net.lopsided, self.net.pruned = (self.chance(0.2) for _ in range(3))

    def between(self, least, most):
        return self.random.randint(least, most)

    def chance(self, probability):
        return self.between(0, 99) >= 100 * (1 - probability)

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def small(self, least, most, usual):
        return self.between(least, most if self.chance(0.2) else usual)

    def size(self, most):
        return min(most, self.pick(1, 8, 16, 32)) if self.chance(0.3) else self.between(1, most)

    def axis(self, x):
        return self.between(0, len(x.shape) - 1) - len(x.shape) * self.chance(0.2)

    def activation(self):
        return self.pick("NONE", "NONE", "NONE", "RELU", "RELU", "RELU6", "RELU_N1_TO_1")

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.between(0, len(items) - 1)) for _ in range(len(items))]

    def some(self, items):
        return sorted(self.shuffled(items)[: self.small(1, len(items), min(2, len(items)))])

    def factors(self, count, rank):
        shape, prime = [1] * rank, 2
        while count > 1:
            if count % prime:
                prime += 1
            else:
                shape[self.between(rank > 3 and self.chance(0.8), rank - 1)] *= prime
                count //= prime
        return tuple(shape)

    def shape(self):
        if self.chance(0.65):
            return (self.pick(1, 1, 1, 1, 2, 3), self.size(36), self.size(24), self.size(self.pick(4, 20, 40)))
        rank = self.between(1, 6)
        return tuple(self.size({1: 300, 2: 70, 3: 20}.get(rank, 5)) for _ in range(rank))

    def broadcastable(self, shape):
        if self.chance(0.5):
            return tuple(shape)
        sizes = tuple(self.small(1, 3, 1) if size == 1 else self.pick(size, 1) for size in shape)
        return sizes[self.between(0, len(sizes) - 1) :] if sizes and self.chance(0.3) else sizes

    def ranked(self, x, least, most):
        rank = max(least, min(most, len(x.shape)))
        if rank == len(x.shape):
            return x
        shape = (1,) * rank + x.shape
        return self.net.reshape(x, (math.prod(shape[: 1 - rank or None]), *shape[len(shape) + 1 - rank :]))

    def image(self, x):
        return self.ranked(x, 4, 4)

    def multiples(self, x, steps):
        amounts = [[0, -size % step] for size, step in zip(x.shape, steps)]
        return self.net.pad(x, amounts) if np.any(amounts) else x

    def tensor(self, number):
        entry = self.net.graph.tensors[number]
        return Tensor(number, tuple(entry.shape), "", None, 0)

    def partner(self, x, shape, same_scale=False):
        """A second operand of the type of `x`: an earlier tensor, a constant, or a new input."""
        earlier = [y for y in self.tensors if (y.shape, y.dtype) == (shape, x.dtype)]
        like = x
        if x.scale and not same_scale:
            like = x._replace(scale=x.scale * 2 ** (self.between(-8, 8) / 4), zero=self.net.some_zero(x.dtype))
        if earlier and self.chance(0.8):
            y = self.pick(*earlier)
            if not same_scale or (y.scale, y.zero) == (x.scale, x.zero):
                return y
            if x.dtype in QUANTISED:
                return self.net.quantize(y, scale=x.scale, zero=x.zero)
        if len(self.net.graph.inputs) < MOST_INPUTS and self.chance(0.5):
            return self.net.input(shape, x.dtype, like.scale, like.zero)
        return self.net.random_constant(shape, like)

    def variable(self, like, start):
        """The handle of a new resource variable, which the model's first operator sets to `start`."""
        self.setup = self.setup or self.net.subgraph()
        name = f"variable{len(self.setup.graph.operators)}"
        initial = self.setup.constant(start, like.dtype, like.scale, like.zero)
        self.setup.emit("ASSIGN_VARIABLE", [self.setup.variable(name), initial], [])
        return self.net.variable(name)

    def grow(self, name, x):
        """Adds a layer, unless it declines or makes too large a tensor. Returns its results."""
        lists = [self.net.graph.tensors, self.net.graph.operators, self.net.graph.inputs, self.net.model.subgraphs]
        lengths, setup = [len(items) for items in lists], self.setup
        try:
            made = LAYERS[name][0](self, x)
            sizes = [math.prod(tensor.shape) for tensor in lists[0][lengths[0] :]]
            made = [made] if isinstance(made, Tensor) else made
            if max(sizes) > self.most_elements or not all(y.scale is None or 1e-6 < y.scale < 1e3 for y in made):
                raise Unfit
        except Unfit:
            for items, length in zip(lists, lengths):
                del items[length:]
            self.setup = setup
            return []
        self.tensors += made
        return made

    def build(self, *outputs):
        if self.setup:
            self.net.emit("CALL_ONCE", [], [], initSubgraphIndex=self.setup.finish())
            self.net.graph.operators.insert(0, self.net.graph.operators.pop())
        return self.net.build(*outputs)


def one_layer(name, dtype, seed):
    """A model of just one of LAYERS."""
    for attempt in range(100):
        grower = Grower(Random(f"{name} {dtype} {seed} {attempt}"))
        if made := grower.grow(name, grower.net.input(grower.shape(), dtype)):
            return grower.build(*made)
    raise AssertionError(f"no input suits {name}")


def random_model(random, most_layers=12):
    g = Grower(random)
    choices, shape, loose = list(LAYERS), g.shape(), []
    if g.chance(0.2):
        choices, shape, g.most_elements = IMAGE_LAYERS, (1, g.between(9, 90), g.between(5, 50), g.size(12)), 150_000
    g.tensors.append(g.net.input(shape, g.pick("int8", "int8", "int8", "int8", "int16", "int16", "uint8")))
    for _ in range(g.between(1, most_layers)):
        usable = [y for y in g.tensors if y.dtype in (*QUANTISED, "int32")]
        x = usable[-1] if g.chance(0.75) else g.pick(*usable)
        names = [name for name in choices if x.dtype in LAYERS[name][1] for _ in range(round(3 * LAYERS[name][2]))]
        made = g.grow(g.pick(*names), x)
        loose = [y for y in loose if y is not x or not made] + made
    outputs = [y for y in loose[:-1] if g.chance(0.9)] + loose[-1:] or g.tensors[:1]
    while g.chance(0.15):  # Also an inner tensor, an input, or an output again.
        outputs.append(g.pick(*g.tensors))
    if g.chance(0.05):
        g.net.input(g.shape())
    return g.build(*g.shuffled(outputs))
