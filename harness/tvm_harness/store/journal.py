"""A file of JSON lines that grows one record at a time, and survives an interruption."""

import json
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import to_json
from tvm_harness.store import files

T = TypeVar("T")


class Journal(Generic[T]):
    """A kill or a full disk can truncate the last line. That line is ignored."""

    def __init__(self, path: Path, record_type: type[T]) -> None:
        self.path = path
        self._decoder = msgspec.json.Decoder(record_type)

    def read(self) -> list[T]:
        try:
            return [self._decoder.decode(line) for line in self._complete_lines()]
        except msgspec.DecodeError as error:
            raise UsageError(f"{files.shown(self.path)}: damaged: {error}") from None

    def repair(self) -> None:
        """Remove a truncated last line, so that more records can be appended."""
        content = b"".join(line + b"\n" for line in self._complete_lines())
        if self.path.exists() and content != self.path.read_bytes():
            files.write_file(self.path, content)

    def append(self, record: T) -> None:
        with files.writing(self.path), self.path.open("ab") as file:
            file.write(to_json(record) + b"\n")

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def _complete_lines(self) -> list[bytes]:
        lines = self.path.read_bytes().rstrip().splitlines() if self.path.exists() else []
        try:
            json.loads(lines[-1] if lines else b"null")
        except ValueError:
            lines.pop()
        return lines
