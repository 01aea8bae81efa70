"""Vela's raw output: one NPU operator as a .npz, which ExecuTorch and firmware without TFLite Micro read."""

import io
import json
import math
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np

from carina.errors import CarinaError, InvalidModel, Unsupported
from carina.formats.compiled import (
    CompiledFile,
    CompiledSubgraph,
    NpuOperator,
    compiled_file,
    compiled_model,
)
from carina.formats.limits import MOST_FILE_BYTES, MOST_TENSOR_BYTES, check_limit
from carina.formats.payload import write_payload
from carina.formats.tflite import Model, Quantisation, Subgraph, Tensor, plain_tensor
from carina.formats.tflite_writer import ALIGNMENT
from carina.numerics.types import Array, round_up
from carina.program.commands import CONSTANTS, FAST_SCRATCH, INPUTS, OUTPUTS, SCRATCH

_RANK: Final = 6
_ROLES: Final = ("input", "output", "variable")
# Vela's keys lose each tensor's name, rank and sign, and pickle its quantisation. This one holds them as JSON.
_DESCRIPTION_KEY: Final = "carina_tensors"
_DESCRIPTION_VERSION: Final = 1


def write_raw(source: Model, subgraphs: Sequence[CompiledSubgraph], constants: bytes) -> bytes:
    """Takes what `write_compiled` does. The main subgraph must be one NPU operator, and every output have an offset."""
    steps = subgraphs[0].operators
    if on_cpu := [source.subgraphs[0].operators[step].kind for step in steps if isinstance(step, int)]:
        raise Unsupported(
            f"raw output cannot hold CPU operators, and the model needs {', '.join(dict.fromkeys(on_cpu))}",
            help="use --output-format tflite, or --integer-io if they only convert floats at the model's edges",
        )
    file = compiled_file(compiled_model(source, subgraphs, constants))
    if list(file.calls) != [(0, 0)]:
        raise Unsupported(f"raw output holds one NPU operator, but the model needs {len(file.calls)}")
    call, main, offsets = file.calls[0, 0], file.model.subgraphs[0], list(file.offsets[0])
    separate = call.payload.separate_io_regions
    scratch_bytes = call.scratch_bytes
    for number in main.inputs:
        if offsets[number] < 0:  # Nothing reads it, but a runtime still copies it in.
            ends = [offsets[other] + main.tensors[other].size_bytes for other in main.inputs if offsets[other] >= 0]
            offsets[number] = round_up(max(ends, default=0) if separate else scratch_bytes, ALIGNMENT)
            scratch_bytes = scratch_bytes if separate else offsets[number] + main.tensors[number].size_bytes
    for number in main.outputs:
        if offsets[number] < 0:
            raise Unsupported(f"raw output cannot hold the constant output {main.tensors[number].name!r}")
    arrays: dict[str, Any] = {
        "cmd_data": np.array(write_payload(call.payload)),
        "weight_data": np.array(constants),
        "weight_region": np.int64(CONSTANTS),
    }
    for name, region, size in (
        ("scratch", SCRATCH, scratch_bytes),
        ("scratch_fast", FAST_SCRATCH, call.fast_scratch_bytes),
    ):
        arrays |= {f"{name}_shape": np.array([size], np.int64), f"{name}_region": np.int64(region)}
        arrays[f"{name}_size"] = np.int64(size)
    variables = [number for number, tensor in enumerate(main.tensors) if tensor.is_variable]
    groups = dict(zip(_ROLES, (main.inputs, main.outputs, variables)))
    tensors = {role: [main.tensors[number] for number in numbers] for role, numbers in groups.items()}
    for (role, numbers), region in zip(groups.items(), (INPUTS, OUTPUTS, SCRATCH) if separate else (SCRATCH,) * 3):
        arrays[f"{role}_shape"] = np.array([_padded_shape(tensor) for tensor in tensors[role]], np.int64)
        arrays[f"{role}_elem_size"] = np.array([tensor.dtype.itemsize for tensor in tensors[role]], np.int64)
        arrays[f"{role}_region"] = np.full(len(numbers), region, np.int64)
        arrays[f"{role}_offset"] = np.array([offsets[number] for number in numbers], np.int64)
    for role in _ROLES:
        records = [_vela_quantisation(tensor.quantisation) for tensor in tensors[role]]
        arrays[f"{role}_quantization"] = np.array(records)
    described = {role: [_describe(tensor) for tensor in tensors[role]] for role in _ROLES}
    arrays[_DESCRIPTION_KEY] = np.array(
        json.dumps({"version": _DESCRIPTION_VERSION, "producer": source.description, **described}).encode()
    )
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _padded_shape(tensor: Tensor) -> tuple[int, ...]:
    shape = (1,) * _RANK + tensor.shape
    return (math.prod(shape[: 1 - _RANK]), *shape[1 - _RANK :])


