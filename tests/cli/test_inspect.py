import re
from pathlib import Path

import pytest

import carina
from carina.inspection import Inspection
from tests.support import small_models
from tests.support.referee import referee
from tests.support.shared import model_paths, needs_shared
from tests.support.tosa_builder import Tosa


def test_a_source_shows_its_tensors_and_a_trial_compile(carina_command):
    out = carina_command("inspect", "model.tflite", "--accelerator-config=ethos-u55-64").out
    assert re.search(r"Input 0 +image +int8 +1x12x12x3 +scale 0\.\d+, zero point -?\d+", out)
    assert "not compiled" in out and "1 CONV_2D" in out and "If compiled: model on ethos-u55-64" in out
    assert not Path("output").exists()


@pytest.mark.parametrize("output_format", ["tflite", "raw"])
@pytest.mark.parametrize(
    ("accelerator", "system", "mode"),
    [
        ("ethos-u55-32", "Ethos_U55_Deep_Embedded", "Sram_Only"),
        ("ethos-u65-512", "Ethos_U65_Mid_End", "Dedicated_Sram"),
    ],
)
def test_a_compiled_file_gives_the_figures_of_its_compile(accelerator, system, mode, output_format):
    options = {"system_config": system, "memory_mode": mode, "output_format": output_format}
    compiled = carina.compile(small_models.classifier(), accelerator, **options)
    found = carina.inspect(compiled.data)
    assert found.accelerator == accelerator and found.report.warnings == ()
    for field in (
        "system_config",
        "memory_mode",
        "cycles",
        "sram_bytes",
        "arena_bytes",
        "flash_bytes",
        "inputs",
        "outputs",
    ):
        assert getattr(found.report, field) == getattr(compiled.report, field), field


def test_cpu_operators_json_and_disassembly(carina_command):
    carina.compile(small_models.two_segments()).save("c.tflite")
    found = Inspection.from_json(carina_command("inspect", "c.tflite", "--json").out)
    assert found == carina.inspect("c.tflite")
    assert [each.kind for each in found.report.cpu_operators] == ["DEQUANTIZE", "L2_NORMALIZATION", "QUANTIZE"]
    out = carina_command("inspect", "c.tflite", "--disassemble").out
    assert out.count("bytes for ethos-u55-256") == 2 and out.count("  STOP") == 2 and "  CONV" in out


def test_a_tosa_graph():
    graph = Tosa()
    found = carina.inspect(graph.build(graph.clamp(graph.input((2, 5)), -3, 3)))
    assert (found.container, found.operator_counts, found.inputs[0].shape) == ("tosa", (("CLAMP", 1),), (2, 5))
    assert found.report.cycles > 0


def test_the_wrong_accelerator_is_refused():
    with pytest.raises(carina.CarinaError, match="compiled for ethos-u55-256, not for ethos-u55-64"):
        carina.inspect(carina.compile(small_models.classifier()), "ethos-u55-64")


@needs_shared
@pytest.mark.parametrize("path", model_paths("compiled"), ids=lambda path: path.stem)
def test_vendors_files_agree_with_their_names_and_the_referee(path):
    found = carina.inspect(path)
    assert found.accelerator == "ethos-{}-{}".format(*re.search(r"_(u\d5)_(\d+)_vela", path.name).groups())
    score = referee().score(path, found.report.system_config, found.report.memory_mode)
    assert not found.report.fast_scratch_bytes or "Dedicated" in found.report.memory_mode
    assert found.report.cycles == pytest.approx(score["npu_cycles"], rel=0.03)
    assert found.report.sram_bytes == pytest.approx(score["sram_bytes"], abs=16)
