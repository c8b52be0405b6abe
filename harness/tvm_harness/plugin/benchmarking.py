"""Gives the device's samples to pytest-benchmark, and applies its options to the timed suite."""

import os
from types import SimpleNamespace

import pytest

from tvm_harness.core.result import CaseResult

_OPTIONS = {"timer": "clock on the device"}
_MAX_ROWS = 8


def is_timing_disabled(config: pytest.Config) -> bool:
    """pytest-benchmark's own flag is of no use, because xdist sets it too."""
    is_disabled = config.getoption("benchmark_disable", False)
    return bool(is_disabled and not config.getoption("benchmark_enable", False))


def apply_selection(config: pytest.Config, item: pytest.Item, is_timed: bool) -> bool:
    """Treat a timed test like one with the fixture `benchmark`. Return whether it will run."""
    if config.getoption("benchmark_only", False):
        if is_timed:
            item.own_markers[:] = [mark for mark in item.own_markers if not _is_for_only(mark)]
        return is_timed
    if is_timed and config.getoption("benchmark_skip", False):
        item.add_marker(pytest.mark.skip(reason="Skipping benchmark (--benchmark-skip active)."))
        return False
    return True


def _is_for_only(mark: pytest.Mark) -> bool:
    return mark.name == "skip" and "--benchmark-only" in str(mark.kwargs.get("reason"))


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
    benchmark = Metadata(fixture, measured.runs_per_sample, dict(_OPTIONS))
    for seconds in measured.samples:
        benchmark.stats.update(seconds)
    session.benchmarks.append(benchmark)


def hide_long_table(config: pytest.Config) -> None:
    """It stays with -v, with any option of pytest-benchmark's, or if it has a user's own rows."""
    session = getattr(config, "_benchmarksession", None)
    if session is None or len(session.benchmarks) <= _MAX_ROWS or config.get_verbosity() > 0:
        return
    words = [*config.invocation_params.args, *config.getini("addopts")]
    words += os.environ.get("PYTEST_ADDOPTS", "").split()
    is_asked_for = any(str(word).startswith("--benchmark") for word in words)
    is_all_ours = all(each.options == _OPTIONS for each in session.benchmarks)
    session.quiet = session.quiet or (is_all_ours and not is_asked_for)
