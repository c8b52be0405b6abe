"""Starts a graph that is aimed at one operator, or that is a neighbour of a given graph."""

import random

from tvm_harness.hunt.generator.graph_builder import GraphBuilder
from tvm_harness.hunt.generator.graph_spec import GraphSpec, InvalidGraph
from tvm_harness.hunt.generator.mutations import mutated, some_opset
from tvm_harness.hunt.generator.operators import add_operator, dtypes_of, rule_of
from tvm_harness.hunt.generator.patterns import PATTERNS_OWN
from tvm_harness.hunt.generator.seeds import operator_tests, varied

_FROM_A_TEST, _FLOAT32, _OF_CONSTANTS = 0.2, 0.4, 0.1


def around_operator(rng: random.Random, operator: str) -> GraphSpec:
    """It is empty for an operator that only a pattern can add."""
    if operator in PATTERNS_OWN:
        return GraphSpec(max(some_opset(rng, operator), 13))
    tests = operator_tests(operator) if not rule_of(operator) or rng.random() < _FROM_A_TEST else []
    if tests:
        return neighbour_of(rng, rng.choice(tests), operator)
    if not rule_of(operator):
        raise InvalidGraph(f"ONNX has no usable test of {operator}")
    spec = _one_node(rng, operator)
    return _with_an_input(rng, mutated(rng, spec, operator) if rng.random() < 0.5 else spec)


def neighbour_of(rng: random.Random, start: GraphSpec, operator: str | None) -> GraphSpec:
    spec = varied(rng, start) if rng.random() < 0.7 or _is_large(start) else start
    for _ in range(rng.choice((0, 1, 1, 1, 2, 2, 3))):
        spec = mutated(rng, spec, operator)
    return _with_an_input(rng, spec)


def _with_an_input(rng: random.Random, spec: GraphSpec) -> GraphSpec:
    """A graph needs an input, so one is combined with a result that has only constants."""
    if not spec.feeds.keys().isdisjoint(name for call in spec.calls for name in call.inputs):
        return spec
    builder = GraphBuilder(rng, spec, ())
    if not builder.made:
        raise InvalidGraph("it computes no tensor")
    y = builder.made[-1]
    other = builder.fresh(y.shape, y.dtype, constant=0)
    builder.add("Xor" if y.dtype.kind == "b" else "Add", [y, other])
    return builder.spec


def _is_large(spec: GraphSpec) -> bool:
    return any(max(value.shape, default=0) > 16 for value in spec.leaves.values())


def _one_node(rng: random.Random, operator: str) -> GraphSpec:
    """Rare types are much more likely than in other graphs."""
    builder, rule = GraphBuilder(rng, GraphSpec(some_opset(rng, operator)), ()), rule_of(operator)
    assert rule is not None
    dtypes = dtypes_of(operator, builder.spec.opset)
    dtype = "float32" if "float32" in dtypes and builder.chance(_FLOAT32) else rng.choice(dtypes)
    builder.is_constant = builder.chance(_OF_CONSTANTS)
    shape = builder.shape(builder.pick(*rule.ranks))
    add_operator(builder, operator, builder.fresh(shape, dtype, rule.domain, constant=0))
    return builder.spec
