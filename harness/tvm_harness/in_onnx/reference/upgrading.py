"""Converts a model to a simpler or newer form that the references compute correctly."""

import onnx

from tvm_harness.in_onnx.reference.runtime import ReferenceFailed

# The evaluator's BatchNormalization is wrong at opsets 9 to 13.
SOUND_OPSET = 15


def opset_of(model: onnx.ModelProto) -> int:
    return next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), SOUND_OPSET)


def without_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx import inliner

    try:
        return inliner.inline_local_functions(model, True) if model.functions else model
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ReferenceFailed(error) from None


def with_opset(model: onnx.ModelProto, least: int) -> onnx.ModelProto:
    try:
        return _upgraded(model) if opset_of(model) < least else model
    except (RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise ReferenceFailed(error) from None


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx import version_converter

    # The converter needs a type for each tensor, including outputs that were added without one.
    typed = onnx.shape_inference.infer_shapes(model)
    if opset_of(model) < 7:
        _align_broadcasts(typed.graph)
    converted = version_converter.convert_version(typed, SOUND_OPSET)
    converted.ir_version = max(converted.ir_version, 4)
    return converted


def _align_broadcasts(graph: onnx.GraphProto) -> None:
    """Before opset 7, `axis` aligned the second input. The converter rejects most such nodes."""
    values = (*graph.input, *graph.value_info, *graph.output)
    ranks = {v.name: len(v.type.tensor_type.shape.dim) for v in values}
    ranks |= {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        named = {attribute.name: attribute for attribute in node.attribute}
        if {"broadcast", "axis"} <= named.keys() and all(ranks.get(n) for n in node.input):
            first, second = (ranks[name] for name in node.input)
            if axes := list(range(second, first - named["axis"].i % first)):
                aligned = f"{node.output[0]}/aligned"
                nodes.append(
                    onnx.helper.make_node("Unsqueeze", node.input[1:], [aligned], axes=axes)
                )
                node.input[1] = aligned
            node.attribute.remove(named["axis"])
        nodes.append(node)
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )
