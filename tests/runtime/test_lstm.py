import itertools

import numpy as np
import pytest

import carina
from carina.errors import InvalidModel
from carina.runtime.samples import sample
from tests.runtime import models
from tests.support.oracle import LiteRT, Oracle, assert_equal_outputs
from tests.support.tflite_builder import Net

FEATURES = ("time_major", "coupled", "peephole", "projection", "layer_norm", "clip")
VARIANTS = [
    {name: {"projection": 3, "clip": 0.4}.get(name, True) for name in names}
    for count in range(len(FEATURES) + 1)
    for names in itertools.combinations(FEATURES, count)
]


def float_lstm(
    time_major=False,
    coupled=False,
    peephole=False,
    projection=0,
    layer_norm=False,
    clip=0.0,
    activation="TANH",
    cells=6,
):
    net = Net(7)
    x = net.input((2, 4, 5), "float32")
    batch, outputs = x.shape[time_major], projection or 6

    def weights(*shape):
        return net.constant(net.random.normal(0, 0.7, shape), "float32")

    def gates(*shape, count=4, present=True):
        return [weights(*shape) if present and not (coupled and gate == 0) else None for gate in range(count)]

    states = [net.tensor((batch, size), "float32", variable=True) for size in (outputs, 6)]
    inputs = [x, *gates(cells, 5), *gates(6, outputs), *gates(6, count=3, present=peephole), *gates(6)]
    inputs += [weights(outputs, 6), weights(outputs)] if projection else [None, None]
    inputs += [*states, *gates(6, present=layer_norm)]
    options = {"timeMajor": time_major, "cellClip": clip, "projClip": clip, "fusedActivationFunction": activation}
    return net.build(net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, (2, 4, outputs), **options))


def three_results(data):
    """Ours and LiteRT's, over successive runs."""
    interpreter, reference = carina.Interpreter(data, ["cpu"]), LiteRT(data)
    numbers = {detail["name"]: detail["index"] for detail in reference.interpreter.get_tensor_details()}
    for seed in range(3):
        reference.run(inputs := sample(interpreter.inputs, seed=seed))
        (found,) = interpreter.run_lstms(inputs)
        yield found, [reference.interpreter.get_tensor(numbers[name]) for name in interpreter.lstm_tensors[0]]


@pytest.mark.parametrize("variant", [*VARIANTS, {"activation": "RELU"}, {"activation": "RELU6"}], ids="-".join)
def test_float_variants_agree_with_litert(variant):
    for found, expected in three_results(float_lstm(**variant)):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("variant", VARIANTS, ids="-".join)
def test_int8_variants_equal_the_oracle(variant):
    """TFLite Micro has only the plain cell, so LiteRT is the oracle for the rest."""
    data = models.recurrent(**variant)
    if variant.keys() <= {"time_major", "clip"}:
        interpreter, oracle = carina.Interpreter(data, ["cpu"]), Oracle(data)
        for inputs in oracle.samples():
            assert_equal_outputs(interpreter.run(inputs), oracle.run(inputs))
    else:
        for found, expected in three_results(data):
            assert_equal_outputs(found, expected)


@pytest.mark.parametrize("variant", [{}, {"time_major": True}, {"clip": 0.4}], ids="-".join)
def test_int16_equals_tflite_micro(variant):
    data = models.recurrent("int16", **variant)
    interpreter, oracle = carina.Interpreter(data, ["cpu"]), Oracle(data)
    for inputs in oracle.samples():
        assert_equal_outputs(interpreter.run(inputs), oracle.run(inputs))


def test_the_final_hidden_state_is_the_last_step_and_can_be_set():
    interpreter = carina.Interpreter(float_lstm())
    inputs = sample(interpreter.inputs)
    (first,), (second,) = interpreter.run_lstms(inputs), interpreter.run_lstms(inputs)
    assert np.array_equal(first.hidden, first.sequence[:, -1])
    interpreter.reset()
    interpreter.set_state(dict(zip(interpreter.lstm_tensors[0], (first.hidden, first.cell))))
    assert_equal_outputs(interpreter.run(inputs), [second.sequence])


def test_mismatched_weights_are_refused_at_load():
    with pytest.raises(InvalidModel, match=r"operator 0, UNIDIRECTIONAL_SEQUENCE_LSTM .* input 1 should be \[6, 5\]"):
        carina.Interpreter(float_lstm(cells=7))
