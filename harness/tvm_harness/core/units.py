"""Parses and formats sizes, times and names."""

import re

from tvm_harness.core.errors import UsageError

_PREFIXES = "BKMGT"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_bytes(text: str, what: str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([BKMGT])(?:I?B)?\s*", text.upper())
    if match is None:
        raise UsageError(f"{what}: {text!r} is not a size; write it like 512M or 8G")
    return int(float(match[1]) * 1024 ** _PREFIXES.index(match[2]))


def parse_duration(text: str, what: str) -> float:
    """Parse text such as `36h`, `1d12h` or a plain number, and return seconds."""
    part = r"\s*(\d+(?:\.\d+)?)\s*([smhdw]|$)"
    if not re.fullmatch(f"(?:{part})+\\s*", text.lower()):
        raise UsageError(f"{what}: {text!r} is not a duration; write it like 90m, 36h or 2d")
    return sum(float(n) * _SECONDS[unit or "s"] for n, unit in re.findall(part, text.lower()))


def format_duration(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS[unit]), "s")
    return f"{seconds / _SECONDS[unit]:.0f} {unit.replace('m', 'min')}"


def format_bytes(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(_PREFIXES) - 1)
    return f"{count / 1024**power:.1f} {_PREFIXES[power]}iB" if power else f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}" if seconds < 999 else f"{seconds:.0f} s"
    return f"{seconds * 1e6:.3g} µs"


def format_factor(factor: float) -> str:
    return f"{factor:.0f}×" if factor >= 9.95 else f"{factor:.2g}×"


def format_ratio(ratio: float) -> str:
    """Like `format_factor`, but it shows a few percent."""
    return f"{ratio:.2f}×" if 0.1 <= ratio < 2 else format_factor(ratio)


def format_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def slug(text: str) -> str:
    """Make text safe to use in an id or a file name."""
    return re.sub(r"[^\w.=+]+", "-", text).strip("-.") or "unnamed"


def format_number(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
