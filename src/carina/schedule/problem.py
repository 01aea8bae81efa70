"""One order of steps with one choice of layouts and memories, as the tables that the search works on."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from carina.kernels.ir import Buffer, HostCall, Kernel, Kernels, View
from carina.numerics.types import Array, round_up
from carina.program.arithmetic import INDEXING, Operation, Upscale
from carina.program.commands import Block
from carina.schedule.allocation import live_bytes, live_slabs
from carina.schedule.cascades import Cascades
from carina.schedule.jobs import Price, Pricer, sram_region
from carina.schedule.order import HostTraits, Step, lifetimes
from carina.schedule.storage import Freedom, replaceable_input, stored_bytes
from carina.schedule.views import COLUMNS, ONE_FOR_ONE, ROWS, Place, Reach, reaches, stored_row_bytes, stripe_axis


class Problem:
    def __init__(
        self,
        kernels: Kernels,
        order: Sequence[Step],
        free: Freedom,
        places: Mapping[Buffer, Place],
        pricer: Pricer,
        traits: Callable[[HostCall], HostTraits],
        input_reuse: bool,
    ) -> None:
        self.kernels, self.order, self.free, self.places, self.pricer = kernels, order, free, places, pricer
        self.input_reuse = input_reuse
        self.sram = sram_region(pricer.target.system)
        self.lives = lifetimes(kernels, order)
        self.buffers = list(self.lives)
        self.numbers = {buffer: number for number, buffer in enumerate(self.buffers)}
        self.sizes = [stored_bytes(buffer, places[buffer]) for buffer in self.buffers]
        self._geometries: dict[int, int] = {}
        # For a step that runs alone and whole: the input whose memory its output takes over.
        self.replaced = [
            self._replaced(step, position, traits) if input_reuse else None for position, step in enumerate(order)
        ]
        self.budgeted_sizes = [
            round_up(size, 16) * (places[buffer].region == self.sram) for buffer, size in zip(self.buffers, self.sizes)
        ]
        born, ended = np.zeros((2, len(order) + 2), np.int64)
        first, last = np.array(list(self.lives.values()), np.int64).reshape(-1, 2).T + 1
        np.add.at(born, first, self.budgeted_sizes)
        np.add.at(ended, last, self.budgeted_sizes)
        self.edge_bytes = int(max(born[0], ended[-1]))  # The inputs together, or the outputs.
        self._live, self._born = (born - ended).cumsum()[:-2], born[1:-1]
        # At each step: the bytes of the buffers that are live, and what it needs if it runs alone and whole.
        self.live_bytes: Array = self._live + self._born
        self.whole_bytes: Array = self.live_bytes - self._unused_bytes()
        for position, (step, buffer) in enumerate(zip(order, self.replaced)):
            if buffer is not None:
                shared = (self.budgeted_sizes[self.numbers[each]] for each in (buffer, _output(step)))
                self.whole_bytes[position] -= min(shared)

    def _unused_bytes(self) -> Array:
        """At each step, the bytes of live buffers that are not yet written or no longer needed."""
        count = len(self.order)
        pieces = [
            (position, 0, step.shape[stripe_axis(step)] if isinstance(step, Kernel) else 1)
            for position, step in enumerate(self.order)
        ]
        touches = self.cascades.touches(np.array(pieces, np.int64).reshape(-1, 3))
        touches[:, 1] += 1
        slabs = live_slabs(np.concatenate([touches, self.edge_touches(count + 1)]))
        sizes = np.array(self.budgeted_sizes, np.int64)[slabs[:, 0]]
        unused = np.maximum(sizes - slabs[:, 4] + slabs[:, 3], 0) & -16
        slabs[:, 3], slabs[:, 4] = 0, unused * self.input_reuse
        return live_bytes(slabs, count + 2)[1:-1]

    def edge_touches(self, end: int) -> Array:
        """As `Cascades.touches`: the caller's writing of inputs at time 0, and its reading of outputs at `end`."""
        edges = [
            (number, time, 1, 0, self.sizes[number])
            for number, (first, last) in enumerate(self.lives.values())
            if first < 0 or last == len(self.order)
            for time in [0] * (first < 0) + [end] * (last == len(self.order))
        ]
        return np.array(edges, np.int64).reshape(-1, 5)

    def _replaced(self, step: Step, position: int, traits: Callable[[HostCall], HostTraits]) -> Buffer | None:
        if isinstance(step, Kernel):
            return replaceable_input(step, position, self.lives, self.places)
        for buffer in step.inputs if traits(step).in_order else ():
            alike = math.prod(buffer.shape) == math.prod(step.outputs[0].shape) and step.inputs.count(buffer) == 1
            if alike and buffer.data is None and self.lives[buffer][1] == position:
                return buffer
        return None

    def price(self, position: int, rate: int, channels: int, buffered: bool, like: Block | None = None) -> Price:
        kernel = self.order[position]
        assert isinstance(kernel, Kernel)
        return self.pricer.price(kernel, self.geometry(position), self.places, rate, channels, buffered, like)

    def geometry(self, position: int) -> int:
        if (found := self._geometries.get(position)) is None:
            kernel = self.order[position]
            assert isinstance(kernel, Kernel)
            found = self._geometries[position] = self.pricer.geometry(kernel, self.places)
        return found

    @cached_property
    def stripeable(self) -> list[bool]:
        states = {state.buffer for state in self.kernels.states}
        return [
            isinstance(step, Kernel)
            and step.output.buffer not in states
            and not step.is_indivisible
            # A stripe of columns may touch no padding, and would then not divide.
            and not (step.operation is Operation.AVERAGE_POOL and stripe_axis(step) == COLUMNS)
            for step in self.order
        ]

    @cached_property
    def cascades(self) -> Cascades:
        steps: list[tuple[int, ...]] = []
        accesses: list[tuple[int, ...]] = []
        for position, step in enumerate(self.order):
            length, granule, phase, start = 0, 1, 0, len(accesses)
            if isinstance(step, HostCall):
                accesses += [self._whole(buffer, True) for buffer in step.outputs]
                accesses += [self._whole(buffer, False) for buffer in step.inputs if buffer.data is None]
            else:
                axis = stripe_axis(step)
                length = step.shape[axis] * self.stripeable[position]
                if step.upscale is not Upscale.NONE:  # No register holds the phase of upscaling.
                    granule, phase = 2, step.window[axis].before % 2
                if step.is_indivisible:
                    accesses.append(self._whole(step.output.buffer, True))
                else:
                    accesses.append(self._access(step.output, axis, ONE_FOR_ONE, True))
                for view, reach in zip(step.inputs, reaches(step, axis)):
                    if view.buffer.data is None and step.operation in INDEXING:
                        accesses.append(self._whole(view.buffer, False))
                    elif view.buffer.data is None:
                        accesses.append(self._access(view, axis, reach, False))
            steps.append((length, granule, phase, self._live[position], self._born[position], start))
        steps.append((0, 1, 0, 0, 0, len(accesses)))
        buffers = [
            (
                size,
                self.places[buffer].region == self.sram,
                0 if buffer in self.free.no_ring else size // buffer.shape[0],
                *self.lives[buffer],
            )
            for buffer, size in zip(self.buffers, self.sizes)
        ]
        return Cascades(
            np.array(steps, np.int64),
            np.array(accesses, np.int64).reshape(-1, 10),
            np.array(buffers, np.int64).reshape(-1, 5),
            self.input_reuse,
        )

    @cached_property
    def mirrored_cascades(self) -> Cascades:
        return Cascades(*self.cascades.mirrored(), self.input_reuse)

    def _whole(self, buffer: Buffer, writes: bool) -> tuple[int, ...]:
        number = self.numbers[buffer]
        return number, 0, 0, self.sizes[number], 1, *ONE_FOR_ONE, writes

    def _access(self, view: View, axis: int, reach: Reach, writes: bool) -> tuple[int, ...]:
        buffer, (rows, columns, channels), dtype, offset, row_stride, column_stride = view
        positions = view.shape[axis]
        down, across = (rows - 1) * row_stride, (columns - 1) * column_stride
        advance = 0 if positions == 1 else max(0, row_stride if axis == ROWS else column_stride)
        layout = self.places[buffer].layout
        if layout:  # Bricks spread every pixel over its whole row.
            row_bytes, stored = buffer.row_bytes, stored_row_bytes(buffer, layout)
            offset, down, across = offset // row_bytes * stored, down // row_bytes * stored, 0
            advance, pixel = advance // row_bytes * stored * (axis == ROWS), stored
        else:
            pixel = channels * dtype.itemsize
        span = abs(down) + abs(across) + pixel - (positions - 1) * advance
        offset += min(down, 0) + min(across, 0)
        return self.numbers[buffer], offset, advance, span, positions, *reach, writes


def _output(step: Step) -> Buffer:
    return step.outputs[0] if isinstance(step, HostCall) else step.output.buffer
