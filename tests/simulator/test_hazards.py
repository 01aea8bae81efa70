"""Each hazard, beside the nearest stream that is free of it."""

import pytest

from carina.numerics.types import INT16
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Accumulators, Activation, Arithmetic, Operation
from carina.program.commands import ACCUMULATORS, CONSTANTS, SCRATCH, TABLES, Block, Job, Span, Tiles, Transfer, Wait
from tests.support.jobs import dense, job_of
from tests.support.streams import SCRATCH_BYTES, blocked, hazards_of, npu_named

SHAPE = 4, 4, 16
BYTES = 256
FOR_TRANSFERS, FOR_JOBS = Wait(True, 0), Wait(False, 0)


def copy(source, target, shape=SHAPE, **fields):
    return job_of(Operation.MAX_POOL, dense(shape, source), dense(shape, target), **fields)


def fetch(target, region=SCRATCH, size_bytes=BYTES):
    return Transfer(Span(CONSTANTS, 0, size_bytes), Span(region, target, size_bytes))


def look_up(source, target):
    arithmetic = Arithmetic(-128, 127, activation=Activation.TABLE)
    return copy(source, target, arithmetic=arithmetic, table=Span(TABLES, 0, 256))


def kinds(commands, name="u55-128", **options):
    npu = npu_named(name)
    commands = [blocked(each, npu) if isinstance(each, Job) else each for each in commands]
    return [(hazard.command, hazard.kind) for hazard in hazards_of(commands, npu, **options)]


@pytest.mark.parametrize("name", ["u55-128", "u65-256", "u85-256"])
def test_waits(name):
    assert kinds([fetch(0), FOR_TRANSFERS, copy(0, 1024), FOR_JOBS, fetch(0)], name) == []
    assert kinds([fetch(0), copy(0, 1024)], name) == [(1, "wait")]
    assert kinds([copy(0, 1024), fetch(0)], name) == [(1, "wait")]
    assert kinds([fetch(BYTES), copy(0, 1024)], name) == []


def test_starting_a_transfer_implies_only_that_there_was_room():
    commands = [fetch(0), fetch(4096), copy(0, 1024)]
    assert kinds(commands, "u55-128") == [] and kinds(commands, "u65-256") == [(2, "wait")]


@pytest.mark.parametrize("name", ["u55-128", "u85-256"])
def test_blockdep(name):
    first, dependent = copy(0, 1024), copy(1024, 2048, blockdep=3)
    assert kinds([first, dependent], name) == [(1, "blockdep")]
    assert kinds([first, dependent._replace(blockdep=0)], name) == []
    assert kinds([first, FOR_JOBS, dependent], name) == []
    assert kinds([first, copy(0, 4096), dependent], name) == []


def test_a_table_must_be_loaded_and_on_small_parts_loaded_again():
    load = [fetch(0, TABLES), FOR_TRANSFERS]
    assert kinds([look_up(0, 1024)]) == [(0, "unwritten")]
    commands = [*load, look_up(0, 1024), copy(0, 2048), look_up(0, 4096)]
    assert kinds(commands, "u55-128") == [] and kinds(commands, "u55-64") == [(4, "unwritten")]


def test_bounds_and_constants():
    assert kinds([copy(0, SCRATCH_BYTES - BYTES)]) == []
    assert kinds([copy(0, SCRATCH_BYTES - BYTES + 1)]) == [(0, "bounds")]
    assert kinds([fetch(2048 - 240, TABLES)]) == [(0, "bounds")]
    assert kinds([fetch(1024, CONSTANTS)]) == [(0, "constants")]


def test_bytes_that_nothing_has_written():
    given = [Span(SCRATCH, 0, BYTES)]
    assert kinds([copy(0, 1024), copy(1024, 2048)], written=given) == []
    assert kinds([copy(0, 1024), copy(1025, 2048)], written=given) == [(1, "unwritten")]
    onward = [Transfer(Span(SCRATCH, 0, 2 * BYTES), Span(SCRATCH, 1024, 2 * BYTES)), FOR_TRANSFERS]
    assert kinds([*onward, copy(1024, 2048)], written=given) == []
    assert kinds([*onward, copy(1040, 2048)], written=given) == [(2, "unwritten")]


def test_spare_lanes_hold_no_value():
    thin = job_of(Operation.MAX_POOL, dense((1, 1, 3)), dense((1, 1, 3), 1024, bricks=True))
    assert kinds([thin, copy(1024, 2048, (1, 1, 3))]) == []
    assert kinds([thin, copy(1024, 2048, (1, 1, 4))]) == [(1, "unwritten")]


def test_an_output_may_replace_its_input_only_element_for_element():
    assert kinds([copy(0, 0)]) == []
    assert kinds([copy(0, 16)]) == [(0, "overlap")]
    assert kinds([job_of(Operation.SUM_POOL, dense(SHAPE), dense(SHAPE, 0, INT16))]) == [(0, "overlap")]
    assert kinds([copy(0, 0, window=Window(rows=Axis(3, 1, 1, 1, 1)))]) == [(0, "overlap")]


def test_an_output_must_not_overlap_itself():
    job = copy(0, 1024)
    for changes, expected in [
        ({"column_stride": 15}, [(0, "overlap")]),
        ({"row_stride": 16, "column_stride": 64}, []),
        ({"tiles": Tiles(2, 2, 4, 0, 1024 - 128, 0)}, []),
        ({"tiles": Tiles(2, 2, 4, 0, 1024 - 64, 0)}, [(0, "overlap")]),
    ]:
        assert kinds([job._replace(output=job.output._replace(**changes))]) == expected


def test_rules_are_faults_and_missing_evidence_is_not():
    npu = npu_named("u55-128")
    (oversized, *_), job = hazards_of([copy(0, 1024, block=Block(32, 64, 16))], npu), blocked(copy(0, 1024), npu)
    (repeated,) = hazards_of([job._replace(input=job.input._replace(row_stride=0))], npu)
    assert oversized.is_fault and "SHRAM" in str(oversized)
    assert not repeated.is_fault and str(repeated) == "command 0: the input has the stride 0 (unproven)"


def test_kept_accumulators_must_come_from_the_job_before():
    first, last = copy(0, 1024), copy(0, 1024, arithmetic=Arithmetic(-128, 127, accumulators=Accumulators.KEEP))
    assert kinds([first._replace(output=first.output._replace(region=ACCUMULATORS)), last], "u85-256") == []
    assert kinds([first, last], "u85-256") == [(1, "rule")]
