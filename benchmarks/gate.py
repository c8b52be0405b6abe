"""Measures the latency gate's false alarms, misses and bias on real builds, under load.

`alarms` compiles a model and records its baseline, then compiles it again and compares. Other
rounds compile it with a tenth more terms in its kernel's sum. pytest-benchmark's
`--benchmark-compare-fail` check is given the very same samples.
`ratios` compares a half-second model with itself, and builds whose times differ tenfold, first on
the quiet machine and then with two busy processes for each core.

All settings are the defaults. The two sides' kernels have different names, because an identical
library would not be compared at all.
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
from tvm_harness.core.units import format_seconds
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
from tvm_harness.suites.table import SUITES
from tvm_harness.timing.pacing import Pace
from tvm_harness.timing.timers import Timer
from tvm_harness.workers.compiler.environment import TvmEnvironment
from tvm_harness.workers.reference.environment import OnnxEnvironment

MODEL = """<ir_version: 10, opset_import: ["" : 18]>
product (float[32,256] a, float[256,32] b) => (float[32,32] y) { y = MatMul(a, b) }"""
# The terms that the product needs, and those that the two builds sum.
NEEDED, USUAL, SLOWER = 256, 640, 704
CORES = os.cpu_count() or 2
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
        (self.root / "kernel-name").write_text("old" if update else "new")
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
        assert not result.measurement.is_identical or update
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
            rounds = [[min(timer.sample(Pace(1, 1), 100)) for timer in timers] for _ in range(30)]
        usual, slower = map(min, zip(*rounds, strict=True))
        return slower / usual - 1


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    work = "import numpy as np\na = np.ones(2**24)\nwhile True: a += 1"
    loads = [subprocess.Popen([sys.executable, "-c", work]) for _ in range(count)]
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


def count_alarms(bench: Bench, same: int, slower: int) -> None:
    counts, ratios = {USUAL: Counter[str](), SLOWER: Counter[str]()}, []
    slowdown = bench.true_slowdown()
    with busy_processes(max(CORES - 1, 1)):
        for number in range(max(same, slower)):
            baseline = bench.measure(USUAL, update=True)
            for terms, rounds in ((USUAL, same), (SLOWER, slower)):
                if number < rounds:
                    found = bench.measure(terms)
                    counts[terms].update([found.verdict, *alarms(found.samples, baseline.samples)])
                    ratios += [found.ratio.value] if found.ratio and terms == SLOWER else []
            print(f"round {number + 1}: {list(map(dict, counts.values()))}", file=sys.stderr)
    estimate = statistics.median(ratios) - 1
    print(f"true slowdown {slowdown:.1%}; the gate's median estimate {estimate:.1%}")
    judges = {"tvm-harness": "regressed"} | {f"--benchmark-compare-fail={c}": c for c in CHECKS}
    rows = [[judge, counts[USUAL][key], counts[SLOWER][key]] for judge, key in judges.items()]
    rows.append(["tvm-harness: inconclusive", *(c["inconclusive"] for c in counts.values())])
    print(tabulate(rows, ["", f"alarms in {same} same", f"in {slower} slower"]))


def compare_ratios(bench: Bench, repeats: int) -> None:
    terms_in_a_second = 20 * USUAL / bench.measure(20 * USUAL).seconds
    rows = []
    for old, new in ((0.5, 0.5), (0.5, 0.05), (0.015, 0.0015), (0.0015, 0.015), (0.005, 0.0005)):
        old_terms, new_terms = (max(round(s * terms_in_a_second), NEEDED) for s in (old, new))
        shutil.rmtree(bench.root / "results/baselines", ignore_errors=True)
        baseline = bench.measure(old_terms, update=True)
        quiet = bench.measure(new_terms)
        with busy_processes(2 * CORES):
            loaded = [bench.measure(new_terms) for _ in range(repeats)]
        assert quiet.ratio is not None
        errors = [each.ratio.value / quiet.ratio.value - 1 for each in loaded if each.ratio]
        verdicts = Counter(str(each.verdict) for each in loaded)
        rows.append(
            [
                f"{format_seconds(baseline.seconds)} to {format_seconds(quiet.seconds)}",
                f"{quiet.ratio.value:.3f}",
                f"{max(errors, key=abs):+.1%}",
                ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()),
            ]
        )
        print(rows[-1], file=sys.stderr)
    columns = ["times", "quiet ratio", "largest error under load", "verdicts under load"]
    print(tabulate(rows, columns, disable_numparse=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["alarms", "ratios"])
    parser.add_argument("--same", type=int, default=200)
    parser.add_argument("--slower", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5, help="of each ratio under load")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Bench(Path(name))) as bench:
        if options.only != "ratios":
            count_alarms(bench, options.same, options.slower)
        if options.only != "alarms":
            compare_ratios(bench, options.repeats)


if __name__ == "__main__":
    main()
