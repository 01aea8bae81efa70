"""What --sram, --arena-cache-size and --optimise promise. Every compile here also checks itself."""

import re
from random import Random

import pytest

import carina
from carina.errors import OverBudget
from carina.runtime.samples import sample
from tests.support.image_networks import image_network
from tests.support.oracle import Oracle, assert_equal_outputs
from tests.support.shared import MODELS, needs_shared
from tests.support.tflite_builder import Net

U55 = "ethos-u55-128"
SMALL_PARTS = ["ethos-u55-32", "ethos-u55-64", U55, "ethos-u55-256", "ethos-u65-256", "ethos-u65-512", "ethos-u85-256"]


def sweep(model, accelerator, points):
    """Compiles at budgets from the least to past the default's, and checks each against the oracle."""
    options = {"memory_mode": "Shared_Sram"}
    least = carina.compile(model, accelerator, optimise="Size", **options).report.sram_bytes
    usual = carina.compile(model, accelerator, **options).report.sram_bytes
    oracle = Oracle(model)
    inputs = oracle.samples()[0]
    expected = oracle.run(inputs)
    random, cycles = Random(least), []
    for budget in [least, *sorted(random.randint(least, max(least, usual) * 9 // 8) for _ in range(points))]:
        compiled = carina.compile(model, accelerator, sram=budget, **options)
        assert compiled.report.sram_bytes <= budget
        assert_equal_outputs(carina.Interpreter(compiled).run(*inputs), expected, f"at {budget} bytes")
        cycles.append(compiled.report.cycles)
    assert cycles == sorted(cycles, reverse=True)


@pytest.mark.parametrize("seed", range(14))
def test_every_budget_is_kept_with_the_same_outputs_and_more_is_never_slower(seed):
    sweep(image_network(seed), SMALL_PARTS[seed % len(SMALL_PARTS)], 3)


@pytest.mark.parametrize("seed", [2, 6, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(7, 40))])
def test_more_dedicated_sram_is_never_slower(seed):
    model, random = image_network(seed), Random(seed)
    budgets = sorted(int(2 ** random.uniform(6, 17)) for _ in range(4))
    reports = [carina.compile(model, "ethos-u65-256", sram=budget).report for budget in budgets]
    assert all(report.sram_bytes <= budget for report, budget in zip(reports, budgets))
    cycles = [report.cycles for report in reports]
    assert cycles == sorted(cycles, reverse=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(14, 200))
def test_budgets_on_many_networks(seed):
    sweep(image_network(seed), SMALL_PARTS[seed % len(SMALL_PARTS)], 8)


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["kws_dscnn", "kws_cnn_s", "resnet8_cifar", "vww_mobilenet_v1_96", "mnist_lstm"])
def test_budgets_on_real_networks(name):
    sweep((MODELS / "real" / f"{name}_int8.tflite").read_bytes(), U55, 40)


def test_a_budget_that_is_too_small_names_the_peak_and_the_least_that_works():
    model = image_network(3)
    with pytest.raises(OverBudget, match=r"peak: operator \d+") as raised:
        carina.compile(model, U55, sram=64)
    least = int(re.search(r"raise the budget to (\d+)", str(raised.value))[1])
    assert carina.compile(model, U55, sram=least).report.sram_bytes == least
    with pytest.raises(OverBudget):
        carina.compile(model, U55, sram=least - 1)


def test_a_shared_arena_over_its_target_is_a_warning():
    model = image_network(3)
    least = carina.compile(model, U55, optimise="Size").report.sram_bytes
    missed = carina.compile(model, U55, arena_cache_size=64)
    assert f"arena of {least} bytes exceeds the target of 64" in missed.compilation.warnings
    met = carina.compile(model, U55, arena_cache_size=least)
    assert met.report.sram_bytes == least and not met.compilation.warnings


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("limit", [0, 100, 3000, 20_000])
def test_a_dedicated_sram_is_a_hard_limit(seed, limit):
    model = image_network(seed)
    compiled = carina.compile(model, "ethos-u65-256", memory_mode="Dedicated_Sram", arena_cache_size=limit)
    assert compiled.compilation.fast_scratch_bytes <= limit
    inputs = sample(compiled.compilation.subgraphs[0].imported.inputs)
    assert_equal_outputs(carina.Interpreter(compiled).run(*inputs), Oracle(model).run(inputs))


def test_a_batched_lstm_goes_row_by_row_only_where_nothing_else_fits():
    net = Net()
    model = net.build(net.lstm(net.input((3, 6, 16)), 32))
    sweep(model, U55, 3)
    least = carina.compile(model, U55, optimise="Size").report
    roomier = carina.compile(model, U55, sram=least.sram_bytes * 3 // 2).report
    assert 2 * roomier.cycles < least.cycles
