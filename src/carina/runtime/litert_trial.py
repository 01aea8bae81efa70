"""Tries operators on LiteRT in a process of their own, as its kernels meet many a malformed one with a crash."""

import os
import subprocess
import sys
import weakref
from contextlib import suppress
from functools import partial
from typing import Any, Final

import numpy as np

_ALIVE: Final = b"\x06"
_LENGTH_BYTES: Final = 8


def load(data: bytes) -> Any:
    from ai_edge_litert import interpreter as litert  # Slow to load, and most models do without it.

    interpreter = litert.Interpreter(
        model_content=data, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    return interpreter


class Trial:
    """One process serves every operator of a model, and ends with this object."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._usable = bool(sys.executable) and not hasattr(sys, "frozen")

    def survives(self, data: bytes) -> bool:
        """Where no second Python can be started, every model is taken on trust."""
        if self._usable and self._process is None:
            self._usable = self._start()
        if not self._usable or self._ask(data):
            return True
        self._process = None
        return False

    def _start(self) -> bool:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
            )
        except OSError:
            return False
        weakref.finalize(self, _stop, self._process)
        return self._ask(b"")

    def _ask(self, data: bytes) -> bool:
        assert self._process and self._process.stdin and self._process.stdout
        with suppress(OSError):
            self._process.stdin.write(len(data).to_bytes(_LENGTH_BYTES) + data)
            self._process.stdin.flush()
        # Whatever else the process prints is skipped.
        return _ALIVE in iter(partial(self._process.stdout.read, 1), b"")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError), process:
        pass


def _serve() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while length := sys.stdin.buffer.read(_LENGTH_BYTES):
        data = sys.stdin.buffer.read(int.from_bytes(length))
        with suppress(Exception):  # The caller will meet the same error, safely.
            interpreter = load(data)
            for detail in interpreter.get_input_details():
                interpreter.set_tensor(detail["index"], np.ones(detail["shape"], detail["dtype"]))
            interpreter.invoke()
        sys.stdout.buffer.write(_ALIVE)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
