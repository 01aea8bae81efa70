"""Check that a compiled model, from any compiler, equals its source and has no hazards."""

import argparse

from carina.cli.console import say
from carina.cli.run import INPUTS_HELP
from carina.runtime.dataset import Dataset
from carina.runtime.verify import Verifier

_LISTED_NOTES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="the .tflite or .tosa file that was compiled")
    add("compiled", metavar="COMPILED", help="the compiled .tflite or raw .npz file")
    add("inputs", metavar="INPUT", nargs="*", help=f"{INPUTS_HELP} (default: generated inputs)")
    add("--quantise", "--quantize", action="store_true", help="the inputs are real numbers")


def run(arguments: argparse.Namespace) -> int:
    verifier = Verifier(arguments.source, arguments.compiled)
    dataset = Dataset(arguments.inputs, verifier.inputs, verifier.input_names, arguments.quantise)
    runs, tensors, streams, unproven, stand_ins = verifier.verify(dataset if arguments.inputs else None)
    for operator in stand_ins:
        say(f"note: {operator} cannot run on this machine, so both models took the same noise as its results")
    for note in unproven[:_LISTED_NOTES]:
        say(f"note: {note}")
    if len(unproven) > _LISTED_NOTES:
        say(f"note: and {len(unproven) - _LISTED_NOTES:,} more uses of unproven features")
    exact = f"{_some(tensors, 'tensor')} exact on {_some(runs, 'input')}"
    say(f"Verified: {exact}; no hazards in {_some(streams, 'stream')}")
    return 0


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
