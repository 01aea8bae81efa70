import random

import pytest

from carina.formats.compiled import read_compiled
from carina.program.arithmetic import Operation
from carina.program.commands import CONSTANTS, FAST_SCRATCH, SCRATCH, Job, Span, Stream, Transfer, Wait
from carina.program.sync import synchronise
from carina.simulator.timeline import INVOKE_CYCLES, play
from carina.targets.configs import load_target
from tests.support.jobs import dense, job_of, random_job
from tests.support.referee import TARGETS, referee, referee_playback
from tests.support.shared import MODELS, model_paths, needs_shared
from tests.support.vela import vela_output

A = load_target(*TARGETS["A"])
BUFFER = Span(SCRATCH, 1 << 20, 4096)
FETCH = Transfer(Span(CONSTANTS, 0, 4096), BUFFER)


def blocked(job, target=A):
    return job._replace(block=target.npu.best_block(job, target.system)[0])


def conv(shape, input_channels, weights):
    source = dense((*shape[:2], input_channels), bricks=True)
    return blocked(job_of(Operation.CONV, source, dense(shape, 1 << 19, bricks=True), weights=(weights,)))


def played(*commands):
    return play(Stream(commands, (1,) * (len(commands) + 1)), A)


def test_a_transfer_runs_at_the_pace_of_flash():
    timeline = played(FETCH)
    first_word = 64 + 4
    assert timeline.entries[0].start == first_word + 64
    assert timeline.cycles == pytest.approx(first_word + 64 + 4096 + 32 + INVOKE_CYCLES)
    assert (timeline.read_bytes, timeline.written_bytes) == ((0, 4096 + 8), (4096, 0))


def test_a_transfer_hides_behind_an_independent_job():
    job = conv((32, 32, 32), 32, Span(SCRATCH, 1 << 21, 1024))
    assert played(job).cycles < played(FETCH, job).cycles < played(job).cycles + 200


def test_leaving_out_a_wait_gains_nothing():
    job = conv((8, 8, 64), 64, BUFFER)
    right, wrong = played(FETCH, Wait(True, 0), job), played(FETCH, job)
    assert (right.missing_waits, wrong.missing_waits) == (0, 1)
    assert wrong.cycles == pytest.approx(right.cycles, abs=8)
    assert right.entries[1].end - right.entries[1].start > 4096


@pytest.mark.parametrize(
    ("job", "bound"),
    [
        (conv((16, 16, 64), 256, BUFFER), "MACs"),
        (conv((1, 1, 64), 256, BUFFER), "weights"),
        (conv((16, 16, 64), 16, BUFFER._replace(size_bytes=1024)), "output stage"),
        (conv((4, 4, 64), 256, Span(CONSTANTS, 0, 16384)), "memory"),
    ],
)
def test_what_bounds_a_job(job, bound):
    assert A.npu.cost(job, A.system).bound == bound


def random_program(rng, target):
    """Jobs and transfers crowded into a small arena, so that many conflict."""
    commands, regions = [], [SCRATCH, SCRATCH, FAST_SCRATCH] if target.system.dedicated_sram else [SCRATCH]
    for _ in range(60):
        job = random_job(rng, sides=(1, 2, 5, 12, 14), depths=(3, 16, 24, 48, 80))
        maps = {
            name: source._replace(address=rng.choice([0, 0, 2048, 8192]), region=rng.choice(regions))
            for name in ("input", "input2", "output")
            if (source := getattr(job, name))
        }
        job = job._replace(**maps)
        if job.weights and job.weights[0].region == SCRATCH:
            commands.append(Transfer(job.weights[0]._replace(region=CONSTANTS), job.weights[0]))
        if job.table:
            commands.append(Transfer(Span(CONSTANTS, 0, 256), job.table))
        if rng.random() < 0.2:
            commands.append(Transfer(Span(SCRATCH, rng.choice([0, 2048]), 512), Span(SCRATCH, 8192, 512)))
        commands.append(blocked(job, target))
    return synchronise(commands, target.npu)


@needs_shared
@pytest.mark.parametrize(
    "names",
    [
        *(TARGETS[key] for key in "ABCD"),
        *((f"ethos-u85-{macs}", "Ethos_U85_SYS_DRAM_High", "Dedicated_Sram") for macs in (128, 512, 1024, 2048)),
        ("ethos-u55-32", "Ethos_U55_Deep_Embedded", "Shared_Sram"),
        ("ethos-u55-64", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
        ("ethos-u65-512", "Ethos_U65_High_End", "Shared_Sram"),
    ],
    ids="-".join,
)
def test_the_referee_agrees_on_random_programs_and_finds_no_fault(names):
    target, rng = load_target(*names), random.Random(names[0])
    for _ in range(5):
        commands = random_program(rng, target)
        words, counts = target.npu.encode(commands)
        ours, theirs = play(Stream(tuple(commands), counts), target), referee_playback(words, target)
        assert (ours.missing_waits, theirs.missing_waits, theirs.unsafe_blockdeps) == (0, 0, 0)
        costed = [(command, entry.cost) for command, entry in zip(commands, ours.entries) if entry.cost]
        for (command, cost), expected in zip(costed, (job.cost for job in theirs.jobs), strict=True):
            assert (cost.compute, cost.first_fetch, cost.drain, cost.read_latency, sum(cost.ports)) == pytest.approx(
                (expected.compute, expected.first_fetch, expected.drain, expected.read_latency, expected.port.total())
            ), command
            assert not isinstance(command, Job) or (cost.blocks, cost.block_jobs) == (expected.blocks, expected.jobs)
        assert ours.cycles == pytest.approx(theirs.cycles, rel=1e-3)
        assert sum(ours.read_bytes) == theirs.read.total()
        assert sum(ours.written_bytes) == theirs.written.total()


def assert_matches_the_referee(path, key, optimise):
    accelerator, system, mode = TARGETS[key]
    target, compiled = load_target(*TARGETS[key]), vela_output(path, accelerator, system, mode, optimise)
    calls = read_compiled(compiled.read_bytes()).calls.values()
    cycles = sum(play(target.npu.decode(call.payload.words), target).cycles for call in calls)
    assert cycles == pytest.approx(referee().score(compiled, system, mode)["npu_cycles"], rel=1e-3)


@needs_shared
@pytest.mark.parametrize("key", TARGETS)
@pytest.mark.parametrize(("name", "optimise"), [("resnet8_cifar_int8", "Size"), ("rnnoise_int8", "Performance")])
def test_velas_files_take_as_long_as_the_referee_says(name, key, optimise):
    assert_matches_the_referee(MODELS / "real" / f"{name}.tflite", key, optimise)


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("optimise", ["Performance", "Size"])
@pytest.mark.parametrize("key", TARGETS)
@pytest.mark.parametrize(
    "path", [path for path in model_paths("real") if not path.stem.endswith("_float")], ids=lambda path: path.stem
)
def test_the_whole_corpus_takes_as_long_as_the_referee_says(path, key, optimise):
    assert_matches_the_referee(path, key, optimise)
