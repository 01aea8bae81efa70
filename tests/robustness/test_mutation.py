from random import Random

import pytest
from hypothesis import HealthCheck, given, settings, strategies

import carina
from tests.robustness.mutation import MUTATIONS, exercise
from tests.support.tflite_builder import Net

SWEEP_FILES = 100_000


@pytest.mark.parametrize("kind", MUTATIONS)
@settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(random=strategies.randoms(use_true_random=True))
def test_a_damaged_file_is_refused_clearly_or_works(kind, random):
    exercise(kind, MUTATIONS[kind](random))


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", MUTATIONS)
def test_many_damaged_files(kind):
    count = -(-SWEEP_FILES // len(MUTATIONS))
    accepted = sum(exercise(kind, MUTATIONS[kind](Random(seed))) for seed in range(count))
    assert 0 < accepted < count or kind in ("stream", "weights")


def test_a_product_of_the_wrong_type_never_reaches_a_kernel_that_would_overrun_it():
    net = Net()
    data = net.build(net.op("BATCH_MATMUL", [net.input((1, 35, 2)), net.input((1, 2, 15))], (1, 35, 15), "bool"))
    with pytest.raises(carina.CarinaError, match="cannot turn int8 into bool"):
        carina.Interpreter(data)
