import html
import json
import re
import shutil
import subprocess

import pytest

import carina
from carina.cli.main import main
from carina.report.html import render_html
from carina.report.html.arena import arena_chart
from carina.report.html.timeline import timeline_chart
from carina.report.model import Activity, Allocation, Report
from tests.support.tflite_builder import Net

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

HOSTILE = "</title></script><script>window.ran=1</script><img src=x onerror='window.ran=1'>\"*/ {{7*7}} \x1b[2J\udc80"
WATCH = "<script>errors = []; addEventListener('error', (event) => errors.push(`${event.message}`), true)</script>"
HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const column = (n) => all("#operators tbody tr:not([hidden])").map((row) => row.cells[n].textContent);
const sort = (name) => all("#operators th button").find((button) => button.textContent == name).click();
"""


def small_model():
    net = Net(0)
    x = net.conv(net.conv(net.input((1, 24, 24, 8)), 32), 16, stride=2)
    return net.build(net.dequantize(net.softmax(net.dense(net.reshape(x, (1, 2304)), 10))))


@pytest.fixture(scope="module")
def report():
    return carina.compile(small_model(), "ethos-u55-128", whole_front=True).report


def in_browser(page, script, folder):
    """What the script returns in the loaded page. No host name resolves, and the page must log nothing."""
    answer = f"(() => {{{HELPERS}{script}}})()"
    driver = f"<script>document.documentElement.textContent = JSON.stringify([{answer}, errors])</script>"
    path = folder / "page.html"
    path.write_text(page.replace("<head>", f"<head>{WATCH}", 1) + driver, encoding="utf-8")
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--enable-logging=stderr",
    ]
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={folder / 'profile'}",
        "--window-size=1200,900",
    ]
    run = subprocess.run([CHROMIUM, *flags, "--dump-dom", path.as_uri()], capture_output=True, text=True, timeout=120)
    assert "CONSOLE" not in run.stderr
    result, errors = json.loads(html.unescape(re.search(r"<html[^>]*>(.*)</html>", run.stdout, re.DOTALL)[1]))
    assert errors == []
    return result


@needs_chromium
def test_the_page_draws_and_sorts(report, tmp_path):
    script = """
        const drawn = ["#timeline .layer", "#map-arena .box", "#front .curve", "#front .build"].map(
            (selector) => all(selector).some((shape) => shape.getBoundingClientRect().width > 5));
        const first = column(4);
        sort("Cycles");
        const reversed = column(4);
        sort("Kind");
        const kinds = column(1);
        sort("#");
        all(".stretch rect")[0].dispatchEvent(new MouseEvent("click", {bubbles: true}));
        const chosen = all(".chosen").map((row) => row.id);
        const fetched = performance.getEntriesByType("resource").length;
        return {drawn, first, reversed, kinds, places: column(0), chosen, fetched, cpu: all("#cpu")[0].innerText};
    """
    found = in_browser(render_html(report), script, tmp_path)
    cycles = [f"{n:,}" for n in sorted(operator.cycles for operator in report.operators)]
    assert found["drawn"] == [True] * 4
    assert (found["first"], found["reversed"]) == (cycles[::-1], cycles)
    assert found["kinds"] == sorted(operator.kind for operator in report.operators)
    assert found["places"] == [str(operator.position) for operator in report.operators]
    assert (found["chosen"][0], found["fetched"]) == ("operator-0", 0)
    [on_cpu] = report.cpu_operators
    assert all(text in found["cpu"] for text in (on_cpu.reason, on_cpu.remedy, f"{on_cpu.cycles:,}"))


@needs_chromium
def test_hostile_names_stay_text(report, tmp_path):
    words = dict.fromkeys(("name", "kind", "reason", "remedy"), HOSTILE)
    page = render_html(
        report._replace(
            **dict.fromkeys(("name", "system_config", "memory_mode"), HOSTILE),
            **dict.fromkeys(("warnings", "advice", "assumptions"), (HOSTILE,)),
            operators=tuple(operator._replace(**words) for operator in report.operators),
            allocations=tuple(allocation._replace(name=HOSTILE) for allocation in report.allocations),
        )
    )
    script = 'return [window.ran ?? 0, all("img").length, all("h1")[0].textContent, all("td.name")[0].title]'
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\udc80", "\\udc80")
    assert in_browser(page, script, tmp_path) == [0, 0, shown, shown]
    assert "\x1b" not in page


def huge(report, jobs=50_000, operators=5_000):
    costly = report.operators[0]
    return report._replace(
        cycles=100 * jobs,
        cpu_cycles=0,
        operators=tuple(costly._replace(position=n, cycles=n) for n in range(operators)),
        timeline=tuple(
            Activity("npu", 100 * n, 100 * n + 80, n * operators // jobs, "CONV", "MACs" if n % 4 else "memory")
            for n in range(jobs)
        ),
        allocations=tuple(
            Allocation(f"t{n}", "feature map", "arena", n * 977 % 9000, 500, 100 * n, 100 * n + 180)
            for n in range(jobs)
        ),
    )


@needs_chromium
def test_a_huge_model_gives_a_page_that_shows_little_at_once(report, tmp_path):
    script = """
        const shapes = all("svg *").length, top = column(0);
        sort("#");
        const sorted = column(0);
        all("#show-all")[0].click();
        return [shapes, top.length, top[0], sorted[0], column(0).length];
    """
    shapes, *table = in_browser(render_html(huge(report)), script, tmp_path)
    assert shapes < 5000
    assert table == [200, "4999", "0", 5000]


def test_the_timeline_keeps_each_share_of_the_time(report):
    chart = timeline_chart(huge(report))
    assert chart.shares == pytest.approx({"MACs": 0.6, "weights": 0, "output stage": 0, "memory": 0.2})
    assert sum(stretch.width for stretch in chart.stretches) == 1000


def test_the_peak_counts_shared_bytes_once_and_prefetches_not_at_all(report):
    steps = tuple(Activity("npu", 100 * n, 100 * n + 100, n, "CONV", "MACs") for n in range(3))
    allocations = (
        Allocation("a", "input", "arena", 0, 600, 0, 100),
        Allocation("over a", "feature map", "arena", 100, 600, 0, 200),
        Allocation("b", "output", "arena", 700, 200, 100, 300),
        Allocation("w", "prefetch", "arena", 1000, 4000, 200, 300),
    )
    peak = arena_chart(report._replace(timeline=steps, allocations=allocations), "arena").peak
    assert (peak.operator.position, peak.size_bytes) == (1, 800)
    assert peak.holdings == [("over a", "feature map", 600), ("b", "output", 200)]


def test_a_stored_report_gives_the_same_page(report):
    assert render_html(Report.from_json(report.to_json())) == render_html(report)


@pytest.mark.parametrize("build", [lambda net, x: net.dequantize(x), lambda net, x: net.reshape(x, (2, 4))])
def test_a_model_that_gives_the_npu_nothing_to_do(build):
    net = Net(0)
    report = carina.compile(net.build(build(net, net.input((1, 8)))), whole_front=True).report
    assert report.operators[0].kind in render_html(report)


def test_the_command_writes_the_page_with_both_memories(tmp_path):
    (source := tmp_path / "small.tflite").write_bytes(small_model())
    flags = ["--accelerator-config", "ethos-u65-256", "--config", "Arm/vela.ini", "--output-dir", str(tmp_path)]
    flags += ["--system-config", "Ethos_U65_High_End", "--memory-mode", "Dedicated_Sram"]
    assert main([str(source), *flags, "--report", str(tmp_path / "page.html")]) == 0
    pictures = re.findall(r'<svg id="([^"]+)"', (tmp_path / "page.html").read_text(encoding="utf-8"))
    assert pictures == ["timeline", "map-cache", "map-arena", "front"]
