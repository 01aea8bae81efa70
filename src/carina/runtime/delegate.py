"""carina.delegate: lets a LiteRT interpreter run compiled models, and run source models as the device would."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from carina.errors import CarinaError, InvalidConfig, InvalidInput, Unsupported
from carina.formats.compiled import REGION_INPUTS, read_compiled
from carina.formats.disk import ModelSource, model_bytes
from carina.formats.tflite import ETHOS_U, Model, Subgraph, Tensor
from carina.graph.control import Flow
from carina.numerics.types import Array
from carina.runtime import control
from carina.runtime import litert_abi as abi
from carina.runtime.backend import Backend, Constants, Node, Runnable, node_at
from carina.runtime.cpu import CpuBackend
from carina.runtime.litert import LiteRtBackend
from carina.runtime.npu import Arena, NpuBackend
from carina.runtime.quantisation import is_quantised
from carina.runtime.session import offer

_MOST_EXTRA_TENSORS: Final = 64  # For each operator, as kernels add their temporaries to the model's tensors.


class Delegate:
    """It may serve any number of interpreters, each of which keeps it alive."""

    def __init__(self, model: ModelSource | None = None) -> None:
        self._data = None if model is None else model_bytes(model)
        self._attachments: list[_Attachment] = []

    def _get_native_delegate_pointer(self) -> int:
        # LiteRT shows a delegate no operator's options in a stable form, so the file comes from the caller.
        arguments = sys._getframe(1).f_locals
        model = self._data or arguments.get("model_content") or arguments.get("model_path")
        if not model:
            raise InvalidConfig("the delegate cannot find the interpreter's model", help="use carina.delegate(model)")
        attachment = _Attachment(model_bytes(model), bool(arguments.get("experimental_preserve_all_tensors")))
        self._attachments.append(attachment)
        return ctypes.addressof(attachment.native)


def delegate(model: ModelSource | None = None) -> Delegate:
    """For `experimental_delegates`. `model` is needed only by a wrapper that hides LiteRT's own arguments."""
    return Delegate(model)


class _Kernel(NamedTuple):
    """Operators that LiteRT has joined into one node."""

    tensors: tuple[Tensor, ...]
    steps: list[tuple[Node, Runnable]]
    inputs: list[int]
    outputs: tuple[int, ...]
    held: dict[int, Array | None]  # Constants, and the places in the arena of what the NPU writes.


