"""A gather or a scatter is planned as a job, and runs as a transfer."""

from carina.program.arithmetic import INDEXING, Operation
from carina.program.commands import Indices, Job, Pattern, Span, Transfer


def as_issued(job: Job) -> Job | Transfer:
    if job.operation not in INDEXING:
        return job
    source, target, numbers, scatter = job.input, job.output, job.input2, job.operation is Operation.SCATTER
    assert numbers is not None
    count, entries = numbers.shape[2], (target if scatter else source).shape[1]
    indices = Indices(Span(numbers.region, numbers.address, 4 * count), 4 * count, entries - 1, scatter)
    run_bytes = source.shape[2] * source.dtype.itemsize
    pattern = Pattern(1, count, run_bytes, (0, source.column_stride), (0, target.column_stride), indices)
    return Transfer(
        Span(source.region, source.address, pattern.extent(target=False)),
        Span(target.region, target.address, pattern.extent(target=True)),
        pattern,
    )
