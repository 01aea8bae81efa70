import itertools
import random

from carina.numerics.types import INT8, INT16
from carina.program.arithmetic import ELEMENTWISE, SUMS_CHANNELS, Move, Operation, Ratio, Resize, Upscale
from carina.program.commands import (
    ACCUMULATORS,
    SCRATCH,
    TABLES,
    Block,
    Follower,
    Indices,
    Layout,
    Pattern,
    Span,
    Tiles,
    Transfer,
)
from carina.program.footprint import Accesses, Footprint, map_footprint
from carina.targets.accelerators import accelerator_named
from carina.targets.family import npu_for
from tests.support.jobs import addresses, dense, job_of, random_job

NPU = npu_for(accelerator_named("ethos-u55-128"))
U85 = npu_for(accelerator_named("ethos-u85-256"))


def random_map(rng):
    shape = rng.randint(1, 4), rng.randint(1, 4), rng.choice([1, 2, 5, 16, 20, 32])
    source = dense(shape, rng.randrange(600), rng.choice([INT8, INT16]), rng.random() < 0.4)
    if rng.random() < 0.7:
        source = source._replace(row_stride=rng.choice([-1, 1, 1]) * rng.choice([3, 64, 100, 256, 320]))
    if source.layout == Layout.NHWC and rng.random() < 0.7:
        source = source._replace(column_stride=rng.choice([-1, 1, 1]) * rng.choice([1, 8, 25, 64, 256]))
    if rng.random() < 0.3:
        source = source._replace(tiles=Tiles(*(rng.randint(1, 4) for _ in range(3)), *rng.sample(range(900), 3)))
    return source


def bytes_of(footprint):
    return {
        part.start + i * part.outer_stride + j * part.inner_stride + k
        for part in footprint.lattices()
        for i, j, k in itertools.product(range(part.outer_count), range(part.inner_count), range(part.run_bytes))
    }


def test_footprints_and_overlaps_follow_the_address_formula():
    rng, maps = random.Random(0), []
    for _ in range(400):
        source, written = random_map(rng), rng.random() < 0.5
        footprint, expected = map_footprint(source, written), addresses(source, written=written)
        assert bytes_of(footprint) == expected, source
        assert min(span.start for span in footprint.bounds()) == min(expected)
        assert max(span.start + span.size_bytes for span in footprint.bounds()) == max(expected) + 1
        maps.append((footprint, expected))
    for (a, a_bytes), (b, b_bytes) in itertools.combinations(maps, 2):
        assert a.overlaps(b) == (not a_bytes.isdisjoint(b_bytes)), (a.lattices(), b.lattices())


def test_spans_are_half_open_and_regions_are_apart():
    span = Footprint([Span(SCRATCH, 16, 16)])
    others = [Span(SCRATCH, 0, 16), Span(SCRATCH, 0, 17), Span(SCRATCH, 32, 1), Span(SCRATCH, 20, 0), Span(0, 16, 16)]
    assert [span.overlaps(Footprint([other])) for other in others] == [False, True, False, False, False]


def blocks_of(job):
    cuts = [[range(at, min(n, at + step)) for at in range(0, n, step)] for n, step in zip(job.output.shape, job.block)]
    return list(itertools.product(*cuts))


