"""`carina.compile`, and what it returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Final, TypeVar

from carina.compiler.compilation import Compilation
from carina.compiler.options import Options
from carina.compiler.pipeline import compile_model
from carina.errors import InvalidConfig
from carina.formats.disk import FilePath, ModelSource, model_bytes, model_name, naming, write_files
from carina.formats.sizes import parse_size
from carina.formats.tflite import builtin_kinds
from carina.report.build import report_of_compilation
from carina.report.model import Report
from carina.spelling import suggestion
from carina.targets.accelerators import DEFAULT_ACCELERATOR
from carina.targets.configs import load_target

Choice = TypeVar("Choice", bound=str)

_MOST_ALIGNMENT: Final = 2**16


class CompiledModel:
    """The compiled file in `data`, and what is known about it in `report`."""

    def __init__(self, name: str, compilation: Compilation, extremes: Iterable[Report] = ()) -> None:
        self.name = name
        self.compilation = compilation
        self._extremes = tuple(extremes)

    @property
    def data(self) -> bytes:
        return self.compilation.data

    @cached_property
    def report(self) -> Report:
        return report_of_compilation(self.name, self.compilation, self._extremes)

    def save(self, path: FilePath) -> None:
        write_files({path: self.data})

    def __repr__(self) -> str:
        return f"<CompiledModel {self.name!r} for {self.compilation.target.npu.accelerator.name}>"


def compile(
    model: ModelSource,
    accelerator: str = DEFAULT_ACCELERATOR,
    *,
    system_config: str | None = None,
    memory_mode: str | None = None,
    config: FilePath | Sequence[FilePath] = (),
    arena_cache_size: int | str | None = None,
    optimise: str = "Performance",
    sram: int | str | None = None,
    verify: bool = True,
    integer_io: bool = False,
    output_format: str = "tflite",
    cop_format: str | None = None,
    separate_io_regions: bool = False,
    ignore_ops: str | Iterable[str] = (),
    cpu_tensor_alignment: int = 16,
    cascading: bool = True,
    buffering: bool = True,
    input_reuse: bool = True,
    chaining: bool = True,
    fast_decoder: bool = True,
    whole_front: bool = False,
    progress: Callable[[str], None] | None = None,
) -> CompiledModel:
    """Compiles a TFLite or TOSA model, given as a path or as bytes. The options are those of `carina compile`.

    `sram` is a promise: the fastest schedule that fits, or an error. Sizes are bytes, or text such as "256K".
    `whole_front` takes longer, to fill `report.front` and to measure what more or less SRAM would do.
    `progress` is called with the name of each phase as it starts.
    """
    options = Options(
        optimise=_choice("optimise", optimise, ("Performance", "Size")),
        sram_bytes=None if sram is None else parse_size(sram),
        verify=verify,
        cpu_tensor_alignment=_alignment(cpu_tensor_alignment),
        ignore_ops=_operator_kinds(ignore_ops),
        output_format=_choice("the output format", output_format, ("tflite", "raw")),
        cop_format=_choice("the COP format", cop_format or f"COP{2 if separate_io_regions else 1}", ("COP1", "COP2")),
        separate_io_regions=separate_io_regions,
        integer_io=integer_io,
        cascading=cascading,
        buffering=buffering,
        input_reuse=input_reuse,
        whole_front=whole_front,
    )
    if separate_io_regions and options.cop_format != "COP2":
        raise InvalidConfig("separate input and output regions need the COP2 format, not COP1")
    target = load_target(accelerator, system_config, memory_mode, config, arena_cache_size)
    target = target._replace(npu=target.npu.limited(chaining, fast_decoder))
    with naming(model):
        data = model_bytes(model)
        compilation = compile_model(data, target, options, progress)
        return CompiledModel(model_name(model), compilation, _extremes(data, compilation) if whole_front else ())


def _extremes(data: bytes, built: Compilation) -> Iterator[Report]:
    """The fastest build and the smallest, where they are others, so that advice on SRAM is measured."""
    for optimise in ("Performance", "Size"):
        options = built.options._replace(optimise=optimise, sram_bytes=None)
        if options != built.options and built.subgraphs:
            unchecked = options._replace(verify=False, whole_front=False)
            yield report_of_compilation("", compile_model(data, built.target, unchecked))


def _choice(subject: str, given: str, choices: Sequence[Choice]) -> Choice:
    for choice in choices:
        if choice.lower() == str(given).lower():
            return choice
    raise InvalidConfig(f"{subject} is {' or '.join(choices)}, not {given!r}")


def _alignment(size_bytes: int) -> int:
    if size_bytes not in range(16, _MOST_ALIGNMENT + 1) or size_bytes & (size_bytes - 1):
        raise InvalidConfig(
            f"the CPU tensor alignment is a power of two from 16 to {_MOST_ALIGNMENT}, not {size_bytes}"
        )
    return size_bytes


def _operator_kinds(names: str | Iterable[str]) -> frozenset[str]:
    """Letter case and underscores do not matter, and names may be joined by commas."""
    listed = [
        name.strip() for name in (names if isinstance(names, str) else ",".join(names)).split(",") if name.strip()
    ]
    kinds = {kind.replace("_", ""): kind for kind in builtin_kinds().values()} if listed else {}
    for name in listed:
        if name.upper().replace("_", "") not in kinds:
            raise InvalidConfig(
                f"there is no TFLite operator {name!r} to ignore", help=suggestion(name, kinds.values())
            )
    return frozenset(kinds[name.upper().replace("_", "")] for name in listed)
