"""Gets the fastest build that `assess` can offer: a form of `fast` that passes, then tuning."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from tvm_harness.core.case import Case, Level
from tvm_harness.core.errors import UsageError
from tvm_harness.matrix.levels import FAST, TUNED, find_level, is_form_of_fast
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation, raise_unless_judged
from tvm_harness.suites.table import SUITES
from tvm_harness.triage.workarounds import work_around
from tvm_harness.tune.tuning import GUIDED, tune
from tvm_harness.tune.tuning_run import Budget

Say = Callable[[str], None]


def fast_without_its_defect(
    session: Session, tried: Sequence[Variation], say: Say
) -> tuple[list[Case], list[str]]:
    """If `fast` fails where another level passes: the case to run instead, and a note."""
    passing = next((each for each in reversed(tried) if each.passed), None)
    fast = next((each for each in tried if each.case.level == find_level(FAST, {})), None)
    if fast is None or not fast.seen.outcome.is_defect or fast.seen.failures[0].stage == "import":
        return [], []
    if passing is None and len(tried) > 1:
        return [], []  # every level fails, so the cause is not in `fast`
    workaround = work_around(session, fast, passing, say)
    return [workaround.passing.case] if workaround.passing else [], [workaround.text]


def tuned_case(
    session: Session, passing: Sequence[Variation], seconds: float, say: Say
) -> tuple[list[Case], list[str]]:
    """Tune, and return the case that uses the records, with notes on how it went."""
    matrix = Matrix(session.config, SUITES)
    usual = passing[0].case
    case = replace(usual, level=find_level(TUNED, {}))
    start = next((each for each in passing if _can_start_tuning(each.case.level)), None)
    try:
        budget = Budget(seconds=seconds)
        done = tune(session, matrix.with_database(case), budget, GUIDED, say, work_around, start)
    except UsageError as error:
        return [], [f"it was not tuned: {error}"]
    if done.was_interrupted:
        raise KeyboardInterrupt
    raise_unless_judged(done.failure)
    notes = done.remarks
    if done.failure is not None or not any(task.valid for task in done.tasks):
        why = done.failure.first_line if done.failure else "no kernel has a schedule to tune"
        return [], [*notes, f"it was not tuned: {why}"]
    return [matrix.with_database(case)], notes


def _can_start_tuning(level: Level) -> bool:
    return is_form_of_fast(level) and level.computes_schedules
