"""Measures the latency gate's false alarms and misses on real builds, with the other cores busy.

Each round compiles a model and records its baseline, then compiles it again and compares. Other
rounds compile it with a tenth more terms in its kernel's sum. All settings are the defaults.
pytest-benchmark's `--benchmark-compare-fail` check is given the very same samples.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_benchmark.stats import Stats
from pytest_benchmark.utils import parse_compare_fail
from tabulate import tabulate

from tvm_harness.core.case import Case
from tvm_harness.core.measurement import Measurement
from tvm_harness.matrix.config import configure
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import Options
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.recording import Recording
from tvm_harness.runner.run import run_cases
from tvm_harness.steps.execute import request_for
from tvm_harness.steps.observe import observe
from tvm_harness.steps.session import Session, open_session
from tvm_harness.store.project import load_project
from tvm_harness.suites.latency.check import LATENCY
from tvm_harness.suites.latency.sampling import Timer
from tvm_harness.suites.table import SUITES
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.reference.environment import OnnxEnvironment

MODEL = """<ir_version: 10, opset_import: ["" : 18]>
product (float[32,256] a, float[256,32] b) => (float[32,32] y) { y = MatMul(a, b) }"""
USUAL, SLOWER = 640, 704
CHECKS = ("mean:5%", "median:5%", "min:5%")


class Bench:
    def __init__(self, root: Path) -> None:
        (root / "models").mkdir()
        (root / "models/product.onnxtxt").write_text(MODEL)
        settings = (
            '[tool.tvm-harness]\ncache-dir = "cache"\npipelines.own = "planted:padded_matmul"'
        )
        (root / "pyproject.toml").write_text(settings)
        shutil.copy(Path(__file__).parents[1] / "tests/data/planted.py", root)
        self.root = root
        self.tvm, self.onnx = TvmEnvironment.at(None), OnnxEnvironment()

    def close(self) -> None:
        self.tvm.close()
        self.onnx.close()

    @contextlib.contextmanager
    def a_run(self, terms: int, update: bool = False) -> Iterator[tuple[Session, Case]]:
        """A pipeline function's build is cached for one run only, so each run compiles again."""
        (self.root / "terms").write_text(str(terms))
        options = Options(model=("product",), opt_level=("own",), update_baseline=update)
        config = configure(load_project(self.root), options)
        with open_session(config, tvm=self.tvm, onnx=self.onnx) as session:
            yield session, LATENCY.cases(session, Matrix(config, SUITES))[0]
            session.machine.forget()

    def measure(self, terms: int, update: bool = False) -> Measurement:
        with self.a_run(terms, update) as (session, case):
            (finished,) = run_cases(session, [PlannedCase(LATENCY, case)])
            recording = Recording(session.config.results, [], session.config.options)
            recording.add(result := finished.result, None)
        assert result.measurement is not None, result.describe()
        assert result.build is not None
        assert not result.build.cached
        assert not result.measurement.growth
        return result.measurement

    def true_slowdown(self) -> float:
        """Measured independently of the gate, as the fastest of 3,000 samples of each build."""
        seen = []
        for terms in (USUAL, SLOWER):
            with self.a_run(terms) as (session, case), session.log_for(case) as log:
                seen.append(observe(session, case, log))
        builds = [(each.build.library, each.model.input_sets[0].inputs) for each in seen]
        with (
            self.a_run(USUAL) as (session, case),
            session.log_for(case) as log,
            session.devices.device(case.device).hold(request_for(session, case, log)) as lease,
        ):
            timers = [Timer(lease, str(n), *files) for n, files in enumerate(builds)]
            rounds = [[min(timer.sample(1, 100)) for timer in timers] for _ in range(30)]
        usual, slower = map(min, zip(*rounds, strict=True))
        return slower / usual - 1


@contextlib.contextmanager
def other_cores_busy() -> Iterator[None]:
    work = "import numpy as np\na = np.ones(2**24)\nwhile True: a += 1"
    others = range(max((os.cpu_count() or 2) - 1, 1))
    loads = [subprocess.Popen([sys.executable, "-c", work]) for _ in others]
    try:
        yield
    finally:
        for load in loads:
            load.kill()
            load.wait()


def alarms(new: Sequence[float], old: Sequence[float]) -> list[str]:
    def stats(samples: Sequence[float]) -> dict[str, float]:
        made = Stats()
        for sample in samples:
            made.update(sample)
        return dict(made.as_dict())

    return [check for check in CHECKS if parse_compare_fail(check).fails(stats(new), stats(old))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--same", type=int, default=200)
    parser.add_argument("--slower", type=int, default=100)
    options = parser.parse_args()
    counts, ratios = {USUAL: Counter[str](), SLOWER: Counter[str]()}, []
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name))
        with contextlib.closing(bench):
            slowdown = bench.true_slowdown()
            with other_cores_busy():
                for number in range(max(options.same, options.slower)):
                    baseline = bench.measure(USUAL, update=True)
                    for terms, rounds in ((USUAL, options.same), (SLOWER, options.slower)):
                        if number < rounds:
                            found = bench.measure(terms)
                            counts[terms].update(
                                [found.verdict, *alarms(found.samples, baseline.samples)]
                            )
                            ratios += [found.ratio.value] if found.ratio and terms == SLOWER else []
                    print(
                        f"round {number + 1}: {list(map(dict, counts.values()))}", file=sys.stderr
                    )
    estimate = statistics.median(ratios) - 1
    print(f"true slowdown {slowdown:.1%}; the gate's median estimate {estimate:.1%}")
    judges = {"tvm-harness": "regressed"} | {f"--benchmark-compare-fail={c}": c for c in CHECKS}
    rows = [[judge, counts[USUAL][key], counts[SLOWER][key]] for judge, key in judges.items()]
    rows.append(["tvm-harness: inconclusive", *(c["inconclusive"] for c in counts.values())])
    print(tabulate(rows, ["", f"alarms in {options.same} same", f"in {options.slower} slower"]))


if __name__ == "__main__":
    main()
