"""pytest-benchmark's options apply to the latency suite."""

import pytest

from tests.helpers.models import PRODUCT


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark reads it
    project.suite("latency")
    project.model("product", PRODUCT)
    project.settings("opt-levels = [2]")
    return project


@pytest.mark.parametrize(
    ("option", "suite"), [("--benchmark-only", "latency"), ("--benchmark-skip", "accuracy")]
)
def test_only_and_skip(project, option, suite):
    done = project.pytest("suites", option)
    done.assert_outcomes(passed=1, skipped=1)
    assert done.ret == 0
    run = project.last_run()
    assert [case.suite for case in run.cases] == [suite]
    assert run.not_run == []


def test_disable_checks_the_outputs_but_does_not_count_as_timed(project):
    project.pytest("suites", "--benchmark-disable").assert_outcomes(passed=2)
    assert [case.measurement for case in project.last_run().cases] == [None, None]
    assert "--benchmark-disable" in project.cli("gate").stdout
    assert project.cli("gate", "--complete").returncode == 1


def test_enable_overrides_disable(project):
    project.pytest("suites/test_latency.py", "--benchmark-disable", "--benchmark-enable")
    assert project.last_run().cases[0].measurement is not None


def test_no_baseline_is_recorded_without_timing(project):
    done = project.pytest("suites", "--benchmark-disable", "--update-baseline")
    assert done.ret == pytest.ExitCode.USAGE_ERROR
