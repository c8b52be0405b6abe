"""Gives the device's samples to pytest-benchmark, for its table and its JSON."""

from types import SimpleNamespace

import pytest

from tvm_harness.core.result import CaseResult


def add_benchmark(config: pytest.Config, result: CaseResult) -> None:
    """Call this in the controller, because pytest-benchmark disables its fixture under xdist."""
    session, measured = getattr(config, "_benchmarksession", None), result.measurement
    if session is None or measured is None:
        return
    from pytest_benchmark.stats import Metadata

    fixture = SimpleNamespace(
        name=result.id,
        fullname=result.test,
        group=result.device + (" (emulated)" if measured.fingerprint.emulated else ""),
        param=result.id,
        params={"model": result.model, "target": result.target, "opt_level": result.opt_level},
        extra_info={"device": str(measured.fingerprint), "verdict": str(measured.verdict)},
        cprofile_stats=None,
        has_error=False,
    )
    benchmark = Metadata(fixture, measured.runs_per_sample, {"timer": "tvm time_evaluator"})
    for seconds in measured.samples:
        benchmark.stats.update(seconds)
    session.benchmarks.append(benchmark)
