"""A command's conclusion as paragraphs and tables, which each format lays out itself."""

from collections.abc import Sequence

from tabulate import tabulate

from tvm_harness.core.record import Record


class Table(Record, frozen=True):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        return tabulate(self.rows, self.columns, disable_numparse=True)

    def without_empty_columns(self) -> "Table":
        kept = [n for n in range(len(self.columns)) if any(row[n] for row in self.rows)]
        return Table([self.columns[n] for n in kept], [[row[n] for n in kept] for row in self.rows])


class Document(Record, frozen=True):
    headline: str
    # The lines directly below the headline.
    details: Sequence[str] = ()
    # An empty paragraph is skipped.
    parts: Sequence[str | Table] = ()

    def __str__(self) -> str:
        """Its text for a terminal."""
        head = "\n".join([self.headline, *self.details])
        return "\n\n".join(str(part) for part in (head, *self.parts) if part)
