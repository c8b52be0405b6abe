"""Finds a source's file on the disk, downloading and checking it first if necessary."""

import shutil
import sys
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urljoin, urlsplit

from filelock import FileLock

from tvm_harness.core.errors import HarnessError, Unavailable, UsageError
from tvm_harness.core.model import ModelSpec, Source
from tvm_harness.core.record import key_of
from tvm_harness.core.units import slug
from tvm_harness.store import files

_SILENCE_SECONDS = 60


class Sources:
    """A download is tried once, however many cases need it."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "downloads"
        self._tried: dict[Path, Path | HarnessError] = {}

    def file_of(self, spec: ModelSpec) -> Path | None:
        """The model's file, or the file that its builder needs, if it needs one."""
        if not spec.manifest.source.is_download:
            return _local_file(spec)
        if spec.path not in self._tried:
            try:
                self._tried[spec.path] = _download(spec, self._folder)
            except HarnessError as error:
                self._tried[spec.path] = error
        if isinstance(found := self._tried[spec.path], HarnessError):
            raise found
        return found


def _local_file(spec: ModelSpec) -> Path | None:
    source = spec.manifest.source
    if source.file is None:
        return None
    path = spec.path.parent / source.file
    if not path.is_file():
        raise UsageError(f"{files.shown(path)}: no such file (named by {files.shown(spec.path)})")
    _check(spec, path, files.shown(path))
    return path


def _download(spec: ModelSpec, downloads: Path) -> Path:
    source = spec.manifest.source
    origin = source.url or f"{source.huggingface}/{source.file}"
    folder = downloads / key_of(origin, source.revision, source.sha256, source.data_files)
    name = source.file or slug(unquote(PurePosixPath(urlsplit(origin).path).name))
    path, receipt = folder / name, folder / ".sha256"
    with files.writing(downloads):
        downloads.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if path.is_file() and receipt.is_file() and receipt.read_text() == files.file_digest(path):
            return path
        shutil.rmtree(folder, ignore_errors=True)
        print(f"Downloading {origin}", file=sys.stderr, flush=True)
        try:
            if source.url:
                _from_url(source.url, path)
                for extra in source.data_files:
                    _from_url(urljoin(source.url, extra), folder / extra)
            else:
                _from_hub(source, folder)
            _check(spec, path, origin)
        except Unavailable as error:
            raise Unavailable(f"{spec.name} cannot be downloaded from {origin}: {error}") from None
        except ValueError as error:
            raise UsageError(f"{files.shown(spec.path)}: {origin}: {error}") from None
        files.write_file(receipt, files.file_digest(path))
    return path


def _check(spec: ModelSpec, path: Path, origin: str) -> None:
    wanted = spec.manifest.source.sha256
    if wanted and (found := files.file_digest(path)) != wanted.lower():
        cause = f"the sha256 of {origin} is {found}, and the manifest says {wanted}"
        raise UsageError(f"{files.shown(spec.path)}: {cause}")


def _from_url(url: str, path: Path) -> None:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    from tqdm import tqdm

    def read(count: int) -> bytes:
        try:
            return bytes(response.read(count))
        except (OSError, HTTPException) as error:
            raise Unavailable(str(error)) from None

    try:
        response = urlopen(url, timeout=_SILENCE_SECONDS)
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code in (404, 410):
            raise ValueError(str(error)) from None
        raise Unavailable(str(getattr(error, "reason", error))) from None
    total = int(response.headers.get("Content-Length") or 0) or None
    progress = tqdm(desc=path.name, total=total, unit="B", unit_scale=True, file=sys.stderr)
    with response, progress, files.replacing(path) as file:
        while block := read(1 << 20):
            progress.update(file.write(block))
        if total is not None and file.tell() != total:
            raise Unavailable(f"the connection closed after {file.tell()} of {total} bytes")


def _from_hub(source: Source, folder: Path) -> None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    for name in (source.file, *source.data_files):
        try:
            # Download to our own folder, because onnx rejects external data behind the hub cache's
            # links.
            hf_hub_download(
                str(source.huggingface), str(name), revision=source.revision, local_dir=folder
            )
        except (errors.RemoteEntryNotFoundError, errors.RevisionNotFoundError) as error:
            raise ValueError(str(error).strip().splitlines()[-1]) from None
        except errors.RepositoryNotFoundError:
            cause = "there is no such repository, or it is private or gated and HF_TOKEN is not set"
            raise ValueError(cause) from None
        except errors.HFValidationError:
            raise
        except Exception as error:  # noqa: BLE001 (each HTTP back end has errors of its own)
            # With `local_dir`, the client does not look in its own cache when it is offline.
            cached = try_to_load_from_cache(
                str(source.huggingface), str(name), revision=source.revision
            )
            if not isinstance(cached, str):
                raise Unavailable(str(error).strip().partition("\n")[0]) from None
            files.copy_file(Path(cached), folder / str(name))
