"""Single operations against values worked out from the hardware references. Vela's files test the rest."""

import numpy as np
import pytest

from carina.errors import InvalidStream
from carina.kernels.ir import ChannelScales
from carina.numerics.activations import squash
from carina.numerics.scaling import Rounding
from carina.numerics.types import INT8, INT16, INT32, INT64, value_range
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Accumulators, Activation, Arithmetic, Move, Operation, Upscale
from carina.program.commands import ACCUMULATORS, CONSTANTS, SCRATCH, TABLES, Branch, Span, Tiles, Transfer
from carina.simulator import execute
from carina.simulator.execute import Executable
from carina.simulator.memory import POISON
from carina.targets.u85.tables import squash_table
from tests.support.jobs import addresses, dense, job_of
from tests.support.streams import blocked, npu_named, read, run, through_words

U55, U85 = npu_named("u55-128"), npu_named("u85-256")
OUTPUT = 1 << 15
MOST = (1 << 31) - 1


def computed(npu, operation, a, b=None, dtype=None, table=None, **fields):
    """Of an operation on vectors."""
    a, dtype = np.asarray(a), dtype or a.dtype
    second = None if b is None else dense((1, 1, len(b)), 8192, a.dtype)
    output = dense((1, 1, len(a)), OUTPUT, dtype)
    arithmetic = Arithmetic(*value_range(fields.get("index_type") or dtype))._replace(**fields)
    span = table and Span(TABLES, 0, len(table))
    job = job_of(Operation[operation], dense((1, 1, len(a)), 0, a.dtype), output, arithmetic=arithmetic, input2=second)
    loads = [Transfer(Span(CONSTANTS, 0, len(table)), span)] if table else []
    contents = {0: a} if b is None else {0: a, 8192: np.array(b, a.dtype)}
    return read(run([*loads, job._replace(table=span)], npu, contents, table or b""), output).ravel().tolist()


def words(*values):
    return np.array(values, INT32)


@pytest.mark.parametrize("npu", [U55, U85], ids=["u55", "u85"])
@pytest.mark.parametrize(
    ("rounding", "expected"), [(Rounding.DOUBLE, [2, -1, 2, -2, -2]), (Rounding.NATURAL, [1, -1, 2, -1, -2])]
)
def test_roundings(npu, rounding, expected):
    x = np.array([5, -5, 6, -6, -7], INT8)
    assert computed(npu, "SUM_POOL", x, multiplier=1 << 30, shift=32, rounding=rounding) == expected


def test_32_bit_results_saturate_on_the_u55_and_wrap_on_the_u85():
    assert computed(U55, "ADD", words(MOST, -MOST), [2, -2]) == [MOST, -MOST - 1]
    assert computed(U85, "ADD", words(MOST, -MOST), [2, -2]) == [-MOST, MOST]


@pytest.mark.parametrize("npu", [U55, U85], ids=["u55", "u85"])
def test_elementwise_modes_of_both_families(npu):
    x = np.array([10, -20, 30], INT16)
    assert computed(npu, "SUB", x, scalar=4, swap=True) == [-6, 24, -26]
    assert computed(npu, "MIN", x, [0]) == [0, -20, 0]
    assert computed(npu, "LEAKY_RELU", x, multiplier=3, shift=2) == [10, -15, 30]
    assert computed(npu, "CLZ", words(0, 1, -1, 1 << 20)) == [32, 31, 0, 11]
    assert computed(npu, "SHIFT_RIGHT", words(5, -5, 7), [1, 1, 0]) == [3, -2, 7]
    assert computed(npu, "MUL", words(MOST, -MOST), [MOST], shift=31) == [MOST - 1, 1 - MOST]


def test_elementwise_modes_of_the_u85():
    x, y = words(7, -7, 2), [2, 2, 2]
    assert computed(U85, "DIVIDE", x, y) == [3, -3, 1]
    assert computed(U85, "GREATER", x, y, INT8) == [-1, 0, 0]
    assert computed(U85, "AND_NOT", x, y) == [5, -7, 0]
    assert computed(U85, "SHIFT_RIGHT", x, y, rounding=Rounding.FLOOR) == [1, -2, 0]
    assert computed(U85, "SHIFT_RIGHT_LOGICAL", np.array([-8, 8], INT8), [1, 1]) == [124, 4]


