"""The HTML report in a real browser: its links, cells, charts and layout."""

import itertools
import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tests.helpers import invented
from tests.helpers.browser import charts_of, plotted
from tests.helpers.farm import HOST, free_port
from tests.helpers.invented import HOSTILE, case, timed
from tests.helpers.models import PRODUCT
from tests.helpers.projects import cli
from tests.helpers.tools import needs_nvcc
from tvm_harness.core.record import to_json

PHONE = {"viewport": {"width": 390, "height": 800}}


def a_bad_night(results):
    for day in range(5):
        tvm, baseline = ("0.26.0", "first") if day < 3 else ("0.27.0", "second")
        invented.store(
            results, invented.run(case("net"), timed("net", baseline=baseline), day=day, tvm=tvm)
        )
    broken = case(
        HOSTILE, 3, "crash", "new-failure", HOSTILE, log="runs/x.log", repeat="pytest --again"
    )
    slower = timed("net", seconds=0.0013, verdict="regressed", ratio=1.3, baseline="second")
    folder = invented.store(
        results, invented.run(case("net"), broken, slower, timed(HOSTILE), day=5)
    )
    (folder / "x.log").write_text(f"last words {HOSTILE}")


def test_the_verdict_the_matrix_and_a_cell(tmp_path, open_report):
    a_bad_night(tmp_path / "results")
    page = open_report()
    expect(page.locator("h1")).to_have_text("Fail")
    expect(page.locator("#changes")).to_contain_text("+30.0%")
    expect(page.locator(".cell")).to_have_count(4)
    page.fill("#search", "crash")
    expect(page.locator(".cell")).to_have_count(1)
    page.click(".cell")
    for text in ("pytest --again", "last words =<img src=x"):
        expect(page.locator("dialog")).to_contain_text(text)
    page.keyboard.press("Escape")
    page.locator("#latency").scroll_into_view_if_needed()
    expect(page.locator("#against-baseline .errorbar")).to_have_count(2)
    expect(page.locator("#by-level")).to_contain_text("onnxruntime")
    assert page.evaluate("window.owned") is None


def test_history_marks_upgrades_and_baselines(tmp_path, open_report):
    a_bad_night(tmp_path / "results")
    page = open_report()
    page.click(".cell:has-text('regressed')")
    expect(page.locator(".strip span")).to_have_count(6)
    for mark in ("TVM 0.27.0", "new baseline"):
        expect(page.locator("#history-chart")).to_contain_text(mark)


def test_dark_at_phone_width(tmp_path, open_report):
    a_bad_night(tmp_path / "results")
    page = open_report(color_scheme="dark", viewport={"width": 360, "height": 700})
    page.locator("#latency").scroll_into_view_if_needed()
    expect(page.locator("#by-level svg").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 26)")


def test_a_large_run_draws_only_a_page_of_rows(tmp_path, open_report):
    cases = [case(f"m{n // 4}", n % 4) for n in range(10_000)]
    invented.store(tmp_path / "results", invented.run(*cases))
    page = open_report()
    expect(page.locator(".cell")).to_have_count(240)
    page.fill("#search", "m2499")
    expect(page.locator(".cell")).to_have_count(4)


def test_every_view_has_an_address(tmp_path, open_report):
    a_bad_night(tmp_path / "results")
    page = open_report()
    page.locator("#search").press_sequentially("net")
    page.select_option("#suite", "latency")
    page.select_option("#status", "bad")
    page.click(".cell")
    assert page.url.endswith("#search=net&suite=latency&status=bad&case=latency/net-llvm-O0")
    pasted = page.context.new_page()
    pasted.goto(page.url)
    page.reload()
    for each in (pasted, page):
        expect(each.locator("#detail-title")).to_have_text("net-llvm-O0 in the latency suite")
        expect(each.locator("#search")).to_have_value("net")
        expect(each.locator(".cell")).to_have_count(1)
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    for _ in range(3):
        page.go_back()
    expect(page.locator(".cell")).to_have_count(4)
    page.goto(page.url + "#case=accuracy/gone")
    expect(page.locator("#changes")).to_contain_text("This run has no case accuracy/gone.")


def test_the_failures_are_a_few_keys_away_and_open_their_cells(tmp_path, open_report):
    a_bad_night(tmp_path / "results")
    page = open_report()
    for _ in range(page.locator("nav a").count() + 1):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#detail-title")).to_contain_text("net-llvm-O0")
    page.keyboard.press("Escape")
    page.click("#changes a:has-text('onerror')")
    page.reload()
    expect(page.locator("#detail-title")).to_contain_text("onerror")
    page.keyboard.press("Escape")
    page.click("nav a:text('Latency')")
    expect(page.locator("#latency h2")).to_be_in_viewport()


