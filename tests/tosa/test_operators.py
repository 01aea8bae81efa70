"""Arm's generated single-operator cases. `benchmarks/tosa_operators.py` counts the outcomes of them all."""

import pytest

from carina.errors import InvalidModel, Unsupported
from carina.importers.tosa import import_tosa
from tests.support.tosa_checks import OPERATORS, PRODUCTS, compiled, evaluated, simulated
from tests.support.tosa_reference import assert_same, generated_cases, needs_reference

pytestmark = needs_reference

# The generator takes a while, so every run makes only these.
QUICK = {"argmax", "arithmetic_right_shift", "cast", "greater", "matmul", "mul", "resize", "select", "table"}
EACH = [pytest.param(name, marks=() if name in QUICK else pytest.mark.exhaustive) for name in OPERATORS]


def may_be_refused(case, product):
    """Only the U85 has 48-bit results, run-time indices and division."""
    return product != "u85" and ("i48" in case.name or case.name.startswith(("gather", "scatter", "intdiv")))


@pytest.mark.parametrize("operator", EACH)
def test_valid_cases_are_exact(operator):
    cases = list(generated_cases(operator))
    assert cases
    for case in cases:
        expected = case.expected()
        for product in PRODUCTS:
            try:
                assert_same(evaluated(import_tosa(case.data), case.inputs), expected, case.name)
                assert_same(simulated(compiled(case.data, product).data, case.inputs), expected, case.name)
            except Unsupported as error:
                assert may_be_refused(case, product), f"{case.name}: {error}"


@pytest.mark.parametrize("operator", [each for each in EACH if each.values[0] not in ("const", "identity")])
def test_invalid_cases_are_refused(operator):
    cases = list(generated_cases(operator, "negative"))
    assert cases
    for case in cases:
        try:
            graph = import_tosa(case.data)
        except (InvalidModel, Unsupported):
            continue
        # More than six axes break only the limit of level 8K, which Carina does not have.
        assert "WrongRank" in case.name and len(graph.inputs[0].shape) > 6, case.name
