"""Named tuples as versioned JSON, and back."""

import json
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from carina.errors import InvalidInput

T = TypeVar("T")


def to_json(value: Any, kind: str, version: int, derived: Mapping[str, Any] = {}) -> str:
    """One line for each top-level field and for each row of a table, so that it reads and compares well."""
    lines = []
    for key, field in {"format": kind, "version": version, **derived, **_plain(value)}.items():
        is_table = isinstance(field, list) and field and isinstance(field[0], dict)
        text = "[\n    " + ",\n    ".join(map(json.dumps, field)) + "\n  ]" if is_table else json.dumps(field)
        lines.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(lines) + "\n}"


def _plain(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    items = [_plain(item) for item in value]
    return dict(zip(value._fields, items)) if hasattr(value, "_fields") else items


def from_json(record: type[T], text: str | bytes, kind: str, version: int) -> T:
    try:
        fields = json.loads(text)
        if fields["format"] != kind:
            raise ValueError(f"its format is {fields['format']!r}")
        if fields["version"] > version:
            raise InvalidInput(f"the {kind} is of version {fields['version']}", help="upgrade Carina to open it")
        typed: T = _typed(record, fields)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InvalidInput(f"the text is not a {kind}: {error}") from None
    return typed


_hints = cache(get_type_hints)


def _typed(hint: Any, value: Any) -> Any:
    if isinstance(hint, UnionType):
        return None if value is None else _typed(get_args(hint)[0], value)
    if get_origin(hint) is tuple:
        return tuple(_typed(get_args(hint)[0], item) for item in value)
    if hasattr(hint, "_fields"):
        return hint(**{name: _typed(each, value[name]) for name, each in _hints(hint).items() if name in value})
    return value
