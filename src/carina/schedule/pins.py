"""Constants that several kernels share, such as an LSTM's weights, can stay in SRAM from first use to last."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from carina.kernels.ir import HostCall
from carina.numerics.types import Array
from carina.schedule.problem import Problem


class Shared(NamedTuple):
    positions: list[int]
    size_bytes: int
    unshared_bytes: int  # That each kernel needs beside them.


def shared_constants(problem: Problem) -> list[Shared]:
    """Those used most often come first."""
    found: dict[tuple[int, Hashable], Shared] = {}
    segment = 0
    for position, step in enumerate(problem.order):
        if isinstance(step, HostCall):
            segment += 1
        elif size := (payload := problem.pricer.payload(step)).size_bytes:
            own = payload.scale_bytes * payload.apart
            found.setdefault((segment, payload.key), Shared([], size - own, own)).positions.append(position)
    return sorted(
        (shared for shared in found.values() if len(shared.positions) > 1),
        key=lambda shared: (-len(shared.positions), shared.size_bytes),
    )


def pin(shared: list[Shared], room: Array) -> tuple[Array, Array]:
    """Pins what fits the room at each step. Gives the `pins` and `reserved` that the search takes."""
    pins, reserved = np.zeros((2, len(room)), np.int64)
    for positions, size, unshared in shared:
        span = slice(positions[0], positions[-1] + 1)
        if (reserved[span] + size + unshared <= room[span]).all():
            reserved[span] += size
            pins[positions] = 2
            pins[positions[0]] = 1
    return pins, reserved
