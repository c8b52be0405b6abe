"""Finds a float16 tensor that overflows, where onnxruntime keeps it in float32 between nodes."""

from pathlib import Path

import numpy as np

from tvm_harness.compare.rules import widened
from tvm_harness.in_onnx.models.graphs import fed_inputs, label_of
from tvm_harness.in_onnx.reference.references import ReferenceRunner
from tvm_harness.in_onnx.second_opinion.node_runs import NamedValues, NodeRunner
from tvm_harness.wire.tensors import Value


def hidden_overflow(runner: NodeRunner) -> tuple[str, NamedValues] | None:
    """Where that happens, and all values if each node rounds its result, as ONNX says it does."""
    if not any(map(_is_float16, runner.values.values())):
        return None
    graph = runner.model.graph
    rounded = runner.recomputed(lambda _: True, runner.by_onnxruntime)
    feeds = {value.name: runner.values[value.name] for value in fed_inputs(graph)}
    usual = ReferenceRunner(runner.model, Path()).run(feeds)
    if sum(map(_count_special, runner.outputs_in(rounded))) <= sum(map(_count_special, usual)):
        return None
    for node in graph.node:
        results = [rounded[name] for name in node.output if _is_float16(rounded.get(name))]
        if not any(map(_count_special, results)):
            continue
        operands = runner.operands_of(node, rounded)
        by_evaluator = runner.by_evaluator(node, operands).values()
        if sum(map(_count_special, by_evaluator)) > sum(map(_count_special, operands.values())):
            how = "its result is not finite in float16, and onnxruntime computes it in float32"
            return f"{label_of(node)} ({how})", rounded
    return None


def _is_float16(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float16


def _count_special(value: Value) -> int:
    """How many of its elements are infinite or NaN."""
    if not isinstance(value, np.ndarray) or "float" not in value.dtype.name:
        return 0
    return int(np.count_nonzero(~np.isfinite(widened(value))))
