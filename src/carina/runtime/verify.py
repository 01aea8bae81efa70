"""carina.verify: runs a source model and anyone's compiled file side by side, and checks the streams for hazards."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any, Final, NamedTuple

import numpy as np

from carina.errors import InvalidInput, InvalidModel, InvalidStream, VerificationFailed
from carina.formats.compiled import OFFSETS_METADATA, CompiledFile, compiled_file
from carina.formats.disk import ModelSource, model_bytes, naming
from carina.formats.tflite import Subgraph, Tensor
from carina.formats.tflite_edit import with_integer_io
from carina.graph.ir import Graph
from carina.numerics.types import UINT8, Array
from carina.program.commands import FAST_SCRATCH, SCRATCH, Span, Wait
from carina.program.footprint import Accesses
from carina.runtime.backend import Node, node_at
from carina.runtime.blame import Evidence, first_culprit
from carina.runtime.feeding import arranged, checked, described, input_names
from carina.runtime.loading import load
from carina.runtime.loops import LoopTamer
from carina.runtime.npu import Segment
from carina.runtime.samples import tamed_forms, varied_samples
from carina.runtime.session import DEFAULT_BACKENDS, Session
from carina.runtime.stand_in import StandIn
from carina.simulator.hazards import find_hazards

_BACKENDS: Final = (*DEFAULT_BACKENDS, StandIn())
_LEAST_RUNS: Final = 5
_MOST_RUNS: Final = 32
_ELEMENTS_FOR_RUNS: Final = 50_000_000  # Small models get more inputs, up to about a second of work.
_MOST_LISTED_HAZARDS: Final = 8
_PICKY: Final = ("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "SCATTER", "DIV", "INTDIV")  # About their inputs.


class Verification(NamedTuple):
    runs: int
    tensors: int  # Compared in each run: the outputs, and every other source tensor that the compiled file still has.
    streams: int
    unproven: tuple[str, ...]  # Features in the streams whose behaviour on the hardware is not confirmed.
    stand_ins: tuple[str, ...]  # Custom operators that cannot run here. Both models got the same noise from them.


def verify(
    source: ModelSource, compiled: ModelSource, inputs: Iterable[Any] | None = None, *, quantise: bool = False
) -> Verification:
    """Raises VerificationFailed unless the compiled model is exact and free of hazards.

    `inputs` holds one item for each run, in any form that `Interpreter.run` takes as one argument. Without it, the
    inputs are generated. State carries over from one run to the next.
    """
    return Verifier(source, compiled).verify(inputs, quantise)


class Verifier:
    def __init__(self, source: ModelSource, compiled: ModelSource) -> None:
        with naming(source):
            original = load(model_bytes(source))
        with naming(compiled):
            file = load(model_bytes(compiled))
        if original.calls and not file.calls:
            raise InvalidModel("the first model is compiled and the second is not", help="give the source first")
        if not _is_compiled(file):
            raise InvalidModel("the second model has not been compiled, so there is nothing to verify")
        if _edge_kinds(original).count("f") > _edge_kinds(file).count("f"):
            original = compiled_file(with_integer_io(original.model))
        _check_interface(original.model.subgraphs[0], file.model.subgraphs[0])
        with naming(source):
            self._source = Session(original, _BACKENDS)
        self._loops = LoopTamer(self._source)
        with naming(compiled):
            self._compiled = Session(file, _BACKENDS)
        self._main, other = original.model.subgraphs[0], file.model.subgraphs[0]
        self.inputs = [self._main.tensors[number] for number in self._main.inputs]
        self.input_names = input_names(original.model, 0)
        self._pairs = _same_tensors(self._main, other)
        self._entries = [(0, 0, "")]
        theirs = {each.key: each.subgraph for each in file.model.signatures}
        for key, index, _, _ in original.model.signatures:
            if index and key in theirs:
                _check_interface(original.model.subgraphs[index], file.model.subgraphs[theirs[key]])
                self._entries.append((index, theirs[key], f" to signature {key!r}"))

    def verify(self, inputs: Iterable[Any] | None = None, quantise: bool = False) -> Verification:
        faults, unproven = self.hazards()
        try:
            runs, difference = self._compare(inputs, quantise)
        except InvalidStream as error:
            runs, difference = 0, [f"the compiled model cannot run: {error}"]
        if faults:
            count = f"the compiled model has {len(faults)} hazard{'s' * (len(faults) > 1)}"
            raise VerificationFailed(count, *faults[:_MOST_LISTED_HAZARDS], *difference)
        if difference:
            raise VerificationFailed(*difference)
        tensors = len({*self._pairs.values(), *self._main.outputs})
        stand_ins = tuple(str(each.operator) for each in self._source.placements if each.backend == StandIn.name)
        return Verification(runs, tensors, len(self._compiled.npu.segments), tuple(unproven), stand_ins)

    def hazards(self) -> tuple[list[str], list[str]]:
        """The faults, and the uses of unproven features."""
        faults, unproven = list[str](), list[str]()
        for segment, written in _written_before(self._compiled):
            sizes = {region: len(memory) for region, memory in segment.regions.items()}
            where = f"NPU operator {segment.origin.position}"
            where += f" of subgraph {segment.origin.subgraph}" if segment.origin.subgraph else ""
            for hazard in find_hazards(segment.stream, segment.npu, sizes, written):
                (faults if hazard.is_fault else unproven).append(f"{where}, {hazard}")
        return faults, unproven

    def _compare(self, inputs: Iterable[Any] | None, quantise: bool) -> tuple[int, list[str]]:
        runs = 0
        for runs, (entry, label, fed) in enumerate(self._runs(inputs, quantise), 1):
            snapshots = self._source.snapshot(), self._compiled.snapshot()
            if wrong := self._first_difference(entry, fed, runs):
                number, found, expected = wrong
                tensor = self._source.model.subgraphs[entry[0]].tensors[number]
                details = [_difference(tensor, found, expected)]
                if not entry[0]:
                    self._source.restore(snapshots[0])
                    self._compiled.restore(snapshots[1])
                    details += self._culprit(fed, number, runs)
                return runs, [f"the compiled model differs from its source on {label}{entry[2]}", *details]
        if not runs:
            raise InvalidInput("there is no input to verify with that the source accepts", help="give your own inputs")
        return runs, []

    def _runs(
        self, inputs: Iterable[Any] | None, quantise: bool
    ) -> Iterator[tuple[tuple[int, int, str], str, list[Array]]]:
        if inputs is not None:
            whole = isinstance(inputs, dict) or (
                isinstance(inputs, np.ndarray) and inputs.shape == self.inputs[0].shape
            )
            for number, item in enumerate([inputs] if whole else inputs):
                given = zip(arranged([item], self.inputs, self.input_names), self.inputs)
                yield self._entries[0], f"input {number}", [checked(*pair, "input", quantise) for pair in given]
            return
        for entry in self._entries:
            subgraph = self._source.model.subgraphs[entry[0]]
            elements = sum(math.prod(tensor.shape) for tensor in subgraph.tensors) + 50_000 * len(subgraph.operators)
            count = min(max(_ELEMENTS_FOR_RUNS // max(elements, 1), _LEAST_RUNS), _MOST_RUNS)
            tensors = [subgraph.tensors[number] for number in subgraph.inputs]
            for kind, fed in islice(varied_samples(tensors), count):
                if (accepted := self._accepted(entry[0], fed, tensors)) is not None:
                    yield entry, f"a generated input ({kind})", accepted

    def _accepted(self, index: int, fed: list[Array], tensors: list[Tensor]) -> list[Array] | None:
        """The generated input, or one with smaller plain integers, if the source can run it."""
        if self._loops.has_loops:
            return self._loops.tamed(index, fed)
        if all(
            placement.backend == "cpu" and placement.operator.kind not in _PICKY
            for placement in self._source.placements
        ):
            return fed
        candidates = (fed, *tamed_forms(fed, tensors))
        return next((each for each in candidates if self._source.can_run(index, each)), None)

    def _first_difference(
        self, entry: tuple[int, int, str], fed: list[Array], seed: int
    ) -> tuple[int, Array, Array] | None:
        """A source tensor's number, what the compiled model has for it, and what it should have."""
        expected, found = dict[int, Array](), dict[int, Array]()
        wanted = set(self._pairs.values())
        right = _watched(self._source, entry[0], fed, expected.__setitem__, wanted)
        outputs = self._run_compiled(entry[1], fed, seed, found.__setitem__)
        inner = [(number, x, expected[number]) for number, x in found.items() if number in expected]
        for number, ours, theirs in inner + list(zip(self._source.model.subgraphs[entry[0]].outputs, outputs, right)):
            if not _equal(ours, theirs):
                return number, ours, theirs
        return None

    def _run_compiled(
        self, index: int, fed: list[Array], seed: int, see: Callable[[int, Array], object]
    ) -> list[Array]:
        """`see` gets the tensors that the source has too, by their numbers there."""
        session = self._compiled
        subgraph, snapshot = session.model.subgraphs[index], session.snapshot()
        noise = np.random.default_rng(seed).integers(256, size=4099, dtype=UINT8)
        for memory in (session.arena.memory, session.arena.fast):  # So that no stale byte can pass for a result.
            memory[...] = np.resize(noise, len(memory))
        session.restore(snapshot)
        given = [_recast(x, subgraph.tensors[number]) for x, number in zip(fed, subgraph.inputs)]
        return _watched(session, index, given, lambda number, x: see(self._pairs[number], x), self._pairs)

    def _culprit(self, fed: list[Array], wrong: int, seed: int) -> list[str]:
        evidence, found, right = Evidence(), dict[int, Array](), set[int]()
        for segment in self._compiled.npu.segments:
            segment.observe = evidence.observe
        self._run_compiled(0, fed, seed, found.__setitem__)

        def judge(number: int, x: Array) -> None:
            if _equal(found[number], x) if number in found else evidence.shows(x):
                right.add(number)

        _watched(self._source, 0, fed, judge, range(len(self._main.tensors)))
        if (position := first_culprit(self._main, wrong, right)) is None:
            return []
        node = node_at(0, self._main, position, self._main.tensors)
        graph = node.operator.options  # TOSA numbers its constants too, so only the Graph knows the position.
        origin = graph.nodes[0].origin if isinstance(graph, Graph) and graph.nodes else node.origin
        return [f"the first source operator that differs is {origin}"]


