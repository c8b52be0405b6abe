"""The shipped `cuda` expectations agree with the outcomes of an H100 under TVM 0.27."""

import csv
import re

from msgspec.structs import replace

from tests.helpers.expectations import result
from tests.helpers.models import DATA, ROOT
from tvm_harness.core.expectation import CaseKey
from tvm_harness.failures.expectations import status_of
from tvm_harness.store.expectations import Expectations

SUITES = ("accuracy", "shapes", "conformance")


def results_of_the_h100():
    with (DATA / "h100/outcomes.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["suite"] in SUITES]
    for row in rows:
        model, level, prepare, sizes = re.fullmatch(
            r"(.*)-cuda-O?(\d|blocked)(?:-(fold|bind))?-?(.*)", row["case"]
        ).groups()
        place = {"suite": row["suite"], "target": "cuda", "target_kind": "cuda", "arch": "sm_90"}
        seen = result(row["outcome"], row["signature"], None, model, level, **place)
        yield replace(seen, prepare=prepare, sizes=sizes.replace("-", ","))


def test_every_outcome_is_expected():
    expectations = Expectations(ROOT / "results")
    judged = [each for each in results_of_the_h100() if each.outcome.is_tested]
    assert len(judged) > 3000
    assert [r.id for r in judged if status_of(r, expectations.of_case(r))[0].fails] == []


def test_an_entry_for_a_case_that_it_ran_is_emulated_only_if_another_one_has_its_outcome():
    expectations = Expectations(ROOT / "results")
    for seen in results_of_the_h100():
        entries = expectations.of_suite(seen.suite).get(CaseKey.of(seen, "cuda"), [])
        assert not entries or any(not each.emulated for each in entries), seen.id
