"""Commands run several cases at once."""

import json

import pytest

from tests.helpers.models import PRODUCT
from tvm_harness.suites.latency import check
from tvm_harness.workers.threads import as_finished

MEETING = """
import os, pathlib, time

def wait_for_another(module):
    here = pathlib.Path(__file__).parent
    (here / f"arrived-{os.getpid()}").touch()
    deadline = time.monotonic() + float((here / "patience").read_text())
    while len(list(here.glob("arrived-*"))) < 2:
        if time.monotonic() > deadline:
            (here / f"arrived-{os.getpid()}").unlink()
            raise RuntimeError("no other build came")
        time.sleep(0.02)
    return module
"""


def stored(answer):
    """The results without what depends on timing, or on which case came first."""
    cases = json.loads(answer.stdout)["cases"]
    programs = {case["id"]: (case.pop("build") or {}).get("program") for case in cases}
    return [{**case, "seconds": 0, "log": None} for case in cases], programs


@pytest.mark.parametrize(
    ("jobs", "patience", "outcome"), [(2, 120, "pass"), (1, 0.5, "compile-error")]
)
def test_jobs_is_how_many_cases_run_at_once(project, jobs, patience, outcome):
    project.write("meeting.py", MEETING)
    project.write("patience", str(patience))
    project.settings(meet=["meeting:wait_for_another"])
    models = [project.model("a"), project.model("b", PRODUCT)]
    answer = project.cli("check", *models, "--opt-level=meet", f"--jobs={jobs}", "--json")
    assert [case["outcome"] for case in json.loads(answer.stdout)["cases"]] == [outcome] * 2


@pytest.mark.integration
def test_results_and_their_order_do_not_depend_on_jobs(project):
    project.shipped("matmul_of_bias_sum", "dyn_resize", "lstm_step", "bare_conv")
    one, many = (project.cli("check", "*", "--no-cache", "--json", f"--jobs={n}") for n in (1, 5))
    assert one.returncode == many.returncode
    assert stored(one) == stored(many)


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "many"])
def test_a_count_of_jobs_that_makes_no_sense(project, value):
    answer = project.cli("check", project.model("relu"), f"--jobs={value}")
    assert answer.returncode == 2
    assert "--jobs" in answer.stderr


def test_no_other_thread_builds_during_timing(lab, monkeypatch):
    busy, overlaps = [], []

    def watched(function, kind):
        def call(*arguments):
            busy.append(kind)
            overlaps.append(sorted(busy))
            try:
                return function(*arguments)
            finally:
                busy.remove(kind)

        return call

    monkeypatch.setattr(check, "observe", watched(check.observe, "build"))
    monkeypatch.setattr(
        check, "compare_with_baseline", watched(check.compare_with_baseline, "time")
    )
    lab.model("product", PRODUCT)
    results = lab.run_all(levels="0,1,2,3", suite="latency", jobs=3)
    assert [result.measurement.verdict for result in results] == ["no-baseline"] * 4
    assert [seen for seen in overlaps if "time" in seen] == [["time"]] * 4
    assert ["build", "build"] in overlaps


@pytest.mark.parametrize("jobs", [4, 8])
def test_threads_share_one_loopback_server_or_two(lab, jobs):
    lab.shipped("bare_conv", "scalar_output")
    results = lab.run_all(levels="0,2", device=["loopback"], jobs=jobs)
    assert [(result.outcome, result.retries) for result in results] == [("pass", ())] * 4


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(as_finished(lambda n: 1 / n, [3, 2, 1, 0], 2))
