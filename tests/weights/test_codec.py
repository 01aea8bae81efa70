import numpy as np
import pytest
from ethosu import mlw_codec

from carina.errors import InternalError, InvalidStream
from carina.weights.decoder import decode, slice_headers
from carina.weights.encoder import encode
from tests.support.weights import random_sequence

VECTORS = {
    "2e00480088f6ff00883bffffffffffff": [0, 1, -1, 5, -9, 20],
    "21006412e4870139a2acfeffffffffff": [0, 0, 0, 7, -3, *[0] * 7, 7, 2, 0, -3, 0, 0],
    "46005c00ee2fa0ffff0004103080e0ff": [127, -128, 255, -255, 0, 1, 2, 3, 4],
    "68005c21280c28ffff3f6940da3f84ff30d00200a007065ef2ffffffffffffff": [
        *[1, -1, *[0] * 30, 20, 20, -1, 1, 0, 1, 1, -1, 20, *[0] * 9],
        *[20, -1, 1, -1, 0, 0, 20, *[0] * 17, 3, 0],
    ],
    "030040001000fe00f0ffffffffffffff": [0] * 64,
}


@pytest.mark.parametrize("stream", VECTORS)
def test_known_streams(stream):
    assert decode(bytes.fromhex(stream), 1000).tolist() == VECTORS[stream]


@pytest.mark.parametrize("effort", [0, 1])
def test_both_decoders_read_our_streams(effort):
    for seed in range(400):
        sequence = random_sequence(seed)
        stream = encode(sequence, effort)
        assert np.array_equal(decode(stream, len(sequence)), sequence), seed
        assert mlw_codec.decode(bytearray(stream)) == sequence.tolist(), seed


def test_we_read_velas_streams():
    for seed in range(200):
        sequence = random_sequence(seed)
        assert np.array_equal(decode(bytes(mlw_codec.encode(sequence.tolist())), len(sequence)), sequence), seed


@pytest.mark.parametrize("effort", [0, 1])
@pytest.mark.parametrize("length", [32766, 32767, 32768, 65535, 100_000])
@pytest.mark.parametrize("gap", [0, 1, 3])
def test_long_slices_are_cut(effort, length, gap):
    sequence = np.zeros((length, 1 + gap), np.int16)
    sequence[:, -1] = np.random.default_rng(0).choice([-90, -70, 50, 100], length)
    assert np.array_equal(decode(encode(sequence.ravel(), effort), sequence.size), sequence.ravel())


@pytest.mark.parametrize("effort", [0, 1])
@pytest.mark.parametrize("places", [[], [0], [-1], [100_000], [0, -1], [70_000, 70_001, 200_000]])
def test_long_runs(effort, places):
    sequence = np.zeros(300_000, np.int16)
    sequence[places] = -255
    stream = encode(sequence, effort)
    assert np.array_equal(decode(stream, len(sequence)), sequence)
    assert len(stream) < len(sequence) / 64 + 64


@pytest.mark.parametrize("weight", [256, -256, 512, -32768])
def test_weights_out_of_range_are_our_bug(weight):
    with pytest.raises(InternalError, match="-255..255"):
        encode(np.array([1, weight], np.int16), 1)


def packed(*fields):
    """A stream of (value, bits) fields, and its end."""
    number = position = 0
    for value, bits in fields:
        number |= value << position
        position += bits
    size = (position + 3 + 127) // 128 * 16
    return ((number | -1 << position) % 256**size).to_bytes(size, "little")


def header(zdiv=6, indices=1, wdiv=0, truncated=0, palette=(), offset=0, width=9):
    fields = [(zdiv, 3), (indices - 1, 15), (wdiv, 3), (truncated, 1), (palette is not None, 1)]
    if palette is not None:
        fields += [(offset, 5), (max(len(palette) - 1, 0), 5), (width - 2, 3), *((code, width) for code in palette)]
    return fields


def quotient(value):
    """The chunks of one index with a quotient of 24 to 47, but for its remainder."""
    marked = (value + 1) // 2 - 12
    return [(0xFFF, 12), (0xFFF, 12), ((1 << marked) - 1, 12), ((1 << (value // 2 - 12)) - 1, marked)]


def test_streams_at_the_limits_are_legal():
    assert decode(packed(*header(), *quotient(31)), 1).tolist() == [-15]
    assert decode(packed(*header(wdiv=4), *quotient(31), (15, 4)), 1).tolist() == [-255]
    assert len(decode(packed(*header(indices=32767), (0, 32772)), 32767)) == 32767


@pytest.mark.parametrize(
    ("stream", "fault"),
    [
        (packed(*header(), *quotient(32)), "quotient above 31"),
        (packed(*header(), *[(0xFFF, 12)] * 20), "quotient above 31"),
        (packed(*header(wdiv=5), (0xFF, 12), (0xFF, 8), (0, 5)), "index above 511"),
        (packed(*header(wdiv=7, offset=1), (511, 9)), "outside -255..255"),
        (packed(*header(zdiv=4), (0, 24)), "reserved ZDIV"),
        (packed(*header(zdiv=5), (0, 24)), "reserved ZDIV"),
        (packed(*header(wdiv=6), (0, 18)), "reserved WDIV"),
        (packed(*header(wdiv=7, truncated=1), (0, 9)), "truncated quotients"),
        (packed(*header(palette=None), (0, 12)), "starts without a palette"),
        (packed(*header(), (0, 12), *header(zdiv=0, palette=None), (0, 24)), "switches zero runs"),
        (packed(*header(zdiv=0), (0, 24), *header(palette=None), (0, 12)), "switches zero runs"),
        (packed(*header(wdiv=7, palette=(2, 4, 6)), (3, 2)), "outside its palette"),
        (packed(*header(indices=32768), (0, 32772)), "32,768"),
        (packed(*header(indices=200, wdiv=7), (0, 100)), "ends before"),
        (packed(*header(), (0, 12), (7, 3), (0, 1)), "after its end marker"),
        (packed(*header(), (0, 12))[:15], "multiple of 16"),
        (b"", "multiple of 16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_illegal_streams_are_refused(stream, fault):
    with pytest.raises(InvalidStream, match=fault):
        decode(stream, 40_000)


def test_output_is_bounded():
    with pytest.raises(InvalidStream, match="more values"):
        decode(encode(np.zeros(64, np.int16), 1), 63)


def test_damaged_streams_decode_or_are_refused():
    random = np.random.default_rng(0)
    refused = 0
    for seed in range(100):
        sequence = random_sequence(seed)
        stream = encode(sequence, 1)
        for _ in range(20):
            damaged = bytearray(stream[: 16 * random.integers(1, len(stream) // 8 + 1)])
            damaged[random.integers(len(damaged))] ^= int(random.integers(1, 256))
            try:
                assert np.abs(decode(bytes(damaged), len(sequence))).max(initial=0) <= 255
                assert slice_headers(bytes(damaged))
            except InvalidStream:
                refused += 1
    assert refused > 1000
