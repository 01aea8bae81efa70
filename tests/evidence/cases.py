"""Small models of every operator, with inputs and the reference's outputs, and Vela's build of them."""

import contextlib
import io
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

from ethosu.vela import vela

import carina
from tests.support.oracle import Oracle
from tests.support.random_graphs import one_layer, random_model
from tests.support.random_layers import LAYERS
from tests.support.shared import model_paths
from tests.support.tosa_checks import OPERATORS, simulated
from tests.support.tosa_reference import generated_cases, run_reference


class Case(NamedTuple):
    name: str  # With the suffix of its format.
    data: bytes
    is_exact: Callable[[bytes], bool]  # Whether a compiled file gives the reference's outputs.


def tflite_case(name, data):
    def is_exact(compiled):
        oracle, interpreter = Oracle(data), carina.Interpreter(compiled)
        runs = oracle.samples(kinds=("random", "smooth"))
        return all(_same(interpreter.run(inputs), oracle.run(inputs)) for inputs in runs)

    return Case(f"{name}.tflite", data, is_exact)


def tosa_case(name, net, *outputs, most=None):
    data, inputs = net.build(*outputs), net.sample(most=most)

    def is_exact(compiled):
        status, expected = run_reference(data, inputs)
        return status == "TOSA_VALID" and _same(simulated(compiled, inputs), expected)

    return Case(f"{name}.tosa", data, is_exact)


def _same(found, expected):
    return all(
        ours.astype(theirs.dtype).tobytes() == theirs.tobytes() for ours, theirs in zip(found, expected, strict=True)
    )


def layer_cases(seeds):
    for name, (_, types, _) in LAYERS.items():
        for dtype in types:
            for seed in seeds:
                yield tflite_case(f"{name}-{dtype}-{seed}".lower(), one_layer(name, dtype, seed))


def graph_cases(seeds):
    return (tflite_case(f"graph-{seed}", random_model(Random(seed))) for seed in seeds)


def shared_cases(folder):
    return (tflite_case(path.stem, path.read_bytes()) for path in model_paths(folder))


def tosa_cases(most_of_each):
    for operator in OPERATORS:
        cases = list(generated_cases(operator))
        for case in Random(operator).sample(cases, min(len(cases), most_of_each)):
            yield Case(
                f"{case.name}.tosa",
                case.data,
                lambda compiled, case=case: _same(simulated(compiled, case.inputs), case.expected()),
            )


def compile_with_vela(case, accelerator, *flags):
    """None if Vela fails. It runs in a fork, which is far quicker than a new interpreter and contains a crash."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model" + Path(case.name).suffix)
        source.write_bytes(case.data)
        arguments = [str(source), "--accelerator-config", accelerator, "--output-dir", folder, *flags]
        process = multiprocessing.get_context("fork").Process(target=_run_quietly, args=(arguments,))
        process.start()
        process.join(60)
        process.kill()
        output = Path(folder, "model_vela.tflite")
        return output.read_bytes() if process.exitcode == 0 and output.exists() else None


def _run_quietly(arguments):
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    with contextlib.redirect_stdout(io.StringIO()):
        os._exit(vela.main(arguments) or 0)
