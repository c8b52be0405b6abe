"""The page can be read and used."""

import re

from msgspec.structs import replace
from playwright.sync_api import expect

from tests.helpers import invented
from tests.helpers.browser import charts_of, entries, plotted
from tests.helpers.invented import case, timed
from tvm_harness.wire.error_map import AxisErrors, ErrorMap

COMMAND = "pytest suites/test_accuracy.py --model=a_long_name --opt-level=3 --case-timeout=100"
BROKEN = case(outcome="crash", status="new-failure", repeat=COMMAND, shrink="tvm-harness triage m")


def page_of(tmp_path, open_report, *nights, **settings):
    for day, cases in enumerate(nights):
        invented.store(tmp_path / "results", invented.run(*cases, day=day))
    return open_report(**settings)


def centres(locator):
    return locator.evaluate_all(
        "all => all.map(e => e.getBoundingClientRect()).map(b => b.x + b.width / 2)"
    )


def test_a_small_slowdown_shows_beside_a_huge_one_and_has_its_numbers(tmp_path, open_report):
    cases = [
        timed("huge", verdict="regressed", ratio=14, threshold=0.2),
        timed("small", verdict="regressed", ratio=1.07, seconds=0.00107, baseline_seconds=0.001),
        timed("same", threshold=0.01),
    ]
    charts_of(page := page_of(tmp_path, open_report, cases))
    chart = page.locator("#against-baseline")
    huge, small, same = centres(chart.locator(".scatterlayer .point"))
    assert huge > small > same + 50
    ticks = chart.locator(".xtick").all_text_contents()
    assert len(set(ticks)) == len(ticks) >= 5
    assert len({shape["x1"] for shape in chart.evaluate("e => e.layout.shapes")}) == 3
    chart.locator(".scatterlayer .point").nth(1).hover(force=True)
    expect(chart.locator(".hovertext")).to_contain_text("baseline: 1 ms")


def test_charts_are_redrawn_for_a_narrower_window(tmp_path, open_report):
    charts_of(page := page_of(tmp_path, open_report, [timed("a_long_name_" * 5)]))
    page.set_viewport_size({"width": 390, "height": 800})
    for chart in ("#against-baseline", "#by-level"):
        expect(page.locator(f"{chart} svg").first).to_have_attribute("width", "358")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_each_change_of_tvm_is_named(tmp_path, open_report):
    for day, tvm in enumerate(("0.25.0", "0.26.0", "0.27.0")):
        invented.store(tmp_path / "results", invented.run(timed(), day=day, tvm=tvm))
    (page := open_report()).click(".cell")
    assert {"TVM 0.26.0", "TVM 0.27.0"} < set(plotted(page, "#history-chart"))


def test_the_size_of_an_error_is_a_sentence_and_a_tall_map_is_small(lab, open_report):
    lab.model("tall", "g (float[1,1000,2] x) => (float[1,1000,2] y) { y = Neg(x) }")
    lab.plant(x="R.add(y, c(np.nan))")
    lab.night(levels="planted")
    (page := open_report()).click(".cell")
    expect(page.locator(".picture")).to_contain_text("The worst error is not finite.")
    assert page.locator(".map").bounding_box()["height"] <= 260


def test_an_error_is_not_understated(tmp_path, open_report):
    """The ninth digit stands for errors of 100 to 316 times the allowance."""
    picture = ErrorMap((2,), (AxisErrors(1, "90", "a0"),), output="y")
    wrong = case(outcome="wrong-values", status="new-failure")
    wrong = replace(wrong, failure=replace(wrong.failure, pictures=(picture,)))
    (page := page_of(tmp_path, open_report, [wrong])).click(".cell")
    expect(page.locator(".picture")).to_contain_text("up to 320 times")


def test_a_long_matrix_keeps_its_headers_and_the_keyboards_place(tmp_path, open_report):
    page = page_of(tmp_path, open_report, [case(f"m{n:03}") for n in range(130)])
    page.get_by_role("button", name="Show more").focus()
    page.keyboard.press("Enter")
    expect(page.locator(".cell").nth(60)).to_be_focused()
    page.locator(".cell").nth(100).scroll_into_view_if_needed()
    expect(page.locator("#tables thead th").last).to_be_in_viewport()


def test_the_dialog(tmp_path, open_report):
    page = page_of(
        tmp_path, open_report, [BROKEN], permissions=["clipboard-read", "clipboard-write"]
    )
    with page.context.expect_page() as opened:
        page.click(".cell", modifiers=["Control"])
    expect(opened.value.locator("#detail-title")).to_contain_text("m-llvm-O0")
    opened.value.close()

    page.click(".cell")
    page.locator("#detail-title").hover()
    page.mouse.down()
    page.mouse.move(3, 3)
    page.mouse.up()
    expect(page.locator("dialog")).to_be_visible()

    for name in ("Copy: Repeat", "Copy: Shrink", "Copy link"):
        button = page.get_by_role("button", name=name).element_handle()
        button.click()
        page.wait_for_function("button => button.textContent === 'Copied'", arg=button)
        expect(page.get_by_text("Copied")).to_have_count(1)
    assert page.evaluate("navigator.clipboard.readText()").endswith("#case=accuracy/m-llvm-O0")

    page.get_by_role("button", name="Close").click()
    expect(page).not_to_have_url(re.compile("case="))
    page.go_back()
    assert "case=" not in page.url


def test_suites_are_searched_and_an_absent_one_is_named(tmp_path, open_report):
    page = page_of(tmp_path, open_report, [case(), case(suite="shapes")])
    page.fill("#search", "shapes")
    expect(page.locator(".cell")).to_have_count(1)
    page.goto(page.url.partition("#")[0] + "#suite=latency")
    expect(page.locator("#suite option:checked")).to_have_text("latency (not in this run)")


def test_tags_neither_mislead_nor_repeat(tmp_path, open_report):
    night = [BROKEN, case("junk", outcome="bad-input", status="error")]
    page = page_of(tmp_path, open_report, night, night)
    expect(entries(page, "Still failing").locator(".tag")).to_have_text("✗ fails the gate")
    page.click(".cell:has-text('bad-input')")
    expect(page.locator(".stretches")).to_be_visible()
    for part in ("#changes", "#causes", "dialog"):
        assert not re.search(r"bad input.{,8}bad-input", page.inner_text(part))


def test_on_a_phone_close_stays_and_options_are_whole(tmp_path, open_report):
    page = page_of(tmp_path, open_report, [BROKEN], viewport={"width": 390, "height": 300})
    page.click(".cell")
    page.locator(".stretches").scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport()
    heights = page.locator(".command .word").evaluate_all("all => all.map(e => e.offsetHeight)")
    assert len(heights) == 3
    assert max(heights) < 25
