"""Run a source or compiled model on the host, exactly as the device will."""

import argparse
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable
from typing import Final

from carina.cli.console import say
from carina.errors import InvalidConfig, InvalidInput
from carina.numerics.types import Array
from carina.runtime.batch import Task, run_all, usable_cores
from carina.runtime.dataset import Dataset, explained
from carina.runtime.feeding import described
from carina.runtime.interpreter import Interpreter
from carina.runtime.labels import read_labels
from carina.runtime.quantisation import real_values
from carina.runtime.session import DEFAULT_BACKENDS
from carina.runtime.stacks import open_stacks

INPUTS_HELP: Final = ".npy, .npz or raw .bin files, or folders of them; a file may hold a stack of samples"
_LISTED_VALUES: Final = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a source or compiled .tflite, a .tosa or a raw .npz file")
    add("inputs", metavar="INPUT", nargs="*", help=f"{INPUTS_HELP} (default: one random sample)")
    add("--output-dir", "-o", metavar="DIR", default="output", help="for MODEL_outputN.npy (default: output)")
    add("--labels", metavar="FILE", help="the true classes, as text, .npy or .npz: prints the first output's accuracy")
    add("--quantise", "--quantize", action="store_true", help="the inputs are real numbers")
    add("--dequantise", "--dequantize", action="store_true", help="write real numbers")
    add("--reset", action="store_true", help="reset a stateful model before each sample")
    add("--tensor", metavar="NAME", action="append", default=[], help="also write this tensor, as MODEL_tensorN.npy")
    add("--backends", metavar="LIST", default=",".join(DEFAULT_BACKENDS), help="in order (default: %(default)s)")
    add("--jobs", "-j", metavar="N", type=int, help="processes (default: one for each core)")
    add("--profile", action="store_true", help="list where each operator runs, why, and its time on this host")


def run(arguments: argparse.Namespace) -> int:
    if arguments.jobs is not None and arguments.jobs < 1:
        raise InvalidConfig(f"--jobs must be at least 1, not {arguments.jobs}")
    interpreter = Interpreter(arguments.model, [name.strip() for name in arguments.backends.split(",")])
    samples, labels = _samples(arguments, interpreter)
    stem, count = os.path.splitext(os.path.basename(arguments.model))[0], len(samples)
    names = [f"{stem}_output{position}.npy" for position in range(len(interpreter.outputs))]
    names += [f"{stem}_tensor{position}.npy" for position in range(len(arguments.tensor))]
    paths = [os.path.join(arguments.output_dir, name) for name in names]
    if isinstance(samples, Dataset):
        _protect_inputs(samples, paths)

    task = Task(interpreter, arguments.reset, arguments.dequantise, tuple(arguments.tensor))
    start, right = time.perf_counter(), 0
    with open_stacks(arguments.output_dir, names, count) as stacks:
        results = run_all(task, samples, count, arguments.jobs or usable_cores())
        for number, outputs in enumerate(_with_progress(results, count)):
            stacks.append(outputs)
            if labels is not None:
                right += _predicted(outputs[0], interpreter, arguments.dequantise) == labels[number]
    seconds = time.perf_counter() - start

    shares = Counter(placement.backend for placement in interpreter.placements)
    what = f"{count:,} sample{'s' * (count > 1)}" if arguments.inputs else "one random sample"
    say(f"Ran {what} in {seconds:.3g} s; operators: {', '.join(f'{n} on {b}' for b, n in shares.items()) or 'none'}")
    if count > 1 and interpreter.is_stateful and not arguments.reset:
        say("State carried over from each sample to the next; use --reset if they are independent")
    for path, name, x in zip(paths, [*interpreter.output_names, *arguments.tensor], stacks.first or ()):
        values = (
            f" = {' '.join(f'{v:.6g}' if x.dtype.kind == 'f' else str(v) for v in x.ravel().tolist())}"
            if count == 1 and x.size <= _LISTED_VALUES
            else ""
        )
        say(f"{path}: {name!r} {described(x.dtype, (count,) * (count > 1) + x.shape)}{values}")
    if arguments.profile:
        _print_profile(interpreter, next(iter(samples)))
    if labels is not None:
        say(f"Accuracy: {right / count:.2%} ({right:,} of {count:,})")
    return 0


def _samples(
    arguments: argparse.Namespace, interpreter: Interpreter
) -> tuple[Dataset | list[list[Array]], Array | None]:
    if not arguments.inputs:
        if arguments.labels:
            raise InvalidInput("--labels needs inputs to score")
        if (generated := next(interpreter.samples(), None)) is None:
            raise InvalidInput("the model's loops end on no generated input", help="give your own inputs")
        return [generated[1]], None
    if arguments.labels:
        with explained(arguments.labels):
            os.stat(arguments.labels)
    dataset = Dataset(
        arguments.inputs, interpreter.inputs, interpreter.input_names, arguments.quantise, arguments.labels
    )
    if not arguments.labels:
        return dataset, None
    scores = interpreter.outputs[0]
    sizes = [size for size in scores.shape if size != 1]
    if len(sizes) > 1:
        raise InvalidInput(
            f"--labels needs one row of scores, but the first output is {described(scores.dtype, scores.shape)}"
        )
    classes = sizes[0] if sizes else 1 << 31 if _holds_class(interpreter) else 2
    return dataset, read_labels(arguments.labels, dataset.files(), classes)


def _holds_class(interpreter: Interpreter) -> bool:
    """Whether a lone output is a class already, as from ARG_MAX, and not the probability of class 1."""
    return interpreter.outputs[0].dtype.kind != "f" and interpreter.outputs[0].quantisation is None


def _predicted(scores: Array, interpreter: Interpreter, is_real: bool) -> int:
    if scores.size > 1:
        return int(scores.argmax())
    if _holds_class(interpreter):
        return int(scores.item())
    tensor = interpreter.outputs[0]
    return int((scores if is_real else real_values(scores, tensor)).item() >= 0.5)


def _protect_inputs(dataset: Dataset, paths: list[str]) -> None:
    for path in filter(os.path.exists, paths):
        if any(os.path.samefile(path, column.path) for record in dataset.records for column in record):
            raise InvalidInput(f"{path} is an input, and would be overwritten", help="choose another --output-dir")


def _with_progress(results: Iterable[list[Array]], count: int) -> Iterable[list[Array]]:
    if count < 2 or not sys.stderr.isatty():
        return results
    from rich.console import Console  # Slow to load, and of use only on a terminal.
    from rich.progress import track

    return track(results, "Running", total=count, transient=True, console=Console(stderr=True))


def _print_profile(interpreter: Interpreter, inputs: list[Array]) -> None:
    say(f"{'ms':>9}  {'back end':8}  operator")
    for timed, placement in zip(interpreter.profile(*inputs), interpreter.placements):
        where = f"subgraph {timed.operator.subgraph}, " if timed.operator.subgraph else ""
        reasons = "".join(f"; not on {name}: {reason}" for name, reason in placement.declined if name != "npu")
        say(f"{1000 * timed.seconds:9.3f}  {timed.backend:8}  {where}{timed.operator}{reasons}")
