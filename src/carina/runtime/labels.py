"""The true class of each sample, for scoring a classifier."""

import os
import re
from collections.abc import Sequence
from typing import Final

import numpy as np

from carina.errors import InvalidInput
from carina.numerics.types import INT64, Array
from carina.runtime.dataset import LABELS_KEY, explained

_NAME: Final = r'"?(?P<name>.*?)"?'
_GAP: Final = r"\s*[\s,;]\s*"
_CLASS: Final = r'"?(?P<label>-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)"?'


def read_labels(path: str, files: Sequence[tuple[str, int]], classes: int) -> Array:
    """`files` gives each input file and its number of samples."""
    with explained(path):
        if path.lower().endswith((".npy", ".npz")):
            labels = _from_array(path, classes, sum(count for _, count in files))
        else:
            with open(path, encoding="utf-8-sig") as file:
                labels = _from_text(path, file.read().splitlines(), files)
    if len(labels) != (samples := sum(count for _, count in files)):
        raise InvalidInput(f"{path} has {len(labels):,} labels, but there are {samples:,} samples")
    if (outside := (labels < 0) | (labels >= classes) | (labels != np.round(labels))).any():
        raise InvalidInput(f"{path} has the label {labels[outside][0]:g}, but the classes are 0 to {classes - 1}")
    return labels.astype(INT64)


def _from_array(path: str, classes: int, samples: int) -> Array:
    labels = np.load(path, allow_pickle=False)
    if not isinstance(labels, np.ndarray):
        with labels as archive:
            if LABELS_KEY not in archive and len(archive) != 1:
                raise InvalidInput(f"{path} has no array named {LABELS_KEY!r}")
            labels = archive[LABELS_KEY if LABELS_KEY in archive else archive.files[0]]
    if labels.dtype.kind not in "biuf":
        raise InvalidInput(f"{path} must hold class numbers, not {labels.dtype.name}")
    one_hot = labels.ndim > 1 and labels.shape[-1] == classes and labels.size == samples * classes
    return np.ravel(labels.argmax(-1) if one_hot else labels).astype(np.float64)


def _from_text(path: str, lines: list[str], files: Sequence[tuple[str, int]]) -> Array:
    """Each line is a class, or else a file's name and its class. The first may be a heading."""
    rows = []
    for number, line in enumerate((line.strip(" \t,;") for line in lines), 1):
        if not line or line.startswith("#"):
            continue
        if found := re.fullmatch(f"(?:{_NAME}{_GAP})?{_CLASS}", line) or re.fullmatch(_CLASS + _GAP + _NAME, line):
            rows.append((number, found["name"], float(found["label"])))
        elif rows or any(earlier.strip(" \t,;") and not earlier.startswith("#") for earlier in lines[: number - 1]):
            raise InvalidInput(f"line {number} of {path} must be a class number, or a file's name and one: {line!r}")
    if not any(name for _, name, _ in rows):
        return np.array([label for _, _, label in rows])
    by_name: dict[str, float] = {}
    for number, name, label in rows:
        if by_name.setdefault(_stem(name or ""), label) != label:
            raise InvalidInput(f"line {number} of {path} gives {name!r} a second label")
    stems = [_stem(file) for file, _ in files]
    if len(set(stems)) < len(stems):
        raise InvalidInput(f"two input files share a name, so {path} cannot tell them apart")
    if missing := [file for (file, _), stem in zip(files, stems) if stem not in by_name]:
        raise InvalidInput(f"{path} has no label for {missing[0]}")
    return np.repeat([by_name[stem] for stem in stems], [count for _, count in files])


def _stem(name: str) -> str:
    base = name.replace("\\", "/").rpartition("/")[2]
    stem, suffix = os.path.splitext(base)
    return stem if suffix[1:].isalpha() else base
