"""Runs triage and its reproducers."""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.helpers.models import DATA
from tvm_harness.failures.messages import condense
from tvm_harness.triage.investigation import investigate

KNOWN = json.loads((DATA / "case_outcomes.json").read_text())
GUILTY = {name: known["guilty_pass"] for name, known in KNOWN.items() if "guilty_pass" in known}


def triage(lab, levels="0,1,2,3", budget=300, **options):
    session, cases = lab.open(levels=levels, jobs=2, **options)
    return investigate(session, cases, budget, None, lambda _: None)


def reproduce(found):
    return run_reproducer(found.folder)


def assert_reproduces(found):
    """It must fail as the harness does on the reduced model, and not by a mistake of its own."""
    done = reproduce(found)
    said = (Path(found.folder) / "report.md").read_text().split("```text\n")[1].partition("\n")[0]
    assert done.returncode == 1
    if found.outcome.is_wrong_answer:
        assert said in done.stderr, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
    else:
        error = re.split(r"(?m)^[\w.]+(?:Error|Implemented): ", done.stderr)[-1]
        assert condense(error)[0].partition("\n")[0] in said, done.stderr


def without_the_pass_at_fault(found):
    script = Path(found.reproducer)
    lines = script.read_text().splitlines(keepends=True)
    script.write_text("".join(line for line in lines if "# the pass at fault" not in line))
    return reproduce(found)


def run_reproducer(folder):
    """In a Python that cannot import this package."""
    script = (
        "import runpy, sys; sys.modules['tvm_harness'] = None; "
        "sys.path.insert(0, '.'); runpy.run_path('repro.py', run_name='__main__')"
    )
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
