"""Reads a TOSA 1.x flatbuffer: its main block, with operators in an order in which they can run."""

import heapq
import math
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import numpy as np

from carina.errors import InvalidModel, Unsupported
from carina.formats import limits
from carina.formats.flatbuffer import Table, reading
from carina.formats.tosa_schema import ATTRIBUTES, OPERATORS, OPTIONAL_ATTRIBUTES, TYPES
from carina.numerics.types import BOOL, INT8, INT16, INT32, INT64, Array, Shape

DTYPES: Final = {"bool": BOOL, "int4": INT8, "int8": INT8, "int16": INT16, "int32": INT32, "int48": INT64}

_STORED_BITS: Final = {"bool": 8, "int4": 4, "int8": 8, "int16": 16, "int32": 32, "int48": 48, "shape": 64}


class Tensor(NamedTuple):
    """A shape value is a tensor of the type `shape` and of rank 1."""

    name: str
    shape: Shape
    type: str  # As the specification spells it, such as int48.
    data: Array | None  # Only integers are unpacked.
    is_variable: bool = False

    def __str__(self) -> str:
        return f"{self.name!r} ({self.type}{list(self.shape)})"


class Operator(NamedTuple):
    position: int  # In the file.
    kind: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any]


class TosaGraph(NamedTuple):
    version: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]


def read_tosa(data: bytes) -> TosaGraph:
    if data[4:8] != b"TOSA":
        raise InvalidModel("the file is not a TOSA flatbuffer")
    with reading("TOSA file"):
        root = Table.root(data)
        version = _version(root.table(0))
        return _Block(_main_block(root)).read(version)


def _version(table: Table | None) -> str:
    if table is None:
        raise InvalidModel("the TOSA file has no version")
    major, minor, patch = (table.scalar(slot, "<i", -1) for slot in range(3))
    version = f"{major}.{minor}.{patch}"
    if major != 1:
        raise Unsupported(
            f"the file is TOSA {version}, but Carina reads TOSA 1.x",
            help="export it again for TOSA 1.0; in ExecuTorch, that is the specification TOSA-1.0+INT",
        )
    return version


def _main_block(root: Table) -> Table:
    regions = root.tables(1)
    limits.check_limit("the TOSA file", root.span(1, 4)[1], "regions", limits.MOST_SUBGRAPHS)
    blocks = [(region.text(0), block) for region in regions if (block := next(region.tables(1), None))]
    if not blocks:
        raise InvalidModel("the TOSA file holds no graph")
    return next((block for name, block in blocks if name == "main"), blocks[0][1])


class _Block:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.tensors: dict[str, Tensor] = {}
        limits.check_limit("the graph", table.span(2, 4)[1] + table.span(5, 4)[1], "tensors", limits.MOST_TENSORS)
        # Each constant is an operator, but does not count as one.
        limits.check_limit("the graph", table.span(1, 4)[1], "operators and constants", limits.MOST_TENSORS)

    def read(self, version: str) -> TosaGraph:
        for tensor in (*map(_tensor, self.table.tables(2)), *map(_shape, self.table.tables(5))):
            if self.tensors.setdefault(tensor.name, tensor) is not tensor:
                raise InvalidModel(f"two tensors are called {tensor.name!r}")
        operators = [self._operator(position, table) for position, table in enumerate(self.table.tables(1))]
        working = sum(1 for operator in operators if operator.inputs)
        limits.check_limit("the graph", working, "operators", limits.MOST_OPERATORS)
        inputs, outputs = self._named(self.table, 3, "the graph"), self._named(self.table, 4, "the graph")
        return TosaGraph(version, inputs, outputs, _in_order(operators, inputs, outputs))

    def _operator(self, position: int, table: Table) -> Operator:
        code = table.scalar(0, "<I")
        kind = OPERATORS[code] if code < len(OPERATORS) else f"UNKNOWN_{code}"
        subject = f"operator {position}, {kind},"
        attributes = {}
        if fields := ATTRIBUTES.get(kind):
            # The members of the attribute union are numbered as the operators are.
            if (held := table.table(2)) is not None and table.scalar(1, "<B") == code:
                attributes = {name: read(held, slot) for slot, (name, read) in enumerate(fields.items())}
            elif kind not in OPTIONAL_ATTRIBUTES:
                raise InvalidModel(f"{subject} lacks its attributes")
        return Operator(position, kind, self._named(table, 3, subject), self._named(table, 4, subject), attributes)

    def _named(self, table: Table, slot: int, subject: str) -> tuple[Tensor, ...]:
        try:
            return tuple([self.tensors[name] for name in table.texts(slot)])
        except KeyError as missing:
            raise InvalidModel(f"{subject} uses the tensor {missing}, which is not declared") from None


