from functools import cache
from itertools import product

import numpy as np
import pytest
from ethosu import mlw_codec

from carina.targets.u55.config import CONFIGS
from carina.targets.u55.streams import encode_weights
from carina.weights.decoder import slice_headers
from carina.weights.encoder import encode
from carina.weights.estimate import estimated_bytes
from tests.support.weights import job_for, random_sequence


def modes(stream):
    """Each slice's combination of modes. The width is one only where it gives the size of an index."""
    return {
        (h.zdiv, h.wdiv, h.truncated, h.palette_size > 0, h.offset > 0, h.wdiv == 7 and not h.palette_size and h.width)
        for h in slice_headers(stream)
    }


def changing_sequence(seed):
    """Long enough stretches of different widths and densities that Vela gives each a slice."""
    random = np.random.default_rng(seed)
    density, least = random.choice([1, 1, 0.4, 0.3, 0.2, 0.1, 0.05]), random.integers(3)
    parts = [random.integers(0, 2 ** random.integers(1, 9), random.choice([0, 300, 3000]))]
    for _ in range(random.integers(1, 10)):
        length, step = int(2 ** random.uniform(6, 10)), 2 ** random.integers(6)
        kinds = random.integers(0, 3 * step, length), random.exponential(step, length).clip(0, 3 * step - 1)
        parts.append([*kinds, random.exponential(1.3 * step, length)][random.integers(3)] // 2)
    stretches = []
    for magnitudes in parts:
        gaps = random.geometric(1 if density == 1 else random.choice([density, 0.4, 0.25, 0.1]), len(magnitudes))
        stretch = np.zeros(gaps.sum(), np.int16)
        stretch[gaps.cumsum() - 1] = (magnitudes + least).clip(0, 255) * random.choice([-1, 1], len(magnitudes))
        stretches.append(stretch)
    return np.concatenate(stretches)


def flat_sequences():
    """Evenly spread magnitudes after a few wider ones: what truncated and uncompressed slices suit."""
    random = np.random.default_rng(0)
    for most, density in product([1, 3, 6, 12, 20, 22, 24, 48, 110, 127], [1, 0.4, 0.25, 0.15, 0.05]):
        magnitudes = np.concatenate([np.arange(1, most + 10).clip(1, 127), random.integers(1, most + 1, 2000)])
        sequence = np.zeros(int(len(magnitudes) / density), np.int16)
        places = np.sort(random.choice(len(sequence), len(magnitudes), replace=False))
        sequence[places] = magnitudes * random.choice([-1, 1], len(magnitudes))
        yield sequence


@cache
def sequences():
    zeros = np.zeros(64, np.int16)
    return [*map(changing_sequence, range(3000)), *map(random_sequence, range(500)), *flat_sequences(), zeros]


@cache
def velas_streams():
    return [bytes(mlw_codec.encode(sequence.tolist())) for sequence in sequences()]


@pytest.mark.parametrize("effort", [0, 1])
def test_slices_use_only_modes_that_vela_uses(effort):
    ours = set().union(*(modes(encode(sequence, effort)) for sequence in sequences()))
    assert len(ours) > 60
    assert not ours - set().union(*map(modes, velas_streams()))


def test_streams_are_smaller_than_velas():
    ratios = [len(theirs) / len(encode(sequence, 1)) for sequence, theirs in zip(sequences(), velas_streams())]
    assert np.exp(np.log(ratios).mean()) > 1.03


def test_few_values_get_a_palette():
    sequence = np.random.default_rng(0).choice([-200, -90, 70, 255], 8000).astype(np.int16)
    assert len(encode(sequence, 1)) <= 8000 * 2 / 8 + 16


def test_slices_follow_a_change_of_width():
    random = np.random.default_rng(0)
    narrow, wide = (random.normal(0, spread, 4096).round().astype(np.int16) for spread in (2, 40))
    assert len(encode(np.concatenate([narrow, wide]), 0)) <= len(encode(narrow, 0)) + len(encode(wide, 0))


@pytest.mark.parametrize("shape", [(16, 3, 3, 32), (960, 3, 3, 1), (256, 1, 1, 1024), (10, 1, 1, 4096), (64, 3, 3, 64)])
@pytest.mark.parametrize(("spread", "density"), [(40, 1), (3, 1), (40, 0.3)])
def test_estimates_are_close(shape, spread, density):
    random = np.random.default_rng(0)
    weights = (random.normal(0, spread, shape).clip(-127, 127) * (random.random(shape) < density)).astype(np.int16)
    job = job_for(shape, "depthwise" if shape[3] == 1 else "depth-first", 8, 32)
    (stream,) = encode_weights(job, weights, CONFIGS["ethos-u55-128"], 1)
    assert estimated_bytes(weights) == pytest.approx(len(stream), rel=0.04)
