import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from carina.errors import InvalidModel, TooLarge, Unsupported
from carina.formats.tflite import Metadata, Model, Operator, Signature, Subgraph, plain_tensor, read_model
from carina.formats.tflite_edit import drop_unused_subgraphs, drop_unused_tensors, with_integer_io
from carina.formats.tflite_writer import write_model
from carina.numerics.types import INT8
from tests.support import small_models
from tests.support.shared import model_paths, needs_shared
from tests.support.tflite_builder import Net


def as_the_schema_reads(data):
    """Everything that a runtime sees, through the generated code alone."""
    model = schema.ModelT.InitFromPackedBuf(data)

    def listed(values):
        return [] if values is None else np.asarray(values).tolist()

    def contents(buffer):
        return bytes(np.asarray(listed(None) if (found := model.buffers[buffer].data) is None else found, np.uint8))

    def tensor(t):
        scales = listed(t.quantization and t.quantization.scale)
        quantisation = scales and (scales, listed(t.quantization.zeroPoint))
        return t.name or b"", listed(t.shape), t.type, contents(t.buffer), quantisation, t.isVariable

    def operator(op):
        code = model.operatorCodes[op.opcodeIndex]
        options = op.builtinOptions and {key: listed(value) for key, value in vars(op.builtinOptions).items()}
        kind = max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode or b"", code.version
        return kind, options, *map(listed, (op.inputs, op.outputs, op.intermediates, op.customOptions))

    return (
        [
            ([*map(tensor, each.tensors or ())], [*map(operator, each.operators or ())], listed(each.inputs))
            for each in model.subgraphs
        ],
        [(entry.name, contents(entry.buffer)) for entry in model.metadata or ()],
        [
            (each.signatureKey or b"", [vars(x) for x in each.inputs + each.outputs])
            for each in model.signatureDefs or ()
        ],
    )


@pytest.mark.parametrize("make", ["classifier", "recurrent", "with_custom_operator"])
def test_a_model_is_written_back_unchanged(make):
    data = getattr(small_models, make)()
    assert as_the_schema_reads(write_model(read_model(data))) == as_the_schema_reads(data)


@needs_shared
def test_real_models_are_written_back_unchanged():
    for path in model_paths("real") + model_paths("made"):
        if path.stat().st_size < 120_000:
            data = path.read_bytes()
            assert as_the_schema_reads(write_model(read_model(data))) == as_the_schema_reads(data), path.name


def test_fields_are_typed():
    main = read_model(small_models.classifier()).subgraphs[0]
    conv = main.operators[0]
    weights = main.tensors[conv.inputs[1]]
    assert (conv.kind, conv.options.strideW, main.tensors[main.inputs[0]].name) == ("CONV_2D", 2, "image")
    assert (weights.data.shape, weights.dtype, len(weights.quantisation.scales)) == ((8, 3, 3, 3), INT8, 8)
    assert not weights.data.flags.writeable


def test_all_written_data_is_aligned():
    tensors = [plain_tensor(f"c{size}", (size,), INT8, np.full(size, size, INT8)) for size in range(1, 40)]
    data = write_model(Model((Subgraph("", tuple(tensors), (), (0,), ()),), metadata=(Metadata("note", b"abcde"),)))
    base = np.frombuffer(data, np.uint8).ctypes.data
    assert {(tensor.data.ctypes.data - base) % 16 for tensor in read_model(data).subgraphs[0].tensors} == {0}
    assert data.index(b"abcde") % 16 == 0


