"""Where each Value is, and the steps so far. Rules ask it for views, and it copies only when no view will do."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Final, TypeAlias, TypeVar

import numpy as np

from carina.errors import Refusal
from carina.graph.build import GraphBuilder
from carina.graph.ir import Op, Origin, Value
from carina.kernels.ir import Buffer, ChannelScales, Strided
from carina.lowering.estimates import Estimator
from carina.lowering.steps import Copy, Step
from carina.lowering.strided import (
    Factors,
    dense,
    factors,
    from_factors,
    has_adjacent_channels,
    memory_order,
    permuted,
    refined,
    reshaped,
    runs_forward,
)
from carina.lowering.tiling import natural_shape
from carina.numerics.types import BOOL, INT8, INT64, Array, DType, Shape
from carina.program.arithmetic import Arithmetic
from carina.targets.family import Target

T = TypeVar("T")

_CLEAR_GAIN: Final = 1.05  # An unusual form also limits the scheduler, in ways that its estimate does not show.

# A rule gives where its result is; or a Value that it has defined in `builder.graph`, in simpler operations; or
# None, to leave the operation to an expansion.
Rule: TypeAlias = Callable[[Any, "KernelBuilder"], Strided | Value | None]
Rules: TypeAlias = Mapping[type[Op], Rule]


def stored_type(dtype: DType) -> DType:
    return INT8 if dtype == BOOL else dtype


class KernelBuilder:
    def __init__(self, target: Target, lean: bool, estimator: Estimator, turns_images: bool) -> None:
        self.npu, self.capabilities, self.estimator = target.npu, target.npu.capabilities, estimator
        self.lean = lean  # Whether to save memory rather than cycles.
        self.turns_images = turns_images  # Whether the first convolution stores its columns as rows.
        self.graph = GraphBuilder(Origin(0, 0, "", ""))
        self.name = ""  # For new buffers.
        self.steps: list[Step] = []
        self.places: dict[Value, Strided] = {}  # The elements in order, but not always in the Value's shape.
        self.readers: Counter[Value] = Counter()  # Among the operations that rewrites have made.
        self.ranges: dict[Value, tuple[int, int]] = {}  # Of 32-bit Values, where results wrap.
        self.wrapping: set[Value] = set()  # Those that need not saturate.
        self._made: dict[Hashable, Any] = {}

    @property
    def origin(self) -> Origin:
        return self.graph.origin

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        found: T = self._made[key]
        return found

    def derived(self, make: Callable[..., T], source: object, *how: Hashable) -> T:
        """make(source, *how), once, so that kernels that share weights still do after a rewrite."""
        # Holding the source keeps its id from being used again.
        return self.once((make, id(source), how), lambda: (source, make(source, *how)))[1]

    def uniform_scales(self, channels: int, multiplier: int, shift: int) -> ChannelScales:
        fields = 0, multiplier, shift
        return self.once((channels, fields), lambda: ChannelScales(*[np.full(channels, x, INT64) for x in fields]))

    def constant(self, data: Array, near: Buffer | None = None) -> Strided:
        dtype, content = stored_type(data.dtype), data.tobytes()
        shape = natural_shape(data.shape, near, self.capabilities)
        buffer = self.once((content, shape, dtype), lambda: Buffer(shape, dtype, self.name, content))
        return dense(buffer, data.shape, dtype)

    def allocate(self, shape: Shape, dtype: DType, like: Strided | None = None) -> Strided:
        """A new tensor. It follows `like`, which has its rank, in the order of its axes and the length of its rows."""
        dtype = stored_type(dtype)
        order = list(range(len(shape))) if like is None else memory_order(like)
        stored = tuple([shape[axis] for axis in order])
        buffer = Buffer(natural_shape(stored, like and like.buffer, self.capabilities), dtype, self.name)
        whole = dense(buffer, stored, dtype)
        return whole if order == sorted(order) else permuted(whole, np.argsort(order).tolist())

    def held(self, value: Value) -> Strided:
        if (place := self.places.get(value)) is None:
            assert value.data is not None, f"{value} is used before it is defined"
            place = self.places[value] = self.constant(value.data)
        return place

    def factors(self, value: Value, whole_axes: Iterable[int] = ()) -> tuple[Strided, Factors]:
        """The Value's place and axes, with each of `whole_axes` a single run."""
        place = self.held(value)
        axes = factors(place, value.shape)
        if axes is None or any(len(axes[axis]) > 1 for axis in whole_axes):
            self.gather(value, value.shape)
            return self.factors(value)
        return place, axes

    def view(self, value: Value, shape: Shape | None = None) -> Strided:
        shape = value.shape if shape is None else shape
        return reshaped(self.held(value), shape) or self.gather(value, shape)

    def image(self, value: Value, shape: Shape | None = None) -> Strided:
        """A view that a window can slide over: it runs forward, and its channels are adjacent."""
        x = self.view(value, shape)
        return x if has_adjacent_channels(x) and runs_forward(x) else self.gather(value, x.shape)

    def image_in_order(self, value: Value, axes: Sequence[int]) -> Strided:
        """The same, for a transposition of it."""
        if value.data is not None:
            return self.constant(value.data.transpose(axes))
        x = permuted(self.view(value), axes)
        if not (has_adjacent_channels(x) and runs_forward(x)):
            source, x = x, self.allocate(x.shape, x.dtype)
            self.copy(source, x)
        return x

    def gather(self, value: Value, shape: Shape) -> Strided:
        """Makes the Value dense, for this reader and all later ones."""
        source = self.held(value)
        if value.data is not None:
            return refined(source, shape)
        buffer = Buffer(natural_shape(shape, source.buffer, self.capabilities), source.dtype, value.name or self.name)
        self.copy(source, dense(buffer, source.shape, source.dtype))
        place = self.places[value] = dense(buffer, shape, source.dtype)
        return place

    def copy(
        self, source: Strided, target: Strided, arithmetic: Arithmetic | None = None, table: bytes | None = None
    ) -> None:
        self.steps.append(Copy(source, target, self.origin, arithmetic, table))

    def store(self, value: Value, target: Strided) -> None:
        """Copies a Value to a place of its shape."""
        source = from_factors(*self.factors(value))
        self.copy(source, refined(target, source.shape))

    def mapped(self, value: Value, dtype: DType, arithmetic: Arithmetic, table: bytes | None = None) -> Strided:
        """A function of each element. Repeated elements are worked on once, and stay repeated."""
        place = self.held(value)
        source = place._replace(shape=tuple([n if step else 1 for n, step in zip(place.shape, place.strides)]))
        target = self.allocate(source.shape, dtype, source)
        self.copy(source, target, arithmetic, table)
        strides = tuple([new if old else 0 for old, new in zip(place.strides, target.strides)])
        return target._replace(shape=place.shape, strides=strides)

    def cheapest(
        self, key: Hashable, forms: Sequence[Callable[[], None]], cycles: Callable[[list[Step]], float]
    ) -> None:
        """Emits the first of several forms, unless another is clearly quicker. Equal keys choose alike."""

        def trial(index: int) -> float:
            kept, self.steps = self.steps, []
            try:
                forms[index]()
                return cycles(self.steps) * (_CLEAR_GAIN if index else 1)
            except Refusal:
                return math.inf
            finally:
                self.steps = kept

        forms[self.once(key, lambda: min(range(len(forms)), key=trial)) if len(forms) > 1 else 0]()
