"""Runs the importer over a whole graph, continuing after each node at which it fails."""

import contextlib
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from tvm import relax
from tvm.relax.frontend.onnx import onnx_frontend

from tvm_harness.in_tvm.compiler.importing import import_model
from tvm_harness.in_tvm.private_parts import require_function
from tvm_harness.in_tvm.relax_types import describe_type, size_at
from tvm_harness.wire import jobs, tensors
from tvm_harness.wire.serving import announce
from tvm_harness.wire.worker_errors import Position, WorkerError


class _SurveyFinished(Exception):
    """Ends the import. The placeholders are not inputs, so no module can be created."""


def survey_import(job: jobs.SurveyImport) -> jobs.Survey:
    """This patches the importer, so close the worker after this job."""
    importer = onnx_frontend.ONNXGraphImporter
    stops = dict[int, WorkerError]()
    expressions = dict[str, Any]()
    require_function(importer, "_check_for_unsupported_ops", 2)
    construct = importer._construct_nodes
    shapeless = list[int]()
    constants = dict(zip(job.constants, tensors.read(job.constant_values), strict=True))

    def stand_in(self: Any, node: onnx.NodeProto, name: str) -> relax.Expr:
        real, dtype = job.types[name]
        shape: list[Any] = list(real)
        for source in node.input:
            if source not in job.types or not job.keeps_symbols:
                continue
            kind = getattr(self._nodes.get(source), "ty", None)
            is_shape = isinstance(kind, relax.ShapeType)
            known = (
                getattr(kind if is_shape else getattr(kind, "shape", None), "values", None) or ()
            )
            sizes = (
                np.asarray(constants.get(source, ())).ravel() if is_shape else job.types[source][0]
            )
            # As in a broadcast, from the last axis on.
            for axis in range(-min(len(real), len(sizes), len(known)), 0):
                if sizes[axis] == real[axis] and size_at(known[axis], {}) is None:
                    shape[axis] = known[axis]
        if name in constants and all(isinstance(size, int) for size in shape):
            return relax.const(constants[name])
        return relax.Var("stand_in", relax.TensorType(shape, dtype))

    def is_taken(self: Any, position: int, node: onnx.NodeProto) -> bool:
        if any(name and name not in self._nodes for name in node.input):
            return False  # it reads a sequence that could not be created
        try:
            construct(self, SimpleNamespace(node=[node]))
        except Exception as error:  # noqa: BLE001 (as at the worker's boundary)
            at = Position("import", operator=node.op_type)
            stops[position] = WorkerError("raised", type(error).__name__, str(error), at)
            return False
        results = (self._nodes.get(name) for name in node.output if name in job.types)
        if any(describe_type(getattr(r, "ty", None), job.dims).is_shapeless for r in results):
            shapeless.append(position)
            return False
        return True

    def construct_all(self: Any, graph: onnx.GraphProto) -> None:
        for position, node in enumerate(graph.node):
            if not is_taken(self, position, node):
                self._nodes |= {n: stand_in(self, node, n) for n in node.output if n in job.types}
        raise _SurveyFinished

    importer._construct_nodes = construct_all
    importer._check_for_unsupported_ops = lambda *_: None
    with contextlib.suppress(_SurveyFinished):
        import_model(job.model, announce, expressions)
    typed = {name: expr for name, expr in expressions.items() if isinstance(expr, relax.Expr)}
    return jobs.Survey(
        list(stops.items()),
        shapeless,
        {name: describe_type(e.ty, job.dims) for name, e in typed.items()},
    )
