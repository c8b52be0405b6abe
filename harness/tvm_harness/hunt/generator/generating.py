"""Generates a whole graph from a seed."""

import contextlib
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import onnx

from tvm_harness.hunt.generator.aiming import around_operator, neighbour_of
from tvm_harness.hunt.generator.evaluating import evaluate
from tvm_harness.hunt.generator.graph_builder import GraphBuilder, Operand
from tvm_harness.hunt.generator.graph_spec import GraphSpec, InvalidGraph, read_graph_spec
from tvm_harness.hunt.generator.legality import NEGATIVE_AXES_SINCE
from tvm_harness.hunt.generator.operator_rules import DTYPES
from tvm_harness.hunt.generator.operators import add_operator, rule_of
from tvm_harness.hunt.generator.patterns import PATTERNS, PATTERNS_OWN, REWRITTEN_BY, pattern_with
from tvm_harness.hunt.generator.seeds import operator_tests, varied
from tvm_harness.hunt.jobs import GenerateGraph

_OPSETS = (11, 13, 13, 17, 17, 18, 18, 19, 20, 21, 21, 22, 23, 23)
_NODES = (2, 3, 4, 4, 5, 5, 6, 7, 8)
# Real models are mostly made of these, and most of them have many forms.
_COMMON = {
    *("Add", "Sub", "Mul", "Div", "MatMul", "Gemm", "Conv", "MaxPool", "AveragePool", "Softmax"),
    *("Reshape", "Transpose", "Concat", "Slice", "Gather", "Pad", "ReduceSum", "ReduceMean"),
    *("Where", "Cast", "Clip", "Split", "LayerNormalization", "Resize", "ConvTranspose"),
}
_COMMON_WEIGHT = 4
_WITH_PATTERN, _FROM_A_TEST, _SYMBOLIC, _OF_CONSTANTS = 0.55, 0.05, 0.15, 0.04
_ATTEMPTS, _AIMED_ATTEMPTS = 8, 100
# Other nodes could hide the one that is aimed at, behind their own defects.
_NODES_BESIDE_THE_AIM = (0, 0, 0, 0, 1)


def generated_operators(operators: Sequence[str]) -> list[str]:
    by_patterns = PATTERNS_OWN.intersection(operators)
    from_tests = (op for op in _left_to_tests(tuple(operators)) if operator_tests(op))
    return sorted({*_with_rules(tuple(operators)), *by_patterns, *from_tests})


def generate(job: GenerateGraph) -> tuple[GraphSpec, tuple[str, ...], bool]:
    """Return the graph, its plan, and whether the seed graph was used."""
    rng = random.Random(job.seed)
    if job.pass_name in REWRITTEN_BY and not job.plan:
        job = replace(job, plan=(rng.choice(REWRITTEN_BY[job.pass_name]),))
    if job.operator in PATTERNS_OWN and job.seed_graph is None:
        job = replace(job, plan=(pattern_with(job.operator),))
    for _ in range(_AIMED_ATTEMPTS if job.operator or job.pass_name or job.varies_nodes else 0):
        with contextlib.suppress(InvalidGraph):
            spec, plan = _attempt(rng, job)
            has_operator = job.operator in (None, *(call.op for call in spec.calls))
            if has_operator and set(job.plan) <= set(plan):
                return spec, plan, job.seed_graph is not None
    job = replace(job, operator=None, varies_nodes=False)
    while True:
        with contextlib.suppress(InvalidGraph):
            return *_attempt(rng, job), job.seed_graph is not None
        job = replace(job, plan=(), seed_graph=None)


def _attempt(rng: random.Random, job: GenerateGraph) -> tuple[GraphSpec, tuple[str, ...]]:
    ops = _with_rules(job.operators)
    weights = [_COMMON_WEIGHT if op in _COMMON else 1 for op in ops]
    builder, plan = GraphBuilder(rng, _start(rng, job), job.avoided), list[str]()
    if builder.spec.calls and builder.meets_avoided(builder.spec, builder.values):
        raise InvalidGraph("it would trigger a known defect")
    wanted = (
        len(builder.spec.calls) + rng.randint(0, 2) if builder.spec.calls else rng.choice(_NODES)
    )
    moves = list(job.plan)
    if job.operator or job.pass_name in REWRITTEN_BY or job.varies_nodes:
        wanted = max(len(builder.spec.calls), 1) + rng.choice(_NODES_BESIDE_THE_AIM)
    if not moves and not builder.spec.calls and builder.chance(_WITH_PATTERN):
        moves = rng.choices(ops, weights, k=rng.choice((0, 0, 1, 2)))
        moves += rng.choices(list(PATTERNS), [each.weight for each in PATTERNS.values()])
    # Older opsets do not allow negative axes, so no nodes are added to such a graph.
    for _ in range(4 * wanted if builder.spec.opset >= NEGATIVE_AXES_SINCE else 0):
        if not moves and len(builder.spec.calls) >= wanted:
            break
        is_planned = bool(moves)
        move = moves.pop(0) if moves else rng.choices(ops, weights)[0]
        if _make(builder, move, is_planned or not builder.spec.calls or builder.chance(0.25)):
            plan.append(move)
    return _finished(builder), tuple(plan)


