"""Works out the sizes that a dynamic batch leaves open.

The converter stores 1 for every size that depends on the batch, even one that is 12 times the batch.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final, cast

import numpy as np

from carina.errors import InvalidModel, Refusal
from carina.formats.limits import MOST_TENSOR_BYTES, check_limit
from carina.formats.tflite import Model, Subgraph, Tensor
from carina.graph.ir import Origin, Value
from carina.importers.tflite.call import RULES, Call
from carina.importers.tflite.islands import ELEMENTWISE
from carina.importers.tflite.size_arithmetic import steps_of
from carina.importers.tflite.subgraph import SubgraphImporter
from carina.importers.tflite.windows import window_of
from carina.numerics.types import INT32, INT64, Shape

_MOST_SIZES: Final = 64  # Integer tensors up to this long may be shapes, and are computed.
_BROADCASTING: Final = (
    *(*ELEMENTWISE, "QUANTIZE", "DEQUANTIZE", "ADD_N", "FLOOR_MOD", "SELECT_V2", "BITWISE_XOR", "LOGICAL_NOT"),
    *("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOGICAL_AND", "LOGICAL_OR"),
)
_LIKE_INPUT: Final = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "REVERSE_V2", "CUMSUM")
_REDUCTIONS: Final = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
# Their rules are cheap, and take no shape from the result.
_BY_RULE: Final = (
    *("TRANSPOSE", "CONCATENATION", "PACK", "UNPACK", "SPLIT", "SLICE", "STRIDED_SLICE", "PAD", "PADV2", "MIRROR_PAD"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE"),
)


def with_sizes_resolved(model: Model) -> Model:
    """For the stored shapes of the inputs. A size that depends on the data stays as it is stored."""
    entries = {0, *(signature.subgraph for signature in model.signatures)}
    subgraphs = (_resolved(each, index) if index in entries else each for index, each in enumerate(model.subgraphs))
    return model._replace(subgraphs=tuple(subgraphs))


def _resolved(subgraph: Subgraph, index: int) -> Subgraph:
    tensors, unknown = list(subgraph.tensors), set[int]()
    # The importer sees each tensor's shape as soon as it is known.
    importer = SubgraphImporter(subgraph._replace(tensors=cast("tuple[Tensor, ...]", tensors)), index, {})
    for position, operator in enumerate(subgraph.operators):
        origin = Origin(index, position, operator.kind, "")
        opened = [n for n in operator.outputs if -1 in tensors[n].shape_signature and not tensors[n].is_constant]
        unsure = not unknown.isdisjoint(operator.inputs)
        unknown.update(opened)
        if unsure or operator.is_custom:
            continue
        with suppress(InvalidModel, Refusal):  # The import proper says what is wrong.
            shapes = _shapes(Call(importer.scope, operator, origin)) if opened else ()
            for number, shape in zip(operator.outputs, shapes):
                if number in opened and (fitted := _fitted(shape, tensors[number])):
                    tensors[number] = tensors[number]._replace(shape=fitted)
                    importer.scope.values.pop(number, None)
                    unknown.discard(number)
            if operator.outputs and all(_may_hold_sizes(tensors[number]) for number in operator.outputs):
                importer.translate(Call(importer.scope, operator, origin))
    return subgraph._replace(tensors=tuple(tensors))


def _may_hold_sizes(tensor: Tensor) -> bool:
    return tensor.dtype in (INT32, INT64) and math.prod(tensor.shape) <= _MOST_SIZES


def _fitted(shape: Sequence[int], tensor: Tensor) -> Shape | None:
    """None unless `shape` has the sizes that the tensor fixes, give or take axes of size 1."""
    signature = tensor.shape_signature
    if min(shape, default=1) < 1 or len(signature) != len(tensor.shape):
        return None
    if len(shape) != len(signature) or any(-1 != fixed != size for fixed, size in zip(signature, shape)):
        filled = _filled(signature, math.prod(shape))
        if min(filled) < 1 or [size for size in filled if size > 1] != [size for size in shape if size > 1]:
            return None
        shape = filled
    check_limit(f"tensor {tensor.name!r}", math.prod(shape) * tensor.dtype.itemsize, "bytes", MOST_TENSOR_BYTES)
    return tuple(shape)


def _filled(shape: Sequence[int], elements: int) -> Sequence[int]:
    """With a single -1 replaced as RESHAPE does."""
    rest = math.prod(size for size in shape if size != -1)
    return [elements // rest if size == -1 else size for size in shape] if shape.count(-1) == 1 and rest else shape


def _shapes(call: Call) -> Sequence[Sequence[int]]:
    kind = call.operator.kind
    if kind in _SHAPES:
        return [_SHAPES[kind](call)]
    if kind == "SPLIT_V":
        shape = call.input().shape
        axis = call.axis(call.integers(2, 1)[0], len(shape))
        sizes = call.integers(1)
        return [(*shape[:axis], shape[axis] - sum(sizes) - 1 if n < 0 else n, *shape[axis + 1 :]) for n in sizes]
    if kind not in _BY_RULE or not call.has(RULES[kind].slot) or 0 in call.input(RULES[kind].slot).shape:
        return ()
    results = RULES[kind].translate(call)
    return [value.shape for value in ([results] if isinstance(results, Value) else results)]


def _common(call: Call, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise call.invalid("has inputs that do not broadcast") from None


def _reshaped(call: Call) -> Sequence[int]:
    listed = call.has(1) and len(call.input(1).shape) == 1
    return _filled(call.integers(1) if listed else call.output().tensor.shape_signature, call.input().value.size)


def _expanded(call: Call) -> Shape:
    shape = call.input().shape
    axis = call.axis(call.integers(1, 1)[0], len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def _without(call: Call, axes: Sequence[int]) -> list[int]:
    shape, keeps = call.input().shape, call.option("keepDims")
    gone = {call.axis(axis, len(shape)) for axis in axes}
    return [1 if axis in gone else size for axis, size in enumerate(shape) if keeps or axis not in gone]


def _squeezed(call: Call) -> list[int]:
    axes = call.option("squeezeDims", None)
    return [size for size in call.input().shape if size > 1] if axes is None or not len(axes) else _without(call, axes)


def _convolved(call: Call) -> Shape:
    shape, weights = call.input(0, 4).shape, call.input(1, 4).shape
    return (shape[0], *window_of(call, shape, weights[1:3])[1], weights[0 if call.operator.kind == "CONV_2D" else 3])


def _pooled(call: Call) -> Shape:
    shape, taps = call.input(0, 4).shape, (call.option("filterHeight", 1), call.option("filterWidth", 1))
    return (shape[0], *window_of(call, shape, taps)[1], shape[3])


def _dense(call: Call) -> Sequence[int]:
    x, (units, depth) = call.input(), call.input(1, 2).shape
    return (*x.shape[:-1], units) if call.option("keepNumDims") else (x.value.size // max(depth, 1), units)


def _multiplied(call: Call) -> Shape:
    a, b = call.input(0).shape, call.input(1).shape
    if min(len(a), len(b)) < 2:
        raise call.invalid("needs matrices")
    return (*_common(call, a[:-2], b[:-2]), a[-1 if call.option("adjX") else -2], b[-2 if call.option("adjY") else -1])


def _gathered(call: Call) -> Shape:
    shape = call.input().shape
    axis = call.axis(call.option("axis"), len(shape))
    return (*shape[:axis], *call.input(1).shape[call.option("batchDims") :], *shape[axis + 1 :])


def _resized(call: Call) -> Shape:
    shape = call.input(0, 4).shape
    return (shape[0], *call.integers(1, 2), shape[3])


def _broadcast(call: Call) -> Shape:
    return _common(call, *(call.input(slot).shape for slot in range(len(call.operator.inputs))))


_SHAPES: Final[dict[str, Callable[[Call], Sequence[int]]]] = {
    **dict.fromkeys(_BROADCASTING, _broadcast),
    **dict.fromkeys(_LIKE_INPUT, lambda call: call.input().shape),
    **dict.fromkeys((*_REDUCTIONS, "ARG_MAX", "ARG_MIN"), lambda call: _without(call, call.integers(1))),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolved),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), _pooled),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resized),
    **dict.fromkeys(("FILL", "TRANSPOSE_CONV"), lambda call: call.integers(0)),
    "BATCH_MATMUL": _multiplied,
    "BROADCAST_TO": lambda call: call.integers(1),
    "EMBEDDING_LOOKUP": lambda call: call.input(0).shape + call.input(1).shape[1:],
    "EXPAND_DIMS": _expanded,
    "FULLY_CONNECTED": _dense,
    "GATHER": _gathered,
    "RANGE": lambda call: (len(steps_of(call)),),
    "RESHAPE": _reshaped,
    "SELECT": lambda call: call.input(1).shape,
    "SQUEEZE": _squeezed,
    "TILE": lambda call: [size * count for size, count in zip(call.input().shape, call.integers(1))],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda call: call.input(0, 3).shape[:2] + call.output().shape[2:],
}
