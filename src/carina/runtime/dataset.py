"""Inputs from .npy, .npz and raw .bin files, and folders of them, read one at a time."""

import math
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Final, NamedTuple

import numpy as np

from carina.errors import CarinaError, FileError, InvalidInput
from carina.formats.tflite import Tensor
from carina.numerics.types import Array, DType, Shape
from carina.runtime.feeding import checked, described, expectation
from carina.runtime.quantisation import is_quantised

LABELS_KEY: Final = "labels"  # An array of this name in a .npz file is not an input.
_SUFFIXES: Final = (".npy", ".npz", ".bin")


class Column(NamedTuple):
    """The samples of one input that one file holds."""

    path: str
    member: str | None
    offset: int
    samples: int
    dtype: DType
    transposed: Shape | None = None  # The whole shape, if it is stored in Fortran order.


class Dataset:
    """Every file is checked at once, so that a wrong one cannot stop a long run near its end."""

    def __init__(
        self,
        paths: Sequence[str],
        tensors: Sequence[Tensor],
        names: Mapping[str, int],
        quantise: bool,
        skip: str | None = None,
    ) -> None:
        self._tensors, self._names, self._quantise = tensors, names, quantise
        lists = [_files(path, skip) for path in paths]
        files = [file for listed in lists for file in listed]
        if len(tensors) == 1 or all(_suffix(file) == ".npz" for file in files):
            self.records = [self._archive(f) if _suffix(f) == ".npz" else [self._column(f, None, 0)] for f in files]
        elif len(lists) != len(tensors) or len({len(listed) for listed in lists}) > 1:
            raise InvalidInput(
                f"the model takes {len(tensors)} inputs: {expectation(tensors)}",
                help="give one file for each, or equally full folders, in that order; or .npz files that hold them all",
            )
        else:
            self.records = [[self._column(file, None, i) for i, file in enumerate(row)] for row in zip(*lists)]
        for record in self.records:
            if len({column.samples for column in record}) > 1:
                counts = ", ".join(f"{column.samples:,} in {column.member or column.path}" for column in record)
                raise InvalidInput(f"the inputs have different numbers of samples: {counts}")

    def __len__(self) -> int:
        return sum(record[0].samples for record in self.records)

    def __iter__(self) -> Iterator[list[Array]]:
        for record in self.records:
            yield from map(list, zip(*map(self._read, record, self._tensors)))

    def files(self) -> list[tuple[str, int]]:
        """Each file of the first input, and how many samples it holds."""
        return [(record[0].path, record[0].samples) for record in self.records]

    def _archive(self, path: str) -> list[Column]:
        with explained(path), zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        placed = {self._names[key]: member for key, member in members.items() if key in self._names}
        others = [member for key, member in members.items() if key != LABELS_KEY]
        in_order = len(self._tensors) == 1 or others == [f"arr_{i}.npy" for i in range(len(others))]
        if not placed and in_order and len(others) == len(self._tensors):
            placed = dict(enumerate(others))
        if len(placed) < len(self._tensors):
            raise InvalidInput(
                f"{path} holds {', '.join(map(repr, members)) or 'nothing'}, "
                f"but the model takes {expectation(self._tensors)}",
                help="name the arrays after the inputs, or save them in order without names",
            )
        return [self._column(path, placed[position], position) for position in range(len(self._tensors))]

    def _column(self, path: str, member: str | None, position: int) -> Column:
        tensor = self._tensors[position]
        with _opened(path, member) as file:
            if member is None and _suffix(path) == ".bin":
                dtype = np.dtype(np.float32) if self._quantise and is_quantised(tensor) else tensor.dtype
                size, each = os.fstat(file.fileno()).st_size, max(1, math.prod(tensor.shape) * dtype.itemsize)
                if not size or size % each:
                    wanted = f"input {tensor.name!r} as {described(dtype, tensor.shape)}"
                    raise InvalidInput(f"{path} has {size:,} bytes, but {wanted} takes {each:,} for each sample")
                return Column(path, None, 0, size // each, dtype)
            readers = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
            shape, fortran, dtype = readers[np.lib.format.read_magic(file)[0] > 1](file)
            offset = file.tell()
            if member is None and os.fstat(file.fileno()).st_size < offset + math.prod(shape) * dtype.itemsize:
                raise EOFError("it is cut short")
        each_shapes = (tensor.shape, *([tensor.shape[1:]] if tensor.shape[:1] == (1,) else []))
        samples = 1 if shape in each_shapes else shape[0] if shape and shape[1:] in each_shapes else 0
        fits = dtype.name == tensor.dtype.name or (dtype.kind == "f" and self._quantise and is_quantised(tensor))
        if not (samples and fits):
            raise InvalidInput(
                f"{path} holds {described(dtype, shape)}, but input {tensor.name!r} must be "
                f"{described(tensor.dtype, tensor.shape)}, or a stack of those",
                help="to give real numbers, add --quantise"
                if dtype.kind == "f" and is_quantised(tensor) and not fits
                else None,
            )
        return Column(path, member, offset, samples, dtype, shape if fortran else None)

    def _read(self, column: Column, tensor: Tensor) -> Iterator[Array]:
        each = math.prod(tensor.shape) * column.dtype.itemsize
        with _opened(column.path, column.member) as file:
            file.seek(column.offset)
            if column.transposed is None:
                stored = (np.frombuffer(file.read(each), column.dtype) for _ in range(column.samples))
            else:  # No sample is in one piece, so the whole array is read.
                whole = np.frombuffer(file.read(each * column.samples), column.dtype)
                stored = (x for x in whole.reshape(column.transposed, order="F").reshape(column.samples, -1))
            for x in stored:
                yield checked(x.reshape(tensor.shape), tensor, "input", self._quantise)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _files(path: str, skip: str | None) -> list[str]:
    """A folder's files come in natural order, so 2 is before 10."""
    with explained(path):
        if not os.path.isdir(path):
            os.stat(path)
            if _suffix(path) not in _SUFFIXES:
                raise InvalidInput(f"{path} is not a .npy, .npz or .bin file, nor a folder of them")
            return [path]
        names = [name for name in os.listdir(path) if _suffix(name) in _SUFFIXES and not name.startswith(".")]
    names.sort(
        key=lambda name: ([int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name)
    )
    files = [os.path.join(path, name) for name in names]
    if skip and os.path.samefile(os.path.dirname(skip) or ".", path):
        files = [file for file in files if os.path.basename(file) != os.path.basename(skip)]
    if not files:
        raise InvalidInput(f"the folder {path} has no .npy, .npz or .bin files")
    return files


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turns whatever goes wrong in reading a user's file into an error that names it."""
    try:
        yield
    except CarinaError:
        raise
    except OSError as error:
        raise FileError(f"cannot read {path}: {(error.strerror or str(error)).lower()}") from None
    except Exception as error:  # zipfile, zlib and NumPy's header parser each fail in their own ways.
        raise InvalidInput(f"{path} is not a valid {_suffix(path)} file: {error}") from None


@contextmanager
def _opened(path: str, member: str | None) -> Iterator[IO[bytes]]:
    with explained(path), open(path, "rb") as file:
        if member is None:
            yield file
        else:
            with zipfile.ZipFile(file) as archive, archive.open(member) as inner:
                yield inner
