"""Finds a model's file, building it first if necessary, and describes it."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import ModelInfo, ModelSpec
from tvm_harness.core.record import Record
from tvm_harness.steps.failures import step
from tvm_harness.steps.session import Session
from tvm_harness.store.files import file_digest, shown, stamp_of
from tvm_harness.wire.worker_errors import Cause
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import BuilderInputs, CallBuilder, Inspect
from tvm_harness.workers.worker import OUT_OF_MEMORY, LazyWorker, WorkerFailed

MODEL = "model.onnx"
# Read from the package metadata, because collection also describes models and should not need a
# worker.
_version_of = cache(version)


class ModelFile(Record, frozen=True):
    # The model in binary form, and a digest of its bytes and its external data.
    path: Path
    digest: str
    info: ModelInfo

    @property
    def source(self) -> tuple[Path, str]:
        """What a comparison needs, to run the reference again and to cache its answer."""
        return self.path, self.digest

    @property
    def weight_bytes(self) -> int:
        data = (self.path.parent / name for name in self.info.external_files)
        return sum(path.stat().st_size for path in (self.path, *data))


@step
def describe_model(session: Session, spec: ModelSpec) -> ModelInfo:
    with Log(spec.name, session.progress) as log, session.reference_worker(log) as worker:
        return open_model(session, spec, worker, log).info


def open_model(session: Session, spec: ModelSpec, worker: LazyWorker, log: Log) -> ModelFile:
    if spec.problem:
        raise UsageError(spec.problem)
    found = session.sources.file_of(spec)
    path = _built(session, spec, found, log) if spec.manifest.source.builder or not found else found

    def inspect(folder: Path) -> ModelInfo:
        return worker.call(Inspect(path, folder / MODEL))

    key = (_version_of("onnx"), file_digest(path), path.suffix.lower())
    entry = session.cache.get("models", key, ModelInfo, inspect)
    if entry.was_cached and entry.value.external_files:
        inspect(entry.folder)  # the data files may have been deleted or truncated since
    data = [file_digest(path.parent / name) for name in entry.value.external_files]
    binary = entry.folder / MODEL if (entry.folder / MODEL).exists() else path
    return ModelFile(binary, "+".join([file_digest(binary), *data]), entry.value)


def _built(session: Session, spec: ModelSpec, download: Path | None, log: Log) -> Path:
    source = spec.manifest.source
    name, _, function = str(source.builder).rpartition(":")
    file = (spec.path.parent / name).absolute()
    arguments = source.arguments | ({"download": str(download)} if download else {})
    key = (session.onnx.versions, file, file_digest(file), function, arguments)

    def build(folder: Path) -> BuilderInputs:
        with session.reference_worker(log) as worker:
            return worker.call(
                CallBuilder(file, function, arguments, folder / MODEL, session.run_id)
            )

    def is_current(read: BuilderInputs) -> bool:
        is_unchanged = all(stamp_of(Path(path)) == stamp for path, stamp in read.stamps.items())
        return is_unchanged and read.only_for_run in (None, session.run_id)

    try:
        entry = session.cache.get("built-models", key, BuilderInputs, build, is_current)
    except WorkerFailed as failed:
        worker_error = failed.worker_error
        if worker_error.cause is Cause.MACHINE or worker_error.kind == OUT_OF_MEMORY:
            raise
        raised = (
            ""
            if worker_error.cause is Cause.BAD_INPUT
            else f"{source.builder}: {worker_error.kind}: "
        )
        raise UsageError(f"{shown(spec.path)}: {raised}{worker_error.text}") from None
    return entry.folder / MODEL
