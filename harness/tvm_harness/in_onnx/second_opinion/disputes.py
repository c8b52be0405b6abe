"""Finds the nodes at which ONNX's reference evaluator disagrees with onnxruntime.

The evaluator is too slow for a whole network, so each node is checked alone, the smallest first.
"""

import contextlib
import signal
from collections.abc import Iterator

import numpy as np
import onnx

from tvm_harness.compare.rules import TOLERANCES, distances, magnitudes_of, widened
from tvm_harness.in_onnx.models.graphs import label_of
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.in_onnx.second_opinion.node_runs import NamedValues, NodeRunner
from tvm_harness.in_onnx.second_opinion.overflows import hidden_overflow
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.words import format_shape, plural

# The search gets this fraction of the time, and the corrections get the rest.
_SEARCH_SHARE = 1 / 6
_MAX_SEPARATE = 3
_NOT_ASKED = ("Constant", "Dropout", "Bernoulli", "Multinomial", "Random")


class _CpuTimeIsUp(BaseException):
    """Not an `Exception`, because the evaluator's errors are caught."""


class Disputes:
    def __init__(self, runner: NodeRunner, seconds: float) -> None:
        self._runner, self._seconds = runner, seconds
        # For each kind of node that is disputed: the first such node, and how the two differ.
        self._found: dict[tuple[str, bytes], str] = {}
        self.unasked = ""
        waiting = self._worth_asking()
        with _cpu_time_limit(seconds * _SEARCH_SHARE):
            while waiting:
                self._ask(waiting[0])
                waiting.pop(0)
        if waiting:
            slow = f"{plural(len(waiting), 'node')}, such as {label_of(waiting[0])}"
            self.unasked = f"ONNX's evaluator was too slow to confirm the reference at {slow}"

    def corrections(self) -> list[tuple[str, NamedValues]]:
        """All values if the evaluator is believed at every disputed node, or at only one kind.

        The evaluator has bugs too, so it may be right in only one of the disputes.
        """
        choices = [set(self._found)] if self._found else []
        choices += [{kind} for kind in self._found if len(self._found) > 1][:_MAX_SEPARATE]
        found = []
        with _cpu_time_limit(self._seconds * (1 - _SEARCH_SHARE)):
            while choices:
                where = " and ".join(t for kind, t in self._found.items() if kind in choices[0])
                with contextlib.suppress(ReferenceFailed):
                    values = self._runner.recomputed(
                        lambda node: _kind_of(node) in choices[0], self._runner.by_evaluator
                    )
                    found.append((where, values))
                choices.pop(0)
            with contextlib.suppress(ReferenceFailed):
                found += filter(None, [hidden_overflow(self._runner)])
        if choices:
            where = next(iter(self._found.values()))
            self.unasked = (
                f"the references disagree at {where}; the evaluator was too slow to go on"
            )
        return found

    def _worth_asking(self) -> list[onnx.NodeProto]:
        """One float node of each kind and shape. An integer error may depend on the values."""
        values, nodes = self._runner.values, dict[object, onnx.NodeProto]()
        for node in self._runner.model.graph.node:
            if node.op_type.startswith(_NOT_ASKED) or values.keys().isdisjoint(node.output):
                continue
            tensors = [t for n in (*node.input, *node.output) if _is_tensor(t := values.get(n))]
            is_float = all("float" in np.asarray(each).dtype.name for each in tensors)
            shapes = tuple(np.asarray(each).shape for each in tensors)
            nodes.setdefault((_kind_of(node), shapes) if is_float else tuple(node.output), node)

        def size_of(node: onnx.NodeProto) -> int:
            return sum(np.asarray(t).size for n in node.output if _is_tensor(t := values.get(n)))

        return sorted(nodes.values(), key=size_of)

    def _ask(self, node: onnx.NodeProto) -> None:
        if _kind_of(node) in self._found:
            return
        runner = self._runner
        operands, theirs = runner.operands_of(node, runner.values), runner.values
        with contextlib.suppress(ReferenceFailed, TypeError, ValueError):
            if node.op_type.endswith("Pool") and len(operands) == 1:
                # The evaluator loops over every window in Python, so one channel has to do.
                operands = {name: np.asarray(value)[:1, :1] for name, value in operands.items()}
                theirs = runner.by_onnxruntime(node, operands)
            for name, value in runner.by_evaluator(node, operands).items():
                if how := _disagreement(theirs.get(name), value):
                    self._found.setdefault(_kind_of(node), f"{label_of(node)} ({how})")


def _is_tensor(value: Value) -> bool:
    return isinstance(value, np.ndarray)


def _kind_of(node: onnx.NodeProto) -> tuple[str, bytes]:
    return node.op_type, b"".join(each.SerializeToString() for each in node.attribute)


def _disagreement(theirs: Value, other: Value) -> str | None:
    if not (isinstance(theirs, np.ndarray) and isinstance(other, np.ndarray)):
        return None
    if theirs.shape != other.shape:
        return "onnxruntime and ONNX's evaluator give it different shapes"
    if theirs.dtype.kind in "OUS":
        return None
    # The evaluator uses textbook formulas, which overflow where a careful kernel does not.
    if (np.isfinite(widened(theirs)) & ~np.isfinite(widened(other))).any():
        return None
    tolerance = TOLERANCES.get(theirs.dtype.name, 0.0) * magnitudes_of(other).max(initial=0.0)
    apart = distances(theirs, other)
    if apart.max(initial=0.0) <= tolerance:
        return None
    place = np.unravel_index(np.argmax(apart), apart.shape)
    values = f"onnxruntime gives {theirs[place]!s}, and ONNX's evaluator {other[place]!s}"
    return f"at {format_shape(place)}, {values}" if place else values


@contextlib.contextmanager
def _cpu_time_limit(seconds: float) -> Iterator[None]:
    """Leave the block once it has used this much CPU time, which a busy machine does not affect."""

    def expire(*_: object) -> None:
        raise _CpuTimeIsUp

    usual = signal.signal(signal.SIGVTALRM, expire)
    try:
        with contextlib.suppress(_CpuTimeIsUp):
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    finally:
        signal.signal(signal.SIGVTALRM, usual)
