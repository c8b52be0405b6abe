"""Stores a run's results as they arrive, and updates expectations and baselines on request."""

import contextlib
import os
import platform
import shlex
import time
from collections.abc import Sequence, Set
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import asdict, replace

from tvm_harness.core.errors import HarnessError
from tvm_harness.core.hunt import Hunt
from tvm_harness.core.measurement import Verdict
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult
from tvm_harness.core.run import Run, Shard
from tvm_harness.matrix.options import Options
from tvm_harness.runner.planning import Plan
from tvm_harness.runner.unused_files import unused_files
from tvm_harness.steps.session import Session
from tvm_harness.store.baselines import Baselines
from tvm_harness.store.expectations import Expectations
from tvm_harness.store.history import remember
from tvm_harness.store.runs import RunWriter, new_run_id


class RunHeader(Record, frozen=True):
    """What is known about a run before its first case. Creating it needs workers."""

    versions: dict[str, str]
    seed: int
    planned: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    shard: Shard | None = None
    tvm_folder: str | None = None
    is_whole: bool | None = None


def project_warnings(session: Session) -> tuple[str, ...]:
    """The warnings that belong to no case."""
    return (*session.tvm.problems, *unused_files(session))


def header_of(session: Session, plan: Plan) -> RunHeader:
    warnings = project_warnings(session)
    planned = tuple(each.name for each in plan.cases)
    folder = None if session.tvm.is_installed else session.tvm.installation.location
    seed = session.config.seed
    return RunHeader(session.versions, seed, planned, warnings, plan.shard, folder)


class Recording:
    """A run is stored immediately, so that even one that fails to start becomes the latest run."""

    def __init__(
        self, results: Path, command: Sequence[str], options: Options, is_lazy: bool = False
    ) -> None:
        """A lazy run is not stored until it has something to record."""
        self._results, self._stated_results = results, options.results
        self._writer: RunWriter | None = None
        self.updated: list[Path] = []
        self._early: set[tuple[str | None, str, str]] = set()
        self.run_id = new_run_id()
        self._run = Run(
            id=self.run_id,
            started=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            command=shlex.join(command),
            seed=options.input_seed or 0,
            machine={
                "host": platform.node(),
                "system": platform.platform(),
                "cores": str(os.cpu_count()),
            },
            compile_only=options.compile_only,
        )
        self._started = time.monotonic()
        # Ignore a write error for now. It is raised again if there is anything to record.
        with contextlib.suppress(HarnessError):
            if not is_lazy:
                self._open()

    @property
    def folder(self) -> Path:
        return self._open().folder

    @property
    def mention(self) -> str:
        """Its id, and how to get its page."""
        command = self.report_command(self.run_id, "--out=report.html")
        return f"Run {self.run_id}. For its page: {command}"

    def report_command(self, *words: str) -> str:
        results = [f"--results={self._stated_results}"] if self._stated_results else []
        return shlex.join(["tvm-harness", "report", *words, *results])

    def begin(self, header: RunHeader) -> None:
        writer = self._open()
        header = replace(header, versions=header.versions | {"tvm-harness": version("tvm-harness")})
        writer.write(replace(writer.run, **asdict(header)))

    def note(self, **fields: object) -> None:
        """Update fields of the run itself."""
        writer = self._open()
        writer.write(replace(writer.run, **fields))

    def give_up(self, error: str) -> None:
        """Record why the run ended early."""
        if self._writer is not None:
            with contextlib.suppress(HarnessError):
                self._writer.write(replace(self._writer.run, error=error))

    def discard(self) -> None:
        """Delete the run, because pytest ran none of the harness's tests."""
        if self._writer is not None:
            self._writer.discard()
            self._writer = None

    def add_early(self, result: CaseResult, log: str | None) -> None:
        """Store a result before its test reports it, so that a kill does not lose it."""
        self.add(result, log)
        self._early.add((result.test, result.suite, result.id))

    def add(self, result: CaseResult, log: str | None) -> None:
        if (key := (result.test, result.suite, result.id)) in self._early:
            self._early.remove(key)
            return
        writer = self._open()
        writer.add(result, log)
        if result.measurement is not None and result.measurement.verdict is Verdict.RECORDED:
            baselines = Baselines(self._results)
            baselines.record(result, writer.run)
            self.updated.append(baselines.path(result.device, result.id, result.model_key).parent)

    def add_hunt(self, hunt: Hunt) -> None:
        self.note(hunts=(*self._open().run.hunts, hunt))

    def finish(
        self,
        session: Session,
        complete: bool,
        own_tests: Set[str] = frozenset(),
        other_failures: Sequence[str] = (),
    ) -> Run:
        """`own_tests` and `other_failures` are the passed and failed tests without a result."""
        writer, options = self._open(), session.config.options
        run = replace(
            writer.run,
            complete=complete,
            seconds=round(time.monotonic() - self._started, 2),
            own_tests=tuple(sorted(own_tests)),
            other_failures=tuple(dict.fromkeys(other_failures)),
        )
        run = writer.finish(run, ran={*own_tests, *other_failures})
        remember(self._results, run)
        if options.update_baseline:
            Baselines(self._results).drop_unused_builds()
        if options.update_expectations:
            self.updated += Expectations(self._results).update(run.cases)
        self.updated = list(dict.fromkeys(self.updated))
        session.machine.forget()
        if complete:
            # Otherwise trimming would mistake this run for another active one.
            session.cache.close()
        session.cache.trim(session.config.cache_bytes)
        return run

    def _open(self) -> RunWriter:
        self._writer = self._writer or RunWriter(self._results, self._run)
        return self._writer