def test_the_built_in_functions():
    x = np.array([1000, 12288, -12288], INT16)
    assert computed(U55, "SUM_POOL", x, activation=Activation.SIGMOID) == [17051, 23956, 8812]
    assert computed(U55, "SUM_POOL", x, activation=Activation.TANH) == [2661, 24956, -24956]


@pytest.mark.parametrize("activation", [Activation.TANH, Activation.SIGMOID])
def test_the_u85s_tables_equal_the_built_in_functions(activation):
    tanh = activation is Activation.TANH
    for x in np.arange(-32768, 32768).astype(INT16).reshape(4, -1):
        found = computed(U85, "SUM_POOL", x, table=squash_table(tanh), activation=activation, multiplier=5)
        assert found == squash(5 * x.astype(INT32), tanh).tolist()


@pytest.mark.parametrize("npu", [U55, U85], ids=["u55", "u85"])
def test_tables(npu):
    x, fields = np.array([-128, 0, 127], INT8), {"activation": Activation.TABLE}
    assert computed(npu, "SUM_POOL", x, table=bytes(range(255, -1, -1)), **fields) == [-1, 127, 0]
    squares = (np.arange(256, dtype=INT32) ** 2).tobytes()
    assert computed(npu, "SUM_POOL", x, None, INT32, squares, index_type=INT8, **fields) == [0, 128**2, 255**2]
    pairs = np.stack([np.arange(512) * 10, np.full(512, -100)], axis=1).astype(INT16).tobytes()
    assert computed(npu, "SUM_POOL", np.array([-32768, 64, 129], INT16), table=pairs, **fields) == [0, 2510, 2569]


@pytest.mark.parametrize("bricks", [False, True])
def test_four_tiles_follow_the_address_formula(bricks):
    source = dense((5, 6, 20), 0, INT16, bricks)._replace(tiles=Tiles(2, 2, 4, 4096, 8192, 12288))
    memory, output = (
        np.random.default_rng(0).integers(256, size=1 << 14).astype(np.uint8),
        dense((5, 6, 20), OUTPUT, INT16),
    )
    found = read(run([job_of(Operation.MAX_POOL, source, output)], U55, {0: memory}), output)
    for y, x, c in np.ndindex(source.shape):
        start = min(addresses(source, ([y], [x], [c])))
        assert found[y, x, c] == memory[start : start + 2].view(INT16)[0]


def test_spare_lanes_of_a_brick_are_destroyed():
    scratch = run([job_of(Operation.MAX_POOL, dense((1, 2, 3)), dense((1, 2, 3), OUTPUT, bricks=True))], U55, {})
    assert scratch[OUTPUT : OUTPUT + 33].tolist() == ([0] * 3 + [POISON] * 13) * 2 + [0]


@pytest.mark.parametrize("npu", [U55, U85], ids=["u55", "u85"])
@pytest.mark.parametrize("padding", [0, 1])
def test_an_average_sends_ties_away_whether_or_not_it_is_padded(npu, padding):
    x, output = np.array([1, 2, -5, 2], INT8), dense((1, 3 + padding, 1), OUTPUT)
    job = job_of(Operation.AVERAGE_POOL, dense((1, 4, 1)), output, window=Window(columns=Axis(2, after=padding)))
    assert read(run([job], npu, {0: x}), output).ravel().tolist() == [2, -2, -2, 2][: 3 + padding]


def test_nearest_upscaling():
    x, output = np.array([[1, 2], [3, 4]], INT8), dense((3, 4, 1), OUTPUT)
    job = job_of(Operation.SUM_POOL, dense((2, 2, 1)), output, upscale=Upscale.NEAREST)
    assert read(run([job], U55, {0: x}), output)[..., 0].tolist() == [[1, 1, 2, 2], [1, 1, 2, 2], [3, 3, 4, 4]]


