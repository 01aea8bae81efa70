"""A compile from end to end."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeAlias

from carina.compiler.budget import choose_schedule
from carina.compiler.compilation import Compilation, Levels
from carina.compiler.host_calls import host_traits
from carina.compiler.linking import link, payloads_of
from carina.compiler.options import Options
from carina.compiler.sources import Source, lower_tflite, lower_tosa
from carina.errors import Unsupported
from carina.formats.compiled import CompiledSubgraph, NpuOperator, compiled_file, with_system_recorded, write_compiled
from carina.formats.payload import STOP
from carina.formats.sniff import model_format
from carina.formats.tflite import Model, call_order, read_model
from carina.formats.tflite_edit import with_integer_io
from carina.kernels.ir import HostCall, Kernels
from carina.numerics.types import round_up
from carina.schedule.constants import Pool
from carina.schedule.scheduler import Scheduler
from carina.targets.family import Target

# Each subgraph's levels and its place in the file, the constants, and how many tensors were checked.
_Built: TypeAlias = tuple[tuple[Levels, ...], list[CompiledSubgraph], bytes, int | None]


def compile_model(
    data: bytes, target: Target, options: Options, progress: Callable[[str], None] | None = None
) -> Compilation:
    report = progress or (lambda _: None)
    report("Reading")
    kind = model_format(data)
    if kind == "npz":
        raise Unsupported("the file is raw output that has already been compiled", help="give the source model")
    if kind == "tosa":
        source = lower_tosa(data, target, options)
    else:
        model = read_model(data)
        if model.is_compiled:
            return _passed_through(data, model, target, options)
        source = lower_tflite(with_integer_io(model) if options.integer_io else model, target, options)

    report("Scheduling")
    build = _build_spliced if kind == "tosa" and len(source.subgraphs) > 1 else _build
    levels, plans, constants, verified = build(source, target, options, report)

    report("Writing")
    if options.output_format == "raw":
        from carina.formats.raw import write_raw

        compiled = write_raw(with_system_recorded(source.model, target.system), plans, constants)
    else:
        compiled = write_compiled(with_system_recorded(source.model, target.system), plans, constants)
    arena_bytes, fast_bytes = plans[0].scratch_bytes, max(plan.fast_scratch_bytes for plan in plans)
    warnings, aim = source.notes, target.system.arena_cache_size
    if aim is not None and arena_bytes > aim and not target.system.dedicated_sram:
        warnings += (f"arena of {arena_bytes} bytes exceeds the target of {aim}",)
    return Compilation(
        compiled, source.model, target, options, levels, constants, arena_bytes, fast_bytes, verified, warnings
    )


def _build(source: Source, target: Target, options: Options, report: Callable[[str], None]) -> _Built:
    _refuse_cpu_operators(source, options)
    levels, plans, constants = _schedule(source, target, options)
    verified = None
    if options.verify:
        from carina.compiler.check import check

        report("Verifying")
        verified = sum(check(each, constants, target.npu, options.separate_io_regions) for each in levels)
    return levels, plans, constants, verified


def _build_spliced(source: Source, target: Target, options: Options, report: Callable[[str], None]) -> _Built:
    """For control flow that runs on the NPU."""
    from carina.compiler.control.callees import schedule_callees
    from carina.compiler.control.splicing import splice

    callees = schedule_callees(source, target, options)
    spliced = splice(callees, target, options)
    constants, verified = callees.pool.to_bytes(), None
    if options.verify:
        from carina.compiler.control.check import check_spliced

        report("Verifying")
        verified = check_spliced(callees, spliced, constants, target.npu, options.separate_io_regions)
    return (spliced,), [link(source.model.subgraphs[0], spliced, 0)], constants, verified


def _passed_through(data: bytes, model: Model, target: Target, options: Options) -> Compilation:
    file = compiled_file(model)
    if options.output_format == "raw":
        raise Unsupported("the model is already compiled, so it cannot become raw output", help="give the source model")
    built_for = f" for {file.accelerator.name}" if file.accelerator else ""
    warning = f"the model is already compiled{built_for}, and is passed through unchanged"
    return Compilation(
        data, model, target, options, (), b"", file.arena_bytes, file.fast_scratch_bytes, None, (warning,)
    )


def _refuse_cpu_operators(source: Source, options: Options) -> None:
    if options.output_format != "raw" and not options.separate_io_regions:
        return
    for step in source.subgraphs[0].kernels.steps:
        if isinstance(step, HostCall):
            wanted = "raw output" if options.output_format == "raw" else "--separate-io-regions"
            raise Unsupported(
                f"{wanted} allows no operator on the CPU, but {step.node.origin} cannot run on the NPU",
                str(step.node.refusal),
                help=step.node.refusal.limit.remedy,
            )


def _schedule(
    source: Source, target: Target, options: Options
) -> tuple[tuple[Levels, ...], list[CompiledSubgraph], bytes]:
    """Each called subgraph gets a part of the arena to itself, above the main one's, so it is clear of its callers."""
    model = source.model
    traits = partial(host_traits, model)
    pool, taken, alignment = Pool(), 0, options.cpu_tensor_alignment
    levels: dict[int, Levels] = {}
    for index in _running(model, source.callees):
        usual = source.subgraphs[index]
        scheduler = Scheduler(usual.kernels, partial(_lean_kernels, source, index), target, options, traits, pool)
        own = options
        if index and not target.system.dedicated_sram and options.sram_bytes is not None:
            own = options._replace(sram_bytes=None, optimise="Size")
        scheduled = choose_schedule(scheduler, target.system, own, taken + (alignment - 16) * bool(taken))
        program, pool = scheduled.program, scheduled.pool
        if options.whole_front and not index:
            program = replace(program, front=scheduler.front())
        if index:
            taken += round_up(program.arena_bytes, alignment)
        payloads = payloads_of(scheduled.words, target, options, program.fast_scratch_bytes)
        lowered = next(form for form in chain([usual], source.lean(index)) if form.kernels is scheduled.kernels)
        levels[index] = Levels(*lowered, program, scheduled.streams, payloads)

    plans = [CompiledSubgraph((), {}, 0)] * len(model.subgraphs)
    top = 0
    for index, each in sorted(levels.items()):
        base = round_up(top, alignment)
        plans[index] = link(model.subgraphs[index], each, base)
        top = base + each.program.arena_bytes
    plans[0] = plans[0]._replace(scratch_bytes=top)
    if options.output_format == "raw" and not plans[0].operators:
        main = model.subgraphs[0]
        (idle,) = payloads_of([STOP], target, options, 0)
        plans[0] = plans[0]._replace(operators=[NpuOperator(idle, main.inputs, ())])
    return tuple(each for _, each in sorted(levels.items())), plans, pool.to_bytes()


def _lean_kernels(source: Source, index: int) -> Iterator[Kernels]:
    return (form.kernels for form in source.lean(index))


def _running(model: Model, callees: Mapping[tuple[int, int], tuple[int, ...]]) -> list[int]:
    """The subgraphs that can still run, the main one last."""
    reached = {0, *(signature.subgraph for signature in model.signatures)}
    for index in reversed(call_order(model)):
        if index in reached:
            reached.update(callee for (caller, _), called in callees.items() if caller == index for callee in called)
    return sorted(reached, reverse=True)
