"""TOSA spells one quantised operator as several, with 32-bit tensors between them. This puts them together again."""

from carina.graph.ir import Graph, Op
from carina.graph.ops import Rescale, Reshape
from carina.passes.rescales.consumers import with_narrow_operands
from carina.passes.rescales.producers import fuse_bias, fuse_into_producer
from carina.passes.rescales.wrapping import without_wrapping
from carina.passes.rescales.writer import Writer, within


def fuse_rescales(graph: Graph) -> Graph:
    """Must run before lowering, which has no 64-bit products to wrap."""
    if not any(isinstance(node, Op) and node.result.dtype.itemsize >= 4 for node in graph.nodes):
        return graph
    writer = Writer(graph)
    for node in graph.nodes:
        if not isinstance(node, Op):
            writer.append(node)
            continue
        for plain in without_wrapping(node, writer):
            for op in with_narrow_operands(plain, writer):
                _add(op, writer)
    return writer.finish()


def _add(op: Op, writer: Writer) -> None:
    if not isinstance(op, Rescale):
        if not fuse_bias(op, writer):
            writer.append(op)
    elif not fuse_into_producer(op, writer):
        writer.append(Reshape(op.result, op.origin, op.input) if _changes_nothing(op, writer) else op)


def _changes_nothing(op: Rescale, writer: Writer) -> bool:
    stage = op.stage
    alike = op.input.dtype == op.result.dtype and stage.zero == op.input_zero
    return alike and stage.is_unscaled and within(writer.range_of(op.input), (stage.low, stage.high))
