"""The fourth step: compares the outputs of each input set with the expected ones."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from tvm_harness.compare.outputs import Judgement
from tvm_harness.compare.rules import Criteria
from tvm_harness.compare.second_opinion import Opinion, judge_build, opinion_from_values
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
from tvm_harness.wire.job import Job
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.tensors import Value
from tvm_harness.wire.words import shortened
from tvm_harness.wire.worker_errors import Cause
from tvm_harness.workers.log import Log
from tvm_harness.workers.reference.jobs import GiveOpinion, MeasureNoise, TimedAnswer
from tvm_harness.workers.worker import GENEROUS, LazyWorker, Limits, WorkerFailed

# A `ModelFile`'s source: its file and its digest.
ModelSource = tuple[Path, str]
_ANSWER = "answer.tensors"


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
    trusts_reference: bool = False,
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
        doubted = None if trusts_reference else source
        ask = partial(opinion_on, session, criteria, doubted, input_set.inputs, log, worker)
        try:
            own = [run for i, run in runs if i == index]
            judgement = judge_build(criteria, own, expected, measure, ask)
        except InvalidComparator as error:
            raise UsageError(str(error)) from None
        if judgement.aspect is not None and input_set.name and len(input_sets) > 1:
            message = f"{judgement.message}\n{input_set.mention}"
            judgement = dataclasses.replace(judgement, message=message)
        # Extra generated inputs get no warnings.
        warnings = (
            () if input_set.is_added else _weak_references(criteria, expected) + judgement.warnings
        )
        warnings += tuple(filter(None, [judgement.dispute]))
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
    seconds = session.config.project.settings.allowance_timeout

    job = partial(MeasureNoise, source[0], inputs, criteria, runs, seconds)
    key = (source[1], file_digest(inputs), criteria.groups, criteria.arithmetic, runs)
    values = _ask_reference(session, "noise", key, job, log, worker)
    return values if isinstance(values, str) else noise_from_values(values)


def opinion_on(
    session: Session,
    criteria: Criteria,
    source: ModelSource | None,
    inputs: Path,
    log: Log,
    worker: LazyWorker | None = None,
) -> Opinion:
    """What ONNX's evaluator and its specification have to say against onnxruntime's outputs."""
    if source is None:
        return Opinion()
    seconds = session.config.project.settings.allowance_timeout
    job = partial(GiveOpinion, source[0], inputs, criteria, seconds)
    key = (source[1], file_digest(inputs), criteria.groups)
    values = _ask_reference(session, "opinions", key, job, log, worker)
    if isinstance(values, str):
        return Opinion(unasked=f"ONNX's evaluator could not confirm the reference: {values}")
    return opinion_from_values(values)


def _ask_reference(
    session: Session,
    kind: str,
    key: object,
    job_writing: Callable[[Path], Job[TimedAnswer]],
    log: Log,
    worker: LazyWorker | None,
) -> list[Value] | str:
    """The values that the job writes, or why it wrote none.

    An answer that the time limit cut short is kept for this run only.
    """
    seconds = session.config.project.settings.allowance_timeout

    def ask(folder: Path) -> tuple[TimedAnswer, str]:
        if worker is not None:
            return worker.call(job_writing(folder / _ANSWER)), session.run_id
        limits = Limits(seconds + GENEROUS.seconds, session.config.limits.memory)
        with session.onnx.worker(log, limits) as new_worker:
            return new_worker.call(job_writing(folder / _ANSWER)), session.run_id

    def is_current(value: tuple[TimedAnswer, str]) -> bool:
        return not value[0].was_cut_short or value[1] == session.run_id

    try:
        key = (session.onnx.versions, key, seconds)
        entry = session.cache.get(kind, key, tuple[TimedAnswer, str], ask, is_current)
    except WorkerFailed as failed:
        if (error := failed.worker_error).cause is Cause.HARNESS:
            raise
        return shortened(f"{error.kind}: {error.text}".partition("\n")[0], 200)
    return entry.value[0].refusal or tensors.read(entry.folder / _ANSWER)
