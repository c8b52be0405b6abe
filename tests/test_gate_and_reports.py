import csv
import errno
import io
import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

import invented
from farm import HOST, free_port
from invented import HOSTILE, case, timed
from support import DATA, cli
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.report import markdown, spreadsheet, terminal
from tvm_harness.report.diff import compare_runs
from tvm_harness.report.verdict import decide, exit_code
from tvm_harness.store.expectations import Expectations
from tvm_harness.store.files import write_file
from tvm_harness.store.runs import RunWriter, read_run

DEAD = case("dead", outcome="device-error", status="error")
NEW = case("new", outcome="crash", status="new-failure")


@pytest.mark.parametrize(
    ("cases", "more", "verdict", "reason"),
    [
        ([case(), case("k", outcome="crash", status="known-failure"), timed()], {}, "pass", None),
        ([NEW], {}, "fail", "new_failures"),
        ([case()], {"other_failures": ("suites/test_own.py::test",)}, "fail", "new_failures"),
        ([timed(verdict="regressed", ratio=1.3)], {}, "fail", "regressions"),
        ([case(status="unexpected-pass")], {}, "fail", "stale_expectations"),
        ([timed(verdict="inconclusive")], {}, "fail", "unsettled"),
        ([case(), case("far", outcome="unavailable", status="skipped")], {}, "fail", "not_run"),
        ([case()], {"planned": ("suites/test_accuracy.py::test[x]",)}, "fail", "not_run"),
        ([case()], {"complete": False}, "fail", "not_run"),
        ([case(outcome="no-reference", status="skipped")], {}, "fail", "not_run"),
        ([case(), DEAD], {}, "infrastructure", "infrastructure"),
        ([NEW, DEAD], {}, "fail", "infrastructure"),
    ],
)
def test_the_gates_verdict(cases, more, verdict, reason):
    gate = decide(invented.run(*cases, **more))
    assert gate.verdict == verdict
    assert gate.reasons[reason] if reason else not any(gate.reasons.values())


def test_the_gates_exit_codes(tmp_path):
    assert cli(tmp_path, "gate").returncode == 2
    for day, (result, code) in enumerate([(case(), 0), (NEW, 1), (DEAD, 3)]):
        invented.store(tmp_path / "results", invented.run(result, day=day))
        assert cli(tmp_path, "gate").returncode == code


def test_users_text_stays_text():
    run = invented.run(case(HOSTILE, outcome="crash", status="new-failure", message=HOSTILE))
    assert "\x1b" not in terminal.render(run)
    (row,) = csv.DictReader(io.StringIO(spreadsheet.render(run)))
    assert (row["model"], row["outcome"]) == (f"'{HOSTILE}", "crash")
    table = [line for line in markdown.render(run).splitlines() if line.startswith("| `")]
    assert [(line.count("|"), line.startswith("| `` =<img")) for line in table] == [(3, True)] * 2


def test_markdown_fits_a_comment():
    cases = [
        case(f"m{n}", outcome="crash", status="new-failure", message=f"{n}" * 99)
        for n in range(3000)
    ]
    assert len(markdown.render(invented.run(*cases))) < 65_536


def test_diff_tells_a_changed_failure_from_the_same_one():
    before = invented.run(case("a", outcome="crash"), case("b", outcome="crash"), case("gone"))
    after = invented.run(case("a", outcome="crash"), case("b", outcome="crash", message="other"))
    changes = compare_runs(before, after)
    assert [[c.model for c in kind] for kind in (changes.changed, changes.not_compared)] == [
        ["b"],
        ["gone"],
    ]


