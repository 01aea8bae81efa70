"""Compiles a TFLite or TOSA model for an Ethos-U NPU, and checks the result in the simulator."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from carina.cli import flags
from carina.cli.compile_flags import LISTINGS, WITHOUT_EFFECT, add_compile_flags, is_set
from carina.cli.console import progress, say, warn
from carina.errors import FileError
from carina.formats.disk import FilePath, write_files
from carina.report.summary import format_summary, format_vela_lines
from carina.report.text import printable

if TYPE_CHECKING:
    from carina.api import CompiledModel

add_arguments = add_compile_flags

_PASSED_ON = (
    "arena_cache_size optimise sram verify integer_io output_format cop_format separate_io_regions ignore_ops "
    "cpu_tensor_alignment cascading buffering input_reuse chaining fast_decoder"
)


def run(arguments: argparse.Namespace) -> int:
    if _answer_query(arguments):
        return 0
    if arguments.model is None:
        raise argparse.ArgumentError(None, "give the model to compile")
    # With --json, standard output holds nothing else.
    log = sys.stderr if arguments.json else sys.stdout
    warn((f"{flag} has no effect: {why}" for flag, (_, why) in WITHOUT_EFFECT.items() if is_set(arguments, flag)), log)
    phases: list[tuple[str, float]] = []
    with progress() as show:

        def start(phase: str) -> None:
            show(phase)
            phases.append((phase, time.perf_counter()))
            if _wants(arguments, "--verbose-progress"):
                say(phase, log)

        from carina.api import compile  # Asking for help should not wait for the compiler to load.

        compiled = compile(
            arguments.model,
            arguments.accelerator_config,
            **flags.system_keywords(arguments),
            **flags.keywords(arguments, _PASSED_ON.split()),
            whole_front=bool(arguments.report),
            progress=start,
        )
        start("Reporting")
        files = _files(arguments, compiled)
        write_files(files)
    phases.append(("", time.perf_counter()))
    warn(compiled.report.warnings, log)
    for text in _listings(arguments, compiled):
        say(text, log)
    if arguments.timing:
        say("".join(f"{name:<12}{end - begin:8.3f} s\n" for (name, begin), (_, end) in zip(phases, phases[1:])), log)
    say(compiled.report.to_json() if arguments.json else _summary(arguments, compiled, list(files)))
    return 0


def _wants(arguments: argparse.Namespace, flag: str) -> bool:
    return arguments.verbose_all or is_set(arguments, flag)


def _answer_query(arguments: argparse.Namespace) -> bool:
    if arguments.api_version:
        say("Warning: Vela's register-level Python API is not provided. Version: 1.5")
    elif arguments.list_config_files:
        from carina.targets.configs_arm import BUILT_IN_FILE

        say(f"Available config files:\n{BUILT_IN_FILE}")
    elif arguments.list_configs:
        from carina.targets.configs import section_titles

        titles = section_titles(arguments.list_configs)
        say("\n   ".join([f"Configurations defined in {arguments.list_configs}:", *titles]))
    elif arguments.supported_ops_report:
        from carina.report.operator_manual import operator_manual

        write_files({"SUPPORTED_OPS.md": operator_manual().encode()})
        say(f"Report file: {os.path.abspath('SUPPORTED_OPS.md')}")
    else:
        return False
    return True


def _files(arguments: argparse.Namespace, compiled: "CompiledModel") -> dict[FilePath, bytes]:
    from carina.report.tables import per_layer_csv, summary_csv

    report = compiled.report
    stem = os.path.join(arguments.output_dir, compiled.name)
    system = re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", report.system_config)
    texts = {f"{stem}_summary_{system}.csv": summary_csv(report)}
    if _wants(arguments, "--verbose-performance"):
        texts[f"{stem}_per-layer.csv"] = per_layer_csv(report)
    if arguments.enable_debug_db:
        from carina.report.debug_database import debug_database

        texts[f"{stem}_debug.xml"] = debug_database(report, compiled.compilation)
    output = f"{stem}_vela.{'npz' if arguments.output_format == 'raw' else 'tflite'}"
    if arguments.report:
        from carina.report.html import render_html

        if os.path.splitext(arguments.report)[1].lower() in (".tflite", ".tosa", ".npz", ".ini"):
            raise FileError(f"--report would write a page over {arguments.report}", help="give it a name in .html")
        texts[arguments.report] = render_html(report)
    return {output: compiled.data, **{path: text.encode(errors="backslashreplace") for path, text in texts.items()}}


def _listings(arguments: argparse.Namespace, compiled: "CompiledModel") -> Iterator[str]:
    for flag, (function, _) in LISTINGS.items():
        if _wants(arguments, flag):
            from carina.report import listings

            yield "\n".join(getattr(listings, function)(compiled.compilation, compiled.report)) + "\n"


def _summary(arguments: argparse.Namespace, compiled: "CompiledModel", paths: list[FilePath]) -> str:
    report = compiled.report
    # After --integer-io the firmware must do the converting, so it needs the scales.
    tensors = arguments.show_subgraph_io_summary or arguments.integer_io
    vela_lines = format_vela_lines(
        report,
        operators=arguments.show_cpu_operations,
        weights=_wants(arguments, "--verbose-weights"),
        cycles=_wants(arguments, "--verbose-cycle-estimate"),
    )
    written = " and ".join(printable(os.fspath(path)) for path in (paths[0], arguments.report) if path)
    return f"{format_summary(report, tensors, arguments.show_cpu_operations)}\n\n{vela_lines}\n\nWrote {written}"
