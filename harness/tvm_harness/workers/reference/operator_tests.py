"""Lists ONNX's operator tests as models. They are slow to generate, so they are cached."""

import contextlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tvm_harness.core.conformance import OperatorTest
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.model import Manifest, ModelSpec, Source
from tvm_harness.store.cache import Cache
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.environment import OnnxEnvironment
from tvm_harness.workers.reference.jobs import WriteOperatorTests
from tvm_harness.workers.worker import GENEROUS, WorkerFailed

_MANIFEST = Manifest(source=Source(file="model.onnx"))


@cache
def operator_tests(cache_folder: Path) -> list[ModelSpec]:
    def write(folder: Path) -> list[OperatorTest]:
        with contextlib.closing(OnnxEnvironment()) as onnx, Log() as log:
            try:
                with onnx.worker(log, GENEROUS.at_least(900)) as worker:
                    return worker.call(WriteOperatorTests(folder))
            except WorkerFailed as failed:
                raise InfrastructureError(f"onnx cannot make its tests: {failed}") from None

    key = (version("onnx"), version("numpy"))
    with contextlib.closing(Cache(cache_folder)) as store:
        entry = store.get("operator-tests", key, list[OperatorTest], write)
    return [
        ModelSpec(
            test.name, entry.folder / test.name / "model.onnx", test.name, _MANIFEST, test=test
        )
        for test in entry.value
    ]
