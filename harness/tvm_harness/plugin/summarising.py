"""Stores the run and prints its summary, in the one process that sees every report."""

from collections.abc import Generator
from typing import Any

import msgspec
import pytest

from tvm_harness.core.errors import HarnessError
from tvm_harness.core.hunt import new_defects
from tvm_harness.core.run import Run
from tvm_harness.plugin import stash
from tvm_harness.plugin.benchmarking import add_benchmark, hide_long_table
from tvm_harness.plugin.executing import ReportPayload
from tvm_harness.report.verdict import exit_code
from tvm_harness.runner.recording import Recording
from tvm_harness.steps.session import Session
from tvm_harness.store.files import shown
from tvm_harness.store.known_defects import KnownDefects

_LINES_OF_A_SCREEN = 30


class SummaryPlugin:
    def __init__(self, shared: Session, recording: Recording, config: pytest.Config) -> None:
        self._shared = shared
        self._config = config
        self._recording = recording
        # Whether collection has ended, and found no test that takes a `case`.
        self._has_no_suites = False
        self._is_collected_whole = True
        self._has_results = False
        self._run: Run | None = None
        self._explained: set[str] = set()
        self._errors: dict[str, pytest.ExitCode] = {}
        self._own_tests: set[str] = set()
        self._other_failures: list[str] = []
        self._session: pytest.Session | None = None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["harness_run"] = self._shared.run_id

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})
        self._has_no_suites = self._has_no_suites or output.get("harness_has_suites") is False
        if message := output.get("harness_error"):
            self._errors[message] = pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Remove it from the report, because pytest keeps all reports in memory.
        text = report.__dict__.pop("harness", None)
        payload = text and msgspec.json.decode(text, type=ReportPayload)
        if report.failed and not (payload and payload.is_verdict):
            self._other_failures.append(report.nodeid)
        if not payload:
            return
        if payload.is_own:
            self._own_tests.add(report.nodeid)
        if payload.is_verdict:
            self._explained.add(report.nodeid)
        try:
            if payload.header is not None:
                self._config.stash[stash.HEADER] = payload.header
                self._recording.begin(payload.header)
            for result, log in payload.results:
                self._recording.add(result, log)
                self._has_results = True
                add_benchmark(self._config, result)
            for hunt in payload.hunts:
                self._recording.add_hunt(hunt)
                if hunt.was_kept and (hunt.new or hunt.mended):
                    self._recording.updated.append(KnownDefects(self._shared.config.results).path)
                self._has_results = True
        except HarnessError as error:
            self._errors[str(error)] = pytest.ExitCode.INTERNAL_ERROR
            if self._session is not None:
                self._session.shouldfail = "results cannot be stored"

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._other_failures.append(report.nodeid)
            self._is_collected_whole = False

    def pytest_collection_finish(self) -> None:
        self._has_no_suites = stash.HAS_SUITES not in self._config.stash

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        has_started = self._is_collected_whole and exitstatus != pytest.ExitCode.USAGE_ERROR
        is_ours = (
            self._has_results or self._shared.config.options.nightly or not self._has_no_suites
        )
        if has_started and not is_ours:
            self._recording.discard()  # it was a run of the project's other tests
            return
        stopped = session.shouldstop or session.shouldfail or self._errors
        is_complete = exitstatus in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED) and not stopped
        if error := self._config.stash.get(stash.ERROR, None) or next(iter(self._errors), None):
            self._recording.give_up(error)
        try:
            run = self._recording.finish(
                self._shared, is_complete, self._own_tests, self._other_failures
            )
            # If no case started, pytest's own message is enough.
            self._run = run if run.versions else None
        except HarnessError as problem:
            self._errors[str(problem)] = pytest.ExitCode.INTERNAL_ERROR
        if self._own_tests and self._run is not None and not (self._run.cases or self._run.hunts):
            self._run = None
        if self._errors:
            session.exitstatus = max(self._errors.values())
        elif self._run is not None and self._run.has_internal_errors:
            session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
        elif self._run is not None and exitstatus == 0 and exit_code(self._run, "pytest"):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        """Failures that the summary explains are not also listed individually, except with -v."""
        hide_long_table(self._config)
        failed = terminalreporter.stats.get("failed")
        if failed and self._run is not None and self._config.get_verbosity() < 1:
            terminalreporter.stats["failed"] = [
                r for r in failed if r.nodeid not in self._explained
            ]
        try:
            yield
        finally:
            if failed:
                terminalreporter.stats["failed"] = failed
        if self._run is not None:
            terminalreporter.section("tvm-harness")
            terminalreporter.line(self._summary_of(self._run))
            for path in self._recording.updated:
                terminalreporter.line(f"Updated {shown(path)}")
            terminalreporter.line(f"Stored in {shown(self._recording.folder)}")
        for message in self._errors:
            terminalreporter.line(f"ERROR: {message}", red=True)

    def _summary_of(self, run: Run) -> str:
        from tvm_harness.report.brief import render_briefly
        from tvm_harness.report.change_summary import summarise_changes_in
        from tvm_harness.report.terminal import render

        summary = summarise_changes_in(self._shared.config.results, run)
        text = render(run, summary)
        has_passed = self._session is not None and self._session.exitstatus == pytest.ExitCode.OK
        has_news = any(case.accepted for case in run.cases) or new_defects(run.hunts)
        is_wanted = self._config.get_verbosity() > 0 or text.count("\n") < _LINES_OF_A_SCREEN
        if is_wanted or has_news or not has_passed:
            return text
        return render_briefly(run, summary, self._recording.report_command())
