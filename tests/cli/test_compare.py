import pickle
from concurrent.futures import Executor, Future

import pytest

import carina
from carina.comparison import Comparison
from carina.targets.accelerators import ACCELERATORS
from tests.support import small_models


class Remote(Executor):
    """As on a cluster, work and results cross as pickles."""

    def submit(self, *call):
        function, *arguments = pickle.loads(pickle.dumps(call))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        return future


def test_the_table_has_every_npu_with_its_clock_and_memories(carina_command):
    status, out, err = carina_command("compare", "model.tflite")
    assert (status, err) == (0, "")
    assert [line.split()[0] for line in out.splitlines() if line.startswith("ethos")] == list(ACCELERATORS)
    assert "A: Ethos_U55_High_End_Embedded, Shared_Sram: 500 MHz, constants in Off-chip Flash, arena in SRAM" in out


def test_each_row_is_what_a_compile_gives():
    data = small_models.classifier()
    comparison = carina.compare(
        data, ["ethos-u55-32", "ethos-u55-128"], sram=["fastest", "least", 64], executor=Remote()
    )
    for build, options in zip(comparison.builds[3:5], ({}, {"optimise": "Size"})):
        report = carina.compile(data, "ethos-u55-128", **options).report
        assert (build.cycles, build.sram_bytes, build.flash_bytes) == (
            report.cycles,
            report.sram_bytes,
            report.flash_bytes,
        )
    assert [build.error is not None for build in comparison.builds] == [False, False, True] * 2
    assert comparison == carina.compare(data, ["ethos-u55-32", "ethos-u55-128"], sram=["fastest", "least", 64])


def test_json_and_a_budget_that_nothing_meets(carina_command):
    flags = ["compare", "model.tflite", "--accelerator-config=ethos-u55-64,ethos-u55-128", "--sram=64"]
    status, out, _ = carina_command(*flags)
    assert status == 1 and out.count("fails") == 2
    status, out, _ = carina_command(*flags, "--sram=1M", "--json")
    assert status == 0 and [build.budget for build in Comparison.from_json(out).builds] == ["64", "1048576"] * 2


def test_a_compiled_model_is_refused():
    with pytest.raises(carina.CarinaError, match="already compiled"):
        carina.compare(carina.compile(small_models.classifier()))
