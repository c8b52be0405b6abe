"""Changes one aspect of one node: an attribute, an optional input, a type, a rank or the opset."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx

from tvm_harness.compare.weak_reference import weakness
from tvm_harness.hunt.generator.evaluating import evaluate
from tvm_harness.hunt.generator.graph_builder import GraphBuilder
from tvm_harness.hunt.generator.graph_spec import GraphSpec, InvalidGraph, schema_of
from tvm_harness.hunt.generator.operator_rules import DTYPES
from tvm_harness.hunt.generator.operators import NO_FLAGS, add_operator, rule_of
from tvm_harness.hunt.generator.resizing import data_of, retyped
from tvm_harness.hunt.generator.seeds import NEWEST_OPSET, operator_tests

# It takes the graph and the position of the node.
Mutation = Callable[[random.Random, GraphSpec, int], GraphSpec]
# The oldest that onnxruntime runs.
_OLDEST_OPSET = 7
_ATTEMPTS = 12
_TYPE = onnx.defs.OpSchema.AttrType
_FLOATS = (0.0, 0.25, 0.5, 1.0, 2.0, 3.0, -0.5, -1.0)
# Only positive values make sense for these.
_POSITIVE = {"epsilon", "momentum", "spatial_scale", "bias", "lambd", "scale", "softcap", "clip"}


def mutated(rng: random.Random, spec: GraphSpec, operator: str | None) -> GraphSpec:
    """Change a node of this operator, or of any. The nodes after it are dropped if they must be."""
    spec = replace(spec, outputs=(), symbols={}).renamed()
    places = [n for n, call in enumerate(spec.calls) if operator in (None, call.op)]
    for _ in range(_ATTEMPTS if places else 0):
        place, (mutation,) = rng.choice(places), rng.choices(list(_WEIGHTS), [*_WEIGHTS.values()])
        with contextlib.suppress(InvalidGraph):
            changed = mutation(rng, spec, place)
            for calls in (changed.calls, changed.calls[: place + 1])[: 1 + (rng.random() < 0.3)]:
                if _is_usable(shorter := replace(changed, calls=calls), place):
                    return shorter
    return spec


def some_opset(rng: random.Random, operator: str) -> int:
    """Each version of the operator is as likely as another, and the newest twice as likely."""
    versions = _opsets_by_version(operator)
    return rng.choice(rng.choice([*versions, versions[-1]]))


def _is_usable(spec: GraphSpec, place: int) -> bool:
    try:
        return not weakness(evaluate(spec)[spec.calls[place].outputs[0]])
    except InvalidGraph:
        return False


@cache
def _opsets_by_version(operator: str) -> list[list[int]]:
    versions: dict[int, list[int]] = {}
    for opset in range(_OLDEST_OPSET, NEWEST_OPSET + 1):
        with contextlib.suppress(InvalidGraph):
            versions.setdefault(schema_of(operator, opset).since_version, []).append(opset)
    return list(versions.values()) or [[onnx.defs.get_schema(operator).since_version]]


def _other_attribute(rng: random.Random, spec: GraphSpec, place: int) -> GraphSpec:
    call = spec.calls[place]
    formals = schema_of(call.op, spec.opset).attributes
    if not (names := sorted(formals.keys() - NO_FLAGS)):
        raise InvalidGraph("it has no attribute")
    name = rng.choice(names)
    choices = [None] * (name in call.attributes) + _values_for(call.op, name, formals[name])
    choices = [value for value in choices if value != call.attributes.get(name)]
    if not choices:
        raise InvalidGraph(f"no other value is known for {name}")
    attributes = {**call.attributes, name: rng.choice(choices)}
    given = {key: value for key, value in attributes.items() if value is not None}
    return spec.with_call(place, replace(call, attributes=given))


def _values_for(operator: str, name: str, formal: Any) -> list[Any]:
    """onnxruntime accepts some values that have no meaning, so most come from ONNX's own tests."""
    values: list[Any] = []
    if formal.type == _TYPE.FLOAT:
        values += [value for value in _FLOATS if value > 0 or name not in _POSITIVE]
    elif name == "axis":
        values += range(-3, 4)
    elif formal.type == _TYPE.INT and formal.default_value.type and formal.default_value.i < 2:
        values += (0, 1)
    for test in operator_tests(operator):
        if (value := test.calls[0].attributes.get(name)) is not None and value not in values:
            values.append(value)
    return values


