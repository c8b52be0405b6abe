"""Checks the graphs that a hunt saved in the same way as the hunt, and prints those that fail."""

import json
import sys
from pathlib import Path

from tvm_harness.hunt.checker_pool import open_checkers
from tvm_harness.hunt.jobs import LoadGraph
from tvm_harness.hunt.search import GraphSearch
from tvm_harness.hunt.seed_graphs import SeedGraphs
from tvm_harness.matrix.config import configure
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import Options
from tvm_harness.matrix.probe import probe_case
from tvm_harness.steps.session import open_session
from tvm_harness.store.project import load_project
from tvm_harness.suites.table import SUITES
from tvm_harness.workers.threads import as_finished


def main(folder: Path, seed: int) -> None:
    config = configure(load_project(Path.cwd()), Options())
    matrix, paths = Matrix(config, SUITES), sorted(folder.absolute().glob("*.onnx"))
    with open_session(config) as session:
        session.start()
        search = GraphSearch(seed, matrix.levels, False, SeedGraphs(session, ()))
        with open_checkers(session, probe_case(*matrix.places[0])) as checkers:

            def fails(path: Path) -> bool:
                with checkers.one(path.stem) as checker:
                    generated = checker.reference.call(LoadGraph(path, checker.new_path()))
                    seen = search.check(checker, int(path.stem.rpartition("-")[2]), generated)
                return any(each.failure for each in seen)

            found = as_finished(fails, paths, config.at_once)
            print(json.dumps({paths[place].stem: has_failed for place, has_failed in found}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