def block_job_reads(job):
    halving = 1 if job.upscale is Upscale.NONE else 2
    for box in blocks_of(job):
        if job.operation in ELEMENTWISE:
            sources = [source for source in (job.input, job.input2) if source]
            boxes = [[range(1) if n == 1 else side for n, side in zip(source.shape, box)] for source in sources]
            yield set().union(*map(addresses, sources, boxes))
            continue
        sides = []
        for axis, side, size in zip(job.window, box, job.input.shape):
            positions = range(side[0] * axis.stride - axis.before, side[-1] * axis.stride - axis.before + axis.extent)
            sides.append(sorted({p // halving for p in positions if 0 <= p < size * halving}))
        depth, step = job.input.shape[2], NPU.slice_channels(job)
        slices = [range(at, min(depth, at + step)) for at in range(0, depth, step)]
        for channels in slices if job.operation in SUMS_CHANNELS else [box[2]]:
            yield addresses(job.input, (*sides, channels))


def test_blockdep_follows_its_definition():
    rng, seen = random.Random(1), set()
    for _ in range(600):
        before, job = (
            random_job(rng, (1, 2, 3, 6), (3, 16, 40))._replace(block=Block(rng.choice([1, 4]), rng.choice([2, 6]), 16))
            for _ in range(2)
        )
        before = before._replace(output=before.output._replace(address=rng.choice([0, 0, 64, 256])))
        writes = [addresses(before.output, box, written=True) for box in blocks_of(before)[::-1][:3]]
        reads = list(itertools.islice(block_job_reads(job), 3))
        expected = min([3] + [i + j for i, read in enumerate(reads) for j, made in enumerate(writes) if read & made])
        assert Accesses(job, NPU).safe_blockdep(Accesses(before, NPU), 3) == expected, (before, job)
        seen.add(expected)
    assert seen == {0, 1, 2, 3}


def test_a_strided_transfer_touches_its_rows_and_a_gather_its_whole_table():
    pattern = Pattern(2, 2, 2, (20, 5), (4, 2))
    plain = Accesses(Transfer(Span(SCRATCH, 100, 27), Span(SCRATCH, 0, 8), pattern), U85)
    assert bytes_of(plain.reads) == {100, 101, 105, 106, 120, 121, 125, 126}
    pattern = pattern._replace(indices=Indices(Span(SCRATCH, 200, 16), 8, 3, False))
    gather = Accesses(Transfer(Span(SCRATCH, 100, 37), Span(SCRATCH, 0, 8), pattern), U85)
    assert bytes_of(gather.reads) == {*range(100, 137), *range(200, 216)}
    assert bytes_of(gather.writes) == bytes_of(plain.writes) == set(range(8))


WRITER = job_of(Operation.MAX_POOL, dense((8, 4, 16), 4096), dense((8, 4, 16)), Block(1, 4, 16))


def blockdep_after(before, job):
    return Accesses(job, U85).safe_blockdep(Accesses(before, U85), 7)


def test_a_chain_reads_what_its_followers_do():
    table = Span(TABLES, 256, 256)
    follower = Follower(Operation.ADD, INT8, WRITER.arithmetic, dense((4, 4, 16), 4 * 64), table)
    chain = job_of(Operation.MAX_POOL, dense((4, 4, 16), 4096), dense((4, 4, 16), 8192), Block(1, 4, 16))
    assert blockdep_after(WRITER, chain) == 7
    chain = chain._replace(followers=(follower,))
    assert blockdep_after(WRITER, chain) == 3
    assert Accesses(chain, U85).reads.overlaps(Footprint([table]))


def test_blockdep_on_the_u85s_own_operations():
    product = job_of(Operation.MATMUL, dense((1, 2, 16), 4096), dense((1, 2, 20), 8192), input2=dense((1, 20, 16)))
    assert blockdep_after(WRITER, product) == 3  # The matrix ends in row 4 of 8.
    doubling = Resize(Ratio(2, 1, 0), Ratio(2, 1, 0))
    resize = job_of(Operation.RESIZE_BILINEAR, dense((8, 4, 16)), dense((16, 8, 16), 8192), Block(1, 8, 16))
    assert blockdep_after(WRITER, resize._replace(resize=doubling)) == 6  # The first row looks at rows 0 and 1.
    reader = WRITER._replace(input=WRITER.output, output=dense((8, 4, 16), 8192))
    assert blockdep_after(WRITER, reader) == 7
    assert blockdep_after(WRITER._replace(move=Move(reverse=0)), reader) == 0
    unstored = WRITER._replace(output=WRITER.output._replace(region=ACCUMULATORS))
    assert Accesses(unstored, U85).writes.bounds() == []
