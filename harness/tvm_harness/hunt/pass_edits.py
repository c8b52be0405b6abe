"""Finds what a pass did to a graph's calls, by which two graphs are seen to meet the same fault."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure
from tvm_harness.failures.origin import Edit
from tvm_harness.steps.session import Session
from tvm_harness.triage.stages import RelaxCall, stages_of

# Calls of kernels and of fused functions all look alike.
_OPAQUE = {"call_tir", "function"}
# The folder of TVM whose code checks the operands of a new call.
_TYPE_INFERENCE = "src/relax/op/"


class PassEdit(Record, frozen=True):
    edit: Edit = "replaces"
    # The Relax operators of those calls. It is empty if they are not known.
    operators: tuple[str, ...] = ()


def edit_by(session: Session, case: Case, pass_name: str, failure: Failure | None) -> PassEdit:
    stages = stages_of(session, case, only_used=True)
    is_in_the_pass = failure is not None and failure.pass_name == pass_name
    if failure and is_in_the_pass and stages and str(failure.source).startswith(_TYPE_INFERENCE):
        # It left no module to compare, so any call of the reduced graph may be the edited one.
        return _of("mistypes", {call.operator for call in stages[-1].calls} - _OPAQUE)
    for before, after in pairwise(stages):
        if after.name == pass_name and (found := _edit(before.calls, after.calls)).operators:
            return found if _OPAQUE.isdisjoint(found.operators) else PassEdit()
    return PassEdit()


def _edit(before: Sequence[RelaxCall], after: Sequence[RelaxCall]) -> PassEdit:
    was, now = ([call.operator for call in calls] for calls in (before, after))
    removed, inserted = Counter(was) - Counter(now), Counter(now) - Counter(was)
    kept = [(call.text, call.settings) for call in after]
    changed = [call.operator for call in before if (call.text, call.settings) not in kept]
    if removed and not inserted:
        return _of("removes", removed)
    if inserted and not (removed or changed):
        return _of("inserts", inserted)
    if was != now and not (removed or inserted):
        pairs = (pair for pair in zip(was, now, strict=True) if pair[0] != pair[1])
        return _of("reorders", (operator for pair in pairs for operator in pair))
    # A pass may also rename variables, so they count only if nothing else has changed.
    rewired = [call.operator for call in before if call not in after]
    return _of("replaces", changed or removed or rewired)


def _of(edit: Edit, operators: Iterable[str]) -> PassEdit:
    return PassEdit(edit, tuple(sorted(set(operators))))
