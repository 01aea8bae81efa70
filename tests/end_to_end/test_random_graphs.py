"""Random graphs at random configurations and SRAM budgets. `pytest -m exhaustive` on this file runs 7,000."""

from random import Random

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from carina.errors import OverBudget
from carina.formats.tflite import read_model
from tests.support.compiled import MEMORY_MODES, U55_AND_U65, U85, Case
from tests.support.random_graphs import random_model

BATCH = 100
# Left on the CPU, these give TFLite Micro's results on the host too.
IGNORABLE = ("ADD", "MUL", "RESHAPE", "CONV_2D", "CONCATENATION", "TRANSPOSE", "READ_VARIABLE", "SVDF", "SOFTMAX")


def random_setup(random, data, accelerators):
    accelerator = random.choice(accelerators)
    modes = MEMORY_MODES[:2] if "u55" in accelerator else MEMORY_MODES
    options = {"accelerator": accelerator, "memory_mode": random.choice(modes)}
    kinds = [operator.kind for operator in read_model(data).subgraphs[0].operators if operator.kind in IGNORABLE]
    if kinds and random.randint(0, 9) == 9:
        options["ignore_ops"] = random.choice(kinds)
    return options, random.choice([None, None, 0.0, random.randint(0, 100) / 100])


def check_within_budget(case, options, share):
    """`share` places the budget between the least SRAM that works and what the fastest schedule takes."""
    if share is None:
        case.check(**options)
        return
    if options["memory_mode"] == "Dedicated_Sram":
        case.check(**options, arena_cache_size=int(share * 40_000))
        return
    least = case.check(**options, optimise="Size").compilation.arena_bytes
    if share:
        most = case.compile(**options, verify=False).compilation.arena_bytes
        budget = least + int(share * max(0, most - least))
        try:
            assert case.check(**options, sram=max(1, budget)).compilation.arena_bytes <= budget
        except OverBudget as error:
            raise AssertionError(f"{least} bytes are enough, yet {budget} are refused") from error


def check_random_graph(random, accelerators):
    data = random_model(random)
    check_within_budget(Case(data), *random_setup(random, data, accelerators))


@pytest.mark.parametrize("accelerators", [U55_AND_U65, U85], ids=["u55", "u85"])
@settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(random=strategies.randoms(use_true_random=False))
def test_random_graphs_are_exact(accelerators, random):
    check_random_graph(random, accelerators)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("accelerators", "first"),
    [pytest.param(U55_AND_U65, first, id=f"u55-{first}") for first in range(0, 5000, BATCH)]
    + [pytest.param(U85, first, id=f"u85-{first}") for first in range(5000, 7000, BATCH)],
)
def test_thousands_of_random_graphs(accelerators, first):
    for seed in range(first, first + BATCH):
        try:
            check_random_graph(Random(seed), accelerators)
        except Exception as error:
            error.add_note(f"the graph is random_model(Random({seed}))")
            raise
