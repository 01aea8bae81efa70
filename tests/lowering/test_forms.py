"""The quicker forms of convolutions and sums are chosen where they pay, and are exact."""

from dataclasses import replace

import numpy as np
import pytest

from carina.graph.build import constant
from carina.graph.ir import Value
from carina.graph.ops import Binary, BinaryKind, Fold, Interpolate, Pad, Prelu, Taps, TransposeConv
from carina.lowering.tables import interpolated_table
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, INT16, INT64
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Operation
from tests.support.lowered import Sketch, assert_lowers_exactly

SAME = Axis(3, 1, 1, 1, 1)


def convolved(shape, channels, *window, accelerator="ethos-u55-256", smallest=False, **options):
    net = Sketch()
    graph = net.graph(net.conv(net.input(shape), channels, Window(*window), **options))
    return assert_lowers_exactly(graph, accelerator, smallest).steps


def test_a_strided_first_layer_takes_pixels_in_pairs():
    (kernel,) = convolved((1, 64, 64, 3), 16, Axis(3, 2, 1, 0, 1), Axis(3, 2, 1, 0, 1))
    assert kernel.weights.shape == (16, 3, 2, 6)


def test_a_window_without_padding_folds_its_width_into_depth():
    (kernel,) = convolved((1, 49, 12, 1), 32, Axis(10), Axis(4))
    assert (kernel.input.shape[2], kernel.input.column_stride) == (4, 1)


def test_a_padded_window_is_folded_through_a_copy_unless_memory_comes_first():
    arguments = (1, 49, 10, 1), 96, Axis(10, 1, 1, 4, 5), Axis(4, 1, 1, 1, 2)
    assert convolved(*arguments)[-1].weights.shape == (96, 10, 1, 4)
    assert len({kernel.output.buffer for kernel in convolved(*arguments, smallest=True)}) == 1


@pytest.mark.parametrize(("depth", "groups", "window"), [(8, 1, ()), (4, 1, (SAME, SAME)), (2, 2, (SAME, SAME))])
def test_few_output_channels_share_the_lanes_with_their_neighbours(depth, groups, window):
    kernels = convolved((1, 32, 32, depth), 2, *window, groups=groups)
    assert max(kernel.output.shape[2] for kernel in kernels) >= 8


def test_a_window_over_the_whole_input_is_a_fully_connected_layer():
    (kernel,) = convolved((1, 6, 72, 1), 72, Axis(6), Axis(72))
    assert kernel.input.shape == (1, 1, 432)


def test_a_long_vector_to_few_outputs_is_taken_in_halves():
    net = Sketch()
    result = net.conv(net.input((1, 1, 1, 4000)), 4)
    net.nodes[-1] = replace(net.nodes[-1], stage=net.stage(INT8, 1e-4))
    product, total, _ = assert_lowers_exactly(net.graph(result)).steps
    assert (len(product.weights), product.weights.size, total.operation) == (8, 16000, Operation.ADD)


@pytest.mark.parametrize(("accelerator", "shape"), [("ethos-u55-128", (5, 26)), ("ethos-u55-256", (26, 5))])
def test_an_odd_width_becomes_the_height_where_microblocks_are_flat(accelerator, shape):
    net = Sketch()
    x = net.conv(net.input((1, 26, 5, 32)), 64, Window(SAME, SAME))
    kernels = assert_lowers_exactly(net.graph(net.conv(x, 64, Window(SAME, SAME))), accelerator)
    assert [kernel.output.shape[:2] for kernel in kernels.steps] == [shape] * 2


def test_a_column_becomes_a_row():
    (kernel,) = convolved((1, 40, 1, 32), 32, SAME)
    assert kernel.output.shape == (1, 40, 32)


def test_a_batch_of_columns_is_one_image():
    (kernel,) = convolved((5, 40, 1, 32), 32, SAME)
    assert kernel.output.shape == (5, 40, 32)


