"""Splits a command's text into prose, which a page can wrap, and tables, which it cannot."""

import re

_RULE = re.compile(r" *-{2,}(  -{2,})+ *")


def blocks_of(text: str) -> list[str | list[list[str]]]:
    """A table is a list of rows, of which the first has the names of the columns."""
    blocks: list[str | list[list[str]]] = []
    for paragraph in text.strip("\n").split("\n\n"):
        lines = paragraph.split("\n")
        if len(lines) > 2 and _RULE.fullmatch(lines[1]):
            starts = [rule.start() for rule in re.finditer("-+", lines.pop(1))]
            spans = list(zip(starts, [*starts[1:], None], strict=True))
            blocks.append([[line[start:end].strip() for start, end in spans] for line in lines])
        elif blocks and isinstance(blocks[-1], str):
            blocks[-1] += f"\n\n{paragraph}"
        else:
            blocks.append(paragraph)
    return [block for block in blocks if block]
