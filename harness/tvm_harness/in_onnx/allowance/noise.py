"""Rewrites a graph so that each operator that rounds adds noise the size of its rounding error."""

import itertools
import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvm_harness.compare.rules import Criteria, magnitudes_of
from tvm_harness.in_onnx.allowance.fast_math import EXTRA_ERRORS
from tvm_harness.in_onnx.allowance.roundings import (
    UNITS,
    NoiseSize,
    TensorFacts,
    picks_a_step,
    ranks,
    rounding_of,
    saturates,
)
from tvm_harness.in_onnx.models.graphs import all_nodes, dtype_name, fed_inputs, reads, subgraphs
from tvm_harness.in_onnx.reference.upgrading import opset_of
from tvm_harness.wire.tensors import Value

_PREFIX = "tvm-harness/noise/"
# The value at which float16 overflows, and half of its smallest positive value.
_HALF_OVERFLOW, _HALF_UNDERFLOW = 65520.0, 2.0**-25
# Noise must not turn a mask such as -3.4e38 into infinity.
_HUGE = 1e37
_LARGEST_WEIGHT_READ = 2**16
# From this opset on, Dropout is the only random operator for which onnxruntime has a kernel.
_OPSET_WITHOUT_UNIFORM = 22
# Marks a Constant that holds the size of some noise.
_SIZE = "size"
_TRUE = numpy_helper.from_array(np.array(True))


def add_noise(model: onnx.ModelProto, values: Mapping[str, Value], criteria: Criteria) -> int:
    """Return the longest chain of discontinuous operators that noise reaches.

    Afterwards, the model must be widened to float32. `values` has the main graph's tensors.
    Subgraphs must have their `value_info`, which is removed.
    """
    known = ChainMap[str, TensorFacts]()
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            known[name] = TensorFacts(value.dtype.name, value.shape, value)
    for name in (value.name for value in fed_inputs(model.graph)):
        known[name] = replace(known.get(name, TensorFacts()), is_live=True)
    ties_matter = any(map(ranks, all_nodes(model.graph)))
    _NoiseInserter(criteria, opset_of(model), ties_matter).rewrite(model.graph, known)
    return max(each.steps for each in known.values())


def seed_noise(model: onnx.ModelProto, seed: int) -> None:
    """Use seeds that are far apart, because onnxruntime's streams from nearby seeds are similar."""
    random = np.random.default_rng(seed)
    for node in all_nodes(model.graph):
        if not node.name.startswith(_PREFIX):
            continue
        for attribute in node.attribute:
            if attribute.name != "seed":
                continue
            number = int(random.integers(2**20, 2**24))
            typed = number if attribute.type == attribute.INT else float(number)
            attribute.CopyFrom(helper.make_attribute("seed", typed))


def amplify_noise(model: onnx.ModelProto, factor: float) -> None:
    for node in all_nodes(model.graph):
        if not node.name.startswith(_PREFIX):
            continue
        for attribute in node.attribute:
            if attribute.name in ("low", "high"):
                attribute.f *= factor
        if node.doc_string == _SIZE:
            size = numpy_helper.to_array(node.attribute[0].t)
            node.attribute[0].t.CopyFrom(
                numpy_helper.from_array(np.array(size * factor, size.dtype))
            )


