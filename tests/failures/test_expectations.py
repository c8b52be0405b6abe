"""An expectation excuses the failure that it describes, and no other."""

import json
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from tests.helpers import invented
from tests.helpers.expectations import result, status
from tvm_harness.core.result import Outcome, Status
from tvm_harness.failures.expectations import status_of
from tvm_harness.report.diff import compare_runs
from tvm_harness.store.expectations import Expectations


def test_each_status(tmp_path):
    Expectations(tmp_path).update([result()])
    assert status(tmp_path, result(error=0.05)) is Status.KNOWN
    assert status(tmp_path, result("pass")) is Status.UNEXPECTED_PASS
    for other in (result(error=0.2), result(signature="t"), result("crash")):
        assert status(tmp_path, other) is Status.DIFFERENT
    elsewhere = (
        {"level": 1},
        {"target": "cuda", "target_kind": "cuda"},
        {"sizes": "N=2"},
        {"tvm_version": "0.28.dev0"},
    )
    for change in elsewhere:
        assert status(tmp_path, result(**change)) is Status.NEW


def test_a_file_from_outside_inherits_nothing_from_a_model_with_the_same_name(lab):
    lab.shipped("isinf_one_sign")
    Expectations(lab.results).update(lab.run_all())
    shutil.copytree(lab.root / "models", lab.root / "elsewhere")
    assert lab.run("models/isinf_one_sign.onnxtxt").status is Status.KNOWN
    assert lab.run("elsewhere/isinf_one_sign.onnxtxt").status is Status.NEW


def test_a_build_that_compiles_again_is_an_unexpected_pass_without_running(tmp_path):
    Expectations(tmp_path).update([result("compile-error"), result(level=1)])
    assert status(tmp_path, result("compiled", level=1)) is Status.SKIPPED
    assert status(tmp_path, result("compiled")) is Status.UNEXPECTED_PASS
    Expectations(tmp_path).update([result("compiled"), result("compiled", level=1)])
    assert status(tmp_path, result("compiled")) is Status.SKIPPED
    assert status(tmp_path, result(level=1)) is Status.KNOWN


def test_what_is_known_of_a_kind_holds_for_its_targets(tmp_path):
    Expectations(tmp_path).update([result()])
    assert status(tmp_path, result(target="llvm-skylake")) is Status.KNOWN


FIRST, SECOND = (f"relax.TupleGetItem(y, {index})" for index in (0, 1))
# For each model: a fault that becomes known, a worse fault, and the expected message.
HIDING = {
    "nan": ("R.multiply(y, c([1.5] + [1] * 7))", "R.multiply(y, c(np.nan))", "now has NaN"),
    "shape": ("R.expand_dims(y, 0)", "R.sum(y)", "now has the shape [], not [1,8]"),
    "rows": ("R.multiply(y, c([1.001] + [1] * 7))", "R.multiply(y, c(np.nan))", "now has NaN"),
    "rows_grow": ("R.multiply(y, c(1.001))", "R.multiply(y, c(2))", "the error of output y grew"),
    "other": (
        f"relax.Tuple([R.expand_dims({FIRST}, 0), {SECOND}])",
        f"relax.Tuple([R.expand_dims({FIRST}, 0), R.multiply({SECOND}, c(np.nan))])",
        "output z is wrong too",
    ),
    "small": (
        f"relax.Tuple([R.negative({FIRST}), R.multiply({SECOND}, c(1.001))])",
        f"relax.Tuple([R.negative({FIRST}), R.multiply({SECOND}, c(0))])",
        "the error of output z grew",
    ),
}


@pytest.mark.integration
def test_a_known_failure_hides_no_worse_one(lab):
    for name, faults in HIDING.items():
        second = (", float[8] z", f"z = Tanh({name})") if "Tuple" in faults[0] else ("", "")
        graph = (
            f"g (float[8] {name}) => (float[8] y{second[0]}) {{ y = Sigmoid({name}) {second[1]} }}"
        )
        unordered = 'comparators = [{ kind = "unordered", outputs = ["y"] }]'
        lab.model(name, graph, unordered if name.startswith("rows") else None)
    lab.settings(planted="by_expression")

    def run(which):
        lab.write("faults.json", json.dumps({name: f[which] for name, f in HIDING.items()}))
        return lab.run_all(levels="planted", jobs=2)

    Expectations(lab.results).update(first := run(0))
    assert {each.status for each in run(0)} == {Status.KNOWN}
    for each in (worse := run(1)):
        assert each.status == Status.DIFFERENT, each.news
        assert HIDING[each.model][2] in each.news, each.news
    assert len(compare_runs(invented.run(*first), invented.run(*worse)).changed) == len(HIDING)


def test_a_known_failure_on_one_input_set_hides_none_on_another(lab):
    lab.with_input_sets([1, -np.inf], [0, 1])
    Expectations(lab.results).update(lab.run_all())
    lab.with_input_sets([1, -np.inf], [0, -np.inf])
    assert lab.run().news == "different failure: output y @ test_data_set_1 is wrong too"


@pytest.mark.parametrize(("targets", "is_known"), [(["llvm"], False), (["llvm", "cuda"], True)])
def test_a_late_failure_is_known_on_a_new_target_only_if_two_others_share_it(
    tmp_path, targets, is_known
):
    def wrong(target, **more):
        made = invented.case(outcome="wrong-values", target=target, target_kind=target, **more)
        return replace(made, tvm_version="0.27.0")

    Expectations(tmp_path).update(map(wrong, targets))
    known = Expectations(tmp_path)
    for seen, wanted in (
        (wrong("opencl"), "known-failure" if is_known else "new-failure"),
        (replace(wrong("opencl"), tvm_version="0.26.0"), "new-failure"),
        (wrong("opencl", message="something else"), "new-failure"),
        (replace(wrong("opencl"), outcome=Outcome.PASS, failure=None), "ok"),
    ):
        assert status_of(seen, known.of_case(seen))[0] == wanted