class _Attachment:
    """The delegate of one interpreter. LiteRT keeps control flow, float operators and those that only it has."""

    def __init__(self, data: bytes, preserve_tensors: bool) -> None:
        file = read_compiled(data)
        self._subgraphs, self._preserve_tensors = file.model.subgraphs, preserve_tensors
        self._arena = Arena(file)
        backends: list[Backend] = [NpuBackend(self._arena), CpuBackend(), LiteRtBackend()]
        self._claims = [_claim(index, subgraph, backends) for index, subgraph in enumerate(self._subgraphs)]
        if file.calls:
            self._claim_resources(file.model)
        self._waiting, self._current = list(range(len(self._subgraphs))), 0
        self._kernels: list[_Kernel] = []
        self._registration = abi.Registration(
            init=abi.Init(self._init),
            prepare=_callback(self._prepare_kernel),
            invoke=_callback(self._invoke),
            builtin_code=abi.DELEGATE_CODE,
            custom_name=b"Carina",
            version=1,
        )
        self.native = abi.Delegate(prepare=_callback(self._take_over), flags=abi.ALLOW_DYNAMIC_TENSORS)

    def _claim_resources(self, model: Model) -> None:
        """Vela may read a variable before it is first assigned, which TFLite Micro allows and LiteRT does not."""
        operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators]
        called = [op for caller in operators for index in caller.callees for op in model.subgraphs[index].operators]
        if any(op.callees and op.kind != "CALL_ONCE" for op in operators) or any(
            op.kind not in control.KINDS for op in called
        ):
            return
        resources = control.Control(model, self._initialise, Flow())
        for index, subgraph in enumerate(model.subgraphs):
            for position, operator in enumerate(subgraph.operators):
                if operator.kind in control.KINDS:
                    node = node_at(index, subgraph, position, subgraph.tensors)
                    self._claims[index][position] = node, resources.prepare(node)

    def _initialise(self, index: int, inputs: Sequence[Array]) -> list[Array]:
        slots = [tensor.data for tensor in self._subgraphs[index].tensors]
        for _, (node, run) in sorted(self._claims[index].items()):
            for number, result in zip(node.operator.outputs, run([slots[n] for n in node.operator.inputs])):
                slots[number] = result
        return []

    def _take_over(self, context: abi.Context, native: int) -> None:
        """LiteRT calls this for each subgraph, in order."""
        index = next((index for index in self._waiting if _matches(context, self._subgraphs[index])), None)
        if index is None:
            raise Unsupported(
                "LiteRT's structures do not match the model, so the delegate cannot work with this release of it",
                help="use carina.Interpreter, or ai-edge-litert 2.4; list this delegate before any other",
            )
        self._waiting.remove(index)
        self._current, subgraph = index, self._subgraphs[index]
        positions = sorted(self._claims[index])
        compiled = [operator for operator in subgraph.operators if operator.kind == ETHOS_U]
        regions = {number for operator in compiled for number in operator.inputs[1:REGION_INPUTS]}
        for number in regions | self._arena.residents[index]:
            if not subgraph.tensors[number].is_constant:
                _empty(abi.tensor_at(context, number))
        if compiled:
            _keep_order(context)
        for group in [[position] for position in positions] if self._preserve_tensors and not compiled else [positions]:
            if group and context.replace_nodes(
                ctypes.addressof(context), self._registration, abi.int_array(group), native
            ):
                raise Unsupported("LiteRT would not hand over the operators")
        if compiled:
            _keep_order(context)

    def _init(self, context: int, parameters: int, length: int) -> int:
        given, tensors = abi.DelegateParams.from_address(parameters), self._subgraphs[self._current].tensors
        steps = [self._claims[self._current][position] for position in sorted(abi.integers(given.nodes))]
        regions = {
            number for node, _ in steps if node.kind == ETHOS_U for number in node.operator.inputs[:REGION_INPUTS]
        }
        reads = {number for node, _ in steps for number in node.operator.inputs}
        held = {
            n: tensors[n].data if n >= 0 else None for n in reads if n < 0 or n in regions or tensors[n].is_constant
        }
        homes, operators = self._arena.homes[self._current], self._subgraphs[self._current].operators
        written = {number for operator in operators if operator.kind == ETHOS_U for number in operator.outputs}
        written |= self._arena.residents[self._current]
        held |= {number: homes[number] for number in reads & written & homes.keys() if not tensors[number].is_variable}
        for node, run in self._claims[self._current].values():
            if isinstance(run, Constants):
                held.update(zip(node.operator.outputs, run))
        outputs = tuple(number for number in abi.integers(given.outputs) if tensors[number].type != "RESOURCE")
        inputs = [n for n in reads - held.keys() if tensors[n].is_variable or n in abi.integers(given.inputs)]
        self._kernels.append(_Kernel(tensors, steps, inputs, outputs, held))
        return len(self._kernels)

    def _kernel(self, node: int) -> _Kernel:
        number: int = abi.Node.from_address(node).user_data
        return self._kernels[number - 1]

    def _prepare_kernel(self, context: abi.Context, node: int) -> None:
        kernel = self._kernel(node)
        for number in kernel.inputs:
            tensor, found = kernel.tensors[number], abi.tensor_at(context, number)
            if [size for size in abi.integers(found.dims) if size != 1] != [size for size in tensor.shape if size != 1]:
                raise InvalidInput(
                    f"tensor {tensor.name!r} must keep the shape {list(tensor.shape)}, "
                    f"not {list(abi.integers(found.dims))}"
                )

    def _invoke(self, context: abi.Context, node: int) -> None:
        tensors, steps, inputs, outputs, held = self._kernel(node)
        slots: dict[int, Any] = held | {number: _memory(context, number, tensors[number]) for number in inputs}
        for source, run in steps:
            results = run([slots[number] for number in source.operator.inputs])
            # A result may be a view of an input, and the arena and variables change.
            fleeting = len(self._arena.memory) or any(tensor and tensor.is_variable for tensor in source.inputs)
            for number, result in zip(source.operator.outputs, results):
                slots[number] = result.copy() if fleeting and source.kind != ETHOS_U else result
        for number in outputs:
            _memory(context, number, tensors[number])[...] = np.reshape(slots[number], tensors[number].shape)


