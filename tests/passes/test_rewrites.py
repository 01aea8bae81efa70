"""Each rewrite beside its near miss. Every case is also evaluated before and after."""

from dataclasses import replace

import numpy as np
import pytest

from carina.errors import Limit
from carina.graph import ops
from carina.graph.build import constant
from carina.graph.ir import Foreign, State, Value
from carina.graph.ops import BinaryKind, Fold
from carina.numerics.scaling import Rounding, Scale, Stage
from carina.numerics.types import INT8, UINT8
from carina.numerics.window import Axis, Window
from carina.passes import optimise
from tests.support.lowered import Sketch
from tests.support.rewritten import assert_optimises_exactly, kinds, work

SAME = Window(*[Axis(3, 1, 1, 1, 1)] * 2)
VALID = Window(Axis(3), Axis(3))


def image(shape=(1, 8, 8, 8), dtype=INT8):
    sketch = Sketch()
    return sketch, sketch.input(shape, dtype)


def optimised(sketch, *outputs):
    return assert_optimises_exactly(sketch.graph(*outputs))


def change_last(sketch, **changes):
    sketch.nodes[-1] = replace(sketch.nodes[-1], **changes)
    return sketch.nodes[-1]


def conv_sizes(graph):
    return [op.weights.shape[::3] for op in graph.nodes if isinstance(op, ops.Conv)]


def test_dead_code_goes_and_constants_fold():
    sketch, x = image()
    sketch.conv(x, 4)
    known = sketch.conv(constant(sketch.data((1, 8, 8, 3))), 8)
    assert kinds(optimised(sketch, sketch.binary(BinaryKind.ADD, x, known, INT8))) == ["Binary"]


def test_a_constant_that_would_grow_in_flash_is_not_folded():
    sketch, _ = image()
    tiled = sketch.take(constant(sketch.data((1, 100))), 0, np.zeros(100, int))
    assert kinds(optimised(sketch, tiled)) == ["Take"]


@pytest.mark.parametrize("zero, count", [(3, 3), (4, 5)])
def test_repeated_work_is_shared(zero, count):
    sketch, x = image()
    sums = [sketch.reduce(Fold.SUM, x, [3], INT8, zero=each) for each in (3, zero)]
    ends = [sketch.reduce(Fold.MAX, each, [1], INT8) for each in sums]
    assert len(work(optimised(sketch, sketch.concat(ends, 3)))) == count


def test_values_that_the_cpu_and_states_use_survive():
    sketch, x = image()
    before = Value(x.shape, INT8)
    same = sketch.rescale(x, INT8)
    hosted = Value(x.shape, INT8, tensor=5)
    sketch.nodes.append(Foreign((same,), (hosted,), sketch.origin, Limit("", "", "").refusal("")))
    after = sketch.rescale(before, INT8)
    found = optimise(sketch.graph(hosted, states=[State(before, after, 0)]))
    assert [node.results[0] for node in found.nodes] == [same, hosted, after]


@pytest.mark.parametrize("shared, expected", [(False, ["Lookup"]), (True, ["Lookup", "Binary"])])
def test_x_times_a_function_of_x_is_one_table(shared, expected):
    sketch, x = image()
    gate = sketch.lookup(x, sketch.data(256))
    y = sketch.binary(BinaryKind.MUL, x, gate, INT8, sketch.stage(INT8, 0.01))
    assert kinds(optimised(sketch, y, *[gate] * shared)) == expected


def test_tables_that_undo_each_other_across_a_reshape_vanish():
    sketch, x = image()
    order = sketch.random.permutation(256)
    there = sketch.reshape(sketch.lookup(x, (order - 128).astype(INT8)), (64, 8))
    assert kinds(optimised(sketch, sketch.lookup(there, (np.argsort(order) - 128).astype(INT8)))) == []


