"""What a user can choose about a compile, apart from the target."""

from typing import Literal, NamedTuple


class Options(NamedTuple):
    optimise: Literal["Performance", "Size"] = "Performance"
    sram_bytes: int | None = None  # A promise: the fastest schedule that fits, or an error.
    verify: bool = True
    cpu_tensor_alignment: int = 16
    ignore_ops: frozenset[str] = frozenset()  # Source operator types to leave on the CPU.
    output_format: Literal["tflite", "raw"] = "tflite"
    cop_format: Literal["COP1", "COP2"] = "COP1"
    separate_io_regions: bool = False
    integer_io: bool = False
    cascading: bool = True
    buffering: bool = True
    input_reuse: bool = True
    whole_front: bool = False  # Search the whole SRAM/cycles front, for a report.
