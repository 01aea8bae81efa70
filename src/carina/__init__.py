"""Carina compiles quantised networks for Arm's Ethos-U NPUs, and runs them on the host bit for bit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from carina.errors import CarinaError
from carina.version import VERSION

if TYPE_CHECKING:
    from carina.api import CompiledModel as CompiledModel
    from carina.api import compile as compile
    from carina.comparison import compare as compare
    from carina.exporting import export as export
    from carina.inspection import inspect as inspect
    from carina.report.model import Report as Report
    from carina.runtime.backend import Declined as Declined
    from carina.runtime.delegate import delegate as delegate
    from carina.runtime.interpreter import Interpreter as Interpreter
    from carina.runtime.verify import verify as verify

# Each is imported when it is first used, so that a command pays only for what it needs.
_HOMES = {
    "CompiledModel": "carina.api",
    "Declined": "carina.runtime.backend",
    "Interpreter": "carina.runtime.interpreter",
    "Report": "carina.report.model",
    "compare": "carina.comparison",
    "compile": "carina.api",
    "delegate": "carina.runtime.delegate",
    "export": "carina.exporting",
    "inspect": "carina.inspection",
    "verify": "carina.runtime.verify",
}

__version__ = VERSION
__all__ = ["CarinaError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'carina' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
