"""Runs the chosen build again, and keeps all that a check without the harness needs."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from tvm_harness.compare.second_opinion import Opinion, judge_build, opinion_as_values
from tvm_harness.compare.spread import Noise, noise_as_values
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.core.record import Record
from tvm_harness.core.reference import InputSet
from tvm_harness.steps.compare import noise_of, opinion_on
from tvm_harness.steps.execute import execute
from tvm_harness.steps.prepare import PreparedModel
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.wire import tensors
from tvm_harness.wire.runs import ModelRun
from tvm_harness.wire.tensors import Value
from tvm_harness.workers.log import Log
from tvm_harness.workers.worker import LazyWorker

NOISY_RUNS = 16


class CheckedSet(Record, frozen=True):
    input_set: InputSet
    runs: list[ModelRun]
    # The noise from which its allowance follows, or why there is none, and any second opinion.
    noise: Noise | str
    opinion: Opinion | None


def run_again(session: Session, best: Variation) -> list[CheckedSet]:
    model = replace(best.model, input_sets=tuple(each.input_set for each in best.seen.comparisons))
    assert best.seen.build is not None
    with session.log_for(best.case) as log:
        no_worker = LazyWorker(lambda: session.tvm.worker(log, session.config.limits))
        unhurried = replace(session, input_sets_deadline=math.inf)
        execution = execute(unhurried, best.case, model, best.seen.build, log, no_worker)
        if (stop := execution.stop) is not None:
            raise InfrastructureError(f"it passed, but failed to run later: {stop.failure.message}")
        return [
            _checked(session, model, each, [run for n, run in execution.runs if n == number], log)
            for number, each in enumerate(model.input_sets)
        ]


def stored_checks(checked: Sequence[CheckedSet]) -> Iterator[tuple[str, Value]]:
    """For each input set: everything that the comparison needs, except TVM's outputs."""
    for number, each in enumerate(checked):
        noise = np.array(each.noise) if isinstance(each.noise, str) else noise_as_values(each.noise)
        yield f"{number}/inputs", tensors.read(each.input_set.inputs)
        yield f"{number}/outputs", tensors.read(each.input_set.expected)
        yield f"{number}/noise", noise
        yield f"{number}/opinion", opinion_as_values(each.opinion) if each.opinion else None


def _checked(
    session: Session, model: PreparedModel, input_set: InputSet, runs: list[ModelRun], log: Log
) -> CheckedSet:
    """The comparison is repeated, to see how much noise and which second opinion it needs."""
    expected = tensors.read(input_set.expected)
    about = (session, model.criteria, model.original.source, input_set.inputs, log)
    noises = [noise_of(*about, NOISY_RUNS)]
    opinions = list[Opinion]()

    def measure(count: int) -> Noise | str:
        noises.append(noise_of(*about, max(count, NOISY_RUNS)))
        return noises[-1]

    def ask() -> Opinion:
        opinions.append(opinion_on(*about))
        return opinions[-1]

    if (judgement := judge_build(model.criteria, runs, expected, measure, ask)).aspect:
        raise InfrastructureError(f"it passed, but was wrong when run again: {judgement.message}")
    noise = max(noises, key=lambda each: 0 if isinstance(each, str) else each.runs)
    return CheckedSet(input_set, runs, noise, opinions[0] if opinions else None)
