"""Reductions and matrix products."""

from typing import Final

from carina.graph.ir import Value
from carina.graph.ops import ArgMax, Fold, MatMul
from carina.importers.tosa.node import NUMBERS, Node, imports
from carina.numerics.scaling import Stage
from carina.numerics.types import INT32

_FOLDS: Final = {"ALL": Fold.MIN, "ANY": Fold.MAX, "MAX": Fold.MAX, "MIN": Fold.MIN, "SUM": Fold.SUM}


@imports("REDUCE_ALL REDUCE_ANY", "bool bool")
@imports("REDUCE_MAX REDUCE_MIN", "T T", types=NUMBERS)
@imports("REDUCE_SUM", "int32 int32")
def reduce(node: Node) -> Value:
    x, axis = node.input(), node.axis()
    return x if x.shape[axis] == 1 else node.reduce(_FOLDS[node.kind.removeprefix("REDUCE_")], x, (axis,), x.dtype)


@imports("ARGMAX", "T int32", types="int8 int16")
def arg_max(node: Node) -> Value:
    x, axis = node.input(), node.axis()
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return node.reshape(node.add(ArgMax, (*before, 1, *after), INT32, x, axis), before + after)


@imports("MATMUL", "int8 int8 int8 int8 int32", "int16 int16 int16 int16 int48")
def matrix_product(node: Node) -> Value:
    node.require_ranks(3, 3)
    a, b = node.input(0), node.input(1)
    node.require(a.shape[::2] == b.shape[:2], "it must multiply [N, H, C] by [N, C, W]")
    zeros = node.zero_point(2, "first"), node.zero_point(3, "second")
    return node.add(MatMul, (*a.shape[:2], b.shape[2]), node.dtype, a, b, *zeros, Stage.of(node.dtype))
