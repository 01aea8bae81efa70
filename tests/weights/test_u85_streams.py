import zlib

import numpy as np
import pytest

from carina.errors import InternalError, InvalidStream
from carina.kernels.ir import ChannelScales
from carina.targets.u85 import streams
from carina.weights.fast import decode_fast, encode_fast, item_bits
from carina.weights.order import ordered, sequence_length
from tests.support.weights import job_for, offsets_in_order


def with_format(job, **flags):
    return job._replace(block=job.block._replace(**flags))


@pytest.mark.parametrize(
    ("macs", "job", "checksums"),
    [
        (256, job_for((40, 3, 3, 70), "depth-first", 8, 16, 8), "e037ceaf"),
        (512, job_for((40, 3, 3, 20), "part-kernel", 8, 32, 16, stride=(2, 2)), "d090d4f0 3754f013"),
        (128, job_for((40, 9, 10, 20), "part-kernel", 16, 16, 8, stride=(1, 2)), "f3850eb2"),
        (1024, job_for((40, 5, 5, 1), "depthwise", 8, 32, 16), "e819c5d8 2db20884 1ac30528 1305760f"),
        (
            1024,
            with_format(job_for((40, 1, 1, 200), "depth-first", 8, 32, 32), sparse=True),
            "75f92896 339866d7 5c35d3b5 8a9a85d4",
        ),
    ],
)
def test_known_orders(macs, job, checksums):
    order = streams.order_of(job, macs)
    shape = 40, job.window.rows.taps, job.window.columns.taps, 1 if order.lane_inputs == 1 else job.input.shape[2]
    found = offsets_in_order(lambda weights: [ordered(order, weights, n) for n in range(order.decoders)], shape)
    assert " ".join(f"{zlib.crc32(offsets.tobytes()):08x}" for offsets in found) == checksums


def test_known_fast_order():
    shape = 40, 3, 3, 20
    job = with_format(job_for(shape, "part-kernel", 8, 16, 16), fast_weights=True)
    assert 2 * sequence_length(streams.order_of(job, 512), shape) == 15360
    (offsets,) = offsets_in_order(lambda w: [decode_fast(streams.encode_weights(job, w, 512, 1)[0], 15360)], shape)
    assert zlib.crc32(offsets.tobytes()) == 0xA258FA78


@pytest.mark.parametrize(("macs", "microblock"), [(128, 8), (256, 16), (512, 16), (1024, 32), (2048, 64)])
def test_weights_come_back(macs, microblock):
    for seed in range(48):
        random = np.random.default_rng(seed)
        traversal = ["depth-first", "part-kernel", "depthwise"][seed % 3]
        shape = *random.integers(1, [140, 10, 10]).tolist(), 1 if seed % 3 == 2 else int(random.integers(1, 80))
        weights = random.integers(-127, 128, shape).astype(np.int16) // random.choice([1, 32, 100]).astype(np.int16)
        geometry = random.integers(1, 3, 2).tolist(), random.integers(1, 4, 2).tolist()
        job = job_for(shape, traversal, int(random.choice([8, 16])), 64, microblock, *geometry)
        if traversal != "depthwise":
            job = with_format(job, sparse=seed % 4 > 1, fast_weights=seed % 2 > 0)
        if job.block.sparse:
            weights[..., ::2] = 0
        assert np.array_equal(streams.decode_weights(job, streams.encode_weights(job, weights, macs, 1), macs), weights)


def test_known_fast_stream():
    stream = b"\x02" + bytes(13) + b"\x4d\xc8" + bytes(16) + b"\x00\x41" + bytes(30)
    assert decode_fast(stream, 8).tolist() == [-38, -38, -38, -38, 50, -38, -38, 50]


@pytest.mark.parametrize(
    ("values", "bits"),
    [([-255, 1, 255], 2), ([1, 2, 3, 4], 4), (range(-7, 9), 4), (range(17), 8), (range(-255, 1), 8), (range(256), 8)],
)
def test_fast_streams_use_the_narrowest_item(values, bits):
    sequence = np.resize(np.array(values, np.int16), 1024)
    stream = encode_fast(sequence)
    assert len(stream) == 32 + 128 * bits
    assert np.array_equal(decode_fast(stream, 1024), sequence)


def test_wide_weights_have_no_fast_format():
    assert item_bits(np.arange(-128, 129, dtype=np.int16)) is None


@pytest.mark.parametrize(
    ("stream", "fault"),
    [(b"\x03" + bytes(63), "reserved"), (bytes(32), "32 bytes"), (bytes(13) + b"\x01" + bytes(50), "adjustment")],
)
def test_damaged_fast_streams(stream, fault):
    with pytest.raises(InvalidStream, match=fault):
        decode_fast(stream, 8)


@pytest.mark.parametrize(
    ("row", "sparse"),
    [([1, 1, 0, 0, 1, 1], True), ([1, 1, 1, 0, 0, 0], False), ([0, 0, 0, 0, 1, 1, 1], False), ([-128, 0, 0, 0], False)],
)
def test_sparsity(row, sparse):
    weights = np.array(row, np.int16).reshape(1, 1, 1, -1)
    assert streams.is_sparse(weights) == sparse
    if not sparse:
        with pytest.raises(InternalError):
            streams.encode_weights(
                with_format(job_for(weights.shape, "depth-first", 8, 8), sparse=True), weights, 256, 0
            )


@pytest.mark.parametrize(
    ("wide", "record", "known"),
    [(False, (-164, 1359514674, 37), "5cffffff328c08512500"), (True, (-6490, 32706, 24), "a6e6ffffffffc27f1800")],
)
def test_known_scale_records(wide, record, known):
    job = job_for((1, 1, 1, 8), "depth-first", 8, 32, 32)
    job = job._replace(arithmetic=job.arithmetic._replace(wide_accumulators=wide))
    scales = ChannelScales(*np.array(record)[:, None])
    assert streams.encode_scales(job, scales) == (bytes.fromhex(known) + bytes(310),)
    assert np.array_equal(streams.decode_scales(job, streams.encode_scales(job, scales)), scales)
