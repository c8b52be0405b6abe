"""Describes a node by the traits that can decide whether it triggers a defect.

A hunt uses them to recognise and avoid known defects. `check` uses them to find the ONNX operator
tests that resemble a model's nodes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tvm_harness.wire.tensors import Tensor

USUAL_RANK = 2
_KINDS = {"b": "bool", "i": "signed", "u": "unsigned"}
# Integer attributes whose value is a position or a count, not a choice.
_COUNTS = ("axis", "group", "hidden_size", "num_outputs", "num_heads", "block_size")


@dataclass(frozen=True)
class InputFacts:
    """What is known about one input of a node."""

    position: int
    # The name of the parameter in the operator's schema.
    parameter: str
    # Whether it plays the role of an attribute, as `axes` does.
    is_setting: bool
    is_constant: bool
    # None if it is not a tensor.
    dtype: np.dtype[Any] | None
    value: "Tensor | None" = None
    producer: str | None = None
    is_symbolic: bool = False
    is_repeated: bool = False


def unusual_traits(
    schema: onnx.defs.OpSchema,
    attributes: Mapping[str, Any],
    inputs: Sequence[InputFacts],
    output_count: int,
) -> Iterator[str]:
    """The operator, and everything that differs from its simplest use."""
    yield schema.name
    yield from (f"output {position}" for position in range(1, min(output_count, 3)))
    for name, value in attributes.items():
        if value != default_of(schema, name):
            yield from _setting_traits(name, value)
    for each in inputs:
        if each.producer:
            yield f"{each.position} from {each.producer}"
        if each.is_setting:
            yield from _setting_traits(each.parameter, each.value)
        else:
            yield from (f"{each.position} {trait}" for trait in _tensor_traits(each))
    if len({i.value.shape for i in inputs if i.value is not None and not i.is_setting}) > 1:
        yield "unlike shapes"


def exact_traits(
    schema: onnx.defs.OpSchema, attributes: Mapping[str, Any], inputs: Sequence[InputFacts]
) -> Iterator[str]:
    """Further traits, for a stricter match: the exact type, and each choice even if by default."""
    for each in inputs:
        if each.is_setting and not each.is_constant:
            yield f"{each.parameter} is not constant"
        elif each.position == 0 and each.dtype is not None:
            yield f"0 is {each.dtype.name}"
            if each.dtype.name in ("float16", "bfloat16", "float64"):
                yield "0 is float32"  # what is wrong in float32 is wrong in the other floats too
    for name in schema.attributes:
        value = attributes.get(name, default := default_of(schema, name))
        is_flag = isinstance(value, int) and value != default and name not in _COUNTS
        if isinstance(value, str) or is_flag:
            yield f"{name}={value}"


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def default_of(schema: onnx.defs.OpSchema, name: str) -> Any:
    """None for an attribute that has no default, or that the schema does not list."""
    formal = schema.attributes.get(name)
    return attribute_value(formal.default_value) if formal and formal.default_value.type else None


def _setting_traits(name: str, value: Any) -> Iterator[str]:
    yield f"{name}={value}" if isinstance(value, str) and name != "equation" else name
    numbers = np.asarray(value)
    if numbers.dtype.kind in "if" and (numbers < 0).any():
        yield f"negative {name}"


def _tensor_traits(facts: InputFacts) -> Iterator[str]:
    if (dtype := facts.dtype) is None:
        return
    traits = {
        "given": True,
        "constant": facts.is_constant,
        "symbolic": facts.is_symbolic,
        "repeated": facts.is_repeated,
        _KINDS.get(dtype.kind, dtype.name): dtype != np.float32,
    }
    if (value := facts.value) is not None:
        traits |= {
            "empty": not value.size,
            "negative": dtype.kind == "i" and bool((value < 0).any()),
            f"of rank {value.ndim}": value.ndim != USUAL_RANK,
        }
    yield from (trait for trait, applies in traits.items() if applies)
