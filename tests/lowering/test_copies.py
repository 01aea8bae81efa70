"""Which copies and passes are avoided, and which must stay."""

import numpy as np
import pytest

from carina.graph.ir import Foreign, Origin, State, Value
from carina.graph.ops import BinaryKind, Fold, Pad
from carina.kernels.ir import Kernel
from carina.lowering import limits
from carina.numerics.scaling import Stage
from carina.numerics.types import BOOL, INT8, INT16, INT32, INT64, UINT8
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Upscale
from tests.support.lowered import Sketch, assert_lowers_exactly

SHAPE = 1, 8, 6, 16


def operations(graph, accelerator="ethos-u55-128"):
    steps = assert_lowers_exactly(graph, accelerator).steps
    return [step.operation.name + "+table" * bool(step.table) if isinstance(step, Kernel) else "HOST" for step in steps]


@pytest.fixture
def net():
    return Sketch()


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_producers_write_into_nested_concatenations(net, axis):
    x = net.input(SHAPE)
    inner = net.concat([net.conv(x, 16), net.conv(x, 16)], axis)
    assert operations(net.graph(net.concat([net.conv(x, 16), inner], axis))) == ["CONV"] * 3


def test_other_readers_follow_a_part_into_its_concatenation(net):
    both = net.conv(net.input(SHAPE), 32)
    first, second = net.slice(both, 3, 0, 16), net.slice(both, 3, 16, 16)
    third = net.conv(second, 16, Window(Axis(3, 1, 1, 1, 1), Axis(3, 1, 1, 1, 1)))
    assert operations(net.graph(net.conv(net.concat([first, second, third], 3), 16))) == ["CONV"] * 3


def test_a_part_that_appears_twice_is_copied_once(net):
    x = net.conv(net.input(SHAPE), 16)
    assert operations(net.graph(net.concat([x, x], 3))) == ["CONV", "MAX_POOL"]


def test_an_input_is_copied_into_a_concatenation(net):
    x = net.input(SHAPE)
    assert operations(net.graph(net.concat([x, net.conv(x, 16)], 3))) == ["CONV", "MAX_POOL"]


def test_a_producer_writes_transposed_and_reversed(net):
    turned = net.transpose(net.conv(net.input(SHAPE), 16), (0, 2, 1, 3))
    assert operations(net.graph(net.slice(turned, 1, 5, 6, -1))) == ["CONV"]


def test_only_the_border_of_a_pad_is_written(net):
    x = net.conv(net.input(SHAPE), 16)
    kernels = assert_lowers_exactly(net.graph(net.add(Pad, (1, 8, 6, 32), INT8, x, (0, 0, 0, 0), 5)))
    assert [step.output.shape for step in kernels.steps] == [(8, 6, 16)] * 2
    assert kernels.steps[1].arithmetic[:2] == (5, 5)


def test_elementwise_work_between_transposes_keeps_its_memory_order(net):
    a, b = (net.transpose(net.input(SHAPE), (0, 3, 1, 2)) for _ in range(2))
    total = net.binary(BinaryKind.MAX, a, b, INT8)
    assert operations(net.graph(net.conv(net.transpose(total, (0, 2, 3, 1)), 16))) == ["MAX", "CONV"]


def test_a_flattened_transpose_reorders_the_weights(net):
    flat = net.reshape(net.transpose(net.input(SHAPE), (0, 3, 1, 2)), (1, 1, 1, -1))
    assert operations(net.graph(net.conv(flat, 64))) == ["CONV"]


@pytest.mark.parametrize("dtype", [INT8, INT16, INT32, INT64, BOOL])
def test_planes_become_pixels_by_a_convolution(net, dtype):
    found = operations(net.graph(net.transpose(net.input((3, 32, 32), dtype), (1, 2, 0))))
    assert found == ["CONV"]


def test_thin_parts_are_interleaved_by_a_convolution(net):
    x = net.input((1, 32, 32, 1))
    assert operations(net.graph(net.concat([x, x, x], 3))) == ["CONV"]
    planes = [net.lookup(x, net.data(256)) for _ in range(3)]
    assert operations(net.graph(net.concat(planes, 3))) == ["SUM_POOL+table"] * 3 + ["CONV"]


def test_a_few_channels_are_padded_by_a_convolution(net):
    assert operations(net.graph(net.add(Pad, (1, 32, 32, 5), INT8, net.input((1, 32, 32, 3)), (0, 0, 0, 1), 7))) == [
        "CONV"
    ]


def test_mirrored_padding_copies_only_the_borders(net):
    x = net.conv(net.input(SHAPE), 16)
    for axis in (1, 2):
        x = net.take(x, axis, np.pad(np.arange(SHAPE[axis]), 2, "reflect"))
    _, *copies = assert_lowers_exactly(net.graph(x)).steps
    assert sum(np.prod(copy.output.shape) for copy in copies) == x.size - np.prod(SHAPE)


