"""Draws a whole graph from a seed."""

import contextlib
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import onnx

from tvm_harness.in_onnx.drawing.canvas import Canvas, Operand
from tvm_harness.in_onnx.drawing.draft import Draft, Unfit, read_draft
from tvm_harness.in_onnx.drawing.evaluating import evaluate
from tvm_harness.in_onnx.drawing.operators import add_operator, recipe_of
from tvm_harness.in_onnx.drawing.patterns import PATTERNS, PATTERNS_OWN
from tvm_harness.in_onnx.drawing.pieces import operator_tests, varied
from tvm_harness.in_onnx.drawing.recipes import DTYPES
from tvm_harness.reference.graph_jobs import Draw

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
_ATTEMPTS = 8


def drawable(operators: Sequence[str]) -> list[str]:
    by_patterns = PATTERNS_OWN.intersection(operators)
    from_tests = (op for op in _left_to_tests(tuple(operators)) if operator_tests(op))
    return sorted({*_with_recipes(tuple(operators)), *by_patterns, *from_tests})


def generate(job: Draw) -> tuple[Draft, tuple[str, ...], bool]:
    """The graph, its plan, and whether the piece was of use."""
    dice = random.Random(job.seed)
    while True:
        with contextlib.suppress(Unfit):
            return *_attempt(dice, job), job.piece is not None
        job = replace(job, plan=(), piece=None)


def _attempt(dice: random.Random, job: Draw) -> tuple[Draft, tuple[str, ...]]:
    ops = _with_recipes(job.operators)
    weights = [_COMMON_WEIGHT if op in _COMMON else 1 for op in ops]
    d, plan = Canvas(dice, _start(dice, job), job.avoided), list[str]()
    if d.draft.calls and d.meets_avoided(d.draft, d.values):
        raise Unfit("it would meet a known defect")
    wanted = len(d.draft.calls) + dice.randint(0, 2) if d.draft.calls else dice.choice(_NODES)
    moves = list(job.plan)
    if not moves and not d.draft.calls and d.chance(_WITH_PATTERN):
        moves = dice.choices(ops, weights, k=dice.choice((0, 0, 1, 2)))
        moves += dice.choices(list(PATTERNS), [each.weight for each in PATTERNS.values()])
    # Before this opset, no axis counts from the end.
    for _ in range(4 * wanted if d.draft.opset >= _OPSETS[0] else 0):
        if not moves and len(d.draft.calls) >= wanted:
            break
        is_planned = bool(moves)
        move = moves.pop(0) if moves else dice.choices(ops, weights)[0]
        plan += [move] * _make(d, move, is_planned or not d.draft.calls or d.chance(0.25))
    return _finished(d), tuple(plan)


def _start(dice: random.Random, job: Draw) -> Draft:
    if job.piece is not None:
        return varied(dice, read_draft(job.piece))
    ops = _left_to_tests(job.operators) if not job.plan and dice.random() < _FROM_A_TEST else ()
    if ops and (tests := operator_tests(dice.choice(ops))):
        return varied(dice, dice.choice(tests))
    return Draft(dice.choice(_OPSETS))


def _make(d: Canvas, move: str, may_branch: bool) -> bool:
    """On a tensor that the graph has; or else, if it may, on a new one."""
    before = d.draft, dict(d.values)
    for attempt in range(_ATTEMPTS if may_branch else _ATTEMPTS // 2):
        made = d.made if attempt < _ATTEMPTS // 2 else []
        x = (made[-1] if d.chance(0.6) else d.pick(*made)) if made else None
        try:
            if move in PATTERNS:
                PATTERNS[move].plant(d, _for_pattern(d, move, x))
            else:
                d.is_constant = d.chance(_OF_CONSTANTS)
                add_operator(d, move, None if d.is_constant else x)
            return True
        except Unfit:
            d.draft, d.values = before[0], dict(before[1])
        finally:
            d.is_constant = False
    return False


def _for_pattern(d: Canvas, move: str, x: Operand | None) -> Operand:
    ranks = PATTERNS[move].ranks
    if x is None:
        dtype = d.dice.choices(list(DTYPES), list(DTYPES.values()))[0]
        return d.fresh(d.shape(d.pick(*ranks)), d.pick(dtype, "float32"), constant=0)
    if x.rank not in ranks:
        raise Unfit(f"{move} does not start from this tensor")
    return x


def _finished(d: Canvas) -> Draft:
    tensors = [each.name for each in d.made]
    outputs = [name for name in d.draft.unread if name in tensors]
    inner = [name for name in tensors if name not in outputs]
    held = {name for call in d.draft.calls if call.op == "Optional" for name in call.outputs}
    if (inner := [name for name in inner if name not in held]) and d.chance(0.15):
        outputs.insert(d.dice.randint(0, len(outputs)), d.pick(*inner))
    draft = replace(d.draft, outputs=tuple(outputs)).pruned().renamed()
    if not draft.feeds:
        raise Unfit("it has no input")
    for _ in range(_ATTEMPTS // 2 if d.chance(_SYMBOLIC) else 0):
        with contextlib.suppress(Unfit):
            symbolic = _with_symbols(d, draft)
            if not d.meets_avoided(symbolic, evaluate(symbolic)):
                return symbolic
    return draft


def _with_symbols(d: Canvas, draft: Draft) -> Draft:
    """One or two sizes become symbols: wherever an input has them, or only as its first."""
    shapes = {name: np.shape(value) for name, value in draft.feeds.items()}
    places = slice(d.pick(1, None))
    sizes = sorted({size for shape in shapes.values() for size in shape[places] if size})
    names = dict(zip(d.dice.sample(sizes, min(len(sizes), d.pick(1, 1, 2))), "nm", strict=False))
    symbols = {
        name: {axis: names[size] for axis, size in enumerate(shape[places]) if size in names}
        for name, shape in shapes.items()
    }
    return replace(draft, symbols={name: axes for name, axes in symbols.items() if axes})


@cache
def _with_recipes(operators: tuple[str, ...]) -> list[str]:
    return sorted(op for op in operators if op not in PATTERNS_OWN and recipe_of(op))


@cache
def _left_to_tests(operators: tuple[str, ...]) -> list[str]:
    others = set(operators) - PATTERNS_OWN - set(_with_recipes(operators))
    return sorted(op for op in others if onnx.defs.has(op))
