"""Runs cases in the process that runs tests, and puts their results in pytest's reports."""

import warnings
from collections.abc import Generator, Sequence

import msgspec
import pytest
from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import HarnessError
from tvm_harness.core.hunt import Hunt
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseFailed, CaseResult, Status
from tvm_harness.plugin import stash
from tvm_harness.plugin.extent import is_whole_project
from tvm_harness.plugin.running_ahead import RunningAhead
from tvm_harness.plugin.selecting import case_of, is_hunt, planned_case
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.readiness import get_ready
from tvm_harness.runner.recording import RunHeader, header_of
from tvm_harness.runner.run import run_cases
from tvm_harness.runner.runner import Runner
from tvm_harness.suites.suite import Suite


class ReportPayload(Record, frozen=True):
    """xdist sends only test reports from a worker, so this is attached to them as JSON."""

    # Each result with its log.
    results: list[tuple[CaseResult, str | None]]
    header: RunHeader | None
    # Whether the test failed because of its result, which the summary explains in full.
    is_verdict: bool
    # Whether it is a user's own test, which takes a case but records no result.
    is_own: bool
    hunts: list[Hunt]


class ExecutionPlugin:
    def __init__(self, config: pytest.Config, ahead: RunningAhead | None) -> None:
        self._config, self._ahead = config, ahead
        # What the test's case took, if it ran before the test began.
        self._seconds_ahead = 0.0
        self._results: list[tuple[CaseResult, str | None]] = []
        self._header: RunHeader | None = None
        self._item: pytest.Item | None = None
        self._has_deselected = False
        config.stash[stash.RUNNER] = Runner(self._take)
        self._hunts = config.stash.setdefault(stash.HUNTS, [])

    def _take(self, suite: Suite, case: Case) -> CaseResult:
        item = self._item
        if finished := item and self._ahead and self._ahead.take(item, suite, case):
            self._seconds_ahead = finished.result.seconds
        else:
            planned = planned_case(item, suite, case) if item else PlannedCase(suite, case)
            (finished,) = run_cases(self._config.stash[stash.SESSION], [planned])
        result = finished.result
        measured = result.measurement
        if measured is not None and measured.verdict.is_unsettled and not measured.is_advisory:
            text = f"a timing is unsettled: {measured.verdict}"
            warnings.warn(pytest.PytestWarning(text), stacklevel=1)
        self._results.append((result, finished.log))
        return result

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        # A plan that is already made means that these are only the tests of other shards.
        is_sharding = stash.PLAN in self._config.stash
        self._has_deselected |= not is_sharding and any(map(case_of, items))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        shared, kept = self._config.stash, {item.nodeid for item in session.items if case_of(item)}
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["harness_has_suites"] = stash.HAS_SUITES in shared
        if self._config.option.collectonly or stash.PLAN not in shared:
            return
        kept &= {each.name for each in shared[stash.PLAN].cases}
        if not (kept or any(map(is_hunt, session.items))):
            return
        # Another plugin, such as that of --lf, may have dropped tests since the plan was made.
        plan = replace(
            shared[stash.PLAN], cases=[c for c in shared[stash.PLAN].cases if c.name in kept]
        )
        try:
            shared[stash.SESSION] = get_ready(shared[stash.SESSION], plan)
            header = header_of(shared[stash.SESSION], plan)
            is_whole = is_whole_project(self._config, self._has_deselected)
            self._header = shared[stash.HEADER] = replace(header, is_whole=is_whole)
        except HarnessError as error:
            if not hasattr(self._config, "workeroutput"):
                shared[stash.ERROR] = str(error)
                raise pytest.UsageError(str(error)) from None
            # If an xdist worker raises here, xdist treats it as a crash and restarts it.
            self._config.workeroutput["harness_error"] = str(error)
            session.items.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from self._with_verdict(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from self._with_verdict(item))

    def _with_verdict(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item = item
        try:
            return (yield)
        except CaseFailed as failed:
            result = failed.result
        except HarnessError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        summary = result.failure.first_line if result.failure else ""
        if result.status is Status.KNOWN:
            pytest.xfail(f"{result.headline}: {summary}")
        if result.status is Status.SKIPPED:
            raise pytest.skip.Exception(f"{result.outcome}: {summary}", _use_item_location=True)
        raise ExplainedFailure(result.describe(), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        report.duration += self._seconds_ahead
        self._seconds_ahead = 0.0
        is_own = call.when == "call" and report.passed and case_of(item) and not self._results
        if self._results or self._header or is_own or self._hunts:
            is_verdict = call.excinfo is not None and call.excinfo.errisinstance(ExplainedFailure)
            payload = ReportPayload(
                self._results, self._header, is_verdict, bool(is_own), self._hunts
            )
            report.harness = msgspec.json.encode(payload).decode()  # type: ignore[attr-defined]
            self._results, self._header = [], None
            self._hunts.clear()
        return report


class ExplainedFailure(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """A failure that the summary explains in full."""


ExplainedFailure.__name__ = ExplainedFailure.__qualname__ = "Failed"
ExplainedFailure.__module__ = "builtins"
