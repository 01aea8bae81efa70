"""Commands to words and back, on both families."""

from random import Random

import numpy as np
import pytest

from carina.errors import InternalError, InvalidStream
from carina.numerics.scaling import UNIT, Rounding, Scale
from carina.numerics.types import INT8, INT16, INT32, value_range
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Arithmetic, Move, Operation, Ratio, Resize
from carina.program.commands import (
    CONSTANTS,
    SCRATCH,
    TABLES,
    Block,
    Follower,
    Indices,
    Pattern,
    Span,
    Tiles,
    Transfer,
    Wait,
)
from carina.targets import registers
from carina.targets.accelerators import ACCELERATORS
from carina.targets.reader import split_commands
from carina.targets.u55.operands import operand_scaling
from carina.targets.u85.scales import operand_fields, scale_fields
from tests.support.jobs import addresses, dense, job_of, random_job
from tests.support.plain_arithmetic import scaled
from tests.support.streams import blocked, listing, npu_named, through_words

NAMES = [name.removeprefix("ethos-") for name in ACCELERATORS]
FAMILIES = ["u55-128", "u85-256"]
STOP = bytes.fromhex("0000ffff")
COPY = job_of(Operation.SUM_POOL, dense((4, 6, 8)), dense((4, 6, 8), 1024), Block(2, 2, 16, microblock=(2, 2, 8)))
LOAD = Transfer(Span(CONSTANTS, 32, 256), Span(TABLES, 256, 256))


def applied(scale, values):
    return [scaled(value << scale.lift, scale.multiplier, scale.shift, scale.rounding) for value in values]


def meaning(job):
    """Without what has several spellings: the strides of an axis of 1, and operand scales."""
    maps = [
        each and (each[:5], [stride for stride, size in zip(each[5:7], each.shape) if size > 1], each.brick_stride)
        for each in (job.input, job.input2, job.output)
    ]
    scales = [applied(scale, range(-255, 256, 17)) for scale in (job.arithmetic.a_scale, job.arithmetic.b_scale)]
    arithmetic = job.arithmetic._replace(a_scale=UNIT, b_scale=UNIT, wrap=False)
    return job._replace(input=None, input2=None, output=None, arithmetic=arithmetic), maps, scales


def random_jobs(npu, count=150):
    random = Random(npu.accelerator.name)
    jobs = [random_job(random)._replace(blockdep=random.randrange(4)) for _ in range(count)]
    return [blocked(job, npu) for job in jobs]


def test_the_words_are_those_of_the_reference():
    assert registers.IFM.zero_point.write(-26 & 0xFFFF)[1] == bytes.fromhex("0901e6ff")
    assert registers.IFM.stride_y.write(128)[1] == bytes.fromhex("0540000080000000")
    assert registers.OFM.stride_y.write(-2)[1] == bytes.fromhex("1540ff00feffffff")
    assert registers.KERNEL_STRIDE.write(2, 2, True, 1, 1, 8)[1] == bytes.fromhex("22010700")
    assert registers.KERNEL_STRIDE.write(3, 3, False, 2, 1, 8)[1] == bytes.fromhex("22014802")


@pytest.mark.parametrize("rows", [0, 65537])
def test_a_value_beyond_its_field_is_never_masked(rows):
    with pytest.raises(InternalError, match="rows cannot hold"):
        registers.OFM_HEIGHT.write(rows)


@pytest.mark.parametrize("name", NAMES)
def test_jobs_survive_encoding(name):
    npu = npu_named(name)
    jobs = random_jobs(npu)
    words, counts = npu.encode(jobs)
    stream = npu.decode(words)
    assert stream.words == counts and 4 * sum(counts) == len(words)
    assert [meaning(job) for job in stream.commands] == [meaning(job) for job in jobs]


@pytest.mark.parametrize("name", FAMILIES)
def test_no_register_is_set_to_the_value_that_it_holds(name):
    npu, held = npu_named(name), {}
    for _, code, bits in split_commands(npu.encode(random_jobs(npu))[0]):
        assert code < 0x100 or held.get(code) != bits
        held[code] = bits


