"""A convolution or a matrix product, then a broadcast. These break layout and algebra passes."""

import zlib

import onnx
from network import Network

SIDE = 5


def broadcast(op: str, form: str, channels: int, seed: int = 0) -> onnx.ModelProto:
    name = f"{op}_{form}_{channels}"
    net = Network(name, zlib.crc32(name.encode()) + seed)
    if op == "conv":
        x = net.input("x", (1, channels, SIDE, SIDE))
        branches = [net.conv(x, channels, 3, bias=False)]
        shapes = {
            "channel": (1, channels, 1, 1),
            "map": (1, 1, SIDE, SIDE),
            "lower": (channels, 1, 1),
        }
    else:
        # Two products of one input, so that CombineParallelMatmul applies.
        x = net.input("x", (2, SIDE, channels))
        weights = (net.constant(net.random.normal(0, 0.3, (channels, channels))) for _ in "ab")
        branches = [net.node("MatMul", x, weight) for weight in weights]
        shapes = {"channel": (channels,), "map": (2, SIDE, 1), "lower": (SIDE, channels)}

    def operand(shape: tuple[int, ...]) -> str:
        return net.constant(net.random.uniform(0.5, 1.5, shape))

    outputs = {}
    for index, y in enumerate(branches):
        if form == "both":
            # Each operand is broadcast along an axis of the other.
            y = net.node("ReduceMean", y, axes=[-2])
            other = operand((SIDE, 1))
        else:
            other = operand({"scalar": (), "one": (1,), **shapes}[form])
        outputs[f"y{index}"] = net.node("Mul", other, net.node("Add", y, other))
    return net.model(**outputs)