def test_commands_are_labelled_and_copied_and_the_backdrop_closes(tmp_path, open_report):
    a_bad_night(tmp_path / "results")
    page = open_report(permissions=["clipboard-read", "clipboard-write"])
    for x, y in ((3, 300), (1275, 300), (600, 3), (600, 717)):
        page.click(".cell:has-text('crash')")
        expect(page.locator(".command")).to_have_text("Repeatpytest --againCopy")
        page.get_by_role("button", name="Copy: Repeat").click()
        expect(page.locator(".command button")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == "pytest --again"
        page.mouse.click(x, y)
        expect(page.locator("dialog")).to_be_hidden()


def test_nothing_is_shown_by_colour_alone_and_messages_are_searched(tmp_path, open_report):
    cases = [
        case("a", outcome="crash", status="new-failure", message="a needle"),
        case("b", outcome="crash", status="known-failure"),
    ]
    planned = tuple(f"test_{number}" for number in range(30))
    invented.store(tmp_path / "results", invented.run(*cases, planned=planned, complete=False))
    page = open_report()
    expect(page.locator(".cell")).to_have_text(["✗ crash (new)", "! crash (known)"])
    expect(page.locator(".legend")).to_contain_text("✗ fails the gate")
    expect(page.get_by_text("stopped before its end")).to_be_visible()
    page.fill("#search", "needle")
    expect(page.locator(".cell")).to_have_text(["✗ crash (new)"])


def test_the_one_regression_is_drawn_among_many_gains(tmp_path, open_report):
    gains = [timed(f"m{n}", verdict="improved", ratio=0.5) for n in range(40)]
    slower = timed("slower", verdict="regressed", ratio=1.1)
    invented.store(tmp_path / "results", invented.run(*gains, slower))
    charts_of(page := open_report())
    ((place, row),) = plotted(page, "#against-baseline")["regressed"]
    assert (place > 0, row) == (True, 0)
    for cut in ("30 of 41 cases are shown", "The slowest 30 of 41 models"):
        expect(page.locator("#latency")).to_contain_text(cut)


def test_ticks_units_factors_and_a_regression_by_size(tmp_path, open_report):
    growth = ("the library grew from 1.0 MiB to 2.0 MiB",)
    cases = [
        timed("a", seconds=0.0007, onnxruntime_seconds=None),
        timed("b", seconds=0.0013, verdict="regressed", growth=growth, onnxruntime_seconds=None),
    ]
    invented.store(tmp_path / "results", invented.run(*cases))
    charts_of(page := open_report())
    ticks = page.locator("#by-level .xtick").all_text_contents()
    assert ticks == ["600 µs", "800 µs", "1 ms", "1.2 ms", "1.5 ms"]
    assert "regressed in size or kernels" in plotted(page, "#against-baseline")
    expect(page.locator("#latency tbody tr").first).to_contain_text("regressed: the library grew")
    behind = timed(seconds=0.29, onnxruntime_seconds=0.001)
    invented.store(tmp_path / "results", invented.run(behind, day=1))
    expect(open_report().locator("#latency tbody").get_by_text("290×", exact=True)).to_have_count(1)


def test_a_phone_shows_the_failing_cells_and_room_for_a_chart(lab, open_report):
    lab.shipped("matmul_of_row_sum")
    lab.model("a_very_long_name_" * 5, PRODUCT)
    lab.settings("latency.budget = 0.1")
    lab.night(levels="0,1,2,3", suites=("accuracy", "latency"), jobs=2, update_baseline=True)
    page = open_report(**PHONE)
    page.select_option("#suite", "accuracy")
    page.select_option("#status", "bad")
    expect(page.locator(".cell")).to_have_text(["✗ wrong-values (new)"])
    page.locator("#matrix").scroll_into_view_if_needed()
    expect(page.locator(".cell")).to_be_in_viewport(ratio=1)
    charts_of(page)
    assert page.locator("#by-level .nsewdrag").bounding_box()["width"] > 180
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_charts_follow_the_theme_and_are_printed(tmp_path, open_report):
    cases = [each for n in range(60) for each in (case(f"m{n}"), timed(f"m{n}"))]
    invented.store(tmp_path / "results", invented.run(*cases))
    page = open_report(color_scheme="light")
    expect(page.locator("#latency[data-ready]")).to_be_attached()
    expect(page.locator("#by-level svg")).to_have_count(0)
    page.pdf()
    label = page.locator("#by-level .ytick text").first
    expect(label).to_have_css("fill", "rgb(28, 33, 40)")
    page.emulate_media(color_scheme="dark")
    expect(label).to_have_css("fill", "rgb(228, 233, 239)")


def test_a_new_tvm_each_night_overprints_nothing(tmp_path, open_report):
    for day in range(30):
        how = {"verdict": "regressed", "ratio": 1.2} if day >= 20 else {}
        invented.store(
            tmp_path / "results", invented.run(timed(**how), day=day, tvm=f"0.28.dev{day}")
        )
    page = open_report()
    page.click(".cell")
    expect(page.locator(".since").first).to_contain_text("from 0.28.dev19 to 0.28.dev20.")
    assert len(plotted(page, "#history-chart")["another TVM"]) == 29
    texts = page.locator("#history-chart text").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().toJSON()).filter(box => box.width)"
    )
    for a, b in itertools.combinations(texts, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        assert min(across, min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])) <= 0


def test_a_device_error_has_its_advice_and_a_long_log_its_path(lab, open_report):
    lab.shipped("isinf_one_sign")
    lab.settings(f'devices.gone.tracker = "{HOST}:{free_port()}"')
    wrong, dead = lab.night(device=["local,gone"]).cases
    (lab.root / wrong.log).write_text("first words\n" + "x" * 20_000 + "\nlast words")
    page = open_report()
    page.click(".cell:has-text('device-error')")
    expect(page.locator("dialog")).to_contain_text(f"Try: {dead.failure.hint}")
    page.keyboard.press("Escape")
    page.click(".cell:has-text('wrong-values')")
    for text in ("first words", f"all are in {wrong.log}", "last words"):
        expect(page.locator(".log")).to_contain_text(text)
    expect(page.locator("dl")).to_contain_text(re.compile(r"1 kernel, .*Log file"))


def test_a_wrong_answer_can_be_seen(lab, open_report):
    lab.model("m", "g (float[1,3,200,100] x) => (float[1,3,200,100] y) { y = Neg(x) }")
    corner = "np.pad(np.ones((1, 1, 7, 4)), [(0, 0), (1, 1), (0, 193), (96, 0)])"
    lab.plant(x=f"R.add(y, c({corner}))")
    (result,) = lab.night(levels="planted").cases
    assert (
        len(to_json(result))
        - len(to_json(replace(result, failure=replace(result.failure, pictures=()))))
        < 1500
    )
    page = open_report()
    page.click(".cell")
    expect(page.locator(".axis p")).to_have_text(
        [
            "Axis 1: wrong at 1, of 3",
            "Axis 2: wrong within 0 to 9, of 200",
            "Axis 3: wrong within 96 to 99, of 100",
        ]
    )
    patches = page.locator(".map span").evaluate_all("all => all.map(e => e.className)")
    assert [place for place, name in enumerate(patches) if name] == [24]


@pytest.mark.slow
def test_what_assess_and_upgrade_add(lab, open_report, old_python):
    lab.shipped("prelu_per_channel")
    lab.settings("latency.budget = 0.1")
    cli(lab.root, "assess", "prelu_per_channel", "--opt-level=0")
    page = open_report()
    expect(page.locator(".headline")).to_contain_text("prelu_per_channel is ready on native")
    expect(page.locator("#changes")).to_contain_text("Slowest layers")
    cli(lab.root, "upgrade", "--from=python", f"--to={old_python}", "--opt-level=0")
    page = open_report()
    expect(page.locator(".headline")).to_contain_text("is unsafe: 1 broke")
    expect(page.locator("#changes")).to_contain_text("IR differs")
    page.click("#changes a")
    expect(page.locator("dialog")).to_contain_text("it passes under TVM 0.27")


@needs_nvcc
def test_what_the_emulated_gpu_adds(lab, open_report):
    lab.shipped("gemv_writes_past_end")
    (result,) = lab.night(levels="2", device=["emulated-cuda"]).cases
    page = open_report()
    expect(page.locator("header")).to_contain_text("All of them ran on the emulated GPU")
    page.click(".cell")
    for text in ("run on the CPU", [*result.explanation, *result.warnings][0]):
        expect(page.locator("dialog")).to_contain_text(text)
