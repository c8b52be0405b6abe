"""Which failures are the same defect."""

import pytest
from msgspec.structs import replace

from tvm_harness.core.result import Failure, Outcome
from tvm_harness.failures.origin import (
    Match,
    Origin,
    ReducedFailure,
    is_same_before_blame,
    is_same_defect,
    is_same_failure,
)

UNLOWERED = "codegen | relax.{} | no pass lowered this call"
HALF = "codegen | tirx.{0} | unknown intrinsic tirx.{0}"
INDEX = "import | {} | Index N out of bounds N"


def raised(operators, signature, guilty_pass=None):
    origin = Origin(Outcome.COMPILE_ERROR, signature)
    return ReducedFailure(origin, tuple(operators.split()), "0", guilty_pass)


def wrong(operators, guilty_pass=None, keeps_state=False):
    origin = Origin(Outcome.WRONG_VALUES, "")
    return ReducedFailure(origin, tuple(operators.split()), "0", guilty_pass, keeps_state)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (raised("Add MatMul", "scalar", "P"), raised("Add MatMul", "length", "P"), False),
        (raised("Add MatMul", "scalar", "P"), raised("Add MatMul", "scalar", "Q"), False),
        (
            raised("Add", UNLOWERED.format("add")),
            raised("Add Unique", UNLOWERED.format("add")),
            True,
        ),
        (raised("Asin", HALF.format("asin")), raised("Cosh", HALF.format("cosh")), True),
        (raised("Pad", INDEX.format("Pad")), raised("Tile", INDEX.format("Tile")), False),
        (wrong("MatMul", "P"), raised("MatMul", "", "P"), False),
        (wrong("MatMul", "P"), wrong("MatMul Transpose", "P"), False),
        (wrong("Elu", "P", keeps_state=True), wrong("Add", "P", keeps_state=True), True),
        (wrong("Elu", keeps_state=True), wrong("Add", keeps_state=True), False),
    ],
)
def test_reduced_failures(one, other, is_same):
    assert is_same_defect(one, other) is is_same
    assert is_same_defect(other, one) is is_same


def test_a_graph_that_contains_a_known_defect_is_that_defect_only_with_the_same_pass():
    known = wrong("MatMul", "P")
    assert is_same_defect(known, wrong("MatMul Transpose", "P"), contains=True)
    assert not is_same_defect(known, wrong("MatMul Transpose", "Q"), contains=True)


@pytest.mark.parametrize(
    ("known", "found", "needs_pass", "is_same"),
    [
        (wrong("Pad"), wrong("Pad"), False, True),
        (wrong("Pad"), replace(wrong("Pad"), level="2"), False, False),
        (raised("Conv", "layout", "P"), raised("Conv", "layout"), True, True),
        (raised("Conv", "layout", "P"), raised("Conv", "other"), True, False),
        # Wrong values do not say which pass made them.
        (wrong("Conv", "P"), wrong("Conv"), True, False),
    ],
)
def test_when_the_search_for_a_guilty_pass_can_be_skipped(known, found, needs_pass, is_same):
    assert is_same_before_blame(known, found, needs_pass) is is_same


PRODUCT = Failure(Outcome.COMPILE_ERROR, "codegen", "", UNLOWERED.format("multiply"))
SUM = replace(PRODUCT, signature=UNLOWERED.format("add"))
MISMATCH = Failure(Outcome.WRONG_VALUES, "compare", "", "compare | outputs y")


@pytest.mark.parametrize(
    ("one", "other", "matches"),
    [
        (PRODUCT, PRODUCT, set(Match)),
        (PRODUCT, SUM, {Match.OTHER_OPERATOR}),
        (PRODUCT, replace(SUM, signature=HALF.format("add")), set()),
        (PRODUCT, replace(SUM, pass_name="P"), set()),
        (PRODUCT, None, set()),
        (
            MISMATCH,
            replace(MISMATCH, signature="compare | outputs z"),
            {Match.SUBGRAPH, Match.OTHER_OPERATOR},
        ),
        (MISMATCH, replace(MISMATCH, outcome=Outcome.WRONG_SHAPE), set()),
    ],
)
def test_how_closely_two_failures_match(one, other, matches):
    assert {match for match in Match if is_same_failure(one, other, match)} == matches