def _tensor(table: Table) -> Tensor:
    name, shape, code = table.text(0), table.integers(1), table.scalar(2, "<I")
    kind = TYPES[code] if code < len(TYPES) else f"type {code}"
    subject = f"the tensor {name!r}"
    if table.scalar(5, "<?") or min(shape, default=0) < 0:
        raise Unsupported(f"{subject} has a dynamic shape", help="export the model with fixed sizes, the batch too")
    limits.check_limit(subject, len(shape), "dimensions", limits.MOST_DIMENSIONS)
    limits.check_limit(subject, math.prod(shape) * DTYPES.get(kind, INT8).itemsize, "bytes", limits.MOST_TENSOR_BYTES)
    stored = table.blob(3)
    if (offset := table.scalar(7, "<Q")) > 1:  # Large files keep their data after the flatbuffer.
        stored = memoryview(table.data)[offset : offset + table.scalar(8, "<Q")]
    data = _unpacked(stored, kind, shape, subject) if stored and kind in DTYPES else None
    return Tensor(name, shape, kind, data, table.scalar(4, "<?"))


def _shape(table: Table) -> Tensor:
    name, rank, stored = table.text(0), table.scalar(1, "<I"), table.blob(2)
    data = _unpacked(stored, "shape", (rank,), f"the shape {name!r}") if stored or not rank else None
    return Tensor(name, (rank,), "shape", data)


def _unpacked(stored: memoryview, kind: str, shape: Shape, subject: str) -> Array:
    """Writers pad the data, so more than enough is no fault."""
    count = math.prod(shape)
    needed = (count * _STORED_BITS[kind] + 7) // 8
    if len(stored) < needed:
        raise InvalidModel(f"{subject} holds {len(stored):,} bytes, but {kind}{list(shape)} takes {needed:,}")
    octets = np.frombuffer(stored, np.uint8, needed)
    values: Array
    if kind == "int4":
        values = np.stack([octets << 4, octets], axis=1).view(INT8).ravel()[:count] >> 4
    elif kind == "int48":
        values = np.pad(octets.reshape(count, 6), ((0, 0), (2, 0))).view("<i8") >> 16
    elif kind == "bool":
        values = octets != 0
    else:
        values = np.require(octets.view(f"<i{_STORED_BITS[kind] // 8}"), DTYPES.get(kind, INT64), "A")
    return values.reshape(shape)


def _in_order(
    operators: list[Operator], inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]
) -> tuple[Operator, ...]:
    """The file's own order, as far as that can run."""
    sources: dict[str, int | None] = {}
    made = [(tensor, operator.position) for operator in operators for tensor in operator.outputs]
    for tensor, source in (*((tensor, None) for tensor in inputs), *made):
        if tensor.name in sources:
            raise InvalidModel(f"the tensor {tensor} is defined twice")
        sources[tensor.name] = source
    for tensor in (*(tensor for operator in operators for tensor in operator.inputs), *outputs):
        if tensor.name not in sources and not tensor.is_variable:
            raise InvalidModel(f"nothing defines the tensor {tensor}")
    waiting = [0] * len(operators)
    readers: list[list[int]] = [[] for _ in operators]
    for operator in operators:
        for tensor in operator.inputs:
            if (source := sources.get(tensor.name)) is not None:
                readers[source].append(operator.position)
                waiting[operator.position] += 1
    ready = [position for position, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        ordered.append(operators[position := heapq.heappop(ready)])
        for reader in readers[position]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(operators):
        stuck = next(operator for operator in operators if waiting[operator.position])
        raise InvalidModel(f"operator {stuck.position}, {stuck.kind}, depends on a cycle")
    return tuple(ordered)
