import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ethosu.vela import vela

import carina
from carina.cli.compile_flags import LISTINGS, WITHOUT_EFFECT
from carina.formats.compiled import read_compiled
from carina.program.commands import Job
from carina.report.build import decode_calls
from tests.support import small_models
from tests.support.tflite_builder import Net

COMPILED = Path("output/model_vela.tflite")
SUMMARY = Path("output/model_summary_Ethos_U55_High_End_Embedded.csv")


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def tables(path):
    return {
        table.get("name"): list(csv.DictReader(table.text.strip().splitlines()))
        for table in ElementTree.parse(path).getroot()
    }


def test_the_defaults_write_velas_files_and_one_screen(carina_command):
    status, out, err = carina_command("model.tflite")
    assert (status, err) == (0, "")
    assert sorted(Path("output").iterdir()) == [SUMMARY, COMPILED]
    assert COMPILED.read_bytes() == carina.compile("model.tflite", "ethos-u55-256").data
    assert "verified" in out and len(out.splitlines()) <= 24 and max(map(len, out.splitlines())) <= 120


def test_the_lines_that_build_scripts_match(carina_command):
    out = carina_command("compile", "--verbose-cycle-estimate", "model.tflite").out
    report = carina.compile("model.tflite").report
    for pattern, expected in {
        r"Accelerator clock\s+(\d+) MHz": "500",
        r"Total SRAM used\s+([\d.]+) KiB": f"{report.sram_bytes / 1024:.2f}",
        r"Total Off-chip Flash used\s+([\d.]+) KiB": f"{report.constant_bytes / 1024:.2f}",
        r"CPU operators = (\d+) \(0.0%\)": "0",
        r"NPU operators = (\d+) \(100.0%\)": "6",
        r"Neural network macs\s+(\d+) MACs/batch": str(36 * 8 * 27 + 36 * 8 * 9 + 72 * 10),
        r"NPU cycles\s+(\d+) cycles/batch": str(report.cycles),
        r"Total cycles\s+(\d+) cycles/batch": str(report.cycles),
        r"Batch Inference time\s+[\d.]+ ms,\s+([\d.]+) inferences/s \(batch size 1\)": f"{5e8 / report.cycles:.2f}",
    }.items():
        assert re.findall(pattern, out) == [expected], pattern
    assert "DRAM used" not in out


@pytest.mark.parametrize(
    "target",
    [[], ["--memory-mode=Sram_Only"], ["--accelerator-config=ethos-u65-256"], ["--accelerator-config=ethos-u85-256"]],
    ids=["u55", "sram only", "u65", "u85"],
)
def test_the_tables_have_velas_columns_and_settings(carina_command, target):
    flags = ["model.tflite", "--verbose-performance", "--enable-debug-db", *target]
    vela.main([*flags, "--output-dir=vela"])
    assert carina_command(*flags).status == 0
    assert sorted(os.listdir("output")) == sorted(os.listdir("vela"))
    (name,) = (path.name for path in Path("vela").glob("*summary*"))
    (ours,), (theirs,) = rows(f"output/{name}"), rows(f"vela/{name}")
    assert list(ours) == list(theirs)
    for column in [*list(ours)[:13], "batch_size"]:
        if not column.endswith("bandwidth") or float(theirs[column.replace("bandwidth", "memory_used")]):
            assert ours[column] == theirs[column], column
    assert ours["total_original_weights"] == str(8 * 27 + 8 * 9 + 10 * 72)
    layers = rows("output/model_per-layer.csv")
    assert list(layers[0]) == list(rows("vela/model_per-layer.csv")[0])
    assert sum(int(row["Op Cycles"]) for row in layers) == pytest.approx(int(ours["cycles_total"]), abs=len(layers))
    for name, table in tables("output/model_debug.xml").items():
        assert set(table[0]) <= {*tables("vela/model_debug.xml")[name][0], "OnChipFlash_ac"}, name


