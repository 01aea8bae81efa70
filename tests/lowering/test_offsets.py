"""A sum with a constant for each channel, against TFLite Micro on every input."""

import numpy as np
import pytest

from carina.program.arithmetic import Operation
from tests.support.compiled import Case
from tests.support.imported import imported
from tests.support.lowered import assert_lowers_exactly
from tests.support.tflite_builder import Net


def offset_model(seed, shape):
    net = Net(seed)
    net.dyadic, net.lopsided = seed % 4 == 3, seed % 3 == 1
    x = net.input(shape)
    operands = x, net.random_constant(shape[-1:], x._replace(scale=x.scale * net.random.uniform(0.02, 1.5)))
    return net.build(net.binary("ADD", *operands[:: 1 if seed % 2 else -1], ("NONE", "RELU", "RELU6")[seed % 3]))


def operations(data, **options):
    return [step.operation for step in assert_lowers_exactly(imported(data).graphs[0], **options).steps]


@pytest.mark.parametrize("shape", [(1, 16, 16, 24), (2, 128, 9), (256, 80)])
@pytest.mark.parametrize("seed", range(4))
def test_every_input_of_every_channel(seed, shape):
    every = np.arange(-128, 128, dtype=np.int8).repeat(shape[-1]).reshape(shape)
    Case(offset_model(seed, shape), [[every]]).check()


def test_it_is_a_convolution_unless_small_or_lean():
    data = offset_model(0, (1, 16, 16, 24))
    assert operations(data) == [Operation.DEPTHWISE]
    assert operations(data, smallest=True) == [Operation.ADD]
    assert operations(offset_model(0, (1, 4, 4, 24))) == [Operation.ADD]
