"""A known defect is fixed only if its neighbours pass too, and only for the TVM that fixed it."""

import json

import pytest

from tests.helpers.models import ROOT
from tvm_harness.store.known_defects import KnownDefects

pytestmark = pytest.mark.integration
NAME = "ReduceL1-wrong-values"
FIX = """
_find = ReduceL1.get_converter
def _convert(opset, bb, inputs, attr, params):
    has_axes = len(inputs) > 1 and inputs[1] is not None and int(inputs[1].ty.shape[0]) > 0
    if attr.get("noop_with_empty_axes") and {}:
        return relax.op.abs(inputs[0])
    return _find(opset)(bb, inputs, attr, params)
ReduceL1.get_converter = lambda opset: functools.partial(_convert, opset)
"""


@pytest.fixture
def known(project):
    shipped, known = KnownDefects(ROOT / "results"), KnownDefects(project.results)
    known.update([defect := shipped.named(NAME)], {NAME: shipped.model_of(defect)})
    return known


def hunt(project, *options):
    done = project.cli("hunt", "--graphs=0", "--opt-level=0", "--jobs=2", "--json", *options)
    return done.returncode, json.loads(done.stdout)["hunts"][0]


@pytest.mark.slow
def test_a_fix_that_breaks_a_neighbour_is_no_fix(project, checkout, known):
    checkout.append(FIX.format("True"))
    before = known.path.read_bytes()
    code, found = hunt(project, checkout.option)
    assert (code, found.get("mended", [])) == (1, [])
    assert any(name.startswith("ReduceL1") for name in found["not_mended"][NAME])
    assert known.path.read_bytes() == before


@pytest.mark.slow
def test_a_fix_in_a_checkout_leaves_the_defect_known_in_the_wheel(project, checkout, known):
    checkout.append(FIX.format("not has_axes"))
    commit = checkout.commit("the fix")
    _, found = hunt(project, checkout.option, "--update-expectations")
    assert found["mended"] == [NAME]
    assert known.named(NAME).mended_commit == commit
    code, found = hunt(project)
    assert code == 0
    assert [each["known"] for each in found["defects"] if each["name"] == NAME] == [True]
    checkout.replace("not has_axes", "False")
    code, found = hunt(project, checkout.option)
    assert code == 1
    assert f"fixed at commit {commit[:12]}" in found["defects"][0]["known_elsewhere"]
