"""The Ethos-U85's other weight formats: 2:4 sparsity halves the MAC cycles, and the fast decoder seldom stalls."""

from collections.abc import Iterator

from carina.numerics.types import Array
from carina.program.arithmetic import Operation
from carina.program.commands import Block, Job
from carina.targets.system import System
from carina.targets.u85 import streams, timing
from carina.weights.fast import item_bits, stream_bytes
from carina.weights.order import sequence_length

_WORTH_FAST_DECODING = 0.2  # The share of a job's cycles in which the standard decoder must set the pace.


def weight_formats(job: Job, weights: Array, macs: int, system: System) -> Iterator[Job]:
    if job.operation is not Operation.CONV:
        return
    for sparse in (False, True) if streams.is_sparse(weights) else (False,):
        block, cost = timing.best_block(job._replace(block=Block(1, 1, 1, sparse=sparse)), macs, system)
        if sparse:
            yield job._replace(block=block)
        if cost.decoder_cycles > _WORTH_FAST_DECODING * cost.compute and (bits := item_bits(weights, raw=sparse)):
            fast = job._replace(block=Block(1, 1, 1, sparse=sparse, fast_weights=True))
            fast = fast._replace(block=timing.best_block(fast, macs, system)[0])
            order = streams.order_of(fast, macs)
            size_bytes = stream_bytes(order.decoders * sequence_length(order, weights.shape), bits)
            yield fast._replace(weights=(job.weights[0]._replace(size_bytes=size_bytes),))