@pytest.mark.parametrize("name", FAMILIES)
def test_registers_that_serve_as_they_are_stay_untouched(name):
    small = job_of(Operation.SUM_POOL, dense((1, 3, 8), 64), dense((1, 3, 8), 2048))
    add = job_of(Operation.ADD, dense((9, 6, 8)), dense((9, 6, 8), 1024), arithmetic=Arithmetic(-128, 127, scalar=1))
    lines = listing([COPY, small, add, COPY], npu_named(name))
    for register in ("IFM_HEIGHT0", "IFM_WIDTH0", "OFM_BASE1", "OFM_HEIGHT1", "IFM_STRIDE_Y", "IFM_PAD_TOP"):
        assert sum(line.startswith(register) for line in lines) == 1, register


@pytest.mark.parametrize("name", FAMILIES)
def test_a_ring_gets_its_own_tiles_and_the_next_map_does_not(name):
    ring = COPY._replace(input=COPY.input._replace(address=96, tiles=Tiles(3, 3, 6, 0, 0, 0)))
    decoded = through_words([COPY, ring, COPY, ring], npu_named(name)).commands
    assert [job.input for job in decoded] == [COPY.input, ring.input] * 2


@pytest.mark.parametrize("name", ["u55-32", "u65-512", "u85-256"])
def test_a_wait_comes_after_the_next_commands_registers(name):
    npu, commands = npu_named(name), (LOAD, Wait(True, 0), COPY, Wait(False, 0), LOAD)
    lines = listing(commands, npu)
    assert lines[-5].startswith("DMA_WAIT") and lines[-4].startswith("POOL")
    assert lines[-3:] == ["KERNEL_WAIT outstanding=0", "DMA_START", "STOP mask=65535"]
    decoded = through_words(commands, npu).commands
    assert decoded[:2] + decoded[3:] == commands[:2] + commands[3:]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda words: words[:-4], "does not end with a stop"),
        (lambda words: words[:-1], "whole number of words"),
        (lambda words: words + STOP, "commands follow the stop"),
        (lambda words: words[:-4] + bytes.fromhex("00400000"), "middle of a command"),
        (lambda words: bytes.fromhex("ff030000") + words, "0x03ff is not a command"),
        (lambda words: bytes.fromhex("0100ffff") + words, "interrupt"),
        (lambda words: words[:-4] + bytes.fromhex("07010300") + words[-8:], "IFM_UPSCALE: mode has the reserved"),
        (lambda words: words[:-4] + bytes.fromhex("0f010900") + words[-8:], "IFM_REGION has the reserved bits"),
        (lambda words: words[:-4] + bytes.fromhex("00010900") + words[-8:], "leaves an operation no input"),
    ],
)
def test_a_malformed_stream_is_refused(name, damage, message):
    npu = npu_named(name)
    with pytest.raises(InvalidStream, match=message):
        npu.decode(damage(npu.encode([blocked(COPY, npu)])[0]))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_register_of_a_convolution_must_be_set(name):
    npu = npu_named(name)
    job = next(job for job in random_jobs(npu) if job.operation is Operation.CONV)
    words, start = npu.encode([job])[0], 0
    for (end, code, _), line in zip(split_commands(words), listing([job], npu)):
        if code >= 0x100:
            with pytest.raises(InvalidStream, match=f"reads {line.split()[0]}, which nothing has set"):
                npu.decode(words[: 4 * start] + words[4 * end :])
        start = end


@pytest.mark.parametrize("name", FAMILIES)
def test_random_damage_gives_a_stream_or_an_error(name):
    npu, random = npu_named(name), Random(0)
    words, refused = npu.encode(random_jobs(npu, 6))[0], 0
    for _ in range(400):
        damaged = bytearray(words)
        damaged[random.randrange(len(words))] ^= 1 << random.randrange(8)
        try:
            assert npu.disassemble(bytes(damaged))
            for command in npu.decode(bytes(damaged)).commands:
                isinstance(command, Wait) or npu.violations(command)
        except InvalidStream:
            refused += 1
    assert 100 < refused < 400


def test_a_u55_has_no_second_core():
    with pytest.raises(InvalidStream, match="0x0123 is not a command"):
        npu_named("u55-256").decode(npu_named("u65-256").encode([COPY])[0])


def test_decoding_gives_the_true_meaning_on_the_u55():
    source, output = dense((2, 2, 4), 0, INT32), dense((2, 2, 4), 256, INT32)
    written = Arithmetic(*value_range(INT32), output_zero=5, multiplier=77, shift=3)
    job = through_words([job_of(Operation.ABS, source, output, arithmetic=written)], npu_named("u55-128")).commands[0]
    assert job.arithmetic == written._replace(output_zero=0, multiplier=1)


