"""Says of each node what is out of the ordinary, which is what shrinking tries to take away."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import helper

from tvm_harness.core.hunt import Features
from tvm_harness.hunt.generator.graph_spec import GraphSpec, NodeSpec, schema_of
from tvm_harness.wire.tensors import Value

USUAL_RANK = 2
_KINDS = {"b": "bool", "i": "signed", "u": "unsigned"}


def features_of(spec: GraphSpec, values: Mapping[str, Value]) -> Features:
    makers = {name: call.op for call in spec.calls for name in call.outputs}
    varying, symbolic = spec.reached_from(spec.feeds), spec.reached_from(spec.symbols)
    settings = spec.settings

    def of_call(call: NodeSpec) -> Iterator[str]:
        yield call.op
        yield from (f"output {place}" for place in range(1, min(len(call.outputs), 3)))
        for name, value in call.attributes.items():
            if not is_default(call, name, spec.opset):
                yield from _of_setting(name, value)
        shapes = []
        for place, formal, name in call.formals(spec.opset):
            value = values[name]
            if name in makers:
                yield f"{place} from {makers[name]}"
            if name in settings:
                yield from _of_setting(formal.name, value)
            elif isinstance(value, np.ndarray):
                shapes.append(value.shape)
                marks = {
                    "given": True,
                    "constant": name not in varying,
                    "symbolic": name in symbolic,
                    "repeated": name in call.inputs[:place],
                    "empty": not value.size,
                    "negative": value.dtype.kind == "i" and (value < 0).any(),
                    f"of rank {value.ndim}": value.ndim != USUAL_RANK,
                    _KINDS.get(value.dtype.kind, value.dtype.name): value.dtype != np.float32,
                }
                yield from (f"{place} {mark}" for mark, holds in marks.items() if holds)
        if len(set(shapes)) > 1:
            yield "unlike shapes"

    return tuple(frozenset(of_call(call)) for call in spec.calls)


def is_default(call: NodeSpec, name: str, opset: int) -> bool:
    default = schema_of(call.op, opset).attributes[name].default_value
    if not default.type:
        return False
    value = helper.get_attribute_value(default)
    return bool(call.attributes[name] == (value.decode() if isinstance(value, bytes) else value))


def _of_setting(name: str, value: Any) -> Iterator[str]:
    yield f"{name}={value}" if isinstance(value, str) and name != "equation" else name
    numbers = np.asarray(value)
    if numbers.dtype.kind in "if" and (numbers < 0).any():
        yield f"negative {name}"
