from dataclasses import replace

import pytest

from carina.errors import InternalError
from carina.graph.ops import Fold
from carina.kernels.printer import format_kernels
from carina.kernels.verify import verify_kernels
from carina.lowering import lower
from carina.numerics.window import Axis, Window
from tests.support.lowered import Sketch, target_named


@pytest.fixture
def kernels():
    net = Sketch()
    x = net.pool(net.input((1, 4, 4, 16)), Fold.MAX, Window(Axis(2, 2), Axis(2, 2)))
    return lower(net.graph(net.concat([x, x], 3)), target_named("ethos-u55-128"))


def test_kernels_print_their_views(kernels):
    assert format_kernels(kernels, origins=False).splitlines() == [
        "kernels(%0:int8[4,4,16]) {",
        "  %1:int8[2,2,32]([2,2,16] +16 /64,32) = max_pool %0, window=(2/2 pad 0:0, 2/2 pad 0:0), low=-128, high=127",
        "  %1([2,2,16] +0 /64,32) = max_pool %1([2,2,16] +16 /64,32), low=-128, high=127",
        "  return %1",
        "}",
    ]


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda pool, copy: (copy, pool), "reads bytes that nothing has written"),
        (lambda pool, copy: (pool,), "is not written whole"),
        (lambda pool, copy: (pool, copy, copy), "written already"),
        (lambda pool, copy: (pool, replace(copy, output=copy.output._replace(row_stride=32))), "a byte twice"),
        (lambda pool, copy: (pool, replace(copy, output=copy.output._replace(offset=32))), "a view reaches"),
        (lambda pool, copy: (replace(pool, window=Window(Axis(3), Axis(2))), copy), "its window reaches"),
        (lambda pool, copy: (pool, replace(copy, input=copy.input._replace(row_stride=0))), "does not run forward"),
    ],
)
def test_the_verifier_finds_damage(kernels, damage, fault):
    verify_kernels(kernels)
    with pytest.raises(InternalError, match=fault):
        verify_kernels(replace(kernels, steps=damage(*kernels.steps)))
