"""Lists the files that a user's pipeline imports or reads, so that a script can take them along."""

import os
import sys
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

import tvm

from tvm_harness.in_tvm.compiler.building import module_of
from tvm_harness.in_tvm.compiler.pipeline import optimise
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.wire import jobs
from tvm_harness.wire.serving import announce


def list_pipeline_files(job: jobs.ListPipelineFiles) -> None:
    """The audit hook cannot be removed, so close the worker after this job."""
    spec = job.build_spec
    # The model's own files are read before the hook is added, unless a user's function needs it.
    module = None if spec.model.has_function else module_of(spec.model)
    libraries = (Path(sys.prefix), Path(tvm.__file__).parent, Path(__file__).parents[2])
    listing = os.open(job.output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        if path.suffix == ".pyc" and path.parent.name == "__pycache__":
            path = Path(source_from_cache(path))
        is_read = not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_read and not any(map(path.is_relative_to, libraries)):
            # Written at once, since the pipeline may go on to crash.
            os.write(listing, os.fsencode(path) + b"\0")

    sys.addaudithook(watch)
    module = module_of(spec.model) if module is None else module
    optimise(module, spec.pipeline, tvm.target.Target(spec.target), Trace(announce))
