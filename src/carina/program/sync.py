# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Waits and block dependencies, derived from the bytes that commands touch."""

from collections.abc import Iterable
from typing import Final

from carina.program.commands import Command, Job, Wait
from carina.program.footprint import Accesses
from carina.targets.family import Npu

JOBS_IN_FLIGHT: Final = 2
_BLOCKDEP: Final = Job._fields.index("blockdep")


class InFlight:
    """The jobs and transfers that may be unfinished, as far as the stream itself shows."""

    def __init__(self, npu: Npu) -> None:
        self._slots = JOBS_IN_FLIGHT, npu.accelerator.transfers_in_flight
        self._queues: tuple[list[Accesses], list[Accesses]] = [], []

    def wait(self, transfers: bool, outstanding: int) -> None:
        queue = self._queues[transfers]
        del queue[: max(0, len(queue) - outstanding)]

    def start(self, accesses: Accesses, transfer: bool) -> list[Wait]:
        """Note a new command. Returns the waits that it needs first, and takes them as served."""
        own, other = self._queues[transfer], self._queues[not transfer]
        if len(own) == self._slots[transfer]:  # A start blocks until there is room, so the oldest has finished.
            del own[0]
        waits = []
        if other and (age := _latest_conflict(accesses, other)) >= 0:
            waits.append(Wait(not transfer, age))
        if own and transfer and (age := _latest_conflict(accesses, own)) >= 0:
            waits.append(Wait(True, age))
        if own and not transfer and accesses.streams.overlaps(own[0].writes):  # BLOCKDEP guards only feature maps.
            waits.append(Wait(False, 0))
        for wait in waits:
            self.wait(wait.transfers, wait.outstanding)
        own.append(accesses)
        return waits


def _latest_conflict(accesses: Accesses, queue: list[Accesses]) -> int:
    """How many commands of the queue started after the last one that conflicts, or -1 if none does."""
    for age in range(len(queue)):
        if accesses.conflicts(queue[len(queue) - 1 - age]):
            return age
    return -1


def synchronise(commands: Iterable[Command], npu: Npu) -> list[Command]:
    """The same commands, with the fewest waits added and each job's BLOCKDEP as large as is safe."""
    in_flight, most = InFlight(npu), npu.max_blockdep
    result: list[Command] = []
    before = None
    for command in commands:
        if isinstance(command, Wait):
            in_flight.wait(command.transfers, command.outstanding)
            result.append(command)
            continue
        accesses = Accesses(command, npu)
        result += in_flight.start(accesses, not isinstance(command, Job))
        if isinstance(command, Job):
            blockdep = 0 if before is None else accesses.safe_blockdep(before, most)
            if blockdep != command.blockdep:
                fields = list(command)  # Four times as quick as _replace.
                fields[_BLOCKDEP] = blockdep
                command = Job._make(fields)
            before = accesses
        result.append(command)
    return result
