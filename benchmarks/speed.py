"""Measures the harness's overhead, as ratios of runs on the same machine."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

from tvm_harness.store.expectations import Expectations
from tvm_harness.store.runs import read_run
from tvm_harness.wire.releases import release_of
from tvm_harness.workers.reference.operator_tests import operator_tests

ROOT = Path(__file__).parents[1]
CASES, FRESH_SAMPLE = 200, 10
ONE_AT_A_TIME = ("-n", "0")
Row = tuple[str, str, str]


class Bench:
    def __init__(self, scratch: Path) -> None:
        self.cache, self.results = scratch / "cache", scratch / "results"
        shutil.copytree(ROOT / "results/expectations", self.results / "expectations")

    def seconds(self, *arguments: object) -> float:
        started = time.perf_counter()
        environment = os.environ | {"TVM_HARNESS_CACHE": str(self.cache)}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return time.perf_counter() - started

    def pytest(self, *arguments: str, cold: bool = True) -> float:
        return self.run("pytest", *arguments, cold=cold)

    def run(self, *arguments: str, cold: bool = True) -> float:
        """A cold run has no cached build or reference.

        As for the plain loop, the tests are cached.
        """
        for folder in self.cache.glob("entries/*") if cold else ():
            if folder.name != "operator-tests":
                shutil.rmtree(folder)
        return self.seconds("-m", *arguments, f"--results={self.results}")

    def conformance(self) -> list[Row]:
        tests, release = operator_tests(self.cache), release_of(version("apache-tvm"))
        known = Expectations(self.results).of_suite("conformance").values()
        failing = {e.key.model for group in known for e in group if e.first <= release <= e.last}
        names = sorted(spec.name for spec in tests if spec.name not in failing)[: 2 * CASES]
        suite = "suites/test_conformance.py"
        self.pytest(suite, f"--model={','.join(names)}")
        ran = read_run(self.results / "runs/latest").cases
        names = sorted(case.model for case in ran if case.outcome == "pass")[:CASES]
        plain = (ROOT / "benchmarks/plain_loop.py", tests[0].path.parents[1])
        loop, models = self.seconds(*plain, *names), f"--model={','.join(names)}"
        one, two = (self.pytest(suite, models, *workers) for workers in (ONE_AT_A_TIME, ()))
        started = time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda half: self.seconds(*plain, *half), (names[::2], names[1::2])))
        halves = time.perf_counter() - started
        sample = names[:: CASES // FRESH_SAMPLE]
        fresh = sum(self.seconds(*plain, name) for name in sample) / len(sample) * len(names)
        return [
            _ratio(f"{len(names)} operator tests: harness / plain loop", one, loop),
            _ratio(f"harness / a fresh process for each (from {len(sample)} of them)", one, fresh),
            _ratio("the same tests: -n 0 / every core", one, two),
            _ratio("what this machine allows: plain loop / two, on half each", loop, halves),
        ]

    def zoo(self) -> list[Row]:
        arguments = ("suites/test_accuracy.py", "--model=small,models/cases")
        two = self.pytest(*arguments)
        cold = self.pytest(*arguments, *ONE_AT_A_TIME)
        warm = self.pytest(*arguments, *ONE_AT_A_TIME, cold=False)
        builds = [case.build for case in read_run(self.results / "runs/latest").cases if case.build]
        assert all(build.cached for build in builds)
        return [
            _ratio("small zoo: cold / second run", cold, warm),
            _ratio("small zoo: -n 0 / every core", cold, two),
        ]

    def jobs(self) -> list[Row]:
        """The best of three runs of each, interleaved."""
        check = ("tvm_harness", "check", "models/cases")
        rounds = [[self.run(*check, f"--jobs={jobs}") for jobs in (2, 1)] for _ in range(3)]
        return [_ratio("check of the small cases: --jobs=2 / --jobs=1", *map(min, *rounds))]

    def start(self) -> list[Row]:
        commands = {
            "tvm-harness --help": ("-m", "tvm_harness", "--help"),
            "pytest --help": ("-m", "pytest", "suites/", "--help"),
            "collecting the default suites": ("-m", "pytest", "suites/", "--collect-only", "-q"),
        }
        best = {
            name: min(self.seconds(*words) for _ in range(3)) for name, words in commands.items()
        }
        return [(name, f"{seconds:.2f} s", "") for name, seconds in best.items()]


def _ratio(what: str, first: float, second: float) -> Row:
    return what, f"{first:.1f} s / {second:.1f} s", f"{first / second:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="conformance, zoo, jobs or start (default: all)")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        parts = parser.parse_args().parts or ["start", "conformance", "zoo", "jobs"]
        rows = [row for part in parts for row in getattr(bench, part)()]
    print(tabulate(rows, ["", "measured", "ratio"], disable_numparse=True))


if __name__ == "__main__":
    main()
