"""Runs a decoded command stream on memory, bit for bit as the NPU does."""

from collections.abc import Callable, Hashable
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from carina.errors import InvalidStream
from carina.numerics.fixed_point import finish
from carina.numerics.scaling import Stage
from carina.numerics.stage_loops import Finisher
from carina.numerics.types import INT64, UINT8, Array, DType
from carina.program.arithmetic import ELEMENTWISE, Accumulators, Arithmetic, Operation
from carina.program.commands import (
    ACCUMULATORS,
    CONSTANTS,
    TABLE_MEMORY_BYTES,
    TABLES,
    Job,
    Span,
    Stream,
    Transfer,
)
from carina.simulator.elementwise import Elementwise, prepare_elementwise
from carina.simulator.memory import POISON, Regions, copy, read_map, span_bytes, write_map
from carina.simulator.output_stage import OutputStage
from carina.simulator.windows import Windowed, prepare_windowed
from carina.targets.family import Npu

Observer: TypeAlias = Callable[[int, Array], None]

MOST_BRANCHES: Final = 1_000_000  # A stream that takes more in one run is held to loop for ever.
_MOST_ELEMENTS: Final = 1 << 31
_NO_BIAS: Final = np.zeros(1, INT64)
_FOLDS: Final = {Operation.MAX_POOL: np.maximum, Operation.MIN_POOL: np.minimum}


class _Prepared(NamedTuple):
    """A job's computation, which holds for as long as its weights and scales have the same bytes."""

    contents: list[bytes]
    compute: Windowed
    output: OutputStage