def test_scattered_channels_are_taken_by_a_convolution(net):
    indices = net.random.permutation(16)[:12]
    assert operations(net.graph(net.take(net.input(SHAPE), 3, indices))) == ["CONV"]


@pytest.mark.parametrize(("factor", "count"), [(2, 1), (4, 4)])
def test_nearest_resizing_upscales(net, factor, count):
    tall = net.take(net.input(SHAPE), 1, np.arange(8).repeat(factor))
    kernels = assert_lowers_exactly(net.graph(net.take(tall, 2, np.arange(6).repeat(factor))))
    assert [step.upscale for step in kernels.steps] == [Upscale.NEAREST] * count


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT32])
def test_tables_and_clamps_fuse_into_their_producer(net, dtype):
    clamped = net.binary(BinaryKind.MAX, net.conv(net.input(SHAPE), 16), -7, INT8)
    once = net.lookup(clamped, net.data(256))
    assert operations(net.graph(net.lookup(once, net.data(256, dtype)))) == ["CONV+table"]


def test_a_table_fuses_into_every_part_of_a_concatenation(net):
    x = net.input(SHAPE)
    both = net.concat([net.conv(x, 16), x], 3)
    assert operations(net.graph(net.lookup(both, net.data(256)))) == ["CONV+table", "SUM_POOL+table"]


def test_a_table_stays_apart_if_its_input_has_another_reader(net):
    x = net.conv(net.input(SHAPE), 16)
    assert operations(net.graph(x, net.lookup(x, net.data(256)))) == ["CONV", "SUM_POOL+table"]


def test_a_change_of_sign_is_only_a_zero_point(net):
    x = net.conv(net.input(SHAPE), 16)
    assert operations(net.graph(net.rescale(x, UINT8, Stage.of(UINT8, zero=128)))) == ["CONV"]


def test_unused_work_is_dropped(net):
    x = net.input(SHAPE)
    net.conv(net.conv(x, 16), 16)
    assert operations(net.graph(net.pool(x, Fold.MAX, Window(Axis(2, 2), Axis(2, 2))))) == ["MAX_POOL"]


def test_a_state_is_written_directly_once_its_old_value_is_done_with(net):
    before = Value(SHAPE, INT8, tensor=9)
    after = net.conv(net.conv(before, 16), 16)
    assert operations(net.graph(net.conv(after, 8), states=[State(before, after, 0)])) == ["CONV"] * 3


def test_a_state_is_copied_if_its_old_value_is_read_later(net):
    before = Value(SHAPE, INT8, tensor=9)
    after = net.conv(net.input(SHAPE), 16)
    graph = net.graph(net.binary(BinaryKind.MIN, before, after, INT8), states=[State(before, after, 0)])
    assert operations(graph) == ["CONV", "MIN", "MAX_POOL"]


def test_a_state_is_written_back_before_unrelated_work(net):
    before = Value(SHAPE, INT8, tensor=9)
    queue = net.concat([before, net.input((1, 1, 6, 16))], 1)
    graph = net.graph(net.conv(net.conv(queue, 16), 16), states=[State(before, net.slice(queue, 1, 1, 8), 0)])
    assert operations(graph) == ["MAX_POOL"] * 3 + ["CONV"] * 2


def test_states_can_change_places(net):
    a, b = Value(SHAPE, INT8, tensor=8), Value(SHAPE, INT8, tensor=9)
    assert_lowers_exactly(net.graph(net.conv(a, 8), states=[State(a, b, 0), State(b, a, 0)]))


def test_each_tensor_that_the_cpu_sees_has_a_buffer_of_its_own(net):
    image, flat, result = (Value(shape, INT8, tensor=n) for n, shape in enumerate([SHAPE, (768,), SHAPE], 5))
    net.define(image, net.conv(net.input(SHAPE), 16))
    net.define(flat, image)
    net.nodes.append(Foreign((image, flat), (result,), Origin(0, 1, "CUSTOM", ""), limits.TYPE.refusal("")))
    kernels = assert_lowers_exactly(net.graph(result, flat, net.inputs[0]))
    assert sorted(value.tensor for value in kernels.tensors.values()) == [0, 5, 6, 7]
    assert kernels.outputs == (kernels.steps[-1].outputs[0], kernels.steps[-1].inputs[1], kernels.inputs[0])


def test_a_value_can_be_found_after_it_has_moved(net):
    x, part = net.input(SHAPE), Value(SHAPE, INT8, tensor=5)
    net.define(part, net.conv(x, 16))
    kernels = assert_lowers_exactly(net.graph(net.concat([net.conv(x, 8), part], 3)))
    assert kernels.probes[part].buffer is kernels.outputs[0]
    assert kernels.probes[part].offset == 8
