"""Writes a command's files into a folder, without replacing any file of the user's."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import Record, to_json
from tvm_harness.store import files
from tvm_harness.store.journal import Journal

_RECORD = ".tvm-harness-files.jsonl"


class WrittenFile(Record, frozen=True):
    name: str
    sha256: str
    # What it was written for, such as a model's key.
    subject: str = ""
    format: int = 1


class OutputFolder:
    """It keeps a list of the files that it wrote, with their hashes.

    `is_ours` marks a default folder under `results/`, in which any file may be replaced.
    """

    def __init__(self, path: Path, is_ours: bool = False, subject: str = "") -> None:
        if path.exists() and not path.is_dir():
            raise UsageError(f"{files.shown(path)}: it is a file, not a folder")
        self.path, self._is_ours, self._subject = path.absolute(), is_ours, subject
        self._journal = Journal(self.path / _RECORD, WrittenFile)
        self._journal.repair()
        self._listed = {each.name: each for each in self._journal.read()}
        self._written: set[str] = set()

    @property
    def holds_another_subject(self) -> bool:
        return any(each.subject != self._subject for each in self._listed.values())

    def check(self, names: Iterable[str]) -> None:
        """Raise if one of these files is in the way."""
        for name in () if self._is_ours else names:
            if (self.path / name).exists() and not self._is_unchanged(name):
                why = "was changed since tvm-harness wrote it"
                why = why if name in self._listed else "was not written by tvm-harness"
                advice = "remove it, or give another folder"
                raise UsageError(f"{files.shown(self.path / name)}: it {why}; {advice}")

    @contextlib.contextmanager
    def replacing(self, name: str) -> Iterator[IO[bytes]]:
        self.check([name])
        with files.replacing(self.path / name) as file:
            yield file
        self._listed[name] = WrittenFile(name, files.sha256_of(self.path / name), self._subject)
        self._journal.append(self._listed[name])
        self._written.add(name)

    def write(self, name: str, content: str | bytes | Path) -> Path:
        """A path is copied, unless the same file is there already."""
        path = self.path / name
        if not isinstance(content, Path):
            with self.replacing(name) as file:
                file.write(content.encode() if isinstance(content, str) else content)
        elif path.is_file() and files.sha256_of(path) == files.sha256_of(content):
            self._written.add(name)
        else:
            with content.open("rb") as source, self.replacing(name) as file:
                shutil.copyfileobj(source, file)
        return path

    def remove_stale(self) -> None:
        """Remove what an earlier command wrote for this subject, and this one did not."""
        if not self._listed:
            return
        for name, entry in list(self._listed.items()):
            is_stale = name not in self._written and entry.subject == self._subject
            if is_stale and self._is_unchanged(name):
                (self.path / self._listed.pop(name).name).unlink()
        lines = (to_json(each) + b"\n" for each in self._listed.values())
        files.write_file(self._journal.path, b"".join(lines))

    def _is_unchanged(self, name: str) -> bool:
        path, listed = self.path / name, self._listed.get(name)
        is_inside = path.resolve().is_relative_to(self.path.resolve())
        return bool(
            listed and is_inside and path.is_file() and files.sha256_of(path) == listed.sha256
        )
