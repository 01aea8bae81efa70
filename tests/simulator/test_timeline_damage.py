"""`inspect` plays anyone's stream before any rule is checked, so the timeline must survive any that decodes."""

import math
import random

import numpy as np
import pytest

from carina.errors import InvalidStream
from carina.program.commands import CONSTANTS, SCRATCH, Span, Transfer
from carina.simulator.timeline import play
from carina.targets.configs import load_target
from tests.support.jobs import random_job


def play_damaged(accelerator, count):
    target, rng, played = load_target(accelerator), random.Random(accelerator), 0
    for _ in range(count // 20):
        jobs = [random_job(rng) for _ in range(4)]
        jobs = [job._replace(block=target.npu.best_block(job, target.system)[0], blockdep=3) for job in jobs]
        jobs = [job._replace(output=job.output._replace(address=0)) for job in jobs]
        words = target.npu.encode([*jobs, Transfer(Span(CONSTANTS, 0, 64), Span(SCRATCH, 0, 64))])[0]
        for _ in range(20):
            halves = np.frombuffer(words, np.uint16).copy()
            for at in rng.sample(range(1, len(halves), 2), rng.choice([1, 3, 8])):
                halves[at] = rng.choice([0, 1, 0x7FFF, 0xFFFF, rng.randrange(64), halves[at] ^ 1 << rng.randrange(16)])
            try:
                stream = target.npu.decode(halves.tobytes())
            except InvalidStream:
                continue
            assert math.isfinite(play(stream, target).cycles)
            played += 1
    assert played > count // 10


@pytest.mark.parametrize("accelerator", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-256"])
@pytest.mark.parametrize("count", [400, pytest.param(40_000, marks=pytest.mark.exhaustive)])
def test_a_damaged_stream_is_refused_or_played(accelerator, count):
    play_damaged(accelerator, count)
