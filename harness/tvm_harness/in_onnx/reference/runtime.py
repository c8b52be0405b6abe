"""Runs a model in onnxruntime."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tvm_harness.in_onnx.models.graphs import all_nodes
from tvm_harness.in_onnx.reference.saturation import with_exact_products
from tvm_harness.wire.peers import ONNXRUNTIME_ON_THE_CPU
from tvm_harness.wire.tensors import Value

Optimisation = onnxruntime.GraphOptimizationLevel
_NO_KERNEL = re.compile(
    "NOT_IMPLEMENTED|is not a registered function|No Op registered|is deprecated in|is till opset"
)
_NO_MEMORY = re.compile("bad_alloc|Failed to allocate")


class ReferenceFailed(Exception):
    """onnxruntime cannot load or run the model."""

    def __init__(self, error: Exception) -> None:
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
        # Remove the C++ file and the function signature that onnxruntime puts in its messages.
        text = re.sub(r"/\S+\.(?:cc|h):\d+ .*?\w\(.*?\)(?: const)?(?: \[with .*?\])? ", "", text)
        super().__init__(" ".join(text.split())[:400])
        # The name of the failing node, if the error happened while running one.
        named = re.search(r"while running \S+ node\. Name:'(.*?)' Status", str(error))
        self.node = named[1] if named else None
        # Whether onnxruntime lacks a kernel, in which case the model may be valid.
        self.lacks_kernel = _NO_KERNEL.search(str(error)) is not None
        self.lacks_memory = isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def open_session(
    model: onnx.ModelProto,
    folder: Path,
    optimisation: Any = Optimisation.ORT_DISABLE_ALL,
    threads: int = 1,
    save_to: Path | None = None,
    without: Sequence[str] = (),
    is_quiet: bool = False,
    profile_to: Path | None = None,
) -> Any:
    """`folder` has the external data. If necessary, the model's versions are lowered in place."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = optimisation
    if optimisation == Optimisation.ORT_DISABLE_ALL:
        # Run in the file's order, so that the failing node shows how far an input got.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        model = with_exact_products(model)
    options.intra_op_num_threads = threads
    options.log_severity_level = 4 if is_quiet else 3
    entries = {"session.model_external_initializers_file_folder_path": str(folder)}
    # Otherwise its threads keep spinning after a run, and slow down whatever is timed next.
    entries["session.force_spinning_stop"] = "1"
    if profile_to is not None:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_to)
    if save_to is not None:
        options.optimized_model_filepath = str(save_to)
        entries["session.optimized_model_external_initializers_file_name"] = f"{save_to.name}.data"
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    while True:
        try:
            content = model.SerializeToString()
            return onnxruntime.InferenceSession(
                content,
                options,
                [ONNXRUNTIME_ON_THE_CPU.provider],
                disabled_optimizers=set(without),
            )
        except Exception as error:  # noqa: BLE001 (its errors share no other base)
            if not _lower_versions(model, str(error)):
                raise ReferenceFailed(error) from None


def run_session(session: Any, feeds: Mapping[str, Value]) -> list[Value]:
    try:
        if not fits_numpy(session):
            return _run_by_bytes(session, feeds)
        return [_without_maps(output) for output in session.run(None, dict(feeds))]
    except Exception as error:  # noqa: BLE001 (its errors share no other base)
        raise ReferenceFailed(error) from None


def fits_numpy(session: Any) -> bool:
    """Whether onnxruntime can exchange all of the model's inputs and outputs with numpy."""
    types = [value.type for value in (*session.get_inputs(), *session.get_outputs())]
    return not any(re.search("bfloat16|float8", name) for name in types)


def _without_maps(value: Any) -> Value:
    """Replace a map, such as ZipMap's output, with its values."""
    if isinstance(value, list):
        return [_without_maps(item) for item in value]
    return np.array(list(value.values())) if isinstance(value, dict) else value


def _run_by_bytes(session: Any, feeds: Mapping[str, Any]) -> list[Value]:
    """For element types that onnxruntime cannot exchange with numpy by itself."""
    arrays = {name: np.array(value, order="C") for name, value in feeds.items()}
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    values = {n: wrap(a, onnx.helper.np_dtype_to_tensor_dtype(a.dtype)) for n, a in arrays.items()}
    names = [output.name for output in session.get_outputs()]
    plain = [output.name for output in session.get_outputs() if output.type.startswith("tensor")]
    outputs: dict[str, Value] = {}
    for name, output in zip(plain, session.run_with_ort_values(plain, values), strict=False):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(output.element_type())
        data = ctypes.string_at(output.data_ptr(), output.tensor_size_in_bytes())
        outputs[name] = np.frombuffer(data, dtype).reshape(output.shape())
    # A sequence can be fetched only through the normal call.
    if others := [name for name in names if name not in outputs]:
        outputs |= zip(others, map(_without_maps, session.run(others, values)), strict=True)
    return [outputs[name] for name in names]


def _lower_versions(model: onnx.ModelProto, complaint: str) -> bool:
    """Lower the version of a model that is too new, if none of its operators has changed since."""
    newest_ir = re.search(r"max supported IR version: (\d+)", complaint)
    if newest_ir and model.ir_version > int(newest_ir[1]):
        model.ir_version = int(newest_ir[1])
        return True
    newest = re.search(r"for domain ai\.onnx is till opset (\d+)", complaint)
    for opset in model.opset_import:
        if newest and opset.domain in ("", "ai.onnx") and opset.version > int(newest[1]):
            names = {node.op_type for node in all_nodes(model.graph) if not node.domain}
            schemas = [onnx.defs.get_schema(n, opset.version) for n in names if onnx.defs.has(n)]
            if all(schema.since_version <= int(newest[1]) for schema in schemas):
                opset.version = int(newest[1])
                return True
    return False
