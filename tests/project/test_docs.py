"""The docs agree with the product."""

import re
import runpy
import subprocess
from importlib.metadata import version

import pytest

from tests.helpers.models import ROOT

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


def test_the_page_of_known_defects_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/known_defects_page.py"))
    assert script["PAGE"].read_text() == script["render"]()


def general_form(line):
    """The line without what varies between runs: ids, times, and the widths of columns."""
    line = re.sub(r"\d{8}-\d{6}-\w{7}|\d{4}-\d\d-\d\dT[\d:]+Z", "RUN", line)
    line = re.sub(r"[-+]?[\d.]+(s\b.*|%|×| [µm]s)", "NUMBER", line)
    line = re.sub(r"^upscaler-llvm-O\d  ", "CASE ", line)  # that table is sorted by time
    return re.sub(r"-{2,}", "-", " ".join(line.split()))


def lines_missing_from(output, shown):
    """The lines that the page shows must be in the real output, in the same order."""
    remaining = map(general_form, output.splitlines())
    wanted = (general_form(line).removesuffix("...") for line in shown.splitlines())
    return [line for line in wanted if line and not any(r.startswith(line) for r in remaining)]


@pytest.mark.integration
@pytest.mark.skipif(not version("apache-tvm").startswith("0.27"), reason="it shows TVM 0.27")
def test_the_tutorial_gives_the_output_that_it_shows(tmp_path):
    text, folder = (DOCS / "tutorial.md").read_text(), tmp_path
    session = "".join(re.findall(r"(?s)```console\n(.*?)```", text))
    steps = [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", session)[1:]]
    assert len(steps) > 10
    for command, shown in steps:
        if command.startswith("cd "):
            folder /= command.removeprefix("cd ")
            (folder / "make_model.py").write_text(re.search(r"(?s)```python\n(.*?)```", text)[1])
            # The other tests load the machine, which must not decide a verdict here.
            with (folder / "pyproject.toml").open("a") as settings:
                settings.write("\n[tool.tvm-harness.latency]\nthreshold = 20\n")
            continue
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, shell=True, cwd=folder, check=False, **streams)
        assert done.returncode == int(command.endswith("# exits 1")), done.stdout
        assert lines_missing_from(done.stdout, shown) == [], done.stdout