class _NoiseInserter:
    def __init__(self, criteria: Criteria, opset: int, ties_matter: bool) -> None:
        self._opset, self._ties_matter = opset, ties_matter
        self._narrowed_to = criteria.arithmetic.narrowed_to
        self._with_extra_error = EXTRA_ERRORS.get(criteria.arithmetic.functions)
        self._numbers = itertools.count()

    def rewrite(self, graph: onnx.GraphProto, known: ChainMap[str, TensorFacts]) -> None:
        known.update({tensor.name: _known_weight(tensor) for tensor in graph.initializer})
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            sources = [known.get(name, TensorFacts()) for name in reads(node)]
            for inner in subgraphs(node):
                sources += self._rewrite_subgraph(inner, known, _joined(sources))
            self._rewrite_node(node, _joined(sources), known, nodes)
        # Protobuf copies on `extend`, and the nodes stay valid after their list is cleared.
        del graph.node[:]
        graph.node.extend(nodes)

    def _rewrite_subgraph(
        self, graph: onnx.GraphProto, outer: ChainMap[str, TensorFacts], fed: TensorFacts
    ) -> list[TensorFacts]:
        values = (*graph.input, *graph.value_info, *graph.output)
        known = outer.new_child({v.name: _known_type(v) for v in values if v.name not in outer})
        for value in graph.input:
            # A loop's state may already have passed through its body.
            known[value.name] = replace(_known_type(value), is_live=True, steps=fed.steps)
        self.rewrite(graph, known)
        del graph.value_info[:]
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        results = [known.get(value.name, TensorFacts()) for value in graph.output]
        return [replace(each, steps=each.steps * (2 if graph.input else 1)) for each in results]

    def _rewrite_node(
        self,
        node: onnx.NodeProto,
        source: TensorFacts,
        known: ChainMap[str, TensorFacts],
        nodes: list[onnx.NodeProto],
    ) -> None:
        operands = [known.get(name, TensorFacts()) for name in node.input]
        names = [name for name in node.output if name]
        if node.op_type in ("Shape", "Size"):
            source = TensorFacts()
        results = [
            replace(known.get(name, TensorFacts()), is_live=source.is_live) for name in names
        ]
        if not results[0].dtype and node.domain:
            # ONNX cannot infer types for another domain, and most operators keep the type of their
            # inputs.
            dtype = next((each.dtype for each in operands if each.dtype in UNITS), "")
            results[0] = replace(results[0], dtype=dtype)
        rounding = rounding_of(node, operands, results[0], self._narrowed_to)
        if self._with_extra_error:
            rounding = self._with_extra_error(rounding, node, operands, results[0])
        for place, shake in rounding.operands.items():
            node.input[place] = self._with_noise(nodes, node.input[place], operands[place], shake)
        nodes.append(node)
        is_noisy = source.is_noisy or bool(rounding.operands)
        is_step = is_noisy and picks_a_step(node, results[0]) and not subgraphs(node)
        for name, result in zip(names, results, strict=True):
            is_shaken = rounding.results is not None and result.dtype in UNITS
            if rounding.results is not None and is_shaken:
                node.output[list(node.output).index(name)] = exact = self._name()
                is_capped = self._ties_matter and saturates(node)
                self._with_noise(nodes, exact, result, rounding.results, name, is_capped)
            # A discontinuous operator removes small noise, but TopK's values keep their input's
            # noise.
            keeps_noise = is_noisy and (not is_step or node.op_type == "TopK")
            known[name] = replace(
                result,
                is_noisy=is_shaken
                or (keeps_noise and ("float" in result.dtype or not result.dtype)),
                steps=source.steps + is_step,
            )

    def _with_noise(
        self,
        nodes: list[onnx.NodeProto],
        name: str,
        tensor: TensorFacts,
        shake: NoiseSize,
        output: str | None = None,
        is_capped: bool = False,
    ) -> str:
        def op(kind: str, *operands: str, **attributes: Any) -> str:
            made = self._name()
            nodes.append(helper.make_node(kind, operands, [made], made, **attributes))
            return made

        def constant(number: float, mark: str | None = None) -> str:
            dtype = np.float64 if tensor.dtype == "float64" else np.float32
            value = numpy_helper.from_array(np.array(number, dtype))
            return op("Constant", value=value, doc_string=mark)

        def uniform(size: float, like: str = name) -> str:
            if self._opset < _OPSET_WITHOUT_UNIFORM:
                return op("RandomUniformLike", like, low=-size, high=size, seed=0.0)
            # Three random bits give eight uniform values. Each Dropout returns twice its input, or
            # zero.
            shape, trains = op("Shape", like), op("Constant", value=_TRUE)
            parts = (op("Expand", constant(size * bit / 7, _SIZE), shape) for bit in (1, 2, 4))
            tosses = [op("Dropout", part, constant(0.5), trains, seed=0) for part in parts]
            return op("Sub", op("Sum", *tosses), constant(size, _SIZE))

        # Multiplying by the noise leaves zeros and infinities unchanged.
        factor = op("Add", uniform(min(shake.share, 0.5)), constant(1))
        peak = math.inf if tensor.value is None else _peak(tensor)
        is_half = (self._narrowed_to if tensor.dtype == "float32" else tensor.dtype) == "float16"
        if peak > (_HALF_OVERFLOW / 2 if is_half else _HUGE):
            limit, beyond = (_HALF_OVERFLOW, math.inf) if is_half else (_HUGE, 1.0)
            is_within = op("Less", op("Abs", name), constant(limit))
            factor = op("Where", is_within, factor, constant(beyond))
        shaken = op("Mul", name, factor)
        if amount := shake.amount + (_HALF_UNDERFLOW if is_half else 0):
            added = uniform(min(amount, _HUGE))
            shaken = op(
                "Add", shaken, added if shake.amount else op("Mul", added, op("Sign", name))
            )
        if is_capped:
            # Saturated elements tie in a real build, so that the first of them wins a ranking.
            # Separate noise for each would never show that, so they share one noisy limit.
            one = constant(1)
            cap = op("Add", one, uniform(shake.share + shake.amount, one))
            is_beyond = op("Greater", op("Abs", shaken), cap)
            shaken = op("Where", is_beyond, op("Mul", op("Sign", shaken), cap), shaken)
        nodes[-1].output[0] = output or shaken
        return output or shaken

    def _name(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"


def _peak(tensor: TensorFacts) -> float:
    value = np.asarray(tensor.value)
    if tensor.dtype == "float16":
        return float(np.nan_to_num(np.abs(value.astype(np.float32))).max(initial=0.0))
    peak = max(-float(value.min(initial=0)), float(value.max(initial=0)))
    return peak if math.isfinite(peak) else float(magnitudes_of(value).max(initial=0.0))


def _joined(sources: list[TensorFacts]) -> TensorFacts:
    return TensorFacts(
        is_live=any(source.is_live for source in sources),
        is_noisy=any(source.is_noisy for source in sources),
        steps=max((source.steps for source in sources), default=0),
    )


def _known_weight(tensor: onnx.TensorProto) -> TensorFacts:
    is_at_hand = tensor.data_location != onnx.TensorProto.EXTERNAL
    is_read = is_at_hand and math.prod(tensor.dims) <= _LARGEST_WEIGHT_READ
    value = numpy_helper.to_array(tensor) if is_read else None
    return TensorFacts(dtype_name(tensor.data_type), tuple(tensor.dims), value)


def _known_type(value: onnx.ValueInfoProto) -> TensorFacts:
    tensor = value.type.tensor_type
    dims = tensor.shape.dim
    is_known = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
    shape = tuple(dim.dim_value for dim in dims) if is_known else None
    return TensorFacts(dtype_name(tensor.elem_type) if tensor.elem_type else "", shape)
