"""The terminal, Markdown and CSV reports."""

import csv
import io

from tests.helpers import invented
from tests.helpers.invented import HOSTILE, case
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
