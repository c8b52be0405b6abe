"""Moves generated inputs into the domain of the operators that they reach, such as Sqrt."""

import contextlib
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from tvm_harness.compare.rules import widened
from tvm_harness.in_onnx.models.graphs import drop_unused, reads
from tvm_harness.in_onnx.reference.references import ReferenceRunner
from tvm_harness.in_onnx.reference.runtime import ReferenceFailed
from tvm_harness.wire.tensors import Tensor, Value

_PARTIAL = ("Sqrt", "Log", "Pow", "Acos", "Asin", "Acosh", "Atanh", "ReduceLogSum")
# The mildest come first.
_MAPPINGS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda x: np.abs(x) + 0.01,
    lambda x: 0.99 * x / (1 + np.abs(x)),
    lambda x: 0.01 + 0.98 * np.abs(x) / (1 + np.abs(x)),
    lambda x: np.abs(x) + 1.01,
    lambda x: -np.abs(x) - 0.01,
    lambda x: np.abs(x) + 100,
)
_MAX_SEPARATE = 8


class Domains:
    """Which mapping an input needs is found by running the model, so any path is followed."""

    def __init__(self, model: onnx.ModelProto, folder: Path, free: Collection[str]) -> None:
        """`free` has the float inputs whose values may change."""
        self._model, self._folder = model, folder
        sources = {name: {name} for name in free}
        self._watched: list[onnx.NodeProto] = []
        for node in model.graph.node:
            reaching = set[str]().union(*(sources.get(name, ()) for name in reads(node)))
            if reaching and node.op_type not in ("Shape", "Size"):
                sources |= dict.fromkeys(node.output, reaching)
                self._watched += [node] if node.op_type in _PARTIAL else []
        self._free = [n for n in free if any(n in sources[w.output[0]] for w in self._watched)]

    def fitted(self, feeds: dict[str, Value]) -> dict[str, Value]:
        """The feeds are unchanged unless they lead to a NaN that a mapping avoids."""
        best, fewest = feeds, self._nans_with(feeds) if self._free else 0
        alone = [[name] for name in self._free[:_MAX_SEPARATE]]
        for names in [*alone, self._free] if len(self._free) > 1 else alone:
            for mapping in _MAPPINGS if fewest else ():
                tried = best | {name: _mapped(feeds[name], mapping) for name in names}
                # Moving an input is worth it only if that clears at least one whole node.
                if (count := self._nans_with(tried)) is not None and count < (fewest or 0):
                    best, fewest = tried, count
                if not fewest:
                    break
        return best

    def _nans_with(self, feeds: dict[str, Value]) -> int | None:
        """How many of the watched nodes give a NaN. None if the model cannot run."""
        with contextlib.suppress(ReferenceFailed):
            results = self._runner.run(feeds)
            return sum(bool(np.isnan(widened(np.asarray(each))).any()) for each in results)
        return None

    @cached_property
    def _runner(self) -> ReferenceRunner:
        exposed = onnx.ModelProto()
        exposed.CopyFrom(self._model)
        del exposed.graph.output[:]
        names = (node.output[0] for node in self._watched)
        exposed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        drop_unused(exposed.graph)
        return ReferenceRunner(exposed, self._folder)


def _mapped(value: Value, mapping: Callable[[Tensor], Tensor]) -> Value:
    tensor = np.asarray(value)
    return np.asarray(mapping(widened(tensor))).astype(tensor.dtype)