@pytest.mark.parametrize("limit, expected", [(40, ["Conv"]), (np.arange(8, dtype=INT8), ["Conv", "Binary"])])
def test_a_minimum_with_a_scalar_joins_the_clamp(limit, expected):
    sketch, x = image()
    other = limit if isinstance(limit, int) else constant(limit)
    assert kinds(optimised(sketch, sketch.binary(BinaryKind.MIN, sketch.conv(x, 8), other, INT8))) == expected


@pytest.mark.parametrize("bump, expected", [(0, "Rescale"), (1, "Lookup")])
def test_a_table_that_is_a_line_is_a_rescale(bump, expected):
    sketch, x = image()
    table = np.floor((np.arange(-128, 128) - 9) * 1.37 - 3.5).clip(-128, 127).astype(INT8)
    table[100] += bump
    assert kinds(optimised(sketch, sketch.lookup(x, table))) == [expected]


@pytest.mark.parametrize("zero, expected", [(-128, ["Conv"]), (-100, ["Rescale", "Conv"])])
def test_uint8_to_int8_is_a_zero_point(zero, expected):
    sketch, x = image(dtype=UINT8)
    y = sketch.conv(sketch.rescale(x, INT8, Stage.of(INT8, zero=zero)), 4, SAME)
    assert kinds(optimised(sketch, y)) == expected


@pytest.mark.parametrize(
    "value, window, amount, folds",
    [(5, VALID, 1, True), (5, SAME, 1, True), (6, VALID, 1, True), (6, SAME, 1, False), (5, VALID, 3, False)],
)
def test_padding_folds_into_a_convolution(value, window, amount, folds):
    sketch, x = image()
    y = sketch.conv(sketch.add(ops.Pad, (1, 8 + amount, 10, 8), INT8, x, (0, amount, 1, 0), value), 4, window)
    change_last(sketch, input_zero=5)
    assert ("Pad" not in kinds(optimised(sketch, y))) == folds


def test_padding_of_a_signal_folds_into_a_convolution():
    sketch, x = image((1, 20, 8))
    padded = sketch.reshape(sketch.add(ops.Pad, (1, 22, 8), INT8, x, (0, 2, 0), 0), (1, 1, 22, 8))
    assert kinds(optimised(sketch, sketch.conv(padded, 4, Window(columns=Axis(3))))) == ["Conv"]


@pytest.mark.parametrize(
    "fold, value, expected",
    [(Fold.MAX, -128, ["Pool"]), (Fold.MAX, -127, ["Pad", "Pool"]), (Fold.AVERAGE, 9, ["Conv"])],
)
def test_padding_folds_into_a_pool(fold, value, expected):
    sketch, x = image()
    padded = sketch.add(ops.Pad, (1, 10, 10, 8), INT8, x, (0, 1, 1, 0), value)
    assert kinds(optimised(sketch, sketch.pool(padded, fold, Window(Axis(2), Axis(3))))) == expected


def test_padded_channels_of_a_sum_need_no_second_tensor():
    sketch, x = image((1, 8, 8, 16))
    padded = sketch.add(ops.Pad, (1, 8, 8, 32), INT8, x, (0, 0, 0, 0), 4)
    found = optimised(sketch, sketch.binary(BinaryKind.ADD, padded, sketch.conv(x, 32), INT8, sketch.stage(INT8, 0.6)))
    assert "Pad" not in kinds(found)
    assert [op.result.shape[3] for op in found.nodes if isinstance(op, ops.Binary)] == [16]


@pytest.mark.parametrize("back, expected", [((0, 2, 3, 1), []), ((0, 3, 2, 1), ["Transpose"])])
def test_transposes_cancel(back, expected):
    sketch, x = image((1, 4, 5, 6))
    assert kinds(optimised(sketch, sketch.transpose(sketch.transpose(x, (0, 3, 1, 2)), back))) == expected


