import itertools
import random

import pytest

from carina.numerics.types import INT16, round_up
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import WEIGHTED, Accumulators, Move, Operation, Ratio, Resize
from carina.program.commands import ACCUMULATORS, SCRATCH, Block, Span
from carina.targets.u85 import timing
from carina.targets.u85.blocks import Buffers, block_limits, block_violations, microblocks
from carina.targets.u85.config import MICROBLOCKS
from tests.support.jobs import DRAM_SYSTEM, dense, job_of, random_job

SQUARE, FLAT, DEEP = MICROBLOCKS[256]
WINDOW = Window(Axis(3, 2, after=1), Axis(3, 2, after=1))
CONV = job_of(Operation.CONV, dense((64, 64, 64)), dense((32, 32, 24), 1 << 20), window=WINDOW)
POOL = job_of(Operation.MAX_POOL, dense((8, 40, 24)), dense((8, 40, 24), 1 << 20))
TURNED = POOL._replace(output=dense((8, 24, 40), 1 << 20, bricks=True), move=Move((0, 2, 1)))
HALVED = job_of(
    Operation.RESIZE_NEAREST, dense((8, 80, 16)), dense((4, 40, 16), 1 << 20), resize=Resize(*[Ratio(1, 2, 0)] * 2)
)
KEPT = POOL._replace(arithmetic=POOL.arithmetic._replace(accumulators=Accumulators.KEEP))


def block(*sides, microblock=SQUARE, **fields):
    return Block(*sides, microblock=microblock, **fields)


@pytest.mark.parametrize(
    ("job", "legal", "illegal", "fault"),
    [
        (CONV, block(2, 2, 16), block(2, 2, 16, microblock=DEEP), "microblock 1x2x16"),
        (POOL, block(2, 2, 16, microblock=DEEP), block(2, 2, 16), "microblock 2x2x8"),
        (CONV, block(3, 4, 16, microblock=FLAT), block(3, 4, 16), "3 rows"),
        (CONV, block(2, 2, 24), block(2, 2, 8), "8 channels"),
        (CONV, block(6, 8, 16), block(8, 8, 16), "18,496 bytes of the input buffer"),
        (CONV, block(8, 8, 64, part_kernel=True), block(8, 8, 80, part_kernel=True), "accumulator buffer"),
        (TURNED, block(1, 16, 32, microblock=DEEP), block(1, 8, 32, microblock=DEEP), "8 columns"),
        (HALVED, block(1, 8, 16), block(1, 9, 16), "9 columns"),
        (
            KEPT._replace(output=dense((2, 4, 16))),
            block(2, 4, 16, microblock=DEEP),
            block(1, 4, 16, microblock=DEEP),
            "one block",
        ),
    ],
)
def test_each_rule_on_both_sides(job, legal, illegal, fault):
    assert block_violations(job._replace(block=legal), 256) == []
    assert fault in "\n".join(block_violations(job._replace(block=illegal), 256))


def least_merit(job, macs):
    work, merits = timing.describe(job, macs, DRAM_SYSTEM), []
    for part_kernel in {False, job.operation is Operation.CONV}:
        for microblock in microblocks(job, macs, part_kernel):
            like = Block(0, 0, 0, part_kernel, microblock)
            work.traverse(timing.traversal(job, macs, like))
            buffers = Buffers(job, macs, like, overlapped=True)
            sides = [
                range(step, min(most, round_up(size, step)) + 1, step)
                for size, step, most in zip(job.shape, *block_limits(job, macs, microblock))
            ]
            merits += [work.merit(*size) for size in itertools.product(*sides) if buffers.fits(*size)]
    return min(merits)


@pytest.mark.parametrize("macs", MICROBLOCKS)
def test_the_search_is_legal_and_matches_brute_force(macs):
    rng = random.Random(macs)
    for _ in range(100):
        job = random_job(rng)
        found, cost = timing.best_block(job, macs, DRAM_SYSTEM)
        job = job._replace(block=found)
        assert block_violations(job, macs) == []
        assert cost == timing.cost(job, macs, DRAM_SYSTEM)
        work = timing.describe(job, macs, DRAM_SYSTEM)
        work.traverse(timing.traversal(job, macs, found))
        assert work.merit(*found[:3]) <= 1.01 * least_merit(job, macs), job
        if job.operation in WEIGHTED:
            stripe = job._replace(output=job.output._replace(shape=(1, *job.shape[1:])))
            assert timing.best_block(stripe, macs, DRAM_SYSTEM, same_weights=True)[0][2:] == found[2:]


@pytest.mark.parametrize("macs", MICROBLOCKS)
@pytest.mark.parametrize("job", [TURNED, HALVED, POOL._replace(move=Move(reverse=2))])
def test_moves_and_resizes_get_legal_blocks(job, macs):
    assert block_violations(job._replace(block=timing.best_block(job, macs, DRAM_SYSTEM)[0]), macs) == []


@pytest.mark.parametrize("macs", MICROBLOCKS)
def test_jobs_that_share_accumulators_agree_on_one_block(macs):
    unstored = dense((1, 5, 24), region=ACCUMULATORS)
    load = job_of(Operation.LOAD, dense((1, 5, 24), dtype=INT16), unstored)
    product = job_of(
        Operation.MATMUL, dense((1, 5, 70)), dense((1, 5, 24)), input2=dense((1, 24, 70)), arithmetic=KEPT.arithmetic
    )
    first, second = (timing.best_block(job, macs, DRAM_SYSTEM)[0] for job in (load, product))
    assert (first[:2], first.microblock) == (second[:2], second.microblock)
    assert (
        block_violations(load._replace(block=first), macs) + block_violations(product._replace(block=second), macs)
        == []
    )


def test_the_weight_format_is_kept_and_counts():
    weights = (Span(SCRATCH, 1 << 20, 1024),)
    layer = job_of(Operation.CONV, dense((1, 1, 256)), dense((1, 1, 64), 4096), weights=weights)
    system, cycles = DRAM_SYSTEM._replace(arena=DRAM_SYSTEM.cache), []
    for form in ({}, {"sparse": True}, {"fast_weights": True}):
        found, cost = timing.best_block(layer._replace(block=Block(1, 1, 1, **form)), 256, system)
        assert all(getattr(found, name) for name in form)
        cycles.append(cost.mac_cycles)
    assert cycles == pytest.approx([2048, 1024, 512])
