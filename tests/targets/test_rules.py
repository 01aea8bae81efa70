"""Each rule, beside a command that just keeps it."""

import pytest

from carina.numerics.scaling import Rounding, Scale
from carina.numerics.types import INT8, INT16, INT32, UINT16, value_range
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Accumulators, Activation, Arithmetic, Move, Operation, Upscale
from carina.program.commands import CONSTANTS, SCRATCH, TABLES, Follower, Job, Span, Tiles, Transfer
from carina.targets.rules import Unproven
from tests.support.jobs import dense, job_of
from tests.support.streams import blocked, npu_named

U55, U65, U85 = "u55-128", "u65-512", "u85-256"
SHAPE = 4, 6, 8
HALF = Scale(1, 0, Rounding.NATURAL, 19)


def job(operation="SUM_POOL", source=INT8, result=None, shape=SHAPE, window=None, fields=(), **arithmetic):
    window, result, operation = window or Window(), result or source, Operation[operation]
    reach = window.rows.reach(shape[0]), window.columns.reach(shape[1]), SHAPE[2]
    fields = dict(fields, window=window)
    if operation is Operation.CONV:
        fields = {"weights": (Span(CONSTANTS, 0, 64),), "scales": (Span(CONSTANTS, 64, 160),)} | fields
    arithmetic = Arithmetic(*value_range(result))._replace(**arithmetic)
    return job_of(operation, dense(reach, 0, source), dense(shape, 1 << 20, result), arithmetic=arithmetic, **fields)


def rows(*axis):
    return Window(rows=Axis(*axis))


def moved(command, role, **changes):
    return command._replace(**{role: getattr(command, role)._replace(**changes)})


def channel_sum(zero):
    return job("REDUCE_SUM", shape=(4, 6, 1), input_zero=zero)


def chain(members):
    return job()._replace(followers=(Follower(Operation.ABS, INT8, Arithmetic(-128, 127)),) * (members - 1))


def table(start, **arithmetic):
    return job(activation=Activation.TABLE, fields={"table": Span(TABLES, start, 256)}, **arithmetic)


def transfer(start, size_bytes, region=SCRATCH):
    return Transfer(Span(CONSTANTS, start, size_bytes), Span(region, 0, size_bytes))


