"""Turns a compiled model into C for firmware: the data, its sizes, the set-up, and a self-test."""

import argparse
import os

from carina.cli.console import progress, say, warn
from carina.exporting import export
from carina.formats.sizes import format_size
from carina.report.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="COMPILED", help="a compiled .tflite or raw .npz file, from any compiler")
    add("--output-dir", default="output", metavar="DIR", help="made if it is missing (default: %(default)s)")
    add("--name", help="the prefix of the files and the C names (default: from the file's name)")
    add("--section", help="the linker section for the model's data; a macro can also set it")


def run(arguments: argparse.Namespace) -> int:
    with progress() as show:
        show("Exporting")
        firmware = export(arguments.model, name=arguments.name, section=arguments.section)
        firmware.save(arguments.output_dir)
    warn(firmware.warnings)
    fast = f", and {format_size(firmware.fast_scratch_bytes)} of fast scratch" * bool(firmware.fast_scratch_bytes)
    say(f"Needs an arena of {firmware.arena_bytes:,} bytes{fast}")
    for file in firmware.files:
        say(printable(f"Wrote {os.path.join(arguments.output_dir, file)}"))
    return 0
