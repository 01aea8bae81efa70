from random import Random

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from tests.robustness.mutation import MUTATIONS, exercise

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
