"""Joins the segments of a Graph and of its callees into one stream."""

from dataclasses import dataclass, field, replace
from itertools import accumulate

from carina.compiler.compilation import Levels
from carina.compiler.control.callees import WORKSPACE_ALIGNMENT, Callees
from carina.compiler.control.frames import Frame
from carina.compiler.linking import payloads_of
from carina.compiler.options import Options
from carina.formats.payload import STOP
from carina.graph.ir import ControlFlow, Graph, Origin
from carina.kernels.ir import Buffer, HostCall, Kernel, View
from carina.numerics.types import INT8, round_up, value_range
from carina.program.arithmetic import Arithmetic, Operation
from carina.program.commands import (
    CONSTANTS,
    FAST_SCRATCH,
    SCRATCH,
    Block,
    Command,
    FeatureMap,
    Job,
    Layout,
    Span,
    Transfer,
    Wait,
)
from carina.program.ir import Part, Placement, Segment
from carina.program.sync import synchronise
from carina.targets.family import Target


@dataclass(slots=True, eq=False)
class _Run:
    """Commands that nothing branches into or out of, and the branch after them."""

    commands: list[Command] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)  # For each command but the waits.
    target: "_Run | None" = None
    conditional: bool = False


def splice(callees: Callees, target: Target, options: Options) -> Levels:
    """The whole model as one segment. Constants that only the calls read are added to the pool."""
    main = callees.levels[callees.main]
    splicer = _Splicer(callees, target)
    splicer.add(Frame(main, options.separate_io_regions))
    commands, words = _encoded(splicer.runs, target)

    kernels, remaining = main.kernels, (part for run in splicer.runs for part in run.parts)
    parts = tuple(None if isinstance(command, Wait) else next(remaining) for command in commands)
    outputs = dict.fromkeys(each for each in kernels.outputs if each.data is None and each not in kernels.inputs)
    segment = Segment(commands, parts, kernels.inputs, tuple(outputs), tuple(state.buffer for state in kernels.states))
    fast_bytes = max(levels.program.fast_scratch_bytes for levels in callees.levels.values())
    program = replace(
        main.program, steps=(segment,), fast_scratch_bytes=fast_bytes, placements=tuple(splicer.placements)
    )
    stream = target.npu.decode(words)._replace(commands=commands)
    payloads = payloads_of([words], target, options, fast_bytes)
    return Levels(main.imported, _rewritten(callees, callees.main), kernels, program, (stream,), payloads)


def _rewritten(callees: Callees, graph: Graph) -> Graph:
    """With each callee as it was rewritten too."""
    graph = callees.levels[graph].rewritten
    nodes = (
        replace(node, callees=tuple(_rewritten(callees, each) for each in node.callees))
        if isinstance(node, ControlFlow)
        else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def _encoded(runs: list[_Run], target: Target) -> tuple[tuple[Command, ...], bytes]:
    """Each run sets every register that it reads, and leaves nothing in flight, so any may follow any other."""
    npu = target.npu
    commands: list[Command] = []
    pieces = []
    for run in runs:
        drain = [Wait(False, 0), Wait(True, 0)] if run.commands and run is not runs[-1] else []
        ordered = synchronise([*run.commands, *drain], npu)
        commands += ordered
        pieces.append(npu.encode(ordered)[0].removesuffix(STOP))
    branch_bytes = len(npu.encode_branch(0, False))
    sizes = (len(piece) + branch_bytes * (run.target is not None) for run, piece in zip(runs, pieces))
    starts = dict(zip(runs, accumulate(sizes, initial=0)))
    branches = (npu.encode_branch(starts[run.target], run.conditional) if run.target else b"" for run in runs)
    return tuple(commands), b"".join(piece + branch for piece, branch in zip(pieces, branches)) + STOP


class _Splicer:
    def __init__(self, callees: Callees, target: Target) -> None:
        self._callees, self._target = callees, target
        self.runs = [_Run()]
        self.placements: list[Placement] = []
        self._jobs = 0

    def add(self, frame: Frame) -> None:
        program = frame.levels.program
        clock = [self._jobs]  # For each time as the program's placements count it, the spliced stream's.
        workspaces = set()
        for step in program.steps:
            if isinstance(step, HostCall):
                workspaces.add((len(clock) - 1, program.addresses[step.outputs[-1]]))
                self._call(step, frame)
                clock.append(self._jobs)
                continue
            for command, part in zip(step.commands, step.parts):
                self._append(frame.moved(command), part)
                if isinstance(command, Job):
                    clock.append(self._jobs)
        for box in program.placements:
            is_workspace = box.region == SCRATCH and (box.first, box.address) in workspaces
            if box.region in (SCRATCH, FAST_SCRATCH) and not is_workspace:
                first, last = (clock[min(time, len(clock) - 1)] for time in (box.first, box.last))
                address = box.address + frame.base * (box.region == SCRATCH)
                self.placements.append(box._replace(address=address, first=first, last=last))

    def _append(self, command: Command, part: Part | None) -> None:
        self.runs[-1].commands.append(command)
        self.runs[-1].parts += [part] if part else []
        self._jobs += isinstance(command, Job)

    def _call(self, call: HostCall, frame: Frame) -> None:
        node = call.node
        assert isinstance(node, ControlFlow)
        condition, *operands = (self._home(buffer, frame) for buffer in call.inputs)
        *results, workspace = map(frame.home, call.outputs)
        base, test = round_up(workspace.start, WORKSPACE_ALIGNMENT), _test_kernel(node.origin)
        part = Part(test, range(1), range(1), range(1))

        def inline(callee: Graph) -> None:
            self.add(Frame(self._callees.levels[callee], True, base, operands[: len(callee.inputs)], results))

        def branch(target: _Run, flag: Span | None, then: _Run) -> None:
            """Goes to `target`, unless `flag` holds 0. The commands that follow are those of `then`."""
            if flag:
                self._append(self._test(test, flag, workspace), part)
            self.runs[-1].target, self.runs[-1].conditional = target, flag is not None
            self.runs.append(then)

        taken, end = _Run(), _Run()
        if not node.is_loop:
            branch(taken, condition, _Run())
            inline(node.callees[1])
            branch(end, None, taken)
            inline(node.callees[0])
            self.runs.append(end)
            return
        for start, carried in zip(operands[len(node.callees[0].inputs) :], results[1:], strict=True):
            self._append(Transfer(start, carried), part)
        if node.always_enters:
            self.runs.append(taken)
        else:
            branch(taken, condition, _Run())
            branch(end, None, taken)
        inline(node.callees[0])
        branch(taken, results[0], end)

    def _home(self, buffer: Buffer, frame: Frame) -> Span:
        if buffer.data is None:
            return frame.home(buffer)
        return Span(CONSTANTS, self._callees.pool.add((buffer.data,)), buffer.size_bytes)

    def _test(self, kernel: Kernel, flag: Span, spare: Span) -> Job:
        source, output = (
            FeatureMap(span.region, span.start, (1, 1, 1), INT8, Layout.NHWC, 1, 1, 0) for span in (flag, spare)
        )
        job = Job(kernel.operation, source, output, kernel.arithmetic, Block(0, 0, 0))
        return job._replace(block=self._target.npu.best_block(job, self._target.system)[0])


def _test_kernel(origin: Origin) -> Kernel:
    """Sets the result flag as Vela does. Nothing shows whether the flag sees a value before or after its zero point."""
    source, output = (View.whole(Buffer((1, 1, 1), INT8, origin.name)) for _ in range(2))
    return Kernel(Operation.AND, source, output, Arithmetic(*value_range(INT8), scalar=1), origin)
