"""Suggestions for a name that was probably mistyped."""

from collections.abc import Iterable


def closest(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches  # Slow to import, and needed only when something is wrong.

    spellings = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower()[:200], spellings, 1, 0.75)
    return spellings[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    names = list(known)
    if match := closest(word, names):
        return f"did you mean {match}?"
    return f"choose one of {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"
