"""Shows what a source or compiled model is and what it needs. A compiled file may come from any compiler."""

import argparse
import sys

from carina.cli import flags
from carina.cli.console import progress, say, warn
from carina.errors import InvalidModel
from carina.formats.disk import naming, read_file
from carina.formats.sizes import format_size
from carina.inspection import Inspection, inspect
from carina.report.summary import format_summary, format_tensors
from carina.report.text import aligned, counted, printable
from carina.runtime.loading import load

_CONTAINERS = {"tflite": "TFLite model", "tosa": "TOSA graph", "npz": "raw model"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .tflite, .tosa or raw .npz file")
    add("--json", action="store_true", help="print everything as JSON")
    add("--disassemble", action="store_true", help="list a compiled model's command streams")
    add("--accelerator-config", type=flags.accelerator, metavar="NPU", help="the NPU to try a source model on")
    flags.add_system_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    with progress() as show:
        show("Inspecting")
        found = inspect(arguments.model, arguments.accelerator_config, **flags.system_keywords(arguments))
    if arguments.disassemble and found.accelerator is None:
        raise InvalidModel(f"{arguments.model} has no command stream to disassemble", help="compile it first")
    if arguments.json:
        say(found.to_json())
    else:
        warn(found.report.warnings if found.report else ())
        say(_describe(found))
    if arguments.disassemble:
        from carina.report.listings import disassembly

        with naming(arguments.model):
            lines = list(disassembly(load(read_file(arguments.model))))
        say("\n".join(["", *lines]), sys.stderr if arguments.json else None)
    return 0


def _describe(found: Inspection) -> str:
    state = f"compiled for {found.accelerator}" if found.accelerator else "not compiled for an NPU"
    facts = {
        "Written by": found.producer,
        "Operators": ", ".join(f"{uses:,} {kind}" for kind, uses in found.operator_counts),
        "Subgraphs": str(found.subgraphs) * (found.subgraphs > 1),
        "State": f"{counted(len(found.variables), 'variable')}" * bool(found.variables),
        "Signatures": ", ".join(found.signatures),
        "Metadata": ", ".join(found.metadata),
    }
    lines = [printable(f"{found.name}: a {_CONTAINERS[found.container]} of {format_size(found.file_bytes)}, {state}")]
    lines += aligned([(label, printable(text)) for label, text in facts.items() if text], "<<", "  ")
    lines += ["", *format_tensors(found.inputs, found.outputs), ""]
    if found.report is None:
        lines.append(f"It does not compile: {found.refusal}")
    else:
        lines.append(
            "If compiled: " * (found.accelerator is None) + format_summary(found.report._replace(optimise=None))
        )
    return "\n".join(lines)
