"""Random chains of operations, run on the simulator against the Graph."""

import pytest

from tests.support.lowered import assert_lowers_exactly, refused_limits
from tests.support.random_operations import random_graph

ACCELERATORS = "ethos-u55-128", "ethos-u55-256", "ethos-u55-32", "ethos-u65-512", "ethos-u55-64"


def check_seeds(seeds):
    for seed in seeds:
        graph, accelerator = random_graph(seed), ACCELERATORS[seed % len(ACCELERATORS)]
        try:
            assert_lowers_exactly(graph, accelerator, smallest=seed % 3 == 0)
        except AssertionError:
            # The generator knows every limit but this one, which a large window over a long vector can pass.
            if refused_limits(graph, accelerator) != ["weight-sum"]:
                raise


@pytest.mark.parametrize("first", range(0, 800, 100))
def test_random_graphs_are_exact(first):
    check_seeds(range(first, first + 100))


@pytest.mark.exhaustive
@pytest.mark.parametrize("first", range(1000, 21000, 1000))
def test_many_random_graphs_are_exact(first):
    check_seeds(range(first, first + 1000))
