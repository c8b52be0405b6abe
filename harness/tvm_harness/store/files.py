"""Reads files with clear error messages, and writes them atomically."""

import contextlib
import hashlib
import os
import re
import shutil
import tomllib
import uuid
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
from filelock import FileLock

from tvm_harness.core.errors import InfrastructureError, UsageError
from tvm_harness.core.units import slug
from tvm_harness.wire.words import nearest

T = TypeVar("T")
_MAX_NAME_LENGTH = 180


def shown(path: Path) -> str:
    """The path as the user would type it."""
    path, here = path.absolute(), Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in any error from the disk."""
    try:
        yield
    except OSError as error:
        raise InfrastructureError(
            f"cannot write {shown(path)}: {error.strerror or error}"
        ) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` once it is completely written to disk."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def copy_file(source: Path, target: Path) -> None:
    with source.open("rb") as content, replacing(target) as file:
        shutil.copyfileobj(content, file)


def write_file(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def ignored_folder(path: Path) -> Path:
    """Create a folder that git ignores."""
    if not (path / ".gitignore").exists():
        write_file(path / ".gitignore", "*\n")
    return path


def file_name(text: str) -> str:
    """A safe file name that is unique to this text."""
    name = slug(text)
    if name == text and len(name.encode()) <= _MAX_NAME_LENGTH:
        return name
    short = name.encode()[:_MAX_NAME_LENGTH].decode(errors="ignore")
    return f"{short}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def results_lock(results: Path, name: str) -> FileLock:
    return FileLock(ignored_folder(results / "runs") / f".{name}.lock")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{shown(path)}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        cause = f"not UTF-8 text (byte {error.start}); save it as UTF-8"
        raise UsageError(f"{shown(path)}: {cause}") from None


def unparsable(path: Path, text: str, cause: str) -> UsageError:
    """The error for a file that cannot be parsed. It recognises merge conflicts."""
    if conflict := re.search(r"^(<{7}|>{7})(\s|$)", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        cause = f"line {line} is a merge-conflict marker; finish the merge"
    return UsageError(f"{shown(path)}: {cause}")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise unparsable(path, text, f"not valid TOML: {error}") from None


def read_json(path: Path, kind: type[T], newest: int) -> T:
    text = read_text(path)
    try:
        data = msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise unparsable(path, text, f"damaged: {error}") from None
    check_format(data, newest, path)
    return validate(data, kind, path)


def check_format(data: Any, newest: int, path: Path) -> None:
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > newest:
        cause = f"format {version} is newer than this tvm-harness reads ({newest})"
        raise UsageError(f"{shown(path)}: {cause}; upgrade tvm-harness")


def validate(data: Any, kind: type[T], path: Path) -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        unknown = next(_unknown_keys(data, msgspec.inspect.type_info(kind), ""), None)
        raise UsageError(f"{shown(path)}: {unknown or str(error).replace('`$.', '`')}") from None


def _unknown_keys(data: Any, kind: msgspec.inspect.Type, place: str) -> Iterator[str]:
    types = msgspec.inspect
    match kind, data:
        case types.UnionType(), _:
            for member in kind.types:
                yield from _unknown_keys(data, member, place)
        case types.VarTupleType(), list():
            for index, item in enumerate(data):
                yield from _unknown_keys(item, kind.item_type, f"{place}[{index}]")
        case types.DictType(), dict():
            for key, value in data.items():
                yield from _unknown_keys(value, kind.value_type, f"{place}.{key}")
        case types.StructType(), dict():
            fields = {field.encode_name: field.type for field in kind.fields}
            for key, value in data.items():
                if key in fields:
                    yield from _unknown_keys(value, fields[key], f"{place}.{key}")
                elif kind.forbid_unknown_fields:
                    where = f" in `{place.lstrip('.')}`" if place else ""
                    yield f"unknown key {key!r}{where}; {nearest(key, fields)}"


def stamp_of(path: Path) -> tuple[int, ...]:
    """A value that changes whenever a file or a folder changes.

    It is empty if the path is missing.
    """
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def file_digest(path: Path) -> str:
    try:
        return _digest(path, stamp_of(path))
    except OSError as error:
        raise UsageError(f"{shown(path)}: {error.strerror}") from None


@lru_cache(maxsize=1024)
def _digest(path: Path, _stamp: tuple[int, ...]) -> str:
    return sha256_of(path)


def sha256_of(path: Path | str) -> str:
    """It has little overhead for small files, since the operator tests have thousands of them."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(2**16):
            digest.update(block)
    return digest.hexdigest()
