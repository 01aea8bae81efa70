import itertools
import random

import pytest

from carina.numerics.types import round_up
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import WEIGHTED, Operation
from carina.program.commands import TABLES, Block, Span
from carina.targets.u55 import timing
from carina.targets.u55.config import CONFIGS
from carina.targets.u55.shram import Buffers, block_violations
from tests.support.jobs import DRAM_SYSTEM, FLASH_SYSTEM, dense, job_of, random_job

U55_32, U55_128 = CONFIGS["ethos-u55-32"], CONFIGS["ethos-u55-128"]
STRIDED = Window(Axis(3, 2, after=1), Axis(3, 2, after=1))
CONV = job_of(Operation.CONV, dense((16, 16, 8)), dense((8, 8, 24), 4096), window=STRIDED)
ADD = job_of(Operation.ADD, dense((8, 8, 32)), dense((8, 8, 32), 4096), input2=dense((8, 8, 32), 8192))


def test_banks_of_the_reference_example():
    assert Buffers(CONV, U55_128, True).block(6, 8, 24) == Block(6, 8, 24, True, (1, 2, 8), 6, 0, 6)


def test_two_inputs_split_the_input_banks():
    assert Buffers(ADD, U55_128, False).block(8, 8, 32) == Block(8, 8, 32, False, (1, 2, 8), 22, 6, 22)


def test_a_table_takes_two_banks_from_a_small_part():
    starts = [
        Buffers(CONV._replace(table=table), U55_32, True).block(2, 2, 24).accumulator_start
        for table in (None, Span(TABLES, 0, 256))
    ]
    assert starts == [12, 10]


@pytest.mark.parametrize(
    ("job", "change", "fault"),
    [
        (CONV, {"columns": 7}, "7 columns"),
        (CONV, {"rows": 33}, "33 rows"),
        (CONV, {"channels": 8}, "neither spans"),
        (CONV, {"rows": 16}, "input buffer needs 12"),
        (CONV, {"accumulator_start": 8}, "accumulator buffer needs 16"),
        (CONV, {"input_end": 8}, "past bank 6"),
        (CONV, {"accumulator_start": 5, "rows": 1}, "odd bank"),
        (ADD, {"input2_start": 22}, "second input buffer needs 4"),
        (ADD, {"input_end": 24}, "past bank 22"),
    ],
)
def test_each_rule_is_checked(job, change, fault):
    block = Buffers(job, U55_128, job is CONV).block(6, 8, job.output.shape[2])
    assert block_violations(job._replace(block=block), U55_128) == []
    assert fault in "\n".join(block_violations(job._replace(block=block._replace(**change)), U55_128))


def least_merit(job, config, system):
    work, merits = timing.describe(job, config, system), []
    (rows, columns, channels), (high, wide, deep) = job.output.shape, config.microblock
    depths = [n for n in (*range(16, channels, 16), round_up(channels, deep * config.cores)) if n <= 128]
    for part_kernel in {False, job.operation is Operation.CONV}:
        work.traverse(timing.traversal(job, config, part_kernel))
        buffers = Buffers(job, config, part_kernel)
        sides = range(high, min(32, rows + 1) + 1, high), range(wide, min(64, columns + 1) + 1, wide), depths
        merits += [work.merit(*block) for block in itertools.product(*sides) if buffers.fits(*block)]
    return min(merits)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_search_is_legal_and_matches_brute_force(name):
    config, system, rng = CONFIGS[name], FLASH_SYSTEM if "u55" in name else DRAM_SYSTEM, random.Random(name)
    for _ in range(200):
        job = random_job(rng)
        block, cost = timing.best_block(job, config, system)
        job = job._replace(block=block)
        assert block_violations(job, config) == []
        assert cost == timing.cost(job, config, system)
        work = timing.describe(job, config, system)
        work.traverse(timing.traversal(job, config, block.part_kernel))
        assert work.merit(*block[:3]) <= 1.01 * least_merit(job, config, system), job


def test_same_weights_keeps_the_depth_and_the_traversal():
    rng = random.Random(0)
    for job in (job for job in (random_job(rng) for _ in range(200)) if job.operation in WEIGHTED):
        given = Block(32, 64, 16, job.operation is Operation.CONV)
        block, _ = timing.best_block(job._replace(block=given), U55_128, FLASH_SYSTEM, same_weights=True)
        assert (block.channels, block.part_kernel) == (16, given.part_kernel)
        assert block_violations(job._replace(block=block), U55_128) == []
