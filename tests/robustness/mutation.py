"""Damages our own files, and puts each through every call that takes it. Every choice comes from one Random."""

import copy
import io
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import carina
from carina.errors import InternalError
from carina.formats.compiled import read_compiled
from carina.formats.payload import read_payload, write_payload
from carina.formats.tflite import Quantisation, builtin_kinds, plain_tensor, read_model
from carina.formats.tflite_writer import write_model
from carina.runtime.loading import load
from carina.runtime.samples import sample
from carina.targets.configs import load_target
from tests.support import small_models
from tests.support.random_graphs import one_layer
from tests.support.random_layers import LAYERS, Unfit
from tests.support.tosa_builder import Tosa

NUMBERS = (0, 1, -1, 2, 3, 4, 5, 7, 8, 16, 127, 128, 255, 256, -2, -128, 65535, 65536, 2**31 - 1, -(2**31))
MOST_ELEMENTS = 2**20  # Damage can make a model that is valid but huge, and running that proves nothing.
INI = b"""[System_Config.A]
inherit=System_Config.Ethos_U65_Mid_End
core_clock=400e6
Sram_clock_scale=0.5
Dram_burst_length=64
Dram_max_reads=4
[Memory_Mode.B]
const_mem_area=Axi1
arena_mem_area=Axi1
cache_mem_area=Axi0
arena_cache_size=4096
"""


def damaged_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        at, kind = random.randrange(max(len(data), 1)), random.randrange(20)
        if kind < 7:
            data[at : at + 1] = bytes([random.randrange(256)])
        elif kind < 11 and data:
            data[at] ^= 1 << random.randrange(8)
        elif kind < 18:
            data[at & ~3 : (at & ~3) + 4] = random.choice(NUMBERS).to_bytes(4, "little", signed=True)
        else:
            del data[at : at + random.choice((1, 4, len(data)))]
    return bytes(data)


def _changed(random, items, choices):
    items, at = list(items), random.randrange(len(items) + 1)
    items[at : at + 1] = random.choice(([], *[[random.choice(choices)]] * 4))
    return tuple(items)


def _damaged_tensor(random, tensor):
    kind = random.randrange(6)
    if kind == 0:
        return tensor._replace(shape=_changed(random, tensor.shape, NUMBERS))
    if kind == 1:
        other = plain_tensor("", (), np.dtype(random.choice(["i1", "u1", "i2", "i4", "i8", "f4", "?"])))
        return tensor._replace(type=other.type, dtype=other.dtype)
    if kind == 2:
        scale = random.choice((0, 1e-38, 1e-9, 1, 1e9, 1e38))
        quantisation = Quantisation(np.float32([scale]), np.int64([random.choice(NUMBERS)]))
        return tensor._replace(quantisation=random.choice((None, quantisation, quantisation)))
    if kind == 3:
        return tensor._replace(is_variable=not tensor.is_variable)
    if tensor.data is None or not tensor.data.size:
        return tensor._replace(stored=memoryview(bytes(min(tensor.size_bytes, 4096))))
    data = tensor.data.copy()
    data.flat[random.randrange(data.size)] = np.int64(random.choice(NUMBERS)).astype(data.dtype)
    return tensor._replace(data=data, stored=None)


def _damaged_operator(random, operator, tensors):
    kind = random.randrange(8)
    if kind < 2:
        return operator._replace(inputs=_changed(random, operator.inputs, range(-1, tensors)))
    if kind == 2:
        return operator._replace(outputs=_changed(random, operator.outputs, range(tensors)))
    if kind == 3:
        return operator._replace(kind=builtin_kinds()[random.randrange(160)], is_custom=False)
    options = copy.copy(operator.options)
    if kind == 4 or options is None or not vars(options):
        return operator._replace(options=None)
    field = random.choice(sorted(vars(options)))
    value = getattr(options, field)
    if isinstance(value, int | float):
        setattr(options, field, type(value)(random.choice(NUMBERS[:11])))
    return operator._replace(options=options)


def damaged_fields(random, data):
    """Well-formed as a file, so that the damage reaches the importer and all that follows."""
    model = read_model(data)
    index = random.randrange(len(model.subgraphs))
    subgraph = model.subgraphs[index]
    tensors, operators = list(subgraph.tensors), list(subgraph.operators)
    if random.randrange(2) and operators:
        at = random.randrange(len(operators))
        operators[at] = _damaged_operator(random, operators[at], len(tensors))
    else:
        at = random.randrange(len(tensors))
        tensors[at] = _damaged_tensor(random, tensors[at])
    subgraph = subgraph._replace(tensors=tuple(tensors), operators=tuple(operators))
    try:
        return write_model(
            model._replace(subgraphs=(*model.subgraphs[:index], subgraph, *model.subgraphs[index + 1 :]))
        )
    except TypeError:  # The number does not fit the field.
        return damaged_bytes(random, data)


@cache
def _layer(name, dtype):
    for seed in range(5):
        with suppress(Unfit):
            if len(data := one_layer(name, dtype, seed)) < 4000:
                return data
    return small_models.classifier()


