"""All that the commands write to a terminal or a log."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Final, NoReturn, TextIO

from carina.report.text import printable

_QUIET_SECONDS: Final = 0.5


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Leaves out the list of flags, which would bury the message."""
        say(f"{self.prog}: error: {message}\nusage: see `{self.prog} --help`", sys.stderr)
        raise SystemExit(2)


def say(text: str = "", stream: TextIO | None = None) -> None:
    """Prints to standard output as it is at this moment, with nothing that a terminal would act on."""
    print("\n".join(map(printable, text.split("\n"))), file=stream or sys.stdout)


def warn(warnings: Iterable[str], stream: TextIO | None = None) -> None:
    for warning in warnings:
        say(f"Warning: {printable(warning)}", stream)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that names the work in hand. On a terminal, long work shows that name and a clock."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    import threading

    phases, finished, start = ["Starting"], threading.Event(), time.monotonic()

    def draw() -> None:
        width = 0
        while not finished.wait(0.1):
            if (seconds := time.monotonic() - start) > _QUIET_SECONDS:
                line = f"{phases[-1]}... {seconds:.1f} s"
                width = max(width, len(line))
                print(f"\r{line:<{width}}", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':<{width}}\r", end="", file=sys.stderr, flush=True)

    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield phases.append
    finally:
        finished.set()
        drawer.join()
