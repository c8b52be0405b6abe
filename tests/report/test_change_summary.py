"""What changed and since when, in the browser and in every other format."""

import csv
import io
import json
import shutil
from importlib.metadata import version

import pytest
from playwright.sync_api import expect

from tests.helpers import invented
from tests.helpers.browser import entries, plotted, said
from tests.helpers.invented import case, timed
from tests.helpers.models import DATA, PRODUCT
from tvm_harness.cli import main

LATENCY = {"levels": "own", "suites": ("latency",)}


def with_terms(lab, terms):
    lab.model("product", PRODUCT)
    lab.settings("latency.threshold = 0.5\nlatency.budget = 5", own="padded_matmul")
    lab.write("terms", str(terms))


@pytest.mark.slow
def test_a_slowdown_is_red_from_its_first_night_and_a_new_baseline_hides_none(lab, open_report):
    with_terms(lab, 128)
    lab.night(update_baseline=True, **LATENCY)
    with_terms(lab, 1024)
    first = lab.night(**LATENCY)
    lab.night(**LATENCY)
    page = open_report()
    expect(entries(page, "Still failing")).to_contain_text(f"Failing since {first.started[:10]}")
    page.click(".cell")
    expect(page.locator(".strip span")).to_have_class(["ok", "bad", "bad"])
    expect(page.locator(".since").last).to_contain_text("A lasting step of +")
    chart = plotted(page, "#history-chart")
    assert "new baseline" not in chart
    assert min(y for _, y in chart["failed the gate"]) > 1

    with_terms(lab, 128)
    lab.night(update_baseline=True, **LATENCY)
    with_terms(lab, 1024)
    lab.night(update_baseline=True, **LATENCY)
    lab.night(**LATENCY)
    page = open_report()
    page.click(".cell")
    chart = plotted(page, "#history-chart")
    assert [y > 1 for _, y in chart["timed in pairs"]] == [False, False, True, True]
    assert len(chart["new baseline"]) == 2


@pytest.mark.skipif(version("apache-tvm").startswith("0.26"), reason="the old TVM")
def test_an_upgrade_what_it_fixed_and_what_still_fails(lab, open_report, old_python, capsys):
    lab.shipped("prelu_per_channel", "lstm_step")
    both = {"levels": "0,1", "suites": ("accuracy", "shapes")}
    first = lab.night(tvm_python=old_python, **both)
    lab.night(**both)
    page = open_report()
    expect(page.locator("#changes")).to_contain_text("tvm 0.26.0 → 0.27")
    expect(entries(page, "Fixed").locator("a")).to_have_count(4)
    expect(entries(page, "Fixed")).to_contain_text("Unsupported PRelu slope shape")
    expect(entries(page, "Still failing")).to_contain_text(f"Failing since {first.started[:10]}")
    for form in ("terminal", "markdown"):
        text = said(capsys, form).partition("What changed")[2]
        assert all(
            part in text
            for part in ("tvm 0.26.0 → 0.27", "Fixed", "Still failing", "Failing since")
        )

    lab.night(tvm_python=old_python, **both)
    page = open_report()
    entries(page, "Broke").locator("a").last.click()
    expect(page.locator("#detail-title")).to_contain_text("in the shapes suite")
    expect(page.locator(".since")).to_contain_text("on TVM 0.27.0.post1. It broke with TVM 0.26.0.")


@pytest.mark.parametrize("verdict", ["no-baseline", "inconclusive"])
def test_the_cells_behind_a_fail_stand_out(lab, open_report, capsys, verdict):
    if verdict == "no-baseline":
        with_terms(lab, 128)
        lab.night(levels="own", suites=("accuracy", "latency"))
    else:
        invented.store(lab.results, invented.run(case(), timed(verdict=verdict)))
    page = open_report()
    expect(page.locator("header")).to_contain_text("2 cases: 1 unsettled timing, 1 passed")
    page.select_option("#status", "bad")
    expect(page.locator(".cell.bad")).to_contain_text(verdict)
    assert verdict.upper() in said(capsys, "terminal")
    rows = csv.DictReader(io.StringIO(said(capsys, "csv")))
    assert [row["fails_gate"] for row in rows] == ["False", "True"]