def _source(random):
    if random.randrange(4) == 0:
        return getattr(small_models, random.choice(("classifier", "two_segments", "recurrent", "streaming", "loop")))()
    name = random.choice(sorted(LAYERS))
    return _layer(name, random.choice(LAYERS[name][1]))


@cache
def _tosa():
    graph = Tosa()
    x = graph.conv(graph.input((1, 4, 4, 2)), graph.noise((2, 3, 3, 2)), pad=1)
    wide = graph.rescale(graph.transpose(x, [0, 3, 1, 2]), "int32")
    return graph.build(graph.rescale(graph.reduce("SUM", graph.binary("ADD", wide, wide), 3), "int8", 0.1))


@cache
def _compiled(name, accelerator, **options):
    return carina.compile(getattr(small_models, name)(), accelerator, verify=False, **options).data


def _some_compiled(random, **options):
    name = random.choice(("classifier", "recurrent") if options else ("classifier", "two_segments", "loop"))
    accelerator = random.choice(("ethos-u55-64", "ethos-u65-512", "ethos-u85-256"))
    return _compiled(name, accelerator, cop_format=random.choice(("COP1", "COP2")), **options)


def _with_region(random, change, region):
    """A compiled file whose payload (region 0) or constants (1) have been through `change`."""
    model = read_compiled(_some_compiled(random)).model
    tensors = list(model.subgraphs[0].tensors)
    number = next(each for each in model.subgraphs[0].operators if each.kind == "ethos-u").inputs[region]
    data = change(bytes(tensors[number].stored or b""))
    tensors[number] = tensors[number]._replace(shape=(len(data),), stored=memoryview(data))
    return write_model(
        model._replace(subgraphs=(model.subgraphs[0]._replace(tensors=tuple(tensors)), *model.subgraphs[1:]))
    )


def _damaged_stream(random, data):
    payload = read_payload(data)
    words = damaged_bytes(random, payload.words)
    return write_payload(payload._replace(words=words[: len(words) & ~3]))


def _damaged_arrays(random):
    arrays = dict(np.load(io.BytesIO(_some_compiled(random, output_format="raw")), allow_pickle=True))
    key = random.choice([key for key, array in arrays.items() if array.dtype != object and array.size])
    size = arrays[key].nbytes
    data = damaged_bytes(random, arrays[key].tobytes()).ljust(size, b"\0")[:size]
    arrays[key] = np.frombuffer(data, arrays[key].dtype).reshape(arrays[key].shape)
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


MUTATIONS = {
    "tflite bytes": lambda random: damaged_bytes(random, _source(random)),
    "tflite fields": lambda random: damaged_fields(random, _source(random)),
    "tosa": lambda random: damaged_bytes(random, _tosa()),
    "compiled bytes": lambda random: damaged_bytes(random, _some_compiled(random)),
    "compiled fields": lambda random: damaged_fields(random, _some_compiled(random)),
    "payload": lambda random: _with_region(random, lambda data: damaged_bytes(random, data[:64]) + data[64:], 0),
    "stream": lambda random: _with_region(random, lambda data: _damaged_stream(random, data), 0),
    "weights": lambda random: _with_region(random, lambda data: damaged_bytes(random, data), 1),
    "npz bytes": lambda random: damaged_bytes(random, _some_compiled(random, output_format="raw")),
    "npz arrays": _damaged_arrays,
    "ini": lambda random: damaged_bytes(random, INI),
}


def _accepted(call):
    """A clear refusal is a right answer. Any other exception, or a warning from a library, is not."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            return call()
    except InternalError:
        raise
    except carina.CarinaError:
        return None


def _run(interpreter):
    return interpreter.run(*sample(interpreter.inputs))


def exercise(kind, data):
    """Returns whether the file was still accepted."""
    if kind == "ini":
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "board.ini")).write_bytes(data)
            if not _accepted(lambda: load_target("ethos-u65-256", config_files=path)):
                return False
            return bool(_accepted(lambda: carina.compile(_tosa(), "ethos-u65-256", config=path).report.summary()))
    if not (file := _accepted(lambda: load(data))):
        return False
    if file.arena_bytes > 16 * MOST_ELEMENTS:
        return True
    if any(np.prod(each.shape, dtype=float) > MOST_ELEMENTS for sub in file.model.subgraphs for each in sub.tensors):
        return True
    if kind.startswith(("tflite", "tosa")):
        _accepted(lambda: carina.compile(data, "ethos-u55-128").report.summary())
    else:
        _accepted(lambda: carina.inspect(data).to_json())
        _accepted(lambda: carina.verify(small_models.classifier(), data))
    if not any(operator.callees for sub in file.model.subgraphs for operator in sub.operators):  # A loop may not end.
        _accepted(lambda: _run(carina.Interpreter(data)))
        if kind.endswith(("fields", "arrays")):
            _accepted(lambda: carina.export(data))
    return True