def _without_an_input(rng: random.Random, spec: GraphSpec, place: int) -> GraphSpec:
    call, optional = spec.calls[place], onnx.defs.OpSchema.FormalParameterOption.Optional
    given = [n for n, formal, _ in call.formals(spec.opset) if formal.option == optional]
    if not given:
        raise InvalidGraph("it has no optional input")
    inputs = list(call.inputs)
    inputs[rng.choice(given)] = ""
    while inputs and not inputs[-1]:
        inputs.pop()
    return spec.with_call(place, replace(call, inputs=tuple(inputs)))


def _other_arguments(rng: random.Random, spec: GraphSpec, place: int) -> GraphSpec:
    """Generate the node again on its first input, with some of its attributes."""
    call = spec.calls[place]
    if rule_of(call.op) is None or not call.inputs:
        raise InvalidGraph("there is no rule for it")
    builder = GraphBuilder(rng, replace(spec, calls=spec.calls[:place]), ())
    builder.values |= spec.leaves
    kept = {name: value for name, value in call.attributes.items() if builder.chance()}
    # A new input may have any rank.
    is_new = call.inputs[0] in spec.leaves and builder.chance(0.4)
    add_operator(builder, call.op, None if is_new else builder.operand(call.inputs[0]), **kept)
    new = builder.spec.calls[-1]
    outputs = (*call.outputs[: len(new.outputs)], *new.outputs[len(call.outputs) :])
    return replace(builder.spec, calls=spec.calls).with_call(place, replace(new, outputs=outputs))


def _other_dtype(rng: random.Random, spec: GraphSpec, _: int) -> GraphSpec:
    if not (dtypes := sorted({value.dtype.name for value in data_of(spec).values()})):
        raise InvalidGraph("it has no data")
    old, new = rng.choice(dtypes), rng.choice(list(DTYPES))
    if new.startswith("u"):  # the cast of a negative float is undefined
        spec = spec.with_leaves({n: abs(v) for n, v in data_of(spec).items() if v.dtype == old})
    return retyped(spec, old, new)


def _other_rank(rng: random.Random, spec: GraphSpec, _: int) -> GraphSpec:
    """Add or remove the first axis of the tensors of the highest rank."""
    data, is_added = data_of(spec), rng.random() < 0.5
    rank = max((value.ndim for value in data.values()), default=0)
    return spec.with_leaves(
        {
            name: np.stack([value, np.flip(value)]) if is_added else np.asarray(value[0])
            for name, value in data.items()
            if value.ndim == rank and value.size and (rank or is_added)
        }
    )


def _other_constants(rng: random.Random, spec: GraphSpec, place: int) -> GraphSpec:
    """Converters often treat a constant operand in their own way."""
    if not (names := sorted(data_of(spec).keys() & spec.calls[place].inputs)):
        raise InvalidGraph("it reads no input and no constant")
    return replace(spec, constants=spec.constants ^ {rng.choice(names)})


def _other_opset(rng: random.Random, spec: GraphSpec, place: int) -> GraphSpec:
    """Build every node again. An attribute of one opset may be an input in another."""
    opset = some_opset(rng, spec.calls[place].op)
    builder = GraphBuilder(rng, replace(spec, opset=opset, calls=()), ())
    builder.values |= spec.leaves
    names = {name: name for name in spec.leaves}
    for call in spec.calls:
        most = schema_of(call.op, opset).max_input
        inputs = [builder.operand(names[name]) if name else None for name in call.inputs]
        moved = {formal.name: inputs[n] for n, formal, _ in call.formals(spec.opset) if n >= most}
        builder.add(call.op, inputs[:most], len(call.outputs), **{**call.attributes, **moved})
        names |= zip(call.outputs, builder.spec.calls[-1].outputs, strict=True)
    return builder.spec


_WEIGHTS: dict[Mutation, int] = {
    _other_attribute: 5,
    _other_arguments: 5,
    _other_dtype: 3,
    _other_opset: 2,
    _without_an_input: 2,
    _other_rank: 1,
    _other_constants: 1,
}
