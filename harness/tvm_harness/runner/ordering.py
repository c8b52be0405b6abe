"""Orders the cases so that no long one starts when the others have nearly finished."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

from tvm_harness.core.model import ModelSpec
from tvm_harness.runner.planning import PlannedCase
from tvm_harness.runner.run import by_build
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.model_files import open_model
from tvm_harness.steps.session import Session
from tvm_harness.store.durations import durations
from tvm_harness.workers.log import Log
from tvm_harness.workers.threads import as_finished

# In the zoo, a test takes about this long, plus a second for the square root of its weights in MiB.
_LEAST_SECONDS = 0.1


def longest_first(session: Session, cases: Sequence[PlannedCase]) -> list[list[PlannedCase]]:
    """The cases, in groups that share a build."""
    groups = by_build(cases)
    if len(groups) <= session.config.at_once:
        return groups
    seconds = expected_seconds(session, cases)
    return sorted(groups, key=lambda group: -sum(seconds[each.name] for each in group))


def expected_seconds(session: Session, cases: Sequence[PlannedCase]) -> dict[str, float]:
    """For each test: what it took before, or else a guess from the size of its model."""
    recorded = durations(session.config.results)
    new = {each.case.model.key: each.case.model for each in cases if each.case.id not in recorded}
    specs = list(new.values())
    sizes = as_finished(partial(_weight_bytes, session), specs, session.config.at_once)
    guesses = {
        specs[index].key: _LEAST_SECONDS
        + (0 if isinstance(size, Stop) else math.sqrt(size / 2**20))
        for index, size in sizes
    }
    tests_of = Counter(each.case.id for each in cases)
    seconds = {}
    for each in cases:
        if each.case.id in recorded:
            seconds[each.name] = max(recorded[each.case.id] / tests_of[each.case.id], 0.01)
        else:
            seconds[each.name] = guesses[each.case.model.key]
    return seconds


@step
def _weight_bytes(session: Session, spec: ModelSpec) -> int:
    """Only a builder's model is opened for this. Its cases then find it in the cache."""
    if spec.test or spec.problem:
        return 0
    if spec.manifest.source.builder:
        with Log(spec.name, session.progress) as log, session.reference_worker(log) as worker:
            return open_model(session, spec, worker, log).weight_bytes
    path = session.sources.file_of(spec)
    return path.stat().st_size if path else 0
