"""A compile that goes wrong anywhere must say so, and give no file."""

from dataclasses import replace

import pytest

import carina
from carina.compiler import sources
from carina.errors import InternalError
from carina.graph.ops import Conv
from carina.program.commands import Wait
from carina.schedule import emission, memory
from tests.support.tflite_builder import Net
from tests.support.tosa_builder import Tosa


def classifier():
    net = Net()
    x = net.conv(net.conv(net.input((1, 24, 24, 16)), 32, 3), 32, 3)
    return net.build(net.softmax(net.dense(net.reshape(net.pool("MAX_POOL_2D", x, 12), (1, 128)), 10)))


def test_inner_tensors_are_compared_as_well_as_outputs():
    assert carina.compile(classifier()).compilation.verified_tensors >= 5
    assert carina.compile(classifier(), verify=False).compilation.verified_tensors is None


@pytest.mark.parametrize("optimise", ["Performance", "Size"])
def test_a_wrong_rewrite_is_caught_at_the_operator_that_it_spoils(monkeypatch, optimise):
    def spoil(graph, *_):
        nodes = (
            replace(node, bias=node.bias + 40) if isinstance(node, Conv) and node.origin.position == 1 else node
            for node in graph.nodes
        )
        return replace(graph, nodes=tuple(nodes))

    monkeypatch.setattr(sources, "optimise", spoil)
    with pytest.raises(InternalError, match="differs from its source at operator 1, CONV_2D"):
        carina.compile(classifier(), optimise=optimise)


def test_a_missing_wait_is_caught(monkeypatch):
    synchronise = emission.synchronise
    monkeypatch.setattr(
        emission, "synchronise", lambda *given: [each for each in synchronise(*given) if not isinstance(each, Wait)]
    )
    with pytest.raises(InternalError, match="hazards"):
        carina.compile(classifier())


def test_buffers_that_overlap_are_caught(monkeypatch):
    allocate = memory.allocate

    def pile_up(*given):
        found = allocate(*given)
        return found._replace(addresses=found.addresses * 0)

    monkeypatch.setattr(memory, "allocate", pile_up)
    with pytest.raises(InternalError):
        carina.compile(classifier())


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("axis", [0, 1])
def test_inputs_that_overflow_a_tosa_sum_are_not_taken_for_a_bug(accelerator, axis):
    net = Tosa()
    x = net.input([3000, 3] if axis == 0 else [3, 3000], "int32")
    assert carina.compile(net.build(net.reduce("SUM", x, axis)), accelerator).compilation.verified_tensors
