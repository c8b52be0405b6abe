"""Stores runs under `results/runs/`, one result at a time, so that a kill loses none."""

import contextlib
import itertools
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Set
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import to_json
from tvm_harness.core.result import DEFAULT_SUITE, CaseResult
from tvm_harness.core.run import Run
from tvm_harness.store import files
from tvm_harness.store.journal import Journal
from tvm_harness.store.run_migrations import migrated

FORMAT = 1
_RUN, _JOURNAL = "run.json", "cases.jsonl"
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{7}")


def new_run_id() -> str:
    """Ids sort by their start, to the millisecond."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + secrets.token_hex(2)


def log_path(results: Path, run_id: str, suite: str, case_id: str) -> Path:
    name = files.file_name(case_id)
    return results / "runs" / run_id / f"{name}{'' if suite == DEFAULT_SUITE else '.' + suite}.log"


class RunWriter:
    """Appends each result to a journal, which `finish` folds into the run's one JSON file."""

    def __init__(self, results: Path, run: Run) -> None:
        self.folder = results / "runs" / run.id
        self._results = results
        self._journal = _journal(self.folder)
        self._made = [path for path in (self.folder.parent, results) if not path.exists()]
        files.ignored_folder(results / "runs")
        self.write(run)
        if run.is_of_the_suites:
            _link_as_latest(self.folder)

    def discard(self) -> None:
        """Delete the run, and restore the folder to its previous state."""
        shutil.rmtree(self.folder, ignore_errors=True)
        if latest := next(suite_runs(self._results), None):
            _link_as_latest(latest)
            return
        with contextlib.suppress(OSError):  # another run may have begun meanwhile
            self.folder.with_name("latest").unlink(missing_ok=True)
            for path in () if run_folders(self._results) else self._made:
                (path / ".gitignore").unlink(missing_ok=True)
                path.rmdir()

    def write(self, run: Run) -> None:
        self.run = run
        files.write_file(self.folder / _RUN, to_json(run))

    def add(self, result: CaseResult, log: str | None) -> None:
        if log is not None:
            path = log_path(self._results, self.run.id, result.suite, result.id)
            with files.writing(path):
                path.write_text(log, encoding="utf-8")
            result = replace(result, log=files.shown(path))
        self._journal.append(result)

    def finish(self, run: Run, ran: Set[str]) -> Run:
        """`ran` has the tests that ran and record no result. Results go in the planned order."""
        order = {test: position for position, test in enumerate(run.planned)}
        cases = sorted(
            _results_in(self._journal), key=lambda c: order.get(c.test or c.id, len(order))
        )
        run = replace(run, cases=tuple(cases))
        self.write(replace(run, planned=tuple(test for test in run.not_run if test not in ran)))
        self._journal.remove()
        return self.run


def _link_as_latest(folder: Path) -> None:
    link = folder.with_name(f".{new_run_id()}.link")
    with contextlib.suppress(OSError):  # some file systems have no links
        try:
            link.symlink_to(folder.name)
            link.replace(folder.with_name("latest"))
        finally:
            link.unlink(missing_ok=True)


def find_run(results: Path, name: str) -> Path:
    """The folder or file of a run, given its path, its id, `latest` or `previous`."""
    paths: Iterable[Path] = (Path(name), results / "runs" / name)
    if name == "latest":
        paths = suite_runs(results)
    elif name == "previous":
        # Skip runs that failed to start, since they have nothing to compare.
        earlier = itertools.islice(suite_runs(results), 1, None)
        paths = (folder for folder in earlier if read_run(folder).cases)
    for path in paths:
        if path.is_file() or (path / _RUN).is_file():
            return path
        if inside := next(suite_runs(path), None):
            return inside
    known = run_folders(results)
    text = f"there is no run {name!r}; {files.shown(results / 'runs')} has {len(known)}"
    if name == "latest" and known:
        text += f", but none of the suites or of `check`; name one, such as {known[-1].name}"
    raise UsageError(text)


def suite_runs(results: Path) -> Iterator[Path]:
    """The runs of the suites and of `check`, newest first."""
    for folder in reversed(run_folders(results)):
        # A damaged run is not skipped, or the gate would judge the one before it.
        with contextlib.suppress(UsageError):
            if not read_run(folder).is_of_the_suites:
                continue
        yield folder


def run_folders(results: Path) -> list[Path]:
    """Oldest first. A copy that the user saved under another name is ignored."""
    folders = (path.parent for path in (results / "runs").glob(f"*/{_RUN}"))
    return sorted(folder for folder in folders if _RUN_ID.fullmatch(folder.name))


def read_run(path: Path) -> Run:
    path = path / _RUN if path.is_dir() else path
    run = files.read_json(path, Run, FORMAT)
    if not (run.cases or run.complete):
        run = replace(run, cases=tuple(_results_in(_journal(path.parent))))
    return migrated(run)


def _results_in(journal: Journal[CaseResult]) -> list[CaseResult]:
    """A command may revise a result that it has stored."""
    return list(
        {(each.suite, each.id, each.model_key, each.test): each for each in journal.read()}.values()
    )


def _journal(folder: Path) -> Journal[CaseResult]:
    return Journal(folder / _JOURNAL, CaseResult)
