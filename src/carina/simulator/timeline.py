# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Estimates a stream's cycles. Command fetch, jobs and DMA run side by side, and share the memory ports."""

from __future__ import annotations

import math
from typing import Final, NamedTuple

import cython

from carina.program.commands import Job, Stream, Wait
from carina.program.cost import Cost
from carina.program.footprint import Accesses
from carina.program.sync import JOBS_IN_FLIGHT, InFlight
from carina.targets.family import Target
from carina.targets.system import Memory

INVOKE_CYCLES: Final = 500  # To start and stop the NPU, once for each stream.
_STARTUP_CYCLES = cython.declare(cython.double, 16)  # Between any two jobs, however independent.
_EPSILON = cython.declare(cython.double, 1e-6)
_NEVER: cython.double = cython.declare(cython.double, math.inf)


class Entry(NamedTuple):
    """When one command ran, in cycles from the first fetch. A wait lasts while it holds up the command reader."""

    start: float
    end: float  # The engines are free; a job's last writes may follow.
    cost: Cost | None  # None for a wait.


class Timeline(NamedTuple):
    cycles: float  # With INVOKE_CYCLES.
    entries: tuple[Entry, ...]  # One for each command.
    read_bytes: tuple[int, int]  # By port, commands included.
    written_bytes: tuple[int, int]
    missing_waits: int  # They are served all the same, so leaving one out gains nothing.


@cython.final
@cython.cclass
class _Task:
    cost: Cost | None
    compute: cython.double
    ports = cython.declare("double[2]")
    read_latency: cython.double
    first_fetch: cython.double
    drain: cython.double
    blocks: cython.double
    block_jobs: cython.double

    blockdep: cython.int
    input_end: cython.int
    accumulator_start: cython.int  # 0 where the job leaves nothing in the way of the next one's input.

    issued: cython.double
    start: cython.double
    lead: cython.double  # The part of `duration` before the engines start.
    duration: cython.double  # If nothing competes for the ports.
    left: cython.double
    end: cython.double
    done: cython.double  # The last byte is written.

    @cython.cfunc
    @cython.exceptval(check=False)
    def begin_job(self, now: cython.double, before: _Task | None) -> cython.void:
        """Work out how much of the pipeline's fill the job before hides."""
        may_fetch: cython.double = self.issued
        index: cython.int
        if before is not None:
            period: cython.double = (before.end - before.start - before.lead) / before.blocks
            for index in range(self.blockdep + 1):
                unfinished: cython.int = self.blockdep - index
                if index < self.block_jobs and unfinished < before.blocks:
                    hidden: cython.double = unfinished * period + index * self.compute / self.block_jobs
                    may_fetch = max(may_fetch, before.done - hidden)
            if 0 < before.accumulator_start < self.input_end:
                may_fetch = max(may_fetch, before.end)
        first_byte: cython.double = may_fetch + self.read_latency - now
        self.lead = _STARTUP_CYCLES + max(0, first_byte + self.first_fetch)
        port_cycles: cython.double = max(self.ports[0], self.ports[1])
        self.duration = max(self.lead + self.compute, _STARTUP_CYCLES + max(0, first_byte) + port_cycles)


@cython.cfunc
def _task(now: cython.double, cost: Cost | None) -> _Task:
    task: _Task = _Task.__new__(_Task)
    task.issued, task.cost = now, cost
    task.start = task.end = task.done = _NEVER
    if cost is not None:
        task.compute, task.read_latency, task.first_fetch = cost.compute, cost.read_latency, cost.first_fetch
        task.drain, task.blocks, task.block_jobs = cost.drain, cost.blocks, cost.block_jobs
        task.ports[0], task.ports[1] = cost.ports
    return task


@cython.final
@cython.cclass
class _Unit:
    """One in-order queue."""

    tasks: list[_Task]
    head: cython.Py_ssize_t  # The first task that has not ended.
    waited: cython.Py_ssize_t  # How many the command reader has seen done.
    runs_jobs: cython.bint
    running: _Task
    ended: _Task
    speed: cython.double
    load: cython.double

    def __init__(self, runs_jobs: bool) -> None:
        self.tasks, self.runs_jobs = [], runs_jobs

    @cython.cfunc
    def try_start(self, now: cython.double) -> cython.double:
        """Start the next task if it can. Returns the time until it can, if that is still to come."""
        if self.running is not None or self.head == len(self.tasks):
            return _NEVER
        task: _Task = self.tasks[self.head]
        delay: cython.double = task.issued + (0 if self.runs_jobs else task.read_latency) - now
        if delay > _EPSILON:
            return delay
        task.start, task.duration = now, max(task.compute, task.ports[0], task.ports[1], 1)
        if self.runs_jobs:
            task.begin_job(now, self.ended)
        task.left, self.running = task.duration, task
        return _NEVER

    @cython.cfunc
    def advance(self, step: cython.double, now: cython.double) -> cython.void:
        task: _Task = self.running
        if task is None:
            return
        task.left -= step * self.speed
        if not task.left >= _EPSILON:
            task.end, task.done = now, now + task.drain
            if self.runs_jobs and self.ended is not None:
                task.done = max(task.done, self.ended.done)
            self.ended, self.running = task, None  # type: ignore[assignment]
            self.head += 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def ask(self, port: cython.int) -> cython.void:
        self.load = 0 if self.running is None else self.speed * self.running.ports[port] / self.running.duration

    @cython.cfunc
    @cython.exceptval(check=False)
    def grant(self, most: cython.double) -> cython.double:
        if self.load <= most:
            return self.load
        self.speed *= most / self.load
        return most

    @cython.cfunc
    @cython.exceptval(check=False)
    def time_left(self) -> cython.double:
        return _NEVER if self.running is None else self.running.left / self.speed


