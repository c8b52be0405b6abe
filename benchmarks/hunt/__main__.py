"""Measures how many narrow faults a hunt finds, how many reports it makes for each broad fault, and
how fast it checks graphs compared with `check`.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

HERE = Path(__file__).parent
SETTINGS = """[tool.tvm-harness.pipelines]
planted = ["narrow_faults:passes", "DecomposeOpsForInference", "LegalizeOps"]
broad = ["broad_faults:passes", "DecomposeOpsForInference", "LegalizeOps"]
"""


def run(project: Path, *arguments: object) -> tuple[Any, float]:
    """Return the command's output, and the CPU-seconds of all its processes."""
    environment = os.environ | {"TVM_HARNESS_CACHE": str(project / "cache")}
    command, before = [sys.executable, *map(str, arguments)], os.times()
    done = subprocess.run(command, cwd=project, env=environment, stdout=subprocess.PIPE)
    after = os.times()
    assert done.returncode in (0, 1), done.stdout[-2000:]
    spent = (after.children_user - before.children_user) + (
        after.children_system - before.children_system
    )
    return json.loads(done.stdout), spent


def faults(
    project: Path, seed: int, graphs: int = 1500, kind: str = "narrow", level: str = "planted"
) -> str:
    for path in HERE.glob("*_faults.py"):
        shutil.copy(path, project)
    source = (HERE / f"{kind}_faults.py").read_text()
    options = (f"--seed={seed}", f"--graphs={graphs}", f"--opt-level={level}", "--json")
    report, _ = run(project, "-m", "tvm_harness", "hunt", *options)
    rows = []
    for name in re.findall(r'^@_fault\("(\w+)"', source, re.MULTILINE):
        own = [defect for defect in report["defects"] if defect["guilty_pass"] == name]
        first = min(own, key=lambda defect: defect["graph"], default={})
        rows.append([name, len(own), first.get("graph"), first.get("nodes"), first.get("outcome")])
    table = tabulate(rows, ["planted fault", "reports", "first graph", "nodes", "outcome"])
    found, reports = sum(bool(row[1]) for row in rows), sum(row[1] for row in rows)
    return f"{table}\n{found} of {len(rows)} found in {graphs} graphs, in {reports} reports"


def speed(project: Path, seed: int, graphs: int = 300) -> str:
    options = (f"--seed={seed}", f"--graphs={graphs}", "--keep-graphs=graphs", "--json")
    _, whole = run(project, "-m", "tvm_harness", "hunt", *options)
    checked, check = run(project, "-m", "tvm_harness", "check", "graphs", "--json")
    judged, judging = run(project, HERE / "judge_files.py", "graphs", seed)
    theirs = {case["model"] for case in checked["cases"] if case["outcome"] != "pass"}
    ours = {name for name, has_failed in judged.items() if has_failed}
    spent = {
        "check": check,
        "hunt, checking alone": judging,
        "hunt from no known defect, with generation, shrinking and reports": whole,
    }
    rows = [[name, seconds, graphs / seconds, check / seconds] for name, seconds in spent.items()]
    table = tabulate(
        rows, [f"{graphs} graphs", "CPU-seconds", "graphs each", "ratio"], floatfmt=".2f"
    )
    return (
        f"{table}\nBoth fail {len(ours & theirs)} graphs. Only the hunt: {sorted(ours - theirs)}. "
        f"Only check: {sorted(theirs - ours)}."
    )


def main() -> None:
    parts = {
        "faults": faults,
        "reports": partial(faults, graphs=400, kind="broad", level="broad"),
        "speed": speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="faults, reports or speed (default: all)")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as project:
            Path(project, "pyproject.toml").write_text(SETTINGS)
            print(parts[part](Path(project), arguments.seed))


if __name__ == "__main__":
    main()
