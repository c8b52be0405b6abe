"""Compares the types that TVM inferred with the tensors that onnxruntime produced."""

from collections.abc import Mapping

from tvm_harness.compare.types import type_fault
from tvm_harness.core.graph import Graph
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.wire.jobs import InferredType
from tvm_harness.wire.words import plural


class Coverage(Record, frozen=True):
    """How many of the tensors that depend on an input have a type that could be checked."""

    matched: int
    total: int


def compare_inferred(
    graph: Graph, inferred: Mapping[str, InferredType]
) -> tuple[Failure | None, Coverage]:
    """The failure names the first node, in the graph's order, whose output differs."""
    used, faults, matched, total = graph.used, [], 0, 0
    for node in graph.nodes:
        for name in node.outputs:
            if name not in used or name not in graph.tensors:
                continue
            real, guess = graph.tensors[name], inferred.get(name, InferredType())
            if not real.is_constant:
                total += 1
                matched += guess.count is not None or None not in (guess.shape or [guess.shape])
            if fault := type_fault(guess, real.shape, real.dtype):
                faults.append((node, name, *fault))
    if not faults:
        return None, Coverage(matched, total)
    node, name, aspect, text = faults[0]
    outcome = Outcome(f"wrong-{aspect}")
    message = f"{node.label}: TVM infers {text} for {name!r}"
    message += f"\n{plural(len(faults) - 1, 'later tensor')} differ too" if len(faults) > 2 else ""
    signature = f"import | {node.op} | inferred {aspect}"
    failure = Failure(outcome, "import", message, signature, operator=node.op, node=node.label)
    return failure, Coverage(matched, total)