def _written_before(session: Session) -> Iterator[tuple[Segment, list[Span]]]:
    """Vela's operators also read, without listing it, what earlier ones of their subgraph left in the scratch."""
    for _, group in groupby(session.npu.segments, lambda segment: segment.origin.subgraph):
        segments, left = list(group), list[Span]()
        for segment in segments:
            yield segment, segment.given + left
            if segment is not segments[-1]:
                work = (command for command in segment.stream.commands if not isinstance(command, Wait))
                writes = [span for command in work for span in Accesses(command, segment.npu).writes.bounds()]
                left = _merged(span for span in left + segment.given + writes if span.region in (SCRATCH, FAST_SCRATCH))


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and (last := merged[-1]).region == span.region and span.start <= last.start + last.size_bytes:
            merged[-1] = last._replace(size_bytes=max(last.size_bytes, span.start + span.size_bytes - last.start))
        else:
            merged.append(span)
    return merged


def _watched(
    session: Session, index: int, fed: list[Array], see: Callable[[int, Array], object], wanted: Container[int]
) -> list[Array]:
    """Runs a subgraph, and shows `see` a copy of each wanted tensor that the main one writes.

    It does so just before the tensor's last use, as Vela may build one up over several NPU operators.
    """
    main = session.model.subgraphs[0]
    last = {number: position for position, operator in enumerate(main.operators) for number in operator.outputs}
    for position, operator in enumerate(main.operators):
        last |= {number: max(last[number], position - 1) for number in operator.inputs if number in last}
    last |= dict.fromkeys(last.keys() & main.outputs, len(main.operators) - 1)
    due: dict[int, list[int]] = {}
    for number, position in last.items():
        due.setdefault(position, []).extend([number] if number in wanted else [])
    held: dict[int, Array] = {}

    def watch(node: Node, results: Sequence[Array], seconds: float) -> None:
        if node.origin.subgraph == 0:
            held.update((number, x) for number, x in zip(node.operator.outputs, results) if number in wanted)
            for number in due.get(node.origin.position, ()):
                see(number, held.pop(number).copy())

    return session.run(index, fed, watch)


