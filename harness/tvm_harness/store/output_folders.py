"""Writes a command's files into a folder, without replacing any file of the user's."""

import contextlib
import fcntl
import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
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

    Nothing changes until `commit`, so a command that fails leaves the earlier files together.
    """

    def __init__(self, path: Path, subject: str = "") -> None:
        if path.exists() and not path.is_dir():
            raise UsageError(f"{files.shown(path)}: it is a file, not a folder")
        self.path, self._subject = path.absolute(), subject
        self._journal = Journal(self.path / _RECORD, WrittenFile)
        self._staging: tempfile.TemporaryDirectory[str] | None = None
        # The files that wait to be committed, and those that were there already.
        self._staged: dict[str, Path] = {}
        self._kept: set[str] = set()

    @staticmethod
    def first_free(path: Path, names: Sequence[str], subject: str = "") -> "OutputFolder":
        """A default folder, or a numbered one if it has another subject or the user's files."""
        for number in itertools.count(1):
            folder = OutputFolder(
                path.with_name(f"{path.name}-{number}") if number > 1 else path, subject
            )
            with folder._locked() as listed:
                is_shared = any(each.subject != subject for each in listed)
                in_the_way = folder._first_foreign([*names, *(e.name for e in listed)], listed)
            if not (is_shared or in_the_way):
                break
        return folder

    def check(self, names: Iterable[str]) -> None:
        """Raise if one of these files is in the way."""
        with self._locked() as listed:
            self._refuse_foreign(names, listed)

    @contextlib.contextmanager
    def replacing(self, name: str) -> Iterator[IO[bytes]]:
        with files.writing(self.path / name):
            self.path.mkdir(parents=True, exist_ok=True)
            if self._staging is None:
                self._staging = tempfile.TemporaryDirectory(prefix=".partial-", dir=self.path)
            staged = Path(self._staging.name, uuid.uuid4().hex)
            with staged.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
        self._staged[name] = staged

    def write(self, name: str, content: str | bytes | Path) -> Path:
        """A path is copied, unless the same file is there already."""
        path = self.path / name
        if not isinstance(content, Path):
            with self.replacing(name) as file:
                file.write(content.encode() if isinstance(content, str) else content)
        elif path.is_file() and files.sha256_of(path) == files.sha256_of(content):
            self._kept.add(name)
        else:
            with content.open("rb") as source, self.replacing(name) as file:
                shutil.copyfileobj(source, file)
        return path

    def commit(self, removes_stale: bool = False) -> None:
        """A file is stale if only an earlier command wrote it for this subject."""
        written = [
            WrittenFile(n, files.sha256_of(p), self._subject) for n, p in self._staged.items()
        ]
        try:
            with self._locked() as listed, files.writing(self.path):
                self._refuse_foreign(self._staged, listed)
                # Each file is listed with its old and its new hash while it is being replaced.
                self._list([*listed, *written])
                for name, staged in self._staged.items():
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    staged.replace(self.path / name)
                others = [each for each in listed if each.name not in self._staged]
                if removes_stale:
                    others = [each for each in others if not self._remove_if_stale(each)]
                self._list([*others, *written])
        finally:
            if self._staging is not None:
                self._staging.cleanup()
            self._staging, self._staged = None, {}

    @contextlib.contextmanager
    def _locked(self) -> Iterator[list[WrittenFile]]:
        """Give the list of files, which no other command changes meanwhile."""
        with contextlib.ExitStack() as stack:
            if self.path.is_dir():
                stack.callback(os.close, descriptor := os.open(self.path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield self._journal.read()

    def _list(self, entries: Sequence[WrittenFile]) -> None:
        if entries or self._journal.path.exists():
            files.write_file(self._journal.path, b"".join(to_json(e) + b"\n" for e in entries))

    def _refuse_foreign(self, names: Iterable[str], listed: Sequence[WrittenFile]) -> None:
        if (name := self._first_foreign(names, listed)) is None:
            return
        why = "was not written by tvm-harness"
        if any(each.name == name for each in listed):
            why = "was changed since tvm-harness wrote it"
        raise UsageError(
            f"{files.shown(self.path / name)}: it {why}; remove it, or write elsewhere"
        )

    def _first_foreign(self, names: Iterable[str], listed: Sequence[WrittenFile]) -> str | None:
        for name in names:
            entries = (each for each in listed if each.name == name)
            if os.path.lexists(self.path / name) and not any(map(self._is_unchanged, entries)):
                return name
        return None

    def _remove_if_stale(self, entry: WrittenFile) -> bool:
        is_stale = entry.name not in self._kept and entry.subject == self._subject
        if not (is_stale and self._is_unchanged(entry)):
            return False
        (self.path / entry.name).unlink()
        return True

    def _is_unchanged(self, entry: WrittenFile) -> bool:
        path = self.path / entry.name
        is_inside = path.resolve().is_relative_to(self.path.resolve())
        return is_inside and path.is_file() and files.sha256_of(path) == entry.sha256