def _vela_quantisation(quantisation: Quantisation | None) -> dict[str, Any]:
    scales, zero_points = quantisation[:2] if quantisation else ((), ())
    return {
        "quant_type": ("none", "per_tensor", "per_channel")[min(len(scales), 2)],
        "scale": np.array(scales, np.float32),
        "zero_point": np.array(zero_points, np.int32),
    }


def _describe(tensor: Tensor) -> dict[str, Any]:
    record: dict[str, Any] = {"name": tensor.name, "shape": tensor.shape, "dtype": tensor.dtype.name}
    if found := tensor.quantisation:
        record |= {"scales": found.scales.tolist(), "zero_points": found.zero_points.tolist(), "axis": found.axis}
    return record


def read_raw(data: bytes) -> CompiledFile:
    """Nothing is unpickled, so tensors in Vela's files come back signed, of rank 6 and without quantisation."""
    try:
        return _read(_arrays(data))
    except CarinaError:
        raise
    except KeyError as error:
        raise InvalidModel(f"the raw .npz file has no {error.args[0]!r}") from None
    except Exception as error:  # zipfile, zlib, json and NumPy's header parser each fail in their own ways.
        raise InvalidModel(f"the raw .npz file is truncated or damaged: {error}") from None


def _arrays(data: bytes) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        check_limit("the unpacked file", sum(member.file_size for member in members), "bytes", MOST_FILE_BYTES)
        for member in members:
            if not (key := member.filename.removesuffix(".npy")).endswith("_quantization"):
                arrays[key] = np.lib.format.read_array(io.BytesIO(archive.read(member)), allow_pickle=False)
    return arrays


def _read(arrays: Mapping[str, Array]) -> CompiledFile:
    described = json.loads(arrays[_DESCRIPTION_KEY].item()) if _DESCRIPTION_KEY in arrays else None
    if described and described["version"] > _DESCRIPTION_VERSION:
        raise InvalidModel("the raw .npz file is from a later release of Carina", help="upgrade Carina")
    tensors: list[Tensor] = []
    offsets: dict[int, int] = {}
    groups = []
    for role in _ROLES:
        first = len(tensors)
        columns = (arrays.get(f"{role}_{key}", np.zeros(0)).tolist() for key in ("shape", "elem_size", "offset"))
        for index, (shape, item_bytes, offset) in enumerate(zip(*columns, strict=True)):
            record = described[role][index] if described else {"shape": shape, "dtype": f"i{item_bytes}"}
            tensor = _tensor({"name": f"{role}{index}", **record})
            if not 0 <= offset <= MOST_TENSOR_BYTES or tensor.size_bytes != math.prod(shape) * item_bytes:
                raise ValueError(f"{role} {index} has a wrong offset or shape")
            offsets[len(tensors)] = int(offset)
            tensors.append(tensor._replace(is_variable=role == "variable"))
        groups.append(tuple(range(first, len(tensors))))
    inputs, outputs, variables = groups
    if not outputs:
        raise KeyError("output_shape")
    sizes = [int(arrays["scratch_shape"][0]), int(arrays.get("scratch_fast_shape", np.zeros(1))[0])]
    if min(sizes) < 0:
        raise ValueError("a scratch size is negative")
    operator = NpuOperator(arrays["cmd_data"].tobytes(), inputs + variables, outputs)
    source = Model((Subgraph("main", tuple(tensors), inputs, outputs, ()),))
    plan = CompiledSubgraph([operator], offsets, sizes[0], sizes[1])
    model = compiled_model(source, [plan], arrays["weight_data"].tobytes())
    return compiled_file(model._replace(description=str(described["producer"]) if described else ""))._replace(
        is_raw=True
    )


def _tensor(record: Mapping[str, Any]) -> Tensor:
    tensor = plain_tensor(str(record["name"]), tuple(map(int, record["shape"])), np.dtype(record["dtype"]))
    if tensor.dtype.kind not in "biuf" or min(tensor.shape, default=0) < 0:
        raise ValueError(f"{tensor.name!r} has a wrong type or shape")
    check_limit(f"tensor {tensor.name!r}", tensor.size_bytes, "bytes", MOST_TENSOR_BYTES)
    if not record.get("scales"):
        return tensor
    scales, zero_points = np.array(list(zip(record["scales"], record["zero_points"], strict=True)), np.float64).T
    quantisation = Quantisation(scales.astype(np.float32), zero_points.astype(np.int64), int(record["axis"]))
    return tensor._replace(quantisation=quantisation)
