"""Our streams may ask the hardware only for what Vela's streams, which run on silicon, are seen to ask."""

from itertools import chain, cycle

import pytest

import carina
from carina.errors import Unsupported
from carina.numerics.types import INT16
from carina.program.arithmetic import Operation, Upscale
from tests.evidence.cases import graph_cases, layer_cases, shared_cases, tosa_cases
from tests.evidence.collect import ACCELERATORS, collect, recorded
from tests.evidence.features import features_of_file, job_features
from tests.support.jobs import dense, job_of
from tests.support.shared import needs_shared
from tests.support.tosa_reference import needs_reference

families = pytest.mark.parametrize("family", ACCELERATORS)


def unseen_features(family, cases):
    """Each feature of ours that lacks evidence, with a model that has it."""
    known, unseen = recorded(family), {}
    for case, accelerator, optimise in zip(cases, cycle(ACCELERATORS[family]), cycle(["Performance"] * 6 + ["Size"])):
        try:
            compiled = carina.compile(case.data, accelerator, optimise=optimise, verify=False)
        except Unsupported:  # A TOSA graph has no CPU to fall back on.
            continue
        unseen = dict.fromkeys(features_of_file(compiled.data) - known, f"{case.name} {accelerator}") | unseen
    return unseen


@families
def test_every_operator_keeps_to_the_evidence(family):
    assert unseen_features(family, chain(layer_cases(range(100, 102)), graph_cases(range(1000, 1030)))) == {}


@families
@needs_shared
@needs_reference
@pytest.mark.exhaustive
def test_the_corpus_and_many_random_models_keep_to_the_evidence(family):
    generated = layer_cases(range(102, 112)), graph_cases(range(1030, 1500)), tosa_cases(30)
    assert unseen_features(family, chain(*map(shared_cases, ("real", "made", "single-op")), *generated)) == {}


@families
@needs_shared
@needs_reference
@pytest.mark.exhaustive
def test_vela_still_shows_every_recorded_feature(family):
    assert recorded(family) - collect(family).keys() == set()


@families
def test_a_feature_that_vela_never_uses_is_noticed(family):
    job = job_of(Operation.MAX_POOL, dense((2, 2, 8), 0, INT16), dense((2, 2, 8), 256, INT16))
    repeated = job._replace(input=job.input._replace(row_stride=0), upscale=Upscale.ZEROS)
    assert set(job_features(job, family)) <= recorded(family)
    assert set(job_features(repeated, family)) - recorded(family) == {
        "input has a zero row stride",
        "MAX_POOL, upscaled ZEROS",
    }
