from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import carina
from carina.compiler.control import frames, splicing
from carina.errors import InternalError, InvalidInput, InvalidModel, OverBudget, TooLarge, Unsupported
from carina.formats.compiled import read_compiled
from carina.graph import control
from carina.importers.tosa import import_tosa
from carina.program.arithmetic import Operation
from carina.program.commands import CONSTANTS, SCRATCH, Branch, Job, Transfer, Wait
from carina.report import listings
from carina.report.build import report_of_compilation
from carina.runtime import loops
from carina.simulator.hazards import find_hazards
from tests.support import tosa_control as graphs
from tests.support.tosa_builder import Tosa
from tests.support.tosa_checks import compiled, simulated
from tests.support.tosa_control import GRAPHS, less_one, positive, scalar, with_count
from tests.support.tosa_reference import assert_same, generated_cases, needs_reference, reference_outputs

U85 = "ethos-u85-256"
BUILDS = [
    {"memory_mode": "Sram_Only"},
    {"memory_mode": "Shared_Sram", "output_format": "raw"},
    {"memory_mode": "Dedicated_Sram"},
    {"memory_mode": "Shared_Sram", "optimise": "Size", "separate_io_regions": True, "cop_format": "COP2"},
]


def built(make, *arguments):
    net = Tosa()
    return net, net.build(*make(net, *arguments))


def compile_for_u85(data, accelerator=U85, memory_mode="Shared_Sram", **options):
    board = {"config": "Arm/vela.ini", "system_config": "Ethos_U85_SYS_DRAM_Mid", "memory_mode": memory_mode}
    return carina.compile(data, accelerator, **board, **options)


def assert_exact(net, data, *files):
    for count in (0, 1, 4):
        inputs = with_count(net, count, count)
        expected = reference_outputs(data, inputs)
        for file in (data, *files):
            assert_same(simulated(file, inputs), expected)


@needs_reference
@pytest.mark.parametrize("make", GRAPHS)
def test_source_and_every_build_equal_the_reference(make):
    net, data = built(make)
    models = [compile_for_u85(data, **build) for build in BUILDS]
    assert all(model.report.segments == 1 and model.report.branches and not model.report.cpu_cycles for model in models)
    assert_exact(net, data, *(model.data for model in models))
    assert carina.verify(data, models[0], [with_count(net, 2)]).unproven == ()


@needs_reference
@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(8, 300))]
)
def test_random_control_flow_equals_the_reference(seed):
    net, data = built(graphs.random_graph, seed)
    accelerator = f"ethos-u85-{128 << seed % 5}"
    assert_exact(net, data, compile_for_u85(data, accelerator, **BUILDS[seed % len(BUILDS)]).data)


@needs_reference
@pytest.mark.exhaustive
@pytest.mark.parametrize("operator", ["cond_if", "while_loop"])
def test_arms_cases(operator):
    valid, invalid = list(generated_cases(operator)), list(generated_cases(operator, "negative"))
    assert valid and invalid
    for case in valid:
        for file in (case.data, compiled(case.data, "u85").data):
            assert_same(simulated(file, case.inputs), case.expected(), case.name)
    for case in invalid:
        with pytest.raises((InvalidModel, Unsupported)):
            import_tosa(case.data)


@pytest.mark.parametrize("product", ["u55", "u65"])
@pytest.mark.parametrize(("make", "kind"), [(graphs.either_layer, "COND_IF"), (graphs.rotation, "WHILE_LOOP")])
def test_other_npus_refuse_by_name(make, kind, product):
    with pytest.raises(Unsupported, match=f"{kind}(.|\n)*only an Ethos-U85(.|\n)*unroll"):
        compiled(built(make)[1], product)


@pytest.mark.parametrize("condition", [0, 1])
def test_a_constant_condition_needs_no_branch(condition):
    net = Tosa()
    operands = [net.input([5])]
    results = net.cond_if(scalar(net, condition, "bool"), operands, lambda b, x: [b.clamp(x, 0, 1)], lambda b, x: [x])
    results = graphs.repeated(net, scalar(net, 0), results, lambda b, x: [graphs.table(b, x)])
    (found,) = simulated(compiled(net.build(*results), "u55").data, [np.arange(5)])
    assert found.tolist() == ([0, 1, 1, 1, 1] if condition else [0, 1, 2, 3, 4])


