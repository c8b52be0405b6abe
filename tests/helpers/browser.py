"""Opens the HTML report in a real browser that has no network."""

import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers.tools import find_tool
from tvm_harness.cli import main

# A limit on waiting for the page. It does not measure speed.
expect.set_options(timeout=60_000)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_tool("chromium"), args=QUIET)


@pytest.fixture
def open_report(chromium, tmp_path, monkeypatch):
    """Gives the page, and fails the test on a script error or a request for anything else."""
    problems, contexts = [], []
    monkeypatch.chdir(tmp_path)

    def open_it(*runs, cwd=".", **settings):
        with contextlib.chdir(cwd):
            assert main(["report", *runs, f"--out={tmp_path}/report.html"]) == 0
        contexts.append(chromium.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.on("pageerror", problems.append)
        own = ("file:", "data:", "blob:")
        page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("#tables > *").first).to_be_attached()
        return page

    yield open_it
    for context in contexts:
        context.close()
    assert problems == []


def charts_of(page):
    page.locator("#latency").scroll_into_view_if_needed()
    expect(page.locator("#by-level svg").first).to_be_visible()


def plotted(page, chart):
    """Each trace's points, by its name."""
    expect(page.locator(f"{chart} svg").first).to_be_visible()
    traces = page.locator(chart).evaluate("e => e.data.map(t => [t.name, t.x, t.y])")
    return {name: list(zip(x, y, strict=True)) for name, x, y in traces}


def entries(page, title):
    return page.locator(f"#changes h3:text-is('{title}') + ul > li")


def said(capsys, form):
    capsys.readouterr()
    assert main(["report", f"--format={form}"]) == 0
    return capsys.readouterr().out
