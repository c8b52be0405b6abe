"""Sequences of real runs in which a report once said what had not happened, in a browser."""

import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.helpers import invented
from tests.helpers.awkward_models import with_weights
from tests.helpers.browser import charts_of, entries, plotted
from tests.helpers.invented import case, timed
from tests.helpers.models import PRODUCT
from tests.helpers.projects import cli
from tests.report.test_statements import WRONG, crashed, expect_banner, store

ALSO_WRONG = WRONG.replace("2,3", "3,4")
UNSUPPORTED = "g (float[4] x) => (float[4] y) { y = Celu(x) }"
PHONE = {"viewport": {"width": 390, "height": 800}}
LATENCY = {"levels": "own", "suites": ("latency",)}


def night(project, *options):
    project.pytest("suites/", *options)
    return project.last_run()


def is_dated(text, words, run):
    """Whether the date after these words, however precise, is that of the run."""
    date = re.search(rf"{words} (\d[\d :-]+\d)", text)[1]
    return run.started.replace("T", " ").startswith(date)


@pytest.fixture
def one_model(project):
    project.model("m")
    project.settings("opt-levels = [0]")
    return project


@pytest.mark.parametrize("is_fix", [False, True])
def test_a_repeat_on_another_tvm_moves_no_date_and_no_cause(
    open_report, one_model, old_python, is_fix
):
    one_model.model("m", WRONG) if is_fix else None
    night(one_model)
    one_model.model("m") if is_fix else one_model.model("m", WRONG)
    first = night(one_model)
    one_model.model("m", WRONG) if is_fix else one_model.model("m")
    night(one_model, "--model=m", f"--tvm-python={old_python}")
    one_model.model("m") if is_fix else one_model.model("m", WRONG)
    night(one_model)
    (page := open_report()).click(".cell")
    expect(page.locator(".strip span")).to_have_count(3)
    text = page.locator(".since").inner_text()
    assert is_dated(text, "since", first)
    assert is_fix or text.endswith("The model changed. Nothing else did.")
    assert "0.26" not in page.inner_text("#changes")


def test_one_level_that_passes_by_hand_stays_in_its_entry(tmp_path, open_report):
    levels = [crashed(level=level) for level in range(4)]
    store(tmp_path, *(invented.run(*levels, day=day) for day in range(3)))
    store(tmp_path, invented.run(case(level=2), day=3, tvm="0.26.0"), invented.run(*levels, day=4))
    expect(still := entries(open_report(), "Still failing")).to_have_count(1)
    expect(still).to_contain_text("Failing since 2026-01-01")
    expect(still.locator("a")).to_have_count(4)


def test_runs_by_hand_stay_out_of_the_history_of_another_run_by_hand(tmp_path, open_report):
    by_hand = {"command": "pytest --model=m"}
    store(tmp_path, invented.run(crashed()), invented.run(case(), day=1, **by_hand))
    store(tmp_path, invented.run(crashed(), day=2), invented.run(crashed(), day=3, **by_hand))
    expect(entries(open_report(), "Still failing")).to_contain_text("since 2026-01-01")


def test_nights_on_a_checkout_pass_over_a_full_run_on_another(tmp_path, open_report):
    for day, python in enumerate(["=../tvm", " other", " ../tvm"]):
        outcome = case() if day == 1 else crashed()
        store(tmp_path, invented.run(outcome, day=day, command=f"pytest --tvm-python{python}"))
    expect(entries(open_report(), "Still failing")).to_contain_text("since 2026-01-01")


def test_a_project_whose_nights_select_models_keeps_its_history(tmp_path, open_report):
    small = {"command": "pytest --model=small"}
    for day in range(12):
        outcome = crashed() if day > 2 else case()
        more = [case("large")] if day in (0, 8) else []
        store(tmp_path, invented.run(outcome, *more, day=day, **({} if more else small)))
    expect(entries(open_report(), "Still failing")).to_contain_text("since 2026-01-04")


@pytest.mark.parametrize("limit", ['memory-limit = "20M"', "case-timeout = 0.2"])
def test_a_limit_is_a_possible_cause_beside_an_upgrade(lab, open_report, old_python, limit):
    lab.model("m")
    lab.write(
        "pausing.py", "import time\ndef pause(module):\n    time.sleep(0.6)\n    return module"
    )
    lab.settings(slow=["pausing:pause", "LegalizeOps"])
    lab.night(tvm_python=old_python, levels="slow")
    lab.settings(limit, slow=["pausing:pause", "LegalizeOps"])
    lab.night(levels="slow")
    name = limit.split()[0].replace("-", " ")
    expect(broke := entries(open_report(), "Broke")).to_contain_text(
        "Any of these may be the cause"
    )
    expect(broke).to_contain_text(f"the {name} changed")


