"""Helpers for formatting messages, used on both sides of a worker."""

import difflib
from collections.abc import Iterable, Sequence

_MAX_CHOICES = 12


def closest(word: str, known: Iterable[str]) -> str | None:
    names = {name.lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    return names[close[0]] if close else None


def nearest(word: str, known: Iterable[str]) -> str:
    """A suggestion for an unknown name: the closest known name, or else the list of choices."""
    names = sorted(set(known))
    if close := closest(word, names):
        return f"did you mean {close!r}?"
    if not names:
        return "there are none"
    more = ", ..." if len(names) > _MAX_CHOICES else ""
    return f"choose from {', '.join(names[:_MAX_CHOICES])}{more}"


def format_shape(shape: Sequence[object]) -> str:
    return f"[{','.join(map(str, shape))}]"


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"{count} {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"


def shortened(text: str, longest: int) -> str:
    """Remove the middle, since a message usually starts with where and ends with why."""
    half = (longest - 3) // 2
    return text if len(text) <= longest else f"{text[:half]} … {text[-half:]}"


def some_of(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
