import errno
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import carina
from carina.formats import disk
from carina.formats.tflite import Model, Operator, Subgraph, plain_tensor
from carina.formats.tflite_writer import write_model
from carina.numerics.types import INT8
from tests.support import small_models
from tests.support.tflite_builder import Net

BAD_FILES = {
    "empty": b"",
    "truncated": small_models.classifier()[:1500],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "HTML": b"<!DOCTYPE html>\n<html></html>",
    "ONNX": b"\x08\x08\x12\x07pytorch\x1a\x032.1",
    "Keras": b"\x89HDF\r\n\x1a\n" + bytes(9),
    "zip archive": b"PK\x03\x04" + bytes(40),
    "no such file": None,
}
COMMANDS = [
    "bad",
    "compile bad",
    "verify bad model.tflite",
    "verify model.tflite bad",
    "run bad",
    "inspect bad",
    "compare bad",
    "export bad",
]
CALLS = [
    carina.compile,
    carina.inspect,
    carina.compare,
    carina.export,
    carina.Interpreter,
    lambda bad: carina.verify(bad, small_models.classifier()),
    lambda bad: carina.verify(small_models.classifier(), bad),
]


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("named", BAD_FILES)
def test_a_bad_file_is_named_by_every_command_and_call(carina_command, named):
    if BAD_FILES[named] is not None:
        Path("bad").write_bytes(BAD_FILES[named])
    before = files()
    for command in COMMANDS:
        status, out, err = carina_command(*command.split())
        assert (status, out) == (1, ""), command
        assert named in err and "bad" in err and err.count("error[") == 1 and "internal" not in err, command
    for call in CALLS:
        with pytest.raises(carina.CarinaError, match=named):
            call("bad")
    assert files() == before


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "usage"),
        ("compile", 2, "give the model"),
        ("inspcet model.tflite", 2, "did you mean inspect"),
        ("model.tflite --fast", 2, "unrecognized arguments: --fast"),
        ("model.tflite --accelerator-config ethos-u55", 2, "ethos-u55-128"),
        ("model.tflite --optimise speed", 2, "Performance"),
        ("model.tflite --sram lots", 2, "not a size"),
        ("model.tflite --sram 100", 1, "error[sram-budget]"),
        ("model.tflite --memory-mode Shared_Ram", 1, "did you mean Shared_Sram"),
        ("model.tflite --memory-mode Dedicated_Sram", 1, "needs Sram or Dram"),
        ("model.tflite --config none.ini", 1, "cannot read none.ini"),
        ("model.tflite --ignore-ops CONV2", 1, "did you mean CONV_2D"),
        ("model.tflite --cpu-tensor-alignment 24", 1, "power of two"),
        ("model.tflite --separate-io-regions --cop-format COP1", 1, "COP2"),
        ("model.tflite --output-dir model.tflite", 1, "cannot write"),
        ("model.tflite --report model.tflite", 1, "would write a page over"),
        (". --no-verify", 1, "is a directory"),
        ("export model.tflite", 1, "not compiled"),
        ("inspect model.tflite --disassemble", 1, "no command stream"),
        ("compare model.tflite --sram much", 1, "not a size"),
    ],
)
def test_a_wrong_command_line(carina_command, line, status, message):
    before = files()
    result = carina_command(*line.split())
    assert result.status == status and message in result.err
    assert files() == before


@pytest.mark.parametrize(
    "wrong", [{"optimise": "fast"}, {"sram": -1}, {"output_format": "c"}, {"accelerator": "npu"}, {"model": 5}]
)
def test_a_wrong_argument(wrong):
    with pytest.raises(carina.CarinaError):
        carina.compile(**{"model": small_models.classifier(), **wrong})


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1, "no space left"),
        (OSError(errno.EACCES, "Permission denied"), 1, "permission denied"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
    ids=["full disk", "read-only folder", "Ctrl-C"],
)
def test_a_failed_write_leaves_earlier_output_intact(carina_command, monkeypatch, failure, status, message):
    carina_command("model.tflite")
    before, opened = files(), []

    def failing_on_the_second_file(path, mode):
        file = open(path, mode)  # noqa: SIM115
        opened.extend([path] * (mode == "xb"))
        if len(opened) == 2:
            file.close()
            raise failure
        return file

    monkeypatch.setattr(disk, "open", failing_on_the_second_file, raising=False)
    result = carina_command("model.tflite", "--accelerator-config=ethos-u55-32")
    assert result.status == status and message in result.err
    assert files() == before


def in_a_process(*words, limit, most):
    return subprocess.run(
        [sys.executable, "-m", "carina", *words],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(limit, (most, most)),
    )


def test_a_disk_that_really_takes_no_more(carina_command):
    done = in_a_process("model.tflite", limit=resource.RLIMIT_FSIZE, most=1000)
    assert done.returncode == 1 and done.stderr.startswith("error[file]: cannot write output/model_vela.tflite")
    assert os.listdir("output") == []


def test_a_file_past_the_limit_is_refused_unread(carina_command):
    with open("huge.tflite", "wb") as file:
        file.truncate(2**31)
    done = in_a_process("huge.tflite", limit=resource.RLIMIT_AS, most=2**30)
    assert (done.returncode, done.stderr) == (
        1,
        "error[too-large]: huge.tflite has 2,147,483,648 bytes; the limit is 2,147,483,647\n",
    )


def test_too_many_operators_are_refused_from_their_count():
    tensors = (plain_tensor("x", (1,), INT8), plain_tensor("y", (1,), INT8))
    data = write_model(Model((Subgraph("", tensors, (0,), (0,), (Operator("ABS", (0,), ()),) * 777),)))
    assert data.count((777).to_bytes(4, "little")) == 1
    data = data.replace((777).to_bytes(4, "little"), (100_001).to_bytes(4, "little")) + bytes(400_004)
    with pytest.raises(carina.CarinaError, match="100,001 operators; the limit is 100,000"):
        carina.compile(data)


def test_an_arena_that_no_file_can_describe_is_refused():
    net = Net()
    data = net.build(net.op("SIN", [net.input((2**14, 2**14), "float32")]))
    with pytest.raises(carina.CarinaError, match="the arena has 2,147,483,648 bytes"):
        carina.compile(data, verify=False)


def test_an_lstm_too_long_for_one_stream_is_not_unrolled():
    net = Net()
    (lstm,) = carina.compile(net.build(net.lstm(net.input((1, 10**6, 4)), 4)), verify=False).report.cpu_operators
    assert "1,000,000 time steps" in lstm.reason


def test_a_closed_pipe_is_no_error_message(carina_command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "carina", "model.tflite"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b"" and Path("output/model_vela.tflite").exists()
