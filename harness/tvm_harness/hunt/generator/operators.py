"""Adds one operator to a graph, using its rule and its schema."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import onnx

from tvm_harness.hunt.generator.graph_builder import GraphBuilder, Operand
from tvm_harness.hunt.generator.graph_spec import InvalidGraph, schema_of
from tvm_harness.hunt.generator.operator_rules import DTYPES, OPERATOR_RULES, OperatorRule, binary
from tvm_harness.in_onnx.reference.randomness import RANDOM_OPERATORS

_SCHEMA = onnx.defs.OpSchema
_IN_SCHEMAS = {"float32": "float", "float64": "double"}
# Integer attributes with a default of 0 or 1 that cannot be toggled freely.
NO_FLAGS = {"stash_type", "training_mode", "sorted", "saturate", "block_size", "output_dtype"}
NO_FLAGS |= {"precision", "allowzero", "start", "storage_order"}
_TAKING_EMPTY = {"Concat", "Transpose", "Cast", "Shape", "ReduceSum", "Unsqueeze", "Max", "Where"}


@cache
def rule_of(op: str) -> OperatorRule | None:
    if op in OPERATOR_RULES:
        return OPERATOR_RULES[op]
    if not onnx.defs.has(op) or RANDOM_OPERATORS.fullmatch(op):
        return None
    schema = onnx.defs.get_schema(op)
    needs_more = any(each.required for each in schema.attributes.values())
    if needs_more or schema.deprecated or not all(_takes_tensors(f) for f in _ends(schema)):
        return None
    if len(schema.inputs) == 2 and "broadcasting" in (schema.doc or ""):
        return OperatorRule(binary)
    return OperatorRule() if len(schema.inputs) == schema.min_input == 1 else None


def add_operator(builder: GraphBuilder, op: str, x: Operand | None = None, **fixed: Any) -> Operand:
    """With no `x`, its first input is a new tensor."""
    rule, schema = rule_of(op), schema_of(op, builder.spec.opset)
    assert rule is not None
    dtypes = dtypes_of(op, builder.spec.opset)
    if x is None:
        dtype = builder.rng.choices(dtypes, [DTYPES[name] for name in dtypes])[0]
        x = builder.fresh(
            builder.shape(builder.pick(*rule.ranks)), dtype, rule.domain, constant=0.05
        )
    if (
        x.dtype.name not in dtypes
        or x.rank not in rule.ranks
        or not builder.is_within(x, rule.domain)
    ):
        raise InvalidGraph(f"{op} does not take this tensor")
    if 0 in x.shape and op in OPERATOR_RULES and op not in _TAKING_EMPTY:
        raise InvalidGraph(f"the arguments of {op} cannot be generated for an empty tensor")
    generated = dict(_by_schema(builder, schema, x)) | rule.arguments(builder, x) | fixed
    return builder.add(op, generated.pop("operands", [x]), **generated)


def _ends(schema: Any) -> list[Any]:
    return [*schema.inputs[:1], *schema.outputs[:1]]


def _takes_tensors(formal: Any) -> bool:
    return any(name.startswith("tensor(") for name in formal.types)


@cache
def dtypes_of(op: str, opset: int) -> list[str]:
    schema = schema_of(op, opset)
    # The first generated tensor is Where's second input. For ConstantOfShape it only sets the type.
    types = (schema.outputs if op in ("Where", "ConstantOfShape") else schema.inputs)[0].types
    return [name for name in DTYPES if f"tensor({_IN_SCHEMAS.get(name, name)})" in types]


def _by_schema(builder: GraphBuilder, schema: Any, x: Operand) -> Iterator[tuple[str, Any]]:
    """Values for the axis, the flags and the floats."""
    for name, attribute in sorted(schema.attributes.items()):
        default = attribute.default_value
        if name == "axis":
            yield name, builder.maybe(builder.axis(x.rank), 0.8)
        elif attribute.type == _SCHEMA.AttrType.FLOAT and default.type and builder.chance(0.4):
            factor = builder.pick(100, 1e4) if name == "epsilon" else builder.pick(0.5, 2.0, 3.0)
            yield name, float(np.float32((default.f or 0.5) * factor))
        elif attribute.type == _SCHEMA.AttrType.INT and default.type and default.i in (0, 1):
            yield name, None if name in NO_FLAGS else builder.maybe(1 - default.i, 0.4)
