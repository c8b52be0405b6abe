"""Writes an ONNX graph layer by layer, with seeded weights that keep activations in range.

Each node is evaluated on a sample as it is added, and each convolution is scaled so that its output
has a standard deviation near 1. With unscaled random weights, activations vanish or explode over
fifty layers, and any compiler would agree on a constant output.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

OPSET = 17


class Network:
    """A graph under construction. Methods take and return tensor names."""

    def __init__(self, name: str, seed: int = 0) -> None:
        self.name = name
        self.random = np.random.default_rng(seed)
        self.values: dict[str, NDArray[Any]] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[str] = []
        self._constants: list[str] = []

    def input(self, name: str, shape: Sequence[int]) -> str:
        self.values[name] = self.random.standard_normal(shape, dtype=np.float32)
        self._inputs.append(name)
        return name

    def constant(self, value: ArrayLike, dtype: str = "float32") -> str:
        name = f"constant_{len(self._constants)}"
        self.values[name] = np.asarray(value, dtype=dtype)
        self._constants.append(name)
        return name

    def ints(self, *values: int) -> str:
        return self.constant(values, "int64")

    def shape(self, x: str) -> tuple[int, ...]:
        return self.values[x].shape

    def nodes(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        name = f"{op}_{len(self._nodes)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        node = helper.make_node(op, inputs, outputs, name, **attributes)
        self._nodes.append(node)
        self._evaluate(node)
        return outputs

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes(op, inputs, 1, **attributes)[0]

    def conv(
        self,
        x: str,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        pad: int | None = None,
        groups: int = 1,
        bias: bool = True,
    ) -> str:
        shape = (channels, self.shape(x)[1] // groups, kernel, kernel)
        weight = self.constant(self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:])))
        offset = [self.constant(self.random.normal(0, 0.1, channels))] if bias else []
        pads = [kernel // 2 if pad is None else pad] * 4
        sizes = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": pads}
        y = self.node("Conv", x, weight, *offset, group=groups, **sizes)
        # The factor is rounded coarsely, so that every machine writes the same weights.
        spread = float(np.sqrt(np.mean(np.square(self.values[y]))))
        self.values[weight] *= np.float32(2 ** -(round(2 * np.log2(spread)) / 2))
        self._evaluate(self._nodes[-1])
        return y

    def batch_norm(self, x: str) -> str:
        count = self.shape(x)[1]
        scale, variance = (self.constant(self.random.uniform(0.8, 1.2, count)) for _ in "sv")
        offset, mean = (self.constant(self.random.normal(0, 0.1, count)) for _ in "om")
        return self.node("BatchNormalization", x, scale, offset, mean, variance)

    def upsample(self, x: str, factor: int, mode: str = "nearest") -> str:
        scales = self.constant([1, 1, factor, factor])
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.node("Resize", x, "", scales, mode=mode, **nearest if mode == "nearest" else {})

    def slice(self, x: str, start: int, end: int, axis: int) -> str:
        return self.node("Slice", x, self.ints(start), self.ints(end), self.ints(axis))

    def model(self, **outputs: str) -> onnx.ModelProto:
        """Finish the graph, giving each output the name of its keyword."""
        names = {old: new for new, old in outputs.items()}
        for node in self._nodes:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        graph = helper.make_graph(
            self._nodes,
            self.name,
            [self._describe(name, name) for name in self._inputs],
            [self._describe(new, old) for new, old in outputs.items()],
            [numpy_helper.from_array(self.values[name], name) for name in self._constants],
        )
        return _wrap(graph)

    def _describe(self, name: str, tensor: str) -> onnx.ValueInfoProto:
        value = self.values[tensor]
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, element, value.shape)

    def _evaluate(self, node: onnx.NodeProto) -> None:
        feeds = {name: self.values[name] for name in node.input if name}
        inputs = [self._describe(name, name) for name in feeds]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        model = _wrap(helper.make_graph([node], "node", inputs, outputs))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.values.update(zip(node.output, session.run(None, feeds), strict=True))


def _wrap(graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", OPSET)])
