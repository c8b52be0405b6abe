"""The kinds of fault. Each changes either an output of TVM or the graph that onnxruntime runs."""

from collections.abc import Callable

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

Random = np.random.Generator
Array = np.ndarray
Change = Callable[[onnx.GraphProto, onnx.NodeProto], object]


def _at(y: Array, axis: int, index: int, change: Callable[[Array], object]) -> Array:
    along = np.moveaxis(y, axis, 0)
    along[index % len(along)] = change(along[index % len(along)])
    return y


def _field(change: Callable[[Array], object]) -> Callable[[Array, Random], Array]:
    return lambda y, random: _at(y, -1, random.integers(2**16), change)


def _channel(change: Callable[[Array], object]) -> Callable[[Array, Random], Array]:
    return lambda y, random: _at(y, min(1, y.ndim - 1), random.integers(2**16), change)


def _element(change: Callable[[Array], object]) -> Callable[[Array, Random], Array]:
    return lambda y, random: _at(y.ravel(), 0, random.integers(2**30), change).reshape(y.shape)


def _swap_channels(y: Array, random: Random) -> Array:
    axis = next(axis for axis, size in enumerate(y.shape) if size > 1)
    order, place = np.arange(y.shape[axis]), random.integers(y.shape[axis] - 1)
    order[[place, place + 1]] = place + 1, place
    return y.take(order, axis)


def _few_small(
    count: int, change: Callable[[Array, float], object]
) -> Callable[[Array, Random], Array]:
    """Change a few elements in the field with the smallest values, such as scores beside boxes."""

    def plant(y: Array, random: Random) -> Array:
        rows = y.reshape(-1, y.shape[-1] if y.ndim > 1 else 1)
        peaks = np.abs(rows).max(0)
        field = int(np.argmin(np.where(peaks > 0, peaks, np.inf)))
        chosen = random.choice(len(rows), min(count, len(rows)), replace=False)
        rows[chosen, field] = change(rows[chosen, field], peaks[field])
        return rows

    return plant


def _typical(y: Array) -> float:
    return float(np.sqrt(np.mean(y**2)))


# Each takes a float64 copy of the output.
OF_OUTPUTS: dict[str, Callable[[Array, Random], Array]] = {
    "one field is zero": _field(lambda v: 0),
    "one field is off by 0.001": _field(lambda v: v + 1e-3),
    "one channel has a gain of 1.05": _channel(lambda v: v * 1.05),
    "one channel has the wrong sign": _channel(lambda v: -v),
    "two channels are swapped": _swap_channels,
    "the border is zero": lambda y, _: _at(_at(y, -1, 0, lambda v: 0), -1, -1, lambda v: 0),
    "the border repeats its neighbour": lambda y, _: _at(y, -1, -1, lambda v: y[..., -2]),
    "a gain of 1.0001": lambda y, _: y * 1.0001,
    "a gain of 1.003": lambda y, _: y * 1.003,
    "a gain of 1.06": lambda y, _: y * 1.06,
    "an offset of 2%": lambda y, _: y + 0.02 * _typical(y),
    "two axes are exchanged": lambda y, _: np.swapaxes(y, -1, -2).reshape(y.shape),
    "an axis is reversed": lambda y, _: y[..., ::-1],
    "an index is off by one": lambda y, _: np.roll(y, 1, -1),
    "a vector's tail is not written": lambda y, _: np.append(y.ravel()[:-3], [0] * 3),
    "one element is NaN": _element(lambda v: np.nan),
    "one element is doubled": _element(lambda v: 2 * v),
    "three small elements are zero": _few_small(3, lambda v, _: 0),
    "three small elements are off by their peak": _few_small(3, lambda v, peak: v + peak),
    "ten small elements have the wrong sign": _few_small(10, lambda v, _: -v),
    "small values are flushed": lambda y, _: y * (np.abs(y) > np.quantile(np.abs(y), 0.1)),
    "large values are clamped": lambda y, _: np.minimum(y, np.quantile(y, 0.99)),
    "it passes through bfloat16": lambda y, _: y.astype(ml_dtypes.bfloat16),
}


def _constant(graph: onnx.GraphProto, name: str) -> onnx.TensorProto | None:
    made = (n.attribute[0].t for n in graph.node if n.op_type == "Constant" and name in n.output)
    return next((t for t in graph.initializer if t.name == name), next(made, None))


