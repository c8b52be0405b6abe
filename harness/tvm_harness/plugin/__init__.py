"""The pytest plugin. A project loads it from its `conftest.py`."""

import argparse
import contextlib
import os
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from tvm_harness.core.errors import HarnessError, UsageError
from tvm_harness.matrix.config import configure
from tvm_harness.matrix.matrix import Matrix
from tvm_harness.matrix.options import add_options, read_options, refuse_repeats
from tvm_harness.plugin import fixtures, hunting, selecting, stash
from tvm_harness.plugin.benchmarking import is_timing_disabled
from tvm_harness.plugin.executing import ExecutionPlugin
from tvm_harness.plugin.locating import root_of
from tvm_harness.plugin.progress import ProgressLine
from tvm_harness.plugin.running_ahead import BuildingAhead, RunningAhead, is_one_at_a_time
from tvm_harness.plugin.starting import begin_recording, record_if_refused, words_of
from tvm_harness.plugin.summarising import SummaryPlugin
from tvm_harness.steps.session import open_session
from tvm_harness.store.project import load_project
from tvm_harness.store.runs import new_run_id
from tvm_harness.suites.table import SUITES
from tvm_harness.wire.system import unsupported_system
from tvm_harness.workers.log import Progress

# A stage that takes longer is named in the progress line.
_SLOW_STAGE_SECONDS = 5


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("tvm-harness")
    add_options(group.addoption)
    # The gate uses this option to list a project's cases.
    group.addoption("--harness-list-cases", type=Path, help=argparse.SUPPRESS)
    config = pluginmanager.get_plugin("pytestconfig")
    if isinstance(config, pytest.Config):
        config.add_cleanup(partial(record_if_refused, config))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "matrix(...): how a test's `case` is parametrised")
    config.stash[stash.WAS_CONFIGURED] = True
    if config.option.help:
        return
    if refusal := unsupported_system():
        raise pytest.UsageError(refusal)
    from_controller = getattr(config, "workerinput", None)
    root, options = root_of(config, config.args), read_options(config.option)
    recording = None if from_controller else begin_recording(config, root, options)
    run_id = recording.run_id if recording else (from_controller or {}).get("harness_run")
    run_id = run_id or new_run_id()
    closing = contextlib.ExitStack()
    config.add_cleanup(closing.close)
    # A descriptor that is duplicated now bypasses pytest's capturing.
    closing.callback(os.close, terminal := os.dup(2))
    line = ProgressLine(config, terminal, run_id)
    progress = Progress(line.note_slow_stage, _SLOW_STAGE_SECONDS)
    try:
        refuse_repeats(words_of(config))
        if is_timing_disabled(config):
            if options.update_baseline:
                raise UsageError("--update-baseline needs timings, so drop --benchmark-disable")
            options = replace(options, no_timing=True)
        settled = configure(load_project(root), options)
        config.stash[stash.MATRIX] = Matrix(settled, SUITES)
        session = closing.enter_context(open_session(settled, progress, run_id))
    except HarnessError as error:
        if recording is not None:
            recording.give_up(str(error))
        raise pytest.UsageError(str(error)) from None
    config.stash[stash.SESSION] = session
    plugins: dict[str, object] = {"fixtures": fixtures, "hunting": hunting, "selecting": selecting}
    ahead = None
    if recording is not None:
        plugins |= {"summarising": SummaryPlugin(session, recording, config), "progress": line}
        if not is_one_at_a_time(config):
            ahead = plugins["running-ahead"] = RunningAhead(config, recording, line)
    elif from_controller and _is_all_on_one_machine(config):
        plugins["building-ahead"] = BuildingAhead()
    plugins["executing"] = ExecutionPlugin(config, ahead)
    for name, plugin in plugins.items():
        config.pluginmanager.register(plugin, f"tvm-harness-{name}")


def _is_all_on_one_machine(config: pytest.Config) -> bool:
    return all(spec == "popen" for spec in config.getoption("tx"))
