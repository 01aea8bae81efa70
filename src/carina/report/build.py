"""Makes a Report, from a compile or from anyone's compiled file."""

from collections.abc import Sequence
from itertools import accumulate

from carina.compiler.compilation import Compilation, Levels
from carina.formats.compiled import REGION_INPUTS, CompiledFile, NpuCall, read_compiled
from carina.formats.payload import STOP, write_payload
from carina.formats.tflite import ETHOS_U, Model, Tensor
from carina.graph.control import nested_nodes
from carina.graph.ir import Foreign, Origin
from carina.graph.ops import Conv, MatMul, TransposeConv
from carina.kernels.ir import HostCall
from carina.program.commands import FAST_SCRATCH, SCRATCH, Job, Stream, Transfer
from carina.program.ir import Program, Segment
from carina.report.advice import advise
from carina.report.cpu_cost import CPU_ASSUMPTION
from carina.report.ledger import Account, Ledger, job_macs
from carina.report.model import Activity, Allocation, FrontPoint, Report, TensorInfo
from carina.targets.family import Target, npu_for


def tensor_info(tensor: Tensor) -> TensorInfo:
    scales, zero_points = (
        (tuple(each.tolist()) for each in tensor.quantisation[:2]) if tensor.quantisation else ((), ())
    )
    dtype = tensor.type.lower() if tensor.dtype.kind == "V" else tensor.dtype.name
    return TensorInfo(tensor.name, tensor.shape, dtype, tensor.size_bytes, scales, zero_points)


def decode_calls(file: CompiledFile) -> dict[tuple[int, int], Stream]:
    return {place: npu_for(call.payload.accelerator).decode(call.payload.words) for place, call in file.calls.items()}


def uses_fast_scratch(streams: Sequence[Stream]) -> bool:
    """Older compilers declare a fast scratch in every memory mode, so only the commands can tell."""
    for stream in streams:
        for command in stream.commands:
            if isinstance(command, Job):
                touched = (command.input, command.input2, command.output, *command.weights)
                if any(each is not None and each.region == FAST_SCRATCH for each in touched):
                    return True
            elif isinstance(command, Transfer) and command.target.region == FAST_SCRATCH:
                return True
    return False


def report_of_file(
    name: str, file: CompiledFile, file_bytes: int, streams: dict[tuple[int, int], Stream], target: Target
) -> Report:
    """`streams` is what `decode_calls` gives."""
    ledger = Ledger(target)
    for index, subgraph in enumerate(file.model.subgraphs):
        for position, operator in enumerate(subgraph.operators):
            output = subgraph.tensors[operator.outputs[-1]] if operator.outputs else None
            account = ledger.account(Origin(index, position, operator.kind, output.name if output else ""))
            account.shape = output.shape if output else ()
            if (stream := streams.get((index, position))) is None:
                ledger.run_on_cpu(account, subgraph)
            else:
                account.macs = sum(job_macs(command) for command in stream.commands if isinstance(command, Job))
                ledger.run_on_npu(stream, [account] * len(stream.commands))
    fast_scratch_bytes = file.fast_scratch_bytes if uses_fast_scratch(list(streams.values())) else 0
    report = _report(name, file, file_bytes, ledger, file.arena_bytes, fast_scratch_bytes)
    if fast_scratch_bytes and not target.system.dedicated_sram:
        warning = f"the file was compiled for dedicated SRAM, which {report.memory_mode} does not have"
        return report._replace(warnings=(*report.warnings, warning))
    return report


def report_of_compilation(name: str, compilation: Compilation, others: Sequence[Report] = ()) -> Report:
    """`others` are builds of the same model that the advice may point to."""
    file = read_compiled(compilation.data)
    target = compilation.target
    if not compilation.subgraphs:
        target = target._replace(npu=npu_for(file.accelerator or target.npu.accelerator))
        report = report_of_file(name, file, len(compilation.data), decode_calls(file), target)
        return report._replace(warnings=report.warnings + compilation.warnings)
    ledger = Ledger(target)
    allocations: list[Allocation] = []
    original_weight_bytes = 0
    for levels in compilation.subgraphs:
        original_weight_bytes += _open_accounts(ledger, levels)
        first = len(ledger.steps)
        streams = iter(levels.streams)
        for step in levels.program.steps:
            if isinstance(step, HostCall):
                origin = step.node.origin
                ledger.run_on_cpu(ledger.account(origin), compilation.source.subgraphs[origin.subgraph])
            else:
                ledger.run_on_npu(next(streams), _segment_accounts(ledger, step))
        allocations += _allocations(levels.program, ledger.steps[first:], target.system.dedicated_sram)
    last = file.calls.get((0, len(file.model.subgraphs[0].operators) - 1))
    if last is not None and last.payload.words == STOP:  # It only keeps the scratch alive, but still takes time.
        ledger.run_on_npu(target.npu.decode(STOP), ())
    _charge_weights(ledger, compilation.subgraphs)
    report = _report(name, file, len(compilation.data), ledger, compilation.arena_bytes, compilation.fast_scratch_bytes)
    main = compilation.subgraphs[0].program
    report = report._replace(
        warnings=report.warnings + compilation.warnings,
        optimise=compilation.options.optimise,
        sram_budget_bytes=compilation.options.sram_bytes,
        prefetch_bytes=int(main.prefetch_bytes),
        bound_bytes=int(main.bound_bytes),
        original_weight_bytes=original_weight_bytes,
        encoded_weight_bytes=sum(operator.weight_bytes for operator in report.operators),
        verified_tensors=compilation.verified_tensors,
        allocations=tuple(allocations),
        front=tuple(FrontPoint(int(point.sram_bytes), int(point.cycles)) for point in main.front),
    )
    return report._replace(advice=advise(report, compilation, others))