def test_a_depthwise_row_is_taken_as_two():
    (kernel,) = convolved((1, 1, 520, 32), 32, Axis(), Axis(9), groups=32)
    assert kernel.output.shape == (2, 256, 32)


def test_pixels_of_16_channels_are_split_in_two():
    (kernel,) = convolved((1, 32, 32, 16), 32, SAME, SAME)
    assert kernel.weights.shape == (32, 3, 6, 8)


def test_a_large_max_pool_goes_one_axis_at_a_time():
    net, wide = Sketch(), Axis(9, 1, 1, 4, 4)
    kernels = assert_lowers_exactly(net.graph(net.pool(net.input((1, 13, 13, 32)), Fold.MAX, Window(wide, wide))))
    assert [kernel.window for kernel in kernels.steps] == [Window(rows=wide), Window(columns=wide)]


@pytest.mark.parametrize("operand", ["constant", "each pixel"])
def test_elementwise_work_on_three_channels_fills_the_lanes(operand):
    net = Sketch()
    other = constant(net.data(3)) if operand == "constant" else net.input((1, 32, 32, 1))
    product = net.binary(BinaryKind.MUL, net.input((1, 32, 32, 3)), other, INT8, net.stage(INT8, 0.01))
    assert assert_lowers_exactly(net.graph(product)).steps[-1].output.shape[2] % 8 == 0


def test_a_sum_over_a_transposed_axis_needs_no_copy():
    net = Sketch()
    total = net.reduce(Fold.SUM, net.transpose(net.input((32, 40)), (1, 0)), [0], INT16)
    assert [kernel.operation for kernel in assert_lowers_exactly(net.graph(total)).steps] == [Operation.REDUCE_SUM]


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_a_thin_frame_is_one_kernel_if_memory_comes_first(dtype):
    net = Sketch()
    framed = net.add(Pad, (1, 11, 9, 16), dtype, net.input((1, 8, 8, 16), dtype), (0, 2, 0, 0), -5 * (dtype == INT8))
    assert len(assert_lowers_exactly(net.graph(framed), smallest=True).steps) == 1


@pytest.mark.parametrize("window", [Window(), Window(SAME, SAME)])
def test_a_16_bit_zero_point_moves_into_the_bias(window):
    net = Sketch()
    result = net.conv(net.input((1, 6, 6, 8), INT16), 8, window)
    net.nodes[-1] = replace(net.nodes[-1], input_zero=-1234)
    assert assert_lowers_exactly(net.graph(result)).steps[-1].arithmetic.input_zero == 0


@pytest.mark.parametrize("rounding", list(Rounding))
def test_a_convolution_can_round_in_every_way(rounding):
    net = Sketch()
    result = net.conv(net.input((1, 16, 16, 1)), 8, dtype=INT16)
    stage = Stage(np.ones(8, INT64), np.arange(8), rounding, 0, -32768, 32767)
    net.nodes[-1] = replace(net.nodes[-1], stage=stage)
    kernels = assert_lowers_exactly(net.graph(result))
    assert (len(kernels.steps) == 1) == (rounding is not Rounding.TRUNCATE)


def test_a_dilated_row_is_one_kernel():
    (kernel,) = convolved((1, 1, 256, 32), 32, Axis(), Axis(3, 1, 16, 32, 0))
    assert kernel.window.rows == Axis(3, before=2)


@pytest.mark.parametrize("fold", [Fold.MAX, Fold.SUM, Fold.AVERAGE])
@pytest.mark.parametrize(("shape", "most_kernels"), [((1, 1, 400, 16), 1), ((1, 80, 80, 16), 40), ((2, 12, 8, 3), 12)])
def test_pools_with_long_strides_copy_nothing(fold, shape, most_kernels):
    net, dtype = Sketch(), INT16 if fold is Fold.SUM else INT8
    window = Window(Axis(4, 4) if shape[1] > 1 else Axis(), Axis(4, 4))
    kernels = assert_lowers_exactly(net.graph(net.pool(net.input(shape), fold, window, dtype, zero=3))).steps
    assert len(kernels) <= most_kernels
    assert all(kernel.window != Window() for kernel in kernels)