@pytest.mark.parametrize("rows, expected", [(1, ["Conv"]), (2, ["Transpose", "Conv"])])
def test_a_dense_layer_absorbs_the_flattening_of_planes(rows, expected):
    sketch, x = image((1, 4, 5, 6))
    flat = sketch.reshape(sketch.transpose(x, (0, 3, 1, 2)), (1, 1, rows, -1))
    assert kinds(optimised(sketch, sketch.conv(flat, 7))) == expected


def shuffled(sketch, x):
    pairs = sketch.reshape(x, (*x.shape[:3], 2, -1))
    return sketch.reshape(sketch.transpose(pairs, (0, 1, 2, 4, 3)), x.shape)


@pytest.mark.parametrize("exposed", [False, True])
def test_channel_shuffles_move_into_the_weights(exposed):
    sketch, x = image()
    x = sketch.concat([sketch.conv(x, 8), sketch.conv(x, 8)], 3)
    for _ in range(3):
        mixed = shuffled(sketch, x)
        x = sketch.concat([sketch.slice(mixed, 3, 0, 8), sketch.conv(sketch.slice(mixed, 3, 8, 8), 8)], 3)
    x = sketch.conv(shuffled(sketch, x), 16, SAME, groups=16)
    found = kinds(optimised(sketch, x if exposed else sketch.conv(x, 4)))
    assert "Transpose" not in found
    assert ("Take" in found) == exposed


def test_a_shuffle_passes_through_a_slice_that_cropping_has_made_idle():
    sketch, x = image()
    column = sketch.slice(sketch.conv(x, 8), 2, 5, 1)
    taken = sketch.take(sketch.conv(column, 8, SAME, groups=8), 3, np.array([6, 7, 1, 7, 4, 0, 2, 3, 5]))
    optimised(sketch, sketch.lookup(taken, sketch.data(256)))


def test_slices_of_a_concatenation_come_from_its_parts():
    sketch, x = image()
    parts = sketch.pool(x, Fold.MAX, SAME), sketch.pool(x, Fold.AVERAGE, SAME)
    planes = sketch.transpose(sketch.concat(parts, 3), (0, 3, 1, 2))
    assert "Concat" not in kinds(optimised(sketch, sketch.slice(planes, 1, 0, 8), sketch.slice(planes, 1, 8, 8)))


@pytest.mark.parametrize("zero, window, channels", [(-128, SAME, 5), (0, VALID, 5), (0, SAME, 8)])
def test_constant_channels_go_into_the_next_bias_unless_padding_shows_them(zero, window, channels):
    sketch, x = image()
    hidden = sketch.conv(x, 8)
    sketch.nodes[-1].bias[:3] = -(10**7)
    y = sketch.conv(hidden, 4, window)
    change_last(sketch, input_zero=zero)
    assert conv_sizes(optimised(sketch, y)) == [(channels, 8), (4, channels)]


def test_a_channel_that_some_input_can_lift_off_its_clamp_stays():
    sketch, x = image((1, 1, 1, 1))
    hidden = sketch.conv(x, 3)
    weights, bias = np.ones((3, 1, 1, 1), np.int16), np.array([0, -127, -126])
    change_last(sketch, input_zero=0, weights=weights, bias=bias, stage=Stage.of(INT8, clamp=(0, 127)))
    assert conv_sizes(optimised(sketch, sketch.conv(hidden, 4))) == [(2, 1), (4, 2)]


@pytest.mark.parametrize("exposed, channels", [(False, 6), (True, 8)])
def test_unread_channels_go_from_both_sides_of_a_sum(exposed, channels):
    sketch, x = image()
    first = sketch.conv(x, 8)
    total = sketch.binary(BinaryKind.ADD, first, sketch.conv(x, 8), INT8, sketch.stage(INT8, 0.5))
    y = sketch.conv(sketch.conv(total, 8, SAME, groups=8), 4)
    sketch.nodes[-1].weights[..., [1, 6]] = 0
    sizes = conv_sizes(optimised(sketch, y, *[first] * exposed))
    assert sizes == [(channels, 8), (channels, 8), (channels, 1), (4, channels)]


