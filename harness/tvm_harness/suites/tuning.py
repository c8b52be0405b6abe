"""Checks that tuning finds valid schedules locally and over RPC, and that tuned code is correct."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.result import Failure, Outcome
from tvm_harness.devices.emulated import NO_TIMINGS
from tvm_harness.matrix.matrix import THIS_CPU, Matrix, Selection
from tvm_harness.steps.observation import Observation
from tvm_harness.steps.observe import observe
from tvm_harness.steps.session import Session
from tvm_harness.suites.suite import Suite
from tvm_harness.tune.sampled import Tuner
from tvm_harness.tune.tuning_run import Budget, findings_of, tuning_case
from tvm_harness.workers.log import Log

_BUDGET = Budget(trials_per_task=3)


def _select(_: Session, matrix: Matrix, usual: Selection) -> Selection:
    models = matrix.models(TUNING.name, tag="tuning")
    return Selection(models, matrix.places_over_rpc(), matrix.find_levels(["tuned"]))


def _check(session: Session, remote: Case, log: Log) -> Observation:
    if remote.device.is_emulated_gpu:
        return Observation().failed(Failure(Outcome.UNSUPPORTED, "tune", NO_TIMINGS))
    is_hosted = remote.device.preset == "loopback"
    local = replace(remote, device=THIS_CPU[0], target=remote.target if is_hosted else THIS_CPU[1])
    seen = Observation()
    problems = []
    valid = {}
    for where, case in (("locally", local), ("over RPC", remote)):
        with tempfile.TemporaryDirectory() as folder:
            case = tuning_case(case, Path(folder), _BUDGET.trial_seconds)
            tuner = Tuner(session, case, _BUDGET, log)
            if stop := tuner.run():
                return seen.stopped(stop)
            valid[where] = {task.name for task in tuner.reports() if task.valid}
            problems += [f"{where}, {finding}" for finding in findings_of(tuner.reports())]
            if valid[where]:
                tuned = observe(session, case, log)
                if tuned.failures:
                    return seen.failed(*tuned.failures).with_line(f"when tuned {where}")
                seen = replace(seen, tuned_kernels=tuned.tuned_kernels)
    if not problems:
        return seen
    only = ", ".join(sorted(valid["locally"] - valid["over RPC"]))
    problems += [f"valid locally, and not over RPC: {only}"] if only else []
    signature = "tune | no valid schedule" + (" over RPC" if only else "")
    return seen.failed(Failure(Outcome.TUNING_ERROR, "tune", "\n".join(problems), signature))


TUNING = Suite("tuning", _check, _select, can_shrink=lambda _: False, is_opt_in=True)
