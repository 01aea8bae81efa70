"""Exact rewrites of a Graph."""

from carina.graph.ir import Graph
from carina.passes.rescales import fuse_rescales
from carina.targets.family import Npu


def optimise(graph: Graph, npu: Npu, lean: bool = False) -> Graph:
    return fuse_rescales(graph)
