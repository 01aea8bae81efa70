"""Removes Copies: their producers take over their arithmetic and write straight to their targets."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from carina.graph.ir import Value
from carina.kernels.ir import Buffer, HostCall, Kernel, Strided
from carina.lowering.builder import KernelBuilder
from carina.lowering.copies import estimated_cycles
from carina.lowering.fusion import fused, retyped
from carina.lowering.relocation import Relocation
from carina.lowering.steps import Copy, Step, buffers_read, buffers_written
from carina.lowering.tiling import MANY_RUNS, SHORT_RUN_BYTES


def live_steps(steps: list[Step], kept: Collection[Buffer]) -> list[Step]:
    """Without those whose results nothing reads."""
    wanted, found = set(kept), []
    for step in reversed(steps):
        if isinstance(step, HostCall) or buffers_written(step)[0] in wanted:
            wanted.update(buffers_read(step))
            found.append(step)
    return found[::-1]


def with_updates(steps: list[Step], updates: list[Copy]) -> list[Step]:
    """Puts each copy into a state behind the last step that makes its source or reads its target."""
    last_write = {buffer: index for index, step in enumerate(steps) for buffer in buffers_written(step)}
    last_read = {buffer: index for index, step in enumerate(steps) for buffer in buffers_read(step)}
    late = [(max(last_write.get(x.source.buffer, -1), last_read.get(x.target.buffer, -1)), x) for x in updates]
    return [step for _, step in sorted([*enumerate(steps), *late], key=lambda pair: pair[0])]


class Forwarder:
    """Works from the last Copy to the first, so that nested concatenations move each view only once."""

    def __init__(
        self,
        builder: KernelBuilder,
        steps: list[Step],
        pinned: Collection[Buffer],
        states: Collection[Buffer],
        probes: dict[Value, Strided],
    ) -> None:
        self._builder, self._pinned = builder, pinned
        self._steps: dict[int, Step] = dict(enumerate(steps))
        self._readers: defaultdict[Buffer, set[int]] = defaultdict(set)
        self._writers: defaultdict[Buffer, set[int]] = defaultdict(set)
        for index, step in enumerate(steps):
            for buffer in buffers_read(step):
                self._readers[buffer].add(index)
            for buffer in buffers_written(step):
                self._writers[buffer].add(index)
        self._old_until = {state: max(self._readers[state], default=-1) for state in states}
        self._probes: defaultdict[Buffer, list[tuple[Value, Strided]]] = defaultdict(list)
        for value, place in probes.items():
            if self._writers[place.buffer] and place.buffer not in states:
                self._probes[place.buffer].append((value, place))

    def run(self) -> tuple[list[Step], dict[Value, Strided]]:
        for index in reversed(range(len(self._steps))):
            copy = self._steps[index]
            if isinstance(copy, Copy) and self._is_movable(copy.source.buffer):
                if copy.arithmetic is not None:
                    copy = self._fuse(index, copy)
                if copy.arithmetic is None:
                    self._relocate(index, copy)
        probes = {value: place for found in self._probes.values() for value, place in found}
        return list(self._steps.values()), probes

    def _is_movable(self, buffer: Buffer) -> bool:
        return buffer not in self._pinned and bool(self._writers[buffer])

    def _fuse(self, index: int, copy: Copy) -> Copy:
        """If nothing else reads the source, its writers apply the Copy's function, and a plain Copy is left."""
        old = copy.source.buffer
        if len(self._readers[old]) > 1 or old is copy.target.buffer or old.dtype.itemsize != copy.source.dtype.itemsize:
            return copy
        new = Buffer(old.shape, copy.target.dtype, copy.target.buffer.name)
        source = retyped(copy.source, new)
        # Of a buffer that is read only in part, the function would be applied to more elements.
        if 0 not in source.strides and Relocation.between(source, copy.target) is None:
            return copy
        changed: dict[int, Step] = {}
        for writer in self._writers[old]:
            producer = self._steps[writer]
            assert not isinstance(producer, HostCall)
            if (found := fused(producer, copy, new, self._builder)) is None:
                return copy
            changed[writer] = found
        plain = changed[index] = Copy(source, copy.target, copy.origin)
        self._steps.update(changed)
        self._readers[new], self._writers[new] = self._readers.pop(old), self._writers.pop(old)
        self._probes.pop(old, None)
        return plain

    def _relocate(self, index: int, copy: Copy) -> None:
        old, new = copy.source.buffer, copy.target.buffer
        if old is new or min(self._writers[old]) <= self._old_until.get(new, -1):
            return
        if (relocation := Relocation.between(copy.source, copy.target)) is None:
            return
        changed: dict[int, Step] = {}
        for user in (self._writers[old] | self._readers[old]) - {index}:
            if (found := _relocated(self._steps[user], old, relocation, self._builder)) is None:
                return
            changed[user] = found
        scatters = relocation.run_bytes <= SHORT_RUN_BYTES and old.size_bytes >= MANY_RUNS * relocation.run_bytes
        in_doubt = self._builder.estimator.is_far(new) or (scatters and not self._builder.lean)
        if in_doubt and not self._is_quicker(changed, copy):
            return
        self._steps.update(changed)
        del self._steps[index]
        for users in (self._readers, self._writers):
            users[new] |= users.pop(old)
            users[new].discard(index)
        for value, place in self._probes.pop(old, ()):
            if (moved := relocation.strided(place)) is not None:
                self._probes[new].append((value, moved))

    def _is_quicker(self, changed: dict[int, Step], copy: Copy) -> bool:
        """Short bursts, above all to a slow memory, can cost more than a copy that makes long ones."""
        before = [copy, *[self._steps[index] for index in changed]]
        return estimated_cycles(self._builder, list(changed.values()), False) < estimated_cycles(
            self._builder, before, False
        )


def _relocated(step: Step, old: Buffer, relocation: Relocation, builder: KernelBuilder) -> Step | None:
    if isinstance(step, Copy):
        source, target = step.source, step.target
        if source.buffer is old:
            if (pair := relocation.splitting(source, target)) is None:
                return None
            source, target = pair
        if target.buffer is old:
            if (pair := relocation.splitting(target, source)) is None:
                return None
            target, source = pair
        return Copy(source, target, *step[2:])
    assert isinstance(step, Kernel)
    views = {}
    for name, view in (("output", step.output), ("input", step.input), ("input2", step.input2)):
        if view is not None and view.buffer is old:
            if (moved := relocation.view(view, name == "output" and not builder.capabilities.native)) is None:
                return None
            views[name] = moved
    return replace(step, **views)  # type: ignore[arg-type]