@pytest.mark.parametrize("move", [Move((1, 2, 0)), Move((2, 0, 1)), Move(reverse=2)])
def test_moves(move):
    x = np.arange(24, dtype=INT8).reshape(2, 3, 4)
    expected = x[:, :, ::-1] if move.reverse else x.transpose(move.axes)
    output = dense(expected.shape, OUTPUT)
    found = read(run([job_of(Operation.SUM_POOL, dense(x.shape), output, move=move)], U85, {0: x}), output)
    assert np.array_equal(found, expected)


def test_accumulators_are_loaded_kept_and_stored():
    x, start, output = np.array([1, 2, 3], INT8), words(100, 200, 300), dense((1, 1, 3), OUTPUT, INT32)
    held, keep = output._replace(region=ACCUMULATORS), Arithmetic(*value_range(INT32), accumulators=Accumulators.KEEP)
    jobs = [
        job_of(Operation.LOAD, dense((1, 1, 3), 64, INT32), held),
        job_of(Operation.SUM_POOL, dense((1, 1, 3)), held, arithmetic=keep),
        job_of(Operation.SUM_POOL, dense((1, 1, 3)), output, arithmetic=keep._replace(multiplier=2)),
    ]
    assert read(run(jobs, U85, {0: x, 64: start}), output).ravel().tolist() == [204, 408, 612]


def test_weights_are_decoded_once_and_again_when_their_bytes_change(monkeypatch):
    output, buffer = dense((1, 1, 1), OUTPUT), Span(SCRATCH, 4096, 64)
    job = blocked(job_of(Operation.CONV, dense((1, 1, 1)), output, weights=(buffer,), scales=(buffer,)), U55)
    scales = U55.encode_scales(job, ChannelScales(*np.array([[0], [1], [0]], INT64)))[0]
    streams = [U55.encode_weights(job, np.full((1, 1, 1, 1), weight, INT16), 0)[0] for weight in (3, 5)]
    size = len(streams[0])
    job = job._replace(weights=(Span(SCRATCH, 4096, size),), scales=(Span(CONSTANTS, 2 * size, 16),))
    loads = [Transfer(Span(CONSTANTS, start, size), job.weights[0]) for start in (0, size, 0)]
    decoded, results, decode = [], [], U55.decode_weights
    monkeypatch.setattr(U55, "decode_weights", lambda *arguments: decoded.append(1) or decode(*arguments))
    stream = through_words([command for load in loads for command in (load, job)], U55)
    executable = Executable(stream, U55, b"".join([*streams, scales]))
    for _ in range(2):
        executable.run({SCRATCH: np.full(1 << 16, 2, np.uint8)}, lambda index, x: results.append((index, x.item())))
    assert results == [(1, 6), (3, 10), (5, 6)] * 2 and len(decoded) == 2


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (dense((1, 1, 4), (1 << 16) - 3), "command 0 .* outside the 65,536 bytes of region 1"),
        (dense((1, 1, 4), region=5), "outside the 0 bytes of region 5"),
        (dense((1, 1, 4), region=CONSTANTS), "writes to the constants"),
    ],
)
def test_an_access_outside_its_memory_is_an_error(output, message):
    with pytest.raises(InvalidStream, match=message):
        run([job_of(Operation.MAX_POOL, dense((1, 1, 4)), output)], U55, {}, bytes(16))


def test_a_loop_runs_while_its_result_is_not_zero_but_not_for_ever(monkeypatch):
    counter, total = dense((1, 1, 1)), dense((1, 1, 1), 16)
    steps = [(total, 3), (counter, -1)]
    jobs = [job_of(Operation.ADD, x, x, arithmetic=Arithmetic(-128, 127, scalar=step)) for x, step in steps]
    stream = through_words([blocked(job, U85) for job in jobs], U85)._replace(branches=(Branch(2, 0, True, 0),))
    scratch = np.zeros(32, np.uint8)
    scratch[0] = 7
    Executable(stream, U85, b"").run({SCRATCH: scratch})
    assert scratch[16] == 21
    monkeypatch.setattr(execute, "MOST_BRANCHES", 300)
    with pytest.raises(InvalidStream, match="has not stopped after 300 branches"):
        Executable(stream, U85, b"").run({SCRATCH: scratch})
