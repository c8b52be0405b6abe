"""A cache of folders, each keyed by all of its inputs. It never stores a verdict."""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Generic, TypeVar

import msgspec

from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import Record, key_of, to_json
from tvm_harness.store.files import sha256_of, shown, writing
from tvm_harness.store.project import PACKAGE

T = TypeVar("T")
_INDEX = "entry.json"
_DAY_SECONDS = 24 * 3600


class _Index(Record, frozen=True):
    files: dict[str, str]
    value: msgspec.Raw
    checksum: str
    # The total size of its files, so that trimming does not have to list them.
    size: int = 0


class CacheEntry(Record, Generic[T], frozen=True):
    folder: Path
    value: T
    was_cached: bool


class Usage(Record, frozen=True):
    kind: str
    entries: int
    bytes: int


@functools.cache
def code_digest(package: Path = PACKAGE) -> str:
    """A hash of every file of the harness, so that any change to it invalidates the cache."""
    digests = {}
    for parent, folders, names in os.walk(package):
        folders[:] = [name for name in folders if name not in ("__pycache__", "_project")]
        for path in (Path(parent, name) for name in names):
            digests[str(path.relative_to(package))] = sha256_of(path)
    return key_of(sorted(digests.items()))


class Cache:
    """A key is any JSON value. The hash of the harness's own code is added to every key."""

    def __init__(
        self,
        folder: Path,
        only_for_run: str | None = None,
        lock_entry: Callable[[IO[bytes], int], None] = fcntl.flock,
    ) -> None:
        """With `only_for_run`, it finds only the entries that this run created."""
        self._lock_entry = lock_entry
        self.folder = folder
        self._only_for_run = only_for_run
        self._entries = folder / "entries"
        self._in_use: IO[bytes] | None = None
        self._header = threading.Lock()

    def find(self, kind: str, key: object, returns: type[T]) -> CacheEntry[T] | None:
        with self._locked(kind, key) as folder:
            return _read(folder, returns)

    def get(
        self,
        kind: str,
        key: object,
        returns: type[T],
        make: Callable[[Path], T],
        is_current: Callable[[T], bool] = lambda _: True,
    ) -> CacheEntry[T]:
        """Return the entry. If it is missing, damaged or outdated, `make` creates it in an empty
        folder.
        """
        with self._locked(kind, key) as folder:
            found = _read(folder, returns)
            if found is not None and is_current(found.value):
                return found
            with writing(folder):
                partial = Path(tempfile.mkdtemp(dir=folder.parent, suffix=".partial"))
            try:
                value = make(partial)
                with writing(folder):
                    _seal(partial, to_json(value))
                    shutil.rmtree(folder, ignore_errors=True)
                    partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return CacheEntry(folder, value, was_cached=False)

    def folder_of(self, kind: str) -> Path:
        """A folder for entries that another program creates.

        They are trimmed and cleared like the rest.
        """
        return self._entries / kind

    def close(self) -> None:
        if self._in_use is not None:
            self._in_use.close()
            self._in_use = None

    def usage(self) -> list[Usage]:
        folders = [*sorted(self._entries.glob("*")), self.folder / "downloads"]
        return [
            Usage(folder.name, sum(item.is_dir() for item in folder.iterdir()), _size(folder))
            for folder in folders
            if folder.is_dir()
        ]

    def trim(self, limit: int) -> None:
        """Delete the least recently used entries.

        While other runs are active, today's entries stay.
        """
        with self._alone() as alone, contextlib.suppress(FileNotFoundError):
            paths = list(self._entries.glob("*/*"))
            entries = sorted((path.stat().st_mtime, path) for path in paths if not path.suffix)
            sizes = {path: _stated_size(path) for _, path in entries}
            excess = sum(sizes.values()) - limit
            for used, path in entries:
                if excess <= 0 or not (alone or used < time.time() - _DAY_SECONDS):
                    break
                shutil.rmtree(path, ignore_errors=True)
                excess -= sizes[path]
            for path in paths if alone else []:
                if path.suffix == ".lock":
                    path.unlink()
                elif path.suffix == ".partial":
                    shutil.rmtree(path, ignore_errors=True)

    def clear(self, downloads: bool) -> None:
        with self._alone() as alone:
            if not alone:
                raise UsageError(f"a run is using {shown(self.folder)}; clear it when that ends")
            for name in ("entries", "downloads") if downloads else ("entries",):
                shutil.rmtree(self.folder / name, ignore_errors=True)

    @contextlib.contextmanager
    def _locked(self, kind: str, key: object) -> Iterator[Path]:
        folder = self._entries / kind / key_of(code_digest(), self._only_for_run, key)
        with writing(self.folder), self._header:
            folder.parent.mkdir(parents=True, exist_ok=True)
            if self._in_use is None:
                self._in_use = (self.folder / "in-use.lock").open("ab")
                fcntl.flock(self._in_use, fcntl.LOCK_SH)
            lock = folder.with_suffix(".lock").open("ab")
        with lock:
            self._lock_entry(lock, fcntl.LOCK_EX)
            yield folder

    @contextlib.contextmanager
    def _alone(self) -> Iterator[bool]:
        if not self.folder.is_dir():
            yield True
            return
        with (self.folder / "in-use.lock").open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                alone = True
            except BlockingIOError:
                alone = False
            yield alone


def _seal(folder: Path, value: bytes) -> None:
    files = {str(f.relative_to(folder)): sha256_of(f) for f in folder.rglob("*") if f.is_file()}
    index = _Index(files, msgspec.Raw(value), hashlib.sha256(value).hexdigest(), _size(folder))
    (folder / _INDEX).write_bytes(to_json(index))


def _read(folder: Path, returns: type[T]) -> CacheEntry[T] | None:
    try:
        index = msgspec.json.decode((folder / _INDEX).read_bytes(), type=_Index)
        is_whole = hashlib.sha256(index.value).hexdigest() == index.checksum and all(
            sha256_of(f"{folder}/{name}") == digest for name, digest in index.files.items()
        )
        if not is_whole:
            return None
        os.utime(folder)
        return CacheEntry(folder, msgspec.json.decode(index.value, type=returns), was_cached=True)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def _stated_size(folder: Path) -> int:
    try:
        index = (folder / _INDEX).read_bytes()
        return len(index) + (msgspec.json.decode(index, type=_Index).size or _size(folder))
    except (OSError, msgspec.DecodeError):
        return _size(folder)


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += Path(parent, name).stat().st_size
    return total
