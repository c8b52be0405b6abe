"""Lists the unusual traits of each node of a generated graph. Shrinking tries to remove them."""

from collections.abc import Iterator, Mapping

import numpy as np

from tvm_harness.hunt.generator.graph_spec import GraphSpec, NodeSpec, schema_of
from tvm_harness.hunt.records import Features
from tvm_harness.in_onnx.models.traits import InputFacts, unusual_traits
from tvm_harness.wire.tensors import Value


def features_of(spec: GraphSpec, values: Mapping[str, Value]) -> Features:
    producers = {name: call.op for call in spec.calls for name in call.outputs}
    varying, symbolic = spec.reached_from(spec.feeds), spec.reached_from(spec.symbols)
    settings = spec.settings

    def inputs_of(call: NodeSpec) -> Iterator[InputFacts]:
        for position, formal, name in call.formals(spec.opset):
            tensor = value if isinstance(value := values[name], np.ndarray) else None
            yield InputFacts(
                position,
                formal.name,
                is_setting=name in settings,
                is_constant=name not in varying,
                dtype=None if tensor is None else tensor.dtype,
                value=tensor,
                producer=producers.get(name),
                is_symbolic=name in symbolic,
                is_repeated=name in call.inputs[:position],
            )

    def traits_of(call: NodeSpec) -> frozenset[str]:
        schema, inputs = schema_of(call.op, spec.opset), list(inputs_of(call))
        return frozenset(unusual_traits(schema, call.attributes, inputs, len(call.outputs)))

    return tuple(map(traits_of, spec.calls))
