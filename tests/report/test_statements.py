"""The page says only what happened."""

import json
import re
from datetime import timedelta

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tests.helpers import invented
from tests.helpers.browser import charts_of, entries, plotted, said
from tests.helpers.invented import case, timed
from tests.helpers.models import SIGMOID
from tests.helpers.projects import cli
from tvm_harness.core.layers import LayerChange
from tvm_harness.core.measurement import Ratio

WRONG = """g (float[2,3] x) => (float[2,3] y) { y = ReduceL1<noop_with_empty_axes = 1>(x) }"""


def crashed(model="m", status="new-failure", **more):
    return case(model, outcome="crash", status=status, **more)


def store(folder, *runs):
    for run in runs:
        invented.store(folder / "results", run)


def expect_banner(page, tone, text):
    expect(page.locator("header")).to_have_class(f"verdict {tone}")
    expect(page.locator("header")).to_contain_text(text)


def test_one_model_after_a_red_night_is_no_pass(open_report, project):
    project.model("relu")
    project.shipped("lstm_step")
    project.settings("opt-levels = [0]")
    project.pytest("suites/")
    project.pytest("suites/", "--model=relu")
    page = open_report()
    expect_banner(page, "neutral", "It covered 1 of 2 cases.")
    expect(page.locator("header")).to_contain_text("was not run again: lstm_step-llvm-O0")
    assert "1 of 2 cases" in project.cli("gate").stdout
    assert "✅" not in project.cli("report", "--format=markdown").stdout
    (project.root / "models/lstm_step.onnxtxt").unlink()
    expect_banner(open_report(), "pass", "It covered 1 of 1 case.")
    project.write("suites/test_broken.py", "import absent")
    expect_banner(open_report(), "neutral", "could not be listed")


def test_a_run_by_hand_between_two_nights_changes_nothing(tmp_path, open_report):
    others = [case(f"other{n}") for n in range(2)]
    first = invented.run(crashed("fix"), case("break"), case("same"), *others, tvm="0.26.0")
    by_hand = invented.run(case("fix"), crashed("break"), crashed("same"), day=1)
    store(tmp_path, first, by_hand)
    store(tmp_path, invented.run(case("fix"), crashed("break"), case("same"), *others, day=2))
    page = open_report()
    expect(page.locator("#changes")).to_contain_text("Since the run of 2026-01-01")
    expect(entries(page, "Broke").locator("a")).to_have_text(["break-llvm-O0"])
    expect(entries(page, "Fixed").locator("a")).to_have_text(["fix-llvm-O0"])
    expect(page.locator(".headline")).to_have_text("1 broke; 1 fixed")


def test_a_replaced_model_is_not_blamed_on_an_upgrade(lab, open_report, old_python):
    lab.model("m")
    lab.night(tvm_python=old_python)
    lab.model("m", WRONG)
    lab.night()
    expect(broke := entries(open_report(), "Broke")).to_contain_text("the model changed; TVM")
    expect(broke).not_to_contain_text("It broke with")


@pytest.mark.parametrize("change", ["model", "inputs", "pipeline", "tolerances"])
def test_the_only_change_is_named(lab, capsys, change):
    lab.write("mine.py", "import planted, scale\nsteps = planted.by_expression")
    lab.write("scale.py", "")
    lab.settings('pipelines.mine = "mine:steps"')
    lab.write("faults.json", '{"x": "y"}')
    lab.model("m", SIGMOID)
    lab.night(levels="mine")
    lab.write("faults.json", '{"x": "R.add(y, y)"}')
    file, text = {
        "model": (
            "models/m.onnxtxt",
            (lab.root / "models/m.onnxtxt").read_text().replace("Sigmoid", "Tanh"),
        ),
        "inputs": ("models/m.inputs.json", '{"x": [1, 2, 3, 4]}'),
        "pipeline": ("scale.py", "factor = 2"),
        "tolerances": ("models/m.toml", "outputs.y.tolerance = 1e-3"),
    }[change]
    lab.write(file, text)
    lab.night(levels="mine")
    text = said(capsys, "terminal")
    assert f"The {change} changed. Nothing else did." in text
    assert f"the {change} changed for m" in text


def test_the_headline_counts_fixes_and_known_failures(tmp_path, open_report, capsys):
    store(tmp_path, invented.run(crashed("a", "known-failure"), crashed("b", "known-failure")))
    store(tmp_path, invented.run(case("a"), case("b"), day=1))
    expect(open_report().locator(".headline")).to_have_text("2 fixed")
    store(tmp_path, invented.run(crashed("a", "known-failure"), case("b"), day=2))
    expect(open_report().locator(".headline")).to_have_text("1 broke (known)")
    assert "1 broke (known)" in said(capsys, "markdown").partition("\n")[0]


def test_a_run_that_only_compiles_or_accepts_is_neutral(lab, open_report):
    lab.model("m", WRONG)
    lab.night(compile_only=True)
    expect_banner(page := open_report(), "neutral", "Compile-only run")
    assert page.title().startswith("compile-only")
    expect(page.locator("#causes")).to_have_count(0)
    expect(page.locator("#changes")).to_contain_text("no output was checked")
    lab.night(update_expectations=True)
    expect_banner(page := open_report(), "neutral", "Accepting run")
    expect(entries(page, "Accepted")).to_contain_text("wrong-values")


def test_a_hunt_gives_its_own_conclusion(open_report, project):
    project.model("relu")
    own = "def test_hunt(defect_hunt):\n    defect_hunt(graphs=4, seed=1).assert_ok()\n"
    project.write("suites/test_hunt.py", own)
    project.settings('opt-levels = ["picky"]', picky=["planted:refusing_products", "LegalizeOps"])
    assert project.pytest("suites/test_hunt.py").ret == project.cli("gate").returncode == 1
    page = open_report(viewport={"width": 390, "height": 800})
    expect_banner(page, "fail", "new defect")
    assert not re.search("none ran|No case", page.inner_text("body"))
    assert page.locator("pre").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")


def test_a_busy_night_after_a_slowdown_is_no_second_step(tmp_path, open_report):
    for day, ratio in enumerate([None, (29, 15, 55), (14, 13.9, 14.1), (14, 13.9, 14.1)]):
        first = invented.run().id
        night = timed(verdict="regressed", baseline=first) if day else timed(verdict="recorded")
        measured = replace(night.measurement, ratio=ratio and Ratio(*ratio))
        store(tmp_path, invented.run(replace(night, measurement=measured), day=day))
    (page := open_report()).click(".cell")
    steps = page.locator(".since", has_text="A lasting step")
    expect(steps).to_have_text([re.compile(r"of \+1[34]\d\d% on 2026-01-02")])
    expect(page.locator("#history-chart .legend")).to_contain_text("lasting step")


@pytest.mark.parametrize("outcome", ["compile-error", "device-error"])
def test_a_night_without_a_timing_keeps_the_chart_and_has_its_own_date(
    tmp_path, open_report, outcome
):
    slow = timed(verdict="regressed", ratio=1.5)
    store(tmp_path, invented.run(timed(), tvm="0.25.0"), invented.run(slow, day=1, tvm="0.26.0"))
    failed = case(outcome=outcome, status="new-failure", suite="latency")
    store(tmp_path, invented.run(failed, day=2))
    (page := open_report()).click(".cell")
    assert sum(map(len, plotted(page, "#history-chart").values())) >= 2
    expect(page.locator(".since")).to_contain_text("since 2026-01-03")
    expect(page.locator(".since")).not_to_contain_text("broke with TVM 0.26.0")


def test_a_long_history_has_true_dates_and_says_what_it_does_not_show(tmp_path, open_report):
    for day in range(450):
        store(tmp_path, night := invented.run(case() if day < 20 else crashed(), day=day))
        later = night.start + timedelta(hours=1)
        other = {"id": f"{later:%Y%m%d-%H%M%S}-0000000", "started": later.isoformat()}
        store(tmp_path, invented.run(case("other"), **other))
    (page := open_report(night.id)).click(".cell")
    expect(page.locator(".since")).to_contain_text("since 2026-01-21; last passed 2026-01-20")
    expect(page.locator(".strip span")).to_have_count(400)
    expect(page.locator("dialog")).to_contain_text("Older runs are not shown (50)")


def test_a_slowdown_comes_before_a_growth_and_leads_to_its_layers(tmp_path, open_report):
    layer = LayerChange(nodes=("conv1",), operators=("Conv",), before=0.001, after=0.014)
    more = {"growth": ("the library grew",), "layers": (layer,), "baseline_seconds": 0.001}
    store(tmp_path, invented.run(timed(seconds=0.014, verdict="regressed", ratio=14, **more)))
    charts_of(page := open_report())
    row = page.locator("#latency tbody tr")
    expect(row).to_contain_text("regressed: slower by 1300%; the library grew")
    expect(row.locator("td")).to_contain_text(["14 ms", "1 ms", "3.5 ms"])
    assert list(plotted(page, "#against-baseline")) == ["regressed"]
    expect(page.locator("#grown")).to_contain_text("conv1")


def test_a_shard_is_named_by_an_id_that_report_accepts(lab, open_report):
    lab.model("a")
    lab.model("b")
    for shard in ("1/2", "2/2"):
        lab.night(shard=shard)
        texts = (cli(lab.root, "gate").stdout, open_report().inner_text("footer"))
        for text in texts:
            assert (names := re.findall(r"\d{8}-\d{6}-\w{7}", text))
            assert all(cli(lab.root, "report", name).returncode == 0 for name in names)


def test_an_upgrade_is_told_in_its_own_terms(open_report, project, old_python):
    project.model("m", "g (float[32,16] x) => (float[32,16] y) { y = Erf(x) }")
    project.settings("latency.threshold = 1.5", own=["slow_passes:new_repeat_erf"])
    done = project.cli("upgrade", f"--from={old_python}", "--opt-level=own", "--json")
    page = open_report(json.loads(done.stdout)["run"])
    expect_banner(page, "fail", "is unsafe: 1 slower")
    expect(page.locator("#latency thead")).not_to_contain_text("onnxruntime")
    page.click(".cell")
    expect(page.locator(".command code")).to_contain_text("tvm-harness upgrade m --from=")
    assert (
        "baseline"
        not in page.inner_text("body") + project.cli("report", "--format=markdown").stdout
    )


def test_an_assessment_at_two_sizes_is_ready(open_report, project):
    project.model("m", "g (float[N] x) => (float[N] y) { y = Relu(x) }")
    project.cli("assess", "m", "--sizes=N=2", "--sizes=N=5", "--opt-level=0", "--no-timing")
    expect_banner(page := open_report(), "pass", "is ready")
    expect(page.locator("h1")).to_have_text("Ready")
    assert "Nothing new" not in project.cli("report", "--format=markdown").stdout