def test_int4_is_unpacked_low_nibble_first():
    packed = plain_tensor("w", (3,), INT8)._replace(type="INT4", stored=memoryview(b"\x8f\x07"))
    model = read_model(write_model(Model((Subgraph("", (packed,), (), (0,), ()),))))
    assert model.subgraphs[0].tensors[0].data.tolist() == [-1, -8, 7]


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "x")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "empty"),
        (b"\x1c\0\0\0TF", "truncated"),
        (small_models.classifier()[:900], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><html></html>", "HTML"),
        (b"\x08\x08\x12\x07pytorch\x1a\x032.1", "ONNX"),
        (b"\x89HDF\r\n\x1a\n" + bytes(9), "Keras"),
        (zipped("model.weights.h5"), "Keras"),
        (zipped("model.tflite"), "zip archive"),
        (bytes(100), "unknown kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named(data, named):
    with pytest.raises(InvalidModel, match=named):
        read_model(data)


def test_every_truncation_is_refused():
    data = small_models.classifier()
    for size in range(0, len(data) - 8, 7):
        with pytest.raises(InvalidModel):
            read_model(data[:size])


def two_convolutions():
    net = Net()
    net.finish(net.conv(net.conv(net.input((1, 4, 4, 2)), 4), 4))
    return net


def put(target, **fields):
    vars(target).update(fields)


DAMAGE = {
    "refers to tensor 99": lambda net: put(net.graph.operators[0], inputs=[99, 1, 2]),
    "refers to tensor -2": lambda net: put(net.graph.operators[0], inputs=[-2, 1, 2]),
    "has code 7": lambda net: put(net.graph.operators[0], opcodeIndex=7),
    "uses buffer 50": lambda net: put(net.graph.tensors[1], buffer=50),
    "cycle": lambda net: put(net.graph.operators[0], inputs=[6, 1, 2]),
    "nothing writes": lambda net: put(net.graph, inputs=[]),
    "already has a value": lambda net: put(net.graph.operators[1], outputs=[3]),
    "is also a constant": lambda net: put(net.graph, inputs=[0, 1]),
    "writes tensor 't3'": lambda net: put(net.graph.tensors[3], isVariable=True),
    "needs 72 bytes; its buffer has 5": lambda net: put(net.model.buffers[1], data=[1] * 5),
    "the scale 0,": lambda net: put(net.graph.tensors[3].quantization, scale=[0.0]),
    "the scale -1,": lambda net: put(net.graph.tensors[0].quantization, scale=[-1.0]),
    "the scale nan": lambda net: put(net.graph.tensors[1].quantization, scale=[1, 1, float("nan"), 1]),
    "3 scales along axis 0": lambda net: put(net.graph.tensors[1].quantization, scale=[1.0] * 3, zeroPoint=[0] * 3),
    "a stride of 0": lambda net: put(net.graph.operators[0].builtinOptions, strideW=0),
    "unknown shape": lambda net: put(net.graph.tensors[0], shape=[1, -1, -1, 2]),
    "schema version 2": lambda net: put(net.model, version=2),
    "call each other": lambda net: net.emit("CALL_ONCE", [], [], initSubgraphIndex=0),
    "calls subgraph 4": lambda net: net.emit("CALL_ONCE", [], [], initSubgraphIndex=4),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message):
    net = two_convolutions()
    DAMAGE[message](net)
    with pytest.raises(InvalidModel, match=message):
        read_model(net.build(net.like(net.constant([0]))._replace(index=6)))


@pytest.mark.parametrize(("shape", "message"), [([2**20, 2**20], "bytes; the limit"), ([1] * 17, "17 dimensions")])
def test_an_absurd_shape_is_refused(shape, message):
    net = Net()
    with pytest.raises(TooLarge, match=message):
        read_model(net.build(net.input(shape)))


def test_a_newer_operator_is_kept_or_refused_by_name():
    net = Net()
    y = net.op("ABS", [net.input((4,))])
    put(net.model.operatorCodes[0], builtinCode=900, deprecatedBuiltinCode=127)
    data = net.build(y)
    assert read_model(data).subgraphs[0].operators[0].kind == "BUILTIN_900"
    assert as_the_schema_reads(write_model(read_model(data))) == as_the_schema_reads(data)
    net.graph.operators[0].builtinOptionsType = 250
    with pytest.raises(Unsupported, match="BUILTIN_900, has options from a newer"):
        read_model(net.build(y))


def test_an_option_that_the_schema_lacks_is_not_dropped_unseen():
    net = Net()
    y = net.softmax(net.input((4,)))
    net.graph.operators[0].builtinOptionsType = schema.BuiltinOptions.AbsOptions  # It has no fields.
    with pytest.raises(Unsupported, match="SOFTMAX, has options from a newer"):
        read_model(net.build(y))


def test_dropping_subgraphs_and_tensors_renumbers_what_refers_to_them():
    tensors = tuple(plain_tensor(name, (1,), INT8) for name in "abc")
    options = schema.CallOnceOptionsT()
    options.initSubgraphIndex = 2
    main = Subgraph("main", tensors, (2,), (2,), (Operator("CALL_ONCE", (), (), options),))
    others = [Subgraph(name, tensors, (1,), (1,), ()) for name in ("dead", "called", "signed")]
    model, kept = drop_unused_subgraphs(Model((main, *others), (Signature("s", 3, (("x", 1),), (("y", 1),)),)))
    model = read_model(write_model(drop_unused_tensors(model)[0]))
    assert kept == [0, 2, 3] and options.initSubgraphIndex == 2
    assert model.subgraphs[0].operators[0].callees == (1,)
    assert [[tensor.name for tensor in each.tensors] for each in model.subgraphs] == [["c"], ["b"], ["b"]]
    assert model.signatures == (Signature("s", 2, (("x", 0),), (("y", 0),)),)


def test_integer_io_keeps_names_and_signatures():
    source = read_model(small_models.float_edges())
    main = source.subgraphs[0]
    source = source._replace(signatures=(Signature("s", 0, (("x", main.inputs[0]),), (("y", main.outputs[0]),)),))
    model = with_integer_io(source)
    (conv,) = model.subgraphs[0].operators
    first = model.subgraphs[0].tensors[conv.inputs[0]]
    assert (model.subgraphs[0].inputs, model.subgraphs[0].outputs) == (conv.inputs[:1], conv.outputs)
    assert (first.name, first.dtype) == ("real_in", INT8)
    assert model.signatures[0][2:] == ((("x", conv.inputs[0]),), (("y", conv.outputs[0]),))


def test_integer_io_leaves_an_input_that_is_also_used_as_floats():
    net = Net()
    x = net.input((4,), "float32")
    model = read_model(net.build(net.quantize(x, "int8"), net.op("ABS", [x])))
    assert [operator.kind for operator in with_integer_io(model).subgraphs[0].operators] == ["QUANTIZE", "ABS"]
