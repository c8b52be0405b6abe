"""Writes the modified models that TVM imports in place of the original."""

import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np
import onnx
import onnx.inliner

from tvm_harness.core.errors import UsageError
from tvm_harness.core.model import ModelInfo
from tvm_harness.in_onnx.editing.folding import fold_constants
from tvm_harness.in_onnx.inputs.user_inputs import names_given
from tvm_harness.in_onnx.models.graphs import (
    all_nodes,
    all_tensors,
    declare,
    dtype_name,
    set_input_shapes,
)
from tvm_harness.in_onnx.models.interface import describe
from tvm_harness.in_onnx.models.loading import external_files, load_model
from tvm_harness.in_onnx.models.saving import save_model
from tvm_harness.in_onnx.reference.upgrading import opset_of
from tvm_harness.wire import tensors
from tvm_harness.workers.reference import jobs


def rewrite(job: jobs.Rewrite) -> jobs.Rewritten:
    original, folder = load_model(job.model.file), job.model.file.parent
    model = inlined(original, job.importable)
    is_changed, before = model is not original, _weight_bytes(model)
    if job.folds:
        declare(model, job.model.shapes)
        is_changed |= fold_constants(model, folder)
    after = _weight_bytes(model)
    if is_changed:
        save_model(model, folder, job.output)
    return jobs.Rewritten(is_changed, (before, after))


def _weight_bytes(model: onnx.ModelProto) -> int:
    """Tensors of int64 are left out, since they hold shapes and indices."""
    bits = 0
    for tensor in all_tensors(model.graph):
        if tensor.data_type != tensor.INT64:
            width = re.search(r"\d+", dtype_name(tensor.data_type))
            bits += math.prod(tensor.dims) * int(width[0] if width else 8)
    return bits // 8


def inlined(model: onnx.ModelProto, importable: Sequence[str]) -> onnx.ModelProto:
    """It returns the same object if there is nothing to inline."""
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        except (onnx.checker.ValidationError, RuntimeError) as error:
            raise UsageError(f"ONNX cannot inline the model's functions: {error}") from None
    opset = opset_of(model)
    lacking = {node.op_type for node in all_nodes(model.graph) if not node.domain} - {*importable}
    for name in sorted(lacking):
        if not onnx.defs.has(name, opset):
            continue
        schema = onnx.defs.get_schema(name, opset)
        if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
            # A definition can depend on the input types. If expanding it fails, the operator stays
            # a blocker.
            with contextlib.suppress(onnx.checker.ValidationError, RuntimeError):
                typed = onnx.shape_inference.infer_shapes(model)
                model = onnx.inliner.inline_selected_functions(typed, [("", name)], False, True)
    return model


def write_bound(job: jobs.WriteBound) -> None:
    model = load_model(job.model.file)
    set_input_shapes(model.graph, job.model.shapes)
    # ONNX's checker requires a rank for every output.
    for value, real in zip(model.graph.output, tensors.read(job.expected), strict=False):
        if isinstance(real, np.ndarray) and not value.type.tensor_type.HasField("shape"):
            element = onnx.helper.np_dtype_to_tensor_dtype(real.dtype)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, [None] * real.ndim))
    save_model(model, job.model.file.parent, job.output)


def write_sorted(job: jobs.WriteSorted) -> ModelInfo:
    model = load_model(job.model)
    save_model(model, job.model.parent, job.output)
    return describe(model, external_files(model, job.output))


def drop_defaults(job: jobs.DropDefaults) -> ModelInfo | None:
    model = load_model(job.model)
    names = names_given(job.spec) & {value.name for value in model.graph.input}
    overridden = [tensor for tensor in model.graph.initializer if tensor.name in names]
    if not overridden:
        return None
    for tensor in overridden:
        model.graph.initializer.remove(tensor)
    save_model(model, job.model.parent, job.output)
    return describe(model, external_files(model, job.output))