@pytest.mark.parametrize(
    ("option", "did", "cell"),
    [
        ("update_baseline", "recorded 1 baseline", "(recorded)"),
        ("update_expectations", "accepted 1 outcome", "(accepted)"),
        ("compile_only", "only compiled 1 case", "compiled"),
    ],
)
def test_a_run_that_did_not_judge_says_what_it_did(lab, open_report, capsys, option, did, cell):
    lab.shipped("lstm_step") if option == "update_expectations" else lab.model("relu")
    lab.night(suites=("latency" if option == "update_baseline" else "accuracy",), **{option: True})
    page = open_report()
    expect(page.locator("#changes")).to_contain_text(f"This run {did}.")
    expect(page.locator(".cell")).to_contain_text(cell)
    assert all(did in said(capsys, form).lower() for form in ("terminal", "markdown", "json"))


def test_a_night_of_shards_is_one_mark(lab, open_report):
    lab.model("a")
    lab.model("b")
    for is_merged in (True, False, True):
        for shard in ("1/2", "2/2"):
            last = lab.night(shard=shard)
        assert not is_merged or main(["merge"]) == 0
    for runs in ((), (last.id,)):
        page = open_report(*runs)
        page.locator(".cell").first.click()
        expect(page.locator(".strip span")).to_have_count(3)


def test_an_old_run_among_many_has_its_own_history(tmp_path, open_report):
    for day in range(450):
        invented.store(tmp_path / "results", invented.run(timed(), day=day))
    page = open_report(invented.run(day=19).id)
    page.click(".cell")
    expect(page.locator(".strip span")).to_have_count(20)
    assert list(plotted(page, "#history-chart")) == ["timed in pairs"]


def test_a_busy_machine_is_no_step_and_creep_is_found(tmp_path, open_report):
    for day in range(12):
        old = {"baseline": invented.run(day=day - 1).id, "verdict": "recorded"}
        busy = timed("busy", seconds=0.001 * (1 + (day > 5)), ratio=1.0 + 0.002 * (day % 2))
        creeping = timed("creeping", ratio=1.015 if day else None, **old)
        stepping = timed("stepping", ratio=1.04 if day >= 7 else 1.0)
        invented.store(tmp_path / "results", invented.run(busy, creeping, stepping, day=day))
    page = open_report()
    expect(entries(page, "Slow creep")).to_contain_text("creeping-llvm-O0")
    expect(entries(page, "Slow creep")).to_contain_text("since 2026-01-0")
    for name, words in (("busy", []), ("stepping", ["A lasting step of +4% on 2026-01-08."])):
        page.goto(f"{page.url.partition('#')[0]}#case=latency/{name}-llvm-O0")
        expect(page.locator("#detail-title")).to_contain_text(name)
        assert max(y for _, y in plotted(page, "#history-chart")["timed in pairs"]) < 0.041
        expect(page.locator(".since")).to_have_text(words)


@pytest.mark.parametrize("stored", ["format-1", "format-1, only digests", "format-2"])
def test_stored_histories_still_show(tmp_path, open_report, stored):
    runs = shutil.copytree(DATA / "format-1/history", tmp_path / "results/runs")
    if stored == "format-2":
        shutil.copytree(DATA / "format-2/history", runs, dirs_exist_ok=True)
    for path in sorted(runs.glob("*/run.json"))[:-1] * (stored != "format-1"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"cases": []}))
    page = open_report()
    page.click(".cell.bad")
    expect(page.locator(".since").first).to_contain_text("last passed")
    is_judged = "only" not in stored
    expect(page.locator(".strip span")).to_have_class(["ok", "bad" if is_judged else "ok", "bad"])
