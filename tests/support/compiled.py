"""Compiles a model, and holds the written file to the oracle and the referee."""

import tempfile
from pathlib import Path

import carina
from carina.formats.tflite import ETHOS_U, read_model
from tests.support.oracle import Oracle, assert_equal_outputs
from tests.support.referee import referee
from tests.support.shared import SHARED
from tests.support.tflm_npu import run_in_tflm

U55_AND_U65 = ("ethos-u55-32", "ethos-u55-64", "ethos-u55-128", "ethos-u55-256", "ethos-u65-256", "ethos-u65-512")
U85 = ("ethos-u85-128", "ethos-u85-256", "ethos-u85-512", "ethos-u85-1024", "ethos-u85-2048")
MEMORY_MODES = ("Shared_Sram", "Sram_Only", "Dedicated_Sram")
SYSTEM_CONFIGS = {
    "ethos-u55": "Ethos_U55_High_End_Embedded",
    "ethos-u65": "Ethos_U65_High_End",
    "ethos-u85": "Ethos_U85_SYS_DRAM_Mid",
}


def system_config_of(accelerator, memory_mode):
    """Dedicated SRAM needs DRAM beside it, which the U55's usual system lacks."""
    family = accelerator[:9]
    return SYSTEM_CONFIGS["ethos-u65" if (family, memory_mode) == ("ethos-u55", "Dedicated_Sram") else family]


class Case:
    """A model, and the oracle's outputs for successive invocations: random, all-minimum, all-maximum and smooth."""

    def __init__(self, data, invocations=None):
        oracle = Oracle(data)
        self.data, self.invocations = oracle.data, invocations or oracle.samples()
        self.expected = [oracle.run(inputs) for inputs in self.invocations]

    def compile(self, accelerator="ethos-u55-128", memory_mode="Shared_Sram", **options):
        system = system_config_of(accelerator, memory_mode)
        return carina.compile(self.data, accelerator, system_config=system, memory_mode=memory_mode, **options)

    def check(self, accelerator="ethos-u55-128", memory_mode="Shared_Sram", in_tflm=False, **options):
        """Returns the compiled model. It runs on our Interpreter or, with `in_tflm`, inside TFLite Micro."""
        compiled = self.compile(accelerator, memory_mode, **options)
        if in_tflm:
            found = run_in_tflm(compiled.data, self.invocations)
        else:
            interpreter = carina.Interpreter(compiled)
            found = (interpreter.run(*inputs) for inputs in self.invocations)
        for number, (outputs, expected) in enumerate(zip(found, self.expected, strict=True)):
            assert_equal_outputs(outputs, expected, f"invocation {number}")
        if SHARED.is_dir():
            faults = referee_faults(compiled.data, system_config_of(accelerator, memory_mode), memory_mode)
            assert not faults, faults
        return compiled


def referee_faults(data, system_config, memory_mode):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(data)
        return referee().score(path, system_config, memory_mode)["faults"]


def cpu_operators(compiled):
    """The kind of each operator that is left in the compiled file, in order."""
    subgraphs = read_model(compiled.data).subgraphs
    return [operator.kind for each in subgraphs for operator in each.operators if operator.kind != ETHOS_U]