def test_a_depthwise_layer_picks_its_few_live_channels():
    sketch, x = image((1, 4, 4, 48))
    y = sketch.conv(sketch.conv(x, 48, SAME, groups=48), 4)
    sketch.nodes[-1].weights[..., np.arange(48) % 4 > 0] = 0
    assert conv_sizes(optimised(sketch, y)) == [(12, 1), (4, 12)]


def test_shared_weights_stay_shared():
    sketch, x = image()
    first = sketch.conv(x, 8)
    sketch.nodes[-1].weights[..., 2] = 0
    sketch.nodes.append(replace(sketch.nodes[-1], result=Value(first.shape, INT8), input=first))
    before, after = work(optimised(sketch, sketch.nodes[-1].result))
    assert before.weights is after.weights


@pytest.mark.parametrize("exposed, widths", [(False, [7, 3, 1]), (True, [64, 3, 1])])
def test_only_the_steps_behind_the_last_one_are_computed(exposed, widths):
    sketch, x = image((1, 1, 64, 8))
    layers = [x]
    for dilation in 1, 2, 4:
        layers.append(sketch.conv(layers[-1], 8, Window(columns=Axis(3, 1, dilation, 2 * dilation))))
    found = optimised(sketch, sketch.slice(layers[-1], 2, 63, 1), *[layers[1]] * exposed)
    assert [op.result.shape[2] for op in found.nodes if isinstance(op, ops.Conv)] == widths


@pytest.mark.parametrize("window, expected", [(Window(), ["Conv", "Take"]), (SAME, ["Take", "Conv"])])
def test_a_pointwise_convolution_runs_before_pixels_are_repeated(window, expected):
    sketch, x = image()
    assert kinds(optimised(sketch, sketch.conv(sketch.take(x, 1, np.arange(16) // 2), 4, window))) == expected


@pytest.mark.parametrize("high_weight, expected", [(0, []), (1, ["Interpolate"])])
def test_a_resize_that_mixes_nothing_goes(high_weight, expected):
    sketch, x = image()
    low = np.arange(8)
    taps = ops.Taps(low, (low + 1).clip(max=7), np.full(8, 4 - high_weight), np.full(8, high_weight))
    y = sketch.add(ops.Interpolate, x.shape, INT8, x, taps, taps, Stage.of(INT8, Scale(1, 4, Rounding.AWAY)))
    assert kinds(optimised(sketch, y)) == expected


@pytest.mark.parametrize("axes, transposes", [((0, 3, 1, 2), 0), ((0, 3, 2, 1), 3)])
def test_transposes_around_a_layer_in_nchw_cancel(axes, transposes):
    sketch, x = image()
    a, b = sketch.transpose(x, (0, 3, 1, 2)), sketch.transpose(sketch.conv(x, 8), axes)
    both = sketch.concat([sketch.binary(BinaryKind.ADD, a, b, INT8), a], 1)
    padded = sketch.add(ops.Pad, (1, 16, 10, 10), INT8, both, (0, 0, 1, 1), 3)
    found = kinds(optimised(sketch, sketch.conv(sketch.transpose(padded, (0, 2, 3, 1)), 4, VALID)))
    assert (found.count("Transpose"), found.count("Pad")) == (transposes, 0)


@pytest.mark.parametrize("order, expected", [(np.sort, ["Pool", "Lookup"]), (np.array, ["Lookup", "Pool"])])
def test_a_rising_table_follows_a_max_pool(order, expected):
    sketch, x = image()
    y = sketch.pool(sketch.lookup(x, order(sketch.data(256))), Fold.MAX, Window(Axis(2, 2), Axis(2, 2)))
    assert kinds(optimised(sketch, y)) == expected
