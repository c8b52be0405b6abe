"""Calls the function that builds a model, and records every file that it reads."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import onnx

from tvm_harness.core.errors import UsageError
from tvm_harness.store.files import shown, stamp_of
from tvm_harness.wire.words import nearest
from tvm_harness.workers.reference import jobs

_READS = ("open", "os.listdir", "os.scandir")
_RUNS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork")


def call_builder(job: jobs.CallBuilder) -> jobs.BuilderInputs:
    """The audit hook cannot be removed, so close the worker after this job."""
    read, programs, loaded = set[str](), list[str](), set(sys.modules)

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _RUNS_A_PROGRAM:
            programs.append(event)
        elif event in _READS and isinstance(arguments[0], str | bytes | os.PathLike):
            is_written = event == "open" and arguments[2] & os.O_WRONLY
            read.update(() if is_written else [os.fsdecode(arguments[0])])

    # Python reuses bytecode if a source has the same size and mtime in seconds, and would miss an
    # edit.
    sys.dont_write_bytecode = True
    sys.addaudithook(watch)
    model = _call(job)
    imported = (
        getattr(sys.modules[name], "__file__", None) for name in sys.modules.keys() - loaded
    )
    paths = {Path(name).absolute() for name in (*read, *filter(None, imported))}
    stamps = {str(p): stamp_of(p) for p in paths if p.parts[1:2] not in (("proc",), ("dev",))}
    onnx.save(model, job.output)
    return jobs.BuilderInputs(stamps, job.run_id if programs else None)


def _call(job: jobs.CallBuilder) -> onnx.ModelProto:
    path, function = job.file, job.function
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{shown(path)}: not a Python file")
    sys.path.insert(0, str(path.parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, function):
        names = [name for name, value in vars(module).items() if callable(value)]
        raise UsageError(f"{shown(path)}: it has no {function!r}; {nearest(function, names)}")
    model = getattr(module, function)(**job.arguments)
    if not isinstance(model, onnx.ModelProto):
        raise UsageError(f"{shown(path)}: {function} returned no onnx.ModelProto")
    return model
