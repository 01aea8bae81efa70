import json

import pytest

import carina
from carina.formats.sizes import format_size
from carina.report.model import REPORT_VERSION, Report
from tests.support import small_models
from tests.support.referee import referee
from tests.support.shared import needs_shared
from tests.support.tflite_builder import Net


@pytest.fixture(scope="module")
def compiled():
    return carina.compile(small_models.two_segments(), "ethos-u55-128", whole_front=True)


def test_the_operators_cycles_add_up_and_cpu_time_is_never_zero(compiled):
    report = compiled.report
    assert [each.on_npu for each in report.operators] == [True, False, False, False, True, True]
    assert sum(each.cycles for each in report.operators) == pytest.approx(report.total_cycles, abs=3)
    assert all(each.cycles > 0 and each.reason and each.remedy for each in report.cpu_operators)
    assert report.latency_seconds == (report.cycles + report.cpu_cycles) / 500e6
    assert [each.macs for each in report.operators if each.kind == "CONV_2D"] == [64 * 8 * 36, 64 * 8 * 72]


def test_the_timeline_and_the_memory_map_lie_within_the_totals(compiled):
    report = compiled.report
    assert all(0 <= bar.start <= bar.end <= report.total_cycles for bar in report.timeline)
    assert max(each.address + each.size_bytes for each in report.allocations) == pytest.approx(
        report.sram_bytes, abs=16
    )
    assert 0 < max(each.sram_bytes for each in report.operators) <= report.sram_bytes


@needs_shared
def test_the_figures_are_the_referees(compiled, tmp_path):
    compiled.save(tmp_path / "m.tflite")
    report = compiled.report
    score = referee().score(tmp_path / "m.tflite", report.system_config, report.memory_mode)
    assert report.cycles == pytest.approx(score["npu_cycles"], rel=0.03)
    assert (report.sram_bytes, report.flash_bytes) == (score["sram_bytes"], score["file_bytes"])
    assert report.constant_bytes + report.command_bytes == score["flash_bytes"]


def test_advice_on_sram_gives_the_figures_of_real_builds():
    net = Net()
    data = net.build(net.conv(net.conv(net.conv(net.input((1, 24, 24, 8)), 64), 64), 8))
    fast, small = (carina.compile(data, optimise=aim, whole_front=True).report for aim in ("Performance", "Size"))
    saved, extra = 1 - fast.cycles / small.cycles, format_size(fast.sram_bytes - small.sram_bytes)
    assert small.advice[0].startswith(f"{extra} more SRAM saves {saved:.0%}")
    assert fast.advice[0].startswith(f"--optimise Size needs {format_size(small.sram_bytes)}")


def test_json_opens_whole(compiled):
    assert Report.from_json(compiled.report.to_json()) == compiled.report


def test_json_without_optional_fields_opens_and_a_later_version_does_not(compiled):
    fields = {
        key: value for key, value in json.loads(compiled.report.to_json()).items() if key not in Report._field_defaults
    }
    assert Report.from_json(json.dumps(fields)).operators == compiled.report.operators
    with pytest.raises(carina.CarinaError, match="upgrade"):
        Report.from_json(json.dumps({**fields, "version": REPORT_VERSION + 1}))
    with pytest.raises(carina.CarinaError, match="not a carina-report"):
        Report.from_json("[1, 2]")


def test_the_library_prints_nothing_and_keeps_no_state(capfd):
    models = [small_models.classifier(), small_models.recurrent(), small_models.classifier()]
    first, _, again = (carina.compile(model) for model in models)
    assert (first.data, first.report) == (again.data, again.report)
    assert capfd.readouterr() == ("", "")
