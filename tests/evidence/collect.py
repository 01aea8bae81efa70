"""Finds the features that Vela's streams show. `python -m tests.evidence.collect [FAMILY]` records them.

A stream counts only if it equals the reference on the simulator and breaks no rule, as only then is it known what
its features mean.
"""

import sys
from itertools import chain, cycle
from pathlib import Path

from carina.errors import CarinaError
from carina.runtime.verify import Verifier
from tests.evidence.cases import compile_with_vela, graph_cases, layer_cases, shared_cases, tosa_cases
from tests.evidence.features import features_of_file
from tests.evidence.targeted import doubling_cases, targeted_cases
from tests.support.compiled import U55_AND_U65, U85

ACCELERATORS = {"u55": U55_AND_U65, "u85": U85}
SIZE, LEGACY = ("--optimise", "Size"), ("--debug-force-legacy-core",)


def evidence_path(family):
    return Path(__file__).with_name(f"{family}.tsv")


def recorded(family):
    return {line.split("\t")[0] for line in evidence_path(family).read_text().splitlines()}


def builds(family):
    """Each case, with the accelerator and the flags that Vela gets."""
    accelerators = ACCELERATORS[family]
    for case in targeted_cases():
        yield from ((case, accelerator, SIZE) for accelerator in (accelerators[1], accelerators[-1]))
    cases = chain(layer_cases(range(4)), tosa_cases(20), graph_cases(range(60)), *map(shared_cases, ("real", "made")))
    for case, accelerator in zip(cases, cycle(accelerators)):
        yield case, accelerator, ()
    if family == "u55":
        wanted = "arg_max", "softmax"
        layers = (case for case in layer_cases(range(4)) if case.name.startswith(wanted))
        yield from ((case, accelerators[2], LEGACY) for case in chain(doubling_cases(), layers))


def collect(family):
    """For each feature, the first build that shows it."""
    found = {}
    for case, accelerator, flags in builds(family):
        try:
            compiled = compile_with_vela(case, accelerator, *flags)
            new = features_of_file(compiled) - found.keys() if compiled else ()
            if new and Verifier(compiled, compiled).hazards() == ([], []) and case.is_exact(compiled):
                found |= dict.fromkeys(new, " ".join([case.name, accelerator, *flags]))
        except CarinaError:  # Vela has written a file that cannot run.
            continue
    return found


if __name__ == "__main__":
    for name in sys.argv[1:] or ACCELERATORS:
        evidence_path(name).write_text(
            "".join(f"{feature}\t{build}\n" for feature, build in sorted(collect(name).items()))
        )