@cython.final
@cython.cclass
class _Machine:
    """Three queues whose heads advance together, each slowed by its share of the ports."""

    now: cython.double
    fetch: _Unit
    jobs: _Unit
    transfers: _Unit
    first_port: cython.int

    def __init__(self, first_port: int) -> None:
        self.fetch, self.jobs, self.transfers = _Unit(False), _Unit(True), _Unit(False)
        self.first_port = first_port

    @cython.cfunc
    def _share(self, port: cython.int) -> cython.void:
        """A port serves its users in turn, so a light user gets all that it asks for."""
        light: _Unit = self.fetch
        middle: _Unit = self.jobs
        heavy: _Unit = self.transfers
        light.ask(port)
        middle.ask(port)
        heavy.ask(port)
        if light.load + middle.load + heavy.load <= 1:
            return
        if light.load > middle.load:
            light, middle = middle, light
        if middle.load > heavy.load:
            middle, heavy = heavy, middle
        if light.load > middle.load:
            light, middle = middle, light
        spare: cython.double = 1 - light.grant(1.0 / 3)
        spare -= middle.grant(spare / 2)
        heavy.grant(spare)

    @cython.cfunc
    def finish(self, task: _Task) -> cython.void:
        """Run until `task` is done."""
        while self.now + _EPSILON < task.done:
            now: cython.double = self.now
            step: cython.double = min(
                self.fetch.try_start(now), self.jobs.try_start(now), self.transfers.try_start(now)
            )
            self.fetch.speed = self.jobs.speed = self.transfers.speed = 1
            self._share(self.first_port)
            self._share(1 - self.first_port)
            step = min(step, task.done - now, self.fetch.time_left(), self.jobs.time_left(), self.transfers.time_left())
            # A step too small to move a large clock must still pass.
            self.now = now + step if now + step > now else now * (1 + 1e-15)
            self.fetch.advance(step, self.now)
            self.jobs.advance(step, self.now)
            self.transfers.advance(step, self.now)

    @cython.cfunc
    def wait(self, unit: _Unit, outstanding: cython.Py_ssize_t) -> cython.void:
        while len(unit.tasks) - unit.waited > max(0, outstanding):
            self.finish(unit.tasks[unit.waited])
            unit.waited += 1

    @cython.cfunc
    def read_words(
        self, words: cython.double, port: cython.int, cycles_per_word: cython.double, latency: cython.double
    ) -> cython.void:
        if words:
            task: _Task = _task(self.now, None)
            task.compute, task.ports[port], task.read_latency = words, words * cycles_per_word, latency
            self.fetch.tasks, self.fetch.head = [task], 0
            self.finish(task)


def play(stream: Stream, target: Target) -> Timeline:
    npu, system = target
    memory = system.constants
    port: cython.int = 1 if memory.port else 0
    cycles_per_word: cython.double = 4 / memory.bytes_per_cycle
    latency: cython.double = memory.read_latency
    transfer_slots: cython.int = npu.accelerator.transfers_in_flight
    slower = min(memory, system.arena, system.cache, key=_bandwidth)
    machine: _Machine = _Machine(1 if slower.port else 0)
    in_flight = InFlight(npu)
    tasks: list[_Task] = []
    task: _Task
    before = None
    missing_waits = 0
    read0, read1, written0, written1 = 0, 0, 0, 0
    for command, words in zip(stream.commands, stream.words):
        machine.read_words(words, port, cycles_per_word, latency)
        latency = 0
        if isinstance(command, Wait):
            task = _task(machine.now, None)
            in_flight.wait(command.transfers, command.outstanding)
            machine.wait(machine.transfers if command.transfers else machine.jobs, command.outstanding)
            task.start, task.end = task.issued, machine.now
            tasks.append(task)
            continue
        is_job = isinstance(command, Job)
        unit: _Unit = machine.jobs if is_job else machine.transfers
        machine.wait(unit, (JOBS_IN_FLIGHT if is_job else transfer_slots) - 1)
        accesses = Accesses(command, npu)
        for wait in in_flight.start(accesses, not is_job):
            if wait.transfers == is_job:  # Each queue keeps its own order anyway.
                missing_waits += 1
                machine.wait(machine.transfers if is_job else machine.jobs, wait.outstanding)
        cost = npu.cost(command, system)
        task = _task(machine.now, cost)
        if isinstance(command, Job):
            task.blockdep = 0 if before is None else accesses.safe_blockdep(before, command.blockdep)
            task.input_end = command.block.input_end
            task.accumulator_start = command.block.accumulator_start if cost.mac_cycles else 0
            before = accesses
        unit.tasks.append(task)
        tasks.append(task)
        read0, read1 = read0 + cost.read_bytes[0], read1 + cost.read_bytes[1]
        written0, written1 = written0 + cost.written_bytes[0], written1 + cost.written_bytes[1]
    machine.read_words(sum(stream.words[len(stream.commands) :]), port, cycles_per_word, latency)
    machine.wait(machine.jobs, 0)
    machine.wait(machine.transfers, 0)
    read = [read0, read1]
    read[port] += 4 * sum(stream.words)
    entries = tuple([Entry(task.start, task.end, task.cost) for task in tasks])
    return Timeline(machine.now + INVOKE_CYCLES, entries, (read[0], read[1]), (written0, written1), missing_waits)


def _bandwidth(memory: Memory) -> float:
    return memory.bytes_per_cycle
