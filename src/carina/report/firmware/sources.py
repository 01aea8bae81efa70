"""Fills the templates in this folder."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Final, NamedTuple

import jinja2
import numpy as np

from carina.formats.compiled import CompiledFile
from carina.formats.payload import write_payload
from carina.formats.tflite import Tensor
from carina.numerics.types import Array
from carina.report.firmware.resolver import missing_kernels, resolver_methods, resource_variables
from carina.version import VERSION

_BYTES_A_LINE: Final = 16
_C_TYPES: Final = {"float32": "float", "float64": "double", "bool": "uint8_t"}


class Example(NamedTuple):
    """One inference from a fresh start."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]


class _Edge(NamedTuple):
    macro: str  # Such as INPUT0.
    tensor: Tensor
    offset: int


def tflm_sources(
    name: str,
    section: str | None,
    file: CompiledFile,
    data: bytes,
    arena_bytes: int,
    fast_bytes: int,
    example: Example | None,
) -> dict[str, str]:
    return _render(
        ["_tflm.h", "_tflm.cc"],
        name,
        section,
        file,
        example,
        arena_bytes=arena_bytes,
        fast_bytes=fast_bytes,
        arrays={"model": data},
        methods=resolver_methods(file.model),
        missing=missing_kernels(file.model),
        resources=resource_variables(file.model),
    )


def raw_sources(
    name: str, section: str | None, file: CompiledFile, fast_bytes: int, example: Example | None
) -> dict[str, str]:
    call, main = file.calls[0, 0], file.model.subgraphs[0]
    separate = call.payload.separate_io_regions
    return _render(
        ["_driver.c"],
        name,
        section,
        file,
        example,
        arena_bytes=file.arena_bytes,
        fast_bytes=fast_bytes,
        arrays={"commands": write_payload(call.payload), "constants": call.constants},
        separate=separate,
        region_bytes=[
            max((file.offsets[0][number] + main.tensors[number].size_bytes for number in numbers), default=0)
            for numbers in (main.inputs, main.outputs)
        ],
        variables=[
            (offset, tensor.size_bytes, _fill(tensor))
            for tensor, offset in zip(main.tensors, file.offsets[0])
            if tensor.is_variable
        ],
    )


def _fill(variable: Tensor) -> int:
    return int(variable.quantisation.zero_points[0]) if variable.type == "INT8" and variable.quantisation else 0


def _render(
    own: Sequence[str], name: str, section: str | None, file: CompiledFile, example: Example | None, **values: Any
) -> dict[str, str]:
    main = file.model.subgraphs[0]
    inputs, outputs = (
        [_Edge(f"{role}{index}", main.tensors[number], file.offsets[0][number]) for index, number in enumerate(numbers)]
        for role, numbers in (("INPUT", main.inputs), ("OUTPUT", main.outputs))
    )
    endings = [".h", "_model.c", *own, *["_test.c"] * (example is not None)]
    values |= {
        "name": name,
        "NAME": name.upper(),
        "version": VERSION,
        "section": section,
        "accelerator": file.accelerator,
        "raw": file.is_raw,
        "inputs": inputs,
        "outputs": outputs,
        "example": example,
        "sources": [name + ending for ending in endings if not ending.endswith(".h")],
    }
    return {
        name + ending: _templates().get_template(f"name{ending}.jinja").render(values)
        for ending in [*endings, ".cmake"]
    }


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"c_bytes": _c_bytes, "c_string": _c_string, "c_float": _c_float, "c_type": _c_type}
    return templates


def _c_bytes(data: bytes | Array) -> str:
    """The inside of an initialiser. C has no empty one, so no data gives a single 0."""
    values = np.frombuffer((data if isinstance(data, bytes) else data.tobytes()) or b"\0", np.uint8)
    cells = np.array([b" 0x%02x," % value for value in range(256)])[values]
    whole = len(cells) - len(cells) % _BYTES_A_LINE
    rows = cells[:whole].view(np.uint8).reshape(-1, _BYTES_A_LINE * cells.itemsize)
    lines = np.pad(rows, ((0, 0), (0, 1)), constant_values=ord("\n"))
    return (lines.tobytes() + cells[whole:].tobytes()).decode().rstrip()


def _c_string(text: str) -> str:
    """Anything that could end a string or a comment, or start a trigraph, is written in octal."""
    plain = b" !#%&'()+,-./:;<=>[]^_{|}~"
    encoded = text.encode(errors="replace")[:1024]
    return '"' + "".join(chr(b) if bytes([b]).isalnum() or b in plain else f"\\{b:03o}" for b in encoded) + '"'


def _c_float(value: float) -> str:
    return f"{value:.9e}f"


def _c_type(tensor: Tensor) -> str:
    return f"{tensor.dtype.name}_t" if tensor.dtype.kind in "iu" else _C_TYPES.get(tensor.dtype.name, "uint8_t")
