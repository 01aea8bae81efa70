"""Builds Graphs by hand, lowers them, and runs the result on the simulator against the Graph."""

from functools import cache

import numpy as np

from carina.compiler.budget import choose_schedule
from carina.compiler.check import check
from carina.compiler.compilation import Levels
from carina.compiler.options import Options
from carina.formats.payload import Payload, write_payload
from carina.graph.build import GraphBuilder
from carina.graph.ir import Graph, Origin, Value
from carina.graph.ops import Conv, Pool
from carina.graph.verify import verify_graph
from carina.kernels.verify import verify_kernels
from carina.lowering import Refused, lower
from carina.numerics.scaling import Rounding, Stage
from carina.numerics.types import INT8, INT16, INT64, value_range
from carina.numerics.window import POINT, Window
from carina.schedule.constants import Pool as ConstantPool
from carina.schedule.order import HostTraits
from carina.schedule.scheduler import Scheduler
from carina.targets.configs import load_target

target_named = cache(load_target)


class Sketch(GraphBuilder):
    """A Graph under construction, with random weights and scales that neither saturate nor collapse."""

    def __init__(self, seed=0):
        super().__init__(Origin(0, 0, "TEST", "test"))
        self.random, self.inputs = np.random.default_rng(seed), []

    def input(self, shape, dtype=INT8):
        self.inputs.append(Value(tuple(shape), np.dtype(dtype), f"input{len(self.inputs)}", tensor=len(self.inputs)))
        return self.inputs[-1]

    def data(self, shape, dtype=INT8, bounds=None):
        low, high = bounds or value_range(np.dtype(dtype))
        return self.random.integers(low, high, shape, endpoint=True).astype(dtype)

    def stage(self, dtype, gain, channels=1, rounding=Rounding.DOUBLE):
        """Multiplies by about `gain`."""
        shift = 31 - int(np.ceil(np.log2(gain)))
        multipliers = self.random.integers(1 << 30, 1 << 31, channels)
        zero = int(self.data((), dtype)) // 8 + (128 if dtype.kind == "u" else 0) if dtype.itemsize == 1 else 0
        return Stage(multipliers, np.full(channels, shift), rounding, zero, *value_range(dtype))

    def filter(self, x, shape, dtype):
        """The input's zero point, weights, a bias and a stage."""
        gain = 2.0 ** (8 * (min(dtype.itemsize, 2) - x.dtype.itemsize)) / 160 / np.sqrt(np.prod(shape[1:]))
        zero = int(self.data((), x.dtype)) if x.dtype.itemsize == 1 else 0
        weights, bias = self.data(shape, INT16, (-127, 127)), self.data(shape[0], INT64, (-3000, 3000))
        return zero, weights, bias, self.stage(dtype, gain, shape[0])

    def conv(self, x, channels, window=POINT, groups=1, dtype=None):
        dtype, (shape, window) = dtype or x.dtype, slid(x.shape, window)
        taps = window.rows.taps, window.columns.taps
        zero, weights, bias, stage = self.filter(x, (channels, *taps, x.shape[3] // groups), dtype)
        return self.add(Conv, (*shape[:3], channels), dtype, x, zero, weights, bias, window, groups, stage)

    def pool(self, x, fold, window, dtype=None, stage=None, zero=0):
        dtype, (shape, window) = dtype or x.dtype, slid(x.shape, window)
        return self.add(Pool, shape, dtype, x, zero, fold, window, stage or Stage.of(dtype))

    def graph(self, *outputs, states=()):
        graph = Graph(tuple(self.inputs), outputs, tuple(self.nodes), tuple(states))
        verify_graph(graph)
        return graph


def slid(shape, window):
    """The shape that a window gives, and the window with no more padding after than it reaches."""
    sizes = [(n + axis.before + axis.after - axis.extent) // axis.stride + 1 for n, axis in zip(shape[1:], window)]
    fitted = Window(*[axis.fitted(n, size) for axis, n, size in zip(window, shape[1:], sizes)])
    return (shape[0], *sizes, shape[3]), fitted


def refused_limits(graph, accelerator="ethos-u55-128"):
    found = lower(graph, target_named(accelerator))
    return [refusal.limit.name for refusal in found.operators.values()] if isinstance(found, Refused) else []


def assert_lowers_exactly(graph, accelerator="ethos-u55-128", smallest=False):
    """Returns the Kernels."""
    target = target_named(accelerator)
    kernels = lower(graph, target, smallest)
    assert not isinstance(kernels, Refused), [str(refusal) for refusal in kernels.operators.values()]
    verify_kernels(kernels)
    options = Options("Size" if smallest else "Performance")
    scheduler = Scheduler(kernels, tuple, target, options, lambda _: HostTraits(), ConstantPool())
    scheduled = choose_schedule(scheduler, target.system, options, 0)
    payloads = tuple(
        write_payload(Payload(target.npu.accelerator, words, "COP1", False, scheduled.program.fast_scratch_bytes))
        for words in scheduled.words
    )
    levels = Levels(graph, graph, kernels, scheduled.program, scheduled.streams, payloads)
    assert check(levels, scheduled.pool.to_bytes(), target.npu, False)
    return kernels
