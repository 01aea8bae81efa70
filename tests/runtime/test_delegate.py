import ctypes

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import carina
from carina.runtime import litert_abi
from carina.runtime.samples import sample, tamed
from tests.runtime import models
from tests.support.oracle import LiteRT, Oracle, assert_equal_outputs


def delegated(data, **options):
    return LiteRT(data, litert.OpResolverType.AUTO, experimental_delegates=[carina.delegate()], **options)


@pytest.mark.parametrize("compiled", [False, True], ids=["source", "compiled"])
@pytest.mark.parametrize("make", models.ALL)
def test_litert_gives_the_answers_of_the_device(make, compiled):
    oracle = Oracle(make())
    runner = delegated(carina.compile(make()).data if compiled else make())
    for seed in range(4):
        inputs = tamed(sample(oracle.inputs, seed=seed), oracle.inputs, 0, 5)
        assert_equal_outputs(runner.run(inputs), oracle.run(inputs))


@pytest.mark.parametrize("compiled", [False, True], ids=["source", "compiled"])
def test_litert_can_reset_the_state(compiled):
    runner = delegated(carina.compile(models.recurrent()).data if compiled else models.recurrent())
    inputs = sample(Oracle(models.recurrent()).inputs)
    first = runner.run(inputs)
    assert not np.array_equal(runner.run(inputs)[0], first[0])
    runner.interpreter.reset_all_variables()
    assert_equal_outputs(runner.run(inputs), first)


def test_one_delegate_serves_several_interpreters_given_paths(tmp_path):
    delegate, interpreters = carina.delegate(), []
    for make in (models.classifier, models.two_inputs):
        carina.compile(make()).save(path := tmp_path / f"{make.__name__}.tflite")
        interpreters.append((litert.Interpreter(str(path), experimental_delegates=[delegate]), Oracle(make())))
    del delegate
    for interpreter, oracle in interpreters:
        interpreter.allocate_tensors()
        for detail, x in zip(interpreter.get_input_details(), inputs := sample(oracle.inputs)):
            interpreter.set_tensor(detail["index"], x)
        interpreter.invoke()
        assert np.array_equal(
            interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), oracle.run(inputs)[0]
        )


@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
def test_inner_tensors_are_preserved_on_request():
    oracle, runner = (
        Oracle(models.classifier(), True),
        delegated(models.classifier(), experimental_preserve_all_tensors=True),
    )
    oracle.run(inputs := sample(oracle.inputs))
    runner.run(inputs)
    assert_equal_outputs(
        [runner.interpreter.get_tensor(number) for number in oracle.tensors], list(oracle.tensors.values())
    )


def test_resizing_an_input_is_refused():
    runner = delegated(models.classifier())
    runner.interpreter.resize_tensor_input(runner.inputs[0], (2, 12, 12, 3))
    with pytest.raises(RuntimeError, match=r"'image' must keep the shape \[1, 12, 12, 3\]"):
        runner.interpreter.allocate_tensors()


def test_a_litert_with_other_structures_is_refused(monkeypatch):
    class Shifted(ctypes.Structure):
        _fields_ = (("new", ctypes.c_void_p), *litert_abi.Tensor._fields_[:-2])

    monkeypatch.setattr(litert_abi, "Tensor", Shifted)
    with pytest.raises(RuntimeError, match="LiteRT's structures do not match"):
        delegated(models.classifier())