def _start(rng: random.Random, job: GenerateGraph) -> GraphSpec:
    if job.seed_graph is not None:
        start = read_graph_spec(job.seed_graph)
        return neighbour_of(rng, start, job.operator) if job.varies_nodes else varied(rng, start)
    if job.operator is not None:
        return around_operator(rng, job.operator)
    ops = _left_to_tests(job.operators) if not job.plan and rng.random() < _FROM_A_TEST else ()
    if ops and (tests := operator_tests(rng.choice(ops))):
        return varied(rng, rng.choice(tests))
    return GraphSpec(rng.choice(_OPSETS))


def _make(builder: GraphBuilder, move: str, may_branch: bool) -> bool:
    """Add an operator or a pattern on an existing tensor or, if `may_branch`, on a new input."""
    before = builder.spec, dict(builder.values)
    for attempt in range(_ATTEMPTS if may_branch else _ATTEMPTS // 2):
        made = builder.made if attempt < _ATTEMPTS // 2 else []
        x = (made[-1] if builder.chance(0.6) else builder.pick(*made)) if made else None
        try:
            if move in PATTERNS:
                PATTERNS[move].plant(builder, _for_pattern(builder, move, x))
            else:
                builder.is_constant = builder.chance(_OF_CONSTANTS)
                add_operator(builder, move, None if builder.is_constant else x)
            return True
        except InvalidGraph:
            builder.spec, builder.values = before[0], dict(before[1])
        finally:
            builder.is_constant = False
    return False


def _for_pattern(builder: GraphBuilder, move: str, x: Operand | None) -> Operand:
    ranks = PATTERNS[move].ranks
    if x is None:
        dtype = builder.rng.choices(list(DTYPES), list(DTYPES.values()))[0]
        return builder.fresh(
            builder.shape(builder.pick(*ranks)), builder.pick(dtype, "float32"), constant=0
        )
    if x.rank not in ranks:
        raise InvalidGraph(f"{move} does not start from this tensor")
    return x


def _finished(builder: GraphBuilder) -> GraphSpec:
    tensors = [each.name for each in builder.made]
    outputs = [name for name in builder.spec.unread if name in tensors]
    inner = [name for name in tensors if name not in outputs]
    held = {name for call in builder.spec.calls if call.op == "Optional" for name in call.outputs}
    if (inner := [name for name in inner if name not in held]) and builder.chance(0.15):
        outputs.insert(builder.rng.randint(0, len(outputs)), builder.pick(*inner))
    spec = replace(builder.spec, outputs=tuple(outputs)).pruned().renamed()
    if not spec.feeds:
        raise InvalidGraph("it has no input")
    for _ in range(_ATTEMPTS // 2 if builder.chance(_SYMBOLIC) else 0):
        with contextlib.suppress(InvalidGraph):
            symbolic = _with_symbols(builder, spec)
            if not builder.meets_avoided(symbolic, evaluate(symbolic)):
                return symbolic
    return spec


def _with_symbols(builder: GraphBuilder, spec: GraphSpec) -> GraphSpec:
    """Make one or two sizes symbolic, either in every axis of the inputs or only in the first."""
    shapes = {name: np.shape(value) for name, value in spec.feeds.items()}
    places = slice(builder.pick(1, None))
    sizes = sorted({size for shape in shapes.values() for size in shape[places] if size})
    names = dict(
        zip(builder.rng.sample(sizes, min(len(sizes), builder.pick(1, 1, 2))), "nm", strict=False)
    )
    symbols = {
        name: {axis: names[size] for axis, size in enumerate(shape[places]) if size in names}
        for name, shape in shapes.items()
    }
    return replace(spec, symbols={name: axes for name, axes in symbols.items() if axes})


@cache
def _with_rules(operators: tuple[str, ...]) -> list[str]:
    return sorted(op for op in operators if op not in PATTERNS_OWN and rule_of(op))


@cache
def _left_to_tests(operators: tuple[str, ...]) -> list[str]:
    others = set(operators) - PATTERNS_OWN - set(_with_rules(operators))
    return sorted(op for op in others if onnx.defs.has(op))
