"""The Source level: a TFLite file as immutable values, checked, with nothing lost that a runtime reads."""

import math
import struct
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, Final, NamedTuple

import flatbuffers.table
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from carina.errors import InvalidModel, Unsupported
from carina.formats.flatbuffer import Table, reading
from carina.formats.limits import (
    MOST_DIMENSIONS,
    MOST_OPERATORS,
    MOST_SUBGRAPHS,
    MOST_TENSOR_BYTES,
    MOST_TENSORS,
    check_limit,
)
from carina.formats.sniff import model_format
from carina.numerics.types import INT64, Array, DType, Shape, ceil_div

ETHOS_U: Final = "ethos-u"
UNKNOWN_BUILTIN: Final = "BUILTIN_"  # Then its number: an operator newer than the installed schema.

_FLOAT32: Final[DType] = np.dtype(np.float32)
_PLAIN_TYPES: Final = (
    "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL COMPLEX64 COMPLEX128"
)
_DTYPES: Final[dict[str, DType]] = {name: np.dtype(name.lower()) for name in _PLAIN_TYPES.split()}
_STAND_INS: Final[dict[str, DType]] = {"INT4": np.dtype("i1"), "RESOURCE": np.dtype("i4"), "BFLOAT16": np.dtype("V2")}
_OPAQUE: Final[DType] = np.dtype("V1")
_POSITIVE_OPTIONS: Final = {
    "strideH": "a stride",
    "strideW": "a stride",
    "dilationHFactor": "a dilation",
    "dilationWFactor": "a dilation",
    "filterHeight": "a window size",
    "filterWidth": "a window size",
}
_MAKE_ZEROS: Final = ("FILL", "ZEROS_LIKE")


class Quantisation(NamedTuple):
    """At least one scale, and as many zero points. More than one means one for each position along `axis`."""

    scales: Array  # float32
    zero_points: Array  # int64
    axis: int = 0


class Tensor(NamedTuple):
    name: str
    shape: Shape
    type: str  # As the schema spells it, such as INT8.
    dtype: DType  # int8 for INT4, int32 for RESOURCE, and void where NumPy has nothing.
    data: Array | None = None  # A constant's values; None also if they are sparse or of a void type.
    quantisation: Quantisation | None = None
    is_variable: bool = False
    stored: memoryview | None = None  # A constant's bytes as the file holds them; if None, those of `data`.
    shape_signature: Shape = ()
    has_rank: bool = False
    sparsity: Any = None  # These two are the schema's objects.
    variants: Any = None

    @property
    def is_constant(self) -> bool:
        return (self.data is not None or self.stored is not None) and not self.is_variable

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Operator(NamedTuple):
    kind: str  # Such as CONV_2D, or a custom operator's code.
    inputs: tuple[int, ...]  # -1 for one that is left out.
    outputs: tuple[int, ...]
    options: Any = None  # The schema's object, such as Conv2DOptionsT. Never changed.
    intermediates: tuple[int, ...] = ()
    version: int = 1
    is_custom: bool = False
    custom_options: bytes = b""
    mutating_variable_inputs: bytes = b""

    @property
    def callees(self) -> tuple[int, ...]:
        """The subgraphs that it runs, in the order of its options' fields."""
        found: list[int] = []
        for field in subgraph_fields(self.options):
            found += np.ravel(getattr(self.options, field)).tolist()
        return tuple(found)


