"""Runs each case under two TVMs, and sets the new result's status by comparing it with the old."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from tvm_harness.core.measurement import Verdict
from tvm_harness.core.record import Record
from tvm_harness.core.result import CaseResult, Outcome, Status
from tvm_harness.core.upgrade import UNDECIDED_TIMING, Difference
from tvm_harness.failures.changes import CaseState, Change, classify, how_much_worse
from tvm_harness.failures.origin import origin_of
from tvm_harness.runner.commands import upgrade_command
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.run import Finished, run_cases
from tvm_harness.steps.failures import Stop
from tvm_harness.steps.session import Session
from tvm_harness.suites.latency.baseline_comparison import TimingResult
from tvm_harness.upgrade.compile_costs import confirmed_compile_growth
from tvm_harness.upgrade.latency import time_both
from tvm_harness.wire.words import plural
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
    under = f"under TVM {old.tvm.name}"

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
    if now.status is Status.REGRESSED:
        found = [(kind, replace(each, repeat=now.repeat)) for kind, each in found]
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
    is_same_tvm = old.tvm.installation.identity == new.tvm.installation.identity
    if not (first and second and model) or is_same_tvm:
        return now
    case, timed = planned.case, None
    if not now.emulated:
        with new.log_for(case) as log:
            timed = time_both(old, new, case, model, first, second, log)
    if isinstance(timed, Stop):
        tell("not_compared", f"it could not be timed: {timed.failure.first_line}", "")
        failure = replace(timed.failure, outcome=Outcome.DEVICE_ERROR)
        return replace(now, outcome=failure.outcome, status=Status.ERROR, failure=failure)
    measured = timed.measurement if timed else None
    is_slower = _tell_timing(now.model, timed, (first.info.kernels, second.info.kernels), tell)
    growth = confirmed_compile_growth(old, new, case, model, first.info, second.info)
    growth = [*(measured.growth if measured else ()), *growth]
    if growth:
        tell("costlier", now.model, "; ".join(growth))
    if timed and measured:
        verdict = Verdict.REGRESSED if growth else measured.verdict
        measured = replace(measured, growth=tuple(growth), verdict=verdict)
        now = replace(now, measurement=measured, notes=now.notes + timed.notes)
        now = replace(now, warnings=now.warnings + timed.warnings)
    if not (is_slower or growth):
        return now
    python = str(old.config.options.tvm_python)
    repeat = upgrade_command(new.config.options, replace(case, sizes=model.sizes), python)
    news = None if measured else "; ".join(growth)
    return replace(now, status=Status.REGRESSED, repeat=repeat, news=news)


def _tell_timing(
    model: str,
    timed: TimingResult | None,
    counts: tuple[int, int],
    tell: Callable[[str, str, str], None],
) -> bool:
    """Return whether the case is slower."""
    measured, warnings = (timed.measurement, timed.warnings) if timed else (None, ())
    verdict = measured and measured.verdict
    kernels = f"{plural(counts[0], 'kernel')} became {counts[1]}"
    if measured and verdict is Verdict.REGRESSED:
        grown = [f"layer {change}" for change in measured.layers[:2]]
        grown += [f"kernel {change}" for change in measured.kernels[: 1 if grown else 2]]
        more = [kernels] if counts[0] != counts[1] else []
        tell("slower", model, "; ".join([str(measured.ratio), *more, *grown, *warnings]))
    elif measured and verdict is Verdict.IMPROVED:
        tell("faster", model, str(measured.ratio))
    elif measured and verdict is Verdict.INCONCLUSIVE:
        remarks = [str(measured.ratio), measured.remedy, *warnings]
        tell("notes", UNDECIDED_TIMING, "; ".join(remarks))
    elif counts[1] > counts[0]:
        tell("notes", "more kernels" + (" in the same time" if measured else ""), kernels)
    return verdict is Verdict.REGRESSED
