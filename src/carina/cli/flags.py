"""Flags that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from carina.errors import InvalidConfig
from carina.formats.sizes import parse_size
from carina.targets.accelerators import accelerator_named


def _checked(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def argument(text: str) -> Any:
        try:
            return parse(text)
        except InvalidConfig as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return argument


size = _checked(parse_size)
accelerator = _checked(lambda name: accelerator_named(name).name)


def one_of(*choices: str) -> dict[str, Any]:
    """Keywords for `add_argument` that take any letter case."""
    spellings = {choice.lower(): choice for choice in choices}
    return {"choices": choices, "type": lambda text: spellings.get(text.lower(), text)}


def add_system_flags(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--config", action="append", default=[], metavar="FILE", help="an .ini file; Arm/vela.ini is built in")
    add("--system-config", metavar="NAME", help="a System_Config section: the clock and the memories")
    add("--memory-mode", metavar="NAME", help="a Memory_Mode section: what goes in which memory")


def system_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return keywords(arguments, ("config", "system_config", "memory_mode"))


def keywords(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}
