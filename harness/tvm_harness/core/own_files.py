"""The project's files that an export or a bug report needs."""

from tvm_harness.core.record import Record


class OwnFiles(Record, frozen=True):
    """The files that a user's importer or pipeline imports or reads, by their names in the copy."""

    copied: tuple[str, ...] = ()
    # Hidden and private files are never copied, since the folder is made to be shared.
    left_out: tuple[str, ...] = ()

    @property
    def rows(self) -> dict[str, str]:
        """Each line with its label."""
        rows = {"copied": ", ".join(self.copied)} if self.copied else {}
        if self.left_out:
            why = "hidden or private; the script needs a copy beside it, which you must not share"
            rows["left out"] = f"{', '.join(self.left_out)} ({why})"
        return rows