def _with_constant(place: int, change: Callable[[Array], object], scalar: bool = False) -> Change:
    """Change the node's own copy of a constant operand. Return False if it has none."""

    def apply(graph: onnx.GraphProto, node: onnx.NodeProto) -> bool:
        tensor = _constant(graph, node.input[place]) if len(node.input) > place else None
        if tensor is None or (scalar and np.prod(tensor.dims) != 1):
            return False
        values = numpy_helper.to_array(tensor)
        node.input[place] = f"{node.output[0]}/spoilt"
        faulty = np.asarray(change(values)).astype(values.dtype)
        graph.initializer.append(numpy_helper.from_array(faulty, node.input[place]))
        return not np.array_equal(faulty, values)

    return apply


def _with_attribute(name: str, default: object, change: Callable[..., object]) -> Change:
    def apply(_: onnx.GraphProto, node: onnx.NodeProto) -> None:
        stated = [attribute for attribute in node.attribute if attribute.name == name]
        value = helper.get_attribute_value(stated[0]) if stated else default
        for attribute in stated:
            node.attribute.remove(attribute)
        node.attribute.append(helper.make_attribute(name, change(value)))

    return apply


def _as(op_type: str) -> Change:
    def apply(_: onnx.GraphProto, node: onnx.NodeProto) -> None:
        node.op_type = op_type
        del node.attribute[:], node.input[1:]

    return apply


def _reverse_operands(_: onnx.GraphProto, node: onnx.NodeProto) -> None:
    node.input.reverse()


def _truncate(graph: onnx.GraphProto, node: onnx.NodeProto) -> bool:
    """Rounding down equals rounding to the nearest value after subtracting half a step."""
    if (scale := _constant(graph, node.input[1])) is None or scale.dims:
        return False
    half, lowered = f"{node.output[0]}/half", f"{node.output[0]}/lowered"
    graph.initializer.append(
        numpy_helper.from_array(np.asarray(numpy_helper.to_array(scale) / 2), half)
    )
    graph.node.append(helper.make_node("Sub", [node.input[0], half], [lowered]))
    node.input[0] = lowered
    return True


_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_NORMS = ("BatchNormalization", "LayerNormalization", "InstanceNormalization")
# The operators to which a fault applies, and how it changes such a node.
OF_GRAPHS: dict[str, tuple[tuple[str, ...], Change]] = {
    "weights are rounded to float16": (_PRODUCTS, _with_constant(1, lambda w: w.astype("float16"))),
    "weights have a gain of 1.01": (_PRODUCTS, _with_constant(1, lambda w: w * 1.01)),
    "a kernel is flipped": (("Conv",), _with_constant(1, lambda w: w[..., ::-1])),
    "a bias is dropped": ((*_PRODUCTS, *_NORMS), _with_constant(2, lambda b: b * 0)),
    "a wrong constant": (("Add", "Mul", "Div"), _with_constant(1, lambda c: c * 1.05, scalar=True)),
    "a wrong epsilon": (_NORMS, _with_attribute("epsilon", 1e-5, lambda _: 1e-3)),
    "a wrong axis": (("Softmax",), _with_attribute("axis", -1, lambda _: -2)),
    "padding on one side": (
        ("Conv", "MaxPool"),
        _with_attribute("pads", [0] * 4, lambda p: [0, p[1], p[0] + p[2], p[3]]),
    ),
    "the wrong Resize": (
        ("Resize",),
        _with_attribute("mode", b"nearest", lambda m: "linear" if m == b"nearest" else "nearest"),
    ),
    "a wrong rounding mode": (("QuantizeLinear",), _truncate),
    "a zero point is off by one": (("DequantizeLinear",), _with_constant(2, lambda z: z ^ 1, True)),
    "an activation leaks": (("Relu", "PRelu"), _as("LeakyRelu")),
    "an activation is approximated": (("Erf",), _as("Tanh")),
    "the wrong activation": (("HardSigmoid",), _as("Sigmoid")),
    "a residual is dropped": (("Add",), _as("Identity")),
    "operands are swapped": (("Concat", "Sub"), _reverse_operands),
}
