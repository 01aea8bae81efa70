import re

import pytest

import carina
from tests.support.tflite_builder import Net


def compiled(inputs, outputs, kernel):
    net = Net(0)
    return carina.compile(net.build(net.conv(net.input((1, 32, 32, inputs)), outputs, kernel)), "ethos-u55-128").report


def channel_hints(report):
    return [advice for advice in report.advice if "channels" in advice]


@pytest.mark.parametrize(
    ("channels", "fewer", "words"),
    [((129, 128, 1), (128, 128, 1), "129 input channels"), ((64, 17, 3), (64, 16, 3), "17 output channels")],
)
def test_the_promised_saving_is_what_a_smaller_model_gets(channels, fewer, words):
    report = compiled(*channels)
    [hint] = channel_hints(report)
    assert words in hint
    promised = int(re.search(r"(\d+)%", hint)[1]) / 100
    assert promised == pytest.approx(1 - compiled(*fewer).cycles / report.cycles, abs=0.04)


def test_whole_multiples_get_no_advice():
    assert channel_hints(compiled(32, 64, 3)) == []
