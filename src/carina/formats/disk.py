"""Reading and writing files, with errors that a user can act on and no half-written results."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Protocol, TypeAlias

from carina.errors import FileError, InvalidInput, InvalidModel, InvalidStream, TooLarge
from carina.formats.limits import MOST_FILE_BYTES, check_limit

FilePath: TypeAlias = str | os.PathLike[str]


class HoldsData(Protocol):
    @property
    def data(self) -> bytes | memoryview: ...


ModelSource: TypeAlias = FilePath | bytes | bytearray | memoryview | HoldsData


def model_bytes(model: ModelSource) -> bytes:
    """The file of a model given as a path, as bytes, or as the result of a compile."""
    if isinstance(model, str | os.PathLike):
        return read_file(model)
    data = getattr(model, "data", model)
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidInput(f"a model is a path, bytes or the result of a compile, not {type(model).__name__}")
    return bytes(data)


def model_name(model: ModelSource) -> str:
    """The file's name less its extension."""
    if isinstance(model, str | os.PathLike):
        return os.path.splitext(os.path.basename(model))[0]
    return getattr(model, "name", "model")


@contextmanager
def naming(model: ModelSource) -> Iterator[None]:
    """Puts the file's path in front of any complaint about its content."""
    try:
        yield
    except (InvalidModel, InvalidStream, TooLarge) as error:
        if isinstance(model, str | os.PathLike) and not error.args[0].startswith(os.fspath(model)):
            error.args = (f"{os.fspath(model)}: {error.args[0]}",)
        raise


def read_file(path: FilePath, most_bytes: int = MOST_FILE_BYTES) -> bytes:
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            status = os.fstat(file.fileno())
            check_limit(name, status.st_size, "bytes", most_bytes)
            data = file.read() if stat.S_ISREG(status.st_mode) else file.read(most_bytes + 1)
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {name}: {_reason(error)}") from None
    check_limit(name, len(data), "bytes or more", most_bytes)
    return data


def write_files(files: Mapping[FilePath, bytes]) -> None:
    """Makes missing folders. No file is replaced until all have been written in full beside their places."""
    staged: dict[str, str] = {}
    name = ""
    try:
        for path, data in files.items():
            name = os.fspath(path)
            if os.path.isdir(name):
                raise FileError(f"cannot write {name}: it is a folder")
            if os.path.exists(name) and not os.path.isfile(name):
                with open(name, "wb") as stream:  # A pipe or a device cannot be replaced.
                    stream.write(data)
                continue
            place = os.path.realpath(name)
            folder = os.path.dirname(place)
            os.makedirs(folder, exist_ok=True)
            temporary = os.path.join(folder, f".carina-{os.urandom(6).hex()}.tmp")
            staged[temporary] = place
            with open(temporary, "xb") as file:
                file.write(data)
        for temporary, name in staged.items():
            os.replace(temporary, name)
    except FileExistsError as error:
        raise FileError(f"cannot write {name}: {error.filename} is a file, not a folder") from None
    except (OSError, ValueError) as error:
        raise FileError(f"cannot write {name}: {_reason(error)}") from None
    finally:
        for temporary in staged:
            with suppress(OSError):
                os.remove(temporary)


def _reason(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]