class Subgraph(NamedTuple):
    name: str
    tensors: tuple[Tensor, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: tuple[Operator, ...]


class Signature(NamedTuple):
    key: str
    subgraph: int
    inputs: tuple[tuple[str, int], ...]  # A name and a tensor.
    outputs: tuple[tuple[str, int], ...]


class Metadata(NamedTuple):
    name: str
    data: bytes


class Model(NamedTuple):
    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[Signature, ...] = ()
    metadata: tuple[Metadata, ...] = ()
    description: str = ""

    @property
    def has_open_sizes(self) -> bool:
        return any(-1 in tensor.shape_signature for subgraph in self.subgraphs for tensor in subgraph.tensors)

    @property
    def is_compiled(self) -> bool:
        return any(operator.kind == ETHOS_U for subgraph in self.subgraphs for operator in subgraph.operators)


def plain_tensor(name: str, shape: Shape, dtype: DType, data: Array | None = None) -> Tensor:
    """A tensor with no quantisation, typed by its NumPy type."""
    return Tensor(name, shape, dtype.name.upper(), dtype, data)


def subgraph_fields(options: Any) -> list[str]:
    """The fields of an operator's options that hold subgraph numbers."""
    named = [name for name in getattr(options, "__dict__", ()) if "ubgraph" in name or name == "calledComputations"]
    return [name for name in named if getattr(options, name) is not None]


def builtin_kinds() -> dict[int, str]:
    return _enum_names(schema.BuiltinOperator)


def _enum_names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def read_model(data: bytes) -> Model:
    """Constants are read-only views of `data`."""
    if (found := model_format(data)) != "tflite":
        raise InvalidModel(f"the file is a .{found} file, where a TFLite model is needed")
    with reading("TFLite file"):
        model = _Reader(bytes(data)).model()
    _check_model(model)
    return model


class _Reader:
    """The numbers below are slots in TFLite's schema. Its generated code reads only options and rare tables."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.root = Table.root(data)
        self.type_names = _enum_names(schema.TensorType)

    def model(self) -> Model:
        root = self.root
        if (version := root.scalar(0, "<I")) != 3:
            raise InvalidModel(f"the TFLite file has schema version {version}, not 3")
        check_limit("the model", root.span(2, 4)[1], "subgraphs", MOST_SUBGRAPHS)
        subgraphs = list(root.tables(2))
        check_limit("the model", sum(table.span(3, 4)[1] for table in subgraphs), "operators", MOST_OPERATORS)
        check_limit("the model", sum(table.span(0, 4)[1] for table in subgraphs), "tensors", MOST_TENSORS)
        check_limit("the model", root.span(4, 4)[1], "buffers", 2 * MOST_TENSORS)
        kinds = builtin_kinds()
        self.codes = [_operator_code(table, kinds) for table in root.tables(1)]
        self.buffers = [self.appended(table, 1) if table.has(2) else table.blob(0) for table in root.tables(4)]
        metadata = tuple(
            Metadata(table.text(0), bytes(self.buffer(table.scalar(1, "<I"), f"metadata {table.text(0)!r}")))
            for table in root.tables(6)
        )
        if any(entry.name == "COMPRESSION_METADATA" for entry in metadata):
            raise Unsupported("the model's constants are compressed", help="give the model as it was before that")
        signatures = tuple(_signature(table) for table in root.tables(7))
        return Model(tuple(self.subgraph(table) for table in subgraphs), signatures, metadata, root.text(3))

    def appended(self, table: Table, slot: int) -> memoryview:
        """Bytes that follow the flatbuffer, given by an offset and a size."""
        start, size = table.scalar(slot, "<Q"), table.scalar(slot + 1, "<Q")
        if start + size > len(self.data):
            raise struct.error
        return memoryview(self.data)[start : start + size]

    def buffer(self, number: int, owner: str) -> memoryview:
        if number < len(self.buffers):
            return self.buffers[number]
        if number:
            raise InvalidModel(f"{owner} uses buffer {number}, but the model has {len(self.buffers)} buffers")
        return memoryview(b"")

    def subgraph(self, table: Table) -> Subgraph:
        tensors = [self.tensor(tensor) for tensor in table.tables(0)]
        operators = tuple(self.operator(position, operator) for position, operator in enumerate(table.tables(3)))
        inputs = table.integers(1)
        if empty := [number for number, tensor in enumerate(tensors) if 0 in tensor.shape]:
            # A constant with no elements has no bytes to mark it as one.
            written = {number for operator in operators for number in operator.outputs}.union(inputs)
            for number in empty:
                if number not in written:
                    tensor = tensors[number]
                    tensors[number] = tensor._replace(data=np.zeros(tensor.shape, tensor.dtype))
        return Subgraph(table.text(4), tuple(tensors), inputs, table.integers(2), operators)

    def tensor(self, table: Table) -> Tensor:
        name = table.text(3)
        subject = f"tensor {name!r}"
        check_limit(subject, table.span(0, 4)[1], "dimensions", MOST_DIMENSIONS)
        shape = table.integers(0)
        if shape and min(shape) < 0:
            raise InvalidModel(
                f"{subject} has the unknown shape {list(shape)}", help="convert the model with fixed input shapes"
            )
        if (type_name := self.type_names.get(table.scalar(1, "<b"))) is None:
            raise Unsupported(f"{subject} has the unknown element type {table.scalar(1, '<b')}")
        dtype = _DTYPES[type_name] if type_name in _DTYPES else _STAND_INS.get(type_name, _OPAQUE)
        check_limit(subject, math.prod(filter(None, shape)) * dtype.itemsize, "bytes", MOST_TENSOR_BYTES)
        if table.scalar(10, "<I"):
            raise Unsupported(f"{subject} keeps its data in another file", help="convert the model to a single file")
        stored = self.buffer(table.scalar(2, "<I"), subject) or None
        sparsity = variants = None
        if table.has(6) or table.has(9):
            rare = self.unpack(schema.TensorT.InitFromBuf, self.data, table.position)
            sparsity, variants = rare.sparsity, rare.variantTensors
        return Tensor(
            name,
            shape,
            type_name,
            dtype,
            None if stored is None or sparsity else _values(subject, stored, shape, type_name, dtype),
            _quantisation(subject, table.table(4), shape),
            table.scalar(5, "?", False),
            stored,
            table.integers(7) if table.has(7) else (),
            table.scalar(8, "?", False),
            sparsity,
            variants,
        )

    def operator(self, position: int, table: Table) -> Operator:
        if (code := table.scalar(0, "<I")) >= len(self.codes):
            raise InvalidModel(f"operator {position} has code {code}, but the model has {len(self.codes)} codes")
        kind, version, is_custom = self.codes[code]
        options = None
        for slot, create in ((3, schema.BuiltinOptionsCreator), (11, schema.BuiltinOptions2Creator)):
            if (union := table.scalar(slot, "B")) and (member := table.table(slot + 1)):
                options = self.unpack(create, union, flatbuffers.table.Table(self.data, member.position))
                if options is None or member.has_from(_slot_count(type(options).__name__)):
                    raise Unsupported(
                        f"operator {position}, {kind}, has options from a newer TFLite schema",
                        help="upgrade the ai-edge-litert package",
                    )
        for field, meaning in _POSITIVE_OPTIONS.items():
            if (value := getattr(options, field, 1)) < 1:
                raise InvalidModel(f"operator {position}, {kind}, has {meaning} of {value}, but it must be positive")
        custom = self.appended(table, 9) if table.has(10) else table.blob(5)
        return Operator(
            kind,
            table.integers(1),
            table.integers(2),
            options,
            table.integers(8),
            version,
            is_custom,
            bytes(custom),
            bytes(table.blob(7)),
        )

    @staticmethod
    def unpack(generated: Any, *arguments: Any) -> Any:
        try:
            return generated(*arguments)
        except (TypeError, ValueError, IndexError, OverflowError):  # How generated code meets a wild offset.
            raise struct.error from None


@cache
def _slot_count(class_name: str) -> int:
    """How many fields the installed schema knows. Generated code tells only the builder that it is given."""
    counts: list[int] = []
    getattr(schema, f"{class_name[:-1]}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def _operator_code(table: Table, kinds: dict[int, str]) -> tuple[str, int, bool]:
    number = max(table.scalar(0, "<b"), table.scalar(3, "<i"))
    version = table.scalar(2, "<i", 1)
    if number == schema.BuiltinOperator.CUSTOM:
        return table.text(1), version, True
    if number < 0:
        raise InvalidModel(f"the model has the negative operator code {number}")
    return kinds.get(number, f"{UNKNOWN_BUILTIN}{number}"), version, False


def _signature(table: Table) -> Signature:
    inputs, outputs = (tuple((entry.text(0), entry.scalar(1, "<I")) for entry in table.tables(slot)) for slot in (0, 1))
    return Signature(table.text(2), table.scalar(4, "<I"), inputs, outputs)


def _values(subject: str, stored: memoryview, shape: Shape, type_name: str, dtype: DType) -> Array | None:
    if dtype.kind == "V":
        return None
    count = math.prod(shape)
    needed = ceil_div(count, 2) if type_name == "INT4" else count * dtype.itemsize
    if len(stored) < needed:
        raise InvalidModel(f"{subject} of shape {list(shape)} needs {needed:,} bytes; its buffer has {len(stored):,}")
    if type_name == "INT4":
        pairs = np.frombuffer(stored, np.int8, needed)
        return np.stack([(pairs << 4) >> 4, pairs >> 4], axis=1).ravel()[:count].reshape(shape)
    values = np.ndarray(shape, dtype, stored)
    return values if values.flags.aligned else values.copy()


def _quantisation(subject: str, table: Table | None, shape: Shape) -> Quantisation | None:
    if table is None:
        return None
    if table.scalar(4, "B"):
        raise Unsupported(f"{subject} has block-wise or custom quantisation", help="quantise by tensor or by channel")
    scales = table.array(2, _FLOAT32)
    if not (count := len(scales)):
        return None
    if not (0 <= scales[0] < math.inf if count == 1 else scales.min() >= 0 and scales.max() < math.inf):
        wrong = next(scale for scale in scales.tolist() if not 0 <= scale < math.inf)
        raise InvalidModel(f"{subject} has the scale {wrong:g}, but a scale must be positive and finite")
    zero_points, axis = table.array(3, INT64), table.scalar(6, "<i")
    if len(zero_points) != count:
        if len(zero_points) > 1:
            raise InvalidModel(f"{subject} has {count} scales but {len(zero_points)} zero points")
        zero_points = np.full(count, zero_points[0] if len(zero_points) else 0, INT64)
    if count > 1:
        if len(shape) == 1:
            axis = 0  # Old converters give a depthwise bias the axis of its weights.
        if not 0 <= axis < len(shape) or shape[axis] != count:
            raise InvalidModel(f"{subject} of shape {list(shape)} has {count} scales along axis {axis}")
    return Quantisation(scales, zero_points, axis)


def _check_model(model: Model) -> None:
    if not model.subgraphs:
        raise InvalidModel("the model has no subgraphs")
    for index, subgraph in enumerate(model.subgraphs):
        _check_dataflow(subgraph, f" of subgraph {index}" if index else "")
        _check_zero_scales(subgraph)
    call_order(model)
    for signature in model.signatures:
        owner = f"signature {signature.key!r}"
        if signature.subgraph >= len(model.subgraphs):
            raise InvalidModel(f"{owner} names subgraph {signature.subgraph}, which the model does not have")
        numbers = [number for _, number in signature.inputs + signature.outputs]
        _check_numbers(owner, numbers, model.subgraphs[signature.subgraph])


def _check_numbers(owner: str, numbers: Sequence[int], subgraph: Subgraph, least: int = 0) -> None:
    for number in numbers:
        if not least <= number < len(subgraph.tensors):
            raise InvalidModel(f"{owner} refers to tensor {number}, but there are {len(subgraph.tensors)} tensors")


def _check_dataflow(subgraph: Subgraph, where: str) -> None:
    tensors = subgraph.tensors
    _check_numbers(f"an input or output{where}", subgraph.inputs + subgraph.outputs, subgraph)
    ready = [tensor.is_constant or tensor.is_variable for tensor in tensors] + [True]  # The last is for -1.
    for number in subgraph.inputs:
        if tensors[number].is_constant:
            raise InvalidModel(f"input {tensors[number].name!r}{where} is also a constant")
        ready[number] = True
    for position, operator in enumerate(subgraph.operators):
        owner = f"operator {position}{where}, {operator.kind},"
        _check_numbers(owner, operator.inputs, subgraph, -1)
        _check_numbers(owner, operator.outputs + operator.intermediates, subgraph)
        # An NPU operator also lists its scratch, and state that only it writes.
        for number in () if operator.kind == ETHOS_U else operator.inputs:
            if ready[number]:
                continue
            name = tensors[number].name
            if any(number in later.outputs for later in subgraph.operators[position:]):
                raise InvalidModel(f"{owner} reads tensor {name!r} before it is written: the graph has a cycle")
            raise InvalidModel(f"{owner} reads tensor {name!r}, which has no data and which nothing writes")
        for number in operator.outputs:
            if ready[number] and operator.kind != ETHOS_U:
                raise InvalidModel(f"{owner} writes tensor {tensors[number].name!r}, which already has a value")
            ready[number] = True
    for number in subgraph.outputs:
        if not ready[number]:
            raise InvalidModel(f"nothing writes output {tensors[number].name!r}{where}")


def _check_zero_scales(subgraph: Subgraph) -> None:
    """Converters give a scale of 0 to constants that are all zeros and to what is made from them, and to no other."""
    tensors = subgraph.tensors
    zero = {
        number for number, tensor in enumerate(tensors) if tensor.quantisation and not tensor.quantisation.scales[0]
    }
    computed = list(subgraph.inputs)
    for operator in subgraph.operators:
        if operator.kind not in (*_MAKE_ZEROS, ETHOS_U) and zero.isdisjoint(operator.inputs):
            computed += operator.outputs
    for number in computed:
        if number in zero and tensors[number].dtype.kind in "iu":
            raise InvalidModel(f"tensor {tensors[number].name!r} has the scale 0, but a scale must be positive")


def call_order(model: Model) -> list[int]:
    """Every subgraph's number, each after all those that it calls."""
    count = len(model.subgraphs)
    callers: list[list[int]] = [[] for _ in range(count)]
    waiting = [0] * count
    for index, subgraph in enumerate(model.subgraphs):
        for operator in subgraph.operators:
            for callee in operator.callees:
                if not 0 <= callee < count:
                    raise InvalidModel(f"{operator.kind} calls subgraph {callee}, but the model has {count} subgraphs")
                callers[callee].append(index)
                waiting[index] += 1
    order = [index for index in range(count) if not waiting[index]]
    for callee in order:
        for caller in callers[callee]:
            waiting[caller] -= 1
            if not waiting[caller]:
                order.append(caller)
    if len(order) < count:
        raise InvalidModel("the model's subgraphs call each other in a cycle")
    return order