def test_compiling_does_not_fix_wrong_values(lab, open_report):
    lab.model("m", UNSUPPORTED)
    lab.night(compile_only=True)
    lab.model("m", WRONG)
    lab.night()
    lab.night(compile_only=True)
    expect_banner(page := open_report(), "neutral", "was not checked, since this run only compiled")
    assert "fixed" not in page.inner_text("header")
    expect(entries(page, "Fixed")).to_have_count(0)


def test_a_partial_run_is_partial_from_outside_the_project(open_report, project, tmp_path):
    project.shipped("matmul_of_bias_sum")
    project.settings("opt-levels = [0, 3]")
    night(project)
    for _ in range(2):
        night(project, "-k", "O0")
    page = open_report(
        f"--results={shutil.copytree(project.results, tmp_path / 'copy')}", cwd=tmp_path / "copy"
    )
    expect_banner(page, "neutral", "Partial run")
    expect(page.locator("header")).to_contain_text("not run again: matmul_of_bias_sum-llvm-O3")


def test_another_failure_is_not_a_break(tmp_path, open_report):
    conditions = {"conditions": invented.CONDITIONS}
    store(tmp_path, invented.run(case(**conditions), tvm="0.25.0"))
    store(tmp_path, invented.run(crashed(**conditions), day=1, tvm="0.26.0"))
    store(tmp_path, invented.run(crashed(message="other", **conditions), day=2))
    expect(entry := entries(page := open_report(), "Fails differently")).to_have_count(1)
    expect(entry).to_contain_text("It last passed 2026-01-01. The failure changed with TVM 0.27.0.")
    assert "It broke" not in page.inner_text("#changes")
    expect(page.locator(".headline")).to_have_text("1 failing differently")


@pytest.mark.parametrize("event", ["the baseline is put back", "its build is lost"])
def test_an_unchanged_library_has_a_flat_line(lab, open_report, tmp_path, event):
    lab.model("product", PRODUCT)
    lab.settings("latency.threshold = 0.5\nlatency.budget = 0.5", own="padded_matmul")
    lab.write("terms", "128")
    lab.night(update_baseline=True, **LATENCY)
    committed = [shutil.copytree(lab.results / n, tmp_path / n) for n in ("baselines", "builds")]
    if event == "its build is lost":
        shutil.rmtree(lab.results / "builds")
    lab.write("terms", "1024")
    lab.night(**LATENCY)
    lab.night(update_baseline=True, **LATENCY)
    for folder in committed if event == "the baseline is put back" else ():
        shutil.copytree(folder, lab.results / folder.name, dirs_exist_ok=True)
    lab.night(**LATENCY)
    (page := open_report()).click(".cell")
    traces = plotted(page, "#history-chart")
    heights = sorted(y for name, each in traces.items() if "baseline" not in name for _, y in each)
    assert heights == [0, *[heights[-1]] * 3]
    assert heights[-1] > 1


@pytest.mark.parametrize(
    ("ratios", "steps"),
    [
        ([1] + [3] * 4 + [1] * 3, ["+200% on 2026-01-02", "-67% on 2026-01-06"]),
        ([1] * 30 + [1.5] * 10 + [2.2] * 30, ["+50% on 2026-01-31", "+47% on 2026-02-10"]),
    ],
)
def test_every_lasting_step_is_named(tmp_path, open_report, ratios, steps):
    noise = np.random.default_rng(0).normal(1, 0.001, len(ratios))
    for day, ratio in enumerate(ratios):
        store(tmp_path, invented.run(timed(ratio=float(ratio * noise[day])), day=day))
    (page := open_report()).click(".cell")
    expect(page.locator(".since", has_text="A lasting step")).to_contain_text(steps)


def test_a_baseline_from_a_busy_machine_on_a_phone(tmp_path, open_report):
    drifted = {"baseline_seconds": 132e-6, "drift": 0.26}
    slow = timed(
        "a_model_with_a_long_name", seconds=113e-6, verdict="regressed", ratio=3.25, **drifted
    )
    store(tmp_path, invented.run(slow))
    charts_of(page := open_report(**PHONE))
    row = page.locator("#latency tbody tr")
    expect(row).to_contain_text("34.8 µs in this run (drift: it was 132 µs when recorded)")
    assert row.locator("td").evaluate_all(
        "all => all.every(e => e.getBoundingClientRect().right <= 390)"
    )
    label = page.locator("#against-baseline").evaluate("e => e.layout.yaxis.ticktext[0]")
    assert re.search("[-_]<br>", label)
    page.click(".cell")
    buttons, title = (page.locator(name).bounding_box() for name in (".actions", "#detail-title"))
    assert buttons["y"] + buttons["height"] <= title["y"]


