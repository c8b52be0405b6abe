"""Measures how well the harness serves someone who edits TVM, on a copy of the installed one."""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tabulate import tabulate

from tvm_harness.store.project import load_project
from tvm_harness.store.runs import read_run

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
INSTALLED = Path(str(find_spec("tvm").origin)).parent  # type: ignore[union-attr]
GRAPHS, MOST_LINES = 200, 60
# It gives an operator another program with the same outputs.
EDIT = """
_find = {operator}.get_converter
def _convert(opset, builder, inputs, attributes, params):
    return _find(opset)(builder, inputs, attributes, params) * relax.const(1, inputs[0].ty.dtype)
{operator}.get_converter = lambda opset: functools.partial(_convert, opset)
"""


class Bench:
    def __init__(self, scratch: Path, seed: int) -> None:
        self.project, self.checkout, self.seed = scratch / "project", scratch / "tvm", seed
        self.environment = os.environ | {"TVM_HARNESS_CACHE": str(scratch / "cache")}
        self.results = self.project / "results"
        # Downloads are no part of a cold run's time.
        (downloads := load_project(ROOT).cache_folder / "downloads").mkdir(
            parents=True, exist_ok=True
        )
        (scratch / "cache").mkdir(parents=True)
        (scratch / "cache/downloads").symlink_to(downloads)
        shutil.copytree(ROOT / "results/defects", self.results / "defects")
        shutil.copytree(ROOT / "results/expectations", self.results / "expectations")
        shutil.copy(ROOT / "results/defects.toml", self.results)
        (self.project / "pyproject.toml").write_text("[tool.tvm-harness]\n")
        shutil.copytree(INSTALLED, self.checkout / "python/tvm")
        (self.checkout / ".gitignore").write_text("__pycache__\n*.so\n")
        identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
        for words in (("init",), ("add", "."), (*identity, "commit", "--message=wheel")):
            subprocess.run(["git", *words], cwd=self.checkout, capture_output=True, check=True)

    def python(
        self, *words: object, folder: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        command, folder = [sys.executable, *map(str, words)], folder or self.project
        return subprocess.run(
            command, cwd=folder, env=self.environment, capture_output=True, text=True
        )

    def hunt(self, *options: str) -> Any:
        done = self.python("-m", "tvm_harness", "hunt", f"--seed={self.seed}", "--json", *options)
        assert done.returncode in (0, 1), done.stderr[-2000:]
        return json.loads(done.stdout)

    @contextlib.contextmanager
    def edited_importer(self, appended: str) -> Iterator[None]:
        path = self.checkout / "python/tvm/relax/frontend/onnx/onnx_frontend.py"
        path.write_text((text := path.read_text()) + appended)
        yield
        path.write_text(text)

    def faults(self, *only: str) -> str:
        """A fault is found if a new defect's reproducer fails with it, and passes without it."""
        source, rows = (HERE / "importer_faults.py").read_text(), []
        for operator, what in re.findall(r'@_fault\("(\w+)"\)\n.*\n +"""(.*)"""', source):
            if only and operator not in only:
                continue
            started = time.perf_counter()
            with self.edited_importer(f"{source}\nplant({operator}, FAULTS[{operator!r}])"):
                aim = (f"--operator={operator}", f"--graphs={GRAPHS}", "--opt-level=0")
                found = self.hunt(*aim, f"--tvm-python={self.checkout}")
            seconds = round(time.perf_counter() - started)
            new = [defect for defect in found["defects"] if not defect["known"]]
            planted = [each for each in new if self.python(each["reproducer"]).returncode == 0]
            first = min((defect["graph"] for defect in planted), default=None)
            rows.append([operator, what, first, len(planted), len(new) - len(planted), seconds])
            print(*rows[-1], [defect["name"] for defect in new], file=sys.stderr)
        headers = ["operator", "fault", "first graph", "reports", "of the wheel", "seconds"]
        return f"{tabulate(rows, headers)}\n{sum(bool(r[3]) for r in rows)} of {len(rows)} found"

    def cache(self) -> str:
        def accuracy(*options: str) -> list[float]:
            started, suite = time.perf_counter(), "suites/test_accuracy.py"
            words = (f"--results={self.results}", *options)
            done = self.python("-m", "pytest", suite, *words, folder=ROOT)
            seconds = time.perf_counter() - started
            assert done.returncode == 0, done.stdout[-2000:]
            builds = [each.build for each in read_run(self.results / "runs/latest").cases]
            return [seconds, sum(not build.cached for build in builds if build)]

        checkout = f"--tvm-python={self.checkout}"
        runs = {"cold": accuracy(checkout), "again, with no edit": accuracy(checkout)}
        # Log is in one small case. LeakyRelu is in YOLOv3, which takes a fifth of a cold run.
        for operator in ("Log", "LeakyRelu"):
            with self.edited_importer(EDIT.format(operator=operator)):
                runs[f"after an edit to {operator}'s converter"] = accuracy(checkout)
        rows = [[name, *each, each[0] / runs["cold"][0]] for name, each in runs.items()]
        return tabulate(
            rows, ["accuracy suite", "seconds", "libraries built", "ratio"], floatfmt=".2f"
        )

    def reports(self) -> str:
        """Each test runs under pytest. The frame that raises is read from pytest's traceback."""
        defects = self.hunt("--graphs=0", "--more-passes")["defects"]

        def judge(defect: Any) -> tuple[bool, bool | None]:
            if (test := defect.get("upstream_test")) is None:
                print(defect["name"], "has no test", file=sys.stderr)
                return False, None
            options = ("--tb=native", "-p", "no:cacheprovider", "--noconftest")
            done = self.python("-m", "pytest", test, *options, folder=Path(test).parent)
            lines = len(Path(test).read_text().splitlines())
            is_good = lines <= MOST_LINES and (done.returncode == 1 or done.returncode < 0)
            raised = _python_frame(done.stdout)
            is_right = raised and str(defect.get("source")).endswith(raised)
            if not is_good or is_right is False:
                print(defect["name"], lines, raised, defect.get("source"), file=sys.stderr)
            return is_good, None if raised is None else bool(is_right)

        with ThreadPoolExecutor(2) as pool:
            tests, sources = zip(*pool.map(judge, defects), strict=True)
        raising = [each for each in sources if each is not None]
        return (
            f"{sum(tests)} of {len(tests)} known defects have a test of at most {MOST_LINES} lines "
            f"that fails.\n{sum(raising)} of the {len(raising)} that raise in Python have the "
            "frame that raised as their source."
        )


def _python_frame(output: str) -> str | None:
    """The last frame of the last traceback, if it is in TVM's Python."""
    frames = re.findall(r'^  File "(.+)", line (\d+)', output.partition("short test summ")[0], re.M)
    path, line = frames[-1] if frames else ("", "")
    is_tvms = path.endswith(".py") and Path(path).is_relative_to(INSTALLED)
    return f"{Path(path).relative_to(INSTALLED.parent)}:{line}" if is_tvms else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="faults, cache or reports (default: all)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="*", default=[], metavar="OPERATOR", help="for faults")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.keep or Path(scratch), arguments.seed)
        parts = {
            "faults": lambda: bench.faults(*arguments.only),
            "cache": bench.cache,
            "reports": bench.reports,
        }
        for part in arguments.parts or parts:
            print(parts[part](), flush=True)


if __name__ == "__main__":
    main()
