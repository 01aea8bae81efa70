"""Every error that reaches a user, and the refusals that leave an operator on the CPU."""

from typing import NamedTuple


class CarinaError(Exception):
    """The cause in one line, then optional detail lines and what to do next."""

    code = "error"

    def __init__(self, message: str, *details: str, help: str | None = None) -> None:
        super().__init__("\n  ".join([message, *details, *([f"help: {help}"] if help else [])]))


class InvalidModel(CarinaError):
    code = "invalid-model"


class InvalidStream(CarinaError):
    code = "invalid-stream"


class InvalidConfig(CarinaError):
    code = "invalid-config"


class InvalidInput(CarinaError):
    code = "invalid-input"


class FileError(CarinaError):
    code = "file"


class Unsupported(CarinaError):
    code = "unsupported"


class TooLarge(CarinaError):
    code = "too-large"


class OverBudget(CarinaError):
    code = "sram-budget"


class VerificationFailed(CarinaError):
    code = "verify"


class InternalError(CarinaError):
    """A broken invariant: Carina's bug, not the user's."""

    code = "internal"

    def __init__(self, message: str, *details: str) -> None:
        super().__init__(message, *details)

    def __str__(self) -> str:
        return f"{self.args[0]}\n  help: this is a bug in Carina; please report it with the model"


class Limit(NamedTuple):
    """A rule on what can run on the NPU. The warning and the operator manual both come from it."""

    name: str
    rule: str
    remedy: str

    def refusal(self, found: str) -> "Refusal":
        return Refusal(self, found)


class Refusal(Exception):
    """An operator breaks a limit. Not an error by itself: a TFLite operator stays on the CPU."""

    def __init__(self, limit: Limit, found: str) -> None:
        super().__init__(limit, found)
        self.limit, self.found = limit, found

    def __str__(self) -> str:
        return f"{self.found}, but {self.limit.rule}"
