"""The docs agree with the product."""

import re
import runpy
import shlex
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.helpers.models import ROOT
from tests.helpers.projects import cli

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def without_code(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", without_code(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or bool(anchor and anchor not in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https://)([^)]+)\)", without_code(page))
    assert [link for link in links if is_broken(link, page)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text())
    assert sorted(listed) == sorted(page.name for page in DOCS.glob("*.md"))


def test_the_manual_is_short():
    assert len(list(DOCS.glob("*.md"))) <= 23


def test_the_page_of_known_defects_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/known_defects_page.py"))
    assert script["PAGE"].read_text() == script["render"]()


def general_form(line):
    """The line without what varies between runs: ids, times, and the widths of columns."""
    line = re.sub(r"\d{8}-\d{6}-\w{7}|\d{4}-\d\d-\d\dT[\d:]+Z", "RUN", line)
    line = re.sub(r"[-+]?[\d.]+(s\b.*|%|×| [µm]s)", "NUMBER", line)
    if line.startswith("upscaler-llvm-") and "NUMBER" in line:
        return "a row of timings"
    return re.sub(r"-{2,}", "-", " ".join(line.split()))


def lines_missing_from(output, shown):
    """The lines that the page shows must be in the real output, in the same order."""
    remaining = map(general_form, output.splitlines())
    wanted = (general_form(line).removesuffix("...") for line in shown.splitlines())
    return [line for line in wanted if line and not any(r.startswith(line) for r in remaining)]


def run_in(project, command):
    """Return the exit code and the output."""
    program, *words = shlex.split(command, comments=True)
    if program == "pytest":
        done = project.pytest(*words)
        return done.ret, done.stdout.str()
    if program == "tvm-harness":
        done = cli(Path.cwd(), *words)
    else:
        done = subprocess.run([program, *words], capture_output=True, text=True, check=False)
    return done.returncode, done.stderr + done.stdout


def steps_in(text):
    """Each command of the page's console blocks, with the output that the page shows."""
    session = "".join(re.findall(r"(?s)```console\n(.*?)```", text))
    return [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", session)[1:]]


README = (ROOT / "README.md").read_text()
on_tvm_0_27 = pytest.mark.skipif(
    not version("apache-tvm").startswith("0.27"), reason="the docs show TVM 0.27"
)


def test_every_output_in_the_readme_is_tested_below():
    assert set(re.findall(r"(?ms)^```(\w*)\n.*?^```", README)) == {"sh", "console"}
    assert [command.split()[:2] for command, _ in steps_in(README)] == [
        ["tvm-harness", "check"],
        ["make", "run"],
    ]


@on_tvm_0_27
def test_the_readmes_check_gives_the_output_that_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, shown = steps_in(README)[0]
    code, output = run_in(None, command)
    assert code == 1
    assert lines_missing_from(output, shown) == [], output


@pytest.mark.slow
@on_tvm_0_27
def test_make_run_gives_the_output_that_the_readme_shows(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "results/expectations", tmp_path / "expectations")
    monkeypatch.chdir(ROOT)
    command, shown = steps_in(README)[1]
    code, output = run_in(None, f"{command} ARGS=--results={tmp_path}")
    assert code == 0, output
    assert lines_missing_from(output, shown) == [], output


@pytest.mark.integration
@on_tvm_0_27
def test_the_tutorial_gives_the_output_that_it_shows(project, monkeypatch):
    text = (DOCS / "tutorial.md").read_text()
    steps = steps_in(text)
    assert len(steps) > 10
    for command, shown in steps:
        if command.startswith("cd "):
            monkeypatch.chdir(command.removeprefix("cd "))
            Path("make_model.py").write_text(re.search(r"(?s)```python\n(.*?)```", text)[1])
            # The other tests load the machine, which must not decide a verdict here.
            with Path("pyproject.toml").open("a") as settings:
                settings.write("\n[tool.tvm-harness.latency]\nthreshold = 20\n")
            continue
        code, output = run_in(project, command)
        assert code == int(command.endswith("# exits 1")), output
        assert lines_missing_from(output, shown) == [], output
