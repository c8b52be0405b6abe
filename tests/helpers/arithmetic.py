"""Generates graphs that tempt a compiler to do algebra, and inputs on which algebra is wrong."""

import random

import numpy as np
from onnx import helper, numpy_helper

FLOATS = ("float32", "float32", "float32", "float16", "float64")
INTEGERS = ("int32", "int32", "int64", "int8", "uint8", "uint32")
_FOR_FLOATS = ("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Floor", "Reciprocal")
_ACTIVATIONS = ("Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Sign")
_FOR_INTEGERS = ("Add", "Sub", "Mul", "Mul", "Div", "Mod")
_BINARY = ("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min")
_COMPARISONS = ("Greater", "Less", "Equal", "GreaterOrEqual", "LessOrEqual")
_UNDO = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul"}
_FLOAT_CONSTANTS = (1, 2, 3, 0.1, -1, 1536, 12582912, 1e30, 1e-30)
_INTEGER_CONSTANTS = (1, 2, 3, 100, 1000, 100003, 2**30 + 1)


def hostile_values(rng, dtype, shape):
    """Extreme values, among ordinary ones of every magnitude."""
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        special = np.array([limits.min, limits.max, limits.max - 1, 0, 1], dtype)
        usual = rng.integers(limits.min, limits.max, shape, dtype) >> rng.integers(
            0, 8, shape, dtype
        )
    else:
        limits = np.finfo(dtype)
        special = np.array([np.nan, np.inf, -np.inf, 0, -0.0, limits.max, limits.eps, 1], dtype)
        usual = (rng.normal(size=shape) * 10.0 ** rng.integers(-4, 4, shape)).astype(dtype)
    return np.where(rng.random(shape) < 0.3, rng.choice(special, shape), usual)


class Graphs:
    """One model with many independent graphs, since that compiles sooner than many models."""

    def __init__(self, seed):
        self._random, self._rng = random.Random(seed), np.random.default_rng(seed)
        self._nodes, self._constants, self._outputs = [], [], []
        self.inputs, self._shapes = {}, {}
        # The value of each symbolic size.
        self.dims = {}
        # For each output, the text of its graph.
        self.texts = []

    def add_graph(self):
        first, choose = len(self._nodes), self._random.choice
        if self._random.random() < 0.3:
            dtype, values = "float32", [self._sums()]
        else:
            # A vector divides the first size, and the second is left to LLVM.
            dtype, shape = choose(FLOATS + INTEGERS), choose([(4096,), (4093,)])
            values = [self._input(hostile_values(self._rng, dtype, shape)) for _ in range(2)]
        for _ in range(self._random.randint(2, 6)):
            values.append(self._step(dtype, values))
        if dtype == "int32" and self._random.random() < 0.5:
            dtype = choose(["int64", "float32"])
            values.append(self._node("Cast", values[-1], to=_element_type(dtype)))
        self._finish(values[-1], dtype, first)

    def _finish(self, output, dtype, first):
        self._outputs.append(helper.make_tensor_value_info(output, _element_type(dtype), None))
        self.texts.append("\n".join(map(_text_of, self._nodes[first:])))

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, _element_type(value.dtype), self._shapes[name])
            for name, value in self.inputs.items()
        ]
        graph = helper.make_graph(self._nodes, "g", inputs, self._outputs, self._constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])

    def _step(self, dtype, values):
        choose, last = self._random.choice, values[-1]
        kind = choose(["any", "any", "undo", "where", "extreme"])
        if kind == "where":
            condition = self._node(choose(_COMPARISONS), last, self._operand(dtype, values))
            if self._random.random() < 0.6:
                condition = self._node("Not", condition)
            return self._node("Where", condition, self._operand(dtype, values), choose(values))
        if kind == "extreme":
            if dtype == "float32" and self._random.random() < 0.6:
                return self._node(choose(_ACTIVATIONS), last)
            return self._node(choose(["Max", "Min"]), last, self._operand(dtype, values))
        operator = choose(list(_UNDO) if kind == "undo" else _operators_for(dtype))
        if operator not in _BINARY:
            return self._node(operator, last)
        # An integer divisor is a constant, so that it is never zero.
        may_divide = dtype in INTEGERS and {operator, _UNDO.get(operator)} & {"Div", "Mod"}
        other = self._constant(dtype) if may_divide else self._operand(dtype, values)
        result = self._node(operator, last, other)
        return self._node(_UNDO[operator], result, other) if kind == "undo" else result

    def _sums(self):
        """Small whole numbers, whose sums are exact in any order, and a few special ones."""
        operator = self._random.choice(["MatMul", "Conv", "ConvTranspose"])
        shape, sizes, attributes = (2, 5, 9, 11), (11, 24), {}
        if operator != "MatMul":
            sizes = (5, 5, self._random.randint(1, 5), self._random.randint(1, 5))
            attributes["strides"] = [self._random.randint(1, 3) for _ in range(2)]
            attributes["pads"] = [self._random.randint(0, 1) for _ in range(4)]
        data = np.float32(self._rng.integers(-9, 9, shape))
        data.flat[self._rng.integers(0, data.size, 6)] = [np.inf, -np.inf, np.nan] * 2
        weights = self._stored(np.float32(self._rng.integers(1, 9, sizes)), "w")
        return self._node(operator, self._input(data), weights, **attributes)

    def _operand(self, dtype, values):
        return self._constant(dtype) if self._random.random() < 0.4 else self._random.choice(values)

    def _constant(self, dtype):
        if dtype in INTEGERS:
            fitting = [each for each in _INTEGER_CONSTANTS if each <= np.iinfo(dtype).max]
        else:
            most = float(np.finfo(dtype).max)
            fitting = [each for each in _FLOAT_CONSTANTS if 1 / most < abs(each) < most]
        value = self._random.choice(fitting)
        return self._stored(np.array(value, dtype), f"{dtype}({value})")

    def _stored(self, value, label):
        name = f"{label}#{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name

    def _input(self, value, varying=()):
        name = f"x{len(self.inputs)}_{value.dtype}"
        self.inputs[name], self._shapes[name] = value, list(value.shape)
        for axis in varying:
            self._shapes[name][axis] = f"{name}_{axis}"
            self.dims[f"{name}_{axis}"] = value.shape[axis]
        return name

    def _node(self, operator, *inputs, **attributes):
        name = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name


def _operators_for(dtype):
    return _FOR_INTEGERS if dtype in INTEGERS else _FOR_FLOATS


def _element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _text_of(node):
    return helper.printable_node(node)
