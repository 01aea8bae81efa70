"""Reads a TOSA 1.x flatbuffer: its main block and those that it calls, each in an order in which it can run."""

import heapq
import math
from collections.abc import Callable, Mapping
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
    callees: tuple["TosaGraph", ...] = ()  # Then and else, or a loop's condition and body.


class TosaGraph(NamedTuple):
    version: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    number: int = 0  # Among the blocks, in the order of their first use.


class _Size(NamedTuple):
    """Of a block with each call written out."""

    operators: int
    with_constants: int
    calls: int
    depth: int


def read_tosa(data: bytes) -> TosaGraph:
    if data[4:8] != b"TOSA":
        raise InvalidModel("the file is not a TOSA flatbuffer")
    with reading("TOSA file"):
        root = Table.root(data)
        version = _version(root.table(0))
        return _Regions(root, version).main()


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


class _Regions:
    def __init__(self, root: Table, version: str) -> None:
        self._version = version
        limits.check_limit("the TOSA file", root.span(1, 4)[1], "regions", limits.MOST_SUBGRAPHS)
        self._tables: dict[str, Table] = {}
        for region in root.tables(1):
            if block := next(region.tables(1), None):
                self._tables.setdefault(region.text(0), block)
        self._read: dict[str, TosaGraph] = {}
        self._open: list[str] = []
        self._sizes: dict[int, _Size] = {}

    def main(self) -> TosaGraph:
        if not self._tables:
            raise InvalidModel("the TOSA file holds no graph")
        return self._graph("main" if "main" in self._tables else next(iter(self._tables)))

    def _graph(self, name: str) -> TosaGraph:
        if name in self._open:
            raise InvalidModel(f"the region {name!r} calls itself")
        if name not in self._tables:
            raise InvalidModel(f"the graph calls the region {name!r}, which the file does not hold")
        if name not in self._read:
            limits.check_limit("the graph", len(self._open), "levels of control flow", limits.MOST_NESTING)
            number = len(self._read) + len(self._open)
            self._open.append(name)
            self._read[name] = _Block(self._tables[name], self._graph).read(self._version)._replace(number=number)
            self._measure(self._read[self._open.pop()])
        return self._read[name]

    def _measure(self, graph: TosaGraph) -> None:
        """A region is compiled at each use, and a loop's condition twice, so a small file can stand for a huge one."""
        called = [
            self._sizes[callee.number]
            for operator in graph.operators
            for callee in operator.callees + operator.callees[: operator.kind == "WHILE_LOOP"]
        ]
        size = self._sizes[graph.number] = _Size(
            sum(1 for operator in graph.operators if operator.inputs) + sum(each.operators for each in called),
            len(graph.operators) + sum(each.with_constants for each in called),
            sum(1 + each.calls for each in called),
            max((1 + each.depth for each in called), default=0),
        )
        limits.check_limit("the graph", size.operators, "operators", limits.MOST_OPERATORS)
        limits.check_limit("the graph", size.with_constants, "operators and constants", limits.MOST_TENSORS)
        limits.check_limit("the graph", size.calls, "uses of regions", limits.MOST_SUBGRAPHS)
        limits.check_limit("the graph", size.depth, "levels of control flow", limits.MOST_NESTING)


class _Block:
    def __init__(self, table: Table, region_named: Callable[[str], TosaGraph]) -> None:
        self.table, self._region_named = table, region_named
        self.tensors: dict[str, Tensor] = {}
        limits.check_limit("the graph", table.span(2, 4)[1] + table.span(5, 4)[1], "tensors", limits.MOST_TENSORS)
        # Each constant is an operator, but does not count as one.
        limits.check_limit("the graph", table.span(1, 4)[1], "operators and constants", limits.MOST_TENSORS)

    def read(self, version: str) -> TosaGraph:
        for tensor in (*map(_tensor, self.table.tables(2)), *map(_shape, self.table.tables(5))):
            if self.tensors.setdefault(tensor.name, tensor) is not tensor:
                raise InvalidModel(f"two tensors are called {tensor.name!r}")
        operators = [self._operator(position, table) for position, table in enumerate(self.table.tables(1))]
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
        callees = tuple(self._region_named(str(name)) for key, name in attributes.items() if key.endswith("_graph"))
        inputs, outputs = self._named(table, 3, subject), self._named(table, 4, subject)
        return Operator(position, kind, inputs, outputs, attributes, callees)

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
    size_bytes = math.prod(filter(None, shape)) * DTYPES.get(kind, INT8).itemsize  # An empty one needs sane sizes too.
    limits.check_limit(subject, size_bytes, "bytes", limits.MOST_TENSOR_BYTES)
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
