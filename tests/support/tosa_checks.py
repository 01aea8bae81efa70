"""Compiles a TOSA graph, runs the file on the simulator, and compares with the reference model."""

from functools import cache

import numpy as np

from carina.compiler.options import Options
from carina.compiler.pipeline import compile_model
from carina.graph.evaluate import Evaluator
from carina.graph.verify import verify_graph
from carina.importers.tosa import RULES
from carina.runtime.interpreter import Interpreter
from carina.targets.configs import load_target
from tests.support.tosa_reference import assert_same, reference_outputs

TARGETS = {
    "u55": ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("ethos-u65-256", "Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": ("ethos-u85-256", "Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
}
PRODUCTS = tuple(TARGETS)
OPERATORS = sorted(name.lower() for name in (*RULES, "CONST"))


@cache
def target_for(product):
    return load_target(*TARGETS[product], config_files=["Arm/vela.ini"])


def compiled(data, product="u55", **options):
    return compile_model(data, target_for(product), Options(**options))


def _like(inputs, tensors):
    return [np.asarray(array).astype(tensor.dtype).reshape(tensor.shape) for array, tensor in zip(inputs, tensors)]


def evaluated(graph, inputs):
    verify_graph(graph)
    results = Evaluator(graph).run(dict(zip(graph.inputs, _like(inputs, graph.inputs))))
    return [results[value] for value in graph.outputs]


def simulated(file, inputs):
    interpreter = Interpreter(file)
    return interpreter.run(*_like(inputs, interpreter.inputs))


def assert_compiles_exactly(data, inputs, product="u55", **options):
    compilation = compiled(data, product, **options)
    assert_same(simulated(compilation.data, inputs), reference_outputs(data, inputs))
    return compilation
