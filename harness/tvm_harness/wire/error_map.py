"""Where the errors in an output are, summarised in about a kilobyte."""

from __future__ import annotations

from dataclasses import dataclass

# The ratio of an error to its allowance is one hexadecimal digit, on a scale of half-decades. This
# is the highest digit that is within the allowance. `f` also marks a wrong NaN or infinity.
WITHIN = 4


@dataclass(frozen=True)
class AxisErrors:
    """For each range of `step` positions: the worst error, and how many tenths of it are wrong."""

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
    # The largest finite error, which older runs lack, and whether all errors are finite.
    largest: float | None = None
    is_finite: bool = True