def test_groups_of_eight_channels_pair_up_where_memory_sets_the_pace():
    assert len(convolved((1, 32, 32, 64), 64, SAME, SAME, groups=8)) == 4


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("outputs", [11, 12])
def test_bilinear_doubling_is_one_average(dtype, outputs):
    net, positions = Sketch(), np.arange(outputs)
    taps = Taps(positions // 2, np.minimum(positions // 2 + 1, 5), 4 - positions % 2 * 2, positions % 2 * 2)
    stage = Stage.of(dtype, Scale(1, 4, Rounding.AWAY))
    result = net.add(Interpolate, (1, outputs, outputs, 8), dtype, net.input((1, 6, 6, 8), dtype), taps, taps, stage)
    assert [kernel.operation for kernel in assert_lowers_exactly(net.graph(result)).steps] == [Operation.AVERAGE_POOL]


def test_a_batch_of_vectors_becomes_a_patch():
    (kernel,) = convolved((64, 1, 1, 32), 32)
    assert kernel.output.shape == (8, 8, 32)


def test_thin_groups_share_a_kernel():
    assert len(convolved((1, 8, 8, 16), 48, SAME, SAME, groups=16)) == 2


def test_the_images_of_a_batch_share_their_weights():
    first, *others = convolved((3, 8, 8, 16), 16, SAME, SAME)
    assert [(other.weights is first.weights, other.scales is first.scales) for other in others] == [(True, True)] * 2


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    net = Sketch()
    x = net.input((1, 6, 6, 32))
    zero, weights, bias, stage = net.filter(x, (16, 3, 3, 32), INT8)
    result = net.add(TransposeConv, (1, 12, 12, 16), INT8, x, zero, weights, bias, (2, 2), (0, 0), stage)
    assert sum(kernel.weights.size for kernel in assert_lowers_exactly(net.graph(result)).steps) == weights.size


@pytest.mark.parametrize(("depth", "wide"), [(64, False), (2048, True)])
def test_accumulators_are_wide_only_if_a_sum_can_need_it(depth, wide):
    net = Sketch()
    (kernel,) = assert_lowers_exactly(net.graph(net.conv(net.input((1, 4, 4, depth), INT16), 16))).steps
    assert kernel.arithmetic.wide_accumulators == wide


@pytest.mark.parametrize("seed", range(8))
def test_equal_operand_scales_take_the_quick_add_for_every_pair_of_inputs(seed):
    net, half = Sketch(seed), Scale(1 << 30, 31, Rounding.DOUBLE, 20)
    every = np.arange(-128, 128, dtype=INT8)
    a, b = (Value((256, 256), INT8, data=data.copy()) for data in np.meshgrid(every, every))
    total = net.add(Binary, a.shape, INT8, BinaryKind.ADD, a, b, net.stage(INT8, 2.0**-20), 3, -9, half, half)
    (kernel,) = assert_lowers_exactly(net.graph(total)).steps
    assert kernel.arithmetic.a_scale == kernel.arithmetic.b_scale == Scale(1 << 15, 0, Rounding.NATURAL)


def test_a_plain_int16_leaky_relu_is_one_kernel():
    net = Sketch()
    x, alpha = net.input((4, 64), INT16), Value((1, 1), INT16, data=np.ones((1, 1), INT16))
    result = net.add(Prelu, x.shape, INT16, x, alpha, 0, 0, Stage.of(INT16), net.stage(INT16, 0.2))
    assert [kernel.operation for kernel in assert_lowers_exactly(net.graph(result)).steps] == [Operation.LEAKY_RELU]


def test_a_16_bit_table_is_taken_only_if_every_entry_is_interpolated():
    table = (np.arange(-32768, 32768, dtype=INT64) * 3 + 2 >> 2).astype(INT16)
    assert len(interpolated_table(table)) == 2048
    table[40_001] += 1
    assert interpolated_table(table) is None
