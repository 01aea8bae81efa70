"""Compiled files inside the real TFLite Micro, with its own planner and CPU kernels."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import carina
from carina.formats.compiled import read_compiled
from carina.formats.tflite import Metadata, Signature, read_model
from carina.formats.tflite_writer import write_model
from tests.support import small_models
from tests.support.compiled import Case
from tests.support.oracle import assert_equal_outputs
from tests.support.shared import model_paths, needs_shared
from tests.support.tflite_builder import Net
from tests.support.tflm_npu import TflmFailed, loads, needs_tflm, run_in_tflm

TARGETS = [("ethos-u55-128", "Shared_Sram"), ("ethos-u65-256", "Dedicated_Sram")]


def check_in_tflm(data, *target, invocations=None, **options):
    case = Case(data, invocations)
    compiled = case.compile(*target, **options)
    for found, expected in zip(run_in_tflm(compiled.data, case.invocations), case.expected, strict=True):
        assert_equal_outputs(found, expected)
    return read_compiled(compiled.data)


def kinds(file, subgraph=0):
    return [operator.kind for operator in file.model.subgraphs[subgraph].operators]


@needs_tflm
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target[0])
class TestInTflm:
    def test_one_segment(self, target):
        assert kinds(check_in_tflm(small_models.classifier(), *target)) == ["ethos-u"]

    def test_cpu_operators_between_segments(self, target):
        file = check_in_tflm(small_models.two_segments(), *target)
        assert kinds(file) == ["ethos-u", "DEQUANTIZE", "L2_NORMALIZATION", "QUANTIZE", "ethos-u"]

    def test_lstm_state_carries_over(self, target):
        assert kinds(check_in_tflm(small_models.recurrent(), *target)) == ["ethos-u"]

    def test_a_resource_variable_and_its_dropped_subgraph(self, target):
        file = check_in_tflm(small_models.streaming(), *target)
        assert (len(file.model.subgraphs), kinds(file)) == (1, ["ethos-u"])

    def test_a_loop(self, target):
        values = np.random.default_rng(0).integers(-128, 128, (1, 16), np.int8)
        file = check_in_tflm(
            small_models.loop(), *target, invocations=[[np.array(count, np.int32), values] for count in (3, 0, 1)]
        )
        assert "WHILE" in kinds(file) and "ethos-u" in kinds(file, 2)

    def test_state_survives_a_later_kernels_temporary_buffers(self, target):
        net = Net(8)
        y = net.reshape(net.lstm(net.input((1, 2, 8)), 16), (1, 1, 2, 16))
        file = check_in_tflm(net.build(net.transpose_conv(y, 16)), *target, ignore_ops="TRANSPOSE_CONV")
        assert kinds(file) == ["ethos-u", "TRANSPOSE_CONV", "ethos-u"]


@needs_tflm
def test_the_harness_notices_a_moved_tensor():
    case = Case(small_models.classifier())
    file = read_compiled(case.compile().data)
    words = np.frombuffer(file.model.metadata[-1].data, np.int32).copy()
    words[3 + file.model.subgraphs[0].inputs[0]] += 4
    damaged = write_model(file.model._replace(metadata=(file.model.metadata[-1]._replace(data=words.tobytes()),)))
    with pytest.raises(TflmFailed, match="driver refuses"):
        run_in_tflm(damaged, case.invocations)


def test_cpu_operators_signatures_and_metadata_are_kept():
    source = read_model(small_models.with_custom_operator())
    main = source.subgraphs[0]
    signature = Signature("serve", 0, (("x", main.inputs[0]),), (("y", main.outputs[0]),))
    source = source._replace(signatures=(signature,), metadata=(Metadata("labels", b"yes\nno"),))
    model = read_model(carina.compile(write_model(source)).data)
    after = model.subgraphs[0]
    assert after.operators[1]._replace(inputs=(), outputs=()) == main.operators[1]._replace(inputs=(), outputs=())
    assert model.signatures == (Signature("serve", 0, (("x", after.inputs[0]),), (("y", after.outputs[0]),)),)
    assert [entry.name for entry in model.metadata] == ["labels", "OfflineMemoryAllocation"]
    assert model.metadata[0].data == b"yes\nno"
    assert sum(tensor.is_constant and tensor.size_bytes > 0 for tensor in after.tensors) == 2


def test_the_scratch_outlives_a_result_whose_shape_is_left_out():
    net = Net()
    boxes, outputs = net.dequantize(net.dense(net.input((9, 4)), 4)), [net.tensor((), "float32") for _ in range(4)]
    net.emit("CUSTOM", [boxes] * 3, outputs, custom="TFLite_Detection_PostProcess")
    options = flexbuffers.Dumps({"max_detections": 5, "max_classes_per_detection": 2})
    net.graph.operators[-1].customOptions = list(options)
    file = read_compiled(carina.compile(net.build(*outputs)).data)
    assert kinds(file)[-2:] == ["TFLite_Detection_PostProcess", "ethos-u"]
    assert file.offsets[0][file.model.subgraphs[0].outputs[0]] + 160 <= file.calls[0, 3].scratch_bytes


def test_the_fast_scratch_is_empty_or_overlaps_nothing():
    case = Case(small_models.classifier())
    for target in TARGETS:
        file = read_compiled(case.compile(*target).data)
        fast = file.model.subgraphs[0].operators[0].inputs[3]
        if target[1] == "Shared_Sram":
            assert file.model.subgraphs[0].tensors[fast].shape == (0,)
        else:
            assert file.fast_scratch_bytes > 0 and file.offsets[0][fast] >= file.arena_bytes


@needs_tflm
@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target[0])
@pytest.mark.parametrize("path", model_paths("real") + model_paths("made"), ids=lambda path: path.stem)
def test_the_corpus_in_tflm(path, target):
    if not loads(path.read_bytes(), 1 << 27) and not loads(carina.compile(path, verify=False).data, 1 << 27):
        pytest.skip("TFLite Micro lacks a kernel that the model needs")
    kinds = {operator.kind for operator in read_model(path.read_bytes()).subgraphs[0].operators}
    if kinds & {"FLOOR_DIV", "TFLite_Detection_PostProcess"}:
        pytest.skip("the wheel has no int32 FLOOR_DIV, and returns only the first element of a result without a shape")
    check_in_tflm(path, *target, verify=False)
