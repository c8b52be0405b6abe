"""Measures how collection, storage and reports grow from 2,000 to 20,000 cases.

The cases are real pytest runs of an unreadable model file, so they do everything except build. The
history is a year of synthetic runs.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from msgspec.structs import replace
from tabulate import tabulate

ROOT = Path(__file__).parents[1]
SIZES = (2_000, 20_000)


def seconds(root: Path, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *arguments], cwd=root, check=True, capture_output=True)
    return time.perf_counter() - started


def run_cases(root: Path) -> tuple[float, float]:
    """Return the seconds, and how many MiB pytest grew between its first and its last result."""
    command = [sys.executable, "-m", "pytest", "suites/", "-q"]
    started, sizes = time.perf_counter(), []
    with subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL) as process:
        last = 0
        while process.poll() is None:
            journal = root / "results/runs/latest/cases.jsonl"
            if journal.exists() and (now := journal.stat().st_size) > last:
                last = now
                sizes.append(psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.1)
    return time.perf_counter() - started, (sizes[-2] - sizes[0]) / 2**20


def measure(root: Path, cases: int) -> dict[str, float]:
    (root / "suites").mkdir(parents=True)
    shutil.copy(ROOT / "conftest.py", root)
    shutil.copy(ROOT / "suites/test_accuracy.py", root / "suites")
    (root / "models").mkdir()
    for number in range(cases // 4):
        (root / f"models/m{number}.toml").write_text("source.file = 'absent.onnx'")
    found = {"collection, s": seconds(root, "pytest", "suites/", "--collect-only", "-q")}
    found["run, s"], found["growth while running, MiB"] = run_cases(root)
    found["run.json, MiB"] = (root / "results/runs/latest/run.json").stat().st_size / 2**20
    found["gate and HTML report, s"] = seconds(root, "tvm_harness", "report", "--out=report.html")
    return found


def a_year(root: Path) -> str:
    sys.path.insert(0, str(ROOT))
    from tests.helpers import invented
    from tvm_harness.core.record import to_json
    from tvm_harness.store.history import digest_of

    cases = [invented.case(f"m{n // 4}", n % 4) for n in range(8000)]
    cases += [invented.timed(f"m{n // 4}", n % 4, 1e-3 * (1 + n)) for n in range(2000)]
    digest = digest_of(invented.run(*cases))
    for day in range(364):
        empty, ratios = invented.run(day=day), [random.gauss(1, 0.01) for _ in range(2000)]
        digest.timings[0].ratios[:] = [round(r + d, 3) for r in ratios for d in (0, -0.02, 0.02)]
        dated = to_json(replace(digest, run=empty.id, started=empty.started))
        (invented.store(root / "results", empty) / "digest.json").write_bytes(dated)
    invented.store(root / "results", invented.run(*cases, day=364))
    taken = seconds(root, "tvm_harness", "report", "--out=report.html")
    size = (root / "report.html").stat().st_size / 2**20
    return (
        f"10,000 cases and 365 runs: rendered in {taken:.1f} s, {size:.1f} MiB; {_in_browser(root)}"
    )


def _in_browser(root: Path) -> str:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto((root / "report.html").as_uri())
        page.wait_for_selector(".cell")
        opened = time.perf_counter()
        page.fill("#search", "m1999-")
        page.wait_for_function("document.querySelectorAll('.cell').length < 10")
        filtered = time.perf_counter()
        page.click(".cell")
        page.wait_for_selector(".strip span")
        times = (opened - started, filtered - opened, time.perf_counter() - filtered)
        return "opens in {:.2f} s, filters in {:.2f} s, a history in {:.2f} s".format(*times)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        os.environ["TVM_HARNESS_CACHE"] = f"{name}/cache"
        small, large = (measure(Path(name, str(size)), size) for size in SIZES)
        rows = [(what, small[what], large[what]) for what in small]
        print(tabulate(rows, ["", *(f"{size:,} cases" for size in SIZES)], floatfmt=".1f"))
        print(a_year(Path(name, "year")))


if __name__ == "__main__":
    main()