def test_the_debug_database_leads_from_a_command_to_its_source(carina_command):
    carina_command("model.tflite", "--enable-debug-db")
    found = tables("output/model_debug.xml")
    words = read_compiled(COMPILED.read_bytes()).calls[0, 0].payload.words
    perf, source = ({row["id"]: row for row in found[name]} for name in ("perf", "source"))
    convolutions = [row for row in found["queue"] if words[int(row["offset"]) :][:2] == b"\x02\x00"]
    origins = [source[perf[row["scheduled_id"]]["source_id"]] for row in convolutions]
    assert [(row["operator"], row["ext_key"]) for row in (origins[0], origins[-1])] == [
        ("CONV_2D", "0"),
        ("FULLY_CONNECTED", "5"),
    ]


def test_every_flag_of_velas_is_known(carina_command):
    flags = set(re.findall(r'"(--[a-z][a-z0-9-]+)"', Path(vela.__file__).read_text()))
    assert len(flags) >= 50
    assert (
        not flags
        - set(re.findall(r"--[a-z0-9-]+", carina_command("compile", "--help").out))
        - {*WITHOUT_EFFECT, "--api-version"}
    )


@pytest.mark.parametrize(
    "line",
    [
        "--tensor-allocator HillClimb --cpu-tensor-alignment 16 --max-block-dependency 3 --optimise Performance "
        "--output-format tflite --debug-force-regor --enable-debug-db --config Arm/vela.ini --system-config "
        "internal-default --memory-mode internal-default",
        "--accel=ethos-u55-256 --opt Performance --recursion-limit 2000 --hillclimb-max-iterations 5 --timing",
        "--optimize performance --output-format=raw --output-format=tflite --force-symmetric-int-weights",
        "--verbose-all --show-cpu-operations --show-subgraph-io-summary --verbose-tensor-format",
    ],
)
def test_flags_that_change_nothing(carina_command, line):
    status, out, err = carina_command(*line.split(), "model.tflite")
    assert (status, err) == (0, "")
    assert COMPILED.read_bytes() == carina.compile("model.tflite").data
    assert re.findall(r"Warning: (\S+) has no effect", out) == [flag for flag in WITHOUT_EFFECT if flag in line.split()]


@pytest.mark.parametrize("flag", LISTINGS)
def test_each_listing_adds_lines(carina_command, flag):
    plain, listed = (carina_command("model.tflite", *flags).out for flags in ([], [flag]))
    assert listed.endswith(plain) and listed.count("\n") >= plain.count("\n") + 4


def test_ignored_operators_stay_on_the_cpu(carina_command):
    out = carina_command(
        "model.tflite", "--ignore-ops", "maxpool2d,ARGMAX", "--ignore-ops", "ADD", "--cpu-tensor-alignment=128"
    ).out
    file = read_compiled(COMPILED.read_bytes())
    operators = file.model.subgraphs[0].operators
    assert [operator.kind for operator in operators] == ["ethos-u", "ADD", "MAX_POOL_2D", "ethos-u"]
    assert {file.offsets[0][n] % 128 for operator in operators[1:3] for n in operator.inputs + operator.outputs} == {0}
    assert "CPU operators = 2" in out and "drop it from --ignore-ops" in out


def test_u85_features_can_be_switched_off(carina_command):
    net = Net()
    x = net.input((1, 1, 1, 256))
    weights = net.constant(net.random.integers(-1, 2, (256, 1, 1, 256)), "int8", 0.05)
    Path("model.tflite").write_bytes(net.build(net.binary("ADD", net.conv(x, 256, 1, filters=(weights, None)), x)))

    def features(*flags):
        carina_command("model.tflite", "--accelerator-config=ethos-u85-256", "--memory-mode=Sram_Only", *flags)
        (stream,) = decode_calls(read_compiled(COMPILED.read_bytes())).values()
        jobs = [command for command in stream.commands if isinstance(command, Job)]
        return any(job.followers for job in jobs), any(job.block.fast_weights for job in jobs)

    assert features() == (True, True)
    assert (features("--disable-chaining"), features("--disable-fwd")) == ((False, True), (True, False))