def _report(
    name: str, file: CompiledFile, file_bytes: int, ledger: Ledger, arena_bytes: int, fast_scratch_bytes: int
) -> Report:
    npu, system = ledger.target
    main = file.model.subgraphs[0]
    command_bytes = sum(len(write_payload(call.payload)) for call in file.calls.values())
    constant_bytes = _constant_bytes(file.model, list(file.calls.values()))
    operators = ledger.operators()
    assumptions = ["Cycles come from a model of the NPU and its memories. They are estimates, not measured on a board."]
    assumptions.append("Nothing else uses the NPU's memories while it runs.")
    if ledger.cpu_cycles:
        assumptions.append(CPU_ASSUMPTION)
    if len(file.model.subgraphs) > 1:
        assumptions.append("Each subgraph is counted once, however often a loop or a branch runs it.")
    if ledger.branches:
        assumptions.append("Both sides of each branch are counted, and each loop's body is counted once.")
    return Report(
        name=name,
        producer=file.model.description,
        accelerator=npu.accelerator.name,
        system_config=system.name,
        memory_mode=system.memory_mode,
        clock_hz=system.clock_hz,
        inputs=tuple(tensor_info(main.tensors[number]) for number in main.inputs),
        outputs=tuple(tensor_info(main.tensors[number]) for number in main.outputs),
        cycles=round(ledger.npu_cycles),
        cpu_cycles=ledger.cpu_cycles,
        sram_bytes=int(fast_scratch_bytes if system.dedicated_sram else arena_bytes),
        arena_bytes=int(arena_bytes),
        fast_scratch_bytes=int(fast_scratch_bytes),
        flash_bytes=command_bytes + constant_bytes if file.is_raw else file_bytes,
        constant_bytes=constant_bytes,
        command_bytes=command_bytes,
        macs=sum(operator.macs for operator in operators),
        segments=len(file.calls),
        memories=ledger.memories(constant_bytes, arena_bytes, fast_scratch_bytes),
        operators=operators,
        timeline=tuple(ledger.timeline),
        assumptions=tuple(assumptions),
        warnings=system.warnings,
        branches=ledger.branches,
        arena_cache_size=system.arena_cache_size,
    )


def _constant_bytes(model: Model, calls: Sequence[NpuCall]) -> int:
    """Equal constants share a buffer, so they count once."""
    stored = {id(call.constants): call.constants for call in calls}
    distinct = set(stored.values())
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            for number in operator.inputs[REGION_INPUTS if operator.kind == ETHOS_U else 0 :]:
                if number >= 0 and (data := subgraph.tensors[number].stored) and id(data) not in stored:
                    distinct.add(stored.setdefault(id(data), bytes(data)))
    return sum(map(len, distinct))


def _open_accounts(ledger: Ledger, levels: Levels) -> int:
    """One for each source operator, in the source's order. Returns the bytes of weights that the NPU's have."""
    weight_bytes: dict[int, int] = {}
    for node in sorted(nested_nodes(levels.imported), key=lambda node: node.origin[:2]):
        account = ledger.account(node.origin)
        if node.results:
            account.shape = node.results[0].shape
        if type(node) is Foreign:
            account.refusal = node.refusal
        elif isinstance(node, Conv):
            account.macs += node.result.size * node.weights[0].size
        elif isinstance(node, TransposeConv):
            account.macs += node.input.size // node.input.shape[-1] * node.weights.size
        elif isinstance(node, MatMul):
            account.macs += node.result.size * node.a.shape[-1]
        if isinstance(node, Conv | TransposeConv):
            weight_bytes[id(node.weights)] = node.weights.size
    return sum(weight_bytes.values())


def _segment_accounts(ledger: Ledger, segment: Segment) -> list[Account | None]:
    return [part and ledger.account(part.kernel.origin) for part in segment.parts]


def _charge_weights(ledger: Ledger, subgraphs: Sequence[Levels]) -> None:
    """Stripes and time steps share their weights, which count once."""
    seen: set[tuple[int, range]] = set()
    for step in (step for levels in subgraphs for step in levels.program.steps if isinstance(step, Segment)):
        for command, part in zip(step.commands, step.parts):
            if part and isinstance(command, Job) and (key := (id(part.kernel.weights), part.channels)) not in seen:
                seen.add(key)
                ledger.account(part.kernel.origin).weight_bytes += int(sum(span.size_bytes for span in command.weights))


def _allocations(program: Program, steps: Sequence[tuple[Activity, Account]], dedicated_sram: bool) -> list[Allocation]:
    """Also notes in each account the most SRAM that is live during one of its steps."""
    if not steps:
        return []
    sram = FAST_SCRATCH if dedicated_sram else SCRATCH
    changes = [0] * (len(steps) + 1)
    allocations = []
    for name, purpose, region, address, size_bytes, first, last in program.placements:
        first = min(max(first, 0), len(steps) - 1)
        last = min(max(last, first + 1), len(steps))
        start, end = steps[first][0].start, steps[last - 1][0].end
        if region in (SCRATCH, FAST_SCRATCH):
            place = (int(address), int(size_bytes), start, end)
            allocations.append(Allocation(name, purpose, "cache" if region == FAST_SCRATCH else "arena", *place))
        if region == sram:
            changes[first] += size_bytes
            changes[last] -= size_bytes
    for (_, account), live_bytes in zip(steps, accumulate(changes)):
        account.sram_bytes = max(account.sram_bytes, live_bytes)
    return allocations
