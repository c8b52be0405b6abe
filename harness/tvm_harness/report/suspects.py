"""Lists what differed between two runs of a case. One is called the cause only if it is alone."""

from collections import defaultdict

from msgspec.structs import asdict

from tvm_harness.core.result import Conditions, Outcome
from tvm_harness.core.versions import COMMIT, changed_versions
from tvm_harness.failures.gate_status import GateStatus
from tvm_harness.report.timeline import Timeline
from tvm_harness.wire.words import some_of

_MAX_NAMED = 4
_HASHES = ("model", "inputs", "tolerances", "pipeline", "target")
_UNRECORDED = "The model or the settings may have changed too; {} did not record them."


def cause_words(timeline: Timeline, case: int, earlier: int, later: int, verb: str) -> str:
    """`verb` says what happened, as in "It broke"."""
    was, now = timeline.runs[earlier], timeline.runs[later]
    before, after = (timeline.conditions_at(position, case) for position in (earlier, later))
    suspects = _changed_conditions(before, after)
    tvm = f"TVM changed from {was.tvm} to {now.tvm}"
    suspects += [tvm] if was.tvm != now.tvm else []
    for name, (old, new) in changed_versions(was.versions, now.versions).items():
        suspects += [f"{name} changed from {old} to {new}"] if name not in ("tvm", COMMIT) else []
    if machine := changed_versions(was.machine, now.machine):
        details = ", ".join(f"{name} {old} → {new}" for name, (old, new) in machine.items())
        suspects.append(f"the machine changed ({details})")
    ends = [timeline.end_at(position, case) for position in (earlier, later)]
    is_slow = any(end.standing is GateStatus.REGRESSED for end in ends)
    if is_slow and timeline.has_changed_baseline(earlier, later, case):
        suspects.append("the baseline changed")
    # Earlier releases did not record the limits, which can cause only these outcomes.
    needs_limits = any(end.outcome in (Outcome.TIMEOUT, Outcome.CRASH) for end in ends)
    lacking = [each is None or (needs_limits and not each.memory_limit) for each in (before, after)]
    is_recorded = not any(lacking)
    if not suspects:
        return "Nothing that runs record has changed." if is_recorded else ""
    if len(suspects) > 1:
        text = f"Any of these may be the cause: {'; '.join(suspects)}."
    elif suspects == [tvm] and is_recorded:
        text = f"{verb} with TVM {now.tvm}."
    else:
        text = f"{suspects[0][0].upper()}{suspects[0][1:]}."
        text += " Nothing else did." if is_recorded else ""
    who = "those runs" if all(lacking) else "one of those runs"
    return text if is_recorded else f"{text} {_UNRECORDED.format(who)}"


def differences_from(timeline: Timeline, position: int) -> list[str]:
    """What differs between that run and this one, in any case."""
    earlier = timeline.runs[position]
    was, now = (run.versions | run.machine for run in (earlier, timeline.runs[-1]))
    found = [f"{name} {old} → {new}" for name, (old, new) in changed_versions(was, now).items()]
    found = found or ["the same versions" + (" and machine" if earlier.machine else "")]
    models = defaultdict[str, dict[str, None]](dict)
    for number, case in enumerate(timeline.cases):
        before = case.conditions and timeline.conditions_at(position, number)
        for change in _changed_conditions(before, case.conditions):
            models[change][case.model] = None
    return found + [f"{what} for {some_of(list(m), _MAX_NAMED)}" for what, m in models.items()]


def _changed_conditions(before: Conditions | None, after: Conditions | None) -> list[str]:
    if before is None or after is None or before == after:
        return []
    return [
        f"the {name.replace('_', ' ')} changed"
        + ("" if name in _HASHES else f" from {old} to {new}")
        for name, old in asdict(before).items()
        if old and (new := getattr(after, name)) and old != new
    ]
