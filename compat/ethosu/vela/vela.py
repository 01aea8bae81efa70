"""Vela's entry point, and the two that NXP's fork adds."""

import os
import sys
from collections.abc import Sequence
from typing import Any, Final, NoReturn

from ethosu.vela import __version__

import carina
from carina.cli.main import run_as_process, run_command

_IMX93: Final[dict[str, Any]] = {
    "accelerator": "ethos-u65-256",
    "system_config": "Ethos_U65_High_End",
    "memory_mode": "Dedicated_Sram_384KB",
}


def main(args: Sequence[str | os.PathLike[str]] | None = None) -> int:
    """Returns 0, or raises: CarinaError if the compile fails, and SystemExit(2) if the command line is wrong."""
    return run_command("compile", [str(word) for word in (sys.argv[1:] if args is None else args)], "vela", __version__)


def command() -> NoReturn:
    run_as_process(main)


def convert(input_model_name: str | os.PathLike[str]) -> str:
    """Compiles a file for the i.MX 93, and returns the path of the result."""
    compiled = carina.compile(input_model_name, **_IMX93)
    path = os.path.join("output", f"{compiled.name}_vela.tflite")
    compiled.save(path)
    return path


def convert_bytes(data: bytes | bytearray | memoryview) -> memoryview:
    """Compiles for the i.MX 93."""
    return memoryview(bytearray(carina.compile(data, **_IMX93).data))