def _claim(index: int, subgraph: Subgraph, backends: list[Backend]) -> dict[int, tuple[Node, Runnable]]:
    tensors, claims = list(subgraph.tensors), {}
    for position, operator in enumerate(subgraph.operators):
        node = node_at(index, subgraph, position, tensors)
        if operator.kind in control.KINDS or operator.callees:
            continue
        # LiteRT's default kernels round differently from its reference ones, and only it can size an open result.
        exact_only_here = not operator.is_custom and all(t.shape and is_quantised(t) for t in node.outputs)
        run, _ = offer(node, backends if exact_only_here else backends[:-1], tensors)
        if run is not None:
            claims[position] = node, run
    return claims


def _matches(context: abi.Context, subgraph: Subgraph) -> bool:
    """Compares plain numbers first, and follows a pointer only once those around it have proved right."""
    tensors, operators = subgraph.tensors, subgraph.operators
    if not 0 <= context.tensors_size - len(tensors) <= _MOST_EXTRA_TENSORS * (len(operators) + 1):
        return False
    known = [(abi.tensor_at(context, n), tensor) for n, tensor in enumerate(tensors) if tensor.type in abi.TYPE_CODES]
    for found, tensor in known:
        if (found.type, found.is_variable) != (abi.TYPE_CODES[tensor.type], tensor.is_variable):
            return False
        if found.bytes != tensor.size_bytes and not tensor.is_constant:
            return False
    if any(abi.integers(found.dims) != tensor.shape for found, tensor in known):
        return False
    nodes = abi.planned_nodes(context)
    return list(nodes) == list(range(len(operators))) and all(
        (abi.integers(node.inputs), abi.integers(node.outputs)) == (operator.inputs, operator.outputs)
        and (not operator.is_custom or node.custom_options_bytes == len(operator.custom_options))
        for node, operator in zip(nodes.values(), operators)
    )


def _keep_order(context: abi.Context) -> None:
    """NPU operators pass data through the arena unseen, and its plan holds for only one order."""
    for node in abi.planned_nodes(context).values():
        node.has_side_effect = True


def _empty(scratch: abi.Tensor) -> None:
    """Nothing writes a scratch tensor, and LiteRT refuses such an input unless it is empty."""
    scratch.bytes = 0
    if scratch.dims[0]:
        scratch.dims[1] = 0


def _memory(context: abi.Context, number: int, tensor: Tensor) -> Array:
    found = abi.tensor_at(context, number)
    if not tensor.size_bytes:
        return np.empty(tensor.shape, tensor.dtype)
    if not found.data or found.bytes != tensor.size_bytes:
        raise InvalidInput(f"LiteRT holds {found.bytes:,} bytes for tensor {tensor.name!r}, not {tensor.size_bytes:,}")
    return np.ndarray(tensor.shape, tensor.dtype, (ctypes.c_char * found.bytes).from_address(found.data))


def _callback(function: Callable[[abi.Context, int], None]) -> Any:
    """No exception can cross into C, so each becomes LiteRT's own error."""

    def guarded(address: int, subject: int) -> int:
        context = abi.Context.from_address(address)
        try:
            function(context, subject)
        except BaseException as error:
            text = str(error) if isinstance(error, CarinaError) else repr(error)
            context.report_error(address, f"Carina: {text}\n".replace("%", "%%").encode())
            return abi.ERROR
        return abi.OK

    return abi.Callback(guarded)