@pytest.mark.parametrize("rows", [1, 4096])
def test_onnxruntimes_rows_fit_its_median_or_are_left_out(open_report, project, rows):
    layers = "a = MatMul(x, w16x16) b = Erf(a) c = MatMul(b, w16x16) d = Sin(c) y = Cos(d)"
    project.model(
        "m", with_weights(f"g (float[{rows},16] x) => (float[{rows},16] y) {{ {layers} }}")
    )
    done = json.loads(project.cli("bench", "m", "--budget=1", "--json").stdout)
    (build,) = done["builds"]
    if theirs := sum(layer["onnxruntime_seconds"] or 0 for layer in build["layers"]):
        assert theirs == pytest.approx(build["onnxruntime_seconds"], rel=0.01)
    else:
        assert "of the gap" not in build["conclusion"]
        assert "too short for its profiler" in " ".join(done["not_measured"])
    expect_banner(open_report(done["run"]), "neutral", build["conclusion"])


def test_a_replaced_model_has_its_own_date(lab, open_report):
    lab.model("m", WRONG)
    lab.night()
    lab.model("m", ALSO_WRONG)
    second = lab.night()
    expect(entries(open_report(), "Fails differently")).to_contain_text("The model changed.")
    lab.night()
    assert is_dated(
        entries(open_report(), "Still failing").inner_text(), "this model since", second
    )


def test_a_full_night_stays_full_when_the_project_grows(open_report, one_model):
    night(one_model)
    one_model.model("added")
    expect_banner(open_report(), "pass", "It covered 1 of 1 case.")
    assert one_model.cli("gate", "--complete").returncode == 1


@pytest.mark.parametrize(
    ("fault", "words"), [("0.001", r"is 0\.001, which"), ("np.nan", "is not finite")]
)
def test_an_error_map_gives_the_size_of_the_error(lab, open_report, fault, words):
    lab.model("m")
    lab.plant(x=f"R.add(y, c({fault}))")
    lab.night(levels="planted")
    (page := open_report()).click(".cell")
    expect(page.locator(".picture")).to_contain_text(re.compile(f"The worst error {words}"))


def test_a_hunt_is_a_stored_run_that_the_gate_passes_over(open_report, one_model):
    last_night = night(one_model)
    one_model.settings('opt-levels = ["picky"]', picky=["planted:refusing_products", "LegalizeOps"])
    done = json.loads(one_model.cli("hunt", "--graphs=4", "--seed=1", "--json").stdout)
    expect_banner(page := open_report(), "fail", "new defect")
    assert done["run"] in page.inner_text("footer")
    assert "Trouble with the run" not in page.inner_text("body")
    assert json.loads(one_model.cli("gate", "--json").stdout)["run"] == last_night.id


@pytest.mark.parametrize(
    ("words", "tone", "conclusion"),
    [
        ("triage m", "fail", "wrong-values"),
        ("assess m --no-timing --out=page.html", "fail", "m is blocked"),
        ("tune right --trials=1", "neutral", "right-llvm-tuned: pass, after"),
    ],
)
def test_a_command_prints_its_run_and_its_page_concludes(
    open_report, one_model, words, tone, conclusion
):
    one_model.model("m", WRONG)
    one_model.model("right", PRODUCT)
    said = one_model.cli(*words.split()).stdout
    page = open_report(re.search(r"^Run (\S+)\. ", said, re.MULTILINE)[1])
    expect_banner(page, tone, conclusion)
    texts = page.locator("header, #changes, #causes, .cell").all_inner_texts()
    assert not re.search("known|tested nothing", " ".join(texts))
    assert (one_model.root / "page.html").is_file() == ("--out" in words)


def test_accepted_passes_are_listed_and_a_bad_input_is_not_forgotten(tmp_path, open_report):
    bad = case("bad", outcome="bad-input", status="error")
    store(tmp_path, invented.run(bad, *(case(level=level) for level in range(4))))
    store(tmp_path, invented.run(*(case(level=n, accepted=True) for n in range(4)), day=1))
    expect(entries(page := open_report(), "Accepted").locator("a")).to_have_count(4)
    expect(page.locator("header")).to_contain_text("was not run again: bad-llvm-O0")


def test_runs_in_one_minute_have_their_seconds(tmp_path):
    for second, result in ((10, case()), (40, crashed())):
        when = {"id": f"20260101-0856{second}-0000000", "started": f"2026-01-01T08:56:{second}Z"}
        store(tmp_path, invented.run(result, **when))
    assert (
        "since 2026-01-01 08:56:40; last passed 2026-01-01 08:56:10"
        in cli(tmp_path, "report").stdout
    )