SCALES = [
    Scale(1518500250, 33, Rounding.DOUBLE, 20),
    Scale(1 << 30, 31, Rounding.DOUBLE, 20),
    Scale(1, 0, Rounding.NATURAL, 19),
    Scale(1518500251, 14, Rounding.NATURAL),
    Scale(3, 2, Rounding.DOUBLE),
    Scale(1518500251, 40, Rounding.DOUBLE),
    Scale(3 << 30, 45, Rounding.DOUBLE),
    Scale(300, 0, Rounding.FLOOR),
    Scale(5, 3, Rounding.AWAY),
    UNIT,
]


def test_operand_scales_are_exact_or_refused():
    values, found = range(-255, 256), 0
    for a in SCALES:
        for b in SCALES:
            if scaling := operand_scaling(a, b, INT8):
                found += 1
                assert [applied(each, values) for each in scaling.scales(INT8)] == [
                    applied(a, values),
                    applied(b, values),
                ]
    assert found > 25


@pytest.mark.parametrize("fields_of", [scale_fields, operand_fields])
def test_u85_scales_are_exact_or_refused(fields_of):
    values = np.random.default_rng(0).integers(-(1 << 20), 1 << 20, 300).tolist()
    held = [(scale, fields) for scale in SCALES if (fields := fields_of(scale))]
    assert len(held) >= len(SCALES) - 1 and fields_of(Scale((1 << 31) + 1, 40, Rounding.NATURAL)) is None
    for scale, fields in held:
        assert fields.multiplier < 1 << 31 and applied(fields.scale, values) == applied(scale, values)


def test_a_chain_survives_and_sets_its_inputs_again():
    npu, operand = npu_named("u85-256"), dense((1, 1, 8), 4096, INT16)
    followers = (
        Follower(Operation.SUB, INT16, Arithmetic(-128, 127, swap=True), operand),
        Follower(Operation.MUL, INT8, Arithmetic(-128, 127, shift=2, scalar=-3)),
    )
    head = COPY._replace(arithmetic=Arithmetic(*value_range(INT16)))
    chain = blocked(head._replace(followers=followers), npu)
    decoded = through_words([chain, chain], npu).commands[1]
    assert decoded.output == chain.output and decoded.arithmetic == chain.arithmetic
    for found, given in zip(decoded.followers, followers, strict=True):
        assert found._replace(arithmetic=found.arithmetic._replace(a_scale=UNIT, b_scale=UNIT)) == given
    lines = listing([chain, chain, COPY], npu)
    assert sum(line.startswith("OFM_PRECISION") for line in lines) == 7
    assert sum(line.startswith("IFM_BASE3") for line in lines) == 5
    assert sum(line.startswith("IFM_DEPTH") for line in lines) == 1


def test_the_u85s_own_jobs_and_transfers_survive():
    npu, words = npu_named("u85-512"), dense((4, 6, 8), 0, INT32)
    away = Arithmetic(-128, 127, shift=4, rounding=Rounding.AWAY)
    resize = Resize(Ratio(4, 2, -1), Ratio(4, 2, -1))
    jobs = [
        COPY._replace(output=dense((8, 4, 6), 1024), move=Move((2, 0, 1))),
        COPY._replace(move=Move(reverse=1)),
        job_of(Operation.LOAD, words, COPY.output),
        job_of(Operation.MATMUL, dense((1, 5, 8)), dense((1, 5, 3), 1024), input2=dense((1, 3, 8), 512)),
        job_of(Operation.RESIZE_BILINEAR, COPY.input, dense((8, 12, 8), 1024), arithmetic=away, resize=resize),
        job_of(Operation.MIN_POOL, COPY.input, dense((4, 1, 8), 1024), window=Window(columns=Axis(6))),
    ]
    jobs = [blocked(job, npu) for job in jobs]
    pattern = Pattern(1, 3, 10, (0, 10), (0, 12), Indices(Span(SCRATCH, 512, 12), 12, 6, False))
    gather = Transfer(Span(SCRATCH, 0, 70), Span(SCRATCH, 128, 34), pattern)
    assert through_words([*jobs, gather], npu).commands == (*jobs, gather)


def test_a_negative_stride_becomes_a_reverse_on_the_u85():
    backward = COPY.output._replace(address=1024 + 3 * 48, row_stride=-48)
    job = through_words([blocked(COPY._replace(output=backward), npu := npu_named("u85-128"))], npu).commands[0]
    assert job.move == Move(reverse=0) and addresses(job.output) == addresses(backward)
