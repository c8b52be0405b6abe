"""Reduces a failure's message to a signature that all models with the same defect share."""

import re
import string

_MAX_LENGTH = 160
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_AXES = re.compile(r"(?:\b|(?<=layout))(?:[A-Z]|\d+[a-z]){2,}\b")
# These are also applied to stored signatures, so applying them twice must change nothing.
_PARTICULARS = {
    # Relax's and TIR's names for variables and buffers.
    r"\b(?:[lg]?v\d+|[lg]v|T_[a-z]\w*|p_\w+)(?:_\d+|_N)*\b": "_",
    r"\b(Buffer|[Vv]ariable|Var|Axis) \w+ (?=is|was|has|does|not)": r"\1 _ ",
    r"(can't find) \w+ (in source layout)": r"\1 _ \2",
    # Sizes that are symbolic.
    r"(dimensions) .+ (are not broadcastable)": r"\1 N and N \2",
    r"(Cannot broadcast from) .+": r"\1 N to N",
    r"(with product) [^,]+": r"\1 N",
}


def signature(stage: str, pass_name: str | None, operator: str | None, message: str) -> str:
    """The failure without its addresses, paths, names, layouts or sizes."""
    text = message.strip().partition("\n")[0].removeprefix(f"{operator}: ")
    text = re.sub(
        r"\b(Node|[Vv]ariable|[Oo]utput|[Ii]nput) [\w./:-]*[\d_./:][\w./:-]*(?![^\s,])", r"\1", text
    )
    text = re.sub(r"\bNode \S* ?cannot", "Node cannot", text)
    text = re.sub(r"0x[0-9a-fA-F]+|(?<![\w.])(?:/[\w.+-]+){2,}(?::\d+)*|\b[lg]v\d*\b", "_", text)
    text = re.sub(r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)""", "_", text)
    while (plain := _BRACKETS.sub("…", text)) != text:
        text = plain
    text = re.sub(r"[(\[{].*", "…", text)
    text = re.sub(r"(?<![A-Za-z\d])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", "N", text)
    parts = (stage, pass_name, operator, generalised(" ".join(text.split()))[:_MAX_LENGTH].strip())
    return " | ".join(part for part in parts if part)


def generalised(stored: str) -> str:
    """Convert a signature that an earlier release stored to its current form."""
    if stored.startswith("compare | ") or "not supported for frontend" in stored:
        return stored
    for pattern, general in _PARTICULARS.items():
        stored = re.sub(pattern, general, stored)
    return _AXES.sub(lambda axes: "_" if _is_layout(axes[0]) else axes[0], stored)


def is_match(stored: str, found: str) -> bool:
    """A long signature is truncated. In old signatures, the cut depended on the names before it."""
    if len(stored.rpartition(" | ")[2]) >= _MAX_LENGTH - 1 and generalised(stored) != stored:
        return found.startswith(generalised(stored).rpartition(" ")[0])
    return generalised(stored) == found


def _is_layout(word: str) -> bool:
    axes = re.sub(r"\d+[a-z]", "", word)
    named = len(axes) > 2 and any(set(axes) <= set(letters) for letters in ("NCDHW", "OIDHW"))
    lettered = len(axes) > 1 and set(axes) == set(string.ascii_uppercase[: len(axes)])
    return len(set(axes)) == len(axes) and (named or lettered)
