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

    @property
    def figures(self) -> dict[str, str]:
        """Each in words, by its name. The last is empty unless the output has class scores."""
        agreed = f"{round((self.top1 or 0) * self.rows)} of {self.rows}" if self.rows else ""
        return {
            "largest error": "NaN or infinite" if self.largest is None else f"{self.largest:.2g}",
            "cosine similarity": "none" if self.cosine is None else f"{self.cosine:.6f}",
            "same top-1": agreed,
        }

    def __str__(self) -> str:
        return ", ".join(f"{name} {text}" for name, text in self.figures.items() if text)
