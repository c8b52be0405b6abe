"""Lists what changed between two runs."""

from collections import defaultdict

from tvm_harness.core.record import Record
from tvm_harness.core.result import DEFAULT_SUITE, CaseResult, Outcome, Status
from tvm_harness.core.run import Run
from tvm_harness.failures.changes import CaseState, Change, classify, how_much_worse
from tvm_harness.report.grouping import in_order
from tvm_harness.wire.words import plural


class ChangedCase(Record, frozen=True):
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
    # The old and the new value of each version that differs, and of the seed if it differs.
    versions: dict[str, tuple[str | None, str | None]]
    broke: list[ChangedCase]
    fixed: list[ChangedCase]
    changed: list[ChangedCase]
    # Tested in one run only.
    not_compared: list[ChangedCase]
    same: list[str]


def compare_runs(before: Run, after: Run) -> Changes:
    was, now = (run.versions | {"seed": str(run.seed)} for run in (before, after))
    versions = {n: (was.get(n), now.get(n)) for n in was | now if was.get(n) != now.get(n)}
    changes = Changes(before.id, after.id, versions, [], [], [], [], [])
    by_device = _has_several_places(before) or _has_several_places(after)
    old, new = ({_key(r, by_device): r for r in in_order(run.cases)} for run in (before, after))
    for key, result in (old | new).items():
        one = old.get(key)
        other = new.get(key)
        kind, message = _list_and_message(one, other)
        place = (result.id, result.suite, result.model, result.target, result.opt_level)
        change = ChangedCase(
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
    """Two runs that each have one device are compared with each other, whatever the devices."""
    targets = defaultdict(set)
    for case in run.cases:
        if case.device != "local":
            targets[case.target_kind].add(case.target)
    return len({c.device for c in run.cases}) > 1 or any(len(t) > 1 for t in targets.values())


def _key(result: CaseResult, by_device: bool) -> tuple[object, ...]:
    place = (result.device, result.target) if by_device else _variant(result)
    where = (result.suite, result.model_key, result.target_kind, result.opt_level)
    return (*where, result.sizes, result.prepare, place)


def _variant(result: CaseResult) -> str:
    """What distinguishes two targets of one kind on this machine."""
    is_plain = result.target == result.target_kind or result.device != "local"
    return "" if is_plain else result.target


def _list_and_message(before: CaseResult | None, after: CaseResult | None) -> tuple[str, str]:
    """The field of `Changes` that lists the case, and what to say about it."""
    if before is None or after is None:
        return "not_compared", ""
    change = classify(CaseState.of(before), CaseState.of(after))
    if change is Change.BROKE:
        return "broke", _problem(after)
    if change is Change.FIXED:
        return "fixed", f"it was: {_problem(before)}"
    if change in (Change.WORSE, Change.DIFFERENT):
        now = how_much_worse(before, after) or _problem(after)
        return "changed", f"{now} (it was: {_problem(before)})"
    if change is Change.NOT_COMPARED and before.status is Status.REGRESSED:
        return "not_compared", f"it was: {_problem(before)}"
    return "same" if before.outcome is after.outcome else "not_compared", ""


def _problem(result: CaseResult) -> str:
    return result.failure.first_line if result.failure else f"regressed: {result.summary}"
