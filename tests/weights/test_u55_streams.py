import zlib

import numpy as np
import pytest
from ethosu import mlw_codec

from carina.errors import InternalError, InvalidStream
from carina.kernels.ir import ChannelScales
from carina.targets.u55 import streams
from carina.targets.u55.config import CONFIGS
from carina.weights.decoder import decode
from carina.weights.encoder import encode
from tests.support.weights import job_for, offsets_in_order

U55, TWO_CORES = CONFIGS["ethos-u55-128"], CONFIGS["ethos-u65-512"]


@pytest.mark.parametrize(
    ("name", "shape", "traversal", "bits", "block", "dilation", "length", "checksums"),
    [
        ("u55-128", (20, 3, 3, 40), "depth-first", 8, 16, (1, 1), 13824, [0x90BD4DA4]),
        ("u55-32", (20, 3, 3, 20), "part-kernel", 8, 8, (1, 1), 5760, [0xAB8B9E77]),
        ("u55-128", (20, 5, 9, 20), "part-kernel", 16, 16, (2, 1), 26496, [0x5B196139]),
        ("u55-128", (20, 3, 3, 1), "depthwise", 8, 16, (1, 1), 288, [0xB3D9A0AF]),
        ("u65-512", (37, 1, 1, 40), "depth-first", 16, 32, (1, 1), 1152, [0xB3B84265, 0xDBBBE981]),
    ],
)
def test_known_orders(name, shape, traversal, bits, block, dilation, length, checksums):
    job = job_for(shape, traversal, bits, block, dilation=dilation)

    def flatten(weights):
        return [decode(stream, length) for stream in streams.encode_weights(job, weights, CONFIGS[f"ethos-{name}"], 0)]

    assert [zlib.crc32(offsets.tobytes()) for offsets in offsets_in_order(flatten, shape)] == checksums


def random_case(seed):
    random = np.random.default_rng(seed)
    traversal = ["depth-first", "part-kernel", "depthwise"][seed % 3]
    shape = *random.integers(1, [70, 11, 11]).tolist(), 1 if traversal == "depthwise" else int(random.integers(1, 50))
    bits, block = int(random.choice([8, 16])), int(random.choice([16, 32, 48, 128]))
    job = job_for(shape, traversal, bits, block, dilation=random.integers(1, 3, 2).tolist())
    return job, random.integers(-255, 256, shape).astype(np.int16)


@pytest.mark.parametrize("name", CONFIGS)
def test_weights_come_back(name):
    for seed in range(30):
        job, weights = random_case(seed)
        encoded = streams.encode_weights(job, weights, CONFIGS[name], seed % 2)
        assert np.array_equal(streams.decode_weights(job, encoded, CONFIGS[name]), weights)


@pytest.mark.parametrize("name", ["ethos-u55-32", "ethos-u55-256"])
def test_order_is_velas(name):
    for seed in range(20):
        job, weights = random_case(seed)
        theirs, _ = mlw_codec.reorder_encode(
            *(8, CONFIGS[name].microblock[2], weights, job.block.channels, seed % 3 == 2, job.block.part_kernel),
            *(8 * job.input.dtype.itemsize, 8 // job.window.rows.dilation, 8 // job.window.columns.dilation),
        )
        assert np.array_equal(streams.decode_weights(job, [bytes(theirs)], CONFIGS[name]), weights)


@pytest.mark.parametrize("inputs", [8, 24, 40])
def test_order_keys_tell_streams_apart(inputs):
    weights = np.random.default_rng(0).integers(-99, 99, (40, 3, 3, inputs)).astype(np.int16)
    jobs = [job_for(weights.shape, way, 8, block) for way in ("depth-first", "part-kernel") for block in (16, 48, 64)]
    pairs = {(streams.weight_order(job, U55), streams.encode_weights(job, weights, U55, 0)) for job in jobs}
    assert len(pairs) == len({key for key, _ in pairs}) == len({stream for _, stream in pairs})


def test_one_channel_leaves_the_second_core_idle():
    job = job_for((1, 1, 1, 8), "depth-first", 8, 16)
    assert len(streams.encode_weights(job, np.ones((1, 1, 1, 8), np.int16), TWO_CORES, 1)) == 1
    assert len(streams.encode_scales(ChannelScales(*np.ones((3, 1), np.int64)), TWO_CORES)) == 1


@pytest.mark.parametrize(
    ("sequences", "fault"),
    [([[0] * 63], "holds 63 values"), ([[0] * 65], "more values"), ([[1] * 64], "padding"), ([], "0 weight stream")],
)
def test_streams_must_match_their_job(sequences, fault):
    job = job_for((8, 1, 5, 1), "depthwise", 8, 8)
    with pytest.raises(InvalidStream, match=fault):
        streams.decode_weights(job, [encode(np.array(values, np.int16), 0) for values in sequences], U55)


def test_known_scale_record():
    (stream,) = streams.encode_scales(ChannelScales(*np.array([[-164], [1359514674], [37]])), U55)
    assert stream.hex() == "5cffffffff328c085125" + "00" * 6


@pytest.mark.parametrize("config", [U55, TWO_CORES])
def test_scales_come_back(config):
    scales = ChannelScales(*np.array([[-(2**39), 2**39 - 1, -1], [0, 2**32 - 1, 5], [0, 63, 31]]))
    job = job_for((3, 1, 1, 1), "depthwise", 8, 16)
    assert np.array_equal(streams.decode_scales(job, streams.encode_scales(scales, config), config), scales)


@pytest.mark.parametrize("record", [(2**39, 1, 0), (-(2**39) - 1, 1, 0), (0, 2**32, 0), (0, -1, 0), (0, 1, 64)])
def test_scale_fields_are_never_masked(record):
    with pytest.raises(InternalError):
        streams.encode_scales(ChannelScales(*np.array(record)[:, None]), U55)


@pytest.mark.parametrize(("stream", "fault"), [(bytes(16), "too short"), (bytes(9) + b"\x40" + bytes(22), "reserved")])
def test_damaged_scale_streams(stream, fault):
    with pytest.raises(InvalidStream, match=fault):
        streams.decode_scales(job_for((2, 1, 1, 1), "depthwise", 8, 16), [stream], U55)
