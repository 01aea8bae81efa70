"""`carina.compare`: one model on many NPUs and SRAM budgets."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from os import cpu_count
from typing import Final, NamedTuple

from carina.compiler.options import Options
from carina.compiler.pipeline import compile_model
from carina.errors import InvalidModel, OverBudget, Unsupported
from carina.formats.disk import FilePath, ModelSource, model_bytes, model_name, naming
from carina.formats.sizes import parse_size
from carina.formats.sniff import model_format
from carina.formats.tflite import read_model
from carina.report.build import report_of_compilation
from carina.report.json_format import from_json, to_json
from carina.targets.accelerators import ACCELERATORS, accelerator_named
from carina.targets.configs import load_system
from carina.targets.family import Target, npu_for
from carina.targets.system import System

FASTEST: Final = "fastest"
LEAST: Final = "least"

_FORMAT: Final = "carina-comparison"
_VERSION: Final = 1


class Build(NamedTuple):
    """One row. The figures are those of a Report, and are 0 if there is an `error`."""

    accelerator: str
    system_config: str
    memory_mode: str
    clock_hz: float
    constants_in: str  # These two are kinds of memory.
    arena_in: str
    budget: str  # FASTEST, LEAST, or a number of bytes.
    error: str | None = None
    cycles: int = 0
    cpu_cycles: int = 0
    latency_seconds: float = 0
    sram_bytes: int = 0
    arena_bytes: int = 0
    flash_bytes: int = 0
    cpu_operators: int = 0


class Comparison(NamedTuple):
    name: str
    builds: tuple[Build, ...]  # By accelerator and then by budget, as they were asked for.
    warnings: tuple[str, ...] = ()

    def to_json(self) -> str:
        return to_json(self, _FORMAT, _VERSION)

    @staticmethod
    def from_json(text: str | bytes) -> "Comparison":
        return from_json(Comparison, text, _FORMAT, _VERSION)


def compare(
    model: ModelSource,
    accelerators: str | Sequence[str] = tuple(ACCELERATORS),
    *,
    sram: int | str | Sequence[int | str] = FASTEST,
    system_config: str | None = None,
    memory_mode: str | None = None,
    config: FilePath | Sequence[FilePath] = (),
    integer_io: bool = False,
    verify: bool = False,
    executor: Executor | None = None,
    progress: Callable[[str], None] | None = None,
) -> Comparison:
    """Compiles for each accelerator and budget: a size, "fastest" or "least". One that cannot be met is an error row.

    The compiles go to `executor`, or else to threads. Their arguments pickle, and they read no files.
    """
    budgets = [_budget(each) for each in ([sram] if isinstance(sram, int | str) else sram)]
    chosen = [accelerator_named(name) for name in ([accelerators] if isinstance(accelerators, str) else accelerators)]
    systems = {each.name: load_system(each, system_config, memory_mode, config) for each in chosen}
    options = Options(verify=verify, integer_io=integer_io)
    with naming(model), ExitStack() as cleanup:
        data = model_bytes(model)
        kind = model_format(data)
        if kind == "npz" or (kind == "tflite" and read_model(data).is_compiled):
            raise InvalidModel("the model is already compiled for one NPU", help="compare its source")
        executor = executor or cleanup.enter_context(ThreadPoolExecutor(cpu_count()))
        futures = [
            executor.submit(_build, data, *pair, budget, options) for pair in systems.items() for budget in budgets
        ]
        cleanup.callback(lambda: [future.cancel() for future in futures])
        builds: list[Build] = []
        for future in futures:
            if progress:
                progress(f"Compiling {len(builds) + 1} of {len(futures)}")
            builds.append(future.result())
    warnings = dict.fromkeys(warning for system in systems.values() for warning in system.warnings)
    return Comparison(model_name(model), tuple(builds), tuple(warnings))


def _budget(given: int | str) -> str:
    return word if (word := str(given).lower()) in (FASTEST, LEAST) else str(parse_size(given))


def _build(data: bytes, accelerator: str, system: System, budget: str, options: Options) -> Build:
    row = Build(
        accelerator, system.name, system.memory_mode, system.clock_hz, system.constants.kind, system.arena.kind, budget
    )
    if budget == LEAST:
        options = options._replace(optimise="Size")
    elif budget != FASTEST:
        options = options._replace(sram_bytes=int(budget))
    try:
        compilation = compile_model(data, Target(npu_for(accelerator_named(accelerator)), system), options)
    except (OverBudget, Unsupported) as error:
        return row._replace(error=str(error))
    report = report_of_compilation("", compilation)
    return row._replace(
        cycles=report.cycles,
        cpu_cycles=report.cpu_cycles,
        latency_seconds=report.latency_seconds,
        sram_bytes=report.sram_bytes,
        arena_bytes=report.arena_bytes,
        flash_bytes=report.flash_bytes,
        cpu_operators=len(report.cpu_operators),
    )
