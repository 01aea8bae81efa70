import re
from pathlib import Path

import carina
from carina.importers.tflite.call import RULES
from carina.report.operator_manual import operator_manual
from tests.support.shared import SHARED, needs_shared

MANUAL = Path(__file__).parents[2] / "docs" / "operators.md"


def test_the_manual_is_current():
    advice = "run: carina --supported-ops-report && mv SUPPORTED_OPS.md docs/operators.md"
    assert MANUAL.read_text() == operator_manual(), advice


def test_the_manual_has_every_limit_that_a_tflite_operator_can_break():
    sources = [path for path in Path(carina.__file__).parent.rglob("*.py") if "tosa" not in path.parts]
    names = {name for path in sources for name in re.findall(r'\bLimit\(\s*"([\w-]+)"', path.read_text())}
    assert len(names) > 20 and not {name for name in names if f"| `{name}` |" not in operator_manual()}


@needs_shared
def test_every_operator_that_vela_places_has_a_rule():
    table = (SHARED / "compatibility.md").read_text().partition("| Weighted |")[2].partition("| State |")[0]
    kinds = set(re.findall(r"\b[A-Z][A-Z_0-9]+\b", table))
    assert len(kinds) == 72 and kinds <= RULES.keys()
