from pathlib import Path
from typing import NamedTuple

import pytest

from carina.cli.main import main
from tests.support import small_models


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def carina_command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds model.tflite."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CARINA_TRACEBACK", raising=False)
    Path("model.tflite").write_bytes(small_models.classifier())

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run
