"""The `carina` command. It imports only the subcommand that runs."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Final, NoReturn

from carina.cli.console import Parser, say
from carina.errors import CarinaError, FileError, InternalError, TooLarge
from carina.spelling import closest
from carina.version import VERSION

COMMANDS: Final = {
    "compile": "compile a TFLite or TOSA model for an NPU; `carina MODEL` is short for it",
    "verify": "check that a compiled model equals its source, bit for bit",
    "run": "run a source or compiled model on this machine",
    "inspect": "show what a source or compiled model is, and what it needs",
    "compare": "compile a model for many NPUs and SRAM budgets, and tabulate the results",
    "export": "turn a compiled model into C for firmware",
}

_INTERRUPTED: Final = 130
_PIPE_CLOSED: Final = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status. With no `argv` it is the process's own, and never returns."""
    if argv is None:
        run_as_process(lambda: _dispatch(sys.argv[1:]))
    return _reporting_errors(lambda: _dispatch(list(argv)))


def run_as_process(command: Callable[[], int]) -> NoReturn:
    # Starting BLAS threads takes longer than compiling a small model.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A compile makes many objects and few cycles, so frequent collection only costs time.
    gc.set_threshold(200_000, 20, 100)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    status = _reporting_errors(command)
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)  # Tearing the interpreter down would add a tenth to a small compile.


def _reporting_errors(command: Callable[[], int]) -> int:
    try:
        try:
            return command()
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        say("interrupted", sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("CARINA_TRACEBACK"):
            raise
        explained = _explained(error)
        say(f"error[{explained.code}]: {explained}", sys.stderr)
        return 1


def _explained(error: Exception) -> CarinaError:
    if isinstance(error, CarinaError):
        return error
    if isinstance(error, MemoryError):
        return TooLarge("this machine ran out of memory")
    if isinstance(error, OSError):
        return FileError(str(error))
    return InternalError(f"{type(error).__name__}: {error}", "set CARINA_TRACEBACK=1 to see where")


def _dispatch(argv: list[str]) -> int:
    first = argv[0] if argv else "--help"
    if first in ("-h", "--help", "help"):
        say(_overview(), sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    if first.isalpha() and first not in COMMANDS and not os.path.exists(first) and (meant := closest(first, COMMANDS)):
        say(f"carina: there is no command {first!r}; did you mean {meant}?", sys.stderr)
        return 2
    name, arguments = (first, argv[1:]) if first in COMMANDS else ("compile", argv)
    return run_command(name, arguments, f"carina {name}", VERSION)


def run_command(name: str, argv: Sequence[str], prog: str, version: str) -> int:
    """Raises what the command raises, and SystemExit for a wrong command line."""
    command = import_module(f"carina.cli.{name}")
    parser = Parser(prog=prog, description=command.__doc__)
    parser.add_argument("--version", action="version", version=version)
    command.add_arguments(parser)
    # As a second name of the flag, it would make every abbreviation ambiguous.
    spelt = [word.replace("--optimiz", "--optimis", 1) if word.startswith("--optimiz") else word for word in argv]
    try:
        status: int = command.run(parser.parse_args(spelt))
    except argparse.ArgumentError as error:
        parser.error(str(error))
    return status


def _overview() -> str:
    lines = [
        "usage: carina COMMAND [options]",
        "",
        "A compiler, simulator and host runtime for Arm's Ethos-U NPUs.",
        "",
    ]
    lines += [f"  {name:<8} {purpose}" for name, purpose in COMMANDS.items()]
    return "\n".join([*lines, "", "`carina COMMAND --help` lists a command's options."])