def test_a_turn_takes_one_branch_and_copies_nothing():
    compilation = compiled(built(graphs.recurrent_layers)[1], "u85")
    (stream,) = compilation.subgraphs[0].streams
    (back,) = (branch for branch in stream.branches if branch.target < branch.position)
    body = stream.commands[back.target : back.position]
    assert back.conditional and sum(branch.position > back.target for branch in stream.branches) == 1
    assert {job.operation.name for job in body if isinstance(job, Job) and job.shape != (1, 1, 1)} == {"CONV"}
    assert all(each.source.region == CONSTANTS for each in body if isinstance(each, Transfer))


def test_a_branch_with_work_in_flight_or_without_a_condition_is_a_hazard():
    compilation = compiled(built(graphs.rotation)[1], "u85")
    (stream,) = compilation.subgraphs[0].streams

    def hazards(**changes):
        sizes = {CONSTANTS: len(compilation.constants), SCRATCH: compilation.arena_bytes}
        return " ".join(map(str, find_hazards(stream._replace(**changes), compilation.target.npu, sizes, ())))

    assert not hazards()
    for transfers, name in enumerate(("KERNEL_WAIT", "DMA_WAIT")):
        loose = (Wait(transfers, 1) if each == Wait(transfers, 0) else each for each in stream.commands)
        assert f"the branch before it needs {name} 0" in hazards(commands=tuple(loose))
    assert "does not follow a job" in hazards(branches=(Branch(0, 0, True, 0), *stream.branches))


def test_sram_is_a_promise_and_more_of_it_reaches_the_body():
    net, data = built(graphs.recurrent_layers, (1, 32, 32, 32))
    least, usual = (compile_for_u85(data, optimise=aim).report for aim in ("Size", "Performance"))
    assert least.sram_bytes < usual.sram_bytes
    budgets = least.sram_bytes, (least.sram_bytes + usual.sram_bytes) // 2, 2 * usual.sram_bytes
    reports = [compile_for_u85(data, sram=budget).report for budget in budgets]
    assert all(report.sram_bytes <= budget for report, budget in zip(reports, budgets))
    assert reports[2].cycles <= min(reports[1].cycles, 1.01 * usual.cycles) and reports[2].cycles < reports[0].cycles
    with pytest.raises(OverBudget, match=f"needs {least.sram_bytes:,} bytes(.|\n)*WHILE_LOOP"):
        compile_for_u85(data, sram=least.sram_bytes - 16)


def test_reports_cover_the_regions_and_say_how_loops_count():
    data = built(graphs.nested)[1]
    compilation = compiled(data, "u85", whole_front=True)
    report = report_of_compilation("nested", compilation)
    assert sum(each.kind == "CONV2D" and each.subgraph > 0 and each.macs > 0 for each in report.operators) == 2
    assert sum(each.cycles for each in report.operators) == pytest.approx(report.cycles, abs=len(report.operators))
    assert not report.cpu_operators and not any(each.reason for each in report.operators)
    assert all(each.address + each.size_bytes <= report.arena_bytes for each in report.allocations)
    for each in (report, carina.inspect(compilation.data).report, carina.inspect(data, U85).report):
        assert "each loop's body once" in each.summary()
    assert carina.inspect(compilation.data).report.cycles == report.cycles
    for listing in (listings.disassembly(read_compiled(compilation.data)), listings.list_commands(compilation, report)):
        assert sum("BRANCH" in line for line in listing) == report.branches
    assert "".join(listings.list_graph(compilation, report)).count("= conv ") == 4


def endless(net):
    return net.while_loop([net.input([3])], lambda b, x: [scalar(b, 1, "bool")], lambda b, x: [graphs.table(b, x)])


