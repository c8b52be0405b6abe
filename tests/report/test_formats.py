"""The terminal, Markdown and CSV reports."""

import csv
import io

from tests.helpers import invented
from tests.helpers.invented import HOSTILE, case
from tests.helpers.projects import cli
from tvm_harness.core.assessment import Assessment, Blocker, LevelTrial
from tvm_harness.core.result import BuildInfo, Outcome
from tvm_harness.report import markdown, spreadsheet, terminal


def test_users_text_stays_text():
    run = invented.run(case(HOSTILE, outcome="crash", status="new-failure", message=HOSTILE))
    assert "\x1b" not in terminal.render(run)
    (row,) = csv.DictReader(io.StringIO(spreadsheet.render(run)))
    assert row["model"] == f"'{HOSTILE}"
    assert row["outcome"] == "crash"
    table = [line for line in markdown.render(run).splitlines() if line.startswith("| `")]
    assert [(line.count("|"), line.startswith("| `` =<img")) for line in table] == [(3, True)] * 2


def test_markdown_fits_a_comment():
    cases = [
        case(f"m{n}", outcome="crash", status="new-failure", message=f"{n}" * 99)
        for n in range(3000)
    ]
    assert len(markdown.render(invented.run(*cases))) < 65_536


def test_a_long_table_starts_with_the_networks_that_pass():
    def built(model, kernels):
        return case(model, build=BuildInfo("program", kernels, (), 1.0, 1, 1))

    tiny = [built(f"tiny{number}", 2) for number in range(50)]
    known = case("broken", outcome="crash", status="known-failure")
    lines = terminal.render(invented.run(known, built("resnet", 80), *tiny)).splitlines()
    assert [line.split()[0] for line in lines[2:4]] == ["resnet", "broken"]
    assert lines[4] == "and 50 more models without a new result"


def test_a_message_that_looks_like_a_table_stays_text(tmp_path):
    """The page takes its tables from the stored run."""
    message = "a  b\n--  --\n1  2"
    blockers = (Blocker("", "", Outcome.CRASH, f"it says\n\n{message}"),)
    levels = (LevelTrial(opt_level=HOSTILE, outcome=Outcome.PASS, kernels=3),)
    about = {"name": "m", "target": "llvm", "device": "local"}
    found = Assessment(verdict="blocked", blockers=blockers, levels=levels, **about)
    invented.store(tmp_path / "results", invented.run(assessments=(found,)))
    page = cli(tmp_path, "report", "--format=html").stdout
    assert "<th>level</th><th>kernels</th>" in page
    assert "<th>a</th>" not in page
    assert "<img src=x" not in page
