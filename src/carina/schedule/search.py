# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Dynamic programming over the cuts of one order: the fastest grouping within a budget, or the smallest one.

Memory combines by maximum and cycles by sum. What ties groups together is the port of the constants: while it is
idle it can prefetch, as far as free SRAM allows. So a partial plan carries that credit, in bytes, beside its cycles.
"""

from typing import Any

import cython
import numpy as np

from carina.kernels.ir import Kernel
from carina.numerics.types import Array
from carina.schedule.plan import Group, Plan
from carina.schedule.problem import Problem
from carina.schedule.views import ROWS, stripe_axis

NEVER = cython.declare(cython.double, 1e30)
START_CYCLES = cython.declare(cython.double, 16)
COMMAND_BYTES = cython.declare(cython.double, 100)  # Of a job after one of another kernel,
REPEAT_BYTES = cython.declare(cython.double, 40)  # of one after another share of the same kernel,
TRANSFER_BYTES = cython.declare(cython.double, 36)  # and of a transfer with its waits.
CASCADE_LATENCY = cython.declare(cython.double, 0.6)  # A stripe seldom reads the last block of the one before.
INTRUSION_CYCLES = cython.declare(cython.double, 1e4)  # For each byte of a margin that a group takes.
FLASH_WORTH = 0.3  # One percent more flash must save this percentage of the cycles.
MOST_ROUNDS = 512
MOST_COLUMN_ROUNDS = 32

# Columns of the table of choices.
FROM = cython.declare(cython.int, 0)
LABEL = cython.declare(cython.int, 1)
RATE = cython.declare(cython.int, 2)
BUFFERED = cython.declare(cython.int, 3)
CHANNELS = cython.declare(cython.int, 4)
OVERLAPPED = cython.declare(cython.int, 5)
REUSED = cython.declare(cython.int, 6)
RINGS = cython.declare(cython.int, 7)
HELD = cython.declare(cython.int, 8)
SPARE = cython.declare(cython.int, 9)
PENALTY = cython.declare(cython.int, 10)  # The cycles of the plan so far that stand for flash and margins, not time.
COMMANDS = cython.declare(cython.int, 11)  # Its bytes of commands.
# In `pins`, 1 marks the first step to use constants that stay in SRAM, and this the others.
LOADED = cython.declare(cython.int, 2)


@cython.final
@cython.cclass
class Offer:
    """One way to run a group. Every field starts at 0."""

    cycles: cython.double  # Of the jobs,
    flash: cython.double  # and of their use of the constants' port.
    commands: cython.double  # Bytes of commands,
    load: cython.double  # of transfers,
    first: cython.double  # of those that the first job waits for,
    held: cython.double  # and of SRAM that constants still take at the end.
    tail: cython.double  # Cycles of work after the last transfer.
    paced: cython.double  # Cycles that it takes for slices to follow each other through the SRAM that they have.
    buffered: cython.longlong
    channels: cython.longlong


@cython.final
@cython.cclass
class Search:
    problem: Any
    count: cython.int
    whole = cython.declare("long long[::1]")  # The memory of each step if it runs alone and whole.
    payloads = cython.declare("long long[::1]")
    unshared = cython.declare("long long[::1]")  # The part of those that a step loads even when they are pinned.
    lengths = cython.declare("long long[::1]")  # 0 for a host call.
    depths = cython.declare("long long[::1]")
    sliceable = cython.declare("long long[::1]")
    payload_bytes = cython.declare(cython.longlong, visibility="readonly")  # More SRAM for constants has no use.
    chains: list[Any]  # For each last step: (rate, groups, prices) for each rate.
    cascading: cython.bint
    bandwidth: cython.double
    transfer_bytes: cython.double  # What the port could have moved while one transfer starts and ends.
    in_flight: cython.double
    constant_bytes: cython.longlong
    byte_cycles: cython.double  # What one more byte of commands is worth.

    # The state of one run. Label 0 of a cut has the fewest cycles; label 1 the fewest once its credit is spent.
    cycles = cython.declare("double[:, ::1]")
    credits = cython.declare("double[:, ::1]")
    choices = cython.declare("long long[:, :, ::1]")
    pins = cython.declare("long long[::1]")
    reserved = cython.declare("long long[::1]")
    margins = cython.declare("long long[::1]")
    # The group on offer.
    first: cython.int
    last: cython.int
    rate: cython.longlong
    reused: cython.longlong
    rings: cython.longlong
    room: cython.longlong  # For constants; negative if the feature maps intrude on the margin.
    ranking = cython.declare("long long[::1]")

    def __init__(self, problem: Problem, buffering: bool, cascading: bool) -> None:
        self.problem, self.count, self.cascading = problem, len(problem.order), cascading
        self.whole = problem.whole_bytes
        self.payloads, self.unshared, self.lengths, self.depths, self.sliceable = np.zeros((5, self.count), np.int64)
        stored = {}
        position: cython.int
        for position, step in enumerate(problem.order):
            if isinstance(step, Kernel):
                payload = problem.pricer.payload(step)
                self.payloads[position] = payload.size_bytes * buffering
                self.unshared[position] = payload.scale_bytes * payload.apart
                self.lengths[position], self.depths[position] = (
                    step.shape[stripe_axis(step)],
                    step.shape[2],
                )
                self.sliceable[position] = payload.weight_bytes > 0 and step.move is None
                stored[payload.key] = payload.size_bytes
        self.chains = [None] * self.count
        self.ranking = np.zeros(64, np.int64)
        npu, system = problem.pricer.target
        self.bandwidth = problem.pricer.target.transfer_pace
        self.transfer_bytes = (system.constants.read_latency + system.cache.write_latency) * self.bandwidth
        self.in_flight = npu.accelerator.transfers_in_flight
        self.payload_bytes = int(np.sum(self.payloads) * 9 // 8 + 2 * self.transfer_bytes * buffering)
        self.byte_cycles, self.constant_bytes = 0, sum(stored.values())
        fastest = self.fastest(1 << 50)
        self.byte_cycles = FLASH_WORTH * fastest.cycles / max(1, fastest.flash_bytes) if fastest else 0

    @cython.locals(least="long long[::1]", groups="long long[:, ::1]")
    def least_bytes(self) -> int:
        """The smallest budget for which there is a plan."""
        least = np.zeros(self.count + 1, np.int64)
        guess: cython.longlong = np.max(self.whole, initial=0)
        last: cython.int
        back: cython.int
        while True:
            guess //= 3  # Steps that need less than half of this are not worth cutting.
            least[0] = self.problem.edge_bytes
            for last in range(self.count):
                best: cython.longlong = max(least[last], self.whole[last])
                if 2 * self.whole[last] > guess:
                    for _, groups, _ in self._chains(last):
                        for back in range(groups.shape[0]):
                            best = min(best, max(least[last - back], groups[back, 2]))
                least[last + 1] = best
            if least[self.count] >= guess:
                return int(least[self.count])

    def fastest(
        self,
        budget: cython.longlong,
        margins: Array | None = None,
        pins: Array | None = None,
        reserved: Array | None = None,
    ) -> Plan | None:
        """At each step, constants keep `margins` bytes short of the budget, and feature maps as far as they can.

        `pins` marks the steps whose constants stay in SRAM, and `reserved` gives the bytes of those at each step.
        """
        if budget < self.problem.edge_bytes:
            return None
        self.pins = np.zeros(self.count, np.int64) if pins is None else pins
        self.reserved = np.zeros(self.count, np.int64) if reserved is None else reserved
        self.margins = np.zeros(self.count, np.int64) if margins is None else margins
        self.cycles = np.full((self.count + 1, 2), NEVER)
        self.credits = np.zeros((self.count + 1, 2))
        self.choices = np.zeros((self.count + 1, 2, 12), np.int64)
        self.cycles[0, 0] = 0
        last: cython.int
        for last in range(self.count):
            room: cython.longlong = budget - self.whole[last] - self.reserved[last]
            if room >= 0:
                self.first = self.last = last
                self.rate, self.reused, self.rings, self.room = 0, 0, 0, room - self.margins[last]
                if self.lengths[last]:
                    self._alone(self.lengths[last], 1)
                else:
                    self.room = 0
                    self._extend(Offer())
            if self._crowded(last, budget):
                for rate, groups, prices in self._chains(last):
                    self._cascades(last, rate, groups, prices, budget)
        if self.cycles[self.count, 0] >= NEVER:
            return None
        found = []
        cut: cython.longlong = self.count
        label: cython.longlong = 0
        while cut:
            choice: cython.p_longlong = cython.address(self.choices[cut, label, 0])
            feeding = choice[BUFFERED], choice[CHANNELS], bool(choice[OVERLAPPED])
            memory = choice[REUSED], choice[RINGS], choice[HELD], choice[SPARE]
            found.append(Group(choice[FROM], cut - 1, choice[RATE], *feeding, *memory))
            cut, label = choice[FROM], choice[LABEL]
        cycles = self.cycles[self.count, 0] - self.choices[self.count, 0, PENALTY]
        flash_bytes = self.constant_bytes + self.choices[self.count, 0, COMMANDS]
        pinned = frozenset(np.flatnonzero(self.pins).tolist())
        return Plan(tuple(reversed(found)), pinned, budget, cycles, flash_bytes)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _crowded(self, step: cython.int, budget: cython.longlong) -> cython.bint:
        """Whether cutting a step into stripes could be worth it."""
        whole: cython.longlong = self.whole[step]
        wanted: cython.longlong = 2 * (whole + self.reserved[step]) + min(self.payloads[step], whole)
        margin: cython.longlong = self.margins[step]
        return wanted + margin > budget

    @cython.cfunc
    @cython.exceptval(check=False)
    def _port_bytes(self, size: cython.double) -> cython.double:
        """For how many bytes' time a transfer keeps others waiting."""
        return max(size, (size + self.transfer_bytes) / self.in_flight)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _most_credit(self, room: cython.double) -> cython.double:
        """A transfer that has room can get its latency behind it too."""
        return room + min(room, self.transfer_bytes)

    @cython.cfunc
    def _chains(self, last: cython.int) -> Any:
        if self.chains[last] is None:
            found = []
            length: cython.longlong = self.lengths[last]
            if length > 1 and self.cascading and self.problem.stripeable[last]:
                rounds = MOST_ROUNDS if stripe_axis(self.problem.order[last]) == ROWS else MOST_COLUMN_ROUNDS
                rates = [1 << n for n in range(17) if length <= rounds << n and 5 << n < 2 * length]
                most = np.max(self.whole[max(0, last - 64) : last + 1])
                for rate in (*rates, (length + 3) // 4 * 2 if length > 2 else 1):
                    groups = self.problem.cascades.groups_ending_at(last, rate, most)
                    found.append((rate, groups, np.full((len(groups), 3), -1.0)))
            self.chains[last] = found
        return self.chains[last]

    @cython.cfunc
    def _run(
        self,
        step: cython.int,
        rate: cython.longlong,
        jobs: cython.longlong,
        channels: cython.longlong,
        buffered: cython.bint,
        alone: cython.bint,
    ) -> Offer:
        """A whole kernel in `jobs` shares. Those of a lone kernel do not wait for each other."""
        price = self.problem.price(step, rate, channels, buffered)
        work: cython.double = price[1]
        latency: cython.double = price[2]
        shares: cython.double = 1.0 * self.lengths[step] * self.depths[step] / (rate * channels)
        offer: Offer = Offer()
        offer.commands = COMMAND_BYTES + (jobs - 1) * (REPEAT_BYTES if alone else COMMAND_BYTES)
        latency = latency + (jobs - 1) * max(0, latency - work) if alone else latency * jobs * CASCADE_LATENCY
        offer.cycles = work * shares + latency + jobs * START_CYCLES
        offer.flash = price[3] * shares
        offer.buffered = buffered
        return offer

    @cython.cfunc
    def _alone(self, rate: cython.longlong, stripes: cython.longlong) -> cython.void:
        """Offers one kernel by itself: constants read in place, held in SRAM, or passed through it in slices."""
        step: cython.int = self.last
        room: cython.longlong = self.room
        size: cython.longlong = self.payloads[step]
        depth: cython.longlong = self.depths[step]
        offer: Offer
        if not self.pins[step]:
            self._extend(self._run(step, rate, stripes, depth, False, True))
        if self.pins[step] or 0 < size <= room:
            offer = self._run(step, rate, stripes, depth, True, True)
            load: cython.longlong = self.unshared[step] if self.pins[step] == LOADED else size
            if load:
                offer.load, offer.first = self._port_bytes(load), load + self.transfer_bytes
                offer.commands += TRANSFER_BYTES
            offer.held = self.unshared[step] if self.pins[step] else size
            self._extend(offer)
        if self.pins[step] or not size or not self.sliceable[step] or (stripes > 1 and size <= room):
            return
        worthwhile: cython.double = 2 * (self.transfer_bytes / self.in_flight + REPEAT_BYTES + TRANSFER_BYTES)
        channels: cython.longlong = 16
        while 2 * channels < depth:
            channels *= 2
        ample: cython.bint = size <= room and self.credits[step, 0] + worthwhile > size
        while 16 <= channels < depth and not ample:
            slices: cython.longlong = (depth + channels - 1) // channels
            # Slices differ in how well they compress.
            held: cython.double = 1.03 * size * channels / depth + 32
            if held <= room:
                offer = self._run(step, rate, stripes * slices, channels, True, True)
                offer.load = stripes * slices * self._port_bytes(1.0 * size / slices)
                offer.commands += stripes * slices * TRANSFER_BYTES + 16 * slices
                offer.first, offer.held = held + self.transfer_bytes, held
                offer.tail = offer.cycles / (stripes * slices)
                turn: cython.double = (size / slices + self.transfer_bytes) / self.bandwidth + offer.tail
                offer.paced, offer.channels = stripes * slices * turn / (room // held), channels
                self._extend(offer)
                ample = 2 * held <= room and min(offer.tail * self.bandwidth, held) < worthwhile
            channels //= 2

    @cython.cfunc
    @cython.locals(groups="long long[:, ::1]", prices="double[:, ::1]")
    def _cascades(
        self,
        last: cython.int,
        rate: cython.longlong,
        groups: Array,
        prices: Array,
        budget: cython.longlong,
    ) -> cython.void:
        """Offers each group that ends here. `prices` caches (cycles and flash in place, cycles from SRAM)."""
        ranked: cython.int = 0
        reserved: cython.longlong = 0
        margin: cython.longlong = 0
        back: cython.int
        rank: cython.int
        for back in range(groups.shape[0]):
            first: cython.int = last - back
            if groups[back, 3] > budget or not self._crowded(first, budget):
                return
            reserved, margin = max(reserved, self.reserved[first]), max(margin, self.margins[first])
            room: cython.longlong = budget - groups[back, 2] - reserved
            # A group that needs no less than its first step would by itself has no use.
            if room < 0 or self.cycles[first, 0] >= NEVER or (not back and groups[0, 2] >= self.whole[last]):
                continue
            room -= margin
            self.first, self.last, self.rate = first, last, rate
            self.reused, self.rings, self.room = groups[back, 4], groups[back, 3], room
            if not back:
                self._alone(groups[0, 0], groups[0, 1])
                continue
            while ranked <= back:
                self._rank(last, ranked, groups, prices)
                ranked += 1
            offer: Offer = Offer()
            for rank in range(ranked):
                index: cython.longlong = self.ranking[rank]
                size: cython.longlong = self.payloads[last - index]
                pin: cython.longlong = self.pins[last - index]
                offer.commands += groups[index, 1] * COMMAND_BYTES
                gain: cython.double = prices[index, 0] - prices[index, 2] + prices[index, 1]
                if pin or (0 < size <= room - offer.held and gain * self.bandwidth > self._port_bytes(size)):
                    offer.cycles += prices[index, 2]
                    offer.load += self.unshared[last - index] if pin == LOADED else self._port_bytes(size)
                    offer.held += self.unshared[last - index] if pin else size
                    offer.buffered |= cython.cast(cython.longlong, 1) << index
                else:
                    offer.cycles += prices[index, 0]
                    offer.flash += prices[index, 1]
            # The first round's work hides some of the loading.
            offer.first = max(0, offer.load - 0.5 * offer.cycles / groups[0, 1] * self.bandwidth)
            self._extend(offer)

    @cython.cfunc
    @cython.locals(groups="long long[:, ::1]", prices="double[:, ::1]")
    def _rank(self, last: cython.int, back: cython.int, groups: Array, prices: Array) -> cython.void:
        """Prices one more member, and sorts it in by the cycles that SRAM for its constants saves per byte."""
        step: cython.int = last - back
        if prices[back, 0] < 0:
            offer: Offer = self._run(step, groups[back, 0], groups[back, 1], self.depths[step], False, False)
            prices[back, 0], prices[back, 1] = offer.cycles, offer.flash
            if self.payloads[step]:
                offer = self._run(step, groups[back, 0], groups[back, 1], self.depths[step], True, False)
            prices[back, 2] = offer.cycles
        worth: cython.double = (prices[back, 0] - prices[back, 2]) / (self.payloads[step] + 1)
        place: cython.int = back
        while place:
            other: cython.longlong = self.ranking[place - 1]
            if (prices[other, 0] - prices[other, 2]) / (self.payloads[last - other] + 1) >= worth:
                break
            self.ranking[place] = other
            place -= 1
        self.ranking[place] = back

    @cython.cfunc
    @cython.exceptval(check=False)
    def _extend(self, offer: Offer) -> cython.void:
        """Tries the group behind each label of the cut before it."""
        first: cython.int = self.first
        last: cython.int = self.last
        room: cython.longlong = max(0, self.room)
        intruded: cython.longlong = (room - self.room) * (last - first + 1)
        penalty: cython.longlong = cython.cast(
            cython.longlong, offer.commands * self.byte_cycles + INTRUSION_CYCLES * intruded
        )
        port: cython.double = offer.flash + offer.commands / self.bandwidth
        label: cython.int
        kept: cython.int
        for label in range(2):
            if self.cycles[first, label] >= NEVER:
                continue
            credit: cython.double = min(self.credits[first, label], self._most_credit(room))
            loading: cython.double = max(0, offer.load - credit) / self.bandwidth
            spent: cython.double = offer.cycles + max(0, offer.first - credit) / self.bandwidth
            spent = max(spent, loading + port + offer.tail * (loading > 0), offer.paced - credit / self.bandwidth)
            credit = max(
                0, min(self._most_credit(room - offer.held), credit - offer.load + (spent - port) * self.bandwidth)
            )
            total: cython.double = self.cycles[first, label] + spent + penalty
            for kept in range(2):
                worth: cython.double = (0.001 + 0.998 * kept) / self.bandwidth
                if total - credit * worth < self.cycles[last + 1, kept] - self.credits[last + 1, kept] * worth:
                    self.cycles[last + 1, kept], self.credits[last + 1, kept] = total, credit
                    choice: cython.p_longlong = cython.address(self.choices[last + 1, kept, 0])
                    choice[FROM], choice[LABEL], choice[RATE], choice[BUFFERED] = (
                        first,
                        label,
                        self.rate,
                        offer.buffered,
                    )
                    choice[CHANNELS], choice[OVERLAPPED] = offer.channels, 2 * offer.held <= room
                    held: cython.double = offer.held * (2 if offer.channels and choice[OVERLAPPED] else 1)
                    choice[REUSED], choice[RINGS] = self.reused, self.rings
                    choice[HELD] = cython.cast(cython.longlong, held)
                    choice[SPARE] = room - choice[HELD]
                    choice[PENALTY] = self.choices[first, label, PENALTY] + penalty
                    choice[COMMANDS] = self.choices[first, label, COMMANDS] + cython.cast(
                        cython.longlong, offer.commands
                    )
