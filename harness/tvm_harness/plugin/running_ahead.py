"""Runs the cases of the coming tests on all cores, while pytest goes through them in its order."""

import contextlib
import itertools
from collections.abc import Generator, Iterator

import pytest

from tvm_harness.core.case import Case
from tvm_harness.core.errors import HarnessError
from tvm_harness.plugin import stash
from tvm_harness.plugin.foreseeing import foreseen_case, is_skipped
from tvm_harness.plugin.progress import ProgressLine
from tvm_harness.runner.ordering import longest_first
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.recording import Recording
from tvm_harness.runner.run import CaseEvent, Finished, build_only, run_groups
from tvm_harness.suites.suite import Suite


def is_one_at_a_time(config: pytest.Config) -> bool:
    """A debugger wants a quiet process, and `-n 0` asks for one."""
    is_debugged = config.getoption("usepdb", False) or config.getoption("trace", False)
    return bool(is_debugged or config.getoption("numprocesses", None) == 0)


class RunningAhead:
    """A test that cannot be foreseen runs alone, after all the tests before it have ended."""

    def __init__(self, config: pytest.Config, recording: Recording, line: ProgressLine) -> None:
        self._config, self._recording, self._line = config, recording, line
        # The tests whose cases were started, until their turn comes.
        self._started: dict[str, PlannedCase] = {}
        self._ends: dict[str, Finished | HarnessError] = {}
        self._events: Generator[CaseEvent, None, None] | None = None
        # With -x or --sw, the first failure must come soon, and nothing after it counts.
        self._may_stop_early = bool(config.option.maxfail or config.getoption("stepwise", False))

    def take(self, item: pytest.Item, suite: Suite, case: Case) -> Finished | None:
        """The result of this call of the test, if it was foreseen."""
        planned = self._started.get(item.nodeid)
        if planned is None or planned.suite is not suite or planned.case is not case:
            return None
        del self._started[item.nodeid]
        if isinstance(end := self._ends.pop(item.nodeid), HarnessError):
            raise end
        return end

    # Outside the test's own phases, so that a plugin's time limit does not count the wait.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._started and not is_skipped(item):
            self._start_from(item)
        while item.nodeid in self._started and item.nodeid not in self._ends:
            self._wait_for_one()
        if len(self._ends) == len(self._started):
            self._stop()
        try:
            return (yield)
        finally:
            self._started.pop(item.nodeid, None)
            self._ends.pop(item.nodeid, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._stop()

    def _start_from(self, first: pytest.Item) -> None:
        if foreseen_case(first) is None:
            return
        cases = list(_foreseen_from(first))
        session = self._config.stash[stash.SESSION]
        self._recording.begin(self._config.stash[stash.HEADER])
        groups = [[each] for each in cases]
        if not self._may_stop_early:
            groups = longest_first(session, cases)
        self._started = {each.name: each for each in cases}
        self._events = run_groups(session, groups)

    def _wait_for_one(self) -> None:
        assert self._events is not None
        planned, end = next(self._events)
        self._line.note_checked(planned.name)
        if end is None:
            return
        self._ends[planned.name] = end
        self._line.note_finished(planned.name)
        if isinstance(end, Finished) and not self._may_stop_early:
            with contextlib.suppress(HarnessError):  # it comes again with the test's report
                self._recording.add_early(end.result, end.log)

    def _stop(self) -> None:
        if self._events is not None:
            self._events.close()
            self._events = None


def _foreseen_from(first: pytest.Item) -> Iterator[PlannedCase]:
    """It ends before a test that cannot be foreseen, or that comes a second time."""
    coming = itertools.dropwhile(lambda item: item is not first, first.session.items)
    seen = set[str]()
    for item in itertools.filterfalse(is_skipped, coming):
        planned = foreseen_case(item)
        if planned is None or item.nodeid in seen:
            return
        seen.add(item.nodeid)
        yield planned


class BuildingAhead:
    """In a worker of xdist: the timed tests come last, and are all built before any is timed."""

    def __init__(self) -> None:
        self._has_built = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        timed = {each.name for each in config.stash[stash.PLAN].cases if each.suite.is_timed}
        items.sort(key=lambda item: item.nodeid in timed)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._has_built and (own := foreseen_case(item)) and own.suite.is_timed:
            self._has_built = True
            session = item.config.stash[stash.SESSION]
            foreseen = filter(None, map(foreseen_case, item.session.items))
            for group in longest_first(session, [each for each in foreseen if each.suite.is_timed]):
                # The entry is a claim, so that each worker builds other cases.
                claim = session.cache.get("claims", (session.run_id, group[0].name), bool, bool)
                if not claim.was_cached:
                    build_only(session, group[0].case)
        return (yield)
