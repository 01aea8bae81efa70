"""The drop-in runs in processes of its own, since the tests' environment holds the real Vela under the same name."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import carina
from tests.support import small_models
from tests.support.tosa_builder import Tosa

COMPAT = Path(__file__).resolve().parents[2] / "compat"


@pytest.fixture
def python(tmp_path):
    (tmp_path / "model.tflite").write_bytes(small_models.classifier())

    def run(*words):
        environment = {**os.environ, "PYTHONPATH": str(COMPAT), "CARINA_TRACEBACK": ""}
        return subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_the_command(python, tmp_path):
    done = python("-m", "ethosu.vela", "model.tflite", "--accelerator-config", "ethos-u55-64")
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "output/model_vela.tflite").read_bytes() == carina.compile(
        small_models.classifier(), "ethos-u55-64"
    ).data
    assert python("-m", "ethosu.vela", "--version").stdout == "5.2.0\n"
    done = python("-m", "ethosu.vela", "missing.tflite")
    assert done.returncode == 1 and done.stderr.startswith("error[file]")


CLIENT = """
import contextlib, io, pathlib, sys
import numpy as np
from ethosu.vela import vela
from ethosu.vela.architecture_features import Accelerator
from ethosu.vela.errors import VelaError

limit, results = sys.getrecursionlimit(), []
for model in ("out.tosa", "model.tflite", "out.tosa"):
    with contextlib.redirect_stdout(io.StringIO()) as log:
        assert vela.main([
            "--verbose-operators", "--verbose-cycle-estimate", "--accelerator-config=ethos-u55-128",
            "--config=Arm/vela.ini", "--output-format=raw", "--system-config=Ethos_U55_High_End_Embedded",
            "--memory-mode=Shared_Sram", "--output-dir=o", model,
        ]) == 0
    assert "Total SRAM used" in log.getvalue()
    results.append(pathlib.Path("o", model.split(".")[0] + "_vela.npz").read_bytes())
assert results[0] == results[2] and sys.getrecursionlimit() == limit
assert np.load("o/out_vela.npz", allow_pickle=False)["input_shape"].tolist() == [[1, 1, 1, 1, 2, 5]]
for arguments, raised in ((["missing.tosa"], VelaError), (["--wrong"], SystemExit)):
    with contextlib.suppress(raised), contextlib.redirect_stderr(io.StringIO()):
        vela.main(arguments)
        sys.exit("it did not raise")
assert Accelerator("ethos-u85-256") is Accelerator.Ethos_U85_256
converted = vela.convert_bytes(bytearray(pathlib.Path("model.tflite").read_bytes()))
assert isinstance(converted, memoryview) and converted == pathlib.Path(vela.convert("model.tflite")).read_bytes()
"""


def test_the_calls_that_clients_make(python, tmp_path):
    graph = Tosa()
    (tmp_path / "out.tosa").write_bytes(graph.build(graph.clamp(graph.input((2, 5)), -3, 3)))
    done = python("-c", CLIENT)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    report = carina.inspect(tmp_path / "output/model_vela.tflite").report
    assert (report.accelerator, report.memory_mode) == ("ethos-u65-256", "Dedicated_Sram_384KB")
