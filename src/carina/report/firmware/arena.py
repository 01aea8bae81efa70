"""The arena that TFLite Micro needs: the file's plan, its kernels' temporary buffers, and its own records.

The sizes of the records are those of a 64-bit build with the reference kernels. A 32-bit build needs a little less.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Final

from flatbuffers import flexbuffers

from carina.errors import InvalidModel
from carina.formats.compiled import REGION_INPUTS, UNPLANNED, CompiledFile
from carina.formats.tflite import ETHOS_U, Operator, Subgraph, Tensor
from carina.numerics.types import round_up

_ALIGNMENT: Final = 16
_INTERPRETER_BYTES: Final = 1024
_TENSOR_BYTES: Final = 24
_EDGE_BYTES: Final = 112  # An input or output of the model has a fuller record.
_OPERATOR_BYTES: Final = 64
_KERNEL_BYTES: Final = 80  # Its options and its own data, unless listed below.
_KERNEL_BYTES_BY_KIND: Final = {
    "RESHAPE": 40,
    "CONV_2D": 160,
    "DEPTHWISE_CONV_2D": 160,
    "TRANSPOSE_CONV": 208,
    "FULLY_CONNECTED": 128,
    "BATCH_MATMUL": 320,
    "SOFTMAX": 128,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 1024,
    "SVDF": 128,
    "TFLite_Detection_PostProcess": 256,
}
# While the arena is being planned: for each tensor or temporary buffer, and again if it needs a place.
_LISTED_BYTES: Final = 32
_PLACED_BYTES: Final = 40
_PREPARING_BYTES: Final = 128  # For each tensor of one operator, and only while that is being prepared.


def tflm_arena_bytes(file: CompiledFile) -> int:
    subgraphs = file.model.subgraphs
    kept = _INTERPRETER_BYTES + _EDGE_BYTES * len(subgraphs[0].inputs + subgraphs[0].outputs)
    planned = unplanned = temporary = reach = preparing = planning = 0
    resources: dict[object, int] = {}
    for subgraph, offsets in zip(subgraphs, file.offsets):
        kept += _TENSOR_BYTES * len(subgraph.tensors) + 2 * _ALIGNMENT
        planning += _LISTED_BYTES * len(subgraph.tensors)
        intermediates = {number for operator in subgraph.operators for number in operator.intermediates}
        for number, (tensor, offset) in enumerate(zip(subgraph.tensors, offsets)):
            if tensor.is_constant or number in intermediates:
                continue
            planning += _PLACED_BYTES
            if offset != UNPLANNED:
                planned = max(planned, offset + _padded(tensor.size_bytes))
            elif tensor.is_variable:
                kept += _padded(tensor.size_bytes)
            else:
                unplanned += _padded(tensor.size_bytes)
        handles = {each.outputs[:1]: repr(vars(each.options)) for each in subgraph.operators if _is_handle(each)}
        # A called subgraph's buffers must also avoid what its callers hold, so they count as above the whole plan.
        for operator, live in zip(subgraph.operators, _live_spans(subgraph, offsets)):
            own, buffers = _kernel_needs(operator, subgraph)
            kept += _OPERATOR_BYTES + own + 8 * len(buffers)
            planning += (_LISTED_BYTES + _PLACED_BYTES + _ALIGNMENT) * len(buffers)
            if subgraph is subgraphs[0] and buffers:
                reach = max(reach, _top_with(buffers, list(live.values())))
            else:
                temporary = max(temporary, sum(map(_padded, buffers)))
            preparing = max(preparing, sum(_preparing_bytes(tensor) for tensor in _tensors(operator, subgraph)))
            if operator.kind == "ASSIGN_VARIABLE" and len(operator.inputs) == 2:
                size_bytes = subgraph.tensors[operator.inputs[1]].size_bytes
                resources[handles.get(operator.inputs[:1], operator.inputs)] = _padded(size_bytes) + 48
    head = max(planned + temporary, reach) + unplanned
    return _padded(kept + sum(resources.values()) + max(head, planning, preparing))


def _live_spans(subgraph: Subgraph, offsets: Sequence[int]) -> Iterator[dict[int, tuple[int, int]]]:
    """For each operator, where the live planned tensors lie. One that nothing writes is live from the start."""
    operators = subgraph.operators
    last = {n: position for position, operator in enumerate(operators) for n in operator.inputs + operator.outputs}
    last |= dict.fromkeys(subgraph.outputs, len(operators))
    spans = {n: (at, at + _padded(subgraph.tensors[n].size_bytes)) for n, at in enumerate(offsets) if at != UNPLANNED}
    written = {number for operator in operators for number in operator.outputs}
    live = {number: span for number, span in spans.items() if number not in written}
    for position, operator in enumerate(operators):
        live |= {number: spans[number] for number in operator.outputs if number in spans}
        yield live
        for number in operator.inputs + operator.outputs:
            if last[number] == position:
                live.pop(number, None)


def _top_with(buffers: Sequence[int], taken: list[tuple[int, int]]) -> int:
    """TFLite Micro puts each buffer, the largest first, in the lowest gap that holds it."""
    for size_bytes in sorted(map(_padded, buffers), reverse=True):
        place = 0
        for start, end in sorted(taken):
            if start - place >= size_bytes:
                break
            place = max(place, end)
        taken.append((place, place + size_bytes))
    return max(end for _, end in taken)


def _padded(size_bytes: int) -> int:
    return round_up(size_bytes, _ALIGNMENT)


def _is_handle(operator: Operator) -> bool:
    return operator.kind == "VAR_HANDLE" and operator.options is not None


def _tensors(operator: Operator, subgraph: Subgraph) -> list[Tensor]:
    numbers = operator.inputs[REGION_INPUTS if operator.kind == ETHOS_U else 0 :] + operator.outputs
    return [subgraph.tensors[number] for number in numbers if number >= 0]


def _preparing_bytes(tensor: Tensor) -> int:
    return _PREPARING_BYTES + (4 * len(tensor.quantisation.scales) if tensor.quantisation else 0)


def _detections(operator: Operator) -> int:
    try:
        return int(flexbuffers.Loads(operator.custom_options)["max_detections"])
    except Exception:  # The parser meets damage in many ways.
        raise InvalidModel(f"the options of {operator.kind} do not give max_detections") from None


def _kernel_needs(operator: Operator, subgraph: Subgraph) -> tuple[int, list[int]]:
    """The bytes that a kernel keeps, and its temporary buffers."""
    own = _KERNEL_BYTES_BY_KIND.get(operator.kind, _KERNEL_BYTES)
    if operator.kind == ETHOS_U:
        return own, [8 * len(operator.inputs + operator.outputs)] * 2
    tensors = _tensors(operator, subgraph)
    if not operator.outputs or len(tensors) < 2:
        return own, []
    first, second, result = tensors[0], tensors[1], subgraph.tensors[operator.outputs[0]]
    elements, channels = math.prod(result.shape), (result.shape or (1,))[-1]
    unpacked = [math.prod(second.shape)] if second.type == "INT4" else []
    match operator.kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return own + 2 * _padded(4 * channels), unpacked
        case "FULLY_CONNECTED":
            per_channel = second.quantisation is not None and len(second.quantisation.scales) > 1
            return own + 2 * _padded(4 * channels) * per_channel, unpacked
        case "TRANSPOSE_CONV":
            sums = [4 * result.size_bytes, 8 * channels] if result.dtype.kind == "i" else []
            return own + 2 * _padded(4 * channels), sums
        case "BATCH_MATMUL":
            return own + _padded(second.size_bytes) + _padded(first.size_bytes) * getattr(
                operator.options, "adjX", 0
            ), []
        case "SOFTMAX":
            return own + 2 * _padded(2 * 513) * (first.type == "INT16"), []
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL":
            return own, [4 * elements, 32, 32]
        case "SVDF":
            batches = (first.shape or (1,))[0]
            return own, [4 * batches * (second.shape or (1,))[0], 4 * elements]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return own, [max((tensor.size_bytes for tensor in tensors if tensor.is_variable), default=0)] * 4
        case "TFLite_Detection_PostProcess":
            boxes, scores, detections = math.prod(first.shape[:-1]), math.prod(second.shape), _detections(operator)
            widest = max(scores, boxes * detections)
            return own, [boxes, 16 * boxes, 4 * scores, *[4 * boxes] * 3, *[4 * boxes * detections] * 4, 4 * widest]
        case "ADD_N":
            return own, [8 * len(tensors)]
    return own, []
