"""Which reduced graphs are one defect."""

import pytest
from msgspec.structs import replace

from tvm_harness.core.result import Failure, Outcome
from tvm_harness.failures.origin import is_same_defect
from tvm_harness.hunt.records import Defect

FOUND = {
    "name": "d",
    "fault": "",
    "nodes": 1,
    "target": "llvm",
    "level": "0",
    "seed": 1,
    "graph": 0,
}
UNLOWERED = "codegen | relax.{} | no pass lowered this call"
HALF = "codegen | tirx.{0} | unknown intrinsic tirx.{0}"
INDEX = "import | {} | Index N out of bounds N"


def raised(operators, signature, guilty_pass=None):
    facts = {"operators": tuple(operators.split()), "signature": signature}
    return Defect(outcome=Outcome.COMPILE_ERROR, guilty_pass=guilty_pass, **facts, **FOUND)


def wrong(operators, guilty_pass=None, **facts):
    return replace(raised(operators, "", guilty_pass), outcome=Outcome.WRONG_VALUES, **facts)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (raised("Add MatMul", "scalar", "P"), raised("Add MatMul", "length", "P"), True),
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
def test_defects(one, other, is_same):
    assert (is_same_defect(one, other), is_same_defect(other, one)) == (is_same, is_same)


def test_a_plainer_operator_may_stand_in_only_for_the_same_complaint_at_the_same_place():
    product = Failure(Outcome.COMPILE_ERROR, "codegen", "", UNLOWERED.format("multiply"))
    total = replace(product, signature=UNLOWERED.format("add"))
    others = [replace(total, signature=HALF.format("add")), replace(total, pass_name="P"), None]
    found = [is_alike_in_any_operator(product, other) for other in (total, *others)]
    assert found == [True, False, False, False]
