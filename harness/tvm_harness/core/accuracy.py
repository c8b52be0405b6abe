"""How far one output of a build is from another model's."""

from tvm_harness.core.record import Record


class OutputError(Record, frozen=True):
    """The worst over all samples, except for `top1`."""

    # The largest absolute difference. None if only one side has a NaN or an infinity somewhere.
    largest: float | None
    # None if one side is all zeros.
    cosine: float | None
    # For class scores: the fraction of rows with the same best class, and the number of rows.
    top1: float | None = None
    rows: int | None = None
