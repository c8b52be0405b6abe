"""Runs a list of cases. pytest and every command come through here."""

import os
import time
import traceback
from collections.abc import Generator, Sequence
from functools import partial

from msgspec.structs import replace

from tvm_harness.core.errors import HarnessError, internal_error
from tvm_harness.core.record import Record
from tvm_harness.core.result import DEFAULT_SUITE, CaseResult, Failure, Outcome
from tvm_harness.runner.hints import with_hint
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.results import result_of
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.session import Session
from tvm_harness.store.files import shown
from tvm_harness.store.runs import log_path
from tvm_harness.workers.log import Log
from tvm_harness.workers.threads import as_finished


class Finished(Record, frozen=True):
    observation: Observation
    result: CaseResult
    # The text of its log file, if it gets one.
    log: str | None


def run_cases(session: Session, planned: Sequence[PlannedCase]) -> Generator[Finished, None, None]:
    """Run the cases in parallel, and yield them in the order in which they finish."""
    for _, finished in as_finished(partial(_run, session), planned, session.config.at_once):
        yield finished


def _run(session: Session, planned: PlannedCase) -> Finished:
    suite, case = planned.suite, planned.case
    with session.machine.shared(), session.log_for(case) as log:
        started = time.monotonic()
        seen = _checked(session, planned, log).with_device_reports(log.from_the_device)
        result = result_of(session, planned, seen, log.retries, time.monotonic() - started)
        printed = log.text()
        if planned.wants_hint and suite.name == DEFAULT_SUITE:
            result = with_hint(session, case, seen, result)
    if not (result.outcome.is_defect or (printed and result.status.fails)):
        return Finished(seen, result, None)
    path = log_path(session.config.results, session.run_id, suite.name, case.id)
    return Finished(seen, replace(result, log=shown(path)), f"{result.describe()}\n\n{printed}")


def _checked(session: Session, planned: PlannedCase, log: Log) -> Observation:
    try:
        return planned.suite.check(session, planned.case, log)
    except HarnessError:
        raise
    except Exception as error:  # noqa: BLE001 (a bug of ours must not look like a finding)
        os.write(log.fileno(), traceback.format_exc().encode(errors="replace"))
        failure = Failure(Outcome.DEVICE_ERROR, "harness", internal_error(error), is_internal=True)
        return Observation().failed(failure)
