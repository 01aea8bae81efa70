"""Third-party models. The default run takes the small ones."""

import re

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import carina
from carina.formats.tflite import read_model
from carina.formats.tflite_writer import write_model
from carina.runtime.samples import sample
from tests.support import tosa_reference
from tests.support.oracle import LiteRT, Oracle, assert_equal_outputs
from tests.support.shared import MODELS, model_paths, needs_shared
from tests.support.vela import vela_output

pytestmark = needs_shared

VELA_TARGETS = [
    ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram", "Performance"),
    ("ethos-u85-256", "Ethos_U85_SYS_DRAM_Mid", "Shared_Sram", "Performance"),
]
SLOW = re.compile("deeplab|movenet|ssd|yolo|person|selfie|mobilenet_v2|face|seanet|superres|unet|wav2|fastest|kwt")


def cases(paths):
    return [pytest.param(p, id=p.stem, marks=[pytest.mark.exhaustive] * bool(SLOW.search(p.stem))) for p in paths]


def vectors(path):
    """A vendor's inputs and outputs for a compiled file, as bytes."""
    name = re.sub(r"_u\d\d_\d+_vela", "", path.stem)
    return [
        [p.read_bytes() for p in model_paths("compiled/vectors", f"{name}.{role}*")] for role in ("input", "output")
    ]


def delegated(data):
    return LiteRT(data, litert.OpResolverType.AUTO, experimental_delegates=[carina.delegate()])


@pytest.mark.parametrize("path", cases(model_paths("real") + model_paths("made") + model_paths("single-op")))
def test_source_models_equal_the_oracle(path):
    interpreter, oracle = carina.Interpreter(path), Oracle(path)
    is_float = path.stem.endswith("_float")
    reference = LiteRT(oracle.data) if is_float else oracle
    for inputs in oracle.samples():
        if is_float:
            np.testing.assert_allclose(interpreter.run(inputs)[0], reference.run(inputs)[0], atol=1e-5)
        else:
            assert_equal_outputs(interpreter.run(inputs), reference.run(inputs))


@pytest.mark.parametrize("path", cases(model_paths("compiled")))
def test_vendors_files_run_and_reproduce_their_vectors(path):
    data, (inputs, outputs) = path.read_bytes(), vectors(path)
    interpreter = carina.Interpreter(data)
    fed = [np.frombuffer(raw, t.dtype).reshape(t.shape) for raw, t in zip(inputs, interpreter.inputs)]
    found = interpreter.run(fed := fed or sample(interpreter.inputs))
    assert not outputs or [x.tobytes() for x in found] == outputs
    try:
        runner = delegated(data)
    except ValueError as error:
        # Some give the fast scratch an empty buffer, which LiteRT refuses before it consults any delegate.
        assert "invalidly specified in schema" in str(error)
        runner = delegated(write_model(read_model(data)))
    assert_equal_outputs(runner.run(fed), found)


@pytest.mark.parametrize("compiled", [False, True], ids=["source", "compiled"])
def test_the_delegate_runs_the_ssd_with_its_post_processing(compiled):
    oracle = Oracle(MODELS / "real/ssd_mobilenet_v3_320_int8.tflite")
    inputs = sample(oracle.inputs, "smooth")
    runner = delegated(carina.compile(oracle.data, verify=False).data if compiled else oracle.data)
    assert_equal_outputs(runner.run(inputs), oracle.run(inputs))


@pytest.mark.parametrize("target", VELA_TARGETS)
@pytest.mark.parametrize("name", ["real/wakeword_okay_nabu_streaming", "made/lstm_bidirectional_int8"])
def test_what_vela_leaves_unlisted_in_the_arena_survives(name, target):
    """It keeps variables there, reads them before their initialiser, and passes tensors between NPU operators."""
    oracle = Oracle(source := MODELS / f"{name}.tflite")
    compiled = vela_output(source, *target).read_bytes()
    assert carina.verify(source, compiled).streams
    runner = delegated(compiled)
    for inputs in oracle.samples():
        assert_equal_outputs(runner.run(inputs), oracle.run(inputs))


@tosa_reference.needs_reference
@pytest.mark.parametrize("path", cases(model_paths("tosa", "*.tosa")))
def test_tosa_models_equal_the_reference(path):
    interpreter = carina.Interpreter(path)
    inputs = sample(interpreter.inputs)
    tosa_reference.assert_same(interpreter.run(inputs), tosa_reference.reference_outputs(path.read_bytes(), inputs))