def test_integer_io_is_suggested_and_states_the_scales(carina_command):
    Path("model.tflite").write_bytes(small_models.float_edges())
    out = carina_command("model.tflite").out
    assert "--integer-io takes 2 float conversions" in out and re.search("roughly [1-9]", out)
    out = carina_command("model.tflite", "--integer-io").out
    assert "CPU operators = 0" in out and re.search(r"real_in +int8 +1x8x8x4 +scale 0\.\d+, zero point", out)


def test_json_is_all_of_standard_output_and_opens_again(carina_command):
    status, out, err = carina_command(
        "model.tflite", "--json", "--debug-force-regor", "--verbose-schedule", "--sram=1.5MiB"
    )
    assert status == 0 and "no effect" in err
    assert (json.loads(out)["version"], json.loads(out)["sram_budget_bytes"]) == (1, 3 * 2**19)
    assert carina.Report.from_json(out) == carina.compile("model.tflite", sram="1536K").report


def test_a_compiled_model_passes_through(carina_command):
    carina_command("model.tflite", "--accelerator-config=ethos-u55-64")
    status, out, _ = carina_command(COMPILED)
    assert status == 0 and "Warning: the model is already compiled for ethos-u55-64" in out
    assert Path("output/model_vela_vela.tflite").read_bytes() == COMPILED.read_bytes()


def test_awkward_paths(carina_command):
    Path("cfg").mkdir()
    Path("cfg/my.ini").write_text("[Memory_Mode.Mine]\ninherit=Memory_Mode.Sram_Only")
    Path("model.tflite").rename("mon modèle.v2.TFLITE")
    flags = ["--config", "cfg/my.ini", "--memory-mode", "Mine", "--optimise", "size", "--output-dir", "a b/é"]
    assert carina_command("mon modèle.v2.TFLITE", *flags).status == 0
    assert Path("a b/é/mon modèle.v2_vela.tflite").is_file()


def test_queries_need_no_model(carina_command):
    assert carina_command("--version").out == f"{carina.__version__}\n"
    assert carina_command("--list-config-files").out.splitlines()[1:] == ["Arm/vela.ini"]
    assert "   Memory_Mode.Shared_Sram" in carina_command("--list-configs", "Arm/vela.ini").out.splitlines()
    assert carina_command("--api-version").out.endswith("Version: 1.5\n")
    assert carina_command("--supported-ops-report").status == 0 and "CONV_2D" in Path("SUPPORTED_OPS.md").read_text()


def test_names_stay_text(carina_command):
    name = small_models.HOSTILE_NAME
    model = small_models.classifier(name).replace(b"t3\0", b"=3\0")
    path = Path(name.replace("/", "") + ".tflite")
    path.write_bytes(model)
    out = carina_command(
        path, "--verbose-all", "--enable-debug-db", "--show-cpu-operations", "--show-subgraph-io-summary"
    ).out
    out += (
        carina_command("inspect", path).out + carina_command("compare", path, "--accelerator-config=ethos-u55-32").out
    )
    assert "\x1b" not in out and "\x07" not in out and "\nTotal\\" not in out and r"\x1b[2J" in out
    (summary,), layers = (rows(next(Path("output").glob(pattern))) for pattern in ("*summary*", "*per-layer*"))
    assert summary["network"].startswith("'=1+1") and layers[0]["Name"] == "'=3"
    assert len(tables(next(Path("output").glob("*.xml")))["source"]) == 6


def test_the_process_loads_nothing_that_it_does_not_need(carina_command):
    command = [sys.executable, "-X", "importtime", "-m", "carina", "model.tflite", "--no-verify"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "carina.api" in loaded and "Total SRAM used" in done.stdout
    assert not loaded & {
        "rich",
        "jinja2",
        "ethosu",
        "json",
        "configparser",
        "carina.simulator.execute",
        "carina.runtime",
    }