def test_an_endless_loop_compiles_and_hangs_nothing(monkeypatch):
    monkeypatch.setattr(control, "MOST_TURNS", 500)
    monkeypatch.setattr(loops, "_TURNS_FOR_ALL", 500)
    data = built(endless)[1]
    file = compiled(data, "u85").data
    with pytest.raises(InvalidInput, match=r"WHILE_LOOP.*has not ended after 500 turns"):
        simulated(data, [np.zeros(3)])
    with pytest.raises(InvalidInput, match="give your own inputs"):
        carina.verify(data, file)
    assert "no self-test" in carina.export(file).warnings[0]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_generated_inputs_have_small_counts_and_whole_data(is_compiled):
    data = built(graphs.recurrent_layers)[1]
    for _, (count, x) in islice(carina.Interpreter(compiled(data, "u85").data if is_compiled else data).samples(), 3):
        assert count <= 100 and np.abs(x.astype(int)).max() > 100


def test_verify_finds_counts_that_end_and_sees_a_wrong_body():
    def counted_down(step):
        net = Tosa()
        count, x = net.input([], "int32"), net.input([4], "int32")
        return net.build(*graphs.repeated(net, count, [x], lambda b, x: [b.binary("ADD", x, scalar(b, [step]))]))

    file = compiled(counted_down(1), "u85").data
    assert carina.verify(counted_down(1), file).runs >= 5
    with pytest.raises(carina.CarinaError, match="differs from its source"):
        carina.verify(counted_down(2), file)


def test_the_self_check_sees_a_misplaced_workspace(monkeypatch):
    def on_its_operand(levels, separate_io, base=0, inputs=(), outputs=()):
        return frames.Frame(levels, separate_io, inputs[0].start if inputs else 0, inputs, outputs)

    monkeypatch.setattr(splicing, "Frame", on_its_operand)
    with pytest.raises(InternalError):
        compiled(built(graphs.either_layer)[1], "u85")


def test_the_self_check_sees_a_wrong_condition(monkeypatch):
    right = splicing._test_kernel
    monkeypatch.setattr(splicing, "_test_kernel", lambda origin: replace(right(origin), operation=Operation.XOR))
    with pytest.raises(InternalError, match="in the condition of operator"):
        compiled(built(graphs.nested)[1], "u85")


def _deep(net, x, levels):
    return graphs.repeated(net, scalar(net, 1), [x], lambda b, x: _deep(b, x, levels - 1)) if levels else [x]


def _doubling(net, levels):
    """Each region uses the one before it twice."""
    flag = net.input([], "bool")
    name, _ = net.region([flag], lambda b, x: [x])
    for _ in range(levels):
        name, _ = net.region([flag], lambda b, x, n=name: b.call("COND_IF", [x, x], [x], then_graph=n, else_graph=n))
    return net.call("COND_IF", [flag, flag], [flag], then_graph=name, else_graph=name)


def _calling(net, name):
    flag = net.input([], "bool")
    return net.call("COND_IF", [flag, flag], [flag], then_graph=name, else_graph=name)


def _same(b, *operands):
    return operands


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda net: _calling(net, "main"), InvalidModel, "'main' calls itself"),
        (lambda net: _calling(net, "lost"), InvalidModel, "'lost', which the file does not hold"),
        (lambda net: _deep(net, net.input([1]), 17), TooLarge, "17 levels of control flow"),
        (lambda net: _doubling(net, 14), TooLarge, "uses of regions"),
        (lambda net: net.cond_if(net.input([2], "bool"), [net.input([2])], _same, _same), InvalidModel, "one bool"),
        (lambda net: net.cond_if(net.input([]), [net.input([2])], _same, _same), InvalidModel, "one bool"),
        (
            lambda net: net.cond_if(net.input([], "bool"), [net.input([2])], _same, lambda b, x: [b.noise([3])]),
            InvalidModel,
            "else graph must give its outputs",
        ),
        (lambda net: net.while_loop([net.input([], "int32")], _same, _same), InvalidModel, "must give one bool"),
        (
            lambda net: net.while_loop([net.input([], "int32")], positive, lambda b, n: [n, less_one(b, n)]),
            InvalidModel,
            "body graph must give its outputs",
        ),
    ],
)
def test_bad_control_flow_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        import_tosa(built(make)[1])


def test_the_deepest_nesting_compiles():
    data = built(lambda net: _deep(net, net.input([2]), 16))[1]
    assert simulated(compiled(data, "u85").data, [np.array([3, 4])])[0].tolist() == [3, 4]
