"""The Plan level: how the steps of one order are grouped, cut and fed. It is data beside the kernels."""

from typing import NamedTuple


class Group(NamedTuple):
    """Steps first..last inclusive, run together in rounds."""

    first: int
    last: int
    rate: int  # Positions that the last kernel makes in a round; 0 if the group is one step, run whole.
    buffered: int  # Bit i: the kernel i steps before the last reads its constants from SRAM.
    slice_channels: int  # Of a lone kernel whose weights pass through SRAM a slice at a time; otherwise 0.
    overlapped: bool  # Whether there is room to fetch one slice while another is in use.
    reused_bytes: int  # That its main output shares with its main input.
    ring_bytes: int
    held_bytes: int  # Of constants in SRAM.
    spare_bytes: int  # Of the budget.


class Plan(NamedTuple):
    groups: tuple[Group, ...]
    pinned: frozenset[int]  # Steps whose constants stay in SRAM for the other kernels that share them.
    budget_bytes: int
    cycles: float  # These two are the search's estimates.
    flash_bytes: float
