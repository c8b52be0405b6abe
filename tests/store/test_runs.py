"""Stored runs: old formats, damaged files and concurrent writers."""

import json

import pytest

from tests.helpers import invented
from tests.helpers.invented import case
from tests.helpers.models import DATA
from tests.helpers.projects import cli
from tvm_harness.store.expectations import Expectations
from tvm_harness.store.runs import RunWriter, read_run


@pytest.mark.parametrize("form", ["terminal", "markdown", "json", "csv", "html"])
def test_a_run_of_format_1_still_opens(tmp_path, form):
    answer = cli(tmp_path, "report", DATA / "format-1/run", f"--format={form}")
    assert answer.returncode == 0
    assert "matmul_of_bias_sum" in answer.stdout


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
@pytest.mark.parametrize(("command", "figure"), [("assess", "slower, 8.6×"), ("bench", "GFLOP/s")])
def test_the_times_that_version_0_2_stored_are_still_shown(tmp_path, command, figure, form):
    answer = cli(tmp_path, "report", DATA / f"format-1/{command}", f"--format={form}")
    assert answer.returncode == 0
    assert figure in answer.stdout


def test_a_level_that_version_0_2_timed_keeps_its_interval(tmp_path):
    assert "173 µs to 181 µs" in cli(tmp_path, "report", DATA / "format-1/assess").stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"id": "x', "damaged"), ("<<<<<<< a\n{}", "merge-conflict"), ('{"format": 9}', "newer")],
)
def test_a_run_that_cannot_be_read_is_named(tmp_path, text, cause):
    folder = invented.store(tmp_path / "results", invented.run(case()))
    (folder / "run.json").write_text(text)
    answer = cli(tmp_path, "gate")
    assert answer.returncode == 2
    assert "run.json" in answer.stderr
    assert cause in answer.stderr


def test_a_journal_cut_by_a_kill_keeps_its_whole_results(tmp_path):
    writer = RunWriter(tmp_path, invented.run(complete=False))
    writer.add(case("a"), None)
    with (writer.folder / "cases.jsonl").open("a") as journal:
        journal.write('{"id": "b-ll')
    assert [result.model for result in read_run(writer.folder).cases] == ["a"]


@pytest.mark.integration
def test_two_runs_at_once_lose_nothing(project):
    project.shipped("isinf_one_sign", "lstm_step")
    models = ("isinf_one_sign", "lstm_step")
    runs = [
        project.start("pytest", "suites/", f"--model={m}", "--update-expectations") for m in models
    ]
    assert [run.wait(300) for run in runs] == [0, 0]
    assert len(Expectations(project.results).of_suite("accuracy")) == 8
    stored = [json.loads(path.read_text()) for path in project.results.glob("runs/2*/run.json")]
    assert [len(run["cases"]) for run in stored] == [4, 4]


def test_a_result_that_an_early_release_accepted_counts_as_accepted(tmp_path):
    stored = json.loads((DATA / "format-1/run/run.json").read_text())
    stored["cases"][0]["news"] = "accepted new failure"
    (tmp_path / "run.json").write_text(json.dumps(stored))
    first, *others = read_run(tmp_path).cases
    assert first.accepted
    assert not any(each.accepted for each in others)
