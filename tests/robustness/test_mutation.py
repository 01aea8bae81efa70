from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies

import carina
from carina.numerics.types import INT32
from carina.program.arithmetic import Operation
from carina.program.commands import SCRATCH, Stream
from carina.simulator.execute import Executable
from carina.targets.accelerators import ACCELERATORS
from carina.targets.family import npu_for
from tests.robustness.mutation import MUTATIONS, exercise
from tests.support.jobs import dense, job_of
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


def test_a_job_whose_input_cannot_fill_its_output_is_refused():
    job = job_of(Operation.LOAD, dense((3, 2, 8), dtype=INT32), dense((8, 2, 8), 1024, INT32))
    executable = Executable(Stream((job,), (1, 1)), npu_for(ACCELERATORS["ethos-u85-256"]), b"")
    with pytest.raises(carina.CarinaError, match=r"a result of \[3, 2, 8\], not of \[8, 2, 8\]"):
        executable.run({SCRATCH: np.zeros(4096, np.uint8)})
