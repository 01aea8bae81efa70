"""`carina.export`: a compiled model as source files for firmware."""

import os
import re
from itertools import islice
from typing import Final, NamedTuple

import numpy as np

from carina.errors import InvalidConfig, InvalidModel, Unsupported
from carina.formats.compiled import OFFSETS_METADATA
from carina.formats.disk import FilePath, ModelSource, model_bytes, model_name, naming, write_files
from carina.report.build import decode_calls, uses_fast_scratch
from carina.report.firmware.arena import tflm_arena_bytes
from carina.report.firmware.resolver import missing_kernels
from carina.report.firmware.sources import Example, raw_sources, tflm_sources
from carina.runtime.interpreter import Interpreter
from carina.runtime.loading import load

_TRIED_INPUTS: Final = 8
_ENOUGH_DISTINCT_VALUES: Final = 8


class Firmware(NamedTuple):
    files: dict[str, str]  # Each file's text, by name.
    arena_bytes: int  # All that TFLite Micro needs; for a raw model, the scratch.
    fast_scratch_bytes: int
    warnings: tuple[str, ...]

    def save(self, folder: FilePath) -> None:
        write_files({os.path.join(folder, name): text.encode() for name, text in self.files.items()})


def export(compiled: ModelSource, *, name: str | None = None, section: str | None = None) -> Firmware:
    """`name` starts each file's name and each C name. `section` is the linker section for the model's data."""
    if name is None:
        name = re.sub("[^a-z0-9]+", "_", model_name(compiled).lower().removesuffix("_vela")).strip("_")[:64]
        name = name if name[:1].isalpha() else f"model_{name}".rstrip("_")
    elif not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,99}", name):
        raise InvalidConfig(f"{name!r} cannot start a C name", help="use a letter, then letters, digits or _")
    with naming(compiled):
        data = model_bytes(compiled)
        file = load(data)
        if all(entry.name != OFFSETS_METADATA for entry in file.model.metadata):
            raise InvalidModel("the model is not compiled", help="export the file that `carina compile` writes")
        if not file.is_raw and any(call.payload.separate_io_regions for call in file.calls.values()):
            raise Unsupported(
                "TFLite Micro cannot run a model with separate input and output regions",
                help="compile it without --separate-io-regions, or with --output-format raw",
            )
        fast_bytes = file.fast_scratch_bytes if uses_fast_scratch(list(decode_calls(file).values())) else 0
        warnings = [f"TFLite Micro has no kernel for {kind}: register your own" for kind in missing_kernels(file.model)]
        try:
            example = _example(data)
        except Unsupported as error:
            example = None
            warnings.append(f"there is no self-test, as the model cannot run here: {str(error).splitlines()[0]}")
    if file.is_raw:
        arena_bytes = file.arena_bytes
        files = raw_sources(name, section, file, fast_bytes, example)
    else:
        arena_bytes = tflm_arena_bytes(file)
        files = tflm_sources(name, section, file, data, arena_bytes, fast_bytes, example)
    return Firmware(files, arena_bytes, fast_bytes, tuple(warnings))


def _example(data: bytes) -> Example:
    """A saturated output would pass on a broken board too, so this looks for an input that gives a varied one."""
    interpreter = Interpreter(data)
    tried: list[tuple[int, Example]] = []
    for label, inputs in islice(interpreter.samples(), _TRIED_INPUTS):
        if label in ("minimum", "maximum"):
            continue
        interpreter.reset()
        outputs = [np.array(output) for output in interpreter.run(inputs)]
        variety = sum(len(np.unique(output)) for output in outputs)
        tried.append((variety, Example(inputs, outputs)))
        if variety >= min(_ENOUGH_DISTINCT_VALUES, sum(output.size for output in outputs)):
            break
    if not tried:
        raise Unsupported("its loops end on no generated input")
    return max(tried, key=lambda entry: entry[0])[1]
