"""Makes jobs from kernels, and prices them before anything has an address or an encoded weight."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from carina.kernels.ir import Buffer, HostCall, Kernel
from carina.numerics.scaling import Scale
from carina.numerics.types import round_up
from carina.program.arithmetic import Arithmetic
from carina.program.commands import CONSTANTS, FAST_SCRATCH, SCRATCH, TABLES, Block, Follower, Job, Layout, Span
from carina.program.cost import Cost
from carina.schedule.views import Cut, Place, cut, feature_map, stripe_axis
from carina.schedule.weight_formats import FormatChooser
from carina.targets.family import Target
from carina.targets.system import System
from carina.weights.estimate import estimated_bytes

SCALE_RECORD_BYTES = 10
_EXPOSED_SHARE = 0.2
_WORTH_A_TRANSFER_BYTES = 128
_NO_BLOCK = Block(1, 1, 1)
_IN_CONSTANTS = Place(CONSTANTS, Layout.NHWC)


def sram_region(system: System) -> int:
    return FAST_SCRATCH if system.dedicated_sram else SCRATCH


def make_job(
    kernel: Kernel,
    share: Cut,
    places: Sequence[Place],
    block: Block,
    weights: tuple[Span, ...],
    scales: tuple[Span, ...],
    tables: Iterable[Span],
) -> Job:
    """`places` has one entry for each input, then the output's. `tables` lines up with the kernel's."""
    maps, spans = map(feature_map, share.inputs, places), iter(tables)
    return Job(
        kernel.operation,
        next(maps),
        feature_map(share.output, places[-1]),
        kernel.arithmetic,
        block,
        kernel.input2 and next(maps),
        share.window,
        kernel.upscale,
        weights,
        scales,
        next(spans) if kernel.table else None,
        0,
        tuple(
            Follower(operation, input_type, arithmetic, input2 and next(maps), next(spans) if table else None)
            for operation, input_type, arithmetic, _, input2, table in kernel.followers
        ),
        kernel.move,
        share.resize,
    )


def _any_slots(kernel: Kernel) -> Iterator[Span]:
    return (Span(TABLES, 0, len(table)) for table in kernel.tables)


class Payload(NamedTuple):
    """The constants that a kernel may have copied to SRAM: its weights and scales, or else a constant operand."""

    key: Hashable  # Equal for kernels that can share one copy.
    weight_bytes: int  # An estimate.
    scale_bytes: int
    operand: Buffer | None
    weight_format: Block = _NO_BLOCK
    apart: bool = False  # Other kernels have these weights with other scales, so `key` stands for the weights alone.

    @property
    def size_bytes(self) -> int:
        return self.weight_bytes + self.scale_bytes + (round_up(self.operand.size_bytes, 16) if self.operand else 0)


class Price(NamedTuple):
    """One job, in cycles."""

    block: Block
    work: float
    latency: float  # What filling and draining the pipeline add, between jobs that depend on each other.
    flash: float  # For which it keeps transfers off the port of the constants.


class Pricer:
    """Finds the best block for shares of kernels. Kernels of one geometry share the search."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._transfer_share = target.transfer_pace / target.system.constants.bytes_per_cycle
        self._payloads: dict[Kernel, Payload] = {}
        self._estimates: dict[int, int] = {}
        self._scale_sets: dict[int, set[tuple[int, ...]]] = {}
        self._choosers: dict[Kernel, FormatChooser] = {}
        self._geometries: dict[Job, int] = {}
        self._prices: dict[Hashable, Price] = {}

    def admit(self, steps: Iterable[Kernel | HostCall]) -> None:
        """How a kernel's weights are best stored depends on the model around it."""
        kernels = [step for step in steps if isinstance(step, Kernel)]
        for kernel in kernels:
            if kernel.weights is not None and kernel.scales:
                self._scale_sets.setdefault(id(kernel.weights), set()).add(tuple(map(id, kernel.scales)))
        if self.target.npu.has_weight_formats:
            self._choosers = dict.fromkeys(kernels, FormatChooser(kernels, self.target)) | self._choosers

    def payload(self, kernel: Kernel) -> Payload:
        if (found := self._payloads.get(kernel)) is None:
            found = self._payloads[kernel] = self._measure(kernel)
            if kernel.weights is not None and (chooser := self._choosers.get(kernel)):
                place = Place(sram_region(self.target.system), Layout.NHWC)
                places = {view.buffer: place for view in (*kernel.inputs, kernel.output)}
                whole = self.trial(kernel, places, kernel.shape[stripe_axis(kernel)], kernel.shape[2], True)
                job = chooser.choose(whole, kernel.weights)
                found = found._replace(weight_bytes=job.weights[0].size_bytes, weight_format=job.block)
                self._payloads[kernel] = found
        return found

    def _measure(self, kernel: Kernel) -> Payload:
        weights, scales = kernel.weights, kernel.scales
        if scales is None:
            operand = next((view.buffer for view in kernel.inputs if view.buffer.data is not None), None)
            return Payload(operand, 0, 0, operand)
        if weights is not None and id(weights) not in self._estimates:
            self._estimates[id(weights)] = round_up(int(estimated_bytes(weights)) + 1, 16)
        scale_bytes = round_up(SCALE_RECORD_BYTES * kernel.shape[2], 16)
        weight_bytes = self._estimates.get(id(weights), 0)
        apart = len(self._scale_sets.get(id(weights), ())) > 1 and weight_bytes >= _WORTH_A_TRANSFER_BYTES
        key = id(weights) if apart else (id(weights), *map(id, scales))
        return Payload(key, weight_bytes, scale_bytes, None, apart=apart)

    def places(self, kernel: Kernel, places: Mapping[Buffer, Place], buffered: bool) -> list[Place]:
        staged = self.payload(kernel).operand if buffered else None
        return [
            Place(sram_region(self.target.system), Layout.NHWC)
            if view.buffer is staged
            else places.get(view.buffer, _IN_CONSTANTS)
            for view in (*kernel.inputs, kernel.output)
        ]

    def trial(self, kernel: Kernel, places: Mapping[Buffer, Place], rate: int, channels: int, buffered: bool) -> Job:
        """A stripe from the middle of the kernel, without addresses or a block."""
        start = (kernel.shape[stripe_axis(kernel)] - rate) // 4 * 2
        payload, depth = self.payload(kernel), kernel.shape[2]
        region = sram_region(self.target.system) if buffered else CONSTANTS
        weights, scales = (
            (Span(region, 0, round_up(max(1, size * channels // depth), 16)),) if size else ()
            for size in (payload.weight_bytes, payload.scale_bytes)
        )
        share = cut(kernel, start, start + rate, range(channels))
        return make_job(
            kernel,
            share,
            self.places(kernel, places, buffered),
            payload.weight_format,
            weights,
            scales,
            _any_slots(kernel),
        )

    def geometry(self, kernel: Kernel, places: Mapping[Buffer, Place]) -> int:
        """A number that kernels share if they differ only in their values and addresses."""
        whole = Cut(kernel.inputs, kernel.output, kernel.window, kernel.resize)
        job = make_job(
            kernel,
            whole,
            self.places(kernel, places, False),
            self.payload(kernel).weight_format,
            (),
            (),
            _any_slots(kernel),
        )
        key = job._replace(
            input=job.input._replace(address=0),
            input2=job.input2 and job.input2._replace(address=0),
            output=job.output._replace(address=0),
            arithmetic=_without_values(job.arithmetic),
        )
        return self._geometries.setdefault(key, len(self._geometries))

    def price(
        self,
        kernel: Kernel,
        geometry: int,
        places: Mapping[Buffer, Place],
        rate: int,
        channels: int,
        buffered: bool,
        like: Block | None = None,
    ) -> Price:
        """With `like`, the best block that keeps that block's weight order."""
        size = self.payload(kernel).size_bytes
        # From SRAM, the exact size of the weights hardly matters.
        key = geometry, rate, channels, like, -size.bit_length() if buffered else size
        if (found := self._prices.get(key)) is None:
            job = self.trial(kernel, places, rate, channels, buffered)
            npu, system = self.target
            block, cost = npu.best_block(job._replace(block=like) if like else job, system, like is not None)
            found = self._prices[key] = _price(block, cost, system, self._transfer_share)
        return found


def _price(block: Block, cost: Cost, system: System, transfer_share: float) -> Price:
    """`transfer_share` is how much of the constants' port a transfer can use."""
    work = max(cost.compute, *cost.ports)
    free = (work - cost.ports[system.constants.port]) / transfer_share
    return Price(block, work, _exposed_latency(cost, work, system), max(0, work - free))


def _exposed_latency(cost: Cost, work: float, system: System) -> float:
    """The first block's fetch and the last one's output mostly overlap the neighbours; the memories' delays do not."""
    delays = cost.read_latency + min(cost.drain, system.arena.write_latency)
    whole = cost.cycles - work + cost.drain
    return min(whole, delays + _EXPOSED_SHARE * (whole - delays))


def _without_values(arithmetic: Arithmetic) -> Arithmetic:
    a_scale, b_scale = (
        Scale(1, min(scale.shift, 1), scale.rounding, scale.lift) for scale in (arithmetic.a_scale, arithmetic.b_scale)
    )
    return arithmetic._replace(
        low=0,
        high=0,
        input_zero=0,
        input2_zero=0,
        output_zero=0,
        multiplier=1,
        shift=0,
        scalar=None if arithmetic.scalar is None else 0,
        a_scale=a_scale,
        b_scale=b_scale,
    )