BROKEN = [
    (U55, job(window=rows(1, 3)), job(window=rows(1, 5)), "moves by 5 rows"),
    (
        U55,
        job("CONV", window=Window(columns=Axis(255, before=127))),
        job("CONV", window=Window(columns=Axis(255, before=128))),
        "padding of 128",
    ),
    (U55, job("AVERAGE_POOL", window=rows(8, 1, 1, 1)), job("AVERAGE_POOL", window=rows(9, 1, 1, 1)), "beyond 8x8"),
    (U55, job(source=INT16), moved(job(source=INT16), "input", address=1), "multiple of 2"),
    (U55, job(source=INT16), job(source=INT32), "cannot read 32-bit"),
    (U55, job("CLZ", INT32), job("CLZ", INT16, INT32), "needs 32-bit input"),
    (U55, job("ABS", INT32, shift=3), job("ABS", INT32, multiplier=3), "ignores the multiplier"),
    (U55, job(result=INT32), job(result=INT32, output_zero=1), "ignores the zero point"),
    (U55, table(1792), table(2048), "cannot start at byte 2048"),
    (U55, job("CONV"), job("CONV", fields={"weights": (Span(CONSTANTS, 8, 64),)}), "not aligned"),
    (U55, job(), job()._replace(move=Move(reverse=0)), "needs a U85"),
    (U55, transfer(16, 32), transfer(16, 33), "not aligned"),
    (U65, transfer(1, 33), transfer(0, 33, TABLES), "not aligned"),
    (U85, job("AVERAGE_POOL", window=rows(8)), job("AVERAGE_POOL", window=rows(9)), "beyond 8x8"),
    (U85, job(input_zero=5), job(source=INT16, input_zero=5), "cannot have the zero point 5"),
    (U85, job(result=INT16, output_zero=127), job(result=INT16, output_zero=128), "cannot have the zero point 128"),
    (U85, job(multiplier=(1 << 31) - 1), job(multiplier=(1 << 31) + 1), "do not fit"),
    (U85, job("ABS", UINT16), job(source=UINT16), "cannot read uint16"),
    (U85, chain(4), chain(5), "more than 4 members"),
    (U85, job(fields={"move": Move(reverse=0)}), job("ABS", fields={"move": Move(reverse=0)}), "cannot move"),
]
UNPROVEN = [
    *[(name, channel_sum(0), channel_sum(1), "channel sum has a zero point") for name in (U55, U85)],
    (U55, job("CONV", window=rows(64)), job("CONV", window=rows(65)), "over 64 high"),
    (U55, job("CONV", window=rows(2, 1, 1, 1)), job("CONV", window=rows(2, 1, 1, 2)), "wholly in the padding"),
    (U55, job("CONV", window=rows(2, 1, 2)), job("MAX_POOL", window=rows(2, 1, 2)), "dilated"),
    (U55, job(fields={"upscale": Upscale.NEAREST}), job("CONV", fields={"upscale": Upscale.NEAREST}), "nearest"),
    (U55, job("CONV", INT16, wide_accumulators=True), job("CONV", wide_accumulators=True), "40-bit"),
    (U55, job("CONV", input_zero=1), job("CONV", INT16, input_zero=1), "has a zero point"),
    (U55, job("CONV"), job("CONV", fields={"scales": ()}), "global scale"),
    (U55, job(rounding=Rounding.DOUBLE), job(rounding=Rounding.TRUNCATE), "TRUNCATE"),
    (U55, job("ADD", INT16, scalar=1), job("ADD", INT32, scalar=1), "scalar"),
    (
        U55,
        job("ADD", scalar=1, a_scale=HALF, b_scale=HALF),
        job("ADD", scalar=1, a_scale=Scale(2, 0, Rounding.NATURAL)),
        "two different",
    ),
    (U55, table(0), table(0, low=0), "clamp stands in front"),
    (U55, moved(job(), "output", row_stride=-48), moved(job(), "input", row_stride=0), "the stride 0"),
    (
        U55,
        moved(job(), "output", tiles=Tiles(2, 2, 6, 0, 0, 0)),
        moved(job(), "output", tiles=Tiles(4, 4, 3, 0, 0, 0)),
        "across",
    ),
    (U85, job(), job(fields={"upscale": Upscale.NEAREST}), "upscaled"),
    (
        U85,
        job("CONV", INT16, wide_accumulators=True),
        job(source=INT16, wide_accumulators=True, multiplier=1 << 15),
        "15 bits",
    ),
    (
        U85,
        job("MAX_POOL", INT32, window=rows(3)),
        job("MAX_POOL", INT32, window=Window(Axis(2), Axis(2))),
        "two dimensions",
    ),
    (U85, job("DIVIDE", INT32, scalar=3), job("DIVIDE", scalar=3), "reads int8"),
    (U85, job("ABS", INT32), job("ABS", INT32, low=0), "is clamped"),
    (U85, chain(2), chain(2)._replace(move=Move(reverse=0)), "chain's output"),
    (U85, job(accumulators=Accumulators.KEEP), job("MIN_POOL", accumulators=Accumulators.KEEP), "carries"),
]


def violations(name, command):
    npu = npu_named(name)
    return npu.violations(blocked(command, npu) if isinstance(command, Job) else command)


@pytest.mark.parametrize(("name", "keeps", "breaks", "message"), BROKEN, ids=[case[3] for case in BROKEN])
def test_a_broken_rule_is_a_fault(name, keeps, breaks, message):
    assert violations(name, keeps) == []
    assert [found for found in violations(name, breaks) if message in found and not isinstance(found, Unproven)]


@pytest.mark.parametrize(("name", "keeps", "breaks", "message"), UNPROVEN, ids=[case[3] for case in UNPROVEN])
def test_a_feature_without_evidence_is_marked_so(name, keeps, breaks, message):
    found = violations(name, breaks)
    assert violations(name, keeps) == []
    assert any(message in each for each in found) and all(isinstance(each, Unproven) for each in found)
