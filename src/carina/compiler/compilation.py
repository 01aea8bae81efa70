"""Everything that one compile found out. Reports and listings are made from it."""

from dataclasses import dataclass

from carina.compiler.options import Options
from carina.formats.tflite import Model
from carina.graph.ir import Graph
from carina.kernels.ir import Kernels
from carina.program.commands import Stream
from carina.program.ir import Program
from carina.targets.family import Target


@dataclass(frozen=True, slots=True, eq=False)
class Levels:
    """One subgraph at each level. Operators on the CPU are the Foreign nodes of `imported`."""

    imported: Graph
    rewritten: Graph
    kernels: Kernels
    program: Program
    streams: tuple[Stream, ...]  # One for each segment of the program, and so are the payloads.
    payloads: tuple[bytes, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Compilation:
    data: bytes  # The compiled file.
    source: Model  # After --integer-io. For TOSA it has the inputs and outputs alone.
    target: Target
    options: Options
    subgraphs: tuple[Levels, ...]  # Empty if the source was already compiled and has passed through.
    constants: bytes  # Region 0, which every segment shares.
    arena_bytes: int
    fast_scratch_bytes: int
    verified_tensors: int | None  # How many tensors were compared with the source; None if that was skipped.
    warnings: tuple[str, ...]
