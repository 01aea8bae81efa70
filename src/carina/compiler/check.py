"""A compile checks itself: each stream runs on the simulator, against the Graph as it was imported."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from carina.compiler.compilation import Levels
from carina.errors import InternalError, InvalidStream
from carina.formats.payload import read_payload
from carina.graph.build import GraphBuilder
from carina.graph.evaluate import Evaluator, Host
from carina.graph.ir import Foreign, Graph, Origin, Value
from carina.graph.ops import Fold, Gather, Reduce, Scatter, Unary, UnaryKind
from carina.kernels.ir import Buffer, HostCall, Strided
from carina.numerics.scaling import Stage
from carina.numerics.types import INT32, Array, round_up
from carina.program.commands import CONSTANTS, FAST_SCRATCH, INPUTS, OUTPUTS, SCRATCH, Job, Span
from carina.program.ir import Part, Segment
from carina.runtime.samples import sample
from carina.simulator.execute import Executable
from carina.simulator.hazards import find_hazards
from carina.targets.family import Npu

_MOST_PROBED_BYTES = 512 * 2**20
_FAINTEST = 2**20
_SMALL_BYTES, _SMALL_COMMANDS = 256 * 2**10, 400  # A subgraph within both gets several kinds of input.


def check(levels: Levels, constants: bytes, npu: Npu, separate_io: bool) -> int:
    """Gives the number of tensors that were compared. Any difference is our bug."""
    with refusals_as_bugs():
        checker = Checker(levels, constants, npu, separate_io)
        for seed, kind in enumerate(("random", "smooth", "minimum", "maximum") if checker.is_small else ("random",)):
            checker.run(kind, seed)
    return len(checker.compared)


@contextmanager
def refusals_as_bugs() -> Iterator[None]:
    try:
        yield
    except InvalidStream as error:
        raise InternalError(f"the simulator refuses the compiled stream: {error}") from error


class Checker:
    def __init__(self, levels: Levels, constants: bytes, npu: Npu, separate_io: bool) -> None:
        self.graph, self.kernels, self.program = levels.imported, levels.kernels, levels.program
        self.regions = dict.fromkeys(self.program.addresses, SCRATCH)
        if separate_io:
            self.regions |= dict.fromkeys(self.kernels.inputs, INPUTS) | dict.fromkeys(self.kernels.outputs, OUTPUTS)
        self.sizes = {SCRATCH: self.program.arena_bytes, FAST_SCRATCH: self.program.fast_scratch_bytes}
        for buffer, region in self.regions.items():
            if region != SCRATCH:
                end = round_up(self.program.addresses[buffer] + buffer.size_bytes, 16)
                self.sizes[region] = max(self.sizes.get(region, 0), end)

        segments = [step for step in self.program.steps if isinstance(step, Segment)]
        self.executables: dict[Segment, tuple[Executable, dict[int, Part]]] = {}
        for segment, payload in zip(segments, levels.payloads, strict=True):
            stream = npu.decode(read_payload(payload).words)
            given = [self._span(buffer) for buffer in (*segment.inputs, *segment.states)]
            if hazards := find_hazards(stream, npu, {CONSTANTS: len(constants), **self.sizes}, given):
                raise InternalError(f"the compiled stream has {len(hazards)} hazards", *map(str, hazards[:5]))
            parts = (part for command, part in zip(segment.commands, segment.parts) if part and type(command) is Job)
            jobs = (index for index, command in enumerate(stream.commands) if type(command) is Job)
            self.executables[segment] = Executable(stream, npu, constants), dict(zip(jobs, parts, strict=True))

        written = {part.kernel.output.buffer for segment in segments for part in segment.parts if part}
        written -= {state.buffer for state in self.kernels.states}
        self.origins = {value: node.origin for node in self.graph.nodes for value in node.results}
        self.probes: dict[Value, Strided] = {}
        probed_bytes = 0
        for value in self.origins:
            if (place := self.kernels.probes.get(value)) and place.buffer in written:
                probed_bytes += value.size * value.dtype.itemsize
                if probed_bytes <= _MOST_PROBED_BYTES:
                    self.probes[value] = place
        commands = sum(len(segment.commands) for segment in segments)
        self.is_small = probed_bytes + len(constants) <= _SMALL_BYTES and commands <= _SMALL_COMMANDS
        self.evaluator = Evaluator(with_indices_in_range(self.graph))
        self.compared: set[Value] = set()

    def _span(self, buffer: Buffer) -> Span:
        return Span(self.regions[buffer], self.program.addresses[buffer], buffer.size_bytes)

    def host(self, node: Foreign, inputs: list[Array], kind: str, seed: int) -> Sequence[Array]:
        """CPU operators are not run: made-up results serve as well."""
        return _made_up(node, kind, seed)

    def steer(self, flag: bool) -> bool:
        return flag

    def run(self, kind: str, seed: int, divisor: int = 1) -> None:
        """States start from made-up values."""
        graph, kernels = self.graph, self.kernels
        starting = (*graph.inputs, *(state.before for state in graph.states))
        given = dict(zip(starting, sample(starting, kind, seed)))
        if divisor > 1:
            given = {value: np.asarray(x // np.int64(divisor), x.dtype) for value, x in given.items()}

        def host(node: Foreign, inputs: list[Array]) -> Sequence[Array]:
            return self.host(node, inputs, kind, seed)

        at_host = (
            value for node in graph.nodes if isinstance(node, Foreign) for value in (*node.inputs, *node.results)
        )
        expected = given | self.evaluator.run(given, host, {*self.probes, *at_host})

        poison = np.random.default_rng(seed).integers(0, 256, 4099, np.uint8)
        memory = {region: np.resize(poison, size) for region, size in self.sizes.items()}
        shadows = {place.buffer: np.zeros(place.buffer.size_bytes, np.uint8) for place in self.probes.values()}
        differences: list[tuple[Value, Array]] = []

        def held(buffer: Buffer) -> Array:
            if buffer.data is not None:
                return np.frombuffer(buffer.data, np.uint8)
            region, start, size = self._span(buffer)
            return memory[region][start : start + size]

        def store(buffers: Sequence[Buffer], values: Sequence[Value]) -> None:
            for buffer, value in zip(buffers, values, strict=True):
                held(buffer)[:] = np.frombuffer(expected[value].tobytes(), np.uint8)

        def compare(buffers: Sequence[Buffer], values: Sequence[Value]) -> None:
            for buffer, value in zip(buffers, values, strict=True):
                self.compared.add(value)
                if value in expected and held(buffer).tobytes() != expected[value].tobytes():
                    differences.append((value, held(buffer).view(value.dtype).reshape(value.shape).copy()))

        states = {state.value: state.buffer for state in kernels.states}
        kept = [state for state in graph.states if state.before in states]
        store(kernels.inputs, graph.inputs)
        store(list(states.values()), list(states))
        for step in self.program.steps:
            if isinstance(step, HostCall):
                compare(step.inputs, step.node.inputs)
                store(step.outputs[: len(step.node.results)], step.node.results)  # A workspace may follow.
            else:
                self._execute(step, memory, shadows)
        compare(kernels.outputs, graph.outputs)
        compare([states[state.before] for state in kept], [state.after for state in kept])
        for value, (buffer, shape, dtype, offset, strides) in self.probes.items():
            self.compared.add(value)
            found = np.ndarray(shape, dtype, shadows[buffer], offset, strides).reshape(value.shape)
            if not np.array_equal(found, expected[value]):
                differences.append((value, found))
                break
        if differences and divisor < _FAINTEST and self._overflows(given, host):
            self.run(kind, seed, divisor * 16)
        elif differences:
            value, found = min(differences, key=lambda pair: self.origins.get(pair[0], (0, 1 << 30))[:2])
            raise self._mismatch(value, found, expected[value], kind)

    def _overflows(self, given: Mapping[Value, Array], host: Host) -> bool:
        """Whether a sum of 32-bit values may pass 32 bits, for which TOSA defines no result."""
        sums = [
            node
            for node in self.graph.nodes
            if isinstance(node, Reduce) and node.fold is Fold.SUM and node.input.dtype == INT32
        ]
        terms = {**given, **self.evaluator.run(given, host, {node.input for node in sums})}
        return any(np.abs(terms[node.input].astype(np.int64)).sum(node.axes).max() >> 31 for node in sums)

    def _execute(self, segment: Segment, memory: Mapping[int, Array], shadows: Mapping[Buffer, Array]) -> None:
        """A tensor may never be whole in memory, so what each job writes is also kept aside."""
        executable, parts = self.executables[segment]

        def observe(index: int, output: Array) -> None:
            kernel, rows, columns, channels = parts[index]
            buffer, _, dtype, offset, row_stride, column_stride = kernel.output
            if (shadow := shadows.get(buffer)) is not None:
                offset += rows.start * row_stride + columns.start * column_stride + channels.start * dtype.itemsize
                strides = row_stride, column_stride, dtype.itemsize
                np.ndarray(output.shape, output.dtype, shadow, offset, strides)[...] = output

        executable.run(memory, observe if shadows else None, self.steer)

    def _mismatch(self, value: Value, found: Array, expected: Array, kind: str) -> InternalError:
        wrong = np.argwhere(np.atleast_1d(found != expected))
        place = tuple(wrong[0].tolist())
        return InternalError(
            f"the compiled model differs from its source at {self.origins.get(value, value)}, so no file was written",
            f"on {kind} input, {len(wrong):,} of {value.size:,} elements differ",
            f"element {list(place)} is {np.atleast_1d(found)[place]}, not {np.atleast_1d(expected)[place]}",
        )


def with_indices_in_range(graph: Graph) -> Graph:
    """Made-up inputs give indices that no real one may. The simulator holds those to the first or the last row."""
    builder = GraphBuilder(Origin(0, 0, "", ""))
    for node in graph.nodes:
        if isinstance(node, Gather | Scatter):
            words = builder.add(Unary, node.indices.shape, INT32, UnaryKind.WRAP, node.indices, 0, Stage.of(INT32))
            rows = Stage.of(INT32, clamp=(0, node.values.shape[1] - 1))
            node = replace(node, indices=builder.rescale(words, INT32, rows))
        builder.nodes.append(node)
    return replace(graph, nodes=tuple(builder.nodes))


def _made_up(node: Foreign, kind: str, seed: int) -> list[Array]:
    return [
        sample([value], kind, seed + node.origin.position)[0]
        if value.dtype.kind in "iubf"
        else np.zeros(value.shape, value.dtype)
        for value in node.results
    ]