def _is_compiled(file: CompiledFile) -> bool:
    """A compiler that could put nothing on the NPU still plans the memory."""
    return bool(file.calls) or any(entry.name == OFFSETS_METADATA for entry in file.model.metadata)


def _edge_kinds(file: CompiledFile) -> list[str]:
    main = file.model.subgraphs[0]
    return [main.tensors[number].dtype.kind for number in main.inputs + main.outputs]


def _check_interface(source: Subgraph, compiled: Subgraph) -> None:
    """Raw files keep only each tensor's size and element size."""
    for role, ours, theirs in (
        ("inputs", source.inputs, compiled.inputs),
        ("outputs", source.outputs, compiled.outputs),
    ):
        sides = [source.tensors[n] for n in ours], [compiled.tensors[n] for n in theirs]
        if len({tuple((tensor.size_bytes, tensor.dtype.itemsize) for tensor in side) for side in sides}) > 1:
            listed = [", ".join(described(tensor.dtype, tensor.shape) for tensor in side) for side in sides]
            raise VerificationFailed(
                "the compiled model was not made from this source",
                f"the source's {role} are {listed[0]}; the compiled model's are {listed[1]}",
            )


def _same_tensors(source: Subgraph, compiled: Subgraph) -> dict[int, int]:
    """By its number in the compiled subgraph, the source's number for each computed tensor that both hold."""

    def keyed(subgraph: Subgraph) -> dict[tuple[object, ...], int]:
        names = Counter(tensor.name for tensor in subgraph.tensors)
        return {
            (
                tensor.name,
                tensor.shape,
                tensor.type,
                *(part.tobytes() for part in (tensor.quantisation or ())[:2]),
            ): number
            for operator in subgraph.operators
            for number in operator.outputs
            if (tensor := subgraph.tensors[number]).name and names[tensor.name] == 1
            if not tensor.is_variable and tensor.type != "RESOURCE"
        }

    originals = keyed(source)
    return {number: originals[key] for key, number in keyed(compiled).items() if key in originals}


def _recast(x: Array, like: Tensor | Array) -> Array:
    return np.ascontiguousarray(x).reshape(-1).view(like.dtype).reshape(like.shape)


def _equal(found: Array, expected: Array) -> bool:
    return found.tobytes() == expected.tobytes()


def _difference(tensor: Tensor, found: Array, expected: Array) -> str:
    if found.nbytes != expected.nbytes:
        return f"tensor {tensor.name!r} has the shape {list(found.shape)}, not {list(expected.shape)}"
    found = _recast(found, expected)
    wrong = found != expected
    first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
    largest = np.abs(found[wrong].astype(np.float64) - expected[wrong]).max(initial=0)
    return (
        f"tensor {tensor.name!r}: {wrong.sum():,} of {wrong.size:,} elements differ, by up to {largest:g}; "
        f"element {list(first)} is {found[first]}, not {expected[first]}"
    )
