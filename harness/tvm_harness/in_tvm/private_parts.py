"""Checks the private parts of TVM that the harness uses, so that a change is reported as such."""

import inspect
from types import ModuleType

from tvm.relax.frontend.onnx import onnx_frontend

from tvm_harness.wire.worker_errors import Cause, JobError


def require_function(owner: ModuleType | type, name: str, argument_count: int) -> None:
    """`owner` is a module or a class of TVM's."""
    function = getattr(owner, name, None)
    if not callable(function):
        raise _changed(owner, name, "is gone")
    try:
        inspect.signature(function).bind(*[None] * argument_count)
    except TypeError:
        raise _changed(owner, name, f"now takes {inspect.signature(function)}") from None


def require_importer() -> None:
    require_function(onnx_frontend, "_get_convert_map", 0)
    if (importer := getattr(onnx_frontend, "ONNXGraphImporter", None)) is None:
        raise _changed(onnx_frontend, "ONNXGraphImporter", "is gone")
    require_function(importer, "_construct_nodes", 2)
    code = getattr(importer.__init__, "__code__", None)
    if "_nodes" not in getattr(code, "co_names", ()) and not hasattr(importer, "_nodes"):
        raise _changed(importer, "_nodes", "is gone")


def _changed(owner: ModuleType | type, name: str, how: str) -> JobError:
    what = f"tvm-harness uses TVM's private {owner.__name__}.{name}, which {how} in this TVM"
    return JobError(Cause.MACHINE, f"{what}; restore it, or update tvm-harness to match")
