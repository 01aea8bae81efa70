"""Our link to silicon: Vela's output must run exactly and without hazard, and must not once it is damaged."""

import pytest

import carina
from carina.errors import VerificationFailed
from carina.formats.compiled import read_compiled
from carina.formats.payload import write_payload
from carina.formats.tflite_writer import write_model
from carina.program.commands import Job, Wait
from carina.runtime.verify import Verifier
from carina.targets.family import npu_for
from tests.support.compiled import SYSTEM_CONFIGS
from tests.support.oracle import Oracle, assert_equal_outputs
from tests.support.shared import MODELS, model_paths, needs_shared
from tests.support.vela import vela_output

pytestmark = needs_shared

BUILDS = [
    ("ethos-u55-32", "Shared_Sram", "Size"),
    ("ethos-u55-64", "Sram_Only", "Performance"),
    ("ethos-u55-128", "Shared_Sram", "Performance"),
    ("ethos-u55-256", "Shared_Sram", "Size"),
    ("ethos-u65-256", "Dedicated_Sram_384KB", "Performance"),
    ("ethos-u65-512", "Dedicated_Sram_384KB", "Performance"),
    ("ethos-u85-128", "Shared_Sram", "Size"),
    ("ethos-u85-256", "Shared_Sram", "Performance"),
    ("ethos-u85-512", "Sram_Only", "Size"),
    ("ethos-u85-1024", "Shared_Sram", "Performance"),
    ("ethos-u85-2048", "Dedicated_Sram_384KB", "Performance"),
]
QUICK = "resnet8_cifar_int8", "rnnoise_int8", "speaker_id_int16x8", "vww_mobilenet_v1_96_int8"
LEFT_OUT = "mnist_lstm_float", "hello_world_float"  # Nothing in them is quantised.


def built(name, accelerator, memory_mode, optimise):
    path = MODELS / "real" / f"{name}.tflite"
    return path, vela_output(path, accelerator, SYSTEM_CONFIGS[accelerator[:9]], memory_mode, optimise).read_bytes()


def corpus():
    for number, build in enumerate(BUILDS):
        for name in (path.stem for path in model_paths("real") if path.stem not in LEFT_OUT):
            marks = [] if name == QUICK[number % len(QUICK)] else [pytest.mark.exhaustive]
            yield pytest.param(name, build, id=f"{name}-{build[0]}", marks=marks)


@pytest.mark.parametrize(("name", "build"), list(corpus()))
def test_velas_output_is_exact_and_free_of_hazards(name, build):
    source, compiled = built(name, *build)
    assert Verifier(source, compiled).hazards() == ([], [])
    oracle, interpreter = Oracle(source), carina.Interpreter(compiled)
    for inputs in oracle.samples(kinds=("random", "smooth")):
        assert_equal_outputs(interpreter.run(inputs), oracle.run(inputs))


@pytest.mark.parametrize("path", model_paths("compiled"), ids=lambda path: path.stem)
def test_vendors_files_are_free_of_hazards(path):
    assert Verifier(path, path).hazards() == ([], [])


def rewritten(compiled, change):
    """The file with its one stream changed, and encoded by us."""
    file = read_compiled(compiled)
    (call,), (main,) = file.calls.values(), file.model.subgraphs
    npu = npu_for(file.accelerator)
    words, _ = npu.encode(change(list(npu.decode(call.payload.words).commands)))
    payload, tensors, number = (
        write_payload(call.payload._replace(words=words)),
        list(main.tensors),
        main.operators[0].inputs[0],
    )
    tensors[number] = tensors[number]._replace(stored=memoryview(payload), data=None, shape=(len(payload),))
    return write_model(file.model._replace(subgraphs=(main._replace(tensors=tuple(tensors)),)))


def without_a_wait(commands):
    commands.remove(next(each for each in commands if isinstance(each, Wait)))
    return commands


def changing(wanted, change):
    """Changes the first job that is wanted, but for the very first."""

    def apply(commands):
        jobs = [index for index, each in enumerate(commands) if isinstance(each, Job)]
        index = next(index for index in jobs[1:] if wanted(commands[index]))
        return [*commands[:index], change(commands[index]), *commands[index + 1 :]]

    return apply


def with_field(part, name, change):
    return lambda job: job._replace(
        **{part: getattr(job, part)._replace(**{name: change(getattr(getattr(job, part), name))})}
    )


DAMAGE = {
    "dropped wait": (without_a_wait, "needs DMA_WAIT"),
    "raised BLOCKDEP": (
        changing(lambda job: job.shape[:2] == (1, 1) and not job.blockdep, lambda job: job._replace(blockdep=3)),
        "BLOCKDEP is 3",
    ),
    "moved address": (changing(lambda job: job.weights, with_field("input", "address", lambda at: at + 16)), "differs"),
    "changed scale": (
        changing(lambda job: job.arithmetic.shift > 20, with_field("arithmetic", "shift", lambda n: n + 1)),
        "differs",
    ),
    "oversized block": (
        changing(lambda job: job.weights, lambda job: job._replace(block=job.block._replace(rows=32, columns=64))),
        "needs",
    ),
}


@pytest.mark.parametrize("build", [BUILDS[2], BUILDS[7]], ids=lambda build: build[0])
@pytest.mark.parametrize("damage", [None, *DAMAGE])
def test_damage_to_velas_stream_fails_verify(build, damage):
    source, compiled = built(QUICK[0], *build)
    inputs = Oracle(source).samples(kinds=("random", "smooth"))
    if damage is None:
        assert carina.verify(source, rewritten(compiled, list), inputs).streams == 1
        return
    change, message = DAMAGE[damage]
    with pytest.raises(VerificationFailed, match=message):
        carina.verify(source, rewritten(compiled, change), inputs)
