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


@pytest.mark.parametrize(("kind", "types"), [("BATCH_MATMUL", ["int8", "int8"]), ("SOFTMAX", ["int16"])])
def test_a_result_of_the_wrong_type_never_reaches_a_kernel_that_would_overrun_it(kind, types):
    net = Net()
    data = net.build(net.op(kind, [net.input((1, 15, 15), each) for each in types], dtype="uint8"))
    with pytest.raises(carina.CarinaError, match=f"cannot turn {types[0]} into uint8"):
        carina.Interpreter(data)
