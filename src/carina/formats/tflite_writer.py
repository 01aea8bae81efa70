"""Writes a Model as a TFLite file in which all data can be used where it lies."""

from typing import Any, Final

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from carina.formats.limits import MOST_FILE_BYTES, check_limit
from carina.formats.tflite import UNKNOWN_BUILTIN, Model, Operator, Signature, Subgraph, Tensor

ALIGNMENT: Final = 16  # The NPU's driver refuses any other address.


def write_model(model: Model) -> bytes:
    writer = _Writer()
    subgraphs = [writer.subgraph(subgraph) for subgraph in model.subgraphs]
    metadata = [_table(schema.MetadataT, name=name, buffer=writer.buffer(data)) for name, data in model.metadata]
    root = _table(
        schema.ModelT,
        version=3,
        operatorCodes=[_operator_code(*key) for key in writer.codes],
        subgraphs=subgraphs,
        description=model.description,
        buffers=[_AlignedBuffer(data) for data in writer.buffers],
        metadata=metadata or None,
        signatureDefs=[_signature(signature) for signature in model.signatures] or None,
    )
    data_bytes = sum(len(data) + 4 * ALIGNMENT for data in writer.buffers)
    room = data_bytes + 4096 + 512 * sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    check_limit("the compiled model", room, "bytes", MOST_FILE_BYTES)
    builder = flatbuffers.Builder(room)
    builder.Finish(root.Pack(builder), b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def _table(generated: Any, **fields: Any) -> Any:
    table = generated()
    vars(table).update(fields)
    return table


class _AlignedBuffer:
    """Stands in for the schema's BufferT, which aligns its data to four bytes only."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def Pack(self, builder: Any) -> Any:
        vector = 0
        if self.data:
            builder.Prep(ALIGNMENT, len(self.data))
            vector = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


class _Writer:
    def __init__(self) -> None:
        self.buffers: dict[bytes, int] = {b"": 0}
        self.codes: dict[tuple[str, int, bool], int] = {}

    def buffer(self, data: bytes) -> int:
        return self.buffers.setdefault(data, len(self.buffers))

    def subgraph(self, subgraph: Subgraph) -> Any:
        return _table(
            schema.SubGraphT,
            name=subgraph.name or None,
            tensors=[self.tensor(tensor) for tensor in subgraph.tensors],
            inputs=subgraph.inputs,
            outputs=subgraph.outputs,
            operators=[self.operator(operator) for operator in subgraph.operators],
        )

    def tensor(self, tensor: Tensor) -> Any:
        quantisation = tensor.quantisation and _table(
            schema.QuantizationParametersT,
            scale=np.asarray(tensor.quantisation.scales, np.float32),
            zeroPoint=np.asarray(tensor.quantisation.zero_points, np.int64),
            quantizedDimension=tensor.quantisation.axis,
        )
        return _table(
            schema.TensorT,
            name=tensor.name,
            shape=tensor.shape,
            type=getattr(schema.TensorType, tensor.type),
            buffer=self.buffer(_stored(tensor)),
            quantization=quantisation,
            isVariable=tensor.is_variable,
            sparsity=tensor.sparsity,
            shapeSignature=tensor.shape_signature or None,
            hasRank=tensor.has_rank,
            variantTensors=tensor.variants,
        )

    def operator(self, operator: Operator) -> Any:
        table = _table(
            schema.OperatorT,
            opcodeIndex=self.codes.setdefault((operator.kind, operator.version, operator.is_custom), len(self.codes)),
            inputs=operator.inputs,
            outputs=operator.outputs,
            intermediates=operator.intermediates or None,
            customOptions=np.frombuffer(operator.custom_options, np.uint8) if operator.custom_options else None,
            mutatingVariableInputs=[bool(flag) for flag in operator.mutating_variable_inputs] or None,
        )
        if operator.options is not None:
            member = type(operator.options).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, member):
                table.builtinOptionsType = getattr(schema.BuiltinOptions, member)
                table.builtinOptions = operator.options
            else:
                table.builtinOptions2Type = getattr(schema.BuiltinOptions2, member)
                table.builtinOptions2 = operator.options
        return table


def _stored(tensor: Tensor) -> bytes:
    if tensor.stored is not None:
        return bytes(tensor.stored)
    if tensor.data is None:
        return b""
    values = tensor.data.astype(tensor.dtype, copy=False)
    if tensor.type == "INT4":
        nibbles = np.pad(values.ravel(), (0, values.size % 2)).view(np.uint8) & 15
        values = nibbles[::2] | nibbles[1::2] << 4
    return values.tobytes()


def _operator_code(kind: str, version: int, is_custom: bool) -> Any:
    if is_custom:
        number = schema.BuiltinOperator.CUSTOM
    elif kind.startswith(UNKNOWN_BUILTIN):
        number = int(kind.removeprefix(UNKNOWN_BUILTIN))
    else:
        number = getattr(schema.BuiltinOperator, kind)
    return _table(
        schema.OperatorCodeT,
        deprecatedBuiltinCode=min(number, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES),
        builtinCode=number,
        customCode=kind if is_custom else None,
        version=version,
    )


def _signature(signature: Signature) -> Any:
    inputs, outputs = (
        [_table(schema.TensorMapT, name=name, tensorIndex=number) for name, number in entries]
        for entries in (signature.inputs, signature.outputs)
    )
    return _table(
        schema.SignatureDefT,
        signatureKey=signature.key,
        subgraphIndex=signature.subgraph,
        inputs=inputs,
        outputs=outputs,
    )
