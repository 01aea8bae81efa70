"""Arm's TOSA reference model and test generator. Their pins clash with ours, so they live in `.venv/tosa`."""

import atexit
import json
import pickle
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

TOOLS = Path(__file__).resolve().parents[2] / ".venv/tosa"

needs_reference = pytest.mark.skipif(
    not (TOOLS / "bin/tosa_reference_model").exists(), reason="tosa-tools is not installed in .venv/tosa"
)


@cache
def _worker():
    command = [TOOLS / "bin/python", "-I", Path(__file__).with_name("tosa_worker.py")]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    atexit.register(worker.communicate)
    return worker


def run_reference(data, inputs):
    """The status, such as TOSA_VALID, and the outputs. The model ends its process on some invalid graphs."""
    worker = _worker()
    pickle.dump((data, [np.asarray(array, order="C") for array in inputs]), worker.stdin)
    worker.stdin.flush()
    try:
        return pickle.load(worker.stdout)
    except EOFError:
        _worker.cache_clear()
        return "TOSA_ERROR", []


def reference_outputs(data, inputs):
    status, outputs = run_reference(data, inputs)
    assert status == "TOSA_VALID"
    return outputs


def assert_same(found, expected, note=""):
    """TOSA's integers have no sign, so bits are compared."""
    assert len(found) == len(expected), note
    for ours, theirs in zip(found, expected):
        assert ours.size == theirs.size and (ours.shape == theirs.shape or ours.size == 1), note
        np.testing.assert_array_equal(ours.astype(theirs.dtype).ravel(), theirs.ravel(), err_msg=note)


class Case(NamedTuple):
    name: str
    data: bytes
    inputs: list
    description: Path

    def expected(self):
        if "i48" not in self.name and not self.name.endswith("_i4"):
            return reference_outputs(self.data, self.inputs)
        # The model's Python binding cannot pass 4- or 48-bit tensors, but its command can.
        files = [self.description.with_name(name) for name in json.loads(self.description.read_text())["ofm_file"]]
        if not files[0].exists():
            command = [
                *TOOLS.glob("lib/*/site-packages/tosa_tools/bin/tosa_reference_model"),
                "--test_desc",
                self.description,
            ]
            subprocess.run(command, capture_output=True, check=True)
        return [np.load(file) for file in files]


def generated_cases(pattern, test_type="positive"):
    """Arm's single-operator cases for the operators that match. They are made once, and kept beside the tools."""
    folder = TOOLS / "cases" / test_type / pattern
    if not (folder / "made").exists():
        options = (
            f"--filter ^{pattern}(_[0-9x]+)?$ --test-type {test_type} --tosa-version 1.0 --profile tosa-pro-int"
            " --extension tosa-ext-int16 tosa-ext-int4 tosa-ext-doubleround tosa-ext-controlflow"
            " --tensor-dim-range 1,9 --max-resize-output-dim 40 --no-special-tests"
        )
        # The generator itself fails on a few invalid cases, and those before them still serve.
        command = [TOOLS / "bin/tosa_verif_build_tests", "-o", folder, *options.split()]
        subprocess.run(command, capture_output=True, check=test_type == "positive")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "made").touch()
    for path in sorted(folder.glob("*/*/desc.json")):
        description = json.loads(path.read_text())
        files = [path.with_name(name) for name in description["ifm_file"]]
        inputs = [np.load(file) for file in files] if test_type == "positive" else []
        yield Case(path.parent.name, path.with_name(description["tosa_file"]).read_bytes(), inputs, path)
