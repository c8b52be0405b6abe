"""The fourth step: compares the outputs of each input set with the expected ones."""

import dataclasses
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from tvm_harness.compare.outputs import Judgement
from tvm_harness.compare.repeats import judge_runs
from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.spread import Noise, noise_from_values
from tvm_harness.compare.unordered import InvalidComparator
from tvm_harness.compare.weak_reference import weakness
from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import Record
from tvm_harness.core.reference import InputSet
from tvm_harness.steps.failures import step
from tvm_harness.steps.session import Session
from tvm_harness.store.files import file_digest
from tvm_harness.wire import tensors
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.words import shortened
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import MeasureNoise
from tvm_harness.workers.worker import GENEROUS, LazyWorker, Limits, WorkerFailed

# The model's file and its digest.
ModelSource = tuple[Path, str]
_NOISE = "noise.tensors"


class Comparison(Record, frozen=True):
    input_set: InputSet
    judgement: Judgement
    warnings: tuple[str, ...]


@step
def compare(
    session: Session,
    criteria: Criteria,
    input_sets: Sequence[InputSet],
    runs: Sequence[tuple[int, ModelRun]],
    source: ModelSource | None,
    log: Log,
    worker: LazyWorker | None = None,
) -> tuple[Comparison, ...]:
    """Each run comes with the index of its input set. Sets that were not run are skipped.

    Noise is measured in `worker` if there is one, and otherwise in a new worker.
    """
    comparisons = []
    for index in dict(runs):
        input_set = input_sets[index]
        expected = tensors.read(input_set.expected)
        measure = cache(
            partial(noise_of, session, criteria, source, input_set.inputs, log, worker=worker)
        )
        try:
            judgement = judge_runs(
                criteria, [run for i, run in runs if i == index], expected, measure
            )
        except InvalidComparator as error:
            raise UsageError(str(error)) from None
        if judgement.aspect is not None and input_set.name and len(input_sets) > 1:
            message = f"{judgement.message}\n{input_set.mention}"
            judgement = dataclasses.replace(judgement, message=message)
        # Extra generated inputs get no warnings.
        warnings = (
            () if input_set.is_added else _weak_references(criteria, expected) + judgement.warnings
        )
        comparisons.append(Comparison(input_set, judgement, warnings))
    return tuple(comparisons)


def _weak_references(criteria: Criteria, expected: Sequence[Value]) -> tuple[str, ...]:
    advice = "so agreement proves little; give it a real input"
    return tuple(
        f"the reference for output {name} is {weak}, {advice}"
        for name, value in zip(criteria.names, expected, strict=False)
        if not criteria.is_definitive and (weak := weakness(value))
    )


def noise_of(
    session: Session,
    criteria: Criteria,
    source: ModelSource | None,
    inputs: Path,
    log: Log,
    runs: int,
    worker: LazyWorker | None = None,
) -> Noise | str:
    """How rounding can change the outputs, or the reason why that cannot be measured."""
    if source is None:
        return "the model is not where it was when this was packed"
    seconds = session.config.project.settings.allowance_seconds

    def measure(folder: Path) -> str:
        job = MeasureNoise(source[0], inputs, criteria, runs, seconds, folder / _NOISE)
        if worker is not None:
            return worker.call(job)
        limits = Limits(seconds + GENEROUS.seconds, session.config.limits.memory)
        with session.onnx.worker(log, limits) as new_worker:
            return new_worker.call(job)

    arithmetic = (criteria.narrowed_to, criteria.has_fast_math)
    what = (source[1], file_digest(inputs), criteria.groups, arithmetic, runs, seconds)
    try:
        entry = session.cache.get("noise", (session.onnx.versions, what), str, measure)
    except WorkerFailed as failed:
        return shortened(
            f"{failed.worker_error.kind}: {failed.worker_error.text}".partition("\n")[0], 200
        )
    return entry.value or noise_from_values(tensors.read(entry.folder / _NOISE))
