"""Runs the fenced examples of the reference pages in order, as a reader would from the checkout."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from carina.cli.compile_flags import WITHOUT_EFFECT
from carina.cli.main import main
from carina.formats import limits

ROOT = Path(__file__).resolve().parents[2]
PAGES = ("api", "commands", "configuration", "firmware", "runtime")


def page(name):
    return (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    variables = {}
    blocks = re.findall(r"(?:`(\S+)`:\n\n)?^```(sh|python|ini)\n(.*?)^```", page(name), re.M | re.S)
    assert blocks
    for file, language, text in blocks:
        if language == "ini":
            Path(file).write_text(text)
        elif language == "python":
            exec(text, variables)
        else:
            for program, *words in map(shlex.split, text.splitlines()):
                assert (program, main(words)) == ("carina", 0), words


def test_the_flags_without_effect_are_listed():
    assert set(re.findall("`(--[a-z0-9-]+)`", page("migrating-from-vela").rpartition("\n\n")[2])) == set(WITHOUT_EFFECT)


def test_the_limits_are_stated():
    for count in (limits.MOST_OPERATORS, limits.MOST_TENSORS, limits.MOST_SUBGRAPHS, limits.MOST_DIMENSIONS):
        assert f" {count:,} " in page("limits")