class Executable:
    """One stream, ready to run any number of times. Weights are decoded once, wherever a transfer puts them."""

    def __init__(self, stream: Stream, npu: Npu, constants: bytes) -> None:
        self._stream, self._npu = stream, npu
        self._constants = np.frombuffer(constants, UINT8)
        self._by_command: dict[int, _Prepared] = {}
        self._by_meaning: dict[Hashable, list[_Prepared]] = {}
        self._elementwise: dict[Hashable, tuple[Elementwise, OutputStage]] = {}

    def run(self, regions: Regions, observe: Observer | None = None, steer: Callable[[bool], bool] = bool) -> None:
        """Changes `regions`, which need not hold the constants. `observe` gets each job's index and its output.

        `steer` gets the result flag at each conditional branch, and says whether to take it.
        """
        memory = {**regions, CONSTANTS: self._constants, TABLES: np.full(TABLE_MEMORY_BYTES, POISON, UINT8)}
        commands, branches = self._stream.commands, self._stream.branches
        result = None  # Of the latest job: its output, or the accumulators that it left.
        position = next_branch = taken = 0
        while True:
            end = branches[next_branch].position if next_branch < len(branches) else len(commands)
            for index in range(position, end):
                command = commands[index]
                try:
                    if isinstance(command, Job):
                        result = self._run_job(index, command, memory, result)
                        if observe and command.output.region != ACCUMULATORS:
                            observe(index, result)
                    elif isinstance(command, Transfer):
                        _require_writable(command.target.region)
                        copy(memory, command)
                except InvalidStream as error:
                    raise InvalidStream(f"command {index} of the stream cannot run: {error}") from None
            if next_branch == len(branches):
                return
            branch, position, next_branch = branches[next_branch], end, next_branch + 1
            if not branch.conditional or steer(result is not None and bool(result.any())):
                if (taken := taken + 1) > MOST_BRANCHES:
                    raise InvalidStream(f"the stream has not stopped after {MOST_BRANCHES:,} branches")
                position, next_branch = branch.target, branch.next_branch

    def _run_job(self, index: int, job: Job, memory: Regions, before: Array | None) -> Array:
        source, output = job.input, job.output
        if max(_elements(source.shape), _elements(output.shape)) > _MOST_ELEMENTS:
            raise InvalidStream("a feature map has more elements than any memory holds")
        x = read_map(memory, source)
        second = job.input2 and read_map(memory, job.input2)
        if job.operation in ELEMENTWISE:
            values = self._combine(job.operation, job.arithmetic, x, second, job.result_type, job.table, memory)
            if values.shape != job.shape:  # Both inputs are broadcast along one axis.
                values = np.broadcast_to(values, job.shape)
        else:
            _, compute, stage = self._prepared(index, job, memory)
            values = compute(job, x, second)
            if _carries(job):
                values = _accumulate(job, values, second, before)
                if output.region == ACCUMULATORS:
                    return values
                values = finish(Finisher(stage.stage, stage.bias), values, stage.dtype)
            values = stage.activate(values, job.table and span_bytes(memory, job.table))
        if job.followers:
            types = [follower.input_type for follower in job.followers[1:]] + [output.dtype]
            for (operation, _, arithmetic, operand, table), dtype in zip(job.followers, types):
                second = operand and read_map(memory, operand)
                values = self._combine(operation, arithmetic, values, second, dtype, table, memory)
        if job.move:
            values = values.transpose(job.move.axes) if job.move.reverse is None else np.flip(values, job.move.reverse)
        if values.shape != output.shape:
            raise InvalidStream(f"its input gives a result of {list(values.shape)}, not of {list(output.shape)}")
        _require_writable(output.region)
        write_map(memory, output, values)
        return values

    def _combine(
        self,
        operation: Operation,
        arithmetic: Arithmetic,
        x: Array,
        second: Array | None,
        dtype: DType,
        table: Span | None,
        memory: Regions,
    ) -> Array:
        key = operation, arithmetic, x.dtype, dtype
        if (found := self._elementwise.get(key)) is None:
            stage = OutputStage(arithmetic, dtype)
            found = self._elementwise[key] = prepare_elementwise(operation, arithmetic, x.dtype, stage), stage
        if second is not None and second.dtype != x.dtype:
            raise InvalidStream(f"its inputs differ in type: {x.dtype} and {second.dtype}")
        return found[1].activate(found[0](x, second), table and span_bytes(memory, table))

    def _prepared(self, index: int, job: Job, memory: Regions) -> _Prepared:
        streams = [span_bytes(memory, span) for span in (*job.weights, *job.scales)]
        if (known := self._by_command.get(index)) and _holds(known, streams):
            return known
        (down, across), block = job.window, job.block
        key = (
            (job.operation, job.arithmetic, job.input.dtype, job.result_type, job.input.shape[2], job.shape[2]),
            (down[:3], across[:3], not job.weights and job.window.is_padded, job.output.region == ACCUMULATORS),
            self._npu.weight_order(job) if job.weights else block.microblock,
            *[(stream.size, stream[:64].tobytes()) for stream in streams],
        )
        candidates = self._by_meaning.setdefault(key, [])
        if (known := next((each for each in candidates if _holds(each, streams)), None)) is None:
            candidates.append(known := self._prepare(job, [stream.tobytes() for stream in streams]))
        self._by_command[index] = known
        return known

    def _prepare(self, job: Job, contents: list[bytes]) -> _Prepared:
        decoders = len(job.weights)
        weights = self._npu.decode_weights(job, contents[:decoders]) if decoders else None
        scales = self._npu.decode_scales(job, contents[decoders:]) if job.scales else None
        output = OutputStage(job.arithmetic, job.result_type, scales)
        ending = (_NO_BIAS, Stage.of(INT64), INT64) if _carries(job) else (output.bias, output.stage, output.dtype)
        return _Prepared(contents, prepare_windowed(job, weights, *ending), output)


def _holds(prepared: _Prepared, streams: list[Array]) -> bool:
    # Of all ways to compare bytes with an array, only this one neither copies nor goes byte by byte.
    return all([content.startswith(stream.data) for content, stream in zip(prepared.contents, streams)])  # noqa: C419


def _elements(shape: tuple[int, int, int]) -> int:
    return shape[0] * shape[1] * shape[2]


def _carries(job: Job) -> bool:
    return job.arithmetic.accumulators is not Accumulators.RESET or job.output.region == ACCUMULATORS


def _accumulate(job: Job, sums: Array, second: Array | None, before: Array | None) -> Array:
    if job.arithmetic.accumulators is Accumulators.RESET:
        return sums
    start = before if job.arithmetic.accumulators is Accumulators.KEEP else second
    if start is None or start.shape != sums.shape:
        raise InvalidStream("it keeps accumulators that the job before did not leave")
    return np.asarray(_FOLDS.get(job.operation, np.add)(sums, start))


def _require_writable(region: int) -> None:
    if region == CONSTANTS:
        raise InvalidStream("it writes to the constants")
