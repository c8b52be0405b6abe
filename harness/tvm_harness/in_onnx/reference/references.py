"""Computes a model's expected outputs with onnxruntime, or with a fallback if it lacks a kernel."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import onnx

from tvm_harness.in_onnx.models.graphs import all_nodes, reads
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed, open_session, run_session
from tvm_harness.in_onnx.reference.upgrading import SOUND_OPSET, opset_of, with_opset
from tvm_harness.wire.tensors import Value

Feeds = Mapping[str, Value]
EVALUATOR = "ONNX's reference evaluator"


class ReferenceRunner:
    """It keeps using the first reference that works."""

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        # The fallback reference, if one is used, and onnxruntime's error.
        self.stand_in: str | None = None
        self.refusal = ""
        self._model, self._folder = model, folder
        self._run: Callable[[Feeds], list[Value]] | None = None

    def run(self, feeds: Feeds) -> list[Value]:
        try:
            self._run = self._run or partial(run_session, open_session(self._model, self._folder))
            return self._run(feeds)
        except ReferenceFailed as refused:
            if self.stand_in or not refused.lacks_kernel:
                raise
            for name, run in self._other_ways():
                with contextlib.suppress(ReferenceFailed):
                    outputs = run(feeds)
                    self._run, self.stand_in, self.refusal = run, name, str(refused)
                    return outputs
            raise

    def _other_ways(self) -> Iterator[tuple[str, Callable[[Feeds], list[Value]]]]:
        model, opset = self._model, opset_of(self._model)
        if opset < SOUND_OPSET:
            with contextlib.suppress(ReferenceFailed):
                model = with_opset(model, SOUND_OPSET)
                session = open_session(model, self._folder)
                yield "onnxruntime after ONNX's version converter", partial(run_session, session)
        # The evaluator would ignore an old broadcast's axis, and get an old batch norm wrong.
        is_misread = any(
            node.op_type == "BatchNormalization"
            or any(a.name == "broadcast" for a in node.attribute)
            for node in all_nodes(model.graph)
        )
        if opset_of(model) >= SOUND_OPSET or not is_misread:
            yield EVALUATOR, partial(by_evaluator, model, self._folder)


class Tracer:
    """Runs a model with every tensor as an output. That can change only float16 values."""

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
        graph = exposed.graph
        made = {name for node in graph.node for name in node.output if name}
        used = {name for node in graph.node for name in reads(node)}
        inner = sorted(made & used - {value.name for value in graph.output})
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, inner))
        self._names = [value.name for value in graph.output]
        self._runner = ReferenceRunner(exposed, folder)

    def run(self, feeds: Feeds) -> dict[str, Value]:
        """The values of the inputs and of every node's outputs."""
        return {**feeds, **dict(zip(self._names, self._runner.run(feeds), strict=True))}


def by_evaluator(model: onnx.ModelProto, folder: Path, feeds: Feeds) -> list[Value]:
    from onnx.reference import ReferenceEvaluator

    try:
        onnx.load_external_data_for_model(model, str(folder))
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(model).run(None, dict(feeds))
    except Exception as error:  # noqa: BLE001 (it is plain Python, and raises whatever numpy does)
        raise ReferenceFailed(error) from None
    outputs: list[Value] = []
    for declared, result in zip(model.graph.output, results, strict=True):
        # Some of the evaluator's operators compute in a wider type, and do not convert back.
        element = declared.type.tensor_type.elem_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element) if element else None
        is_other = result is None or isinstance(result, list)
        outputs.append(cast("Value", result) if is_other else np.asarray(result, dtype))
    return outputs