@pytest.mark.parametrize("form", ["terminal", "markdown", "json", "csv", "html"])
def test_a_run_of_format_1_still_opens(tmp_path, form):
    answer = cli(tmp_path, "report", DATA / "format-1/run", f"--format={form}")
    assert (answer.returncode, "matmul_of_bias_sum" in answer.stdout) == (0, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"id": "x', "damaged"), ("<<<<<<< a\n{}", "merge-conflict"), ('{"format": 9}', "newer")],
)
def test_a_run_that_cannot_be_read_is_named(tmp_path, text, cause):
    folder = invented.store(tmp_path / "results", invented.run(case()))
    (folder / "run.json").write_text(text)
    answer = cli(tmp_path, "gate")
    assert (answer.returncode, "run.json" in answer.stderr, cause in answer.stderr) == (
        2,
        True,
        True,
    )


def test_a_journal_cut_by_a_kill_keeps_its_whole_results(tmp_path):
    writer = RunWriter(tmp_path, invented.run(complete=False))
    writer.add(case("a"), None)
    with (writer.folder / "cases.jsonl").open("a") as journal:
        journal.write('{"id": "b-ll')
    assert [result.model for result in read_run(writer.folder).cases] == ["a"]


@pytest.mark.parametrize("ending", ["the file grows too large", "a kill"])
def test_a_write_that_cannot_finish_leaves_the_old_file(tmp_path, ending):
    path = tmp_path / "kept.json"
    path.write_text("old")
    stop = {
        "the file grows too large": "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))",
        "a kill": "os.fsync = lambda _: os.kill(os.getpid(), 9)",
    }[ending]
    script = "import os, resource, pathlib; from tvm_harness.store.files import write_file; "
    script += f"{stop}; write_file(pathlib.Path('kept.json'), 'new' * 9000)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode != 0, path.read_text()) == (True, "old")
    assert ending == "a kill" or "cannot write kept.json" in done.stderr


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InfrastructureError, match=r"a\.json: No space left"):
        write_file(tmp_path / "a.json", "{}")
    assert list(tmp_path.iterdir()) == []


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


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ("compiled", "compile-error", "broke"),
        ("compiled", "crash", "broke"),
        ("import-error", "compiled", "fixed"),
        ("compiled", "compiled", "same"),
        ("pass", "compiled", "not_compared"),
        # A build that was not run says nothing of its values.
        ("wrong-values", "compiled", "not_compared"),
        ("compiled", "wrong-values", "not_compared"),
    ],
)
def test_diff_of_runs_that_only_compiled(tmp_path, before, after, kind):
    for day, outcome in enumerate((before, after)):
        seen = case(outcome=outcome)
        if outcome == "wrong-values":
            seen = replace(seen, failure=replace(seen.failure, stage="compare"))
        run = invented.run(seen, day=day, compile_only=outcome == "compiled")
        invented.store(tmp_path / "results", run)
    answer = cli(tmp_path, "diff", "--json")
    assert (len(json.loads(answer.stdout)[kind]), answer.returncode) == (1, int(kind == "broke"))


def test_diff_tells_two_targets_on_one_board_apart():
    def run(outcome):
        named = case(outcome=outcome, device="board", target="llvm-a53", id="a53")
        return invented.run(named, case(device="board", target="llvm-a72"))

    assert [change.id for change in compare_runs(run("pass"), run("crash")).broke] == ["a53"]


@pytest.mark.parametrize("other", ["device-error", "unavailable", "bad-input"])
def test_a_finding_decides_for_check_as_it_does_for_the_gate(other):
    run = invented.run(NEW, case("other", outcome=other, status="error"))
    assert exit_code(run, "command") == exit_code(run, "gate") == 1


def test_check_and_the_gate_agree_on_a_new_failure_beside_a_dead_device(project):
    project.shipped("isinf_one_sign")
    project.settings(f'devices.gone.tracker = "{HOST}:{free_port()}"')
    answer = project.cli("check", "*", "--device=local,gone", "--opt-level=0", "--json")
    outcomes = [case["outcome"] for case in json.loads(answer.stdout)["cases"]]
    assert outcomes == ["wrong-values", "device-error"]
    assert answer.returncode == project.cli("gate").returncode == 1
