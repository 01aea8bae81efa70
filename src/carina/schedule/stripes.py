"""Spells a plan out as the shares of kernels in the order in which they run."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from carina.kernels.ir import Buffer, Kernel
from carina.program.commands import Block
from carina.schedule.jobs import Price
from carina.schedule.plan import Group, Plan
from carina.schedule.problem import Problem
from carina.schedule.views import ROWS, stripe_axis


class Piece(NamedTuple):
    """One job, or a host call. Its place in the list is its time."""

    position: int
    start: int
    stop: int
    channels: range = range(0)
    price: Price | None = None
    buffered: bool = False


class Sequenced(NamedTuple):
    pieces: list[Piece]
    group_times: list[range]
    rings: dict[Buffer, int]  # Buffers that live inside one group, with a row at which a stripe starts.
    replaced: list[tuple[int, Buffer]]  # The time of each step whose output takes over an input's memory.
    blocks: dict[Hashable, Block]


def sequence(problem: Problem, plan: Plan, directions: Sequence[bool]) -> Sequenced:
    result = Sequenced([], [], {}, [], {})
    for group, upwards in zip(plan.groups, directions):
        begin, step = len(result.pieces), problem.order[group.first]
        if group.rate:
            _striped(problem, group, upwards, result)
        elif isinstance(step, Kernel):
            length = step.shape[stripe_axis(step)]
            result.pieces.extend(_slices(problem, group, group.first, 0, length, length, result.blocks))
        else:
            result.pieces.append(Piece(group.first, 0, 1))
        if not group.rate and (replaced := problem.replaced[group.first]) is not None:
            result.replaced.append((begin, replaced))
        result.group_times.append(range(begin, len(result.pieces)))
    return result


def _striped(problem: Problem, group: Group, upwards: bool, result: Sequenced) -> None:
    cascades = problem.mirrored_cascades if upwards else problem.cascades
    done, rates = cascades.progress(group.first, group.last, group.rate)
    rounds, members = np.nonzero(np.diff(done).T)
    starts, stops = done[members, rounds], done[members, rounds + 1]
    if upwards:
        starts, stops = done[members, -1] - stops, done[members, -1] - starts
    for member, start, stop in zip(members.tolist(), starts.tolist(), stops.tolist()):
        position = group.first + member
        result.pieces.extend(_slices(problem, group, position, start, stop, rates[member], result.blocks))
        kernel = problem.order[position]
        assert isinstance(kernel, Kernel)
        buffer = kernel.output.buffer
        if buffer not in result.rings or stop - start == rates[member]:
            first, last = problem.lives[buffer]
            if group.first <= first and last <= group.last and buffer not in problem.free.no_ring:
                result.rings[buffer] = start if stripe_axis(kernel) == ROWS else 0


def _slices(
    problem: Problem, group: Group, position: int, start: int, stop: int, rate: int, blocks: dict[Hashable, Block]
) -> list[Piece]:
    """Jobs with the same weights share their streams, so the first usual stripe decides their order in `blocks`."""
    kernel = problem.order[position]
    assert isinstance(kernel, Kernel)
    depth, buffered = kernel.shape[2], bool(group.buffered >> (group.last - position) & 1)
    pieces = []
    for first in range(0, depth, group.slice_channels or depth):
        channels = range(first, min(depth, first + (group.slice_channels or depth)))
        usual = rate if kernel.weights is not None else stop - start
        price = problem.price(position, usual, len(channels), buffered)
        if kernel.weights is not None:
            block = blocks.setdefault((id(kernel.weights), problem.geometry(position), channels), price.block)
            if stop - start != usual or block != price.block:
                price = problem.price(position, stop - start, len(channels), buffered, block)
        pieces.append(Piece(position, start, stop, channels, price, buffered))
    return pieces
