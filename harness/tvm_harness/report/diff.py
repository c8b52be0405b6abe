"""Lists what changed between two runs."""

from collections import defaultdict

from tvm_harness.core.record import Record
from tvm_harness.core.result import DEFAULT_SUITE, CaseResult, Outcome, Status
from tvm_harness.core.run import Run
from tvm_harness.failures.origin import origin_of, worsening
from tvm_harness.report.grouping import in_order
from tvm_harness.wire.words import plural


class Change(Record, frozen=True):
    id: str
    suite: str
    model: str
    target: str
    opt_level: int | str
    before: Outcome | None
    after: Outcome | None
    message: str


class Changes(Record, frozen=True):
    before: str
    after: str
    # Each version that differs, and the seed if it does, as it was and as it is.
    versions: dict[str, tuple[str | None, str | None]]
    broke: list[Change]
    fixed: list[Change]
    changed: list[Change]
    # Tested in one run only.
    not_compared: list[Change]
    same: list[str]


def compare_runs(before: Run, after: Run) -> Changes:
    was, now = (run.versions | {"seed": str(run.seed)} for run in (before, after))
    versions = {n: (was.get(n), now.get(n)) for n in was | now if was.get(n) != now.get(n)}
    changes = Changes(before.id, after.id, versions, [], [], [], [], [])
    by_device = _has_several_places(before) or _has_several_places(after)
    old, new = ({_key(r, by_device): r for r in in_order(run.cases)} for run in (before, after))
    for key, result in (old | new).items():
        one, other = old.get(key), new.get(key)
        kind, message = _classify(one, other)
        place = (result.id, result.suite, result.model, result.target, result.opt_level)
        change = Change(
            *place, one.outcome if one else None, other.outcome if other else None, message
        )
        getattr(changes, kind).append(result.id if kind == "same" else change)
    return changes


def describe_changes(changes: Changes) -> str:
    lines = [f"{changes.before} → {changes.after}"]
    lines += [f"  {name} {was} → {now}" for name, (was, now) in changes.versions.items()]
    lines += [] if changes.versions else ["  the versions are the same"]
    for title, members in (
        ("Broke", changes.broke),
        ("Fixed", changes.fixed),
        ("Changed", changes.changed),
        ("Not compared", changes.not_compared),
    ):
        lines += ["", f"{title} ({len(members)})"] if members else []
        said = None
        for change in members:
            suite = "" if change.suite == DEFAULT_SUITE else f" ({change.suite})"
            lines.append(
                f"  {change.id}{suite}: {change.before or 'not run'} → {change.after or 'not run'}"
            )
            lines += [f"    {change.message}"] if change.message not in ("", said) else []
            said = change.message
    return "\n".join([*lines, "", f"{plural(len(changes.same), 'case')} stayed the same."])


def _has_several_places(run: Run) -> bool:
    """If not, it is compared with another such run, whichever devices those two are on."""
    targets = defaultdict(set)
    for case in (case for case in run.cases if case.device != "local"):
        targets[case.target_kind].add(case.target)
    return len({c.device for c in run.cases}) > 1 or any(len(t) > 1 for t in targets.values())


def _key(result: CaseResult, by_device: bool) -> tuple[object, ...]:
    place = (result.device, result.target) if by_device else _variant(result)
    where = (result.suite, result.model_key, result.target_kind, result.opt_level)
    return (*where, result.sizes, result.prepare, place)


def _variant(result: CaseResult) -> str:
    """What tells two targets of one kind apart on this machine."""
    is_plain = result.target == result.target_kind or result.device != "local"
    return "" if is_plain else result.target


def _classify(one: CaseResult | None, other: CaseResult | None) -> tuple[str, str]:
    if one is None or other is None:
        return "not_compared", ""
    if not (_are_comparable(one, other) or _are_comparable(other, one)):
        return "same" if one.outcome == other.outcome else "not_compared", ""
    was, now = (result.failure if result.outcome.is_defect else None for result in (one, other))
    if was is None or now is None:
        if was is not None:
            return "fixed", f"it was: {was.first_line}"
        return _classify_timing(one, other) if now is None else ("broke", now.first_line)
    if origin_of(was) != origin_of(now):
        return "changed", f"{now.first_line} (it was: {was.first_line})"
    worse = worsening(was.error, one.wrong_outputs, other)
    return ("changed", worse) if worse else ("same", "")


def _classify_timing(one: CaseResult, other: CaseResult) -> tuple[str, str]:
    """By how each stood to its baseline, since times from two runs are a poor judge."""
    if other.status is Status.REGRESSED and one.status is not Status.REGRESSED:
        return "broke", f"regressed: {other.summary}"
    if one.status is Status.REGRESSED and other.status is not Status.REGRESSED:
        is_settled = other.measurement is not None and not other.measurement.verdict.is_unsettled
        return "fixed" if is_settled else "not_compared", f"it was regressed: {one.summary}"
    return "same", ""


def _are_comparable(one: CaseResult, other: CaseResult) -> bool:
    """A case that was only compiled says as much of a failure to build as one that ran."""
    if one.outcome is Outcome.COMPILED:
        return other.failure is not None and other.failure.is_in_build
    return one.outcome.is_tested and other.outcome.is_tested
