"""Judges the graphs that a hunt kept as that hunt did, and prints which of them fail."""

import json
import sys
from pathlib import Path

from tvm_harness.checks.table import SUITES
from tvm_harness.matrix.config import configure
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import Options
from tvm_harness.matrix.probe import probe_case
from tvm_harness.processes.threads import as_finished
from tvm_harness.reference.graph_jobs import Adopt
from tvm_harness.steps.session import open_session
from tvm_harness.store.project import load_project
from tvm_harness.tools.hunt.judges import judges_for
from tvm_harness.tools.hunt.pieces import Pieces
from tvm_harness.tools.hunt.searching import Search


def main(folder: Path, seed: int) -> None:
    config = configure(load_project(Path.cwd()), Options())
    matrix, paths = Matrix(config, SUITES), sorted(folder.absolute().glob("*.onnx"))
    with open_session(config) as session:
        session.start()
        search = Search(seed, matrix.levels, False, Pieces(session, ()))
        with judges_for(session, probe_case(*matrix.places[0])) as judges:

            def fails(path: Path) -> bool:
                with judges.one(path.stem) as judge:
                    drawn = judge.reference.call(Adopt(path, judge.new_path()))
                    seen = search.judge(judge, int(path.stem.rpartition("-")[2]), drawn)
                return any(each.failure for each in seen)

            found = as_finished(fails, paths, config.at_once)
            print(json.dumps({paths[place].stem: has_failed for place, has_failed in found}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
