"""Tunes one case with the search that was asked for, or with one that can work for it."""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.record import Record
from tvm_harness.core.result import Failure
from tvm_harness.core.tuning_records import SAMPLED_LEVEL, TaskReport
from tvm_harness.failures.gate_status import NOT_TVM_FAULTS
from tvm_harness.matrix.levels import FAST, find_level
from tvm_harness.steps.observe import observe
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, Workaround
from tvm_harness.store.tuning_folders import has_records, read_info
from tvm_harness.tune.guided import GuidedTuner
from tvm_harness.tune.sampled import Tuner
from tvm_harness.tune.tuning_run import Budget, tuning_case
from tvm_harness.tune.whole_model import WholeModelCheck
from tvm_harness.wire.words import plural

GUIDED, RANDOM = "guided", "random"
SEARCHES = (GUIDED, RANDOM, "evolutionary")
Say = Callable[[str], None]
# It takes a variation that fails, and another that passes if one is known.
WorkAround = Callable[[Session, Variation, Variation | None, Say], Workaround]


class Tuned(Record, frozen=True):
    search: str
    tasks: list[TaskReport]
    # What the times were measured on, such as "2 threads".
    processors: str
    notes: list[str]
    check: WholeModelCheck | None = None
    failure: Failure | None = None
    was_interrupted: bool = False
    # Those that `check` gives for the model.
    warnings: tuple[str, ...] = ()

    @property
    def remarks(self) -> list[str]:
        """The result of checking the whole model, then the notes."""
        return [self.check.text, *self.notes] if self.check else self.notes


def tune(
    session: Session,
    case: Case,
    budget: Budget,
    search: str,
    say: Say,
    work_around: WorkAround,
    start: Variation | None = None,
) -> Tuned:
    """`case` is at level `tuned`. `start` is a passing form of `fast`, if one is known."""
    started = time.monotonic()
    folder = Path(str(case.level.database))
    earlier_level = _level_of_records(folder)
    notes = list[str]()
    if search == GUIDED and session.backend_of(case).schedule_rules is None:
        notes.append("The guided search is for CPUs and CUDA, so the random search was used.")
        start = None
    elif search == GUIDED and start is None:
        start = _starting_point(session, case, work_around, notes, say)
        if start and start.seen.failure:
            seen = start.seen
            return Tuned(search, [], "", notes, failure=seen.failure, warnings=seen.warnings)
    if budget.seconds:
        spent = time.monotonic() - started
        budget = replace(budget, seconds=max(budget.seconds - spent, 1e-3))
    done = _search(session, case, budget, search, say, start)
    if start and not (done.tasks or done.failure or done.was_interrupted):
        notes.append("No kernel has a computed schedule, so the random search was used.")
        done = _search(session, case, budget, search, say, None)
    if earlier_level and (now := read_info(folder)) and now.level != earlier_level:
        kept = f"The records for those of level {earlier_level} are kept, but are not used."
        notes.append(f"`tuned` now builds the kernels of level {now.level}. {kept}")
    warnings = start.seen.warnings if start else done.warnings
    return replace(done, notes=[*notes, *done.notes], warnings=warnings)


def _level_of_records(folder: Path) -> str | None:
    if not has_records(folder):
        return None
    info = read_info(folder)
    # A database that was made without the harness applies to the kernels of the sampled level.
    return info.level if info else SAMPLED_LEVEL


def _search(
    session: Session,
    case: Case,
    budget: Budget,
    search: str,
    say: Say,
    start: Variation | None,
) -> Tuned:
    """Without a `start`, the guided search becomes the random one."""
    level = start.case.level.name if start else SAMPLED_LEVEL
    case = tuning_case(case, Path(str(case.level.database)), budget.trial_seconds, level)
    search = RANDOM if search == GUIDED and start is None else search
    failure, was_interrupted = None, False
    with session.log_for(case) as log:
        guided = GuidedTuner(session, case, budget, log, say, start) if start else None
        tuner = guided or Tuner(session, case, budget, log, say, search)
        try:
            failure = stop.failure if (stop := tuner.run()) else None
        except KeyboardInterrupt:
            was_interrupted = True
    check, reused = (guided.check, guided.reused) if guided else (None, {})
    notes = [
        f"It reused the trials of {name} for {plural(n, 'kernel')}." for name, n in reused.items()
    ]
    notes += tuner.notes
    failure = failure or (check.failure if check else None)
    found = Tuned(search, tuner.reports(), tuner.processors, notes, check, failure, was_interrupted)
    return replace(found, warnings=tuner.warnings)


def _starting_point(
    session: Session, case: Case, work_around: WorkAround, notes: list[str], say: Say
) -> Variation | None:
    """None if `fast` meets a defect that cannot be avoided. Any other failure is returned."""
    say(f"building and checking {FAST}")
    case = replace(case, level=find_level(FAST, {}))
    with session.log_for(case) as log:
        fast = Variation(case, observe(session, case, log))
    failure = fast.seen.failure
    if failure is None or failure.outcome in NOT_TVM_FAULTS or failure.stage in ("import", "load"):
        return fast
    reason = f"{FAST} cannot be checked ({failure.first_line})"
    if failure.outcome.is_defect:
        workaround = work_around(session, fast, None, say)
        if workaround.passing:
            notes.append(f"{workaround.text}, so tuning started from that.")
            return workaround.passing
        reason = workaround.text
    notes.append(f"{reason}. So the random search was used.")
    return None
