"""Walks a Graph, applies a rule or an expansion to each node, and cleans up what they emit."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from carina.errors import InternalError, Refusal
from carina.graph import ops
from carina.graph.ir import Foreign, Graph, Op, Origin, Value
from carina.kernels.ir import Buffer, HostCall, Kernel, Kernels, StateBuffer, Strided
from carina.lowering import (
    concatenation,
    convolution,
    doubling,
    elementwise,
    limits,
    movement,
    padding,
    pooling,
    rescaling,
    tables,
)
from carina.lowering.builder import KernelBuilder, Rules, stored_type
from carina.lowering.copies import kernels_of
from carina.lowering.estimates import Estimator
from carina.lowering.expansions import expand
from carina.lowering.forwarding import Forwarder, live_steps, with_updates
from carina.lowering.orientation import may_gain_by_turning
from carina.lowering.shapes import with_best_shapes
from carina.lowering.steps import Copy, Step, buffers_written
from carina.lowering.strided import dense, reshaped
from carina.lowering.tiling import natural_shape
from carina.program.arithmetic import INDEXING
from carina.targets.family import Target

RULES: Final[Rules] = {
    ops.Conv: convolution.lower_conv,
    ops.TransposeConv: convolution.lower_transpose_conv,
    ops.Pool: pooling.lower_pool,
    ops.Reduce: pooling.lower_reduce,
    ops.Binary: elementwise.lower_binary,
    ops.Unary: elementwise.lower_unary,
    ops.Prelu: elementwise.lower_prelu,
    ops.Rescale: rescaling.lower_rescale,
    ops.Lookup: tables.lower_lookup,
    ops.Squash: tables.lower_squash,
    ops.Interpolate: doubling.lower_interpolate,
    ops.Reshape: movement.lower_reshape,
    ops.Transpose: movement.lower_transpose,
    ops.Slice: movement.lower_slice,
    ops.Take: movement.lower_take,
    ops.Concat: concatenation.lower_concat,
    ops.Pad: padding.lower_pad,
}
_MOST_REWRITES: Final = 64  # Of one operation into simpler ones, one inside the other.


class Refused(NamedTuple):
    """Every operator that cannot run on the NPU."""

    operators: Mapping[Origin, Refusal]


def lower(graph: Graph, target: Target, lean: bool = False) -> Kernels | Refused:
    """With `lean`, it takes no form that gains cycles with memory."""
    estimator = Estimator(target)
    kernels = _Lowering(graph, KernelBuilder(target, lean, estimator, False)).run()
    if lean or isinstance(kernels, Refused) or not may_gain_by_turning(kernels, target.npu.capabilities):
        return kernels
    turned = _Lowering(graph, KernelBuilder(target, lean, estimator, True)).run()
    return (
        kernels
        if isinstance(turned, Refused)
        else min(kernels, turned, key=lambda each: estimator.total_cycles(each.steps))
    )


class _Lowering:
    def __init__(self, graph: Graph, builder: KernelBuilder) -> None:
        self.graph, self.builder = graph, builder
        self.refused: dict[Origin, Refusal] = {}
        self.buffers: dict[Value, Buffer] = {}  # Of the Values that the CPU or the caller sees.
        hosts = [node for node in graph.nodes if isinstance(node, Foreign)]
        self.exposed = {*graph.outputs, *[value for node in hosts for value in node.inputs]}

    def run(self) -> Kernels | Refused:
        graph, builder = self.graph, self.builder
        inputs = tuple(self._arrive(value) for value in graph.inputs)
        states = tuple(StateBuffer(self._place(state.before), state.before, state.initial) for state in graph.states)
        self._start(Origin(0, -1, "STATE", ""))
        for state in states:
            self._expose(state.value)
        probes: dict[Value, Strided] = {}
        for node in graph.nodes:
            if isinstance(node, Foreign):
                sources = tuple(self._buffer(value) for value in node.inputs)
                builder.steps.append(HostCall(node, sources, tuple(self._arrive(value) for value in node.results)))
                continue
            result = node.result
            self._start(node.origin)
            builder.name = result.name or node.origin.name
            try:
                self._lower(node)
            except Refusal as refusal:
                self.refused.setdefault(node.origin, refusal)
                self._place(result)
            self._expose(result)
            if result.tensor is not None and result.size and (place := reshaped(builder.places[result], result.shape)):
                probes[result] = place
        outputs = tuple(self._buffer(value) for value in graph.outputs)
        self._update(states)
        if self.refused:
            return Refused(self.refused)

        kept = {state.buffer for state in states}
        pinned = {*self.buffers.values(), *kept}
        forwarded, probes = Forwarder(builder, live_steps(builder.steps, pinned), pinned, kept, probes).run()
        steps = self._realised(forwarded)
        if self.refused:
            return Refused(self.refused)
        if builder.capabilities.most_chain_members > 1:
            from carina.lowering.native.chains import chained

            steps = chained(steps, pinned, builder)
        tensors = {buffer: value for value, buffer in self.buffers.items()}
        # The check sees what jobs write, and these are written by transfers.
        unseen = {step.output.buffer for step in steps if isinstance(step, Kernel) and step.operation in INDEXING}
        probes = {
            value: place._replace(dtype=value.dtype)
            for value, place in probes.items()
            if value not in self.buffers and place.buffer not in unseen
        }
        kernels = with_best_shapes(Kernels(steps, inputs, outputs, states, tensors, probes))
        builder.estimator.in_arena.update(kernels.tensors)
        return kernels

    def _start(self, origin: Origin) -> None:
        self.builder.graph.origin = origin

    def _lower(self, first: Op) -> None:
        builder, pending = self.builder, [(first, 0)]
        while pending:
            op, depth = pending.pop()
            if depth > _MOST_REWRITES:
                raise InternalError(f"lowering {op.origin} does not come to an end", f"it is left with {op}")
            builder.graph.nodes = []
            found = self._apply(op)
            if isinstance(found, Strided):
                builder.places[op.result] = found
                continue
            builder.graph.define(op.result, found)
            builder.readers.update(value for node in builder.graph.nodes for value in node.inputs)
            pending += [(node, depth + 1) for node in reversed(builder.graph.nodes) if isinstance(node, Op)]

    def _apply(self, op: Op) -> Strided | Value:
        builder = self.builder
        if not op.result.size:
            return builder.allocate(op.result.shape, op.result.dtype)
        if not isinstance(op, ops.Concat) and not all(value.size for value in op.inputs):
            raise limits.EMPTY.refusal("one of its inputs is empty")
        rule = RULES.get(type(op))
        try:
            found = None
            if builder.capabilities.native:
                from carina.lowering.native import lower_natively  # Most compiles have no use for it.

                found = lower_natively(op, builder)
            if found is None and rule:
                found = rule(op, builder)
        except Refusal as refusal:
            if refusal.limit is not limits.WINDOW:
                raise
            builder.graph.nodes = []
            try:
                return expand(op, builder.graph, builder.lean)
            except Refusal:
                raise refusal from None
        return expand(op, builder.graph, builder.lean) if found is None else found

    def _new_buffer(self, value: Value) -> Buffer:
        shape = natural_shape(value.shape, None, self.builder.capabilities) if value.size else (1, 1, 0)
        buffer = Buffer(shape, value.dtype, value.name, None if value.data is None else value.data.tobytes())
        self.builder.estimator.in_arena.add(buffer)
        return buffer

    def _place(self, value: Value) -> Buffer:
        buffer = self._new_buffer(value)
        self.builder.places[value] = dense(buffer, value.shape, stored_type(value.dtype))
        return buffer

    def _arrive(self, value: Value) -> Buffer:
        """For a Value that the CPU or the caller writes."""
        if value not in self.buffers:
            self.buffers[value] = self._place(value)
        return self.buffers[value]

    def _expose(self, value: Value) -> None:
        """Copies a Value to a buffer of its own if the CPU or the caller reads it. The copy seldom stays."""
        if value in self.exposed:
            buffer = self.buffers[value] = self._new_buffer(value)
            if value.size:
                source = self.builder.held(value)
                self.builder.copy(source, dense(buffer, source.shape, source.dtype))

    def _buffer(self, value: Value) -> Buffer:
        if value not in self.buffers:
            self.buffers[value] = self._new_buffer(value)
        return self.buffers[value]

    def _update(self, states: tuple[StateBuffer, ...]) -> None:
        """Writes each state as soon as nothing needs their old elements."""
        builder, old = self.builder, {state.buffer for state in states}
        origins = {value: node.origin for node in self.graph.nodes for value in node.results} if states else {}
        changed = []
        for (_, after, _), state in zip(self.graph.states, states):
            self._start(origins.get(after, builder.origin))
            place = builder.held(after)
            if place.buffer in old:
                if reshaped(place, after.shape) == reshaped(dense(state.buffer, after.shape, place.dtype), after.shape):
                    continue
                place = builder.gather(after, after.shape)
            changed.append(Copy(place, dense(state.buffer, place.shape, place.dtype), builder.origin))
        if changed:
            builder.steps = with_updates(builder.steps, changed)

    def _realised(self, steps: list[Step]) -> tuple[Kernel | HostCall, ...]:
        last_write = {buffer: index for index, step in enumerate(steps) for buffer in buffers_written(step)}
        found: list[Kernel | HostCall] = []
        for index, step in enumerate(steps):
            if not isinstance(step, Copy):
                found.append(step)
                continue
            try:
                found += kernels_of(step, self.builder, last_write.get(step.source.buffer, -1) < index)
            except Refusal as refusal:
                self.refused.setdefault(step.origin, refusal)
        return tuple(found)
