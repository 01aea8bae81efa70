"""The back end of last resort: each operator on LiteRT's reference kernel, which is the nearest to the device's."""

import math
from typing import Any, Final

import numpy as np

from carina.errors import InvalidInput
from carina.formats.tflite import ETHOS_U
from carina.formats.tflite_writer import write_model
from carina.graph.ir import Graph
from carina.numerics.types import Array
from carina.runtime.backend import Declined, Node, Runnable
from carina.runtime.excerpt import excerpt
from carina.runtime.litert_trial import Trial, load

# LiteRT does not check all of these, and would write elements of one size into a tensor of another.
_KEEP_THEIR_TYPE: Final = (
    "ABS ADD ADD_N AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION CUMSUM DEPTH_TO_SPACE DIV EXPAND_DIMS "
    "FLOOR_DIV FLOOR_MOD GATHER GATHER_ND LEAKY_RELU LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD NEG PACK PAD "
    "PADV2 PRELU REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RESHAPE RESIZE_BILINEAR "
    "RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE SQUEEZE "
    "STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE UNPACK BATCH_MATMUL SOFTMAX"
)
_MAY_WIDEN: Final = {("BATCH_MATMUL", "INT8"): "INT32", ("SOFTMAX", "INT8"): "INT16", ("SOFTMAX", "UINT8"): "INT16"}


class LiteRtBackend:
    name = "litert"

    def __init__(self) -> None:
        self._trial = Trial()

    def prepare(self, node: Node) -> Runnable | Declined:
        if node.kind == ETHOS_U or isinstance(node.operator.options, Graph):
            return Declined("LiteRT has no such operator")
        if opaque := [t.type for t in (*node.inputs, *node.outputs) if t and t.dtype.kind == "V" and not t.is_constant]:
            return Declined(f"NumPy cannot hold its {opaque[0]} tensors")
        source = next((tensor.type for tensor in node.inputs if tensor), "")
        gives = {source, _MAY_WIDEN.get((node.kind, source))}
        if source and node.kind in _KEEP_THEIR_TYPE.split() and (other := {t.type for t in node.outputs} - gives):
            return Declined(f"it cannot turn {source.lower()} into {min(other).lower()}")
        reasons: list[str] = []
        # TFLite Micro ignores an operator's version, while LiteRT knows a range of them that starts at 1 or 2.
        for version in dict.fromkeys((node.operator.version, 2, 1)):
            if reasons and "version" not in reasons[-1]:
                continue
            try:
                kernel = _Kernel(node._replace(operator=node.operator._replace(version=version)), self._trial)
                break
            except (RuntimeError, ValueError) as error:
                reasons.append(_first_line(error))
        else:
            return Declined(reasons[0])
        for declared, (shape, dtype) in zip(node.outputs, kernel.forms):
            open_ended = not declared.shape or not shape or -1 in declared.shape_signature
            if dtype != declared.dtype or not (open_ended or math.prod(shape) == math.prod(declared.shape)):
                return Declined(f"it gives {dtype}{list(shape)}, not {declared.dtype}{list(declared.shape)}")
        return kernel


class _Kernel:
    def __init__(self, node: Node, trial: Trial) -> None:
        model, numbers = excerpt(node.tensors, node.operator)
        if not trial.survives(data := write_model(model)):
            raise RuntimeError("its kernel crashes on this operator's types, scales, shapes or options")
        self._origin, self._interpreter, alone = node.origin, load(data), model.subgraphs[0]
        operands = {
            place: node.operator.inputs.index(numbers[place]) for place in alone.operators[0].inputs if place >= 0
        }
        self._fed = [(place, operands[place]) for place in alone.inputs]
        self._variables = [pair for pair in operands.items() if alone.tensors[pair[0]].is_variable]
        self._shapes = {place: alone.tensors[place].shape for place in alone.inputs}
        self._outputs = alone.outputs
        self.forms = [
            (tuple(d["shape"].tolist()), np.dtype(d["dtype"])) for d in self._interpreter.get_output_details()
        ]

    def __call__(self, inputs: list[Any]) -> list[Array]:
        interpreter = self._interpreter
        try:
            if resized := {place: inputs[i].shape for place, i in self._fed if inputs[i].shape != self._shapes[place]}:
                for place, shape in resized.items():
                    interpreter.resize_tensor_input(place, shape)
                self._shapes |= resized
                interpreter.allocate_tensors()
            for place, position in self._fed + self._variables:
                interpreter.set_tensor(place, inputs[position])
            interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            raise InvalidInput(f"{self._origin} failed in LiteRT: {_first_line(error)}") from None
        for place, position in self._variables:
            inputs[position][...] = interpreter.get_tensor(place)
        return [interpreter.get_tensor(place) for place in self._outputs]


def _first_line(error: Exception) -> str:
    """Without LiteRT's own number for the node, which is always 0 here."""
    return str(error).split("Node number")[0].strip().partition("\n")[0] or "LiteRT gave no reason"
