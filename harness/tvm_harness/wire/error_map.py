"""Where in an output the error lies, in about a kilobyte."""

from __future__ import annotations

from dataclasses import dataclass

# An error over its allowance is one hexadecimal digit, in steps of half a decade. This digit is
# the last that is within the allowance, and `f` is also for a misplaced NaN or infinity.
WITHIN = 4


@dataclass(frozen=True)
class AxisErrors:
    """For each stretch of `step` positions: the worst error, and the tenths that are wrong."""

    step: int
    worst: str
    wrong: str


@dataclass(frozen=True)
class ErrorMap:
    shape: tuple[int, ...]
    axes: tuple[AxisErrors, ...]
    # For an image-like output: the axes of its rows and columns, and the worst error in each patch.
    plane: tuple[int, ...] = ()
    rows: tuple[str, ...] = ()
    output: str = ""
