"""The order of a subgraph's steps: as few NPU segments as possible, and within that little memory."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from carina.kernels.ir import Buffer, HostCall, Kernel, Kernels

Step: TypeAlias = Kernel | HostCall


class HostTraits(NamedTuple):
    """What the scheduler may assume of an operator on the CPU."""

    pure: bool = False  # It has no effect but its outputs, so it may pass other host calls.
    in_order: bool = False  # It makes each element of its one output, first to last, from the inputs' like elements.


def reads(step: Step) -> Sequence[Buffer]:
    return step.inputs if isinstance(step, HostCall) else [view.buffer for view in step.inputs]


def writes(step: Step) -> Sequence[Buffer]:
    return step.outputs if isinstance(step, HostCall) else (step.output.buffer,)


def candidate_orders(kernels: Kernels, traits: Callable[[HostCall], HostTraits]) -> list[tuple[Step, ...]]:
    """Distinct orders worth trying, the one that keeps least memory live first."""
    steps = kernels.steps
    needs = _dependencies(kernels, traits)
    phases = _phases(steps, needs)
    orders = {
        tuple(sorted(order, key=phases.__getitem__)): None
        for order in (_on_demand(needs), _freeing_first(kernels, needs))
    }
    found = [tuple(steps[index] for index in order) for order in orders]
    return found if len(found) == 1 else sorted(found, key=lambda order: _pressure(kernels, order))


def _dependencies(kernels: Kernels, traits: Callable[[HostCall], HostTraits]) -> list[list[int]]:
    """For each step, the earlier ones that must stay ahead of it. Writers of one buffer keep their order."""
    writer: dict[Buffer, int] = {}
    state_readers: dict[Buffer, list[int]] = {state.buffer: [] for state in kernels.states}
    needs, last_effect = [], -1
    for index, step in enumerate(kernels.steps):
        earlier = {writer[buffer] for buffer in (*reads(step), *writes(step)) if buffer in writer}
        for buffer in reads(step):
            if buffer in state_readers:
                state_readers[buffer].append(index)
        for buffer in writes(step):
            writer[buffer] = index
            if buffer in state_readers:
                earlier.update(state_readers[buffer])
                state_readers[buffer] = []
        if isinstance(step, HostCall) and not traits(step).pure:
            earlier.add(last_effect)
            last_effect = index
        needs.append(sorted(earlier - {index, -1}))
    return needs


def _phases(steps: Sequence[Step], needs: list[list[int]]) -> list[int]:
    """Host calls run in even phases and kernels in odd ones, each in the first that it can."""
    phases: list[int] = []
    for step, earlier in zip(steps, needs):
        least = max((phases[index] for index in earlier), default=0)
        phases.append(least + (least + isinstance(step, Kernel)) % 2)
    # A step that makes more bytes than it reads waits for the phase that wants them.
    wanted = [max(phases, default=0)] * len(steps)
    for index in reversed(range(len(steps))):
        step = steps[index]
        if wanted[index] > phases[index] + 1 and _bytes_of(writes(step)) > _bytes_of(reads(step)):
            phases[index] = wanted[index] - (wanted[index] - phases[index]) % 2
        for other in needs[index]:
            wanted[other] = min(wanted[other], phases[index])
    return phases


def _bytes_of(buffers: Sequence[Buffer]) -> int:
    return sum(buffer.size_bytes for buffer in buffers if buffer.data is None)


def _on_demand(needs: list[list[int]]) -> list[int]:
    """The given order, but a step that depends on no other waits until something needs it."""
    used = {index for earlier in needs for index in earlier}
    order: dict[int, None] = {}
    for index, earlier in enumerate(needs):
        if earlier or index not in used:
            order.update(dict.fromkeys([*earlier, index]))
    return list(order)


def _freeing_first(kernels: Kernels, needs: list[list[int]]) -> list[int]:
    """Follows the newest branch, and of the steps that one step makes ready takes first the one that grows least."""
    steps = kernels.steps
    followers: list[list[int]] = [[] for _ in steps]
    waiting = [len(earlier) for earlier in needs]
    readers_left: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        for other in needs[index]:
            followers[other].append(index)
        for buffer in reads(step):
            readers_left[buffer] = readers_left.get(buffer, 0) + 1
    # The longest run of steps behind each: a short side branch is best finished while its input is at hand.
    depth = [0] * len(steps)
    for index in reversed(range(len(steps))):
        depth[index] = 1 + max((depth[other] for other in followers[index]), default=0)
    written: set[Buffer] = set()

    def growth(index: int) -> int:
        step = steps[index]
        made = sum(buffer.size_bytes for buffer in writes(step) if buffer not in written)
        return made - sum(buffer.size_bytes for buffer in reads(step) if readers_left[buffer] == 1)

    order: list[int] = []
    ready = [(0, depth[index], 0, index) for index, count in enumerate(waiting) if not count]
    heapq.heapify(ready)
    while ready:
        index = heapq.heappop(ready)[-1]
        order.append(index)
        written.update(writes(steps[index]))
        for buffer in reads(steps[index]):
            readers_left[buffer] -= 1
        for other in followers[index]:
            waiting[other] -= 1
            if not waiting[other]:
                heapq.heappush(ready, (-len(order), depth[other], growth(other), other))
    return order


def lifetimes(kernels: Kernels, order: Sequence[Step]) -> dict[Buffer, list[int]]:
    """The first and last step that needs each buffer: -1 is before the subgraph runs, and len(order) after."""
    kept = [state.buffer for state in kernels.states]
    spans = {buffer: [-1, -1] for buffer in (*kernels.inputs, *kept)}
    for position, step in enumerate(order):
        for buffer in (*reads(step), *writes(step)):
            if buffer.data is None:
                spans.setdefault(buffer, [position, position])[1] = position
    for buffer in (*kernels.outputs, *kept):
        if buffer.data is None:
            spans.setdefault(buffer, [len(order), 0])[1] = len(order)
    return spans


def _pressure(kernels: Kernels, order: Sequence[Step]) -> tuple[int, int]:
    """The most bytes live at once, then their sum over the steps."""
    change = [0] * (len(order) + 3)
    for buffer, (first, last) in lifetimes(kernels, order).items():
        change[first + 1] += buffer.size_bytes
        change[last + 2] -= buffer.size_bytes
    live = peak = total = 0
    for step in change:
        live += step
        peak, total = max(peak, live), total + live
    return peak, total
