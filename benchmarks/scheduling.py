"""Measures how busy plain `pytest suites/` keeps 16 workers, with stand-in steps that only wait.

pytest, the plugin, the order of the cases and the cache's locks are real. As in the zoo, a few
models take most of the time, some levels give the same program, and nothing is known from an
earlier run. A model's time is up to twice or half of what its size suggests.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORKERS = 16
# The weights of each model, in MiB.
SIZES = (90, 45, 30, 15, 10, 4, 2, *[0.5] * 8, *[0.01] * 45)
CONFTEST = """
import json, math, random, threading, time
from pathlib import Path

from msgspec.structs import force_setattr

from tvm_harness.matrix import config
from tvm_harness.steps.observation import Observation
from tvm_harness.suites.table import SUITES

pytest_plugins = ["tvm_harness.plugin"]
config.cases_at_once = lambda: WORKERS
spans, PROGRAMS = [], {"0": "a", "1": "a", "2": "b", "3": "c", "fast": "d"}


def wait(kind, seconds):
    started = time.time()
    time.sleep(seconds)
    spans.append((kind, started, time.time()))


def check(session, case, log):
    name, mebibytes = case.model.name, case.model.path.stat().st_size / 2**20
    seconds = (0.3 + math.sqrt(mebibytes)) * 2 ** random.Random(name).uniform(-1, 1)
    session.cache.get("references", name, None, lambda _: wait("work", seconds / 4))
    program = (name, PROGRAMS[case.level.name])
    session.cache.get("libraries", program, None, lambda _: wait("work", seconds))
    wait("work", seconds / 4)
    return Observation()


def time_it(session, case, seen, log):
    wait("timing", 0.005)
    return seen


for name in ("accuracy", "remote", "cpp", "latency"):
    force_setattr(SUITES[name], "check", check)
force_setattr(SUITES["latency"], "time", time_it)


def pytest_unconfigure():
    Path("spans.json").write_text(json.dumps(spans))
"""


def make_project(root: Path) -> None:
    (root / "conftest.py").write_text(f"WORKERS = {WORKERS}\n{CONFTEST}")
    for folder in ("suites", "models"):
        (root / folder).mkdir()
    for name in ("accuracy", "devices", "latency"):
        shutil.copy(ROOT / f"suites/test_{name}.py", root / "suites")
    for number, size in enumerate(random.Random(0).sample(SIZES, len(SIZES))):
        with (root / f"models/m{number:02}.onnx").open("wb") as file:
            file.truncate(int(size * 2**20))


def busy_seconds(spans: list[tuple[float, float]]) -> float:
    """A case that resumes after a wait may briefly be one too many, which does not count."""
    events = sorted([*((start, 1) for start, _ in spans), *((end, -1) for _, end in spans)])
    total, busy, last = 0.0, 0, 0.0
    for moment, change in events:
        total += min(busy, WORKERS) * (moment - last)
        busy, last = busy + change, moment
    return total


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        make_project(root := Path(name))
        environment = os.environ | {"TVM_HARNESS_CACHE": f"{name}/cache"}
        command, started = [sys.executable, "-m", "pytest", "suites/", "-q"], time.time()
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
        whole = time.time() - started
        assert done.returncode == 0, done.stdout[-3000:]
        spans = json.loads((root / "spans.json").read_text())
    work = [(start, end) for kind, start, end in spans if kind == "work"]
    last_build = max(end for _, end in work)
    checking = last_build - min(start for start, _ in work)
    overlaps = sum(start < last_build for kind, start, _ in spans if kind == "timing")
    busy = busy_seconds(work) / WORKERS
    print(done.stdout.splitlines()[-1])
    print(f"{WORKERS} workers were busy for {busy / whole:.0%} of the run's {whole:.0f} s,")
    print(f"and for {busy / checking:.0%} of its checks. {overlaps} timings met a build.")


if __name__ == "__main__":
    main()
