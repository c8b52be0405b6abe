"""Escapes users' text for Markdown."""

import re


def code(value: object) -> str:
    """An inline code span, which is safe in a table's cell too."""
    text = " ".join(str(value).split()).replace("|", "∣")
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text or ' '}`"


def block(value: object, language: str = "text") -> str:
    text = str(value).rstrip()
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
