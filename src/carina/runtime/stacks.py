"""Writes each output's samples to a .npy file as they come. No file is replaced unless all are complete."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import numpy as np

from carina.errors import FileError, Unsupported
from carina.numerics.types import Array


class Stacks:
    """A single sample keeps its shape. Several get a new first axis."""

    def __init__(self, files: Sequence[IO[bytes]], samples: int) -> None:
        self._files, self._leading = files, (samples,) if samples > 1 else ()
        self.first: Sequence[Array] | None = None

    def append(self, arrays: Sequence[Array]) -> None:
        if self.first is None:
            self.first = arrays
            for file, x in zip(self._files, arrays):
                header = {"descr": x.dtype.str, "fortran_order": False, "shape": self._leading + x.shape}
                np.lib.format.write_array_header_1_0(file, header)
        for position, (file, x, first) in enumerate(zip(self._files, arrays, self.first)):
            if x.shape != first.shape:
                raise Unsupported(
                    f"output {position} changes shape from {list(first.shape)} to {list(x.shape)}",
                    help="run such inputs one at a time, or use carina.Interpreter",
                )
            file.write(x.tobytes())


@contextmanager
def open_stacks(folder: str, names: Sequence[str], samples: int) -> Iterator[Stacks]:
    staged = {os.path.join(folder, f".carina-{os.urandom(6).hex()}.tmp"): os.path.join(folder, name) for name in names}
    try:
        os.makedirs(folder, exist_ok=True)
        with ExitStack() as files:
            yield Stacks([files.enter_context(open(temporary, "xb")) for temporary in staged], samples)
        for temporary, path in staged.items():
            os.replace(temporary, path)
    except OSError as error:
        raise FileError(f"cannot write to {folder}: {(error.strerror or str(error)).lower()}") from None
    finally:
        for temporary in staged:
            with suppress(OSError):
                os.remove(temporary)
