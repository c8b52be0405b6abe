"""Stored runs of any size, made without TVM."""

from datetime import date, timedelta

from msgspec.structs import replace

from tvm_harness.core.device import DeviceFingerprint
from tvm_harness.core.measurement import Measurement, Ratio, Verdict
from tvm_harness.core.result import CaseResult, Conditions, Failure, Outcome, Status
from tvm_harness.core.run import Run
from tvm_harness.store.history import remember
from tvm_harness.store.runs import RunWriter

HOSTILE = '=<img src=x onerror="window.owned=1">|`</script>\x1b[31m'
CONDITIONS = Conditions("model", "inputs", "tolerances", "pipeline", "1", memory_limit="default")


def case(model="m", level=0, outcome="pass", status="ok", message="it broke", **more):
    outcome = Outcome(outcome)
    failure = None if outcome == "pass" else Failure(outcome, "passes", message, message, "FuseOps")
    names = {
        "id": f"{model}-llvm-O{level}",
        "model": model,
        "model_key": model,
        "suite": "accuracy",
    }
    fields = {**names, "target": "llvm", "target_kind": "llvm", "opt_level": level, **more}
    return CaseResult(outcome=outcome, status=Status(status), failure=failure, **fields)


def timed(
    model="m", level=0, seconds=0.001, verdict="unchanged", ratio=1.0, baseline="first", **more
):
    measurement = Measurement(
        samples=(seconds,) * 3,
        runs_per_sample=1,
        fingerprint=DeviceFingerprint("x86_64", "CPU", 2, 1),
        model="",
        library="",
        onnxruntime_seconds=seconds / 4,
        verdict=Verdict(verdict),
        threshold=0.05,
        method="paired",
        ratio=ratio and Ratio(ratio, ratio - 0.005, ratio + 0.005),
        baseline=baseline,
    )
    measurement = replace(measurement, **more)
    status = "regressed" if verdict == "regressed" else "ok"
    return case(model, level, status=status, suite="latency", measurement=measurement)


def run(*cases, day=0, tvm="0.27.0", **more):
    when = date(2026, 1, 1) + timedelta(day)
    about = {
        "id": f"{when:%Y%m%d}-020000-0000000",
        "started": f"{when}T02:00:00Z",
        "complete": True,
    }
    facts = {"command": "pytest", "seed": 0, "machine": {"host": "ci"}, "versions": {"tvm": tvm}}
    return Run(cases=cases, **about | facts | more)


def store(results, made):
    RunWriter(results, made)
    remember(results, made)
    return results / "runs" / made.id


DEAD = case("dead", outcome="device-error", status="error")
NEW = case("new", outcome="crash", status="new-failure")
