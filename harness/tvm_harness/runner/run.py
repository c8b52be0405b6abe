"""Runs a list of cases. pytest and every command come through here."""

import contextlib
import os
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from functools import partial

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.errors import HarnessError, internal_error
from tvm_harness.core.record import Record
from tvm_harness.core.result import DEFAULT_SUITE, CaseResult, Failure, Outcome
from tvm_harness.runner.hints import with_hint
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.results import result_of
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.session import Session
from tvm_harness.steps.sharing import sharing_work
from tvm_harness.store.files import shown
from tvm_harness.store.runs import log_path
from tvm_harness.timing.schedule import TimingTask, time_all
from tvm_harness.workers.log import Log
from tvm_harness.workers.threads import as_finished


class Finished(Record, frozen=True):
    observation: Observation
    result: CaseResult
    # The text of its log file, if it gets one.
    log: str | None


class _Unfinished(Record, frozen=True):
    """What a case's phases have given so far."""

    seen: Observation = Observation()
    printed: str = ""
    retries: tuple[str, ...] = ()
    seconds: float = 0.0


# A case with its end. That is None when it has been checked, and is yet to be timed.
CaseEvent = tuple[PlannedCase, Finished | HarnessError | None]


def run_cases(session: Session, planned: Sequence[PlannedCase]) -> Generator[Finished, None, None]:
    """Run the cases in parallel, and yield them in the order in which they finish."""
    with contextlib.closing(run_groups(session, by_build(planned))) as events:
        for _, end in events:
            if isinstance(end, HarnessError):
                raise end
            if end is not None:
                yield end


def by_build(planned: Sequence[PlannedCase]) -> list[list[PlannedCase]]:
    """Group the cases that differ only in their suite or their device."""
    groups = defaultdict[object, list[PlannedCase]](list)
    for each in planned:
        case = each.case
        build = (case.model.key, case.target.label, case.level.name, case.sizes.label, case.prepare)
        groups[build].append(each)
    return list(groups.values())


def run_groups(
    session: Session, groups: Sequence[Sequence[PlannedCase]]
) -> Generator[CaseEvent, None, None]:
    """Check all the cases, starting the groups in order, and then time those that are timed."""
    timings: list[TimingTask[CaseEvent]] = []
    checks = as_finished(partial(_check_group, session), groups, session.config.at_once)
    keeping = session.devices.gpu_contexts.keeping() if groups[1:] else contextlib.nullcontext()
    with keeping, contextlib.closing(checks):
        for index, ends in checks:
            for planned, end in zip(groups[index], ends, strict=True):
                if isinstance(end, _Unfinished):
                    timings.append((planned.case, partial(_time, session, planned, end)))
                    yield planned, None
                else:
                    yield planned, end
    timings.sort(key=lambda task: task[0].id)
    yield from time_all(session, timings)


def build_only(session: Session, case: Case) -> None:
    """Fill the cache. The case itself reports any problem."""
    with session.machine.shared(), session.log_for(case) as log, contextlib.suppress(HarnessError):
        _guarded(partial(observe, session, case, only_build=True), log)


def _check_group(
    session: Session, group: Sequence[PlannedCase]
) -> list[Finished | _Unfinished | HarnessError]:
    with session.machine.shared(), sharing_work():
        return [_check(session, planned) for planned in group]


def _check(session: Session, planned: PlannedCase) -> Finished | _Unfinished | HarnessError:
    suite, case = planned.suite, planned.case
    try:
        checked = _after(session, planned, _Unfinished(), partial(suite.check, session, case))
        if suite.is_timed and not (checked.seen.failures or session.config.options.no_timing):
            return checked
        return _finish(session, planned, checked)
    except HarnessError as error:
        return error


def _time(session: Session, planned: PlannedCase, checked: _Unfinished) -> CaseEvent:
    assert planned.suite.time is not None
    phase = partial(planned.suite.time, session, planned.case, checked.seen)
    try:
        return planned, _finish(session, planned, _after(session, planned, checked, phase))
    except HarnessError as error:
        return planned, error


def _after(
    session: Session, planned: PlannedCase, before: _Unfinished, phase: Callable[[Log], Observation]
) -> _Unfinished:
    with session.log_for(planned.case) as log:
        started = time.monotonic()
        seen = _guarded(phase, log).with_device_reports(log.from_the_device)
        seconds = before.seconds + time.monotonic() - started
        return _Unfinished(
            seen, before.printed + log.text(), (*before.retries, *log.retries), seconds
        )


def _guarded(phase: Callable[[Log], Observation], log: Log) -> Observation:
    try:
        return phase(log)
    except HarnessError:
        raise
    except Exception as error:  # noqa: BLE001 (a bug of ours must not look like a finding)
        os.write(log.fileno(), traceback.format_exc().encode(errors="replace"))
        failure = Failure(Outcome.DEVICE_ERROR, "harness", internal_error(error), is_internal=True)
        return Observation().failed(failure)


def _finish(session: Session, planned: PlannedCase, done: _Unfinished) -> Finished:
    suite, case, seen = planned.suite, planned.case, done.seen
    result = result_of(session, planned, seen, done.retries, done.seconds)
    if planned.wants_hint and suite.name == DEFAULT_SUITE:
        result = with_hint(session, case, seen, result)
    if not (result.outcome.is_defect or (done.printed and result.status.fails)):
        return Finished(seen, result, None)
    path = log_path(session.config.results, session.run_id, suite.name, case.id)
    text = f"{result.describe()}\n\n{done.printed}"
    return Finished(seen, replace(result, log=shown(path)), text)
