"""Runs each case under two TVMs, and sets the new result's status by comparing it with the old."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from tvm_harness.core.measurement import Verdict
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.core.upgrade import Difference
from tvm_harness.failures.changes import CaseState, Change, classify, how_much_worse
from tvm_harness.failures.origin import origin_of
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.run import Finished, run_cases
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.session import Session
from tvm_harness.upgrade.latency import time_both
from tvm_harness.workers.threads import as_finished


class Compared(Record, frozen=True):
    planned: PlannedCase
    result: CaseResult
    log: str | None
    # Each difference, with the field of `Upgrade` that lists it.
    differences: tuple[tuple[str, Difference], ...]


def compare_cases(
    old: Session, new: Session, planned: Sequence[PlannedCase], say: Callable[[str], None]
) -> Iterator[Compared]:
    def under_both(each: PlannedCase) -> Compared:
        (before,), (after,) = (run_cases(session, [each]) for session in (old, new))
        return _compared(old, new, each, before, after)

    for number, (_, done) in enumerate(as_finished(under_both, planned, new.config.at_once), 1):
        kinds = ", ".join(kind.replace("_", " ") for kind, _ in done.differences) or "no news"
        say(f"{number}/{len(planned)} {done.result.title}: {kinds}")
        yield done


def _compared(
    old: Session, new: Session, planned: PlannedCase, before: Finished, after: Finished
) -> Compared:
    was, now, found = before.result, after.result, list[tuple[str, Difference]]()
    under = f"under TVM {old.tvm.version}"

    def tell(kind: str, cause: str, message: str = "") -> None:
        about = (now.id, now.suite, now.model, now.opt_level, was.outcome, after.result.outcome)
        found.append((kind, Difference(*about, cause, message)))

    change = classify(CaseState.of(was), CaseState.of(now))
    if change is Change.NOT_COMPARED:
        now = was if now.outcome.is_tested else now
        tell("not_compared", now.summary)
    elif change is Change.FIXED:
        now = replace(now, status=Status.OK, news=f"fixed: {was.outcome} {under}")
        tell("fixed", _cause(was), was.summary)
    elif change is Change.BROKE:
        now = replace(now, status=Status.NEW, news=f"it passes {under}")
        tell("broke", _cause(now), now.summary)
    elif change is Change.WORSE:
        news = f"worse than {under}: {how_much_worse(was, now)}"
        now = replace(now, status=Status.DIFFERENT, news=news)
        tell("broke", _cause(now), f"{now.summary}; {now.news}")
    elif now.outcome is Outcome.PASS:
        now = _timed(old, new, planned, before, after, tell)
    else:
        now = replace(now, status=Status.KNOWN, news=f"it fails {under} too")
        if change is Change.DIFFERENT:
            tell("notes", f"it fails under both: {was.outcome}, and now {now.outcome}")
    return Compared(planned, now, after.log, tuple(found))


def _cause(result: CaseResult) -> str:
    assert result.failure is not None
    origin = origin_of(result.failure, result.model)
    return " | ".join(filter(None, (origin.outcome, origin.model, origin.signature)))


def _timed(
    old: Session,
    new: Session,
    planned: PlannedCase,
    before: Finished,
    after: Finished,
    tell: Callable[[str, str, str], None],
) -> CaseResult:
    now = replace(after.result, status=Status.OK, news=None)
    first, second, model = (
        before.observation.build,
        after.observation.build,
        after.observation.model,
    )
    # The cache keeps each TVM's libraries apart, so the same path means the same TVM.
    if not (first and second and model) or first.library == second.library:
        return now
    with new.log_for(planned.case) as log:
        measured = (
            None if now.emulated else time_both(old, new, planned.case, model, first, second, log)
        )
    if isinstance(measured, Stop):
        tell("not_compared", f"it could not be timed: {measured.failure.first_line}", "")
        failure = replace(measured.failure, outcome=Outcome.DEVICE_ERROR)
        return replace(now, outcome=failure.outcome, status=Status.ERROR, failure=failure)
    verdict, counts = measured and measured.verdict, (first.info.kernels, second.info.kernels)
    kernels = "{} kernels became {}".format(*counts)
    if measured and verdict is Verdict.REGRESSED:
        grown = "; ".join(f"kernel {change}" for change in measured.kernels[:2])
        more = ([kernels] if counts[0] != counts[1] else []) + ([grown] if grown else [])
        tell("slower", now.model, "; ".join([str(measured.ratio), *more]))
        return replace(now, measurement=measured, status=Status.REGRESSED)
    if measured and verdict is Verdict.IMPROVED:
        tell("faster", now.model, str(measured.ratio))
    elif measured and verdict is Verdict.INCONCLUSIVE:
        tell("notes", "the timing settles nothing", str(measured.ratio))
    elif counts[1] > counts[0]:
        tell("notes", "more kernels" + (" in the same time" if measured else ""), kernels)
    return replace(now, measurement=measured)
