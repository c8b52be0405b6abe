"""Builds a graph one node at a time, and makes the random choices for its operators."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import onnx

from tvm_harness.compare.weak_reference import weakness
from tvm_harness.hunt.generator.evaluating import MAX_ELEMENTS, evaluate
from tvm_harness.hunt.generator.features import features_of
from tvm_harness.hunt.generator.graph_spec import GraphSpec, InvalidGraph, NodeSpec, schema_of
from tvm_harness.hunt.records import Features, contains
from tvm_harness.wire.tensors import Tensor, Value

T = TypeVar("T")
# The lowest and the highest value for which an operator is defined.
Domain = tuple[float, float]
POSITIVE: Domain = (0.1, 6.0)
_SIZES = (1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 33)
_ROOMY = MAX_ELEMENTS // 6
# These operators may produce a tensor whose elements are all equal.
_FILLING = {"ConstantOfShape", "Shape", "IsNaN", "IsInf", "Expand", "Tile", "Dropout"}


@dataclass(frozen=True)
class Operand:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def rank(self) -> int:
        return len(self.shape)


class GraphBuilder:
    def __init__(self, rng: random.Random, spec: GraphSpec, avoided: Sequence[Features]) -> None:
        self.rng, self.spec, self.avoided = rng, spec, avoided
        self.values: dict[str, Value] = evaluate(spec) if spec.calls else {}
        self.numbers = np.random.default_rng(rng.getrandbits(64))
        self._style = self.pick("usual", "usual", "usual", "wide", "halves")
        # Whether the nodes that are being added have only constant inputs.
        self.is_constant = False

    def chance(self, share: float = 0.5) -> bool:
        return self.rng.random() < share

    def pick(self, *choices: T) -> T:
        return self.rng.choice(choices)

    def maybe(self, value: T, share: float = 0.5) -> T | None:
        return value if self.chance(share) else None

    def several(self, count: int, *choices: T) -> list[T]:
        """Several random choices, which are all equal half of the time."""
        return (
            [self.pick(*choices)] * count if self.chance() else self.rng.choices(choices, k=count)
        )

    def size(self) -> int:
        return self.pick(*_SIZES)

    def shape(self, rank: int) -> tuple[int, ...]:
        # With equal sizes, swapped axes pass every shape check and give wrong values.
        sizes = (
            [self.pick(2, 3, 4)] * rank if self.chance(0.15) else [self.size() for _ in range(rank)]
        )
        while math.prod(sizes) > _ROOMY:
            sizes[sizes.index(max(sizes))] //= 2
        return tuple(sizes)

    def axis(self, rank: int) -> int:
        if not rank:
            raise InvalidGraph("a scalar has no axis")
        return self.rng.randrange(-rank, rank)

    def axes(self, rank: int) -> list[int]:
        """Random axes, in any order, and positive or negative."""
        self.axis(rank)
        chosen = self.rng.sample(range(rank), min(rank, self.pick(1, 1, 2, 2, 3)))
        return [axis - rank * self.chance(0.4) for axis in chosen]

    def within(self, shape: Sequence[int]) -> tuple[int, ...]:
        """A shape that broadcasts to this one."""
        if self.chance(0.3):
            return tuple(shape)
        sizes = [size if self.chance(0.6) else 1 for size in shape]
        return tuple(sizes[self.rng.randint(0, len(sizes)) if self.chance() else 0 :])

    def beside(self, shape: Sequence[int]) -> tuple[int, ...]:
        """A shape that is broadcast-compatible with this one, in either direction."""
        if self.chance(0.7):
            return self.within(shape)
        sizes = [self.pick(1, 2, 3) if size == 1 else self.pick(1, size) for size in shape]
        return (*self.several(self.pick(0, 1) if len(shape) < 5 else 0, 1, 2, 3), *sizes)

    @property
    def made(self) -> list[Operand]:
        """The outputs of the nodes so far, oldest first."""
        names = (n for n in self.spec.made if isinstance(self.values[n], np.ndarray))
        return list(map(self.operand, names))

    def operand(self, name: str) -> Operand:
        value = self.values[name]
        value = value[0] if isinstance(value, list) and value else value
        return Operand(name, np.shape(np.asarray(value)), np.asarray(value).dtype)

    def is_within(self, operand: Operand, domain: Domain | None) -> bool:
        value = np.asarray(self.values[operand.name], np.float64)
        return domain is None or bool(((value >= domain[0]) & (value <= domain[1])).all())

    def given(self, value: Any, dtype: Any = None, constant: float = 1.0) -> Operand:
        """A new tensor with this value.

        It is a constant with probability `constant`, or else an input.
        """
        name = self._new_name("c" if self.is_constant or self.chance(constant) else "x")
        self.values[name] = tensor = np.asarray(value, dtype)
        self.spec = self.spec.with_leaves({name: tensor}, [name] if name[0] == "c" else [])
        return self.operand(name)

    def fresh(
        self, shape: Sequence[int], dtype: Any, domain: Domain | None = None, constant: float = 0.5
    ) -> Operand:
        if math.prod(shape) > MAX_ELEMENTS or min(shape, default=0) < 0:
            raise InvalidGraph("no suitable tensor has this shape")
        return self.given(self._values(tuple(shape), np.dtype(dtype), domain), dtype, constant)

    def like(
        self, shape: Sequence[int], dtype: Any, domain: Domain | None = None, constant: float = 0.5
    ) -> Operand:
        """A matching tensor that is already in the graph, or else a new one."""
        names = [*self.spec.feeds, *(each.name for each in self.made)]
        alike = [
            each
            for each in map(self.operand, () if self.is_constant else names)
            if (each.shape, each.dtype) == (tuple(shape), dtype) and self.is_within(each, domain)
        ]
        is_shared = alike and self.chance(0.7 * (1 - constant))
        return self.pick(*alike) if is_shared else self.fresh(shape, dtype, domain, constant)

    def indices(self, shape: Sequence[int], size: int) -> Operand:
        least = -size * self.chance(0.3)
        values = self.numbers.integers(least, max(size, 1), tuple(shape))
        return self.given(values, self.pick("int64", "int64", "int32"), 0.6)

    def add(self, op: str, operands: Sequence[Any] = (), results: int = 1, **named: Any) -> Operand:
        """Add a node. Each argument becomes an input or an attribute, or is dropped, as the opset
        says.

        A list of numbers that is passed as an input becomes a constant.
        """
        schema = schema_of(op, self.spec.opset)
        rest = [named.pop(formal.name, None) for formal in schema.inputs[len(operands) :]]
        inputs = [self._name_for(value) for value in (*operands, *rest)]
        while inputs and not inputs[-1]:
            inputs.pop()
        attributes = {
            name: _as_attribute(self.values[value.name] if isinstance(value, Operand) else value)
            for name, value in named.items()
            if name in schema.attributes and value is not None and value != []
        }
        first = self._new_name("t")
        outputs = (first, *(f"{first}_{place}" for place in range(1, results)))
        call = NodeSpec(op, tuple(inputs), outputs, attributes)
        grown = replace(self.spec, calls=(*self.spec.calls, call))
        values = evaluate(grown)
        if self.meets_avoided(grown, values):
            raise InvalidGraph("it would trigger a known defect")
        if op not in _FILLING and weakness(values[first]):
            raise InvalidGraph("a wrong build would agree with it too")
        if isinstance(result := values[first], np.ndarray) and not result.size and self.chance(0.9):
            raise InvalidGraph("an empty tensor hides the errors of earlier nodes")
        self.spec, self.values = grown, values
        return self.operand(first)

    def meets_avoided(self, spec: GraphSpec, values: dict[str, Value]) -> bool:
        features = features_of(spec, values) if self.avoided else ()
        return any(contains(features, part) for part in self.avoided)

    def _name_for(self, value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, Operand):
            return value.name
        is_float = np.asarray(value).dtype.kind == "f" and np.size(value)
        return self.given(value, np.float32 if is_float else np.int64).name

    def _new_name(self, letter: str) -> str:
        number = len(self.values)
        while f"{letter}{number}" in self.values:
            number += 1
        return f"{letter}{number}"

    def _values(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], domain: Domain | None
    ) -> Tensor:
        if dtype.kind == "b":
            return np.asarray(self.numbers.random(shape) < 0.5)
        if dtype.kind != "f":
            reach = 40 if self._style == "wide" else 6
            low, high = domain or (-reach if dtype.kind == "i" else 0, reach)
            return np.asarray(self.numbers.integers(math.ceil(low), int(high) + 1, shape))
        if domain is not None:
            return np.asarray(self.numbers.uniform(*domain, shape))
        if self._style == "halves":  # these values cause ties and zeros, and hit the ends of ranges
            return np.asarray(self.numbers.integers(-6, 7, shape) / 2)
        return np.asarray(self.numbers.standard_normal(shape) * (8 if self._style == "wide" else 1))


def _as_attribute(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def element_of(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
