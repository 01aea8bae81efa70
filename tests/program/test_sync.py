from carina.program.arithmetic import Operation
from carina.program.commands import CONSTANTS, SCRATCH, TABLES, Job, Span, Transfer, Wait
from carina.program.sync import synchronise
from carina.targets.accelerators import accelerator_named
from carina.targets.family import npu_for
from tests.support.jobs import dense, job_of

SHAPE = (2, 2, 16)  # One block of 64 bytes.
A, B, C = (Span(SCRATCH, start, 64) for start in (1024, 2048, 3072))
SLOT0, SLOT1 = Span(TABLES, 0, 256), Span(TABLES, 256, 256)


def fetch(span):
    return Transfer(Span(CONSTANTS, 0, span.size_bytes), span)


def conv(weights=None, source=0, output=512, table=None):
    weights = (weights,) if weights else ()
    return job_of(Operation.CONV, dense(SHAPE, source), dense(SHAPE, output), weights=weights, table=table)


def listing(accelerator, *commands):
    """J and its BLOCKDEP for a job, T for a transfer, and j or t with the count for a wait."""

    def word(command):
        if isinstance(command, Wait):
            return f"{'t' if command.transfers else 'j'}{command.outstanding}"
        return f"J{command.blockdep}" if isinstance(command, Job) else "T"

    return " ".join(map(word, synchronise(commands, npu_for(accelerator_named(f"ethos-{accelerator}")))))


def test_double_buffered_weights():
    commands = fetch(A), conv(A), fetch(B), conv(B), fetch(A), conv(A)
    assert listing("u55-128", *commands) == "T t0 J0 T t0 J3 j1 T t0 J3"


def test_a_start_implies_that_older_transfers_have_finished():
    commands = fetch(A), fetch(B), conv(A)
    assert listing("u55-128", *commands) == "T T J0"
    assert listing("u65-256", *commands) == "T T t1 J0"
    assert listing("u65-256", fetch(C), *commands[:2], conv(C)) == "T T T J0"


def test_a_third_job_implies_that_the_first_has_finished():
    assert listing("u55-128", conv(A), conv(B), conv(B), fetch(A), fetch(B)) == "J0 J3 J3 T j0 T"


def test_nothing_is_waited_for_twice():
    assert listing("u55-128", fetch(A), conv(A), conv(A)) == "T t0 J0 J3"
    assert listing("u55-128", fetch(A), Wait(True, 0), conv(A)) == "T t0 J0"


def test_a_transfer_after_a_transfer():
    assert listing("u55-128", fetch(A), Transfer(A, B)) == "T T"
    assert listing("u65-256", fetch(A), Transfer(A, B), fetch(C)) == "T t0 T T"


def test_a_job_waits_for_a_transfer_that_reads_what_it_overwrites():
    assert listing("u55-128", Transfer(A, B), conv(output=A.start)) == "T t0 J0"


def test_only_reading_after_writing_lowers_blockdep():
    assert listing("u55-128", conv(), conv(source=512, output=0), conv(source=512, output=0)) == "J0 J0 J3"


def test_weights_that_the_job_before_writes():
    assert listing("u55-128", conv(output=A.start), conv(A)) == "J0 j0 J0"


def test_the_spare_lanes_of_a_brick_count_as_written():
    thin = conv()._replace(output=dense((2, 2, 4), A.start, bricks=True))
    assert listing("u55-128", thin, fetch(Span(SCRATCH, A.start + 56, 8))) == "J0 j0 T"


def test_table_slots_are_apart():
    commands = fetch(SLOT0), conv(table=SLOT0), fetch(SLOT1), conv(), fetch(SLOT0)
    assert listing("u55-128", *commands) == "T t0 J0 T J3 j1 T"


def test_on_a_small_part_a_job_without_a_table_destroys_them():
    commands = conv(), fetch(SLOT0), conv(table=SLOT0), conv()
    assert listing("u55-128", *commands) == "J0 T t0 J3 J3"
    assert listing("u55-64", *commands) == "J0 j0 T t0 J3 J0"
